"""Linear links between two calibrations' theta scales, from the items that both hold."""

from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

import numpy as np
import scipy

from ..arrays import Floats
from .items import Items, Population

LinkMethod = Literal["mean_mean", "mean_sigma", "haebara", "stocking_lord"]


def shift_items(items: Items, by: Floats | float) -> Items:
    """Make items harder by `by` theta units: one amount, or one for each item."""
    steps = np.where(items.graded, 1, np.arange(1, len(items.offsets) + 1)[:, None])
    return replace(items, offsets=items.offsets + steps * items.slope * by)


@dataclass(frozen=True)
class Link:
    """Theta on the base scale = slope x theta on the new scale + intercept: A and B."""

    slope: float = 1.0
    intercept: float = 0.0

    @property
    def inverse(self) -> "Link":
        """The link from the base scale to the new one."""
        return Link(1 / self.slope, -self.intercept / self.slope)

    def items(self, items: Items) -> Items:
        """Express items of the new scale on the base scale."""
        return shift_items(replace(items, slope=items.slope / self.slope), self.intercept)

    def population(self, population: Population) -> Population:
        """Express a population of the new scale on the base scale."""
        return Population(self.slope * population.mean + self.intercept, self.slope * population.sd)


@dataclass(frozen=True)
class LinkWeights:
    """The thetas at which curves are compared, and how much each counts."""

    nodes: Floats
    weights: Floats

    @classmethod
    def uniform(cls, points: int = 40, low: float = -4.0, high: float = 4.0) -> Self:
        """Return equally spaced thetas with equal weights."""
        return cls(np.linspace(low, high, points), np.full(points, 1 / points))

    @classmethod
    def normal(cls, population: Population | None = None, points: int = 30) -> Self:
        """Gauss-Hermite nodes, for N(0, 1) by default."""
        cohort = population or Population()
        nodes, weights = np.polynomial.hermite_e.hermegauss(points)
        return cls(cohort.mean + cohort.sd * nodes, weights / weights.sum())


def link(
    new: Items,
    base: Items,
    method: LinkMethod = "stocking_lord",
    *,
    weights: LinkWeights | None = None,
    symmetric: bool = False,
    shift_only: bool = False,
) -> Link:
    """Estimate the link from the `new` scale to the `base` (Kolen & Brennan, 2014, ch. 6).

    Both hold the same items in the same order.

    Curves are compared on the base scale at `weights` (N(0, 1) by default) and, if `symmetric`, on
    the new scale too. `shift_only` keeps the unit, as a Rasch or partial credit bank needs.
    """
    if method not in get_args(LinkMethod):
        raise ValueError(f"method must be one of {get_args(LinkMethod)}, not {method!r}")
    if not len(new) or not np.array_equal(new.categories, base.categories):
        raise ValueError("a link needs the same items on both scales, with the same categories")
    if method in ("mean_mean", "mean_sigma"):
        return _link_by_moments(new, base, method, shift_only)
    quadrature = weights or LinkWeights.normal()

    def curves(items: Items) -> Floats:
        if method == "stocking_lord":
            return items.mean_and_variance(quadrature.nodes)[0].sum(axis=0) * np.sqrt(
                quadrature.weights
            )
        return items.probabilities(quadrature.nodes)[: new.categories.max()] * np.sqrt(
            quadrature.weights
        )

    def to_link(x: Floats) -> Link:
        return Link(1.0 if shift_only else float(np.exp(np.clip(x[1], -20, 20))), float(x[0]))

    on_base, on_new = curves(base), curves(new)

    def gaps(x: Floats) -> Floats:
        forward = curves(to_link(x).items(new)) - on_base
        backward = curves(to_link(x).inverse.items(base)) - on_new if symmetric else []
        return np.append(forward, backward)

    # Medians, because one flat item's difficulty can be anything.
    unit = 1.0 if shift_only else _median_ratio(new.slope, base.slope)
    shifts = _step_difficulties(base) - unit * _step_difficulties(new)
    start = np.array([np.median(shifts[np.isfinite(shifts)]), np.log(unit)][: 2 - shift_only])
    # Solve for the move from the start: MINPACK scales its first step by the starting values,
    # and stalls if they are tiny but not zero.
    solution = scipy.optimize.least_squares(
        lambda move: gaps(start + move), 0 * start, method="lm", xtol=1e-11, ftol=1e-14
    )
    if not solution.success:
        raise ValueError(f"no {method} link fits these items")
    return to_link(start + solution.x)


def _step_difficulties(items: Items) -> Floats:
    """Every step difficulty, item by item."""
    return items.difficulties.T[~np.isnan(items.offsets.T)]


def _median_ratio(new: Floats, base: Floats) -> float:
    agree = new * base > 0
    if not agree.any():
        raise ValueError("no item's slope has the same sign on both scales")
    return float(np.median(new[agree] / base[agree]))


def _link_by_moments(new: Items, base: Items, method: str, shift_only: bool) -> Link:
    b_new, b_base = _step_difficulties(new), _step_difficulties(base)
    with np.errstate(divide="ignore", invalid="ignore"):
        if shift_only:
            slope = 1.0
        elif method == "mean_mean":
            slope = new.slope.mean() / base.slope.mean()
        else:
            slope = b_base.std() / b_new.std() if min(np.ptp(b_new), np.ptp(b_base)) else np.nan
        intercept = b_base.mean() - slope * b_new.mean()
    if not (slope > 0 and np.isfinite(intercept)):
        needs = "positive slopes" if method == "mean_mean" else "difficulties that differ"
        raise ValueError(f"a {method} link needs items with {needs}")
    return Link(float(slope), float(intercept))
