"""Theta from the response pattern, by ML, WLE, MAP or EAP.

EAP is the posterior mean, by quadrature. The others solve `d log L / d theta + r(theta) = 0`, where
r is 0 (ML), J / 2I (Warm, 1989) or `(mean - theta) / sd^2` (MAP). The left side is a sum over
responses, so one matrix product gives it at every knot, and a second gives its polynomial wherever
it falls through zero. Where the weighted score is sufficient, it is that score plus a curve that
only depends on the items taken.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Literal, get_args

import numpy as np

from ..arrays import Bools, Floats, Ints, over_items, ratio
from ..residuals import critical_z
from ..solvers import find_roots
from . import polynomials
from .curves import LOWEST_LOG_P
from .items import Items, Population
from .polynomials import place_knots
from .quadrature import node_spacing, normal_log_weights, space_nodes
from .responses import Block, Responses, group_equal_rows, map_blocks, round_for_exact_sums

ADJUSTMENT = 0.3  # score points, as in Winsteps and FACETS
Z_95 = critical_z(0.95)


Method = Literal["ml", "wle", "eap", "map"]
# Larger chunks than usual: much of the work is per person, not per cell.
MODE_CELLS, MEAN_CELLS = 2**19, 2**18


def check_method(method: str) -> None:
    """Refuse a name that is not a `Method`."""
    if method not in get_args(Method):
        raise ValueError(f"theta must be one of {get_args(Method)}, not {method!r}")


def estimate_theta(
    responses: Responses, items: Items, method: str, prior: Population
) -> tuple[Floats, Floats, Floats]:
    """Estimate each examinee's theta, with the items fixed. Only EAP and MAP use `prior`.

    Returns theta, its standard error, and the side (-1 or 1) on which the likelihood has no
    maximum, or 0. Theta is NaN for an examinee who answered nothing.
    """
    check_method(method)
    blocks = responses.blocks(items.categories)
    if method == "eap":
        nodes = posterior_nodes(items, prior)
        log_p = round_for_exact_sums(items.curves(nodes).log_p)
        means = partial(PosteriorMeans, items, nodes, log_p, prior)
        theta, se, side = map_blocks(blocks, len(responses), means, 3, MEAN_CELLS)
    else:
        finder = partial(ModeFinder, CurveTables.of(items, method, prior), method, prior)
        theta, se, side = map_blocks(blocks, len(responses), finder, 3, MODE_CELLS)
    unbounded = np.flatnonzero(np.abs(side) == 1)
    if len(unbounded):
        answered = responses.codes[unbounded] >= 0
        theta[unbounded], se[unbounded] = estimate_extreme_theta(items, answered, side[unbounded])
    if method in ("ml", "wle") and items.floor.any():
        low = np.flatnonzero((side == -1) | (responses.codes.max(axis=1) == 0))
        if len(low):
            at_chance = se_at_chance(items, Responses(responses.codes[low]), theta[low])
            se[low] = np.fmin(se[low], at_chance)
    return theta, se, np.nan_to_num(side)


NEGLIGIBLE = 18.0  # log-posterior below its peak


def posterior_nodes(items: Items, prior: Population) -> Floats:
    """Nodes that hold the posterior of every response pattern, the most extreme included."""
    wide = prior.mean + prior.sd * np.linspace(-40, 40, 321)
    curves = items.curves(wide)
    bottom, top = curves.log_p[0], curves.log_p[items.categories - 1, np.arange(len(items))]
    rising = items.slope[:, None] > 0
    extremes = np.stack([np.where(rising, bottom, top), np.where(rising, top, bottom)]).sum(axis=1)
    log_posterior = np.vstack([extremes, np.zeros_like(wide)])
    log_posterior += normal_log_weights(wide, prior.mean, prior.sd)
    held = wide[(log_posterior > log_posterior.max(axis=1)[:, None] - NEGLIGIBLE).any(axis=0)]
    information = curves.information.sum(axis=0).max()
    step = node_spacing(information, np.abs(items.slope).max(), prior.sd)
    return space_nodes(held[0], held[-1], 0.85 * step)  # a mean needs more nodes than a total


class PosteriorMeans:
    """EAP for one block. Called with rows, it returns theta, the posterior SD and a side of 0."""

    def __init__(
        self, items: Items, nodes: Floats, log_p: Floats, prior: Population, block: Block
    ) -> None:
        self.design, self.powers = block.design, nodes ** np.arange(3)[:, None]
        if items.has_sufficient_score.all() and log_p[0].min() > LOWEST_LOG_P:
            # Up to a constant, the log-likelihood is that of no points plus weighted score x theta.
            self.weighted_scores = block.linear(round_for_exact_sums(items.weighted_scores))[1]
            base, self.weights = block.linear_in_gaps(log_p[0])
        else:
            self.weighted_scores, (base, self.weights) = None, block.linear(log_p)
        self.base = (base + round_for_exact_sums(normal_log_weights(nodes, prior.mean, prior.sd)))[
            :, None
        ]

    def __call__(self, rows: Ints | slice) -> tuple[Floats, Floats, Floats]:
        design = self.design[rows].astype(float)
        log_joint = self.base  # nodes x persons
        if len(self.weights):
            log_joint = self.weights.T @ design[:, -len(self.weights) :].T
            log_joint += self.base
        if self.weighted_scores is not None:
            linear = self.powers[1][:, None] * (design @ self.weighted_scores)
            log_joint = np.add(linear, log_joint, out=linear)
        # Single precision is four times as fast, and its error is below the quadrature's.
        density = np.empty(log_joint.shape, dtype=np.float32)
        np.subtract(log_joint, log_joint.max(axis=0), out=density)
        density.clip(-80, 0, out=density)  # numbers near underflow are slow
        np.copyto(log_joint, np.exp(density, out=density))
        mass, first, second = np.einsum("kq,qn->kn", self.powers, log_joint)
        mean = first / mass
        return mean, np.sqrt(second / mass - mean**2), np.zeros_like(mean)


NO_INFORMATION = 1e-7  # test information below which Warm's term is rounding error
FLAT = 1e-8  # a gradient that may be rounding error
TIE = 1e-6  # log-likelihoods this close are equal


@dataclass(frozen=True)
class CurveTables:
    """Item curves at the interpolation points (... x intervals x points), or at the knots."""

    knots: Floats
    points: Floats
    gradient: Floats
    weighted_scores: Floats | None  # categories x items: slope x score, if that sum is sufficient
    information_and_skew: Floats | None  # for WLE
    log_p: Floats  # at the knots

    @classmethod
    def of(cls, items: Items, method: str, prior: Population) -> "CurveTables":
        """Tabulate what `method` needs, at knots placed for these items."""
        knots = polynomials.place_knots(items, prior if method == "map" else Population())
        points = knots[:-1, None] + np.diff(knots)[:, None] * (polynomials.POINTS + 1) / 2
        curves = items.curves(points.ravel())

        def shaped(table: Floats) -> Floats:
            return round_for_exact_sums(table).reshape(*table.shape[:-1], *points.shape)

        return cls(
            knots=knots,
            points=points,
            gradient=shaped(curves.gradient),
            weighted_scores=round_for_exact_sums(items.weighted_scores)
            if items.has_sufficient_score.all()
            else None,
            information_and_skew=shaped(np.stack([curves.information, curves.skew]))
            if method == "wle"
            else None,
            log_p=_at_knots(shaped(curves.log_p)),
        )


def _at_knots(table: Floats) -> Floats:
    return np.concatenate([table[..., 0], table[..., -1:, -1]], axis=-1)


LinearForm = tuple[Floats, Floats]
"""The base and weights of `Block.linear` or `Block.linear_in_gaps`."""


def _last_columns(design: Ints, weights: Floats) -> Floats:
    return design[:, design.shape[1] - len(weights) :].astype(float)


def _sum_responses(linear: LinearForm, design: Ints) -> Floats:
    """Persons x ...; a single row when it is the same for everyone."""
    base, weights = linear
    if not len(weights):
        return base[None]
    total = np.tensordot(_last_columns(design, weights), weights, axes=1)
    total += base
    return total


def _sum_in_intervals(linear: LinearForm, design: Ints, person: Ints, interval: Ints) -> Floats:
    """Points x persons, each in their own interval. They come sorted by interval."""
    base, weights = linear
    total = base.T.take(interval, axis=1)
    if len(weights):
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(interval)) + 1, len(interval)]):
            columns = _last_columns(design.take(person[start:stop], axis=0), weights)
            total[:, start:stop] += (columns @ weights[:, interval[start]]).T
    return total


def _warm_term(information: Floats, skew: Floats, outward: Floats) -> Floats:
    """Warm's J / 2I, with `skew` for J. With no information, a push back to where there is some."""
    informed = information > NO_INFORMATION
    return np.where(informed, skew / (2 * np.where(informed, information, 1)), -outward)


