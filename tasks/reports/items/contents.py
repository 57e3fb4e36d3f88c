"""The sections and headline figures of an item test's technical report."""

from collections.abc import Callable

import polars as pl

from ....schemas.errors import counted
from ...formats import span, whole
from ...release.review import COUNTED
from ..documents.document import Fact, Section
from ..sections import describe_audit, state_count, state_scores
from .bank import describe_dif, describe_keys, describe_linking, describe_methods
from .items import describe_fit, describe_items
from .report import ItemReport
from .scores import (
    describe_conversion,
    describe_cuts,
    describe_data,
    describe_flags,
    describe_precision,
    describe_profiles,
    describe_scores,
)
from .sems import compare_sems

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
    compare_sems,
    describe_methods,
]


def list_facts(report: ItemReport) -> list[Fact]:
    """The figures at the head of the report."""
    result, forms = report.result, report.forms
    items = report.items.filter(COUNTED)
    layout = [counted(forms["form"].n_unique(), "form")]
    if subtests := items.select("battery", "subtest").drop_nulls("subtest").unique().height:
        layout.append(counted(subtests, "subtest"))
    if len(result.batteries) > 1:
        layout.append(f"{len(result.batteries)} batteries")
    facts = [
        state_count(report),
        Fact("Items that count", whole(items["item_id"].n_unique()), ", ".join(layout)),
    ]
    alphas = forms.filter(pl.col("attempted") >= report.minimum)["alpha"].drop_nulls()
    marginal = forms["marginal_reliability"].drop_nulls()
    if len(alphas):
        detail = f"alpha; {span(marginal)} by the model" if len(marginal) else "alpha"
        facts.append(Fact("Reliability", span(alphas), detail))
    elif len(marginal):
        facts.append(Fact("Reliability", span(marginal), "by the model"))
    return facts + state_scores(report, report.setup.scoring.level, "theta")
