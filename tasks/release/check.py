"""The release checks as one task, for frames that were given from Python."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from ...schemas.checks import Check
from ...schemas.study.items import Missing, ModelSettings, Scoring
from ...schemas.study.load import parse_keywords
from ...schemas.study.shared import Release, ReportSettings, ScaleSettings
from ..cache.store import Frame
from ..cache.task import cached_task
from ..calibration.items import plan_calibration
from ..calibration.ratings import RatingCalibration
from ..scoring.items import plan_scoring
from ..scoring.scale import parse_scale
from ..sems.calibrated_band import guess_task_facets
from ..tables import require_columns
from ..validation.forms import Sitting
from ..validation.frames import open_responses
from ..validation.plan import Blueprint
from ..validation.ratings import CheckedRatings
from .gate import Gate, decide_release
from .items.completeness import DeclaredItems
from .items.drift import judge_drift
from .items.screen import Screening, compare_anchors, screen_test
from .ratings.screen import screen_ratings


@cached_task("release checks")
def check_release(
    responses: Frame | CheckedRatings,
    calibration: Frame | RatingCalibration,
    *,
    items: Frame | None = None,
    group_by: Sequence[str] = (),
    scale: ScaleSettings | dict[str, Any] | None = None,
    missing: dict[str, Any] | None = None,
    accept: Sequence[str] = (),
    reason: str | None = None,
) -> pl.DataFrame:
    """The `checks` table. Scores may be released only if no row's `verdict` is "held".

    Give checked responses and the bank, or checked ratings and their calibration. `group_by` is
    that of [report], and `accept` and `reason` those of [release]. With no results folder, the
    checks against earlier runs are left out.
    """
    release = parse_keywords(Release, {"accept": accept, "reason": reason})
    groups = parse_keywords(ReportSettings, {"group_by": group_by}).group_by
    scale_settings = parse_scale(scale)
    if isinstance(responses, CheckedRatings) and isinstance(calibration, RatingCalibration):
        require_columns(responses.people, groups)
        tasks = guess_task_facets(responses.panel)
        findings = screen_ratings(responses, calibration, tasks, groups, scale_settings)
    elif isinstance(responses, CheckedRatings) or isinstance(calibration, RatingCalibration):
        raise TypeError("Give responses with their bank, or ratings with their calibration.")
    else:
        blueprint, cohort = open_responses(responses, items, calibration)
        require_columns(cohort.people, groups)
        declared = DeclaredItems(
            has_bank=True, has_items_file=items is not None, new_items=False, recalibrate=()
        )
        settings = Screening(
            declared=declared, group_by=groups, scale=scale_settings, checks_drift=True
        )
        missing_policy = parse_keywords(Missing, missing or {})
        batteries, findings = screen_test(blueprint, cohort, missing_policy, settings)
        for battery in batteries:
            findings += _check_anchors(battery.sittings, blueprint, scale_settings)
    return decide_release(
        findings, Gate(accept=release.accept, reason=release.reason), is_complete=True
    ).table.collect()


def _check_anchors(
    sittings: list[Sitting], blueprint: Blueprint, scale: ScaleSettings | None
) -> list[list[Check]]:
    """The findings on whether one battery's banked items have drifted."""
    plan = plan_calibration(sittings, blueprint, ModelSettings())
    if (banked := plan.from_bank) is None:  # the items that the bank lacks already hold the run
        return []
    comparisons, booklets = compare_anchors(plan)[1], [sitting.booklet for sitting in sittings]
    scorers = plan_scoring(booklets, banked.bank, banked.prior, Scoring(), scale)
    impact = judge_drift(comparisons, plan, scorers, blueprint.bank, scale)
    return [banked.checks, plan.checks, *(own.checks for own in comparisons), impact.checks]
