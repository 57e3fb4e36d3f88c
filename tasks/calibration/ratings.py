"""The `calibrate` task of a rated assessment: the many-facet fit and its tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from ...psychometrics import facets as mfrm
from ...psychometrics.facets import DisconnectedError, FacetsFit, NoFiniteSolutionError, fit_facets
from ...schemas.checks import Check, noted, passed
from ...schemas.errors import counted
from ...schemas.study.load import parse_keywords
from ...schemas.study.ratings import FacetsModel
from ...schemas.study.source import TableSource
from ...schemas.tables.ratings import (
    BIAS,
    ELEMENTS,
    PARTS,
    SEPARATION,
    SUBSETS,
    THRESHOLDS,
    UNEXPECTED,
)
from ..cache.store import Frame, StoredFile, store, store_bytes, store_json
from ..cache.task import cached_task
from ..facets_file import write_specification
from ..tables import as_source, build_frame, store_checked, store_rows
from ..validation.facets_model import FacetsPlan, plan_model, read_anchors, tabulate_anchors
from ..validation.panel import ID, PERSON, RatingPanel, convert_to_steps, name_facet
from ..validation.ratings import CheckedRatings

IN_POINTS = ("total_score", "observed_average", "fair_average")
FIT = ("infit", "outfit", "infit_z", "outfit_z")


@dataclass(frozen=True)
class FacetsRecord:
    """The fit's convergence and settings, which the manifest records as `calibration`."""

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
class RatingCalibration:
    """A many-facet fit. Without a solution it has no `persons`, and `checks` holds the run."""

    record: FacetsRecord
    options: StoredFile  # JSON, as fitted
    tables: dict[str, pl.LazyFrame] = field(default_factory=dict)  # to publish
    persons: pl.LazyFrame | None = None  # measures and personal SEMs
    fitted: pl.LazyFrame | None = None  # each rating's residual and variance
    fair_curve: pl.LazyFrame | None = None
    category_curves: pl.LazyFrame | None = None
    checks: tuple[Check, ...] = ()


@cached_task("calibrate")
def calibrate_ratings(
    ratings: CheckedRatings | RatingPanel,
    *,
    model: FacetsPlan | None = None,
    anchors: Frame | None = None,
    parts: Sequence[str] | None = None,
    **settings: Any,
) -> RatingCalibration:
    """Fit the many-facet Rasch model by joint maximum likelihood.

    `ratings` come from `validate_ratings`. `anchors` is a table as its file would be, `settings`
    are the other keys of [mfrm], and `parts` is that of [scoring]. If there is no solution, the
    result's `checks` say why. A study's run gives it a `RatingPanel` and its planned `model`.
    """
    if isinstance(ratings, CheckedRatings):
        source = None if anchors is None else as_source(TableSource, anchors, "anchors")
        chosen = parse_keywords(FacetsModel, settings | {"anchors": source})
        fixed = read_anchors(source, chosen.anchored) if source else None
        ratings, model = ratings.panel, plan_model(ratings, chosen, fixed)
    assert model is not None, "a panel comes with its model"
    return _calibrate_panel(ratings, model, name_parts(ratings, parts))


def name_parts(panel: RatingPanel, parts: Sequence[str] | None) -> tuple[str, ...]:
    """The facets behind `psem_subtest`, spelt as in the data. By default, all."""
    return panel.facets if parts is None else tuple(panel.resolve_facets(parts, "`parts`"))


