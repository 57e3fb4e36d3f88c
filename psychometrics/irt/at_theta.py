"""Sums over responses of curves at each examinee's own theta, without a curve for each examinee.

The curves are evaluated at eight points of each short interval of theta that holds someone. A
sparse product picks out and adds up each examinee's responses, in the order of the items, and the
sum is interpolated to their theta. It is good to about 1e-11 of its size, in the tails too.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from ..arrays import Floats, Ints
from .items import Items
from .theta.polynomials import POINTS, point_weights

WIDTH = 0.4  # of an interval, in logits of the steepest item


class AtTheta:
    """Adds up tables that are categories x items x `points`, or items x `points` where the
    response does not matter. `parts` numbers each item's subtest, and never falls."""

    def __init__(self, codes: Ints, theta: Floats, items: Items, parts: Ints) -> None:
        width = WIDTH / max((np.abs(items.slope) * (items.categories - 1)).max(), 1e-6)
        below, beyond = np.divmod(theta / width, 1)
        occupied, interval = np.unique(below, return_inverse=True)
        self.points = width * (occupied[:, None] + (POINTS + 1) / 2).ravel()
        self._weights = point_weights(2 * beyond - 1)
        self._shape = len(occupied), len(items), len(items.offsets) + 1
        self._starts = np.flatnonzero(np.diff(parts, prepend=-1))
        self._everyone = self._chosen(codes, interval)
        # Where the response does not matter, one complete row stands for its whole interval.
        complete = np.diff(self._everyone[0].indptr) == len(items)
        kind = np.where(complete, interval, -1 - np.arange(len(codes)))
        _, examples, self._example = np.unique(kind, return_index=True, return_inverse=True)
        self._examples = self._chosen(codes[examples], interval[examples])
        self._by_cell = self._everyone[0].T @ self._weights

    def by_person(self, *tables: Floats) -> list[Floats]:
        return [sums[0] for sums in self._interpolated(tables, by_part=False)]

    def by_part(self, *tables: Floats) -> list[Floats]:
        """Subtests x persons for each table."""
        return self._interpolated(tables, by_part=True)

    def by_item(self, table: Floats) -> Floats:
        products = self._by_cell * self._side_by_side([table])
        return products.reshape(*self._shape[:2], -1).sum(axis=0).sum(axis=1)

    def _chosen(self, codes: Ints, interval: Ints) -> "list[scipy.sparse.csr_array]":
        """A 1 for each response: with a row for each person, and for each person and subtest."""
        _, items, categories = self._shape
        cells = codes + np.arange(items, dtype=np.int32) * categories
        cells += interval.astype(np.int32)[:, None] * (items * categories)
        if codes.min() >= 0:
            cells, counts = cells.ravel(), np.tile(np.diff(self._starts, append=items), len(codes))
        else:
            cells, counts = cells[codes >= 0], np.add.reduceat(codes >= 0, self._starts, 1, np.intp)
        ones, ends = np.ones(len(cells)), np.append(0, np.cumsum(counts)).astype(np.int32)
        return [
            scipy.sparse.csr_array((ones, cells, own), (len(own) - 1, np.prod(self._shape)))
            for own in (ends[:: len(self._starts)], ends)
        ]

    def _side_by_side(self, tables: Sequence[Floats]) -> Floats:
        """A row for each interval, item and category, and a column for each table and point."""
        whole = np.empty((*self._shape, len(tables), len(POINTS)))
        for place, table in enumerate(tables):
            by_interval = table.reshape(-1, self._shape[1], self._shape[0], len(POINTS))
            whole[..., place, :] = by_interval.transpose(2, 1, 0, 3)
        return whole.reshape(-1, len(tables) * len(POINTS))

    def _interpolated(self, tables: Sequence[Floats], *, by_part: bool) -> list[Floats]:
        found = {}
        for dimensions in {table.ndim for table in tables}:
            alike = [table for table in tables if table.ndim == dimensions]
            rows = (self._everyone if dimensions == 3 else self._examples)[by_part]
            sums = rows @ self._side_by_side(alike)
            sums = sums.reshape(-1, len(self._starts) if by_part else 1, len(alike), len(POINTS))
            sums = sums if dimensions == 3 else sums.take(self._example, axis=0)
            found[dimensions] = iter(np.einsum("nstp,np->tsn", sums, self._weights))
        return [next(found[table.ndim]) for table in tables]
