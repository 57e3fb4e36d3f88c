"""The reports of an item test."""

from ...schemas.study import ItemStudy
from ...tasks.cache import Stored
from ...tasks.items.results import Results
from ...tasks.reports.heading import Heading
from ...tasks.reports.items.subject import Setup
from ...tasks.reports.items.technical import technical_report


def reports(study: ItemStudy, results: Results) -> dict[str, Stored]:
    """Each report's file, by its path in the run's folder."""
    heading = Heading.of(study.name, study.report)
    return {"report.html": technical_report(heading, results, Setup.of(study))}
