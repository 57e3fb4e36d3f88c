"""Independent parts of a restricted likelihood.

When every script has all of its criteria, a script's mean and its contrasts between criteria are
independent, and each follows the model without criteria. That model is many times smaller.
"""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats
from .anova import Partitions
from .blocks import Model
from .design import Design
from .long import first_rows


@dataclass(frozen=True)
class Stratum:
    """Independent columns of scores under one model, with variances `mixing @ components`."""

    model: Model
    scores: Floats
    mixing: Floats
    constant: float = 0.0  # what rescaling the mean adds to -2 log-likelihood


def strata(scores: Floats, parts: Partitions, design: Design) -> list[Stratum]:
    """Split by the largest facet that is complete everywhere, if there is one."""
    everything, kept = frozenset(design.facets), parts.kept
    complete = [
        facet
        for facet in design.conditions
        if all(
            not nests if f == facet else facet not in nests for f, nests in design.nested_in.items()
        )
        and parts.levels(everything - {facet}) * parts.levels(frozenset([facet])) == parts.size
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
    contrasts = np.linalg.qr(np.ones((size, 1)), mode="complete")[0][:, 1:]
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
            table @ contrasts,
            np.array([[k == e | split for k in kept] for e in with_mean], float),
        ),
    ]
