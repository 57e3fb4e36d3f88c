"""Item curves as short polynomials between knots, good to about 1e-9 of their size."""

import numpy as np

from ..arrays import Floats, over_items
from ..solvers import find_roots
from .items import Items, Population

DEGREE = 7
FARTHEST = 50.0  # logits from the centre of the test, at its median slope
SATURATED = 25.0  # logits past which an item's curve is flat

POINTS = -np.cos(np.linspace(0, np.pi, DEGREE + 1))  # Chebyshev points on [-1, 1], ends included
_TO_POWERS = np.linalg.inv(np.vander(POINTS, increasing=True))
_BARYCENTRIC = (-1.0) ** np.arange(DEGREE + 1) / np.where(np.abs(POINTS) == 1, 2, 1)


def place_knots(items: Items, prior: Population) -> Floats:
    """Knots that are close together where an item curve bends, and far apart in the tails.

    A logistic curve has poles pi / slope off the real line, and interpolation converges at a rate
    set by the distance to the nearest. Guessing allows several maxima, so the knots are halved
    to keep them apart.
    """
    steep = items.take(np.abs(items.slope) > 1e-6)
    if not len(steep):
        return prior.mean + np.array([-1.0, 1.0])
    with np.errstate(divide="ignore"):
        guessing_bend = steep.difficulties[0] + np.log(steep.floor) / steep.slope
    bends = np.vstack([steep.difficulties, guessing_bend])
    present = np.isfinite(bends)
    slope = np.broadcast_to(np.abs(steep.slope), bends.shape)[present]
    steps = np.broadcast_to(np.where(steep.graded, 1, steep.categories - 1), bends.shape)[present]
    bends, pole_distance = bends[present], np.pi / (slope * steps)
    centre, reach = np.median(bends), FARTHEST / np.median(slope)
    low = min(max(centre - reach, (bends - SATURATED / slope).min()), prior.mean - prior.sd)
    high = max(min(centre + reach, (bends + SATURATED / slope).max()), prior.mean + prior.sd)
    share = 0.15 if items.floor.any() else 0.3
    knots = [low]
    while knots[-1] < high:
        knots.append(knots[-1] + share * np.hypot(knots[-1] - bends, pole_distance).min())
    return np.array(knots)


def fit_polynomials(values: Floats) -> Floats:
    """Coefficients, lowest power first, of the polynomials with these values at POINTS.

    Not a matrix product: BLAS rounds a column differently according to where it stands.
    """
    powers = _TO_POWERS[:, :1] * values[0]
    for point in range(1, DEGREE + 1):
        powers += _TO_POWERS[:, point, None] * values[point]
    return powers


def point_weights(t: Floats) -> Floats:
    """How much the value at each of POINTS counts at each t (Berrut & Trefethen, 2004, Eq. 5.4)."""
    weights = _BARYCENTRIC[:, None] / (t - POINTS[:, None] + 1e-100)  # t may be one of the points
    return weights * (1 / over_items(weights))


def value_and_slope(powers: Floats, t: Floats) -> tuple[Floats, Floats]:
    """Evaluate polynomials (powers x columns, lowest first) and their derivatives at `t`."""
    slope = powers[-1].copy()
    value = slope * t + powers[-2]
    for coefficient in powers[-3::-1]:
        slope *= t
        slope += value
        value *= t
        value += coefficient
    return value, slope


def integrate_to(powers: Floats, t: Floats) -> Floats:
    """Integrate each polynomial from -1 to `t`."""
    antiderivative = powers / np.arange(1, DEGREE + 2)[:, None]
    from_zero = [end * value_and_slope(antiderivative, end)[0] for end in (t, -np.ones_like(t))]
    return from_zero[0] - from_zero[1]


def find_falling_roots(powers: Floats, left: Floats, right: Floats) -> Floats:
    """Find where each polynomial falls through zero on [-1, 1], given its values at the ends."""
    start = np.clip((left + right) / np.maximum(left - right, 1e-300), -1, 1)
    return find_roots(
        lambda t, which: value_and_slope(powers[:, which], t), start, -1.0, 1.0, last_step=1e-6
    )
