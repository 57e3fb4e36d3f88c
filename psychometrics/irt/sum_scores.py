"""Number-correct scoring: the distribution of the raw score, and a theta for each raw score."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, get_args

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints, over_items, ratio
from .curves import deviations, mean_score
from .items import Items, Population
from .responses import Responses, equal_rows
from .theta import Method
from .theta.extremes import ADJUSTMENT, Z_95
from .theta.polynomials import knots
from .theta.posterior_mean import posterior_nodes

NEGLIGIBLE = 1e-150  # products of anything smaller underflow, which is many times slower
FLAT = 1e-9  # score points per unit of theta
SMALLEST_STEP = 1e-6  # in theta, between neighbouring raw scores


def item_distributions(items: Items, theta: Floats) -> list[Floats]:
    """Each item's own categories x thetas."""
    p = items.probabilities(theta)
    return [p[:size, item] for item, size in enumerate(items.categories)]


def convolve(first: Floats, second: Floats) -> Floats:
    """The distribution of the sum of two independent scores, each scores x thetas."""
    short, long = sorted((first, second), key=len)
    if len(short) > 8:
        total = np.stack([np.convolve(a, b) for a, b in zip(long.T, short.T, strict=True)], axis=1)
    else:
        total = np.zeros((len(short) + len(long) - 1, long.shape[1]))
        for score, chance in enumerate(short):
            total[score : score + len(long)] += chance * long
    total[total < NEGLIGIBLE] = 0
    return total


def raw_score_probabilities(items: Items, theta: ArrayLike) -> Floats:
    """Raw scores x thetas, by Lord & Wingersky's (1984) recursion."""
    return reduce(convolve, item_distributions(items, np.atleast_1d(np.asarray(theta, float))))


class Characteristic(NamedTuple):
    """The expected raw score T, its first two derivatives by theta, and the score's variance."""

    mean: Floats
    slope: Floats
    bend: Floats
    variance: Floats

    @classmethod
    def by_item(cls, items: Items, theta: Floats) -> "Characteristic":
        """Items x thetas."""
        curves = items.curves(theta)
        away = deviations(curves.p)
        factors = (curves.gradient, curves.gradient**2 + curves.curvature, away)
        return cls(mean_score(curves.p), *((curves.p * away * f).sum(axis=0) for f in factors))

    @classmethod
    def of(cls, items: Items, theta: Floats) -> "Characteristic":
        return cls(*map(over_items, cls.by_item(items, theta)))


def number_correct_csem(items: Items, theta: ArrayLike) -> Floats:
    """sqrt(V) / T', in theta units (Lord, 1980); NaN where the expected score does not rise."""
    curve = Characteristic.of(items, np.atleast_1d(np.asarray(theta, dtype=float)))
    return ratio(np.sqrt(curve.variance), curve.slope)


@dataclass(frozen=True)
class RawScoreTable:
    """One value for each raw score from 0."""

    theta: Floats  # finite, and strictly increasing unless it was given
    se: Floats
    extreme: Ints  # -1 or 1 where the score bounds theta on one side only, else 0


class NoTable(ValueError):
    """The raw score says nothing of theta."""


def raw_score_table(
    items: Items, method: Method = "wle", prior: Population | None = None
) -> RawScoreTable:
    """Theta from the raw score alone. Under Rasch or partial credit it equals pattern scoring."""
    _check(method)
    if not (items.slope * (items.categories - 1)).sum() > 0:
        raise NoTable("raw scores on these items do not rise with theta")
    extreme = np.zeros((items.categories - 1).sum() + 1, dtype=np.int8)
    if method in ("eap", "map"):
        theta, se = _from_posterior(items, method, prior or Population())
    else:
        if method == "ml":
            theta, extreme[:] = _inverted(items)
        else:
            theta = _weighted(items)
        se = number_correct_csem(items, theta)
        if items.floor.any():
            # T is so flat at chance that the CSEM would stretch a band over the whole scale.
            guessed = np.flatnonzero(np.arange(len(theta) - 1) < items.floor.sum() + ADJUSTMENT)
            upper = (theta + Z_95 * se)[len(guessed) :].min()
            se[guessed] = np.minimum(se[guessed], (upper - theta[guessed]) / Z_95)
            extreme[guessed] = -1
    if not np.isfinite(theta + se).all():
        raise NoTable("some raw scores on these items have no finite theta")
    extreme[[0, -1]] = -1, 1
    return RawScoreTable(theta, se, extreme)


