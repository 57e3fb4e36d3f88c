"""Fit a many-facet Rasch model."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Bools
from .elements import (
    Elements,
    FittedRatings,
    RatingScale,
    compute_residuals,
    describe_elements,
    describe_scales,
)
from .estimate import JointConvergence, estimate_measures
from .options import FacetsOptions
from .ratings import DeclaredScales, Ratings, code_ratings, declare_scales
from .subsets import build_origin, list_labels


@dataclass(frozen=True)
class FacetsFit:
    """A fitted model. `loglik` covers the ratings that involve no extreme element."""

    loglik: float
    convergence: JointConvergence
    elements: dict[str, Elements]  # by facet
    options: FacetsOptions  # with the defaults filled in
    ratings: Ratings = field(repr=False)
    fitted: FittedRatings = field(repr=False)
    declared: DeclaredScales = field(repr=False)

    @property
    def converged(self) -> bool:
        """Whether the estimates settled within the tolerance."""
        return self.convergence.converged

    @property
    def person_facet(self) -> str:
        """The name of the examinees' facet."""
        return str(self.options.person)

    @property
    def persons(self) -> Elements:
        """The examinees' table."""
        return self.elements[self.person_facet]

    @property
    def counts_for_person(self) -> Bools:
        """The ratings that their examinee is measured from."""
        return self.fitted.counts_for(self.persons.extreme, self.ratings.codes[self.person_facet])

    @property
    def n_used(self) -> int:
        """The number of ratings in the joint estimation."""
        return int(self.fitted.used.sum())

    @cached_property
    def scales(self) -> dict[str, RatingScale]:
        """Thresholds and category use, by scale: "all", or each partial-credit element."""
        return describe_scales(self.ratings, self.declared, self.fitted, self.options.units)

    def share_beyond(self, z: float) -> float:
        """The share of standardised residuals beyond +/- z. Expect 5% beyond 2, 1% beyond 3."""
        return int((np.abs(self.fitted.z) > z).sum()) / self.n_used if self.n_used else np.nan

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader must know of unused categories and unmeasured elements."""
        notes = []
        for name, scale in self.scales.items():
            if unused := tuple(scale.categories[~scale.modelled].tolist()):
                fate = "is squeezed out" if self.options.squeezes(name) else "probability zero"
                notes.append(
                    f"Scale {name}: no estimable rating is in category {list_labels(unused)}, "
                    f"so it has no threshold and {fate}."
                )
        for facet, elements in self.elements.items():
            if count := int(elements.detached.sum()):
                notes.append(f"{count:,} of {facet} are linked to the rest by extreme scores only.")
            if count := int(np.isnan(elements.measure).sum()):
                notes.append(f"{count:,} of {facet} cannot be measured from their ratings.")
        return tuple(notes)

    def as_anchors(self, facets: Collection[str] | None = None) -> dict[str, Any]:
        """Keyword arguments for `fit_facets` that put other ratings on this fit's scale.

        They hold the thresholds and `facets` (by default all but the persons). Extreme elements
        are left out, since their measures come from a convention; earlier anchors are kept.
        """
        if not self.converged:
            raise ValueError("a fit that has not converged cannot anchor another")
        person = self.options.person
        anchors = {}
        for facet in [f for f in self.elements if f != person] if facets is None else facets:
            elements = self.elements[facet]
            measures = np.where(elements.extreme == 0, elements.measure, np.nan).tolist()
            by_label = zip(self.ratings.texts(facet), measures, strict=True)
            finite = {label: measure for label, measure in by_label if not math.isnan(measure)}
            anchors[facet] = finite | dict(self.options.anchors.get(facet, {}))
        steps = {name: s.as_anchors() for name, s in self.scales.items() if s.modelled.sum() > 1}
        loose = [facet for facet in (person, *self.elements) if facet not in anchors]
        floating = {*loose[:1], *anchors}  # one facet must be free to follow the anchors
        return vars(self.options) | {
            "anchors": anchors,
            "group_anchors": {},
            "thresholds": steps | dict(self.options.thresholds),
            "noncentered": tuple(facet for facet in self.elements if facet in floating),
        }


def fit_facets(scores: ArrayLike, facets: Mapping[str, ArrayLike], **options: Any) -> FacetsFit:
    """Joint maximum likelihood for log(P_k / P_k-1) = person - rater - ... - threshold_k.

    `scores` holds one whole number per rating (NaN if missing), and `facets` one label per rating
    for each facet. `options` are the fields of `FacetsOptions`. There is no bias correction.
    Raises DisconnectedError or NoFiniteSolutionError, both ValueErrors, where the ratings do not
    determine the measures.
    """
    settings = FacetsOptions(**options).resolved(list(facets))
    ratings = code_ratings(scores, facets, settings)
    declared = declare_scales(ratings, settings)
    origins = {facet: build_origin(facet, ratings, settings) for facet in facets}
    estimates = estimate_measures(ratings, declared, origins, settings)
    fitted = compute_residuals(ratings, declared.column, estimates)
    return FacetsFit(
        loglik=float(fitted.log_p.sum(where=fitted.used)),
        convergence=estimates.convergence,
        elements=describe_elements(ratings, fitted, estimates, origins, settings),
        options=settings,
        ratings=ratings,
        fitted=fitted,
        declared=declared,
    )
