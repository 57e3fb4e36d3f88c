"""The technical report of an item test."""

from collections.abc import Callable, Sequence

import polars as pl

from ....schemas.errors import counted
from ...cache import Stored, stage
from ...formats import number, percent, span, whole
from ...release.changes.findings import Changes
from ...release.result import ItemResults
from ...release.review import COUNTED
from ...tables import collect_streaming
from ..audit import Audited
from ..documents.document import Fact, Heading, Section
from ..sections import describe_audit
from ..technical import technical_page
from . import sems
from .bank import describe_dif, describe_keys, describe_linking, describe_methods
from .items import describe_fit, describe_items
from .scores import (
    describe_conversion,
    describe_cuts,
    describe_data,
    describe_flags,
    describe_precision,
    describe_profiles,
    describe_scores,
)
from .subject import ItemReport, ItemSetup

# To add a section, add its function here. One that has nothing to show returns no blocks.
SECTIONS: list[Callable[[ItemReport], Section]] = [
    describe_data,
    describe_scores,
    describe_precision,
    describe_cuts,
    describe_conversion,
    describe_profiles,
    describe_flags,
    describe_audit,
    describe_items,
    describe_keys,
    describe_fit,
    describe_dif,
    describe_linking,
    sems.compare_sems,
    describe_methods,
]


@stage("report")
def technical_report(
    heading: Heading,
    results: ItemResults,
    setup: ItemSetup,
    changes: Changes | None = None,
    audits: Sequence[Audited] = (),
) -> Stored:
    subject = ItemReport(setup, audits, results)
    sections, facts = [section(subject) for section in SECTIONS], _facts(subject)
    return technical_page(heading, subject, changes, sections, facts, results.checks)


def _facts(subject: ItemReport) -> list[Fact]:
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


def _score_facts(subject: ItemReport, scores: pl.LazyFrame) -> list[Fact]:
    is_scaled = "scale_score" in scores.collect_schema()
    score, band, places = ("scale_score", "scale", 1) if is_scaled else ("theta", "theta", 2)
    width = pl.col(f"{band}_upper") - pl.col(f"{band}_lower")
    figures = scores.select(
        mean=pl.mean(score),
        sd=pl.std(score),
        half=pl.when(width.is_finite()).then(width / 2).mean(),
        flagged=(pl.col("flags") != "").sum(),
    )
    mean, sd, half, flagged = collect_streaming(figures).row(0)
    return [
        Fact(f"Mean {score.replace('_', ' ')}", number(mean, places), f"SD {number(sd, places)}"),
        Fact(
            f"Average {percent(subject.setup.scoring.level, 0)} band",
            f"\N{PLUS-MINUS SIGN}{number(half, places)}",
            "scale points" if is_scaled else "theta units",
        ),
        Fact("Flagged", percent(flagged / subject.scored), counted(flagged, "examinee")),
    ]
