"""The D study: error variances and coefficients for actual and projected designs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Bools, Floats, ratio
from .design import PERSON, Design
from .dsum import Role, checked_sizes, d_sum, projected_design, role, weight
from .gstudy import GStudy

_MAX_DESIGNS = 1_000_000


@dataclass(frozen=True)
class DStudy:
    """One entry per design. Variances are of a person's mean score, in squared score points.

    Relative error supposes that all persons meet the same levels of a crossed facet. The
    `as_assigned` figures add what comes of their meeting different ones as often as they did in
    the G study, as with raters from a pool. For fully crossed data the two are equal.
    """

    design: Design
    sizes: dict[str, Floats]
    universe_variance: Floats
    relative_error_variance: Floats
    absolute_error_variance: Floats
    relative_error_variance_as_assigned: Floats
    grand_mean: float
    mean_error_variance: float

    @property
    def generalizability(self) -> Floats:
        """E rho^2, for ranking persons."""
        return _coefficient(self.universe_variance, self.relative_error_variance)

    @property
    def generalizability_as_assigned(self) -> Floats:
        """E rho^2 for ranking persons who met different raters or tasks."""
        return _coefficient(self.universe_variance, self.relative_error_variance_as_assigned)

    @property
    def dependability(self) -> Floats:
        """Phi, for placing persons on the scale."""
        return _coefficient(self.universe_variance, self.absolute_error_variance)

    def dependability_at(self, cut: float) -> Floats:
        """Phi(lambda) for a cut on the mean score.

        The squared distance from the grand mean is corrected for that mean's own error variance,
        so that near the mean this falls below Phi. It is never below 0.
        """
        distance = (self.grand_mean - cut) ** 2 - self.mean_error_variance
        signal = np.maximum(self.universe_variance + distance, 0)
        return _coefficient(signal, self.absolute_error_variance)


@dataclass(frozen=True)
class CheapestDesign:
    """Sizes, their cost per person, and the coefficient that they give.

    If no design within the limits reaches the target, `reached` is False and this is the best one.
    """

    sizes: dict[str, float]
    cost: float
    coefficient: float
    reached: bool


def d_study(
    study: GStudy,
    sizes: Mapping[str, ArrayLike] | None = None,
    *,
    design: Design | str | None = None,
) -> DStudy:
    """Project to every combination of `sizes` (Huebner & Skar's Table 7), the first slowest.

    With no sizes and no design this is the study as it was run, with each person's own numbers of
    ratings. A nested facet's size counts its levels within one level of its nest. `design` may
    nest facets that were crossed. Negative components count as 0.
    """
    result, unknown = _project(study, sizes or {}, design)
    for name, rows in unknown.items():
        if rows.any():
            tried = ", ".join(f"{f} = {n[rows.argmax()]:g}" for f, n in result.sizes.items())
            raise ValueError(
                f"The data cannot separate {name!r} from {study.confounded[name]!r}, and a design "
                f"with {tried} would weigh them differently. Keep the sizes at which they "
                "coincide, or collect ratings that separate them."
            )
    return result


def cheapest_design(
    study: GStudy,
    target: float,
    costs: Mapping[str, float] | None = None,
    *,
    coefficient: Literal["dependability", "generalizability"] = "dependability",
    cut: float | None = None,
    limits: Mapping[str, int] | None = None,
    design: Design | str | None = None,
) -> CheapestDesign:
    """The whole-number sizes that reach `target` at the least cost per person.

    `costs` prices one level of a facet, or one "score" (by default each score costs 1). `limits`
    gives the most levels of each facet to try: 20 by default, or twice the present size if that is
    more. Generalizability is the one as assigned, and `cut` makes dependability Phi(lambda).
    """
    if not 0 < target < 1:
        raise ValueError(f"The target must lie between 0 and 1, not {target}.")
    if coefficient != "dependability" and (coefficient != "generalizability" or cut is not None):
        raise ValueError("Aim at 'generalizability', or at 'dependability' with or without a cut.")
    layout = projected_design(study.design, study.layout, design)
    costs = costs or {"score": 1.0}
    for name, price in costs.items():
        if name not in ("score", *layout.conditions) or not 0 <= price < math.inf:
            raise ValueError(
                f"Costs are 0 or more, for 'score' or for {', '.join(layout.conditions)}; "
                f"got {name} = {price}."
            )
    free = [f for f in layout.conditions if f not in study.fixed | layout.nested_in[PERSON]]
    most = {f: max(20, 2 * math.ceil(study.sizes[f])) for f in free} | dict(limits or {})
    grid, unknown = _project(study, {f: np.arange(1, n + 1) for f, n in most.items()}, layout)
    if coefficient == "generalizability":
        value = grid.generalizability_as_assigned
    else:
        value = grid.dependability if cut is None else grid.dependability_at(cut)
    for rows in unknown.values():
        value = np.where(rows, np.nan, value)
    if np.isnan(value).all():
        raise ValueError("Confounded effects leave no design that these data can project to.")
    priced = {"score": frozenset(layout.facets)} | {f: layout.effect(f) for f in layout.conditions}
    cost = sum(price / weight(priced[name], layout, grid.sizes) for name, price in costs.items())
    cost, value = np.round(cost, 9), np.nan_to_num(value, nan=-1)
    best = np.lexsort((-value, cost, -np.minimum(value, target)))[0]
    sizes = {facet: float(n[best]) for facet, n in grid.sizes.items()}
    return CheapestDesign(sizes, float(cost[best]), float(value[best]), bool(value[best] >= target))


def _project(
    study: GStudy, asked: Mapping[str, ArrayLike], design: Design | str | None
) -> tuple[DStudy, dict[str, Bools]]:
    """The D study, and for each confounded effect the designs that would need it apart."""
    as_run = not asked and design is None
    layout = projected_design(study.design, study.layout, design)
    axes = checked_sizes(asked, layout, study.fixed, study.sizes)
    if math.prod(map(len, axes.values())) > _MAX_DESIGNS:
        raise ValueError(f"That is more than {_MAX_DESIGNS:,} designs. Try fewer sizes.")
    order = [*asked, *(facet for facet in axes if facet not in asked)]
    mesh = np.meshgrid(*(axes[facet] for facet in order), indexing="ij")
    sizes = {facet: mesh[order.index(facet)].ravel() for facet in axes}
    effects = study.design.effects
    roles = {name: role(effect, layout, study.fixed) for name, effect in effects.items()}
    weights = {
        name: np.array([study.weights[name]]) if as_run else weight(effect, layout, sizes)
        for name, effect in effects.items()
    }
    variances = {name: max(variance, 0.0) for name, variance in study.components.items()}

    def total(wanted: Role, shares: Mapping[str, float] | None = None) -> Floats:
        return np.zeros(mesh[0].size) + d_sum(
            (variance, weights[name] * (shares[name] if shares else 1))
            for name, variance in variances.items()
            if roles[name] == wanted
        )

    relative = total("relative")
    result = DStudy(
        design=layout,
        sizes=sizes,
        universe_variance=total("universe"),
        relative_error_variance=relative,
        absolute_error_variance=relative + total("absolute"),
        relative_error_variance_as_assigned=relative + total("absolute", study.unshared),
        grand_mean=study.grand_mean,
        mean_error_variance=study.mean_error_variance,
    )
    return result, {
        name: ~np.isclose(weights[name], weights[held]) | (roles[name] != roles[held])
        for name, held in study.confounded.items()
    }


def _coefficient(signal: Floats, error: Floats) -> Floats:
    return ratio(signal, signal + error)
