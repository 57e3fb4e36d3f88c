"""Labels, and combinations of them, as codes from 0."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Ints


def renumber(labels: NDArray[Any]) -> tuple[NDArray[Any], Ints]:
    """The distinct labels in sorted order, and each entry's place among them.

    Labels that are such places already come back uncopied, so do not write to the result.
    """
    is_whole = labels.dtype.kind in "iu" and labels.size
    if is_whole and (low := int(labels.min())) >= 0 and int(labels.max()) - low < 8 * labels.size:
        shifted = (labels - low if low else labels).astype(np.intp, copy=False)
        seen = np.zeros(int(shifted.max()) + 1, dtype=bool)
        seen[shifted] = True
        distinct = np.flatnonzero(seen).astype(labels.dtype) + low
        return distinct, shifted if seen.all() else (np.cumsum(seen) - 1)[shifted]
    return np.unique(labels, return_inverse=True)


def combine(columns: Iterable[Ints], rows: int = 0) -> Ints:
    """Number the combinations of codes that occur, with the first column varying slowest.

    With no columns, all `rows` are in one group.
    """
    keys, span = np.zeros(rows, np.intp), 1
    for codes in columns:
        size = int(codes.max(initial=0)) + 1
        if span * size >= 2**62:
            keys, span = renumber(keys)[1], len(keys)
        keys = codes if span == 1 else keys.astype(np.int64, copy=False) * size + codes
        span *= size
    return renumber(keys)[1]


def first_rows(groups: Ints) -> Ints:
    """The first row of each group."""
    first = np.full(int(groups.max()) + 1, len(groups))
    np.minimum.at(first, groups, np.arange(len(groups)))
    return first


def one_of_each(codes: Ints) -> Ints:
    """A position for each code from 0 to the largest; 0 for a code that never occurs."""
    position = np.zeros(int(codes.max(initial=-1)) + 1, dtype=np.intp)
    position[codes] = np.arange(len(codes))
    return position
