"""Percentile ranks within a cohort, and stanines."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints

STANINE_STARTS = (4, 11, 23, 40, 60, 77, 89, 96)  # the lowest percentile rank of stanines 2 to 9


@dataclass(frozen=True)
class Frequencies:
    """Distinct scores, ascending, and how many have each. Those of separate chunks add with +."""

    scores: Floats
    counts: Ints

    @classmethod
    def of(cls, scores: ArrayLike, counts: ArrayLike = 1) -> Self:
        """From scores in any order, each had by `counts` examinees. NaN is left out."""
        values, weights = np.broadcast_arrays(np.asarray(scores, dtype=float), counts)
        scored = ~np.isnan(values)
        distinct, place = np.unique(values[scored], return_inverse=True)
        return cls(distinct, np.bincount(place, weights[scored], len(distinct)).astype(np.int64))

    def __add__(self, other: Self) -> Self:
        return self.of(np.append(self.scores, other.scores), np.append(self.counts, other.counts))


def percentile_ranks(scores: ArrayLike, cohort: Frequencies) -> Floats:
    """The percent of the cohort below each score plus half of those at it, from 1 to 99."""
    values, running = np.asarray(scores, dtype=float), np.append(0, np.cumsum(cohort.counts))
    below, up_to = (running[np.searchsorted(cohort.scores, values, s)] for s in ("left", "right"))
    total = running[-1]
    rank = (100 * (below + up_to) + total) // max(2 * total, 1)  # in integers, so halves go up
    return np.where(np.isnan(values) | (total == 0), np.nan, np.clip(rank, 1, 99))


def stanines(ranks: ArrayLike) -> Floats:
    """From percentile ranks, local or supplied. NaN stays NaN."""
    values = np.asarray(ranks, dtype=float)
    if ((values < 0) | (values > 100)).any():
        raise ValueError("percentile ranks must lie between 0 and 100")
    return np.where(np.isnan(values), np.nan, 1 + np.searchsorted(STANINE_STARTS, values, "right"))
