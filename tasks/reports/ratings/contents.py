"""The sections and headline figures of a rated assessment's technical report."""

from collections.abc import Callable

from ....schemas.errors import counted
from ...cache.store import count_rows
from ...formats import number, whole
from ...tables import read_columns
from ..documents.document import Fact, Section
from ..sections import describe_audit, state_count, state_scores
from .facets import describe_categories, describe_measures, describe_residuals
from .reliability import COEFFICIENT_NAMES, describe_agreement, describe_gstudy
from .report import RatingReport
from .scores import (
    describe_cuts,
    describe_data,
    describe_methods,
    describe_personal_sems,
    describe_scores,
)

# To add a section, add its function here. One that has nothing to show returns no blocks.
SECTIONS: list[Callable[[RatingReport], Section]] = [
    describe_data,
    describe_scores,
    describe_cuts,
    describe_agreement,
    describe_measures,
    describe_categories,
    describe_residuals,
    describe_gstudy,
    describe_personal_sems,
    describe_audit,
    describe_methods,
]


def list_facts(report: RatingReport) -> list[Fact]:
    """The figures at the head of the report."""
    details, panel = report.details, report.details.panel
    by = ""
    if panel.rater:
        by = f"by {counted(read_columns(panel.ratings, [panel.rater]).n_unique(), 'rater')}"
    facts = [
        state_count(report),
        Fact("Ratings", whole(count_rows(panel.ratings)), by),
    ]
    if (agreement := details.agreement).sem is not None:
        name = COEFFICIENT_NAMES.get(agreement.reliability or "", agreement.reliability)
        facts.append(Fact("Rater agreement", number(agreement.value), str(name)))
    if report.can_summarise and (separation := report.table("separation")) is not None:
        facts.append(
            Fact("Rasch reliability", number(separation["reliability"][0]), "separation R")
        )
    if gstudy := details.gstudy:
        facts.append(Fact("Dependability", number(gstudy.dependability), "G theory's Phi"))
    return facts + state_scores(report, report.setup.scoring.level, "measure")
