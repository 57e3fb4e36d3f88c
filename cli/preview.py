"""What `check` and `audit` run of a study: its first tasks, as plain calls with no server."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ..flows.item_test import calibrate_battery, check_inputs, validate_test
from ..flows.rated_assessment import find_cuts, validate_assessment
from ..schemas.errors import Problem, counted, noting, raise_if_any
from ..schemas.study import ItemStudy, RatingStudy, Study
from ..tasks.cache.store import count_rows, using_cache
from ..tasks.calibration.items import require_calibratable
from ..tasks.calibration.ratings import calibrate_ratings
from ..tasks.release.gate import decide_release, preview_checks, word_checks
from ..tasks.release.history import History, check_against_history, consult_history
from ..tasks.release.items.screen import Screening, screen_test
from ..tasks.release.ratings.screen import screen_ratings
from ..tasks.release.record import record_marks, record_ratings, record_test
from ..tasks.release.runs import Run
from ..tasks.reports.audit import Audit, audit_form, audit_ratings
from ..tasks.scoring.reported import read_norm_table
from ..tasks.scoring.theta import read_supplied_thetas
from ..tasks.sems.calibrated_band import load_mixtures
from ..tasks.sems.composite import count_weighted
from ..tasks.sems.gstudy import estimate_components, run_d_studies


@contextmanager
def scratch_cache() -> Iterator[None]:
    """A cache that is gone afterwards, so that a large file need not fit in memory."""
    with TemporaryDirectory(prefix="scoreband-") as folder, using_cache(folder):
        yield


def check_study(study: Study, runs: Path) -> list[str]:
    """The lines of `scoreband check`. `runs` holds the study's earlier runs, if it has any."""
    if isinstance(study, ItemStudy):
        return _check_item_test(study, runs)
    return _check_rated_assessment(study, runs)


def _consult_history(study: Study, runs: Path) -> History:
    # The run may have another out folder, in which a run that is named by its id will be found.
    return replace(consult_history(study, runs, by_id=False), hold_harmless=None)


def _check_item_test(study: ItemStudy, runs: Path) -> list[str]:
    problems: list[Problem] = []
    lines: list[str] = []
    with noting(problems):
        blueprint, cohort = validate_test(study)
        items = {item.id for form in blueprint.forms for item in form.items}
        examinees, forms = count_rows(cohort.people), len(blueprint.forms)
        lines += [
            f"{counted(examinees, 'examinee')}, {counted(forms, 'form')}",
            f"{counted(len(items), 'item')}, {len(blueprint.fixed):,} of them from the bank",
        ]
        anchors = list(blueprint.fixed_parameters().values())
        for sittings in cohort.by_battery(blueprint, study.missing):
            if study.scoring.table and study.scale:
                with noting(problems):
                    booklets = [sitting.booklet for sitting in sittings]
                    read_supplied_thetas(study.scoring.table, booklets, study.scale)
            with noting(problems):
                require_calibratable([s.counted() for s in sittings], anchors, study.model.fitting)
        read_norm_table(study, blueprint.batteries)
        history, record = _consult_history(study, runs), record_test(blueprint, cohort)
        record |= record_marks(cohort.chunks) if history.released else {}
        findings = check_inputs(study, blueprint, cohort, history, record)
        findings += screen_test(blueprint, cohort, study.missing, Screening.of(study))[1]
        lines += preview_checks(decide_release(findings, history.gate).checks)
    with noting(problems):
        read_norm_table(study)
    with noting(problems):
        load_mixtures(study)
    raise_if_any(dict.fromkeys(problems))
    return lines


def _check_rated_assessment(study: RatingStudy, runs: Path) -> list[str]:
    given, history = validate_assessment(study), _consult_history(study, runs)
    data, design, ratings = given.data, given.design, given.data.panel.ratings.collect()
    # Whether panels are linked, and which cuts and designs are possible, only the fits can tell.
    fit = calibrate_ratings(data.panel, model=given.model, parts=given.parts)
    find_cuts(study, given, fit)
    if given.gstudy.asks_for_designs and not design.obstacle:
        run_d_studies(
            estimate_components(design, given.gstudy.method), given.gstudy, [], data.panel.rater
        )
    record = record_ratings(data, given.model.options, given.norms)
    findings = [check_against_history(Run.under_way(study, record), history), given.notes]
    findings += screen_ratings(data, fit, given.tasks, study.report.group_by, study.scale)
    return [
        f"{counted(count_rows(data.people), 'examinee')}, {counted(ratings.height, 'rating')} "
        f"from {ratings['score'].min():g} to {ratings['score'].max():g}",
        *(f"{f}: {counted(ratings[f].n_unique(), 'level')}" for f in data.panel.facets),
        *([] if design.obstacle else [f"G study: {design.design}"]),
        *preview_checks(decide_release(findings, history.gate).checks),
    ]


def audit_study(study: Study, examinees: int, seed: int) -> Audit:
    """Try the study's bands on simulated cohorts, once it has been calibrated."""
    if isinstance(study, RatingStudy):
        given = validate_assessment(study)
        fit = calibrate_ratings(given.data.panel, model=given.model, parts=given.parts)
        if holds := word_checks(fit.checks, "held"):
            return Audit([], tuple(holds))
        found = audit_ratings(given.audit_rules(study, fit), examinees, seed)
        return Audit(found, () if found else ("No examinee has a measure.",))
    study = study.model_copy(update={"model": study.model.model_copy(update={"drift": False})})
    (blueprint, cohort), found = validate_test(study), []
    level, rate = study.scoring.level, study.scoring.false_alarm_rate
    batteries = count_weighted(study.composite, blueprint.batteries)
    for sittings in cohort.by_battery(blueprint, study.missing):
        battery = calibrate_battery(study, blueprint, sittings)
        if holds := word_checks([check for own in battery.findings for check in own], "held"):
            return Audit([], tuple(holds))
        for scorer in battery.scorers:
            found += audit_form(scorer, level, rate, batteries, examinees, seed)
    return Audit(found)
