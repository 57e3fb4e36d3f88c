"""The `calibrate` task of an item test, and the plan that says what it has to do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import mode
from typing import Any

import numpy as np
import polars as pl

from ...psychometrics import Population
from ...psychometrics.irt.cohort import presumed_population
from ...psychometrics.irt.linking import Link
from ...schemas.checks import Check, noted, passed, subject_of
from ...schemas.errors import InputError, Problem, counted, listed, raise_if_any
from ...schemas.study.items import Fitting, Missing, ModelSettings
from ...schemas.study.load import parse_keywords
from ..cache.store import Frame
from ..cache.task import cached_task
from ..validation.bank import (
    ItemParameters,
    build_bank,
    build_items,
    read_parameters,
    read_prior,
    select_parameters,
)
from ..validation.forms import Sitting, list_operational_ids
from ..validation.frames import open_responses
from ..validation.plan import Blueprint
from .data import (
    NOBODY,
    RESPONSES,
    CalibrationData,
    ItemEstimates,
    ItemFitRecord,
    record_fit,
    rescale_bank,
)
from .linking import (
    calibrate_freely,
    can_show_drift,
    find_linked_forms,
    link_new_items,
    skip_drift_check,
)
from .new_bank import FEW_EXAMINEES, calibrate_field_test, update_bank


@dataclass(frozen=True)
class ItemCalibration:
    """One battery's counted items on their scale, whether estimated or taken from the bank."""

    bank: pl.DataFrame  # the parameters of all of them
    rows: pl.DataFrame  # whole bank rows of those that were estimated
    prior: Population  # for EAP, MAP and the flags
    record: ItemFitRecord | None  # None when every item came from the bank
    checks: list[Check]

    @property
    def failed(self) -> bool:
        """Whether it did not converge, so that nobody can be scored."""
        return any(check.verdict == "held" for check in self.checks)


@dataclass(frozen=True)
class CalibrationPlan:
    """What one battery needs: which items are fixed, which are new, and how they are linked."""

    sittings: list[Sitting]  # with their counted items only
    anchors: pl.DataFrame  # the parameters of the counted items that the bank fixes
    anchors_on_trial: pl.DataFrame  # the same for field-test items
    prior: Population | None  # as the bank states it
    fitting: Fitting
    drift: float  # the displacement that marks an anchor, in theta; 0 for no check
    linked: list[list[Sitting]]  # the sets of forms that need a free calibration
    from_bank: ItemCalibration | None  # the result, if no counted item is new
    has_field_test: bool
    checks: list[Check]


@cached_task("calibrate")
def calibrate_items(
    responses: Frame | list[Sitting],
    *,
    items: Frame | None = None,
    bank: Frame | None = None,
    model: str | None = None,
    missing: dict[str, Any] | None = None,
    prior: Population | None = None,
    free: Sequence[ItemEstimates] | None = None,
    **settings: Any,
) -> Any:
    """Estimate by marginal maximum likelihood the items that `bank` lacks, on the bank's scale.

    `responses` come from `validate_responses`. `model` is `type` of [model], `settings` are its
    other keys, and `missing` is [missing]. Returns the whole bank, with the new items, as a
    DataFrame. Raises InputError if the items cannot be calibrated, or the fit does not converge.

    A study's run gives it the sittings, anchors and prior of a `CalibrationPlan`, with the `free`
    calibrations that a link needs, and gets an `ItemCalibration`.
    """
    chosen = parse_keywords(ModelSettings, {"type": model, **settings})
    if isinstance(responses, list):
        anchors = build_bank([]) if bank is None else bank.lazy().collect()
        return _calibrate_battery(responses, anchors, prior, chosen.fitting, chosen.link, free)

    blueprint, cohort = open_responses(
        responses, items, bank, model=chosen.type, recalibrate=chosen.recalibrate
    )
    if "D" in settings:
        blueprint.require_metric(chosen.D)
    estimated = []
    for sittings in cohort.by_battery(blueprint, parse_keywords(Missing, missing or {})):
        plan = plan_calibration(sittings, blueprint, chosen)
        fit = plan.from_bank or _calibrate_battery(
            plan.sittings, plan.anchors, prior or plan.prior, plan.fitting, chosen.link, None
        )
        raise_if_any(
            Problem(RESPONSES, check.finding, f"{check.likely_cause} {check.remedy}")
            for check in fit.checks
            if check.verdict == "held"
        )
        estimated.append(fit.rows)
        if plan.has_field_test:
            known = [fit.bank, plan.anchors_on_trial]
            estimated.append(calibrate_field_test(sittings, known, fit.prior, plan.fitting).rows)
    return update_bank(blueprint, estimated).bank


