"""Chunks of examinees on a pool of threads. NumPy releases the GIL while it works."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Job = TypeVar("Job")
Result = TypeVar("Result")

CHUNK_CELLS = 2**17  # a megabyte of floats, so that a chunk's arrays stay in the processor's cache
MOST_THREADS = 8


def slices(rows: int, width: int, *, cells: int | None = None) -> list[slice]:
    """Cut rows x width values into runs of whole rows."""
    step = max(64, (cells or CHUNK_CELLS) // max(width, 1))
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def one_blas_thread() -> AbstractContextManager[object]:
    """BLAS's own threads would spin between our small products, and take the cores from ours."""
    return _blas().limit(limits=1)


def threaded(work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """Results in the order of `jobs`, so that sums of them do not depend on timing."""
    with one_blas_thread():
        if len(jobs) < 3:
            yield from map(work, jobs)
            return
        with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
            yield from pool.map(work, jobs)
