"""Percentile ranks within a cohort, and stanines."""

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats

STANINE_STARTS = (4, 11, 23, 40, 60, 77, 89, 96)  # the lowest percentile rank of stanines 2 to 9


def percentile_ranks(scores: ArrayLike, counts: ArrayLike = 1) -> Floats:
    """The percent of the cohort below each score plus half of those at it, from 1 to 99.

    The scores come in any order, each had by `counts` examinees. NaN is left out, and stays NaN.
    """
    values = np.asarray(scores, dtype=float)
    scored = ~np.isnan(values)
    place = np.unique(values, return_inverse=True)[1]
    at = np.bincount(place, scored * np.asarray(counts)).astype(np.int64)
    up_to, total = at.cumsum(), at.sum()
    rank = (100 * (2 * up_to - at) + total) // max(2 * total, 1)  # in integers, so halves go up
    return np.where(scored, np.clip(rank, 1, 99)[place], np.nan)


def stanines(ranks: ArrayLike) -> Floats:
    """From percentile ranks, local or supplied. NaN stays NaN."""
    values = np.asarray(ranks, dtype=float)
    if ((values < 0) | (values > 100)).any():
        raise ValueError("percentile ranks must lie between 0 and 100")
    return np.where(np.isnan(values), np.nan, 1 + np.searchsorted(STANINE_STARTS, values, "right"))
