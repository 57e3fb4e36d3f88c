"""Persons whose ratings are arranged alike, so that matrix work is done once for them all."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..arrays import Ints
from ..codes import combine, first_rows
from .anova import Partitions
from .design import Effect


def patterns(parts: Partitions, block: Effect, facets: Sequence[Effect]) -> Iterator[Ints]:
    """Row numbers, blocks x scores, for each arrangement of the facets within a block.

    Two blocks are arranged alike when the same positions share a level, whichever level it is.
    """
    blocks, counts = parts.groups(block), parts.counts(block)
    order = np.argsort(blocks, kind="stable")
    starts = counts.cumsum() - counts
    position = np.empty_like(order)
    position[order] = np.arange(parts.size) - starts[blocks[order]]
    joint = [parts.groups(facet | block) for facet in facets]
    marks = combine((position[first_rows(groups)[groups]] for groups in joint), parts.size)
    for size in np.unique(counts):
        rows = order[starts[counts == size, None] + np.arange(size)]
        marked = marks[rows]
        if (marked == marked[0]).all():
            yield rows
            continue
        keys = marked.view(f"V{marked.itemsize * size}").ravel()
        kinds = np.unique(keys, return_inverse=True)[1]
        by_kind = rows[np.argsort(kinds, kind="stable")]
        yield from np.split(by_kind, np.bincount(kinds).cumsum()[:-1])
