"""The tables about items and forms."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ...psychometrics import marginal_reliability
from ...psychometrics.residuals import mean_squares
from ...schemas.checks import checked
from ...schemas.item_outputs import FORMS, ITEMS
from ..cache import Stored, stage, store
from .forms import STATES, Booklet
from .score import Scorer
from .tally import Table, Tally


@dataclass(frozen=True)
class BookletSums:
    booklet: Booklet
    examinees: int
    tally: Tally
    scorer: Scorer | None = None  # these two are None when the run is held
    fit_sums: Table | None = None


def table_of(rows: list[dict[str, Any]], schema: Any) -> Stored:
    """Rows as a checked table in the schema's columns, with null for what a row lacks."""
    columns = {
        name: pl.Series([row.get(name) for row in rows], dtype=column.dtype.type, strict=False)
        for name, column in schema.columns.items()
    }
    return store(checked(pl.DataFrame(columns).fill_nan(None), schema))


@stage("item statistics")
def item_table(booklets: list[BookletSums]) -> Stored:
    """One row for each form and item."""
    return table_of([row for sums in booklets for row in _item_rows(sums)], ITEMS)


def _item_rows(sums: BookletSums) -> list[dict[str, Any]]:
    booklet, classical = sums.booklet, sums.tally.statistics
    shares = np.array(sums.tally.states) / max(sums.tally.attempted, 1)
    rows = {
        item.id: {
            "form": booklet.form,
            "battery": item.battery,
            "item_id": item.id,
            "subtest": item.subtest,
            "role": item.role,
            "model": item.model if item.measures else None,
            "key": "|".join(item.key) or None,
            "points": item.points,
            **dict(zip(STATES, shares[:, place], strict=True)),
        }
        for place, item in enumerate(booklet.items)
    }
    fit = {} if sums.fit_sums is None else vars(mean_squares(np.array(sums.fit_sums)))
    for place, item in enumerate(booklet.operational):
        rows[item.id] |= {
            "n": int(classical.n[place]),
            "p_value": classical.mean[place] / item.points,
            "r_item_rest": classical.r_item_rest[place],
            **{name: values[place] for name, values in fit.items()},
        }
    return list(rows.values())


@stage("form statistics")
def form_table(booklets: list[BookletSums]) -> Stored:
    """One row for each form and battery."""
    rows = [
        {
            "form": sums.booklet.form,
            "battery": sums.booklet.items[0].battery,
            "examinees": sums.examinees,
            "attempted": sums.tally.attempted,
            "items": len(sums.booklet.operational),
            "alpha": sums.tally.statistics.alpha,
            "marginal_reliability": sums.scorer
            and marginal_reliability(sums.scorer.items, sums.scorer.prior),
        }
        for sums in booklets
    ]
    return table_of(rows, FORMS)
