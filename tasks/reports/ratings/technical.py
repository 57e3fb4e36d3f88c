"""The technical report of a rated assessment."""

from collections.abc import Callable, Sequence

import polars as pl

from ....schemas.errors import counted
from ...audit.findings import Audited
from ...cache import Stored, stage
from ...changes.findings import Changes
from ...documents.document import Fact, Section
from ...documents.formats import number, percent, whole
from ...documents.heading import Heading
from ...ratings.results import Results
from .. import audit
from ..technical import technical_page
from . import agreement_section, facets_sections, gtheory_section, methods, score_sections
from .subject import Setup, Subject

# To add a section, add its function here. One that has nothing to show returns no blocks.
SECTIONS: list[Callable[[Subject], Section]] = [
    score_sections.data,
    score_sections.scores,
    score_sections.cuts,
    agreement_section.section,
    facets_sections.measures,
    facets_sections.categories,
    facets_sections.residuals,
    gtheory_section.section,
    score_sections.personal,
    audit.section,
    methods.section,
]


@stage("report")
def technical_report(
    heading: Heading,
    results: Results,
    setup: Setup,
    changes: Changes | None = None,
    audits: Sequence[Audited] = (),
) -> Stored:
    subject = Subject(setup, audits, results)
    sections, facts = [section(subject) for section in SECTIONS], _facts(subject)
    return technical_page(heading, subject, changes, sections, facts, results.checks)


def _facts(subject: Subject) -> list[Fact]:
    results, scored, panel = subject.results, subject.scored, subject.results.panel
    by = ""
    if panel.rater:
        by = f"by {counted(panel.ratings.read([panel.rater]).n_unique(), 'rater')}"
    facts = [
        Fact("Examinees scored", whole(scored.height), f"of {whole(results.examinees)} read"),
        Fact("Ratings", whole(panel.ratings.rows), by),
    ]
    if (agreed := results.agreement).sem is not None:
        name = agreement_section.NAMES.get(agreed.reliability or "", agreed.reliability)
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
