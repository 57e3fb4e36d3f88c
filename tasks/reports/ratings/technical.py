"""The technical report of a rated assessment."""

from collections.abc import Callable, Sequence

import polars as pl

from ....schemas.errors import counted
from ...audit.findings import Audited
from ...cache import Stored, stage, store_bytes
from ...changes.findings import Changes
from ...changes.section import section as what_changed
from ...ratings.results import Results
from .. import audit
from ..document import Fact, Section, Terms, page
from ..formats import number, percent, whole
from ..heading import Heading
from ..sections import provenance, summary
from . import agreement_section, facets_sections, gtheory_section, score_sections
from .subject import Setup, Subject


def _methods(subject: Subject) -> Section:
    record, setup, facets = subject.record, subject.setup, subject.results.panel.facets
    scales = (
        f"Partial credit by {record.partial_credit}" if record.partial_credit else "Rating scale"
    )
    parts = facets if setup.scoring.parts is None else setup.scoring.parts
    error = "the model's standard error"
    if setup.scoring.band == "personal":
        error += (
            ", multiplied by PSEM / model SEM where that is above 1. PSEM is the largest of the "
            f"personal SEMs over single ratings{''.join(f', over {facet}' for facet in parts)}"
        )
    band = f"the measure plus and minus a normal quantile times {error}"
    if setup.scoring.band == "calibrated":
        band = (
            "the calibrated band, which is scoreband's own method and not a published one. It is a "
            "posterior interval that allows for variation between tasks and raters and for erratic "
            "ratings, widened where needed to hold the reported measure"
        )
    terms = {
        "Rasch model": f"{scales}, with the facets {', '.join(facets)}. Joint maximum likelihood "
        "without bias correction. Each SE takes the other measures as known.",
        "Units": f"Measure = {record.origin:g} + {record.units:g} \N{MULTIPLICATION SIGN} logit.",
        "Band": f"{percent(setup.scoring.level, 0)}: {band}. "
        "The band of a lowest or highest possible score is open on its outer side.",
        "General SEM": "The SD times the root of one minus the reliability.",
        "G-theory CSEM": f"From each examinee's own variance components, by {setup.csem.upper()}. "
        "At a cut, a CSEM of 0 gives way to the study's absolute SEM.",
        "Cuts": "The fair average carries a cut between measures and mean ratings.",
        "Missing ratings": "Left out, and never counted as low.",
        "Privacy": f"No examinee is named. Summaries of fewer than {subject.minimum} are hidden.",
        "Sources": "Huebner and Skar (2021), Practical Assessment, Research & Evaluation 26(14); "
        "Lohman and Al-Mahrazi, Personal Standard Errors of Measurement.",
    }
    return Section("Methods", [Terms(terms)] * (not subject.results.holds))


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
    lambda subject: audit.section(subject.audits, subject.mixtures, subject.setup.scoring.band),
    _methods,
    lambda subject: provenance(subject.results.tables),
]


@stage("report")
def technical_report(
    heading: Heading,
    results: Results,
    setup: Setup,
    changes: Changes | None = None,
    audits: Sequence[Audited] = (),
) -> Stored:
    subject = Subject(results, setup, audits)
    sections = [what_changed(changes, subject.minimum), *(section(subject) for section in SECTIONS)]
    whole_report = summary(_facts(subject), results.holds, results.notes, sections)
    return store_bytes(page(heading, "Technical report", whole_report), ".html")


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
