"""The technical report of an item test."""

from collections.abc import Callable, Sequence

import polars as pl

from ....schemas.errors import counted
from ...audit.findings import Audited
from ...cache import Stored, stage
from ...changes.findings import Changes
from ...documents.document import Fact, Section
from ...documents.formats import number, percent, span, whole
from ...documents.heading import Heading
from ...documents.summaries import collected
from ...items.checks.review import COUNTED
from ...items.results import Results
from .. import audit
from ..technical import technical_page
from . import (
    bank_sections,
    fit_section,
    item_sections,
    methods,
    scale_sections,
    score_sections,
    sems,
)
from .subject import Setup, Subject

# To add a section, add its function here. One that has nothing to show returns no blocks.
SECTIONS: list[Callable[[Subject], Section]] = [
    score_sections.data,
    score_sections.scores,
    score_sections.precision,
    scale_sections.cuts,
    scale_sections.conversion,
    scale_sections.profiles,
    score_sections.flags,
    audit.section,
    item_sections.statistics,
    bank_sections.keys,
    fit_section.section,
    bank_sections.dif,
    bank_sections.linking,
    sems.section,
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
    results, forms = subject.results, subject.forms
    items = subject.items.filter(COUNTED)
    layout = [counted(forms["form"].n_unique(), "form")]
    if subtests := items.select("battery", "subtest").drop_nulls("subtest").unique().height:
        layout.append(counted(subtests, "subtest"))
    if len(results.batteries) > 1:
        layout.append(f"{len(results.batteries)} batteries")
    facts = [
        Fact("Examinees scored", whole(subject.scored), f"of {whole(results.examinees)} read"),
        Fact("Items that count", whole(items["item_id"].n_unique()), ", ".join(layout)),
    ]
    alphas = forms.filter(pl.col("attempted") >= subject.minimum)["alpha"].drop_nulls()
    marginal = forms["marginal_reliability"].drop_nulls()
    if len(alphas):
        detail = f"alpha; {span(marginal)} by the model" if len(marginal) else "alpha"
        facts.append(Fact("Reliability", span(alphas), detail))
    elif len(marginal):
        facts.append(Fact("Reliability", span(marginal), "by the model"))
    if results.tables.scores and subject.scored >= subject.minimum:
        facts += _score_facts(subject, results.tables.scores.scan())
    return facts


def _score_facts(subject: Subject, scores: pl.LazyFrame) -> list[Fact]:
    is_scaled = "scale_score" in scores.collect_schema()
    score, band, places = ("scale_score", "scale", 1) if is_scaled else ("theta", "theta", 2)
    width = pl.col(f"{band}_upper") - pl.col(f"{band}_lower")
    figures = scores.select(
        mean=pl.mean(score),
        sd=pl.std(score),
        half=pl.when(width.is_finite()).then(width / 2).mean(),
        flagged=(pl.col("flags") != "").sum(),
    )
    mean, sd, half, flagged = collected(figures).row(0)
    return [
        Fact(f"Mean {score.replace('_', ' ')}", number(mean, places), f"SD {number(sd, places)}"),
        Fact(
            f"Average {percent(subject.setup.scoring.level, 0)} band",
            f"\N{PLUS-MINUS SIGN}{number(half, places)}",
            "scale points" if is_scaled else "theta units",
        ),
        Fact("Flagged", percent(flagged / subject.scored), counted(flagged, "examinee")),
    ]