class ModeFinder:
    """ML, WLE or MAP for one block. Called with rows, it returns what `estimate_theta` does.

    The equation's left side is found at every knot, and solved in each interval where it falls
    through zero. A `design` has a row for each person, which says what they took and scored; see
    `Block`. Theta and its SE are NaN where there is no maximum.
    """

    def __init__(self, tables: CurveTables, method: str, prior: Population, block: Block) -> None:
        self.design, self.knots, self.points = block.design, tables.knots, tables.points
        self.prior = prior if method == "map" else None
        if tables.weighted_scores is None:
            self.weighted_scores, self.gradient = None, block.linear(tables.gradient)
        else:
            self.weighted_scores = block.linear(tables.weighted_scores)[1]
            self.gradient = block.linear_in_gaps(tables.gradient[0])
        self.gradient_at_knots = (_at_knots(self.gradient[0]), _at_knots(self.gradient[1]))
        base, weights = block.linear(tables.log_p)
        self.log_p = (base[:, None], weights[..., None])
        warm = tables.information_and_skew
        self.warm = [] if warm is None else [block.linear_in_gaps(table) for table in warm]

    def __call__(self, rows: Ints | slice) -> tuple[Floats, Floats, Floats]:
        design = self.design[rows]
        curve, weighted_score = (
            _sum_responses(self.gradient_at_knots, design),
            np.zeros(len(design)),
        )
        if self.weighted_scores is not None:
            for start in range(0, len(design), 1024):  # so that the floats stay in the cache
                weighted_score[start : start + 1024] = (
                    design[start : start + 1024] @ self.weighted_scores
                )
        if self.prior or self.warm:
            curve = curve + self._weight_term(design, at_knots=True)
        # The left side, d log L + r, is weighted_score + curve. A maximum is where it falls past 0.
        rising = -weighted_score < curve.T
        falls = np.flatnonzero(np.ascontiguousarray(rising[:-1] > rising[1:]))
        interval, person = np.divmod(falls, len(design))
        theta, se, rise = np.empty((3, 0))
        if len(person):
            theta, se, rise = self._refined(design, weighted_score, person, interval)

        # A maximum may also lie off either end of the scale.
        below = np.flatnonzero(curve[:, 0] + weighted_score < FLAT)
        above = np.flatnonzero(curve[:, -1] + weighted_score > -FLAT)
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
        information, skew = (_sum_responses((shape(b), shape(w)), design) for b, w in self.warm)
        flat = information.reshape(len(information), -1)
        outward = np.sign(np.arange(flat.shape[1]) - flat.argmax(axis=1)[:, None])
        return _warm_term(information, skew, outward.reshape(information.shape))

    def _refined(
        self, design: Ints, weighted_score: Floats, person: Ints, interval: Ints
    ) -> tuple[Floats, Floats, Floats]:
        """Each maximum's theta, standard error, and height above the knot to its left."""
        values = _sum_in_intervals(self.gradient, design, person, interval)
        values += weighted_score[person]
        information = None
        if self.prior:
            values += self._weight_term(design, at_knots=False)[0].T.take(interval, axis=1)
        elif self.warm:
            information, skew = (
                _sum_in_intervals(table, design, person, interval) for table in self.warm
            )
            values += _warm_term(information, skew, np.zeros(1))
        # `values` is now d log L + r at points of the interval. Its root, t in -1 to 1, is theta.
        powers = polynomials.fit_polynomials(values)
        t = polynomials.find_falling_roots(powers, values[0], values[-1])
        half_width = np.diff(self.knots)[interval] / 2
        if information is None:  # observed information, with the prior's
            precision = -polynomials.value_and_slope(powers, t)[1] / half_width
        else:
            precision = polynomials.value_and_slope(polynomials.fit_polynomials(information), t)[0]
        return (
            self.knots[interval] + half_width * (t + 1),
            1 / np.sqrt(np.maximum(precision, 1e-12)),
            half_width * polynomials.integrate_to(powers, t),
        )

    def _highest(self, design: Ints, person: Ints, knot: Ints, rise: Floats) -> Ints:
        """For each person, which maximum is the highest. Each is `rise` above its `knot`."""
        best = np.empty(len(design), dtype=np.intp)
        best[person] = np.arange(len(person))
        multimodal = np.bincount(person, minlength=len(design)) > 1
        if not multimodal.any():
            return best
        rivals = np.flatnonzero(multimodal[person])
        person, knot = person[rivals], knot[rivals]
        height = _sum_in_intervals(self.log_p, design, person, knot)[0] + rise[rivals]
        if self.prior or self.warm:
            term = self._weight_term(design[multimodal], at_knots=False)
            powers = polynomials.fit_polynomials(term.reshape(-1, term.shape[-1]).T)
            areas = polynomials.integrate_to(powers, np.ones(powers.shape[1])).reshape(
                term.shape[:2]
            )
            log_weight = np.pad(np.cumsum(areas * np.diff(self.knots) / 2, axis=1), [(0,), (1,)])
            height += log_weight[np.minimum(np.cumsum(multimodal)[person], len(term)) - 1, knot]
        top = np.full(len(design), -np.inf)
        np.maximum.at(top, person, height)
        tied = height > top[person] - TIE / 2
        best[person[tied]] = len(rise)
        np.minimum.at(best, person[tied], rivals[tied])  # of equal maxima, the lowest
        return best


