"""How effects partition a set of scores, and the analysis of variance that follows.

The same code serves a whole study and one person's own scores.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from ..arrays import Floats, Ints
from ..long import combine, first_rows
from .design import Effect

_NOTHING: Effect = frozenset()


def contrasts(size: int) -> Floats:
    """Orthonormal columns that span the deviations of `size` scores from their mean."""
    return np.linalg.qr(np.ones((size, 1)), mode="complete")[0][:, 1:]


class Partitions:
    """The groups of scores that each effect forms. Effects must be closed under union."""

    def __init__(self, codes: Mapping[str, Ints], effects: Sequence[Effect]) -> None:
        self.codes = codes
        self.effects = effects
        self.size = len(next(iter(codes.values())))
        self._groups: dict[Effect, Ints] = {_NOTHING: np.zeros(self.size, np.int64)}
        self._counts: dict[Effect, Ints] = {}

    def groups(self, effect: Effect) -> Ints:
        """Each score's level of an effect."""
        if effect not in self._groups:
            last = [facet for facet in self.codes if facet in effect][-1]
            parts = self.groups(effect - {last}), self.codes[last]
            self._groups[effect] = combine(parts, self.size)
        return self._groups[effect]

    def counts(self, effect: Effect) -> Ints:
        """The number of scores at each level."""
        if effect not in self._counts:
            self._counts[effect] = np.bincount(self.groups(effect))
        return self._counts[effect]

    def share_in_mean(self, effect: Effect) -> float:
        """How much of an effect's variance reaches the mean of these scores."""
        return np.square(self.counts(effect) / self.size).sum()

    def levels(self, effect: Effect) -> int:
        """The number of levels that occur."""
        return len(self.counts(effect))

    @cached_property
    def carrier(self) -> dict[Effect, Effect]:
        """For each effect, the highest one that groups the scores alike and so absorbs it."""
        return {
            effect: effect.union(
                *(e for e in self.effects if e > effect and self.levels(e) == self.levels(effect))
            )
            for effect in self.effects
        }

    @cached_property
    def kept(self) -> tuple[Effect, ...]:
        """The effects that vary and that no other absorbs. The residual is last."""
        return tuple(e for e in self.effects if self.carrier[e] == e and self.levels(e) > 1)

    @cached_property
    def balanced(self) -> bool:
        """Whether every level has equally many scores and all crossing is complete."""
        return all(np.ptp(self.counts(effect)) == 0 for effect in self.kept) and all(
            self.levels(a | b) * self.levels(a & b) == self.levels(a) * self.levels(b)
            for a, b in combinations(self.kept, 2)
        )

    @cached_property
    def separable(self) -> bool:
        """Whether the effects' covariance patterns are linearly independent, about the mean."""
        squares = {e: np.square(self.counts(e), dtype=float).sum() for e in self.effects}
        level_sizes = np.array([self.counts(e)[self.groups(e)] for e in self.kept], dtype=float)
        totals = level_sizes.sum(axis=1) / self.size
        gram = np.array([[squares[a | b] for b in self.kept] for a in self.kept])
        gram += np.outer(totals, totals) - 2 * (level_sizes @ level_sizes.T) / self.size
        scale = np.sqrt(gram.diagonal())
        return bool(np.linalg.eigvalsh(gram / np.outer(scale, scale))[0] > 1e-11)

    @cached_property
    def contains(self) -> Floats:
        """1 where the row's effect is part of the column's."""
        return np.array([[a <= b for b in self.kept] for a in self.kept], dtype=float)

    @cached_property
    def df(self) -> Floats:
        """Degrees of freedom of the kept effects, for balanced data."""
        spans = [self.levels(effect) - 1 for effect in self.kept]
        return np.linalg.solve(self.contains.T, np.array(spans, dtype=float)).round()

    @cached_property
    def expected_mean_squares(self) -> Floats:
        """The matrix that turns components into expected mean squares, for balanced data."""
        return self.contains * [self.size / self.levels(effect) for effect in self.kept]

    def between(self, scores: Floats) -> Floats:
        """Sums of squares between each kept effect's levels, for each row of `scores`."""
        centred = scores - scores.mean(axis=1, keepdims=True)
        sums = np.empty((len(scores), len(self.kept)))
        for column, effect in enumerate(self.kept):
            counts = self.counts(effect)
            places = self.groups(effect) + len(counts) * np.arange(len(scores))[:, None]
            totals = np.bincount(places.ravel(), centred.ravel()).reshape(len(scores), -1)
            sums[:, column] = np.square(totals) @ (1 / counts)
        return sums

    def mean_squares(self, scores: Floats) -> Floats:
        """Mean squares of the kept effects for each row of `scores`, for balanced data."""
        between = self.between(scores)
        squares = between @ np.linalg.inv(self.contains)
        return np.where(squares > 1e-13 * between[:, -1:], squares, 0) / self.df

    def components(self, scores: Floats) -> Floats:
        """Unbiased components for each row of `scores`, negatives kept.

        Henderson's Method 1 sets each sum of squares equal to its expectation. For balanced data
        that is the usual ANOVA solution.
        """
        if self.balanced:
            return self.mean_squares(scores) @ np.linalg.inv(self.expected_mean_squares).T
        return self.between(scores) @ np.linalg.pinv(self._expected_between).T

    def standard_errors(self, scores: Floats) -> Floats:
        """Of `components`, for balanced normal data: a mean square has variance 2 MS^2 / df."""
        variances = 2 * self.mean_squares(scores) ** 2 / self.df
        return np.sqrt(variances @ np.linalg.inv(self.expected_mean_squares).T ** 2)

    @cached_property
    def _expected_between(self) -> Floats:
        first = {effect: first_rows(self.groups(effect)) for effect in self.effects}

        def coefficient(of: Effect, component: Effect) -> float:
            joint = of | component
            sizes = self.counts(of)[self.groups(of)[first[joint]]]
            return float(np.sum(np.square(self.counts(joint), dtype=float) / sizes))

        mean = [coefficient(_NOTHING, component) for component in self.kept]
        return np.array([[coefficient(a, b) for b in self.kept] for a in self.kept]) - mean


def group_by_arrangement(
    parts: Partitions, block: Effect, facets: Sequence[Effect]
) -> Iterator[Ints]:
    """Yield the row numbers (blocks x scores) of each set of blocks that are arranged alike.

    A block is a level of the effect `block`, usually a person.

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
