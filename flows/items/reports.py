"""The reports of an item test."""

from ...schemas.study import ItemStudy
from ...tasks.audit.items import compact_item_audit
from ...tasks.cache import Stored
from ...tasks.documents.heading import Heading
from ...tasks.examinees.listing import Naming, Ruler
from ...tasks.items.results import Results
from ...tasks.reports.items.listing import Sources, item_listing
from ...tasks.reports.items.subject import Setup
from ...tasks.reports.items.technical import technical_report
from ..steps.examinee_reports import examinee_reports
from ..steps.rescoring import Rescore


def reports(study: ItemStudy, results: Results, rescore: Rescore) -> dict[str, Stored]:
    """Each report's file, by its path in the run's folder. A held run names no examinee."""
    settings, files = study.report, {}
    audits = [
        compact_item_audit.labelled(battery=each.name)(each.commonest, study.scoring.level)
        for each in results.batteries
        if each.commonest
    ]
    report = technical_report.submit(
        Heading.of(study.name, settings), results, Setup.of(study), rescore.changes, audits
    )
    if results.tables.scores and (settings.roster or settings.students):
        naming = Naming.of(settings, study.responses.carried)
        ruler = Ruler.of(study.scale, study.scoring.level)
        sources = Sources.of(results, study.composite.weights, with_subtests=settings.students)
        listing = item_listing(sources, naming, ruler, study.scoring.band != "model")
        files = examinee_reports(listing, ruler, study.name, settings, rescore)
    return {"report.html": report.result(), **files}
