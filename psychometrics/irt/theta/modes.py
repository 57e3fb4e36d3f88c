"""ML, WLE and MAP: the highest maximum of the likelihood times a weight.

Each solves `d log L / d theta + r(theta) = 0`, where r is 0 (ML), J / 2I (Warm, 1989) or
`(mean - theta) / sd^2` (MAP). The left side is a sum over responses, so one matrix product gives
it at every knot, and a second gives its polynomial wherever it falls through zero. Where the
weighted score is sufficient, it is that score plus a curve that only depends on the items taken.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ...arrays import Floats, Ints
from ..items import Items, Population
from ..responses import Block, summable
from . import polynomials

NO_INFORMATION = 1e-7
FLAT = 1e-8  # a gradient that may be rounding error
TIE = 1e-6  # log-likelihoods this close are equal

Linear = tuple[Floats, Floats]
"""The base and weights of `Block.linear` or `Block.linear_in_gaps`."""


@dataclass(frozen=True)
class Tables:
    """Item curves at the interpolation points (... x intervals x points), or at the knots."""

    knots: Floats
    points: Floats
    gradient: Floats
    worth: Floats | None  # categories x items: slope x score, if that sum is sufficient
    information_and_skew: Floats | None  # for WLE
    log_p: Floats  # at the knots

    @classmethod
    def of(cls, items: Items, method: str, prior: Population) -> "Tables":
        knots = polynomials.knots(items, prior if method == "map" else Population())
        points = knots[:-1, None] + np.diff(knots)[:, None] * (polynomials.POINTS + 1) / 2
        curves = items.curves(points.ravel())

        def shaped(table: Floats) -> Floats:
            return summable(table).reshape(*table.shape[:-1], *points.shape)

        return cls(
            knots,
            points,
            shaped(curves.gradient),
            summable(items.weighted_scores) if items.has_sufficient_score.all() else None,
            shaped(np.stack([curves.information, curves.skew])) if method == "wle" else None,
            _at_knots(shaped(curves.log_p)),
        )


def _at_knots(table: Floats) -> Floats:
    return np.concatenate([table[..., 0], table[..., -1:, -1]], axis=-1)


def _last_columns(design: Ints, weights: Floats) -> Floats:
    return design[:, design.shape[1] - len(weights) :].astype(float)


def _summed(linear: Linear, design: Ints) -> Floats:
    """Persons x ...; a single row when it is the same for everyone."""
    base, weights = linear
    if not len(weights):
        return base[None]
    total = np.tensordot(_last_columns(design, weights), weights, axes=1)
    total += base
    return total


def _summed_in(linear: Linear, design: Ints, person: Ints, interval: Ints) -> Floats:
    """Points x persons, each in their own interval. They come sorted by interval."""
    base, weights = linear
    total = base.T.take(interval, axis=1)
    if len(weights):
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(interval)) + 1, len(interval)]):
            columns = _last_columns(design.take(person[start:stop], axis=0), weights)
            total[:, start:stop] += (columns @ weights[:, interval[start]]).T
    return total


def _warm_term(information: Floats, skew: Floats, outward: Floats) -> Floats:
    """J / 2I; where the test says nothing, a push back towards where it does."""
    informed = information > NO_INFORMATION
    return np.where(informed, skew / (2 * np.where(informed, information, 1)), -outward)


class ModeFinder:
    """Gives theta, its standard error, and the side (-1, 1) on which no maximum exists, or 0."""

    def __init__(self, tables: Tables, method: str, prior: Population, block: Block) -> None:
        self.design, self.knots, self.points = block.design, tables.knots, tables.points
        self.prior = prior if method == "map" else None
        if tables.worth is None:
            self.worth, self.gradient = None, block.linear(tables.gradient)
        else:
            self.worth = block.linear(tables.worth)[1]
            self.gradient = block.linear_in_gaps(tables.gradient[0])
        self.gradient_at_knots = (_at_knots(self.gradient[0]), _at_knots(self.gradient[1]))
        base, weights = block.linear(tables.log_p)
        self.log_p = (base[:, None], weights[..., None])
        warm = tables.information_and_skew
        self.warm = [] if warm is None else [block.linear_in_gaps(table) for table in warm]

    def __call__(self, rows: Ints | slice) -> tuple[Floats, Floats, Floats]:
        design = self.design[rows]
        curve, score = _summed(self.gradient_at_knots, design), np.zeros(len(design))
        if self.worth is not None:
            for start in range(0, len(design), 1024):  # so that the floats stay in the cache
                score[start : start + 1024] = design[start : start + 1024] @ self.worth
        if self.prior or self.warm:
            curve = curve + self._weight_term(design, at_knots=True)
        rising = -score < curve.T
        falls = np.flatnonzero(np.ascontiguousarray(rising[:-1] > rising[1:]))
        interval, person = np.divmod(falls, len(design))
        theta, se, rise = np.empty((3, 0))
        if len(person):
            theta, se, rise = self._refined(design, score, person, interval)

        # A maximum may also lie off either end of the scale.
        below = np.flatnonzero(curve[:, 0] + score < FLAT)
        above = np.flatnonzero(curve[:, -1] + score > -FLAT)
        side = np.repeat([0.0, -1.0, 1.0], [len(person), len(below), len(above)])
        ends = np.repeat([0, len(self.knots) - 1], [len(below), len(above)])
        person, knot = np.concatenate([person, below, above]), np.append(interval, ends)
        best = self._highest(design, person, knot, np.append(rise, np.full(len(ends), TIE)))
        unknown = np.full(len(ends), np.nan)
        return np.append(theta, unknown)[best], np.append(se, unknown)[best], side[best]

    def _weight_term(self, design: Ints, *, at_knots: bool) -> Floats:
        """r(theta), persons (or one row for all) x knots, or x intervals x points."""
        if self.prior:
            theta = self.knots if at_knots else self.points
            return (self.prior.mean - theta[None]) / self.prior.sd**2
        shape = _at_knots if at_knots else np.asarray
        information, skew = (_summed((shape(b), shape(w)), design) for b, w in self.warm)
        flat = information.reshape(len(information), -1)
        outward = np.sign(np.arange(flat.shape[1]) - flat.argmax(axis=1)[:, None])
        return _warm_term(information, skew, outward.reshape(information.shape))

    def _refined(
        self, design: Ints, score: Floats, person: Ints, interval: Ints
    ) -> tuple[Floats, Floats, Floats]:
        """Each maximum's theta, standard error, and height above the knot to its left."""
        values = _summed_in(self.gradient, design, person, interval)
        values += score[person]
        information = None
        if self.prior:
            values += self._weight_term(design, at_knots=False)[0].T.take(interval, axis=1)
        elif self.warm:
            information, skew = (_summed_in(each, design, person, interval) for each in self.warm)
            values += _warm_term(information, skew, np.zeros(1))
        powers = polynomials.through(values)
        t = polynomials.falling_root(powers, values[0], values[-1])
        half_width = np.diff(self.knots)[interval] / 2
        if information is None:  # observed information, with the prior's
            precision = -polynomials.value_and_slope(powers, t)[1] / half_width
        else:
            precision = polynomials.value_and_slope(polynomials.through(information), t)[0]
        return (
            self.knots[interval] + half_width * (t + 1),
            1 / np.sqrt(np.maximum(precision, 1e-12)),
            half_width * polynomials.area_to(powers, t),
        )

    def _highest(self, design: Ints, person: Ints, knot: Ints, rise: Floats) -> Ints:
        """For each person, which of the candidate maxima is the highest."""
        best = np.empty(len(design), dtype=np.intp)
        best[person] = np.arange(len(person))
        torn = np.bincount(person, minlength=len(design)) > 1
        if not torn.any():
            return best
        rivals = np.flatnonzero(torn[person])
        person, knot = person[rivals], knot[rivals]
        height = _summed_in(self.log_p, design, person, knot)[0] + rise[rivals]
        if self.prior or self.warm:
            term = self._weight_term(design[torn], at_knots=False)
            powers = polynomials.through(term.reshape(-1, term.shape[-1]).T)
            areas = polynomials.area_to(powers, np.ones(powers.shape[1])).reshape(term.shape[:2])
            log_weight = np.pad(np.cumsum(areas * np.diff(self.knots) / 2, axis=1), [(0,), (1,)])
            height += log_weight[np.minimum(np.cumsum(torn)[person], len(term)) - 1, knot]
        top = np.full(len(design), -np.inf)
        np.maximum.at(top, person, height)
        tied = height > top[person] - TIE / 2
        best[person[tied]] = len(rise)
        np.minimum.at(best, person[tied], rivals[tied])  # of equal maxima, the lowest
        return best
