"""The technical report of a rated assessment."""

from collections.abc import Callable, Sequence

import polars as pl

from ....schemas.errors import counted
from ...cache import Stored, stage
from ...formats import number, percent, whole
from ...release.changes.findings import Changes
from ...release.result import RatingResults
from ..audit import Audited
from ..documents.document import Fact, Heading, Section
from ..sections import describe_audit
from ..technical import technical_page
from .facets import describe_categories, describe_measures, describe_residuals
from .reliability import COEFFICIENT_NAMES, describe_agreement, describe_gstudy
from .scores import (
    describe_cuts,
    describe_data,
    describe_methods,
    describe_personal_sems,
    describe_scores,
)
from .subject import RatingReport, RatingSetup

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


@stage("report")
def technical_report(
    heading: Heading,
    results: RatingResults,
    setup: RatingSetup,
    changes: Changes | None = None,
    audits: Sequence[Audited] = (),
) -> Stored:
    subject = RatingReport(setup, audits, results)
    sections, facts = [section(subject) for section in SECTIONS], _facts(subject)
    return technical_page(heading, subject, changes, sections, facts, results.checks)


def _facts(subject: RatingReport) -> list[Fact]:
    results, scored, panel = subject.results, subject.scored, subject.results.panel
    by = ""
    if panel.rater:
        by = f"by {counted(panel.ratings.read([panel.rater]).n_unique(), 'rater')}"
    facts = [
        Fact("Examinees scored", whole(scored.height), f"of {whole(results.examinees)} read"),
        Fact("Ratings", whole(panel.ratings.rows), by),
    ]
    if (agreed := results.agreement).sem is not None:
        name = COEFFICIENT_NAMES.get(agreed.reliability or "", agreed.reliability)
        facts.append(Fact("Rater agreement", number(agreed.value), str(name)))
    if subject.can_summarise and (separation := subject.table("separation")) is not None:
        facts.append(
            Fact("Rasch reliability", number(separation["reliability"][0]), "separation R")
        )
    if study := results.gstudy:
        facts.append(Fact("Dependability", number(study.dependability), "G theory's Phi"))
    if subject.can_summarise:
        scale = subject.setup.scale
        half = (pl.col("theta_upper") - pl.col("theta_lower")) / 2 * (scale.slope if scale else 1)
        width = scored.select(half.filter(half.is_finite()).mean()).item()
        facts.append(
            Fact(
                f"Average {percent(subject.setup.scoring.level, 0)} band",
                f"\N{PLUS-MINUS SIGN}{number(width, max(subject.ruler.decimals, 1))}",
                "scale points" if scale else "measure units",
            )
        )
    return facts
