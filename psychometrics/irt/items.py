"""A test's items, of any mix of models and numbers of categories."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Bools, Floats, Ints
from .curves import Curves, GradedItems, LogitItems, central_moment, mean_score

Family = LogitItems | GradedItems


@dataclass(frozen=True)
class Items:
    """Parameters in the slope-offset form of `curves`.

    Results are categories x items x thetas, with zeros for the categories that an item lacks.
    """

    slope: Floats  # items
    offsets: Floats  # steps x items, NaN past an item's last step
    floor: Floats  # items
    graded: Bools  # items

    @classmethod
    def from_abc(
        cls,
        a: ArrayLike,
        b: ArrayLike,
        c: ArrayLike = 0.0,
        *,
        D: ArrayLike = 1.0,
        graded: ArrayLike = False,
    ) -> Self:
        """From discrimination, difficulty (items, or items x steps padded with NaN) and guessing.

        Step k's log-odds are `D a (theta - b_k)`: of k against k - 1, or of k or more if graded.
        """
        steps = np.atleast_2d(np.asarray(b, dtype=float).T)
        slope: Floats = np.full(steps.shape[1], np.multiply(D, a), dtype=float)
        floor: Floats = np.full(steps.shape[1], c, dtype=float)
        is_graded: Bools = np.full(steps.shape[1], graded, dtype=bool)
        offsets: Floats = slope * np.where(is_graded, steps, steps.cumsum(axis=0))
        items = cls(slope=slope, offsets=offsets, floor=floor, graded=is_graded)
        present = ~np.isnan(steps)
        faults = {
            "a missing or infinite parameter": ~np.isfinite(slope * steps[0])
            | np.isinf(steps).any(axis=0)
            | (present[1:] & ~present[:-1]).any(axis=0),
            "guessing outside [0, 1)": ~((floor >= 0) & (floor < 1)),
            "guessing with more than two categories": (floor > 0) & (items.categories > 2),
            "graded steps out of order": is_graded & (np.diff(offsets, axis=0) <= 0).any(axis=0),
        }
        for fault, at_fault in faults.items():
            if at_fault.any():
                raise ValueError(f"items {np.flatnonzero(at_fault).tolist()} have {fault}")
        return items

    def __len__(self) -> int:
        return len(self.slope)

    @cached_property
    def categories(self) -> Ints:
        """Each item's number of score categories."""
        return 1 + (~np.isnan(self.offsets)).sum(axis=0)

    @property
    def difficulties(self) -> Floats:
        """The b of `from_abc`, steps x items."""
        with np.errstate(divide="ignore", invalid="ignore"):
            steps = np.where(self.graded, self.offsets, np.diff(self.offsets, axis=0, prepend=0))
            return steps / self.slope

    @property
    def has_sufficient_score(self) -> Bools:
        """Items whose responses bear on theta through slope x score alone."""
        return (self.floor == 0) & ~(self.graded & (self.categories > 2))

    @property
    def weighted_scores(self) -> Floats:
        """Slope x score, categories x items."""
        return np.outer(np.arange(len(self.offsets) + 1), self.slope)

    def take(self, which: Ints | Bools) -> Self:
        """Select items by index or by mask."""
        return type(self)(
            slope=self.slope[which],
            offsets=self.offsets[:, which],
            floor=self.floor[which],
            graded=self.graded[which],
        )

    @cached_property
    def _families(self) -> list[tuple[Ints, Family]]:
        kinds = 2 * self.categories + ~self.has_sufficient_score
        families: list[tuple[Ints, Family]] = []
        for kind in np.unique(kinds):
            members = np.flatnonzero(kinds == kind)
            slope, offsets = self.slope[members], self.offsets[: kind // 2 - 1, members]
            if kind % 2 and len(offsets) > 1:
                families.append((members, GradedItems(slope, offsets)))
            else:
                floor = self.floor[members] if kind % 2 else None
                families.append((members, LogitItems(slope, offsets, floor)))
        return families

    def _assembled(self, parts: list[Floats], *leading: int) -> Floats:
        """One array for all items from one per family."""
        if len(parts) == 1 and parts[0].shape[:-2] == leading:
            return parts[0]
        whole = np.zeros((*leading, len(self), parts[0].shape[-1]))
        for (members, _), part in zip(self._families, parts, strict=True):
            whole[(*map(slice, part.shape[:-2]), members)] = part
        return whole

    def _by_family(self, evaluate: Callable[[Family], Floats]) -> list[Floats]:
        return [evaluate(family) for _, family in self._families]

    def probabilities(self, theta: Floats) -> Floats:
        """Return each category's probability, categories x items x thetas."""
        parts = self._by_family(lambda family: family.probabilities(theta))
        return self._assembled(parts, len(self.offsets) + 1)

    def mean_and_variance(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the mean and the variance of each item's score, each items x thetas."""
        parts = self._by_family(lambda family: family.probabilities(theta))
        return (
            self._assembled([mean_score(p) for p in parts]),
            self._assembled([central_moment(p, 2) for p in parts]),
        )

    def curves(self, theta: Floats) -> Curves:
        """Return the probabilities with their logs and the logs' derivatives by theta."""
        fields = zip(*(family.curves(theta) for _, family in self._families), strict=True)
        return Curves(*(self._assembled(list(parts), len(self.offsets) + 1) for parts in fields))

    def parameter_gradients(self, theta: Floats) -> Floats:
        """Derivatives of log P by slope, each row of offsets, and logit(floor)."""
        steps = len(self.offsets)
        parts = [
            np.insert(part, [-1] * (steps + 2 - len(part)), 0, axis=0)
            for part in self._by_family(lambda family: family.parameter_gradients(theta))
        ]
        return self._assembled(parts, steps + 2, steps + 1)

    def information(self, theta: ArrayLike) -> Floats:
        """Test information at each theta, in 1 / theta squared."""
        return self.curves(np.atleast_1d(np.asarray(theta, dtype=float))).information.sum(axis=0)

    def draw(self, theta: Floats, random: np.random.Generator) -> Ints:
        """Simulate persons x items scores, for one theta per person."""
        below = self.probabilities(theta).cumsum(axis=0)[:-1]
        scores = (random.random(below.shape[1:]) > below).sum(axis=0, dtype=np.int8)
        return np.minimum(scores.T, self.categories.astype(np.int8) - 1, order="C")


@dataclass(frozen=True)
class Population:
    """A normal distribution of theta: a cohort's, and the prior of EAP and MAP."""

    mean: float = 0.0
    sd: float = 1.0
