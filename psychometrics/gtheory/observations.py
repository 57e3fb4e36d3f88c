"""Scores checked against a design, and how much of each facet a person really meets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats
from ..long import Labels, first_rows, read_long
from .anova import Partitions
from .design import PERSON, Design, Effect, as_design, crossed_design


@dataclass(frozen=True)
class Observations:
    """Scores in an order that does not depend on the input's, with their partitions."""

    scores: Floats
    partitions: Partitions
    design: Design
    fixed: frozenset[str]
    persons: Labels
    rater: str | None = None

    @property
    def person(self) -> Effect:
        """The person main effect."""
        return self.design.effect(PERSON)

    def weight(self, effect: Effect) -> float:
        """The share of an effect's variance that reaches a person's mean score, on average.

        It is the sum of the squared shares of a person's scores at each level: 1/n for n levels
        that have equally many.
        """
        shares = self._shares(effect)
        return float(shares @ shares) / self.partitions.levels(self.person)

    def unshared(self, effect: Effect) -> float:
        """The part of that share which two persons do not have in common, from 0 to 1."""
        if PERSON in effect or self.partitions.levels(self.person) == 1:
            return 1.0
        parts, shares = self.partitions, self._shares(effect)
        level = parts.groups(effect)[first_rows(parts.groups(effect | self.person))]
        squares, totals = shares @ shares, np.bincount(level, shares)
        common = (totals @ totals - squares) / (parts.levels(self.person) - 1)
        return float(np.clip(1 - common / squares, 0, 1).round(10))

    @cached_property
    def layout(self) -> Design:
        """The design as most persons meet it.

        Raters from one pool are crossed with tasks in the study, yet nested in tasks for a person
        whose scripts go to different raters. Never the reverse, which one rater for each script
        fits as well: a projection to more raters would then bring more tasks with them.
        """
        parts, layout = self.partitions, self.design
        person = parts.groups(self.person)

        def count_met(*facets: str) -> Floats:
            groups = parts.groups(self.design.effect(PERSON, *facets))
            return np.bincount(person[first_rows(groups)]).astype(float)

        levels_met = {facet: count_met(facet) for facet in layout.conditions}
        rank = {
            f: (f == self.rater, levels_met[f].sum(), parts.levels(layout.effect(f)), f)
            for f in levels_met
        }
        for inner, outer in permutations(layout.conditions, 2):
            if rank[inner] > rank[outer] and inner not in layout.nested_in[outer]:
                if_nested, if_crossed = (
                    levels_met[inner].sum(),
                    levels_met[inner] @ levels_met[outer],
                )
                shared = self.design.effect(inner) & self.design.effect(outer)
                if shared:
                    if_crossed = np.sum(levels_met[inner] * levels_met[outer] / count_met(*shared))
                if 2 * count_met(inner, outer).sum() < if_nested + if_crossed - 1e-9:
                    layout = layout.nest(inner, [outer])
        return layout

    @cached_property
    def sizes(self) -> dict[str, float]:
        """The levels of each facet that a person has, within its nest: a harmonic mean."""
        layout = self.layout
        return {
            f: round(self.weight(layout.nested_in[f]) / self.weight(layout.effect(f)), 9)
            for f in layout.conditions
        }

    def _shares(self, effect: Effect) -> Floats:
        parts, joint = self.partitions, effect | self.person
        owner = parts.groups(self.person)[first_rows(parts.groups(joint))]
        return parts.counts(joint) / parts.counts(self.person)[owner]


def check_observations(
    scores: ArrayLike,
    facets: Mapping[str, ArrayLike],
    design: Design | str | None,
    fixed: Sequence[str],
    checked: bool = True,
    rater: str | None = None,
) -> Observations:
    """Check long data against a design. With no design, persons are crossed with every facet.

    A few persons can seem to contradict a design that is right: `checked=False` accepts them.
    """
    design = crossed_design(facets) if design is None else as_design(design)
    data = read_long(scores, facets)
    data.require(design.facets)
    for facet in fixed:
        if facet not in design.conditions:
            raise ValueError(f"{facet!r} cannot be fixed: it is not a facet of {str(design)!r}.")
    if set(fixed) >= set(design.conditions):
        raise ValueError("With every facet fixed there is no error to estimate. Leave one random.")
    # Small facets first, so that persons with alike ratings have them in the same order.
    order = [PERSON, *sorted(design.conditions, key=lambda f: (len(data.labels[f]), f))]
    rows = first_rows(data.cells(order))
    codes = {facet: data.codes[facet][rows] for facet in order}
    for facet in fixed:
        if facet in codes and np.ptp(codes[facet]) == 0:
            design = design.without(facet)
            del codes[facet]
    partitions = Partitions(codes, list(design.effects.values()))
    if checked:
        _check_agreement(design, partitions)
    kept = frozenset(fixed) & set(design.facets)
    return Observations(
        scores=data.scores[rows],
        partitions=partitions,
        design=design,
        fixed=kept,
        persons=data.labels[PERSON],
        rater=rater,
    )


def _check_agreement(design: Design, parts: Partitions) -> None:
    if parts.levels(frozenset([PERSON])) < 2:
        raise ValueError("A G study needs at least two persons with scores.")
    if parts.levels(design.effect(PERSON)) > parts.levels(frozenset([PERSON])):
        nests = " and ".join(sorted(design.nested_in[PERSON]))
        raise ValueError(
            f"The design nests persons in {nests}, but some persons appear with more than one. "
            "Cross them, or give each person an id of their own."
        )
    for facet in design.facets:
        nests = design.nested_in[facet]
        if parts.levels(design.effect(facet)) == parts.levels(nests):
            where = f" in each {' and '.join(sorted(nests))}" if nests else ""
            remedy = "" if nests else ", or fix it: results then hold for that level alone"
            raise ValueError(
                f"{facet!r} has only one level{where}, so its variance cannot be estimated. "
                f"Leave it out of the design{remedy}."
            )
    for inner in design.facets:
        alone = design.effect(inner)
        nests = [
            outer
            for outer in design.facets
            if outer not in alone
            and inner not in design.nested_in[outer]
            and parts.levels(design.effect(inner, outer)) == parts.levels(alone)
        ]
        for outer in nests:
            if parts.levels(design.effect(inner, outer)) == parts.levels(design.effect(outer)):
                raise ValueError(
                    f"Each {inner} goes with one {outer} and each {outer} with one {inner}, so "
                    "their effects cannot be told apart. Keep only one of them in the design."
                )
        if nests:
            outer = " and ".join(nests)
            raise ValueError(
                f"The design crosses {inner} with {outer}, but in the data {inner} is nested in "
                f"{outer}: each {inner} appears with only one {outer}. "
                f"Write the design as {str(design.nest(inner, nests))!r}."
            )
