"""The D study: error variances and coefficients for actual and projected designs."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Bools, Floats, ratio
from ..long import Labels, read_long, renumber
from .design import PERSON, Design, Effect, as_design
from .gstudy import GStudy, g_study

Role = Literal["universe", "relative", "absolute", "constant"]

_MAX_DESIGNS = 1_000_000


def effect_role(effect: Effect, design: Design, fixed: frozenset[str]) -> Role:
    """Say which variance an effect adds to. Relative error is part of absolute error too."""
    facets, person = design.effect(*effect), design.effect(PERSON)
    differs = bool(facets & person)
    if (facets - person if PERSON in facets else facets) <= fixed:
        return "universe" if differs else "constant"
    return "relative" if differs else "absolute"


def effect_weight(effect: Effect, design: Design, sizes: Mapping[str, Floats]) -> Floats:
    """Return the share of a component in a mean score: 1 / the product of its facets' sizes."""
    facets = design.effect(*effect)
    one = np.ones_like(next(iter(sizes.values())))
    return 1 / math.prod((sizes[f] for f in design.conditions if f in facets), start=one)


def sum_components(terms: Iterable[tuple[Floats | float, Floats | float]]) -> Floats:
    """Add up (component, weight) pairs, over designs or over persons."""
    return np.asarray(sum(component * share for component, share in terms), dtype=float)


def resolve_design(studied: Design, layout: Design, asked: Design | str | None) -> Design:
    """The design to project to, which may nest what the G study crossed but not the reverse."""
    if asked is None:
        return layout
    design = as_design(asked)
    if set(design.facets) != set(studied.facets):
        raise ValueError(f"{str(design)!r} must have the same facets as {str(studied)!r}.")
    for facet, nests in studied.nested_in.items():
        if lost := nests - design.nested_in[facet]:
            raise ValueError(
                f"The G study nests {facet} in {min(lost)}, so it cannot show what crossing "
                "them would do."
            )
    if design.nested_in[PERSON] != studied.nested_in[PERSON]:
        raise ValueError("A D study can nest facets in persons, but cannot nest persons anew.")
    return design


def check_sizes(
    asked: Mapping[str, ArrayLike], design: Design, fixed: frozenset[str], actual: dict[str, float]
) -> dict[str, Floats]:
    """Check the sizes asked for each facet. A facet that is not named keeps its `actual` size."""
    sizes = {facet: np.array([actual[facet]]) for facet in design.conditions}
    for facet, values in asked.items():
        if facet not in sizes:
            raise ValueError(f"{facet!r} cannot be resized: the facets are {', '.join(sizes)}.")
        tried = np.asarray(values, dtype=float).ravel()
        if not (tried.size and np.isfinite(tried).all() and (tried >= 1).all()):
            raise ValueError(f"Sizes of {facet!r} must be numbers of 1 or more, not {values}.")
        # Unequal levels have an effective number a little below their count.
        same = (tried > actual[facet] - 1e-6) & (tried <= math.ceil(actual[facet]))
        if (facet in fixed or facet in design.nested_in[PERSON]) and not same.all():
            kind = "fixed" if facet in fixed else "a group of persons"
            raise ValueError(f"{facet!r} is {kind}, so its size stays at {actual[facet]:g}.")
        sizes[facet] = tried
    return sizes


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
    """Project the G study to every combination of `sizes` (Huebner & Skar's Table 7).

    `sizes` maps facets to numbers of levels, and its first facet varies slowest in the result.

    With no sizes and no design this is the study as it was run, with each person's own numbers of
    ratings. A nested facet's size counts its levels within one level of its nest. `design` may nest
    facets that were crossed. Negative components count as 0.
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
    layout = resolve_design(study.design, study.layout, design)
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
    cost = sum(
        price / effect_weight(priced[name], layout, grid.sizes) for name, price in costs.items()
    )
    cost, value = np.round(cost, 9), np.nan_to_num(value, nan=-1)
    best = np.lexsort((-value, cost, -np.minimum(value, target)))[0]
    sizes = {facet: float(n[best]) for facet, n in grid.sizes.items()}
    return CheapestDesign(
        sizes=sizes,
        cost=float(cost[best]),
        coefficient=float(value[best]),
        reached=bool(value[best] >= target),
    )


def _project(
    study: GStudy, asked: Mapping[str, ArrayLike], design: Design | str | None
) -> tuple[DStudy, dict[str, Bools]]:
    """The D study, and for each confounded effect the designs that would need it apart."""
    as_run = not asked and design is None
    layout = resolve_design(study.design, study.layout, design)
    axes = check_sizes(asked, layout, study.fixed, study.sizes)
    if math.prod(map(len, axes.values())) > _MAX_DESIGNS:
        raise ValueError(f"That is more than {_MAX_DESIGNS:,} designs. Try fewer sizes.")
    order = [*asked, *(facet for facet in axes if facet not in asked)]
    mesh = np.meshgrid(*(axes[facet] for facet in order), indexing="ij")
    sizes = {facet: mesh[order.index(facet)].ravel() for facet in axes}
    effects = study.design.effects
    roles = {name: effect_role(effect, layout, study.fixed) for name, effect in effects.items()}
    weights = {
        name: np.array([study.weights[name]]) if as_run else effect_weight(effect, layout, sizes)
        for name, effect in effects.items()
    }
    variances = {name: max(variance, 0.0) for name, variance in study.components.items()}

    def total(wanted: Role, shares: Mapping[str, float] | None = None) -> Floats:
        return np.zeros(mesh[0].size) + sum_components(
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
        name: ~np.isclose(weights[name], weights[carrier]) | (roles[name] != roles[carrier])
        for name, carrier in study.confounded.items()
    }


def _coefficient(signal: Floats, error: Floats) -> Floats:
    return ratio(signal, signal + error)


@dataclass(frozen=True)
class CompositeStudy:
    """The fixed facet's sorted `levels`, their studies and weights, and the composite."""

    levels: Labels
    studies: tuple[GStudy, ...]
    weights: Floats
    universe_covariance: Floats
    composite: DStudy


