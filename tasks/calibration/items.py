"""Calibrating a battery's items: those that count, and then those on trial."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from ...psychometrics import Calibration, Population
from ...psychometrics.irt.linking import Link
from ...schemas.checks import Check, noted, passed, subject_of
from ...schemas.errors import InputError, Problem, counted, listed
from ...schemas.study.items import Fitting
from ..cache import Stored, stage, store
from ..validation.bank import ItemParameters, bank_table
from ..validation.forms import Booklet, Item, Sitting
from .data import NOBODY, RESPONSES, CalibrationData

FEW_EXAMINEES = 100


@dataclass(frozen=True)
class FormPopulation:
    form: str | None
    mean: float
    sd: float


@dataclass(frozen=True)
class ItemFitRecord:
    """The convergence record, for the manifest and the report."""

    loglik: float
    converged: bool
    reason: str
    iterations: int
    max_gradient: float
    nodes: int
    n_parameters: int
    aic: float
    bic: float
    examinees: int
    population: Population
    by_form: tuple[FormPopulation, ...]  # empty when the forms share one population

    def population_of(self, form: str | None) -> Population:
        own = [Population(each.mean, each.sd) for each in self.by_form if each.form == form]
        return own[0] if own else self.population


@dataclass(frozen=True)
class ItemCalibration:
    rows: Stored  # bank rows for the items that were estimated
    record: ItemFitRecord | None
    checks: tuple[Check, ...] = ()

    @property
    def failed(self) -> bool:
        return any(check.verdict == "held" for check in self.checks)


@stage("calibrate")
def calibrate_items(
    sittings: list[Sitting],
    anchors: list[ItemParameters],
    prior: Population | None,
    settings: Fitting,
) -> ItemCalibration:
    """The operational items that are not anchors. `prior` is the bank's, if it has one."""
    data = _operational_data(sittings, anchors)
    fit, groups = data.fit(anchors, settings)
    errors = fit.standard_errors() if fit.converged else None
    record = fit_record(fit, groups)
    if errors and np.isnan(errors.offsets).all():
        record = replace(
            record, converged=False, reason="the data leave some parameter undetermined"
        )
    rows = data.bank_rows(fit, errors, anchors, prior or fit.population)
    check = passed("calibration", "The calibration converged.", record.examinees)
    if not record.converged:
        named = listed(data.ids[column] for column in fit.convergence.unsettled)
        check = Check(
            "calibration",
            subject_of(battery=data.items[0].battery),
            "held",
            f"The calibration did not converge: {record.reason}{f' ({named})' if named else ''}.",
            record.examinees,
            "Some item repeats or gives away another, or the examinees are too few for the model.",
            "Drop such items; or use a simpler model, or `all_items = true` under [model.priors].",
            can_accept=False,
        )
    table = bank_table(rows)
    if groups and not anchors and settings.populations == "auto":
        # The scale that one population gives, so that no score jumps with the test's verdict.
        unit = 1.0 if any(i.model in ("rasch", "pcm") for i in data.items) else fit.population.sd
        table, record = rescaled(table, record, Link(unit, fit.population.mean).inverse, prior)
    return ItemCalibration(store(table), record, (check, *_note_few_examinees(rows)))


def rescaled(
    rows: pl.DataFrame, record: ItemFitRecord, line: Link, prior: Population | None
) -> tuple[pl.DataFrame, ItemFitRecord]:
    """Bank rows and their record on another scale. Without a `prior`, the cohort is theirs."""
    cohort = line.population(record.population)
    rows = rows.with_columns(
        pl.col("a", "se_a") / line.slope,
        pl.col(r"^b\d*$") * line.slope + line.intercept,
        pl.col(r"^se_b\d*$") * line.slope,
        prior_mean=(prior or cohort).mean,
        prior_sd=(prior or cohort).sd,
    )
    by_form = tuple(
        replace(form, **vars(line.population(Population(form.mean, form.sd))))
        for form in record.by_form
    )
    return bank_table(rows.to_dicts()), replace(record, population=cohort, by_form=by_form)


def _operational_data(sittings: list[Sitting], anchors: list[ItemParameters]) -> CalibrationData:
    data = CalibrationData(sittings, lambda booklet: booklet.operational)
    if not data.forms:
        raise InputError(NOBODY)
    if faults := data.uncalibratable(anchors):
        raise InputError(*_empty_category_problems(faults, banked=bool(anchors)))
    return data