def table_at(items: Items, theta: ArrayLike) -> RawScoreTable:
    """The errors of a given theta for each raw score, which may tie or lie far out at the ends.

    There T is flat and the CSEM vast, so it is cut back until no 95% band reaches further inward
    than that of a less extreme score.
    """
    theta = np.asarray(theta, dtype=float)
    se = number_correct_csem(items, theta)
    upper = np.fmin.accumulate((theta + Z_95 * se)[::-1])[::-1]
    lower = np.fmax.accumulate(theta - Z_95 * se)
    raw = np.arange(len(theta))
    extreme = np.where(raw < items.floor.sum() + ADJUSTMENT, -1, 0).astype(np.int8)
    extreme[-1] = 1
    return RawScoreTable(theta, np.fmin(upper - theta, theta - lower) / Z_95, extreme)


def score_by_raw(
    responses: Responses, items: Items, method: Method = "wle", prior: Population | None = None
) -> tuple[Floats, Floats, Floats]:
    """Theta, its SE and the extreme side, from the table of the items that each person answered.

    Theta is NaN for anyone who answered nothing, or only items that have no table.
    """
    _check(method)
    responses.check_fit(items.categories)
    answered, raw = responses.codes >= 0, np.maximum(responses.codes, 0).sum(axis=1)
    theta, se, side = np.full((3, len(raw)), [[np.nan], [np.nan], [0.0]])
    if not len(raw):
        return theta, se, side
    order, sizes = equal_rows(answered, np.zeros(len(raw), dtype=np.intp))
    for rows in np.split(order, np.cumsum(sizes)[:-1]):
        try:
            table = raw_score_table(items.take(answered[rows[0]]), method, prior)
        except NoTable:
            continue
        own = raw[rows]
        theta[rows], se[rows], side[rows] = table.theta[own], table.se[own], table.extreme[own]
    return theta, se, side


def _check(method: str) -> None:
    if method not in get_args(Method):
        raise ValueError(f"theta must be one of {get_args(Method)}, not {method!r}")


def _finer(nodes: Floats, times: int) -> Floats:
    return np.interp(np.arange((len(nodes) - 1) * times + 1) / times, np.arange(len(nodes)), nodes)


def _from_posterior(items: Items, method: str, prior: Population) -> tuple[Floats, Floats]:
    """The mean (Thissen et al., 1995) or the mode of theta given each raw score."""
    nodes = _finer(posterior_nodes(items, prior), 1 if method == "eap" else 6)
    density = np.exp(-0.5 * ((nodes - prior.mean) / prior.sd) ** 2)
    joint = raw_score_probabilities(items, nodes) * density
    mass = joint.sum(axis=1)
    if method == "eap":
        theta = ratio((joint * nodes).sum(axis=1), mass)
        se = np.sqrt(ratio((joint * (nodes - theta[:, None]) ** 2).sum(axis=1), mass))
    else:
        theta, se = _peaks(nodes, np.log(np.maximum(joint, np.finfo(float).tiny)))
    if (np.diff(theta) < SMALLEST_STEP).any():
        # Polytomous items of very unequal slopes can make one more point bad news.
        ramp = SMALLEST_STEP * np.arange(len(theta))
        ordered = scipy.optimize.isotonic_regression(theta - ramp, weights=mass).x + ramp
        theta, se = ordered, np.hypot(se, ordered - theta)
    return theta, se