def _calibrate_panel(
    panel: RatingPanel, model: FacetsPlan, parts: tuple[str, ...]
) -> RatingCalibration:
    ratings, options = panel.ratings.collect(), model.options.read_json()
    try:
        fit, notes = _fit_linking_subsets(ratings, panel, options)
    except DisconnectedError as error:
        hold = _hold_run(
            f"{_reword(error)}\n ", "A run's subsets.csv lists the members of each subset."
        )
        subsets = {"subsets": _tabulate_subsets(error)}
        return RatingCalibration(
            record=FacetsRecord(), options=model.options, tables=subsets, checks=hold
        )
    except NoFiniteSolutionError as error:
        return RatingCalibration(
            record=FacetsRecord(), options=model.options, checks=_hold_run(f"{_reword(error)}.")
        )
    record = FacetsRecord(
        loglik=fit.loglik,
        converged=fit.converged,
        iterations=fit.convergence.iterations,
        ratings_used=fit.n_used,
        share_beyond_2=fit.share_beyond(2) if fit.n_used else None,
        share_beyond_3=fit.share_beyond(3) if fit.n_used else None,
        origin=fit.options.origin,
        units=fit.options.units,
        partial_credit=fit.options.partial_credit,
        positive=tuple(map(name_facet, fit.options.positive or ())),
    )
    notes += _list_notes(fit, panel)
    measured = [ID, *panel.facets] if fit.converged else panel.facets
    tables = {
        "elements": tabulate_elements(fit, ratings, measured or [ID], panel.step),
        "thresholds": tabulate_thresholds(fit, ratings, panel.step),
    }
    calibration = RatingCalibration(
        record=record,
        options=store_json(options),
        tables=tables,
        checks=tuple(noted("model", notes)),
    )
    if not fit.converged:
        hold = _hold_run(
            f"The many-facet fit did not converge in {counted(record.iterations or 0, 'step')}; "
            f"the last was {fit.convergence.largest_step:.2g} logits.",
            "Raise `max_iterations` in [mfrm], or look for raters and categories with very few "
            "ratings.",
        )
        return replace(calibration, checks=(*hold, *calibration.checks))
    persons, by_part = tabulate_persons(fit, ratings, parts, panel.step)
    derived = {
        "separation": tabulate_separation(fit),
        "anchors": tabulate_anchors(fit, panel.step),
        "parts": by_part,
        "unexpected": tabulate_unexpected(fit, model.unexpected, panel.step),
        "bias": tabulate_bias(fit, ratings, model, panel.step),
    }
    return replace(
        calibration,
        tables=tables | {name: table for name, table in derived.items() if table is not None},
        checks=(passed("calibration", "The many-facet fit converged."), *calibration.checks),
        persons=persons,
        fitted=tabulate_residuals(fit, panel.step),
        fair_curve=tabulate_fair_curve(fit, panel.step),
        category_curves=tabulate_category_curves(fit, panel.step),
    )


@cached_task("diagnostics")
def keep_diagnostics(fit: RatingCalibration) -> RatingCalibration:
    """What a held run may keep of a fit: no measure of an examinee, and no anchors."""
    if fit.persons is None:
        return fit
    elements = store(fit.tables["elements"].collect().filter(pl.col("facet") != PERSON))
    tables = {"elements": elements, "thresholds": fit.tables["thresholds"]}
    return RatingCalibration(
        record=fit.record, options=fit.options, tables=tables, checks=fit.checks
    )


@cached_task("export")
def export_specification(panel: RatingPanel, options: StoredFile, title: str) -> StoredFile:
    """The ratings and the fitted `options` as a FACETS specification file."""
    ratings = panel.ratings.collect()
    ratings = ratings.with_columns(convert_to_steps(ratings["score"], panel.step))
    facets = [ID, *panel.facets]
    text = write_specification(ratings, facets, options.read_json(), rater=panel.rater, title=title)
    return store_bytes(text.encode(), ".txt")


def fit_panel(ratings: pl.DataFrame, panel: RatingPanel, options: dict[str, Any]) -> FacetsFit:
    """Fit the many-facet model to a panel's collected `ratings`, with `fit_facets` options."""
    facets = {facet: ratings[facet].to_numpy() for facet in (ID, *panel.facets)}
    return fit_facets(convert_to_steps(ratings["score"], panel.step).to_numpy(), facets, **options)


def _fit_linking_subsets(
    ratings: pl.DataFrame, panel: RatingPanel, options: dict[str, Any]
) -> tuple[FacetsFit, list[str]]:
    """The fit and its notes. Facets confounded only with each other are group-anchored.

    That leaves the examinees comparable, so the run need not be held. The group anchors are added
    to `options`.
    """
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


def _hold_run(finding: str, remedy: str | None = None) -> tuple[Check]:
    """The check that holds a run whose fit failed. It cannot be accepted."""
    return (
        Check(
            check="calibration",
            subject=None,
            verdict="held",
            finding=finding,
            remedy=remedy,
            can_accept=False,
        ),
    )


def _reword(message: object) -> str:
    """A message from the estimator as a sentence, with "examinee" for `person_id`."""
    text = str(message).replace(f" of {ID}", " of the examinees").replace(ID, "examinee")
    return text[0].upper() + text[1:]


