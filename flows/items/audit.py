"""The audit of an item test."""

from ...schemas.study import ItemStudy
from ...tasks.release.gate import in_words
from ...tasks.reports.audit import Audit, audit_form
from ...tasks.sems.composite import count_weighted
from .battery import scorers_of
from .calibration import calibrated
from .checking import validated


def audit(study: ItemStudy, examinees: int, seed: int) -> Audit:
    """Each form that was taken, with the items that the bank lacks calibrated first."""
    plan, cohort = validated(study)
    scoring, found = study.scoring, []
    batteries = count_weighted(study.composite, plan.batteries)
    for name in plan.batteries:
        if sittings := cohort.sittings(plan, name, study.missing):
            fit = calibrated(plan, sittings, study.model.model_copy(update={"drift": False}))
            if holds := in_words(fit.checks, "held"):
                return Audit([], tuple(holds))
            for scorer in scorers_of(study, sittings, fit):
                found += audit_form(
                    scorer, scoring.level, scoring.false_alarm_rate, batteries, examinees, seed
                )
    return Audit(found)
