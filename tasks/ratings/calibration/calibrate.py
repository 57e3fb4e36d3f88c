"""The many-facet fit, and what holds a run."""

from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from ....psychometrics.facets import (
    DisconnectedError,
    FacetsFit,
    NoFiniteSolutionError,
    fit_facets,
)
from ....schemas.errors import counted
from ....schemas.tables.rating_outputs import SUBSETS
from ...cache import Stored, stage, store, store_json
from ...release.checks import Check, noted, passed
from ...tables import table_of
from ..inputs.anchors import anchors_table
from ..inputs.model import Model
from ..panel import ID, PERSON, Panel, in_steps, shown
from ..record import fitted_table
from . import fit_tables


@dataclass(frozen=True)
class FitRecord:
    """The manifest's `calibration`."""

    loglik: float | None = None
    converged: bool = False
    iterations: int | None = None
    ratings_used: int | None = None
    share_beyond_2: float | None = None  # of the standardised residuals
    share_beyond_3: float | None = None
    origin: float = 0.0
    units: float = 1.0
    partial_credit: str | None = None
    positive: tuple[str, ...] = ()


@dataclass(frozen=True)
class Calibration:
    record: FitRecord
    options: Stored  # JSON, as fitted
    tables: dict[str, Stored] = field(default_factory=dict)  # to publish
    persons: Stored | None = None  # measures and personal SEMs
    fitted: Stored | None = None  # each rating's residual and variance
    fair_curve: Stored | None = None
    category_curves: Stored | None = None
    checks: tuple[Check, ...] = ()


def _hold(finding: str, remedy: str | None = None) -> tuple[Check]:
    return (Check("calibration", None, "held", finding, remedy=remedy, can_accept=False),)


@stage("calibrate")
def calibrate(panel: Panel, model: Model, parts: tuple[str, ...]) -> Calibration:
    """Everything that needs the fit itself. `parts` are the facets behind `psem_subtest`."""
    ratings, options = panel.ratings.read(), model.options.read_json()
    try:
        fit, notes = _fitted(ratings, panel, options)
    except DisconnectedError as error:
        hold = _hold(
            f"{_worded(error)}\n ", "A run's subsets.csv lists the members of each subset."
        )
        subsets = {"subsets": _subsets_table(error)}
        return Calibration(FitRecord(), model.options, subsets, checks=hold)
    except NoFiniteSolutionError as error:
        return Calibration(FitRecord(), model.options, checks=_hold(f"{_worded(error)}."))
    record = FitRecord(
        fit.loglik,
        fit.converged,
        fit.convergence.iterations,
        fit.n_used,
        fit.share_beyond(2) if fit.n_used else None,
        fit.share_beyond(3) if fit.n_used else None,
        fit.options.origin,
        fit.options.units,
        fit.options.partial_credit,
        tuple(map(shown, fit.options.positive or ())),
    )
    notes += _notes(fit, panel)
    measured = [ID, *panel.facets] if fit.converged else panel.facets
    tables = {
        "elements": fit_tables.elements(fit, ratings, measured or [ID], panel.step),
        "thresholds": fit_tables.thresholds(fit, ratings, panel.step),
    }
    found = Calibration(record, store_json(options), tables, checks=tuple(noted("model", notes)))
    if not fit.converged:
        hold = _hold(
            f"The many-facet fit did not converge in {counted(record.iterations or 0, 'step')}; "
            f"the last was {fit.convergence.largest_step:.2g} logits.",
            "Raise `max_iterations` in [mfrm], or look for raters and categories with very few "
            "ratings.",
        )
        return replace(found, checks=(*hold, *found.checks))
    persons, by_part = fit_tables.persons(fit, ratings, parts, panel.step)
    derived = {
        "separation": fit_tables.separation(fit),
        "anchors": anchors_table(fit, panel.step),
        "parts": by_part,
        "unexpected": fit_tables.unexpected(fit, model.unexpected, panel.step),
        "bias": fit_tables.interactions(fit, ratings, model, panel.step),
    }
    return replace(
        found,
        tables=tables | {name: table for name, table in derived.items() if table},
        checks=(passed("calibration", "The many-facet fit converged."), *found.checks),
        persons=persons,
        fitted=fitted_table(fit, panel.step),
        fair_curve=fit_tables.expected_ratings(fit, panel.step),
        category_curves=fit_tables.category_curves(fit, panel.step),
    )