@cached_task("calibration plan")
def plan_calibration(
    sittings: list[Sitting], blueprint: Blueprint, model: ModelSettings
) -> CalibrationPlan:
    """Decide one battery's metric, prior, linking and drift check from the bank and [model]."""
    battery, fixed = sittings[0].booklet.battery, blueprint.fixed_parameters()
    counted, ids = [sitting.counted() for sitting in sittings], list_operational_ids(sittings)
    anchors = select_parameters(blueprint.bank, [item for item in ids if item in fixed])
    fitting = model.fitting
    if anchors.height and "D" not in model.model_fields_set:
        # New items take the bank's D, so that next year's bank has only one.
        fitting = fitting.model_copy(update={"D": mode(anchors["D"])})

    # Forms that nobody took count too, so that who sits the test does not move the prior.
    on_any_form = [i for form in blueprint.forms for i in form.items if i.battery == battery]
    in_use = {item.id: fixed[item.id] for item in on_any_form if item.counts and item.id in fixed}
    prior = read_prior(blueprint.bank, (item.id for item in on_any_form))
    presumed = presumed_population(build_items([*in_use.values()])) if in_use else Population()
    drift = model.drift * (1.0 if "drift" in model.model_fields_set else presumed.sd)

    linked, checks = [], []
    for forms in find_linked_forms(counted) if anchors.height else []:
        is_fixed = [item in fixed for item in list_operational_ids(forms)]
        needs_link = model.link != "fixed" and not all(is_fixed)
        if needs_link or (any(is_fixed) and can_show_drift(forms, drift)):
            linked.append(forms)
        elif any(is_fixed):
            checks.append(skip_drift_check(battery))

    from_bank = None
    if anchors.height == len(ids):
        notes = _note_presumed_prior(presumed) if prior is None else []
        from_bank = ItemCalibration(
            bank=anchors, rows=build_bank([]), prior=prior or presumed, record=None, checks=notes
        )
    on_trial = {item.id: None for s in sittings for item in s.booklet.field_test}
    return CalibrationPlan(
        sittings=counted,
        anchors=anchors,
        anchors_on_trial=select_parameters(blueprint.bank, [i for i in on_trial if i in fixed]),
        prior=prior,
        fitting=fitting,
        drift=drift,
        linked=linked,
        from_bank=from_bank,
        has_field_test=bool(on_trial.keys() - fixed.keys() - set(ids)),
        checks=checks,
    )


def _note_presumed_prior(presumed: Population) -> list[Check]:
    note = (
        f"The bank states no prior, and its scale is not near 0 and 1. From its items, a mean of "
        f"{presumed.mean:.4g} and an SD of {presumed.sd:.4g} are taken for the flags, EAP and MAP. "
        "To set them, give the bank `prior_mean` and `prior_sd`."
    )
    return noted("prior", [note] if presumed != Population() else [])


def _calibrate_battery(
    sittings: list[Sitting],
    bank: pl.DataFrame,
    prior: Population | None,
    settings: Fitting,
    link: str,
    free: Sequence[ItemEstimates] | None,
) -> ItemCalibration:
    """Calibrate one battery with its anchors fixed, or freely and then linked to them."""
    anchors, fits = read_parameters(bank), []
    for forms in find_linked_forms(sittings) if anchors and link != "fixed" else []:
        ids = list_operational_ids(forms)
        if set(ids) - anchors.keys():
            matching = (fit for fit in free or () if fit.rows["item_id"].is_in(ids).any())
            unlinked = next(matching, None) or calibrate_freely(forms, settings)
            form_anchors = [anchors[item] for item in ids if item in anchors]
            fits.append(link_new_items(forms, unlinked, form_anchors, link, prior))
            prior = prior or read_prior(fits[-1].rows, ids)
    fits = fits or [_fit_with_anchors(sittings, list(anchors.values()), prior, settings)]
    rows = build_bank([row for fit in fits for row in fit.rows.to_dicts()])
    ids = list_operational_ids(sittings)
    return ItemCalibration(
        bank=select_parameters(pl.concat([bank, rows], how="diagonal"), ids),
        rows=rows,
        prior=prior or read_prior(rows, ids) or Population(),
        record=fits[0].record,
        checks=[check for fit in fits for check in fit.checks],
    )