def estimate_extreme_theta(items: Items, answered: Bools, side: Floats) -> tuple[Floats, Floats]:
    """Theta and its SE for a zero (side -1) or perfect (side 1) score on the answered items.

    The score moves inward by 0.3 of a point on the least discriminating of them, which keeps it
    beyond every other pattern. Guessing is left out, so that the equation always has one root.
    """
    order, sizes = group_equal_rows(answered, side.astype(np.intp))
    # The first case is solved twice: NumPy sums one column in another order than several.
    examples = order[np.append(0, np.cumsum(sizes) - 1)]
    counts, side = answered[examples].T & (items.slope != 0)[:, None], side[examples]
    shift = side * ADJUSTMENT * np.where(counts, np.abs(items.slope)[:, None], np.inf).min(axis=0)
    pattern = np.where(items.slope[:, None] * side > 0, items.categories[:, None] - 1, 0)
    plain = replace(items, floor=np.zeros(len(items)))

    def equation(theta: Floats, which: Ints | slice) -> tuple[Floats, Floats]:
        curves, scores, counted = plain.curves(theta), pattern[:, which], counts[:, which]
        given = (scores, *np.indices(scores.shape))
        excess = over_items(curves.gradient[given] * counted) - shift[which]
        return excess, over_items(curves.curvature[given] * counted)

    low, high = place_knots(items, Population())[[0, -1]]
    theta = find_roots(equation, np.full(len(side), (low + high) / 2), low, high, last_step=1e-8)
    se = np.sqrt(ratio(1.0, over_items(items.curves(theta).information * counts)))
    result = np.empty((2, len(order)))
    theta = np.where(counts.any(axis=0), theta, np.nan)
    result[:, order] = np.repeat([theta[1:], se[1:]], sizes, axis=1)
    return result[0], result[1]


