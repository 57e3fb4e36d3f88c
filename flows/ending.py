"""What follows the scores in every kind of study: norms, comparison, the decision and reports."""

import polars as pl

from ..schemas.checks import Check, noted
from ..schemas.study import ItemStudy, Study
from ..tasks.cache.store import StoredFile
from ..tasks.cache.task import unmapped
from ..tasks.groups import Naming
from ..tasks.release.changes.findings import count_changes, summarise_changes
from ..tasks.release.gate import decide_release, describe_release, summarise_checks, word_checks
from ..tasks.release.history import History, Rescore, find_changes, hold_harmless
from ..tasks.release.publish import Publication
from ..tasks.release.result import Result, describe_for_manifest, summarise_result
from ..tasks.release.review import review_result
from ..tasks.release.runs import Output, Run
from ..tasks.reports.audit import AuditRules, audit_items_briefly, audit_ratings_briefly
from ..tasks.reports.documents.document import Heading
from ..tasks.reports.items.listing import ItemParts
from ..tasks.reports.items.report import ItemSetup
from ..tasks.reports.listing import Ruler, list_examinees, split_into_groups
from ..tasks.reports.ratings.examinee_tables import add_examinee_tables
from ..tasks.reports.ratings.listing import RatedParts
from ..tasks.reports.ratings.rater_pages import RaterTables, write_rater_pages
from ..tasks.reports.ratings.report import RatingSetup, build_ruler
from ..tasks.reports.roster import word_earlier_results, write_roster
from ..tasks.reports.student_pdf import Style, check_fonts, write_student_pages
from ..tasks.reports.technical import write_report
from ..tasks.scoring.reported import add_norms, classify_scores
from ..tasks.scoring.scale import find_cut_thetas
from ..tasks.tables import read_columns

MOST_RATER_PAGES = 500


def finish_scores(
    study: Study,
    scores: pl.LazyFrame,
    norms: pl.LazyFrame | None,
    history: History,
    battery: str | None = None,
) -> dict[str, pl.LazyFrame]:
    """`scores` held harmless and with their norms, and the `classification` of their levels.

    Each battery comes here, and then their composite. Every table that it returns is published.
    """
    tables = {"scores": scores}
    if study.scale and find_cut_thetas(study.scale):
        tables["classification"] = classify_scores(scores, battery, study.scale)
    if study.scale and history.hold_harmless:
        scores = hold_harmless(scores, battery, history.hold_harmless, study.scale)
    if study.norms.table or study.norms.local:
        scores = add_norms(scores, battery, norms, study.norms.local, study.norms.by)
    return tables | {"scores": scores}


def conclude(
    study: Study,
    result: Result,
    findings: list[list[Check]],
    record: dict[str, Output],
    history: History,
    rules: AuditRules | None = None,
) -> Publication:
    """Review the result, compare it with the run before, decide the release, and report.

    `record` has the further files that the run keeps, and `rules` are for the audit of ratings.
    """
    is_scored = result.scores is not None
    if is_scored:
        findings = [*findings, review_result(result, study.report.min_group_size)]
    outputs = {f"{name}.parquet": table for name, table in result.tables.items()} | record
    rescore = find_changes(Run.under_way(study, outputs), history.released, history.compare_with)
    findings = [*findings, noted("changes", rescore.notes), _plan_rater_pages(study, result)[1]]
    decision = decide_release(findings, history.gate, is_complete=is_scored)
    reports = write_reports(study, result, decision.checks, rescore, rules)

    checks, changes, same = decision.checks, rescore.changes, rescore.same_results_as
    manifest = describe_for_manifest(result) | {
        "changes": changes and count_changes(changes),
        "same_results_as": same,
        "release": describe_release(checks, history.gate.reason),
    }
    summary = summarise_result(result, manifest["examinees"])
    summary += [f"The results are the same as those of run {same}"] if same else []
    summary += [summarise_changes(changes)] if changes else []
    changed = {} if rescore.table is None else {"changes": rescore.table}
    return Publication(
        tables=result.tables | changed | {"checks": decision.table},
        files=record | reports,
        holds=word_checks(checks, "held"),
        notes=word_checks(checks, "accepted", "noted"),
        summary=[*summary, summarise_checks(checks)],
        manifest=manifest,
    )