def _fit_with_anchors(
    sittings: list[Sitting],
    anchors: list[ItemParameters],
    prior: Population | None,
    settings: Fitting,
) -> ItemEstimates:
    """Calibrate the operational items with `anchors` fixed. A failed fit holds the run."""
    data = _gather_operational(sittings, anchors)
    fit, groups = data.fit(anchors, settings)
    errors = fit.standard_errors() if fit.converged else None
    record = record_fit(fit, groups)
    if errors and np.isnan(errors.offsets).all():
        record = replace(
            record, converged=False, reason="the data leave some parameter undetermined"
        )
    rows = data.bank_rows(fit, errors, anchors, prior or fit.population)
    check = passed("calibration", "The calibration converged.", record.examinees)
    if not record.converged:
        named = listed(data.ids[column] for column in fit.convergence.unsettled)
        unsettled = f" ({named})" if named else ""
        check = Check(
            check="calibration",
            subject=subject_of(battery=data.items[0].battery),
            verdict="held",
            finding=f"The calibration did not converge: {record.reason}{unsettled}.",
            examinees=record.examinees,
            likely_cause="Some item repeats or gives away another, or the examinees are too few "
            "for the model.",
            remedy="Drop such items; or use a simpler model, or `all_items = true` under "
            "[model.priors].",
            can_accept=False,
        )
    table = build_bank(rows)
    if groups and not anchors and settings.populations == "auto":
        # Standardise on the whole cohort, so that the scale is the same whether or not the
        # likelihood-ratio test gave the forms their own populations.
        unit = 1.0 if any(i.model in ("rasch", "pcm") for i in data.items) else fit.population.sd
        table, record = rescale_bank(table, record, Link(unit, fit.population.mean).inverse, prior)
    return ItemEstimates(table, record, [check, *_note_few_examinees(rows)])


def _gather_operational(sittings: list[Sitting], anchors: list[ItemParameters]) -> CalibrationData:
    """The operational items' responses. Raises InputError if they cannot be calibrated."""
    data = CalibrationData(sittings, lambda booklet: booklet.operational)
    if not data.forms:
        raise InputError(NOBODY)
    if faults := data.uncalibratable(anchors):
        raise InputError(*_describe_empty_categories(faults, banked=bool(anchors)))
    return data


def require_calibratable(
    sittings: list[Sitting], anchors: list[ItemParameters], settings: Fitting
) -> None:
    """Raise the InputError that `calibrate_items` would, by running one iteration."""
    fixed = {anchor.id for anchor in anchors}
    if any(item.id not in fixed for s in sittings for item in s.booklet.operational):
        brief = settings.model_copy(update={"max_iterations": 1})
        _gather_operational(sittings, anchors).fit(anchors, brief)


def _note_few_examinees(rows: Sequence[dict[str, Any]]) -> list[Check]:
    few = listed(row["item_id"] for row in rows if row["n"] < FEW_EXAMINEES)
    note = f"These items were calibrated on fewer than {FEW_EXAMINEES} examinees: {few}."
    return noted("sample_size", [note] if few else [])


def _describe_empty_categories(faults: dict[str, list[int]], *, banked: bool) -> list[Problem]:
    cases = listed(f"{item} (nobody has {listed(scores)})" for item, scores in faults.items())
    what = (
        f"{counted(len(faults), 'item')}{' not in the bank' * banked} cannot be calibrated: {cases}"
    )
    remedy = (
        "Check the key, min_score and max_score. Otherwise give the item the role `dropped` or the "
        "key ALL, merge the unused score with its neighbour, or supply parameters in a bank."
    )
    return [Problem(RESPONSES, what, remedy)]
