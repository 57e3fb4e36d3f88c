"""A whole rated assessment: validate, calibrate, G study, score, SEMs, report."""

from pathlib import Path

from ...schemas.checks import Check, noted
from ...schemas.errors import counted
from ...schemas.study import RatingStudy
from ...tasks.cache import Stored
from ...tasks.calibration.ratings import (
    RatingCalibration,
    calibrate_ratings,
    diagnostics_of,
    export_specification,
)
from ...tasks.release.ratings.screen import check_ratings
from ...tasks.release.result import Outcome, RatingResults, rating_outcome
from ...tasks.release.review import review_rating_tables
from ...tasks.release.runs import FITTED, record_ratings
from ...tasks.scoring.cuts import Cut, compare_at_cuts, locate_cuts
from ...tasks.scoring.ratings import score_people, with_errors
from ...tasks.scoring.scale import cuts_of
from ...tasks.sems.agreement import measure_agreement
from ...tasks.sems.calibrated_band import mixture_file, rating_band
from ...tasks.sems.gstudy import OwnErrors, Projections, estimate_components, own_errors, project
from ...tasks.validation.panel import Panel
from ..steps.release import consult_history, preview, with_checks
from ..steps.reported import reported
from ..steps.rescoring import check_named_runs, compared, runs_folder, with_rescore
from .audit import rules_of
from .inputs import Checked, checked
from .reports import reports

MOST_RATER_PAGES = 500


def check(study: RatingStudy, runs: Path) -> list[str]:
    """The lines of `scoreband check`. `runs` holds the study's earlier runs, if it has any."""
    given = checked(study)
    panel, plan = given.data.panel, given.plan
    ratings = panel.ratings.read()
    # Whether panels are linked, and which cuts and designs are possible, only the fits can tell.
    fit = calibrate_ratings(panel, given.model, given.parts)
    _cuts(study, given, fit)
    if given.gstudy.asks_for_designs and not plan.obstacle:
        project(estimate_components(plan, study.gstudy.method), given.gstudy, {}, panel.rater)
    kept = record_ratings(given.data.people, panel.ratings, given.model.options, given.norms)
    history = consult_history(study, kept, runs)
    return [
        f"{counted(given.data.people.rows or 0, 'examinee')}, {counted(ratings.height, 'rating')} "
        f"from {ratings['score'].min():g} to {ratings['score'].max():g}",
        *(f"{facet}: {counted(ratings[facet].n_unique(), 'level')}" for facet in panel.facets),
        *([] if plan.obstacle else [f"G study: {plan.design}"]),
        *preview([*history.checks, *screen_ratings(study, given, fit)], history.gate),
    ]


def screen_ratings(study: RatingStudy, given: Checked, fit: RatingCalibration) -> list[Check]:
    """Everything that can hold the ratings. Most of it needs a fit that converged."""
    findings = [*noted("input", given.notes), *fit.checks]
    if fit.persons:
        group_by = study.report.group_by
        findings += check_ratings(given.data, fit.options, given.tasks, group_by, study.scale)
    return findings


