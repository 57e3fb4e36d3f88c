"""The test characteristic curve, and the theta at which it gives a raw score."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Bools, Floats, Ints, over_items, ratio, slices
from ..solvers import find_roots
from .curves import deviations, mean_score
from .items import Items, Population
from .polynomials import place_knots
from .quadrature import subdivide
from .responses import group_equal_rows, round_for_exact_sums
from .theta import ADJUSTMENT, Z_95

FLAT = 1e-9  # score points per unit of theta


class Characteristic(NamedTuple):
    """The expected raw score T, its first two derivatives by theta, and the score's variance."""

    mean: Floats
    slope: Floats
    curvature: Floats
    variance: Floats

    @classmethod
    def by_item(cls, items: Items, theta: Floats) -> "Characteristic":
        """Evaluate each item's own curve; every field is items x thetas."""
        curves = items.curves(theta)
        away = deviations(curves.p)
        factors = (curves.gradient, curves.gradient**2 + curves.curvature, away)
        return cls(mean_score(curves.p), *((curves.p * away * f).sum(axis=0) for f in factors))

    @classmethod
    def of(cls, items: Items, theta: Floats, counted: Bools | bool = True) -> "Characteristic":
        """Evaluate the test's curve at each theta, over the items `counted` (items x thetas)."""
        return cls(*(over_items(part * counted) for part in cls.by_item(items, theta)))

    @property
    def csem(self) -> Floats:
        """sqrt(V) / T', in theta units (Lord, 1980); NaN where the expected score does not rise."""
        return ratio(np.sqrt(self.variance), self.slope)


def sum_answered(answered: Bools, values: NDArray[Any]) -> Floats:
    """Sum one value per item over the items that each row of `answered` marks."""
    return np.broadcast_to(round_for_exact_sums(values * 1.0), answered.shape).sum(
        axis=1, where=answered
    )


def solve_for_theta(items: Items, answered: Bools, raw: Ints, warm: bool) -> Floats:
    """Estimate theta from raw scores by ML, or by WLE (Warm, 1989) if `warm`.

    `answered` is persons x items. Returns 3 x persons: theta, the CSEM there, and the side (-1 or
    1) on which the score does not bound theta, or 0.
    """
    grid = subdivide(place_knots(items, Population()), 8)
    on_grid = np.stack(Characteristic.by_item(items, grid), axis=1)

    def solve(answered: Bools, raw: Ints) -> Floats:
        order, sizes = group_equal_rows(answered, raw)
        cases, estimates = order[np.cumsum(sizes) - 1], np.empty((3, len(raw)))
        parts = [
            _solve_rows(items, grid, on_grid, answered[cases[part]], raw[cases[part]], warm)
            for part in slices(len(cases), 4 * len(grid))
        ]
        estimates[:, order] = np.repeat(np.hstack(parts), sizes, axis=1)
        return estimates

    theta, se, side = estimates = solve(answered, raw)
    chance, top = (
        sum_answered(answered, items.floor),
        sum_answered(answered, items.categories - 1),
    )
    above_chance, most = np.minimum(np.ceil(chance + ADJUSTMENT), top), int(top.max())
    if len(rows := np.flatnonzero((chance > 0) & (raw < above_chance))):
        # T is so flat at chance that the CSEM would stretch a band over the whole scale, so it is
        # cut back until the band reaches no higher than that of any score above chance.
        for chunk in (rows[part] for part in slices(len(rows), most)):
            scores = np.minimum(above_chance[chunk, None] + np.arange(most), top[chunk, None])
            higher = solve(answered[chunk].repeat(most, axis=0), scores.astype(int).ravel())
            upper = (higher[0] + Z_95 * higher[1]).reshape(scores.shape).min(axis=1)
            se[chunk], side[chunk] = np.minimum(se[chunk], (upper - theta[chunk]) / Z_95), -1
    return estimates


