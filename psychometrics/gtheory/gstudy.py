"""The G study: one variance component for each effect of a design."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, ratio
from .design import Design
from .mixed_model import keep_complete_scripts
from .observations import Observations, check_observations
from .reml import fit_reml

ALWAYS_IN_FULL = 10_000  # scores; up to this many, "auto" leaves no incomplete script out


@dataclass(frozen=True)
class GStudy:
    """Random-model components in squared score points, in the order of `effects`.

    ANOVA estimates keep their sign. `df` and `mean_square` are NaN unless the data are balanced.
    """

    design: Design
    fixed: frozenset[str]
    method: Literal["anova", "reml"]
    balanced: bool
    effects: tuple[str, ...]
    variance: Floats
    se: Floats  # NaN for a REML estimate of 0, and for ANOVA on unbalanced data
    df: Floats
    mean_square: Floats
    confounded: dict[str, str]  # an effect that the data cannot separate -> the one that holds it
    relabelled: tuple[str, ...]  # nested facets whose labels recur, taken as new in each nest
    grand_mean: float
    n_scores: int
    n_estimated_from: int  # fewer where "auto" left out the scripts that lack a criterion
    layout: Design  # the design as most persons meet it; projections follow it
    sizes: dict[str, float]  # levels that a person has of each facet, within its nest in `layout`
    weights: dict[str, float]  # the share of each component in a person's mean score
    unshared: dict[str, float]  # how much of that differs between persons: 0 if fully crossed
    mean_error_variance: float  # of the grand mean
    reml_criterion: float  # as lme4 prints it; NaN for ANOVA, or if not `exact`
    converged: bool
    exact: bool  # False where REML estimated its traces, for thousands of raters

    @property
    def components(self) -> dict[str, float]:
        """Variance by effect."""
        return dict(zip(self.effects, self.variance.tolist(), strict=True))

    @property
    def percent(self) -> Floats:
        """Each component's share of the total, negatives counted as 0."""
        usable = np.maximum(self.variance, 0)
        return 100 * ratio(usable, usable.sum())


def g_study(
    scores: ArrayLike,
    facets: Mapping[str, ArrayLike],
    design: Design | str | None = None,
    *,
    fixed: Sequence[str] = (),
    method: Literal["auto", "anova", "reml"] = "auto",
    rater: str | None = "rater",
) -> GStudy:
    """Estimate variance components (Huebner & Skar's Table 6) from long data.

    `facets` holds a label per score for "person" and each facet; NaN scores are left out. "auto"
    is ANOVA for balanced data and REML otherwise. "anova" on unbalanced data is Henderson's
    Method 1. In a large study, "auto" estimates from the complete scripts; "reml" uses all.
    `fixed` and `rater` change the D study (see `Observations.layout`), not the components.
    """
    if method not in ("auto", "anova", "reml"):
        raise ValueError(f"The method must be 'auto', 'anova' or 'reml', not {method!r}.")
    data = check_observations(scores, facets, design, fixed, rater=rater)
    parts, name = data.partitions, data.design.name
    require_estimable(data)
    used = data
    if method == "auto":
        method = "anova" if parts.balanced else "reml"
        if method == "reml" and parts.size > ALWAYS_IN_FULL:
            used = keep_complete_scripts(data)
    fit = fit_reml(used) if method == "reml" else None
    variance = fit.variances if fit else parts.components(data.scores[None])[0]
    unknown = np.full(len(variance), np.nan)
    se = parts.standard_errors(data.scores[None])[0] if parts.balanced else unknown
    in_mean = [parts.share_in_mean(effect) for effect in parts.kept]
    return GStudy(
        design=data.design,
        fixed=data.fixed,
        method=method,
        balanced=parts.balanced,
        effects=tuple(map(name, parts.kept)),
        variance=variance,
        se=fit.se if fit else se,
        df=parts.df if parts.balanced else unknown,
        mean_square=parts.mean_squares(data.scores[None])[0] if parts.balanced else unknown,
        confounded={name(e): name(carrier) for e, carrier in parts.carrier.items() if carrier != e},
        relabelled=tuple(
            facet
            for facet in data.design.conditions
            if parts.levels(data.design.effect(facet)) > parts.levels(frozenset([facet]))
        ),
        grand_mean=float(data.scores.mean()),
        n_scores=parts.size,
        n_estimated_from=used.partitions.size,
        layout=data.layout,
        sizes=data.sizes,
        weights={name(effect): data.weight(effect) for effect in parts.effects},
        unshared={name(effect): data.unshared(effect) for effect in parts.effects},
        mean_error_variance=float(
            (np.maximum(variance, 0) * in_mean) @ [not e <= data.fixed for e in parts.kept]
        ),
        reml_criterion=fit.criterion if fit and used is data else np.nan,
        converged=fit.converged if fit else True,
        exact=fit.exact if fit else True,
    )


def require_estimable(data: Observations) -> None:
    """Raise ValueError unless the data can give the components of their design."""
    if np.ptp(data.scores) == 0:
        raise ValueError(f"Every score is {data.scores[0]:g}, so there is no variance to divide.")
    if not data.partitions.separable:
        raise ValueError(
            f"These data overlap too little to separate the effects of {str(data.design)!r}. "
            "Leave a facet out or sum over it, or add ratings that link its levels."
        )
