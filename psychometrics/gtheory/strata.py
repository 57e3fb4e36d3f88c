"""Independent parts of a restricted likelihood.

When every script has all of its criteria, a script's mean and its contrasts between criteria are
independent, and each follows the model without criteria. That model is many times smaller.
"""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats
from ..codes import first_rows
from .anova import Partitions, contrasts
from .blocks import Model
from .design import Design
from .observations import Observations, observe

MOSTLY = 0.7  # of the scores


@dataclass(frozen=True)
class Stratum:
    """Independent columns of scores under one model, with variances `mixing @ components`."""

    model: Model
    scores: Floats
    mixing: Floats
    constant: float = 0.0  # what rescaling the mean adds to -2 log-likelihood


def _crossed(design: Design) -> list[str]:
    """The facets that are neither nested nor a nest."""
    nests = frozenset[str]().union(*design.nested_in.values())
    return [f for f in design.conditions if not design.nested_in[f] and f not in nests]


def complete_scripts(data: Observations) -> Observations:
    """Without the few scripts that lack a level of the largest facet that most have in full.

    One blank criterion would otherwise rule out the split, and cost many times the work.
    """
    parts, design = data.partitions, data.design
    if len(design.conditions) < 3:  # such a model is quick as it is
        return data
    for facet in sorted(_crossed(design), key=lambda f: -parts.levels(frozenset([f]))):
        script = frozenset(design.facets) - {facet}
        full = (parts.counts(script) == parts.levels(frozenset([facet])))[parts.groups(script)]
        if full.all():
            break
        if full.mean() >= MOSTLY:
            codes = {name: code[full] for name, code in parts.codes.items()}
            rest = observe(data.scores[full], codes, design, (), checked=False)
            if rest.partitions.kept == parts.kept and rest.partitions.separable:
                return rest
    return data


def strata(scores: Floats, parts: Partitions, design: Design) -> list[Stratum]:
    """Split by the largest facet that is complete everywhere, if there is one."""
    everything, kept = frozenset(design.facets), parts.kept
    complete = [
        facet
        for facet in _crossed(design)
        if parts.levels(everything - {facet}) * parts.levels(frozenset([facet])) == parts.size
    ]
    if not complete or len(design.conditions) == 1:
        return [Stratum(Model(parts, design, kept), scores[:, None], np.eye(len(kept)))]
    facet = max(complete, key=lambda f: parts.levels(frozenset([f])))
    split, inner = frozenset([facet]), design.without(facet)
    units, size = parts.groups(everything - split), parts.levels(split)
    table = np.empty((parts.size // size, size))
    table[units, parts.groups(split)] = scores
    rows = first_rows(units)
    codes = {f: code[rows] for f, code in parts.codes.items() if f != facet}
    reduced = Partitions(codes, list(inner.effects.values()))
    own, with_mean = reduced.kept, (frozenset[str](), *reduced.kept)
    return [
        Stratum(
            Model(reduced, inner, own),
            table.sum(axis=1, keepdims=True) / np.sqrt(size),
            np.array([[size * (k == e) + (k == e | split) for k in kept] for e in own], float),
            np.log(size),
        ),
        Stratum(
            Model(reduced, inner, with_mean),
            table @ contrasts(size),
            np.array([[k == e | split for k in kept] for e in with_mean], float),
        ),
    ]
