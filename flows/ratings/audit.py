"""The audit of a rated assessment."""

from ...schemas.study import RatingStudy
from ...tasks.calibration.ratings import RatingCalibration, calibrate_ratings
from ...tasks.release.gate import in_words
from ...tasks.reports.audit import Audit, Rules, audit_ratings
from .inputs import Checked, checked


def rules_of(study: RatingStudy, given: Checked, fit: RatingCalibration) -> Rules:
    return Rules(
        given.data.panel,
        fit.options,
        given.parts,
        given.tasks,
        given.plan,
        given.gstudy,
        given.agreement,
        study.scoring.level,
        study.scoring.false_alarm_rate,
    )


def audit(study: RatingStudy, examinees: int, seed: int) -> Audit:
    given = checked(study)
    fit = calibrate_ratings(given.data.panel, given.model, given.parts)
    if holds := in_words(fit.checks, "held"):
        return Audit([], tuple(holds))
    found = audit_ratings(rules_of(study, given, fit), examinees, seed)
    return Audit(found, () if found else ("No examinee has a measure.",))