def _peaks(nodes: Floats, height: Floats) -> tuple[Floats, Floats]:
    """Each row's maximum and 1 / sqrt(-curvature), from a polynomial through seven nodes."""
    polynomial, around = np.polynomial.polynomial, np.arange(-3, 4)
    top = np.clip(height.argmax(axis=1), 3, len(nodes) - 4)
    powers = polynomial.polyfit(around, height[np.arange(len(top)), top + around[:, None]], 6)
    slope, bend = polynomial.polyder(powers), polynomial.polyder(powers, 2)
    t, precision = np.zeros((2, len(top)))
    for _ in range(6):
        precision = np.maximum(-polynomial.polyval(t, bend, tensor=False), 1e-12)
        t = np.clip(t + polynomial.polyval(t, slope, tensor=False) / precision, -1, 1)
    step = nodes[1] - nodes[0]
    return nodes[top] + step * t, step / np.sqrt(precision)


def _rising_part(items: Items) -> tuple[Floats, Characteristic]:
    """A grid over which T rises. Items with negative slopes can turn it round far out."""
    grid = _finer(knots(items, Population()), 8)
    curve = Characteristic.of(items, grid)
    rising = curve.slope > FLAT
    stretch = np.cumsum(curve.slope < -FLAT)
    gain = np.bincount(stretch, rising * curve.slope * np.gradient(grid))
    kept = rising & (stretch == gain.argmax())
    if kept.sum() < 3:
        raise NoTable("raw scores on these items do not rise with theta")
    return grid[kept], Characteristic(*(part[kept] for part in curve))


def _inverted(items: Items) -> tuple[Floats, Ints]:
    """Solve T = raw. Scores not 0.3 above T's floor share that 0.3 evenly; so too at the top."""
    grid, curve = _rising_part(items)
    target = np.arange((items.categories - 1).sum() + 1, dtype=float)
    floor, ceiling = curve.mean[[0, -1]]
    if (items.slope > 0).all():
        floor, ceiling = items.floor.sum(), target[-1]
    margin = min(ADJUSTMENT, (ceiling - floor) / 3)
    low, high = target < floor + margin, target > ceiling - margin
    target[low] = floor + margin * np.arange(1, low.sum() + 1) / low.sum()
    target[high] = ceiling - margin * np.arange(high.sum(), 0, -1) / high.sum()
    after = np.clip(np.searchsorted(curve.mean, target), 1, len(grid) - 1)
    return _solve(items, target, grid[after - 1], grid[after], warm=False), high * 1 - low


def _weighted(items: Items) -> Floats:
    """Solve raw = T - V T'' / (2 T'^2), which is Warm's equation when the raw score is sufficient.

    Of several roots it takes the highest peak of the equation's integral, which rises with raw.
    """
    grid, curve = _rising_part(items)
    raw = np.arange((items.categories - 1).sum() + 1, dtype=float)
    gradient = (raw[:, None] - curve.mean) * (curve.slope / curve.variance)
    areas = (gradient[:, 1:] + gradient[:, :-1]) * (np.diff(grid) / 2)
    height = np.cumsum(areas, axis=1) + np.log(curve.slope[1:]) / 2
    rising = gradient + curve.bend / (2 * curve.slope) > 0
    rising[:, 0], rising[:, -1] = True, False
    after = 1 + np.where(rising[:, :-1] & ~rising[:, 1:], height, -np.inf).argmax(axis=1)
    return _solve(items, raw, grid[after - 1], grid[after], warm=True)


def _solve(items: Items, target: Floats, low: Floats, high: Floats, *, warm: bool) -> Floats:
    """Narrow each bracket by halving, then by false position."""

    def excess(theta: Floats) -> Floats:
        mean, slope, bend, variance = Characteristic.of(items, theta)
        return (mean - target) * slope**2 - variance * bend / 2 if warm else mean - target

    below, above, middle = excess(low), excess(high), low
    for step in range(12):
        part = 0.5 if step < 8 else np.nan_to_num(ratio(-below, above - below)).clip(0, 1)
        middle = low + part * (high - low)
        found = excess(middle)
        low, below = np.where(found <= 0, (middle, found), (low, below))
        high, above = np.where(found > 0, (middle, found), (high, above))
    return middle
