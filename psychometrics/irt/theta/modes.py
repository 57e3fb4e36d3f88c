"""ML, WLE and MAP: the highest maximum of the likelihood times a weight.

Each solves `d log L / d theta + r(theta) = 0`, where r is 0 (ML), J / 2I (Warm, 1989) or
`(mean - theta) / sd^2` (MAP). The left side is a sum over responses, so one matrix product gives
it at every knot, and a second gives its polynomial wherever it falls through zero.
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


@dataclass(frozen=True)
class Tables:
    """Item curves at the interpolation points (... x intervals x points) or at the knots."""

    knots: Floats
    points: Floats
    gradient: Floats
    information_and_skew: Floats | None  # for WLE
    log_p: Floats

    @classmethod
    def of(cls, items: Items, method: str, prior: Population) -> "Tables":
        knots = polynomials.knots(items, prior if method == "map" else Population())
        points = knots[:-1, None] + np.diff(knots)[:, None] * (polynomials.POINTS + 1) / 2
        curves = items.curves(points.ravel())

        def shaped(table: Floats) -> Floats:
            return summable(table).reshape(*table.shape[:-1], *points.shape)

        warm = shaped(np.stack([curves.information, curves.skew], 1)) if method == "wle" else None
        return cls(knots, points, shaped(curves.gradient), warm, _at_knots(shaped(curves.log_p)))


def _at_knots(table: Floats) -> Floats:
    return np.concatenate([table[..., 0], table[..., -1:, -1]], axis=-1)


def _summed(linear: Linear, design: Floats) -> Floats:
    """Persons x ...; a single row when it is the same for everyone."""
    base, weights = linear
    if not len(weights):
        return base[None]
    total = np.tensordot(design[:, design.shape[1] - len(weights) :], weights, axes=1)
    total += base
    return total


def _summed_in(linear: Linear, design: Floats, interval: Ints) -> Floats:
    """Points x persons, each in their own interval. Rows come sorted by interval."""
    base, weights = linear
    total = base[interval]
    if len(weights):
        columns = design[:, design.shape[1] - len(weights) :]
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(interval)) + 1, len(interval)]):
            total[start:stop] += columns[start:stop] @ weights[:, interval[start]]
    return np.ascontiguousarray(total.T)


def _warm_term(information: Floats, skew: Floats, outward: Floats) -> Floats:
    """J / 2I; where the test says nothing, a push back towards where it does."""
    informed = information > NO_INFORMATION
    return np.where(informed, skew / (2 * np.where(informed, information, 1)), -outward)


class ModeFinder:
    """Gives theta, its standard error, and the side (-1, 1) on which no maximum exists, or 0."""

    def __init__(self, tables: Tables, method: str, prior: Population, block: Block) -> None:
        self.design, self.knots, self.points = block.design, tables.knots, tables.points
        self.prior = prior if method == "map" else None
        self.gradient = block.linear(tables.gradient)
        self.gradient_at_knots = (_at_knots(self.gradient[0]), _at_knots(self.gradient[1]))
        self.log_p = block.linear(tables.log_p)
        warm = tables.information_and_skew
        self.warm = [] if warm is None else [block.linear_in_gaps(warm[:, row]) for row in (0, 1)]

    def __call__(self, rows: Ints | slice) -> tuple[Floats, Floats, Floats]:
        codes = self.design[rows]
        design = codes.astype(float)
        equation = _summed(self.gradient_at_knots, design)
        if self.prior or self.warm:
            equation += self._weight_term(design, at_knots=True)
        rising = equation > 0
        interval, person = np.divmod(
            np.flatnonzero((rising[:, :-1] > rising[:, 1:]).T), len(design)
        )
        theta, se, rise = np.empty((3, 0))
        if len(person):
            theta, se, rise = self._refined(codes[person].astype(float), interval)

        # A maximum may also lie off either end of the scale.
        below = np.flatnonzero(equation[:, 0] < FLAT)
        above = np.flatnonzero(equation[:, -1] > -FLAT)
        side = np.repeat([0.0, -1.0, 1.0], [len(person), len(below), len(above)])
        ends = np.repeat([0, len(self.knots) - 1], [len(below), len(above)])
        person, knot = np.concatenate([person, below, above]), np.append(interval, ends)
        rise = np.append(rise, np.full(len(ends), TIE))
        best = self._highest(design, person, knot, rise)
        unknown = np.full(len(ends), np.nan)
        return np.append(theta, unknown)[best], np.append(se, unknown)[best], side[best]

    def _weight_term(self, design: Floats, *, at_knots: bool) -> Floats:
        """r(theta), persons (or one row for all) x knots, or x intervals x points."""
        if self.prior:
            theta = self.knots if at_knots else self.points
            return (self.prior.mean - theta[None]) / self.prior.sd**2
        shape = _at_knots if at_knots else np.asarray
        information, skew = (_summed((shape(b), shape(w)), design) for b, w in self.warm)
        flat = information.reshape(len(information), -1)
        outward = np.sign(np.arange(flat.shape[1]) - flat.argmax(axis=1)[:, None])
        return _warm_term(information, skew, outward.reshape(information.shape))

    def _refined(self, design: Floats, interval: Ints) -> tuple[Floats, Floats, Floats]:
        """Each maximum's theta, standard error, and height above the knot to its left."""
        values = _summed_in(self.gradient, design, interval)
        information = None
        if self.prior:
            values += self._weight_term(design, at_knots=False)[0, interval].T
        elif self.warm:
            information, skew = (_summed_in(table, design, interval) for table in self.warm)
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
            np.maximum(precision, 1e-12) ** -0.5,
            half_width * polynomials.area_to(powers, t),
        )

    def _highest(self, design: Floats, person: Ints, knot: Ints, rise: Floats) -> Ints:
        """For each person, which of the candidate maxima is the highest."""
        best = np.empty(len(design), dtype=np.intp)
        best[person] = np.arange(len(person))
        torn = np.bincount(person, minlength=len(design)) > 1
        if not torn.any():
            return best
        heights = _summed(self.log_p, design[torn])
        if self.prior or self.warm:
            term = self._weight_term(design[torn], at_knots=False)
            powers = polynomials.through(term.reshape(-1, term.shape[-1]).T)
            areas = polynomials.area_to(powers, np.ones(powers.shape[1])).reshape(term.shape[:2])
            heights[:, 1:] += np.cumsum(areas * np.diff(self.knots) / 2, axis=1)
        rivals = np.flatnonzero(torn[person])
        height = heights[np.cumsum(torn)[person[rivals]] - 1, knot[rivals]] + rise[rivals]
        rivals = rivals[np.lexsort((-np.rint(height / TIE * 4), person[rivals]))]
        winners = rivals[np.flatnonzero(np.diff(person[rivals], prepend=-1))]
        best[person[winners]] = winners
        return best
