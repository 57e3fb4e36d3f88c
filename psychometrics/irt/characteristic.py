"""The test characteristic curve, and the theta at which it gives a raw score."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import Bools, Floats, Ints, over_items, ratio, slices
from ..solvers import find_roots
from .curves import deviations, mean_score
from .items import Items, Population
from .polynomials import knots
from .quadrature import finer
from .responses import equal_rows, summable
from .theta import ADJUSTMENT, Z_95

FLAT = 1e-9  # score points per unit of theta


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
    def of(cls, items: Items, theta: Floats, counted: Bools | bool = True) -> "Characteristic":
        """Of all the items, or of those `counted` (items x thetas) at each theta."""
        return cls(*(over_items(part * counted) for part in cls.by_item(items, theta)))

    @property
    def csem(self) -> Floats:
        """sqrt(V) / T', in theta units (Lord, 1980); NaN where the expected score does not rise."""
        return ratio(np.sqrt(self.variance), self.slope)


def over_answered(answered: Bools, values: NDArray[Any]) -> Floats:
    """Each row's sum of the values of its items."""
    return np.broadcast_to(summable(values * 1.0), answered.shape).sum(axis=1, where=answered)


def solve_for_theta(items: Items, answered: Bools, raw: Ints, warm: bool) -> Floats:
    """ML, or with `warm` WLE, and the CSEM there."""
    grid = finer(knots(items, Population()), 8)
    on_grid = np.stack(Characteristic.by_item(items, grid), axis=1)

    def solved(answered: Bools, raw: Ints) -> Floats:
        order, sizes = equal_rows(answered, raw)
        cases, found = order[np.cumsum(sizes) - 1], np.empty((3, len(raw)))
        parts = [
            _roots(items, grid, on_grid, answered[cases[part]], raw[cases[part]], warm)
            for part in slices(len(cases), 4 * len(grid))
        ]
        found[:, order] = np.repeat(np.hstack(parts), sizes, axis=1)
        return found

    theta, se, side = found = solved(answered, raw)
    chance, top = (
        over_answered(answered, items.floor),
        over_answered(answered, items.categories - 1),
    )
    above_chance, most = np.minimum(np.ceil(chance + ADJUSTMENT), top), int(top.max())
    if len(rows := np.flatnonzero((chance > 0) & (raw < above_chance))):
        # T is so flat at chance that the CSEM would stretch a band over the whole scale.
        for own in (rows[part] for part in slices(len(rows), most)):
            scores = np.minimum(above_chance[own, None] + np.arange(most), top[own, None])
            theirs = solved(answered[own].repeat(most, axis=0), scores.astype(int).ravel())
            upper = (theirs[0] + Z_95 * theirs[1]).reshape(scores.shape).min(axis=1)
            se[own], side[own] = np.minimum(se[own], (upper - theta[own]) / Z_95), -1
    return found


def _roots(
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
            target, side = _reachable(items, answered, curve.mean, raw)
            after = np.clip((curve.mean < target[:, None]).sum(axis=1), 1, grid.shape[1] - 1)

    def shortfall(theta: Floats, which: Ints | slice = slice(None)) -> Floats:
        mean, slope, bend, variance = Characteristic.of(items, theta, answered[which].T)
        gap = target[which] - mean
        return gap * slope**2 + variance * bend / 2 if warm else gap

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
    """Each row's points over which T rises, the others replaced by repeats; and if there are any.

    Items with negative slopes can turn T round far out.
    """
    kept = slope > FLAT
    for row in np.flatnonzero((slope < -FLAT).any(axis=1)):
        stretch = np.cumsum(slope[row] < -FLAT)
        gain = np.bincount(stretch, kept[row] * slope[row] * np.gradient(grid))
        kept[row] &= stretch == gain.argmax()
    points = np.where(kept, np.arange(len(grid)), kept.argmax(axis=1)[:, None])
    return np.maximum.accumulate(points, axis=1), kept.sum(axis=1) >= 3


def _reachable(items: Items, answered: Bools, mean: Floats, raw: Ints) -> tuple[Floats, Floats]:
    """ML's T, and the side. Scores not 0.3 inside T's floor or ceiling share that 0.3 evenly."""
    top, all_rise = (
        over_answered(answered, items.categories - 1),
        over_answered(answered, items.slope <= 0) == 0,
    )
    floor = np.where(all_rise, over_answered(answered, items.floor), mean[:, 0])
    ceiling = np.where(all_rise, top, mean[:, -1])
    margin = np.minimum(ADJUSTMENT, (ceiling - floor) / 3)
    n_low, n_high = np.ceil(floor + margin), top - np.floor(ceiling - margin)
    low, high = raw < n_low, raw > top - n_high
    ends = [floor + margin * (raw + 1) / n_low, ceiling - margin * (top + 1 - raw) / n_high]
    return np.select([low, high], ends, raw), high * 1.0 - low


def _highest_peak(grid: Floats, curve: Characteristic, raw: Ints) -> Ints:
    """The point after the root of raw = T - V T'' / (2 T'^2): Warm's equation, if raw suffices.

    Of several roots it takes the highest peak of the equation's integral, which rises with raw.
    """
    gradient = (raw[:, None] - curve.mean) * (curve.slope / curve.variance)
    areas = (gradient[:, 1:] + gradient[:, :-1]) * (np.diff(grid) / 2)
    height = np.cumsum(areas, axis=1) + np.log(curve.slope[:, 1:]) / 2
    rising = gradient + curve.bend / (2 * curve.slope) > 0
    rising[:, 0], rising[:, -1] = True, False
    return 1 + np.where(rising[:, :-1] & ~rising[:, 1:], height, -np.inf).argmax(axis=1)