def composite_study(
    scores: ArrayLike,
    facets: Mapping[str, ArrayLike],
    design: Design | str,
    over: str,
    weights: ArrayLike | None = None,
) -> CompositeStudy:
    """Multivariate G theory for a table of specifications, as in `person x (item:subtest)`.

    Every other facet must be nested in `over`, so that the levels' errors are independent and
    their observed covariances are universe covariances. `weights` follow the sorted levels and are
    scaled to sum to 1; the default is each level's share of the scores.
    """
    design, data = as_design(design), read_long(scores, facets)
    data.require(design.facets)
    others = [facet for facet in design.conditions if facet != over]
    nested = all(over in design.nested_in[facet] for facet in others)
    if over not in design.conditions or not nested or design.nested_in[PERSON]:
        raise ValueError(
            f"A composite over {over!r} needs every other facet nested in it and persons crossed "
            f"with it, unlike {str(design)!r}. Fix the facet in a G study instead."
        )
    used, level = renumber(data.codes[over])
    person = renumber(data.codes[PERSON])[1]
    shape = int(person.max()) + 1, len(used)
    cell = person * len(used) + level
    counts = np.bincount(cell, minlength=shape[0] * shape[1]).reshape(shape)
    if not counts.all():
        raise ValueError(f"A composite needs a score for every person in every {over}.")
    shares = counts.sum(axis=0) if weights is None else np.asarray(weights, dtype=float)
    if shares.shape != used.shape or not ((shares >= 0).all() and 0 < shares.sum() < np.inf):
        raise ValueError(f"Give {len(used)} weights of 0 or more, one for each {over}.")
    shares = shares / shares.sum()

    inner = design.without(over)
    studies = tuple(
        g_study(data.scores[rows], {f: data.codes[f][rows] for f in inner.facets}, inner)
        for rows in (level == k for k in range(len(used)))
    )
    parts = [d_study(study) for study in studies]
    means = np.bincount(cell, data.scores).reshape(shape) / counts
    covariance = np.atleast_2d(np.cov(means, rowvar=False))
    np.fill_diagonal(covariance, [part.universe_variance[0] for part in parts])

    def error(name: str) -> Floats:
        return shares**2 @ np.array([getattr(part, name) for part in parts])

    between = (shares @ covariance @ shares - shares**2 @ covariance.diagonal()) / shape[0]
    composite = DStudy(
        design=design,
        sizes={over: np.array([float(len(used))])},
        universe_variance=np.maximum([shares @ covariance @ shares], 0),
        relative_error_variance=error("relative_error_variance"),
        absolute_error_variance=error("absolute_error_variance"),
        relative_error_variance_as_assigned=error("relative_error_variance_as_assigned"),
        grand_mean=float(means.mean(axis=0) @ shares),
        mean_error_variance=float(error("mean_error_variance") + between),
    )
    return CompositeStudy(
        levels=data.labels[over][used],
        studies=studies,
        weights=shares,
        universe_covariance=covariance,
        composite=composite,
    )
