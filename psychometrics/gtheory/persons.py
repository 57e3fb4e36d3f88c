"""Each person's own G study, and the conditional SEMs that follow from it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints, ratio, within
from ..long import Labels, first_rows
from .anova import Partitions, group_by_arrangement
from .design import PERSON, Design, Effect
from .dstudy import check_sizes, effect_role, effect_weight, resolve_design, sum_components
from .observations import Observations, check_observations
from .reml import balanced_reml, unbalanced_reml


@dataclass(frozen=True)
class PersonStudy:
    """Within-person components (Huebner & Skar's Table 9): persons x `effects`.

    `persons` is sorted. A component is NaN where a person's data cannot give it. If it is only
    confounded with another, `held_by` gives the column that holds their sum.
    """

    design: Design
    layout: Design
    fixed: frozenset[str]
    sizes: dict[str, float]
    persons: Labels
    n_scores: Ints
    mean_score: Floats
    effects: tuple[str, ...]
    variance: Floats
    relative_variance: Floats  # the same, once the effects common to all persons are taken out
    held_by: Ints
    weights: Floats  # the share of each component in this person's own mean score
    reason: Labels  # why this person can have no CSEM, or ""

    @property
    def components(self) -> dict[str, Floats]:
        """Each effect's column of `variance`."""
        return dict(zip(self.effects, self.variance.T, strict=True))


@dataclass(frozen=True)
class ConditionalSems:
    """SEMs of each person's mean score, in score points. `reason` explains any NaN."""

    persons: Labels
    absolute: Floats
    relative: Floats
    absolute_error_variance: Floats
    relative_error_variance: Floats
    reason: Labels


def person_study(
    scores: ArrayLike,
    facets: Mapping[str, ArrayLike],
    design: Design | str | None = None,
    *,
    fixed: Sequence[str] = (),
    method: Literal["reml", "anova"] = "reml",
    checked: bool = True,
    rater: str | None = "rater",
) -> PersonStudy:
    """Estimate each person's components from that person's scores alone.

    REML is what Huebner & Skar's Appendix C fits. "anova" is unbiased and keeps negatives.
    `checked=False` takes the design on trust, for persons too few to bear it out.
    """
    if method not in ("reml", "anova"):
        raise ValueError(f"The method must be 'reml' or 'anova', not {method!r}.")
    data = check_observations(scores, facets, design, fixed, checked, rater)
    design, parts, count = data.design, data.partitions, len(data.persons)
    named = _within_person(design)
    effects, person = list(named.values()), parts.codes[PERSON]
    score_sets = np.stack([data.scores, _deviations(data)])
    variance = np.full((2, count, len(effects)), np.nan)
    weights = np.full((count, len(effects)), np.nan)
    held_by = np.tile(np.arange(len(effects)), (count, 1))
    reason = np.full(count, "no scores", dtype=object)
    searches: dict[tuple[int, tuple[int, ...]], list[tuple[Ints, Ints]]] = defaultdict(list)

    for rows in group_by_arrangement(
        parts, data.person, [design.effect(f) for f in design.conditions]
    ):
        arrangement = Partitions({f: parts.codes[f][rows[0]] for f in design.conditions}, effects)
        members = person[rows[:, 0]]
        reason[members] = _obstacle(arrangement, design, data.fixed)
        if not arrangement.kept or not arrangement.separable:
            continue
        held_by[members] = [effects.index(arrangement.carrier[effect]) for effect in effects]
        weights[members] = [arrangement.share_in_mean(effect) for effect in effects]
        columns = tuple(effects.index(effect) for effect in arrangement.kept)
        if method == "reml" and not arrangement.balanced:
            groups = np.array([arrangement.groups(effect) for effect in arrangement.kept])
            searches[arrangement.size, columns].append((rows, np.tile(groups, (len(rows), 1, 1))))
            continue
        values = score_sets[:, rows].reshape(-1, arrangement.size)
        components = (
            balanced_reml(arrangement, values)
            if method == "reml"
            else arrangement.components(values)
        )
        variance[:, members[:, None], columns] = components.reshape(2, len(members), -1)

    for (size, columns), batches in searches.items():
        rows, groups = (np.concatenate(arrays) for arrays in zip(*batches, strict=True))
        components = unbalanced_reml(
            np.tile(groups, (2, 1, 1)), score_sets[:, rows].reshape(-1, size)
        )
        variance[:, person[rows[:, :1]], columns] = components.reshape(2, len(rows), -1)
    reason[np.isnan(variance[..., -1]).any(axis=0) & (reason == "")] = "REML did not converge"

    n_scores = np.bincount(person, minlength=count)
    return PersonStudy(
        design=design,
        layout=data.layout,
        fixed=data.fixed,
        sizes=data.sizes,
        persons=data.persons,
        n_scores=n_scores,
        mean_score=ratio(within(person, count)(data.scores), n_scores.astype(float)),
        effects=tuple(named),
        variance=variance[0],
        relative_variance=variance[1],
        held_by=held_by,
        weights=weights,
        reason=reason,
    )


def conditional_sems(
    study: PersonStudy,
    sizes: Mapping[str, float] | None = None,
    *,
    design: Design | str | None = None,
) -> ConditionalSems:
    """Compute each person's absolute and relative SEM of their mean score, in score points.

    The absolute one is Huebner & Skar's sigma(Delta_p). With no sizes and no design each person has
    their own numbers of ratings. Otherwise all have `sizes` (Figure 2), and the study's typical
    size for a facet that is not named.
    """
    layout = resolve_design(study.design, study.layout, design)
    effects = list(_within_person(study.design).values())
    weights = study.weights
    if sizes or design is not None:
        chosen = check_sizes(sizes or {}, layout, study.fixed, study.sizes)
        if any(len(values) > 1 for values in chosen.values()):
            raise ValueError("Conditional SEMs take one size for each facet at a time.")
        shares = np.concatenate([effect_weight(effect, layout, chosen) for effect in effects])
        weights = np.broadcast_to(shares, weights.shape)
    weights = weights * [
        effect_role(e, layout, study.fixed) in ("relative", "absolute") for e in effects
    ]
    reason = study.reason.copy()
    apart = ~np.isclose(weights, np.take_along_axis(weights, study.held_by, axis=1))
    reason[apart.any(axis=1) & (reason == "")] = (
        "this person's ratings confound effects that the design weighs differently"
    )
    absolute, relative = (
        np.where(
            reason == "", sum_components(zip(np.nan_to_num(v).T, weights.T, strict=True)), np.nan
        )
        for v in (study.variance, study.relative_variance)
    )
    rounding = -1e-12 * np.nan_to_num(np.abs(study.variance)).sum(axis=1)
    reason[relative < rounding] = "the ANOVA estimate of relative error variance is negative"
    reason[absolute < rounding] = "the ANOVA estimate of error variance is negative"

    def root(variance: Floats) -> Floats:
        return np.sqrt(np.where(variance >= rounding, np.maximum(variance, 0), np.nan))

    return ConditionalSems(
        persons=study.persons,
        absolute=root(absolute),
        relative=root(relative),
        absolute_error_variance=absolute,
        relative_error_variance=relative,
        reason=reason,
    )


def _within_person(design: Design) -> dict[str, Effect]:
    """A person's own effects by name: `rater` stands for rater and person x rater together."""
    named = {}
    for effect in design.effects.values():
        if PERSON in effect and (facets := effect - design.effect(PERSON)):
            whole = len(effect) == len(design.facets)
            named[design.name(effect if whole else design.effect(*facets))] = facets
    if not named:
        raise ValueError(f"In {str(design)!r} a person has one score, so there is no CSEM.")
    return named


def _obstacle(arrangement: Partitions, design: Design, fixed: frozenset[str]) -> str:
    """Why persons with this arrangement of ratings can have no CSEM, or ""."""
    for facet in design.conditions:
        if facet not in fixed and arrangement.levels(design.effect(facet) - {PERSON}) == 1:
            return f"only one {facet}"
    if not arrangement.kept or not arrangement.separable:
        return "too few ratings to separate this person's components"
    return ""


def _deviations(data: Observations) -> Floats:
    """Scores less the effects of the conditions that persons have in common.

    Raters from a pool are not taken out: they move one person against another.
    """
    parts, design = data.partitions, data.design
    common: Effect = frozenset()
    for facet in parts.codes:
        if data.unshared(wider := common | design.effect(facet)) < 0.5:
            common = wider
    if not common:
        return data.scores

    def centred(values: Floats, effect: Effect) -> Floats:
        groups = parts.groups(effect)
        return values - (np.bincount(groups, values) / parts.counts(effect))[groups]

    person_centred = centred(data.scores, data.person)
    deviations, cell = centred(person_centred, common), common | data.person
    peers = np.bincount(parts.groups(common)[first_rows(parts.groups(cell))])[parts.groups(common)]
    # A person is part of the mean that is taken from them, which shrinks their deviation.
    shrunk = deviations - centred(deviations, cell)
    restored = deviations + shrunk * (np.sqrt(peers / np.maximum(peers - 1, 1)) - 1)
    return np.where(peers > 1, restored, person_centred)
