"""Sums over responses of curves at each examinee's own theta, without a curve for each examinee.

The curves are evaluated at eight points of each short interval of theta that holds someone. A
matrix product adds them up over each examinee's responses, and the sum is interpolated to their
theta. It is good to about 1e-11 of its size, in the tails too.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from ..arrays import Floats, Ints, over_items, slices, threaded
from .items import Items
from .polynomials import POINTS, point_weights
from .responses import Block, Responses, add_by_category, round_for_exact_sums

WIDTH = 0.4  # of an interval, in logits of the steepest item
CHUNK_CELLS = 2**20


class AtTheta:
    """Sums of item curves over the responses of a block of examinees, sorted by theta.

    Each method takes a table of the curves at `points`: categories x items x points, or items x
    points where the response does not matter.
    """

    def __init__(self, block: Block, theta: Floats, items: Items) -> None:
        width = WIDTH / max((np.abs(items.slope) * (items.categories - 1)).max(), 1e-6)
        below = np.floor(theta / width)
        self._edges = np.flatnonzero(np.diff(below, prepend=-np.inf, append=np.inf))
        self._weights = point_weights(2 * (theta / width - below) - 1)
        self._categories = len(items.offsets) + 1
        self.points = width * (below[self._edges[:-1], None] + (POINTS + 1) / 2).ravel()
        self.block, self.design = block, block.design.astype(float)

    def by_person(self, table: Floats) -> Floats:
        """Sum the table over each examinee's responses, at their own theta."""
        return self.by_part(table, np.ones((1, 1)))[0]

    def by_part(self, table: Floats, members: Floats) -> Floats:
        """Sum as `by_person` does, into parts x persons. `members` is items x parts, 0 or 1."""
        total = np.zeros((members.shape[1], len(self.design)))
        for piece in _exact_pieces(table.reshape(*table.shape[:-1], -1, len(POINTS))):
            by_part = (piece[..., None] * members[:, None, None]).reshape(*table.shape[:-1], -1)
            sums = self._summed(by_part, self._edges).reshape(len(POINTS), *total.shape)
            sums *= self._weights[:, None]
            total += over_items(sums)
        return total

    def counted(self, table: Floats) -> Floats:
        """Sum a table that does not depend on theta, into columns x persons.

        The table holds whole numbers, and has any columns in place of the points.
        """
        return self._summed(table, self._edges[[0, -1]])

    def _summed(self, table: Floats, edges: Ints) -> Floats:
        """Sum over responses. The table has one set of columns per run of persons in `edges`."""
        base, weights = (self.block.linear if table.ndim == 3 else self.block.linear_in_gaps)(table)
        sums = base.reshape(len(edges) - 1, -1).T.repeat(np.diff(edges), axis=1)
        if len(weights):
            shares = weights.T.reshape(-1, len(sums), len(weights))
            for share, (start, stop) in zip(shares, pairwise(edges), strict=True):
                sums[:, start:stop] += share @ self.design[start:stop, -len(weights) :].T
        return sums

    def by_item(self, table: Floats) -> Floats:
        """Sum the table over each item's responses, each at its examinee's theta."""
        return (self._counts * table).sum(axis=0).sum(axis=1)

    @cached_property
    def _counts(self) -> Floats:
        """Categories x items x points: the responses, each shared among its interval's points."""
        # Category 0 is found by subtraction. The sums must be exact, because a rounding error
        # would be multiplied by table values that can be huge.
        shares = round_for_exact_sums(self._weights.T)
        runs = [slice(*edges) for edges in pairwise(self._edges)]
        by_column = np.hstack([self.design[run].T @ shares[run] for run in runs])
        everyone = np.add.reduceat(shares, self._edges[:-1]).ravel()
        counts = np.zeros((self._categories, len(self.block.items), len(self.points)))
        add_by_category(counts, self.block, by_column, everyone)
        return counts


def _exact_pieces(table: Floats) -> Iterator[Floats]:
    """Pieces of a table whose sums over items are exact, in whatever order BLAS adds them.

    One is enough unless some values are huge, as outfit's are far from a steep item.
    """
    while True:
        largest = np.abs(table).reshape(-1, *table.shape[-3:]).max(axis=0).sum(axis=0).max(axis=-1)
        unit = np.ldexp(1.0, np.maximum(np.frexp(largest)[1] - 50, -1000))[..., None]
        yield (piece := np.rint(table / unit) * unit)
        if not (coarse := unit > 2.0**-36).any():
            return
        table = (table - piece) * coarse


def evaluate_at_theta(
    responses: Responses,
    items: Items,
    theta: Floats,
    work: Callable[[AtTheta], Sequence[Floats]],
    results: int,
) -> Floats:
    """Apply `work` to chunks of examinees, and return `results` x persons.

    `work` returns `results` arrays with one value per examinee. Anyone without a theta gets NaN.
    """
    responses.check_fit(items.categories)
    out, order = np.full((results, len(theta)), np.nan), np.argsort(theta)
    order = order[np.isfinite(theta)[order]]

    def run(chunk: slice) -> None:
        rows = order[chunk]
        codes = responses.codes.take(rows, axis=0)
        block = Block(
            rows=rows, items=np.arange(len(items)), codes=codes, categories=items.categories
        )
        for result, values in zip(out, work(AtTheta(block, theta[rows], items)), strict=True):
            result[rows] = values

    columns = max(int((items.categories - 1).sum()), 32)
    list(threaded(run, slices(len(order), columns, cells=CHUNK_CELLS)))
    return out
