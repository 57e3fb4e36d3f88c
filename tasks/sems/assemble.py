"""Putting the chunks of every form back in the input's order."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from ...schemas.study.shared import ScaleSettings
from ...schemas.tables.items import SCORES, SEMS
from ...schemas.tables.rules import checked
from ...schemas.tables.shared import FLAGS
from ..cache import Stored, stage, store
from ..scoring.scale import scores_table
from ..tables import joined

WINDOW_ROWS = 1_000_000  # held in memory at once
BY_SUBTEST = ("observed_", "expected_")


@dataclass(frozen=True)
class FormResults:
    form: str | None
    chunks: tuple[tuple[Stored, ...], ...]  # each has tables of the same rows; later ones win


@dataclass(frozen=True)
class PersonTables:
    scores: Stored
    sems: Stored
    subtests: Stored | None


@stage("assemble")
def assemble(
    people: Stored, results: list[FormResults], scale: ScaleSettings | None, band: str
) -> PersonTables:
    parts: dict[str, list[Stored]] = {"scores": [], "sems": [], "subtests": []}
    for who, found in _windows(people, results):
        found = found.with_columns(who["person_id"], *_status_and_flags())
        scores = scores_table(who, found, SCORES, scale, band)
        parts["scores"].append(store(scores))
        # Not `select`, which copies each column to line up their chunks.
        sems = pl.DataFrame([found[name] for name in SEMS.columns])
        parts["sems"].append(store(checked(sems, SEMS)))
        by_subtest = pl.DataFrame([own for own in found if own.name.startswith(BY_SUBTEST)])
        if by_subtest.width:
            parts["subtests"].append(store(by_subtest.insert_column(0, who["person_id"])))
    subtests = joined(parts["subtests"]) if parts["subtests"] else None
    return PersonTables(joined(parts["scores"]), joined(parts["sems"]), subtests)


def _status_and_flags() -> list[pl.Expr]:
    status = (
        pl.when(pl.col("theta").is_not_null())
        .then(pl.lit("scored"))
        .when("attempted")
        .then(pl.lit("incomplete"))
        .when(pl.col("attempted").not_())
        .then(pl.lit("not_attempted"))
        .otherwise(pl.lit("not_administered"))
    )
    # Every pattern with a zero or perfect score is the same, so none is unusual.
    raised = [pl.when(pl.col(flag) & ~pl.col("extreme")).then(pl.lit(flag)) for flag in FLAGS]
    return [
        status.alias("status"),
        pl.col("n_attempted").fill_null(0),
        pl.concat_str(raised, separator=";", ignore_nulls=True).alias("flags"),
    ]


def _windows(
    people: Stored, results: list[FormResults]
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Runs of people, each with their results; null for a form that has none."""
    queues = [_Queue(result) for result in results]
    for start in range(0, people.rows or 0, WINDOW_ROWS):
        who = people.scan().slice(start, WINDOW_ROWS).collect()
        if [result.form for result in results] == [None]:
            yield who, queues[0].take(who.height)
            continue
        rows = [(who["form"] == result.form).arg_true().to_numpy() for result in results]
        found = pl.concat(
            [queue.take(len(own)) for queue, own in zip(queues, rows, strict=True)], how="diagonal"
        )
        order = np.full(who.height, found.height)
        order[np.concatenate(rows)] = np.arange(found.height)
        yield who, pl.concat([found, found.clear(1)], rechunk=True)[order]


class _Queue:
    """A form's results, handed out in order and read only as needed."""

    def __init__(self, results: FormResults) -> None:
        self.chunks = (
            pl.DataFrame({column.name: column for table in tables for column in table.read()})
            for tables in results.chunks
        )
        self.waiting = next(self.chunks)

    def take(self, rows: int) -> pl.DataFrame:
        while self.waiting.height < rows:
            self.waiting = self.waiting.vstack(next(self.chunks))
        taken, self.waiting = self.waiting[:rows], self.waiting[rows:]
        return taken