def diagnostics_of(fit: Calibration) -> Calibration:
    """What a held run may keep of a fit: no measure of an examinee, and no anchors."""
    if fit.persons is None:
        return fit
    elements = store(fit.tables["elements"].read().filter(pl.col("facet") != PERSON))
    tables = {"elements": elements, "thresholds": fit.tables["thresholds"]}
    return Calibration(fit.record, fit.options, tables, checks=fit.checks)


def fit_panel(ratings: pl.DataFrame, panel: Panel, options: dict[str, Any]) -> FacetsFit:
    facets = {facet: ratings[facet].to_numpy() for facet in (ID, *panel.facets)}
    return fit_facets(in_steps(ratings["score"], panel.step).to_numpy(), facets, **options)


def _fitted(
    ratings: pl.DataFrame, panel: Panel, options: dict[str, Any]
) -> tuple[FacetsFit, list[str]]:
    """Facets that are confounded only with each other leave examinees comparable: no hold."""
    notes: list[str] = []
    while True:
        try:
            return fit_panel(ratings, panel, options), notes
        except DisconnectedError as error:
            if ID in error.facets or len(error.subsets) == 1:
                raise
            inner = max(error.facets, key=lambda f: (ratings[f].n_unique(), f == panel.rater))
            if not _centre_within_subsets(options, inner, error):
                raise
            others = " and ".join(facet for facet in error.facets if facet != inner)
            notes.append(
                f"The ratings cannot separate {inner} from {others}, so each set of {inner} was "
                f"given the same mean, and their differences count as those of {others}. "
                "Examinees' measures can still be compared."
            )


def _centre_within_subsets(options: dict[str, Any], facet: str, error: DisconnectedError) -> bool:
    """Group-anchor the elements that occur in the same subsets. False if none is free."""
    groups = options.get("group_anchors") or {}
    held = {*options.get("anchors", {}).get(facet, ())}
    held |= {element for members in groups.get(facet, {}).values() for element in members}
    places: dict[str, list[int]] = {}
    for number, subset in enumerate(error.subsets):
        for element in subset.elements[facet]:
            places.setdefault(element, []).append(number)
    sets: dict[str, dict[str, float]] = {}
    for element, numbers in places.items():
        sets.setdefault(f"set {numbers}", {})[element] = options.get("origin", 0.0)
    sets = {name: members for name, members in sets.items() if held.isdisjoint(members)}
    if not sets or sets.keys() & groups.get(facet, {}).keys():
        return False
    if not groups:
        options["group_extremes"] = False
    options["group_anchors"] = groups | {facet: groups.get(facet, {}) | sets}
    return True


def _worded(message: object) -> str:
    text = str(message).replace(f" of {ID}", " of the examinees").replace(ID, "examinee")
    return text[0].upper() + text[1:]


def _notes(fit: FacetsFit, panel: Panel) -> list[str]:
    steps = f" Categories count steps of {panel.step:g}." if panel.step != 1 else ""
    notes = [_worded(note) + (steps if note.startswith("Scale") else "") for note in fit.notes]
    for facet in panel.facets:
        if count := int((fit.elements[facet].extreme != 0).sum()):
            notes.append(
                f"{count:,} of {facet} have only the lowest or only the highest scores. Their "
                "ratings count in no examinee's measure: compare n_used with n_ratings."
            )
    return notes


def _subsets_table(error: DisconnectedError) -> Stored:
    rows = (
        {"subset": number, "facet": shown(facet), "element": element}
        for number, subset in enumerate(error.subsets, 1)
        for facet in error.facets
        for element in subset.elements[facet]
    )
    return table_of(rows, SUBSETS)