def write_reports(
    study: Study, result: Result, checks: list[Check], rescore: Rescore, rules: AuditRules | None
) -> dict[str, StoredFile]:
    """Each report's file, by its path in the run's folder. A held run has report.html alone."""
    setup = ItemSetup.of(study) if isinstance(study, ItemStudy) else RatingSetup.of(study)
    scorers = [battery.commonest_scorer for battery in result.batteries if battery.commonest_scorer]
    audits = [audit_items_briefly(scorer, study.scoring.level) for scorer in scorers]
    audits += audit_ratings_briefly(rules) if rules and result.scores is not None else []
    report = write_report.submit(
        result.scores,
        result.tables.get("bank"),
        checks=checks,
        result=result,
        setup=setup,
        changes=rescore.changes,
        audits=audits,
    )
    files = {}
    if result.scores is not None and (study.report.roster or study.report.students):
        files = _write_examinee_reports(study, result, result.scores, rescore)
    if isinstance(setup, RatingSetup) and result.scores is not None:
        if "roster.html" in files:
            files["roster.html"] = add_examinee_tables(files["roster.html"], result, setup)
        if _plan_rater_pages(study, result)[0]:
            files |= write_rater_pages(setup.heading, RaterTables.of(result, setup.adjacent))
    return {"report.html": report.result(), **files}


def _write_examinee_reports(
    study: Study, result: Result, scores: pl.LazyFrame, rescore: Rescore
) -> dict[str, StoredFile]:
    """The rosters and student pages, by path."""
    settings, level = study.report, study.scoring.level  # the band's confidence
    by, heading, style = (
        settings.group_by,
        Heading.of(study.name, settings),
        Style.of(study.name, settings),
    )
    if isinstance(study, ItemStudy):
        kept, ruler = study.responses.carried, Ruler.of(study.scale, level)
        parts = ItemParts.of(result, study.composite.weights, settings.students)
    else:
        assert result.ratings is not None
        kept, ruler = (
            study.ratings.keep,
            build_ruler(result.ratings.calibration.record, study.scale, level),
        )
        shown = result.tables.get("parts") if settings.students else None
        parts = RatedParts(shown, result.tables["thresholds"], result.ratings.panel.rater)
    naming = Naming.of(settings, kept)
    listing = list_examinees(scores, parts, naming, ruler, study.scoring.band, settings.students)
    if settings.students:
        check_fonts(listing, style)
    by_group = settings.roster == "by_group"
    groups = split_into_groups(listing, by) if settings.students or by_group else []

    listings = {"roster": listing} if settings.roster else {}
    listings |= {f"rosters/{group.stem}": group.rows for group in groups if by_group}
    earlier: list[pl.LazyFrame | None] = [None] * len(listings)
    if listings and rescore.table is not None and rescore.changes and rescore.changes.effects:
        score = rescore.changes.effects.score
        earlier = word_earlier_results(rescore.table, score, ruler, [*listings.values()][1:])
    rosters = write_roster.map([*listings.values()], unmapped(by), heading, ruler, earlier)
    pages = {f"students/{group.stem}.pdf": group.rows for group in groups if settings.students}
    files = dict(
        zip(pages, write_student_pages.map([*pages.values()], ruler, style).result(), strict=True)
    )
    for stem, made in zip(listings, rosters.result(), strict=True):
        files |= {f"{stem}.html": made.html, f"{stem}.xlsx": made.xlsx}
    return files


def _plan_rater_pages(study: Study, result: Result) -> tuple[bool, list[Check]]:
    """Whether raters get pages, with a note if they are too many to get them unasked."""
    if isinstance(study, ItemStudy) or result.ratings is None or study.report.raters is False:
        return False, []
    if (rater := result.ratings.panel.rater) is None:
        return False, []
    raters = read_columns(result.ratings.panel.ratings, [rater]).n_unique()
    if study.report.raters or raters <= MOST_RATER_PAGES:
        return True, []
    note = f"With over {MOST_RATER_PAGES} raters, feedback pages need `raters = true` in [report]."
    return False, noted("rater_pages", [note])
