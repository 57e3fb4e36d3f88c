"""The tables of examinees that every technical report has. None names one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from ...schemas.errors import counted
from ...schemas.study.reporting import ReportSettings
from ..cache import Stored
from ..documents.document import Block, Cell, Column, Table, Text
from ..documents.formats import HIDDEN, number, percent, whole, words
from ..documents.summaries import collected, tally
from ..documents.suppression import (
    GROUPS_SHOWN,
    groups_to_pool,
    hidden_in_line,
    hidden_under_total,
    why_hidden,
)
from ..examinees.listing import group_key, group_name


def too_few(examinees: int, minimum: int) -> Text:
    return Text(
        f"With {counted(examinees, 'examinee')}, fewer than the minimum group size of {minimum}, "
        "a summary would give away individual results. They are in the roster and the tables."
    )


def accounting(scores: Stored | None, read: int, meanings: Mapping[str, str]) -> Block:
    """How the Data section opens."""
    if scores is None:
        return Text(f"{counted(read, 'examinee')} read. None is scored.")
    return _statuses(scores.scan(), meanings)


def _statuses(scores: pl.LazyFrame, meanings: Mapping[str, str]) -> Table:
    """Rows read, by their `status`. `meanings` says what each status stands for."""
    counts = dict(tally(scores, "status").rows())
    total = sum(counts.values())
    rows = [
        [words(status), meanings.get(status, ""), whole(n), percent(n / total)]
        for status, n in sorted(counts.items(), key=lambda entry: entry[0] != "scored")
    ]
    rows.append(["All", "Every examinee read", whole(total), percent(1)])
    headings = ["Status", "Meaning", "Examinees", "Share"]
    return Table("What became of each examinee", headings, rows, text_columns=(0, 1))


@dataclass(frozen=True)
class Grouping:
    by: tuple[str, ...]
    minimum: int

    @classmethod
    def of(cls, settings: ReportSettings) -> Self:
        return cls(settings.group_by, settings.min_group_size)


def group_table(
    scores: pl.LazyFrame, grouping: Grouping, score: str, label: str, levels: Sequence[str] = ()
) -> Table:
    """Mean and SD of the column `score`, and the count at each `level`, overall and by group."""
    value, minimum = pl.col(score).cast(pl.Float64), grouping.minimum
    sums = [pl.len().cast(pl.Float64).alias("n"), value.sum().alias("sum")]
    sums += [(value**2).sum().alias("squares")]
    sums += [(pl.col("level") == name).sum().alias(str(n)) for n, name in enumerate(levels)]
    read = [group_key(scores, grouping.by).alias("group"), score, *(["level"] if levels else [])]
    scored = scores.select(read).filter(value.is_not_null())
    groups = collected(scored.group_by("group").agg(sums)).sort("group")
    names = np.array([group_name(key) for key in groups["group"].to_list()], dtype=object)
    table = groups.drop("group").to_numpy()

    pooled = groups_to_pool(table[:, 0], minimum, GROUPS_SHOWN, interest=table[:, 0])
    names, rows = [*names[~pooled]], table[~pooled]
    if pooled.any():
        names.append(f"{counted(int(pooled.sum()), 'smaller group')}, pooled")
        rows = np.vstack([rows, table[pooled].sum(axis=0)])
    total = table.sum(axis=0)
    cells = [_group_row("All examinees", total, hidden_in_line(total[3:], minimum), minimum)]
    if len(rows) > 1:
        hidden = hidden_under_total(rows[:, 3:].astype(int), total[3:], minimum)
        cells += [_group_row(*each, minimum) for each in zip(names, rows, hidden, strict=True)]
    note = ""
    if pooled.any() or any(HIDDEN in row for row in cells):
        note = f"{why_hidden(minimum)} Groups under {minimum} are pooled, with another if need be."
    headings = [" / ".join(map(words, grouping.by)) or "Group", "Scored", "Mean", "SD", *levels]
    title = f"{label} by {' and '.join(grouping.by)}" if grouping.by else label
    return Table(title, headings, cells, note)


def _group_row(name: str, sums: np.ndarray, hidden: np.ndarray, minimum: int) -> list[Cell]:
    n, total, squares, *counts = sums
    if n < minimum:
        return [name, *[HIDDEN] * len(sums)]
    sd = np.sqrt(max(squares - total**2 / n, 0) / (n - 1)) if n > 1 else None
    at_levels = [
        HIDDEN if hide else f"{whole(count)} ({percent(count / n, 0)})"
        for count, hide in zip(counts, hidden, strict=True)
    ]
    return [name, whole(n), number(total / n), number(sd), *at_levels]


def accuracy_table(title: str, classification: pl.DataFrame, note: str, *first: Column) -> Table:
    """The run's `classification` table, after the columns `first`."""
    table = classification.with_columns(
        pl.col("level").fill_null("All levels"), pl.col("error").str.to_titlecase()
    )
    shares = ("accuracy", "false_positive", "false_negative", "consistency")
    columns = [
        *first,
        Column("error", "Errors used"),
        Column("level", "Cut"),
        *(Column(key, words(key), percent) for key in shares),
        Column("kappa", "Kappa", number),
    ]
    return Table.of(title, table.to_dicts(), columns, note)
