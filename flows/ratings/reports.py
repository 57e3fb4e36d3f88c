"""The reports of a rated assessment."""

from ...schemas.study import RatingStudy
from ...tasks.cache import Stored
from ...tasks.groups import Naming
from ...tasks.release.result import RatingResults
from ...tasks.reports.audit import Rules, compact_rating_audit
from ...tasks.reports.documents.document import Heading
from ...tasks.reports.ratings.examinee_tables import with_examinee_tables
from ...tasks.reports.ratings.listing import RatedParts, rating_listing
from ...tasks.reports.ratings.rater_pages import RaterTables, rater_pages
from ...tasks.reports.ratings.subject import RatingSetup, ruler_of
from ...tasks.reports.ratings.technical import technical_report
from ..steps.examinee_reports import examinee_reports
from ..steps.rescoring import Rescore


def reports(
    study: RatingStudy, results: RatingResults, rescore: Rescore, for_raters: bool, rules: Rules
) -> dict[str, Stored]:
    """Each report's file, by its path in the run's folder. A held run has report.html alone."""
    settings, tables, panel = study.report, results.tables, results.panel
    heading, setup, files = Heading.of(study.name, settings), RatingSetup.of(study), {}
    audits = compact_rating_audit(rules) if "scores" in tables else []
    report = technical_report.submit(heading, results, setup, rescore.changes, audits)
    record = results.calibration.record
    if "scores" in tables and (settings.roster or settings.students):
        ruler, parts = ruler_of(record, study.scale, study.scoring.level), None
        if settings.students and "parts" in tables:
            parts = RatedParts(tables["parts"], tables["thresholds"], panel.rater)
        naming, is_personal = Naming.of(settings, study.ratings.keep), study.scoring.band != "model"
        listing = rating_listing(tables["scores"], parts, naming, ruler, is_personal)
        files = examinee_reports(listing, ruler, study.name, settings, rescore)
    if roster := files.get("roster.html"):
        files["roster.html"] = with_examinee_tables(roster, heading, results, setup)
    if "scores" in tables and for_raters:
        found = tables["elements"], tables.get("rater_pairs"), tables.get("bias")
        files |= rater_pages(heading, RaterTables(panel, record, *found, study.agreement.adjacent))
    return {"report.html": report.result(), **files}
