"""Findings on an item test's tables that hold nothing but need attention."""

from collections.abc import Iterator

import polars as pl

from ....schemas.errors import counted, listed
from ...cache import Stored, stage
from ...documents.formats import percent
from ...release.checks import Check
from ...release.review import review_classification, review_flags, review_unscored
from ..results import Tables

LOW_RELIABILITY = 0.8
WEAK_CORRELATION = 0.1
MEAN_SQUARES = (0.7, 1.3)
MUCH_MISSING = 0.1
S_X2_P, S_X2_RMSD = 0.001, 0.05
JUDGED_FROM = 100  # examinees; with fewer, these limits are crossed by chance
COUNTED = pl.col("role").is_in(["operational", "anchor"])
# In a large cohort every item is significant, so the size of the misfit counts too.
POOR_FIT = (pl.col("s_x2_p") < S_X2_P) & (pl.col("s_x2_rmsd") > S_X2_RMSD)
FLAGS = {
    "variable_subtests": "Subtest scores are unusually uneven",
    "misfit": "The pattern of answers is unlikely under the model (lz*)",
}


def pool_forms(items: pl.DataFrame) -> pl.DataFrame:
    """From the `items` table, a row for each item: its statistics over all its examinees."""
    n = pl.col("n").fill_null(0)
    means = [
        ((pl.col(name) * n).sum() / n.filter(pl.col(name).is_not_null()).sum()).fill_nan(None)
        for name in ("p_value", "r_item_rest", "infit", "outfit", "omitted", "not_reached")
    ]
    alike = pl.col("subtest", "role", "model", "key").drop_nulls().unique(maintain_order=True)
    return items.group_by("battery", "item_id", maintain_order=True).agg(
        alike.str.join(", "), *means, pl.sum("n").replace(0, None), counts=COUNTED.any()
    )


@stage("review")
def review_tables(
    tables: Tables, by_battery: list[tuple[str | None, Stored]], flag_rate: float, fewest: int
) -> list[Check]:
    """`by_battery` has each one's scores. Figures on under `fewest` examinees are not shown."""
    if not (tables.scores and tables.forms and tables.items):
        return []
    checks = [*review_unscored(tables.scores), *_reliability(tables.forms.read(), fewest)]
    checks += review_classification(tables.classification, fewest)
    for battery, scores in by_battery:
        checks += review_flags(scores, FLAGS, flag_rate, fewest, battery)
    return [*checks, *_items(tables.items.read(), fewest)]


def _reliability(forms: pl.DataFrame, fewest: int) -> Iterator[Check]:
    alpha = pl.when(pl.col("attempted") >= fewest).then("alpha")
    for name, value in (("Alpha", alpha), ("Marginal reliability", pl.col("marginal_reliability"))):
        if low := forms.filter(value < LOW_RELIABILITY).height:
            where = f" on {low} of {forms.height} tests" if forms.height > 1 else ""
            finding = f"{name} is below {LOW_RELIABILITY}{where}."
            yield Check("reliability", name.split()[0].lower(), "noted", finding)


def _items(items: pl.DataFrame, fewest: int) -> Iterator[Check]:
    judged = pool_forms(items).filter("counts", pl.col("n") >= JUDGED_FROM)
    blank, erratic = pl.col("omitted") + pl.col("not_reached"), pl.max_horizontal("infit", "outfit")
    found = {
        ("correlation", f"an item-rest correlation below {WEAK_CORRELATION}"): judged.filter(
            pl.col("r_item_rest") < WEAK_CORRELATION
        ),
        ("blanks", f"over {percent(MUCH_MISSING, 0)} omitted or not reached"): judged.filter(
            blank > MUCH_MISSING
        ),
        ("mean square", f"a mean square above {MEAN_SQUARES[1]}"): judged.filter(
            erratic > MEAN_SQUARES[1]
        ),
        ("S-X2", "a poor fit by S-X2"): items.filter(COUNTED, POOR_FIT, pl.col("n") >= fewest),
    }
    for (subject, what), own in found.items():
        if len(ids := own["item_id"].unique(maintain_order=True)):
            finding = f"{counted(len(ids), 'item')} with {what}: {listed(ids)}."
            yield Check("item_statistics", subject, "noted", finding)