def _list_notes(fit: FacetsFit, panel: RatingPanel) -> list[str]:
    steps = f" Categories count steps of {panel.step:g}." if panel.step != 1 else ""
    notes = [_reword(note) + (steps if note.startswith("Scale") else "") for note in fit.notes]
    for facet in panel.facets:
        if count := int((fit.elements[facet].extreme != 0).sum()):
            notes.append(
                f"{count:,} of {facet} have only the lowest or only the highest scores. Their "
                "ratings count in no examinee's measure: compare n_used with n_ratings."
            )
    return notes


def order_as_first_seen(labels: pl.Expr, column: pl.Series) -> pl.Expr:
    """Labels as their places in the order in which they first appear in the input."""
    return labels.cast(pl.Enum(column.unique(maintain_order=True))).to_physical().cast(pl.Int64)


def tabulate_elements(
    fit: FacetsFit, ratings: pl.DataFrame, facets: Sequence[str], step: float
) -> pl.LazyFrame:
    """The `elements` table: the measure, SE and fit of each element of `facets`."""
    tables = []
    for facet in facets:
        elements = fit.elements[facet]
        columns = {
            **vars(elements),
            **{n: step * getattr(elements, n) for n in IN_POINTS},
            "facet": name_facet(facet),
            "element": elements.labels,
            "extreme": np.array([None, "maximum", "minimum"])[elements.extreme],
            "anchor": np.array([None, "element", "group"])[
                elements.anchored + 2 * elements.group_anchored
            ],
        }
        table = build_frame({name: columns[name] for name in ELEMENTS.columns})
        tables.append(table.sort(order_as_first_seen(pl.col("element"), ratings[facet])))
    return store_checked(pl.concat(tables), ELEMENTS)


def tabulate_separation(fit: FacetsFit) -> pl.LazyFrame:
    """The `separation` table of each facet, with and without extreme elements."""
    rows = (
        {"facet": name_facet(facet), "variance": variance, "with_extremes": extremes}
        | vars(elements.separation(population=variance == "population", extremes=extremes))
        for facet, elements in fit.elements.items()
        for extremes in (True, False)
        for variance in ("sample", "population")
    )
    return store_rows(rows, SEPARATION)


def tabulate_thresholds(fit: FacetsFit, ratings: pl.DataFrame, step: float) -> pl.LazyFrame:
    """The `thresholds` table: a row for each category of each rating scale."""
    tables = {}
    for name, scale in fit.scales.items():
        columns = {"scale": name, "category": step * scale.categories, "n": scale.count}
        rest = {n: getattr(scale, n) for n in THRESHOLDS.columns if n not in columns}
        tables[name] = build_frame(columns | rest)
    scale_facet = fit.options.partial_credit
    order = [*(ratings[scale_facet].unique(maintain_order=True) if scale_facet else ()), *tables]
    ordered = [tables[name] for name in dict.fromkeys(order) if name in tables]
    return store_checked(pl.concat(ordered), THRESHOLDS)


def tabulate_persons(
    fit: FacetsFit, ratings: pl.DataFrame, parts: Sequence[str], step: float
) -> tuple[pl.LazyFrame, pl.LazyFrame | None]:
    """Each examinee's measure and personal SEMs, and the `parts` table if there are parts."""
    persons, errors = fit.persons, mfrm.personal_errors(fit)
    by_facet = np.full((len(parts) + 1, len(persons.labels)), np.nan)  # row 0 stands for no facet
    p_values, tables = by_facet.copy(), []
    for row, facet in enumerate(parts, 1):
        part_scores = mfrm.part_scores(fit, facet)
        by_facet[row], p_values[row] = mfrm.personal_errors(fit, facet).psem_subtest, part_scores.p
        table = build_frame(
            {
                ID: pl.Series(persons.labels.tolist()).gather(part_scores.person),
                "facet": facet,
                "element": pl.Series(fit.elements[facet].labels.tolist()).gather(
                    part_scores.element
                ),
                "n": part_scores.n,
                "observed": step * part_scores.observed,
                "expected": step * part_scores.expected,
            }
        )
        tables.append(table.sort(order_as_first_seen(pl.col("element"), ratings[facet])))
    tests = np.isfinite(p_values).sum(axis=0)
    columns = {
        ID: persons.labels,
        "n_ratings": persons.n,
        "n_used": persons.n_used,
        "mean_score": step * persons.observed_average,
        "measure": persons.measure,
        "se_measure": persons.se,
        "fair_average": step * persons.fair_average,
        **{name: getattr(persons, name) for name in FIT},
        "raw_score": np.where(persons.n_used > 0, step * persons.total_score, np.nan),
        "side": errors.extreme,
        "sem_irt": step * errors.sem_irt,
        "psem_item": step * errors.psem_item,
        "psem_subtest": step * np.fmax.reduce(by_facet),
        "psem_facet": np.array([None, *parts])[np.nan_to_num(by_facet, nan=-1).round(8).argmax(0)],
        "subtest_p": np.minimum(np.fmin.reduce(p_values) * tests, 1),  # Bonferroni
    }
    if not tables:
        return store(build_frame(columns)), None
    by_part = pl.concat(tables).sort(
        order_as_first_seen(pl.col(ID), ratings[ID]), maintain_order=True
    )
    return store(build_frame(columns)), store_checked(by_part, PARTS)