def stages(study: RatingStudy) -> Outcome:
    given = checked(study)
    data, panel, plan = given.data, given.data.panel, given.plan
    kept = record_ratings(data.people, panel.ratings, given.model.options, given.norms)
    check_named_runs(study, kept)
    estimating = None if plan.obstacle else estimate_components.submit(plan, study.gstudy.method)
    agreeing = measure_agreement.submit(panel, given.agreement, plan.summed)
    fit = calibrate_ratings(panel, given.model, given.parts)
    history = consult_history(study, kept, runs_folder())
    gate, findings = history.gate, [*history.checks, *screen_ratings(study, given, fit)]
    if gate.holds(findings):
        fit = diagnostics_of(fit)
    cuts = _cuts(study, given, fit)
    projections, tables = None, dict(fit.tables)
    agreed = agreeing.result()
    tables |= agreed.tables
    findings += noted("reliability", agreed.notes)
    if estimating:
        estimated, at = estimating.result(), {cut.name: cut.g_score for cut in cuts}
        projections = project(estimated, given.gstudy, at, panel.rater)
        tables |= {"components": estimated.components, **projections.tables}
        findings += noted("g_study", [*estimated.notes, *projections.notes])
    band = None
    if fit.persons and study.scoring.band == "calibrated":
        level, at = study.scoring.level, cuts_of(study.scale)
        band = rating_band(panel, fit.options, given.tasks, given.saved, level, at)
        findings += noted("band", band.chosen.notes)
        kept["anchors.mixture.json"] = mixture_file("ratings", given.saved, [band.chosen.mixture])
    if fit.fitted:
        kept[f"{FITTED}.parquet"] = fit.fitted
    if fit.persons:
        own = _own_errors(given, projections)
        scored = score_people(data.people, fit.persons, study.scoring.false_alarm_rate)
        scores = with_errors(
            data.people,
            scored,
            agreed.sem,
            own.components,
            study.scoring,
            study.scale,
            band and band.people,
        )
        found = _reported(study, given, scores, cuts, projections)
        found |= {"person_components": own.components, "projected_csems": own.projected}
        tables = {name: table for name, table in found.items() if table} | tables
        findings += noted("g_study", own.notes)
        rate, fewest = study.scoring.false_alarm_rate, study.report.min_group_size
        phi = projections.as_run.dependability if projections else None
        findings += [
            *review_rating_tables(tables, fit.record, phi, rate, fewest),
            *gate.unused(findings),
        ]
    rescore = compared(study, tables, kept)
    for_raters, said = _rater_pages_wanted(study, panel)
    checks = tuple(gate.decide([*findings, *rescore.checks, *noted("rater_pages", said)]))
    results = RatingResults(
        panel=panel,
        examinees=data.people.rows or 0,
        left_out=data.left_out,
        calibration=fit,
        agreement=agreed,
        gstudy=projections.as_run if projections else None,
        summed=plan.summed,
        cuts=tuple(cuts),
        tables=tables,
        checks=checks,
        mixture=band.chosen.mixture if band else None,
    )
    files = reports(study, results, rescore, for_raters, rules_of(study, given, fit))
    if study.mfrm.export:
        files["facets.txt"] = export_specification(panel, fit.options, study.name)
    return with_checks(with_rescore(rating_outcome(results, files), rescore, kept), checks, gate)


def _cuts(study: RatingStudy, given: Checked, fit: RatingCalibration) -> list[Cut]:
    if not (fit.persons and fit.fair_curve):
        return []
    sums = given.plan.persons
    return locate_cuts(fit.persons, fit.fair_curve, sums, study.scoring.cuts, study.scale)


def _rater_pages_wanted(study: RatingStudy, panel: Panel) -> tuple[bool, list[str]]:
    if panel.rater is None or study.report.raters is False:
        return False, []
    if study.report.raters or panel.ratings.read([panel.rater]).n_unique() <= MOST_RATER_PAGES:
        return True, []
    note = f"With over {MOST_RATER_PAGES} raters, feedback pages need `raters = true` in [report]."
    return False, [note]


def _own_errors(given: Checked, projections: Projections | None) -> OwnErrors:
    if given.plan.scores is None:
        return OwnErrors()
    sizes, settings = projections.sizes if projections else (), given.gstudy
    return own_errors(given.plan, given.data.people, settings.csem, sizes, settings.d_design)


def _reported(
    study: RatingStudy,
    given: Checked,
    scores: Stored,
    cuts: list[Cut],
    projections: Projections | None,
) -> dict[str, Stored | None]:
    """The scores with their norms, and how they stand to the cuts."""
    final, classification = reported(study, scores)
    tables = {"scores": final, "classification": classification}
    if cuts:
        sem = projections.as_run.sem_absolute if projections else None
        tables |= vars(compare_at_cuts(scores, given.plan.persons, cuts, study.scoring.level, sem))
    return tables
