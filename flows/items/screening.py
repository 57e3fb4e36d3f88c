"""The release checks of an item test that come before its calibration."""

from dataclasses import dataclass

from ...schemas.checks import Check, not_run
from ...schemas.study import ItemStudy
from ...tasks.cache import Stored, gather
from ...tasks.release.items.completeness import (
    Declared,
    check_bank_rows,
    check_completeness,
    check_copies,
    check_estimates,
)
from ...tasks.release.items.item_fit import KeyFindings, check_keys
from ...tasks.release.items.readings import fit_working_model
from ...tasks.release.items.response_fit import check_responses
from ...tasks.release.items.structure import check_structure
from ...tasks.validation.forms import Sitting
from ...tasks.validation.plan import Blueprint
from ...tasks.validation.responses import Cohort
from ..steps.release import History
from .calibration import operational_ids
from .scoring import on, tallies


@dataclass(frozen=True)
class Screened:
    """A battery whose responses have been counted and checked."""

    name: str | None
    sittings: list[Sitting]
    tallies: list[list[Stored]]
    keys: list[KeyFindings]
    checks: list[Check]


def screen_test(
    study: ItemStudy, plan: Blueprint, cohort: Cohort, history: History
) -> tuple[list[Screened], list[Check]]:
    """Each battery that someone took, and the findings on all of them and on the bank."""
    copies = [
        check_copies.labelled(form=form.name).submit(form.name, chunks)
        for form, chunks in zip(plan.forms, cohort.chunks, strict=True)
        if chunks
    ]
    batteries = [
        _screen_battery(study, plan, cohort, sittings)
        for name in plan.batteries
        if (sittings := cohort.sittings(plan, name, study.missing))
    ]
    model = study.model
    declared = Declared(
        has_bank=bool(model.bank),
        has_items_file=bool(study.items),
        new_items=model.new_items or model.link != "fixed",
        recalibrate=model.recalibrate,
    )
    sittings = [sitting for battery in batteries for sitting in battery.sittings]
    tallied = [own for battery in batteries for own in battery.tallies]
    checks = [*history.checks, *check_completeness(plan, sittings, tallied, declared)]
    if len(study.responses.file) > 1 and not cohort.files:
        checks.append(not_run("file_fit", "In long files, one examinee can be in several."))
    if model.bank:
        checks += check_bank_rows(plan.bank, history.last)
    checks += [check for found in gather(copies) for check in found]
    return batteries, checks + [check for battery in batteries for check in battery.checks]


def _screen_battery(
    study: ItemStudy, plan: Blueprint, cohort: Cohort, sittings: list[Sitting]
) -> Screened:
    name, banked, scale = sittings[0].booklet.battery, plan.fixed_parameters(), study.scale
    counted = set(operational_ids(sittings))
    anchors = [anchor for item, anchor in banked.items() if item in counted]
    model = fit_working_model.labelled(battery=name)(sittings, anchors)
    responses = check_responses.labelled(battery=name).submit(
        cohort.people, cohort.files, study.report.group_by, sittings, model, scale
    )
    booklets = [sitting.booklet for sitting in sittings]
    structure = check_structure.labelled(battery=name).submit(booklets, model, scale)
    tallied = tallies(sittings)
    keys = gather(
        on(check_keys, sitting).submit(sitting.booklet, own)
        for sitting, own in zip(sittings, tallied, strict=True)
    )
    checks = [*responses.result(), *structure.result(), *(c for own in keys for c in own.checks)]
    checks = [check for check in checks if study.model.drift or check.check != "drift"]
    if anchors:
        taken = [(sitting.booklet.counted(), sitting.examinees) for sitting in sittings]
        fixed = tuple(anchor.id for anchor in anchors)
        checks += check_estimates.labelled(battery=name)(plan.bank, taken, None, fixed)
    return Screened(name, sittings, tallied, keys, checks)