def se_at_chance(items: Items, responses: Responses, theta: Floats) -> Floats:
    """Return the SE of theta for scores at or below chance, from the likelihood ratio.

    Guessing leaves almost no Fisher information there, by which an examinee who got nothing right
    could be of any ability. This SE puts the 95% limit where the log-likelihood has fallen by 1.92,
    and is no less than it would be without guessing.
    """
    grid = place_knots(items, Population())
    log_p = round_for_exact_sums(items.curves(grid).log_p)

    def prepare(block: Block) -> Callable[[Ints | slice], list[Floats]]:
        base, weights = block.linear(log_p)
        plain = replace(items.take(block.items), floor=np.zeros(len(block.items)))

        def se(rows: Ints | slice) -> list[Floats]:
            estimate, loglik = theta[block.rows[rows]], block.design[rows] @ weights + base
            above = loglik - loglik.max(axis=1, keepdims=True) + Z_95**2 / 2
            last = np.minimum(len(grid) - 1 - (above[:, ::-1] > 0).argmax(axis=1), len(grid) - 2)
            inside, outside = np.take_along_axis(above, last[:, None] + np.arange(2), axis=1).T
            limit = grid[last] + np.diff(grid)[last] * ratio(inside, inside - outside)
            information = over_items(
                plain.curves(estimate).information * (block.codes[rows].T >= 0)
            )
            return [np.fmax((limit - estimate) / Z_95, np.sqrt(ratio(1.0, information)))]

        return se

    return map_blocks(responses.blocks(items.categories), len(responses), prepare, 1)[0]
