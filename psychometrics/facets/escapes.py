"""Ratings whose likelihood has no maximum, although no single element has an extreme score.

Take an examinee with top marks from one rater, whose other rater rated nobody else. Examinee and
lone rater can rise together for ever. Sparse designs nearly always hold a few such clusters, so
they are detached and treated like extreme elements. Anything larger is an error.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Bools, Floats, Ints
from .ratings import Ratings
from .subsets import few, members

NOTICEABLE = 0.05  # of the largest move
MOST_DETACHED = 0.05  # of the ratings


class NoFiniteSolutionError(ValueError):
    """The likelihood rises for ever as some measures or thresholds move apart.

    `elements` lists those that move against the bulk of their facet, and `scales` the rating
    scales whose thresholds do. The message quotes no examinee's label.
    """

    def __init__(
        self, elements: dict[str, tuple[Any, ...]], scales: tuple[str, ...], person: str
    ) -> None:
        super().__init__(elements, scales, person)
        self.elements, self.scales, self.person = elements, scales, person

    def __str__(self) -> str:
        parts = members(self.elements, self.person)
        if self.scales:
            parts.append(f"the thresholds of scale {few(self.scales)}")
        return (
            f"the ratings have no finite solution ({'; '.join(parts) or 'all measures'}): they are "
            "too few or too perfectly ordered to say how far apart these lie. Add ratings, merge "
            "rare categories, or anchor the measures and thresholds"
        )


@dataclass(frozen=True)
class Escape:
    """A direction in which the likelihood rises for ever."""

    sides: dict[str, Ints]  # 1 or -1 where an element's effect leaves the bulk of its facet
    scales: Bools  # whose thresholds move

    @classmethod
    def along(cls, moves: dict[str, Floats], free: dict[str, Bools], offsets: Floats) -> "Escape":
        largest = max(np.abs(move).max(initial=0) for move in (*moves.values(), offsets))
        sides = {}
        for facet, move in moves.items():
            still = move[free[facet]] if free[facet].sum() * 2 > len(move) else move
            apart = (move - np.quantile(still, 0.5, method="lower")) * free[facet]
            sides[facet] = (np.sign(apart) * (np.abs(apart) > NOTICEABLE * largest)).astype(np.int8)
        return cls(sides, (np.abs(offsets) > NOTICEABLE * largest).any(axis=1))

    def is_local(
        self, ratings: Ratings, used: Bools, step: Ints, top: Ints, detached: dict[str, Ints]
    ) -> bool:
        """Whether a few elements escape, and are extreme on every rating that links them."""
        sides = np.stack([self.sides[facet][codes] for facet, codes in ratings.codes.items()])
        escaping = np.count_nonzero(sides, axis=0)
        link = used & (escaping == 1)
        lost = np.any([detached[facet][codes] for facet, codes in ratings.codes.items()], axis=0)
        return bool(
            not self.scales.any()
            and link.any()
            and lost.mean() <= MOST_DETACHED
            and (step == top * (sides.sum(axis=0) > 0))[link].all()
        )

    def error(self, ratings: Ratings, person: str) -> NoFiniteSolutionError:
        elements = {
            facet: tuple(ratings.labels[facet][side != 0].tolist())
            for facet, side in self.sides.items()
            if side.any()
        }
        scales = tuple(ratings.scale_names[scale] for scale in np.flatnonzero(self.scales))
        return NoFiniteSolutionError(elements, scales, person)