def _solve_rows(
    items: Items, grid: Floats, on_grid: Floats, answered: Bools, raw: Ints, warm: bool
) -> Floats:
    """Return theta, CSEM and side for each row. Each root is first bracketed on the grid."""
    # Not a matrix product: BLAS rounds a row differently according to where it stands.
    curves = np.einsum("pi,iqg->pqg", answered.astype(float), on_grid)
    with np.errstate(divide="ignore", invalid="ignore"):  # in rows that do not rise
        points, rises = _rising_part(grid, curves[:, 1])
        grid = grid[points]
        curve = Characteristic(*(np.take_along_axis(curves[:, q], points, 1) for q in range(4)))
        if warm:
            target, after, side = raw, _highest_peak(grid, curve, raw), np.zeros(len(raw))
        else:
            target, side = _ml_targets(items, answered, curve.mean, raw)
            after = np.clip((curve.mean < target[:, None]).sum(axis=1), 1, grid.shape[1] - 1)

    def shortfall(theta: Floats, which: Ints | slice = slice(None)) -> Floats:
        mean, slope, curvature, variance = Characteristic.of(items, theta, answered[which].T)
        gap = target[which] - mean
        return gap * slope**2 + variance * curvature / 2 if warm else gap

    low, high = grid[np.arange(len(raw)), [after - 1, after]]
    at_low, at_high = shortfall(low), shortfall(high)
    start = low + np.nan_to_num(ratio(at_low, at_low - at_high)).clip(0, 1) * (high - low)
    last_theta, last_value = np.where(start - low > high - start, (low, at_low), (high, at_high))

    def with_secant(theta: Floats, which: Ints | slice) -> tuple[Floats, Floats]:
        """The slope of Warm's equation would need third derivatives, so a secant stands in."""
        value, run = shortfall(theta, which), theta - last_theta[which]
        slope = (value - last_value[which]) / np.where(run == 0, np.inf, run)
        last_theta[which], last_value[which] = theta, value
        return value, slope

    theta = find_roots(with_secant, start, low, high, last_step=1e-9)
    return np.where(rises, [theta, Characteristic.of(items, theta, answered.T).csem, side], np.nan)


def _rising_part(grid: Floats, slope: Floats) -> tuple[Ints, Bools]:
    """Return each row's grid indices over which T rises, and whether it has enough of them.

    Other indices are replaced by repeats. Items with negative slopes can make T fall far out.
    """
    kept = slope > FLAT
    for row in np.flatnonzero((slope < -FLAT).any(axis=1)):
        stretch = np.cumsum(slope[row] < -FLAT)
        gain = np.bincount(stretch, kept[row] * slope[row] * np.gradient(grid))
        kept[row] &= stretch == gain.argmax()
    points = np.where(kept, np.arange(len(grid)), kept.argmax(axis=1)[:, None])
    return np.maximum.accumulate(points, axis=1), kept.sum(axis=1) >= 3


def _ml_targets(items: Items, answered: Bools, mean: Floats, raw: Ints) -> tuple[Floats, Floats]:
    """Return the value of T that ML solves for, and the side on which the score is extreme.

    Scores beyond or within 0.3 of T's floor or ceiling are spread evenly over that last 0.3.
    """
    top, all_rise = (
        sum_answered(answered, items.categories - 1),
        sum_answered(answered, items.slope <= 0) == 0,
    )
    floor = np.where(all_rise, sum_answered(answered, items.floor), mean[:, 0])
    ceiling = np.where(all_rise, top, mean[:, -1])
    margin = np.minimum(ADJUSTMENT, (ceiling - floor) / 3)
    n_low, n_high = np.ceil(floor + margin), top - np.floor(ceiling - margin)
    low, high = raw < n_low, raw > top - n_high
    ends = [floor + margin * (raw + 1) / n_low, ceiling - margin * (top + 1 - raw) / n_high]
    return np.select([low, high], ends, raw), high * 1.0 - low


def _highest_peak(grid: Floats, curve: Characteristic, raw: Ints) -> Ints:
    """Return the grid index just after the root of Warm's equation, raw = T - V T'' / (2 T'^2).

    Of several roots it takes the highest peak of the equation's integral, which rises with raw.
    """
    gradient = (raw[:, None] - curve.mean) * (curve.slope / curve.variance)
    areas = (gradient[:, 1:] + gradient[:, :-1]) * (np.diff(grid) / 2)
    height = np.cumsum(areas, axis=1) + np.log(curve.slope[:, 1:]) / 2
    rising = gradient + curve.curvature / (2 * curve.slope) > 0
    rising[:, 0], rising[:, -1] = True, False
    return 1 + np.where(rising[:, :-1] & ~rising[:, 1:], height, -np.inf).argmax(axis=1)