def tabulate_unexpected(fit: FacetsFit, beyond: float, step: float) -> pl.LazyFrame:
    """The `unexpected` table: ratings with a standardised residual past `beyond`."""
    unexpected = mfrm.unexpected_ratings(fit, beyond)
    score, expected = step * unexpected.score, step * unexpected.expected
    columns = {
        "score": score,
        "expected": expected,
        "residual": score - expected,
        "z": unexpected.z,
    }
    return store_checked(build_frame(unexpected.labels | columns), UNEXPECTED)


def tabulate_bias(
    fit: FacetsFit, ratings: pl.DataFrame, model: FacetsPlan, step: float
) -> pl.LazyFrame | None:
    """The `bias` table of the model's interactions, or None if there are none to estimate."""
    if not (model.bias and fit.n_used):
        return None
    tables = []
    for facets in model.bias:
        bias = mfrm.bias(fit, *facets, extreme_adjustment=model.bias_adjustment)
        columns, order = {}, []
        for number, facet in enumerate(facets, 1):
            columns |= {
                f"facet_{number}": name_facet(facet),
                f"element_{number}": bias.labels[facet],
            }
            order.append(order_as_first_seen(pl.col(f"element_{number}"), ratings[facet]))
        columns |= {name: getattr(bias, name) for name in BIAS.columns}
        columns |= {name: step * columns[name] / bias.n for name in ("observed", "expected")}
        tables.append(build_frame(columns).sort(order))
    table = pl.concat(tables, how="diagonal")
    statistics = list(BIAS.columns)
    return store_checked(table.select(pl.exclude(statistics), *statistics), BIAS)


def tabulate_fair_curve(fit: FacetsFit, step: float) -> pl.LazyFrame:
    """The fair average on a fine grid of measures, for converting cuts between the two."""
    measure = fit.options.origin + fit.options.units * np.linspace(-25, 25, 10_001)
    return store(build_frame({"measure": measure, "rating": step * mfrm.fair_curve(fit, measure)}))


def tabulate_category_curves(fit: FacetsFit, step: float) -> pl.LazyFrame:
    """Each category's probability along the measure, for each rating scale."""
    tables = []
    for name, scale in fit.scales.items():
        reach = np.abs(np.nan_to_num(scale.threshold)).max() + 3 * scale.units
        measure = np.linspace(-reach, reach, 81)
        curves = scale.probabilities(measure)
        columns = {
            "scale": name,
            "category": np.repeat(step * scale.categories, len(measure)),
            "measure": np.tile(measure, len(curves)),
            "probability": curves.ravel(),
        }
        tables.append(build_frame(columns))
    return store(pl.concat(tables))


def _tabulate_subsets(error: DisconnectedError) -> pl.LazyFrame:
    rows = (
        {"subset": number, "facet": name_facet(facet), "element": element}
        for number, subset in enumerate(error.subsets, 1)
        for facet in error.facets
        for element in subset.elements[facet]
    )
    return store_rows(rows, SUBSETS)


def tabulate_residuals(fit: FacetsFit, step: float) -> pl.LazyFrame:
    """Each rating's residual and model variance, in score points. Null where it does not count."""
    is_counted = fit.counts_for_person
    rows, (residual, variance) = fit.ratings.row[is_counted], np.full((2, len(is_counted)), np.nan)
    residual[rows] = step * fit.fitted.residual[is_counted]
    variance[rows] = step**2 * fit.fitted.variance[is_counted]
    return store(build_frame({"residual": residual, "variance": variance}))
