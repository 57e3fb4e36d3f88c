"""A composite of several batteries, and each examinee's profile across them.

Arguments are persons x batteries, on scales that share a unit, with NaN for a missing battery.
`extreme` is -1 or 1 where a battery's band is open on that side.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ..arrays import Bools, Floats, Ints, over_items, ratio
from ..residuals import residual_variance


@dataclass(frozen=True)
class Composite:
    """One value per examinee, in theta units; NaN if a battery with any weight is missing."""

    theta: Floats
    se_theta: Floats
    se_personal: Floats
    open_below: Bools  # some battery's band is, so the composite's is too
    open_above: Bools

    def band(self, level: float = 0.95, *, personal: bool = True) -> tuple[Floats, Floats]:
        half = _critical(level, 1) * (self.se_personal if personal else self.se_theta)
        return (
            np.where(self.open_below, -np.inf, self.theta - half),
            np.where(self.open_above, np.inf, self.theta + half),
        )


def composite(
    theta: ArrayLike,
    se_theta: ArrayLike,
    se_personal: ArrayLike,
    extreme: ArrayLike = 0,
    weights: ArrayLike = 1.0,
) -> Composite:
    """The weighted mean of the thetas.

    Its personal variance is the larger of the batteries' own, taken as independent, and Lohman &
    Al-Mahrazi's Eq. 6 with batteries as the parts and the composite as each one's expectation.
    """
    columns = _by_battery(theta, se_theta, se_personal, extreme)
    given = np.broadcast_to(np.asarray(weights, dtype=float), len(columns[0]))
    if not (np.isfinite(given).all() and (given >= 0).all() and given.any()):
        raise ValueError(f"weights must be 0 or more and not all 0, not {given.tolist()}")
    thetas, model, personal, side = (column[given > 0] for column in columns)
    share = (given[given > 0] / given.sum())[:, None]
    mean = over_items(share * thetas)
    scored = ~np.isnan(mean)
    between = residual_variance(share * (thetas - mean), over_items)
    return Composite(
        mean,
        np.where(scored, np.sqrt(over_items(np.square(share * model))), np.nan),
        np.sqrt(np.maximum(over_items(np.square(share * personal)), between)),
        scored & (side < 0).any(axis=0),
        scored & (side > 0).any(axis=0),
    )


@dataclass(frozen=True)
class Profile:
    """Persons x batteries. A missing or lone battery has NaN, and no call."""

    difference: Floats  # from the mean of the examinee's other batteries
    call: Ints  # 1 a strength, -1 a weakness, 0 neither


def profile(
    theta: ArrayLike, se_personal: ArrayLike, extreme: ArrayLike = 0, level: float = 0.95
) -> Profile:
    """An examinee with equal true thetas gets any call with chance 1 - level at most."""
    thetas, errors, side = _by_battery(theta, se_personal, extreme)
    present = ~np.isnan(thetas + errors)
    others = np.where(present, present.sum(axis=0) - 1.0, 0)

    def of_others(values: Floats | Bools) -> Floats:
        known = np.where(present, values, 0.0)
        return np.stack([over_items(np.delete(known, own, axis=0)) for own in range(len(known))])

    if len(thetas) < 2:
        raise ValueError("a profile needs two batteries or more")
    difference = thetas - ratio(of_others(thetas), others)
    se = np.sqrt(errors**2 + ratio(of_others(errors**2), others**2))
    # Two batteries make the same comparison twice.
    margin = _critical(level, np.where(others > 1, others + 1, 1)) * se
    strength = (difference > margin) & ~(side < 0) & (of_others(side > 0) == 0)
    weakness = (difference < -margin) & ~(side > 0) & (of_others(side < 0) == 0)
    return Profile(difference.T, (strength.astype(np.int8) - weakness).T)


def _by_battery(theta: ArrayLike, *more: ArrayLike) -> list[Floats]:
    if np.ndim(theta) != 2:
        raise ValueError(f"theta must be persons x batteries, not of shape {np.shape(theta)}")
    return [np.broadcast_to(np.asarray(x, dtype=float), np.shape(theta)).T for x in (theta, *more)]


def _critical(level: float, comparisons: Floats | int) -> Floats:
    """The two-sided normal deviate, with Bonferroni's correction."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level}")
    return -scipy.special.ndtri((1 - level) / (2 * comparisons))
