"""Array types, the sums that every estimator is built from, and threads for large arrays."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

Total = Callable[[Floats], Floats]
"""Adds up per-response values within groups: examinees, items, subtests or raters."""

Job = TypeVar("Job")
Result = TypeVar("Result")

CHUNK_CELLS = 2**17  # a megabyte of floats, so that a chunk's arrays stay in the processor's cache
MOST_THREADS = 8


def over_items(values: Floats) -> Floats:
    """Sum over the first axis, strictly in order.

    The order is fixed so that the zeros of unanswered items change no digit of the sum.
    """
    if values.ndim > 1 and values[:1].size == 1:
        return values.cumsum(axis=0)[-1]  # NumPy would add a lone column pairwise
    return np.ascontiguousarray(values).sum(axis=0)


def within(groups: Ints, size: int) -> Total:
    """Return a `Total` for long data, where `groups` numbers each response's group from 0."""
    return lambda values: np.bincount(groups, values, size).astype(float, copy=False)


def ratio(numerator: Floats | float, denominator: Floats) -> Floats:
    """Divide, with NaN where the denominator is not positive."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(denominator > 0, numerator / denominator, np.nan)


def slices(rows: int, width: int, *, cells: int | None = None) -> list[slice]:
    """Cut `rows` rows of `width` values into chunks of about `cells` values."""
    step = max(64, (cells or CHUNK_CELLS) // max(width, 1))
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def one_blas_thread() -> AbstractContextManager[object]:
    """Limit BLAS to one thread within a `with` block.

    BLAS's own threads would spin between our small products, and take the cores from ours.
    """
    return _blas().limit(limits=1)


def threaded(work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """Run `work` on each job in threads, and yield the results in the order of `jobs`.

    The fixed order keeps sums of the results independent of timing.
    """
    with one_blas_thread():
        if len(jobs) < 3:
            yield from map(work, jobs)
            return
        with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
            yield from pool.map(work, jobs)
