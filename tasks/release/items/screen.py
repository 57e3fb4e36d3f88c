"""The release checks of an item test, in the order in which they run."""

from dataclasses import dataclass
from typing import Self

from ....schemas.checks import Check
from ....schemas.study import ItemStudy
from ....schemas.study.items import Missing
from ....schemas.study.shared import ScaleSettings
from ...cache.store import StoredFile
from ...cache.task import unmapped
from ...calibration.data import ItemEstimates
from ...calibration.items import CalibrationPlan
from ...calibration.linking import BankComparison, calibrate_freely, compare_with_bank
from ...calibration.tally import tally_chunk
from ...validation.forms import Sitting, group_by_sitting, split_into_chunks
from ...validation.plan import Blueprint
from ...validation.responses import Cohort
from .completeness import DeclaredItems, check_completeness, check_copies, check_estimates
from .item_fit import KeyFindings, check_keys
from .readings import fit_working_model
from .response_fit import check_responses
from .structure import check_structure


@dataclass(frozen=True)
class Screening:
    """The settings that the checks read."""

    declared: DeclaredItems
    group_by: tuple[str, ...]
    scale: ScaleSettings | None
    checks_drift: bool

    @classmethod
    def of(cls, study: ItemStudy) -> Self:
        """Take the settings from a study."""
        declared = DeclaredItems(
            has_bank=bool(study.model.bank),
            has_items_file=bool(study.items),
            new_items=study.model.new_items or study.model.link != "fixed",
            recalibrate=study.model.recalibrate,
        )
        return cls(
            declared=declared,
            group_by=study.report.group_by,
            scale=study.scale,
            checks_drift=bool(study.model.drift),
        )


@dataclass(frozen=True)
class ScreenedBattery:
    """A battery whose responses have been counted and checked."""

    sittings: list[Sitting]
    tallies: list[list[StoredFile]]  # for each form and chunk
    keys: list[KeyFindings]  # for each form
    findings: list[list[Check]]

    @property
    def name(self) -> str | None:
        """The battery's name, or None for a test without batteries."""
        return self.sittings[0].booklet.battery


def screen_test(
    blueprint: Blueprint, cohort: Cohort, missing: Missing, settings: Screening
) -> tuple[list[ScreenedBattery], list[list[Check]]]:
    """Run the checks that need no calibration. Returns each battery, and every task's findings."""
    forms = zip(blueprint.forms, cohort.chunks, strict=True)
    copies = [check_copies.submit(form.name, chunks) for form, chunks in forms if chunks]
    batteries = [
        _screen_battery(blueprint, cohort, sittings, settings)
        for sittings in cohort.by_battery(blueprint, missing)
    ]
    sittings = [sitting for battery in batteries for sitting in battery.sittings]
    tallies = [of_form for battery in batteries for of_form in battery.tallies]
    findings = [check_completeness(blueprint, sittings, tallies, settings.declared)]
    findings += [future.result() for future in copies]
    return batteries, findings + [of_task for battery in batteries for of_task in battery.findings]


def _screen_battery(
    blueprint: Blueprint, cohort: Cohort, sittings: list[Sitting], settings: Screening
) -> ScreenedBattery:
    booklets, scale = [sitting.booklet for sitting in sittings], settings.scale
    model = fit_working_model(sittings, blueprint)
    fit = check_responses.submit(
        cohort.people, cohort.files, settings.group_by, sittings, model, scale
    )
    structure = check_structure.submit(booklets, model, scale)
    by_chunk = tally_chunk.map(*split_into_chunks(sittings, booklets)).result()
    tallies = group_by_sitting(sittings, by_chunk)
    keys = check_keys.map(booklets, tallies).result()
    of_fit = [check for check in fit.result() if settings.checks_drift or check.check != "drift"]
    findings = [of_fit, structure.result(), *(key.checks for key in keys)]
    if model.banked:
        counted = [sitting.counted() for sitting in sittings]
        findings.append(check_estimates(blueprint.bank, counted, None, model.banked))
    return ScreenedBattery(sittings=sittings, tallies=tallies, keys=keys, findings=findings)


def compare_anchors(plan: CalibrationPlan) -> tuple[list[ItemEstimates], list[BankComparison]]:
    """Calibrate each set of linked forms without the bank, and compare its anchors with it.

    Returns the free fits and the comparisons, one of each for each set.
    """
    free = calibrate_freely.map(plan.linked, unmapped(plan.fitting)).result()
    comparisons = compare_with_bank.map(plan.linked, free, unmapped(plan.anchors), plan.drift)
    return free, comparisons.result()
