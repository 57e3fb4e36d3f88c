"""The reports of an item test."""

from ...schemas.study import ItemStudy
from ...tasks.cache import Stored
from ...tasks.groups import Naming
from ...tasks.release.result import ItemResults
from ...tasks.reports.audit import compact_item_audit
from ...tasks.reports.documents.document import Heading
from ...tasks.reports.items.listing import ListingTables, item_listing
from ...tasks.reports.items.subject import ItemSetup
from ...tasks.reports.items.technical import technical_report
from ...tasks.reports.listing import Ruler
from ..steps.examinee_reports import examinee_reports
from ..steps.rescoring import Rescore


def reports(study: ItemStudy, results: ItemResults, rescore: Rescore) -> dict[str, Stored]:
    """Each report's file, by its path in the run's folder. A held run names no examinee."""
    settings, files = study.report, {}
    audits = [
        compact_item_audit.labelled(battery=each.name)(each.commonest, study.scoring.level)
        for each in results.batteries
        if each.commonest
    ]
    report = technical_report.submit(
        Heading.of(study.name, settings), results, ItemSetup.of(study), rescore.changes, audits
    )
    if results.tables.scores and (settings.roster or settings.students):
        naming = Naming.of(settings, study.responses.carried)
        ruler = Ruler.of(study.scale, study.scoring.level)
        sources = ListingTables.of(
            results, study.composite.weights, with_subtests=settings.students
        )
        listing = item_listing(sources, naming, ruler, study.scoring.band != "model")
        files = examinee_reports(listing, ruler, study.name, settings, rescore)
    return {"report.html": report.result(), **files}
