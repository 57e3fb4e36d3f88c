"""Array types, and the sums that every estimator is built from."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

Total = Callable[[Floats], Floats]
"""Adds up per-response values within groups: examinees, items, subtests or raters."""


def over_items(values: Floats) -> Floats:
    """Sum the first axis in order, so that the zeros of unanswered items change no digit."""
    if values.ndim > 1 and values[:1].size == 1:
        return values.cumsum(axis=0)[-1]  # NumPy would add a lone column pairwise
    return np.ascontiguousarray(values).sum(axis=0)


def within(groups: Ints, size: int) -> Total:
    """The total for long data, where `groups` numbers each response's group from 0."""
    return lambda values: np.bincount(groups, values, size).astype(float, copy=False)


def ratio(numerator: Floats | float, denominator: Floats) -> Floats:
    """The quotient, or NaN where the denominator is not positive."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(denominator > 0, numerator / denominator, np.nan)