def require_calibratable(
    sittings: list[Sitting], anchors: list[ItemParameters], settings: Fitting
) -> None:
    """Refuse what `calibrate_items` would, which one iteration is enough to find."""
    fixed = {anchor.id for anchor in anchors}
    if any(item.id not in fixed for s in sittings for item in s.booklet.operational):
        brief = settings.model_copy(update={"max_iterations": 1})
        _operational_data(sittings, anchors).fit(anchors, brief)


@stage("field test")
def calibrate_field_test(
    sittings: list[Sitting], anchors: list[ItemParameters], prior: Population, settings: Fitting
) -> ItemCalibration:
    """Onto the scale of the operational items. One that cannot be calibrated holds nothing."""
    left_out: dict[str, str] = {}
    rows: list[dict[str, Any]] = []

    def chosen(booklet: Booklet) -> list[Item]:
        return [*booklet.operational, *(i for i in booklet.field_test if i.id not in left_out)]

    while not rows:
        data = CalibrationData(sittings, chosen)
        new = set(data.ids) - {anchor.id for anchor in anchors}
        if not new:
            break
        if unfit := _unfit_for_the_bank(data, new, anchors):
            left_out |= unfit
            continue
        try:
            fit = data.fit(anchors, settings)[0]
        except InputError as error:
            left_out |= dict.fromkeys(sorted(new), error.problems[0].what)
            break
        if fit.converged:
            rows = data.bank_rows(fit, fit.standard_errors(), anchors, prior)
        else:
            unsettled = new & {data.ids[column] for column in fit.convergence.unsettled}
            left_out |= dict.fromkeys(sorted(unsettled or new), fit.convergence.reason)
    notes = [
        f"These field-test items are not calibrated into the bank ({why}): "
        f"{listed(item for item in left_out if left_out[item] == why)}."
        for why in dict.fromkeys(left_out.values())
    ]
    if negative := [row["item_id"] for row in rows if row["a"] < 0]:
        notes.append(f"These field-test items have a negative slope: {listed(negative)}.")
    return ItemCalibration(store(bank_table(rows)), None, tuple(noted("field_test", notes)))


def _unfit_for_the_bank(
    data: CalibrationData, new: set[str], anchors: list[ItemParameters]
) -> dict[str, str]:
    """Each with its reason. Once in the bank, rough parameters would be taken as exact."""
    sizes = zip(data.ids, data.counts.sum(axis=0), strict=True)
    few = [item for item, n in sizes if item in new and n < FEW_EXAMINEES]
    unfit = dict.fromkeys(data.uncalibratable(anchors), "each has a score that nobody got")
    return unfit | dict.fromkeys(few, f"fewer than {FEW_EXAMINEES} examinees took each")


def fit_record(fit: Calibration, groups: dict[str | None, int]) -> ItemFitRecord:
    return ItemFitRecord(
        loglik=fit.loglik,
        converged=fit.converged,
        reason=fit.convergence.reason,
        iterations=fit.convergence.iterations,
        max_gradient=fit.convergence.max_gradient,
        nodes=fit.convergence.nodes,
        n_parameters=fit.n_parameters,
        aic=fit.aic,
        bic=fit.bic,
        examinees=int(fit.group_sizes.sum()),
        population=fit.population,
        by_form=tuple(FormPopulation(form, **vars(fit.groups[g])) for form, g in groups.items()),
    )


def _note_few_examinees(rows: Sequence[dict[str, Any]]) -> list[Check]:
    few = listed(row["item_id"] for row in rows if row["n"] < FEW_EXAMINEES)
    note = f"These items were calibrated on fewer than {FEW_EXAMINEES} examinees: {few}."
    return noted("sample_size", [note] if few else [])


def _empty_category_problems(faults: dict[str, list[int]], *, banked: bool) -> list[Problem]:
    cases = listed(f"{item} (nobody has {listed(scores)})" for item, scores in faults.items())
    what = (
        f"{counted(len(faults), 'item')}{' not in the bank' * banked} cannot be calibrated: {cases}"
    )
    remedy = (
        "Check the key, min_score and max_score. Otherwise give the item the role `dropped` or the "
        "key ALL, merge the unused score with its neighbour, or supply parameters in a bank."
    )
    return [Problem(RESPONSES, what, remedy)]
