"""The scores table of either kind of study, and an item test's chunks put back in order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandera.polars as pa
import polars as pl

from ...schemas.study.shared import ScaleSettings
from ...schemas.tables.items import SCORES, SEMS
from ...schemas.tables.rules import check_table
from ...schemas.tables.shared import FLAGS, PATTERN
from ..cache.store import Frame, count_rows, store
from ..cache.task import cached_task
from ..scoring.scale import add_scale_scores, name_cut_columns
from ..tables import stack_if_any, stack_tables

WINDOW_ROWS = 1_000_000  # held in memory at once
BY_SUBTEST = ("observed_", "expected_")


FormResults = Sequence[tuple[Frame, ...]]
"""For each chunk of a form, tables with the same rows that stand side by side."""


@dataclass(frozen=True)
class PersonTables:
    """One battery's tables that have a row for each examinee."""

    scores: pl.LazyFrame
    sems: pl.LazyFrame
    subtests: pl.LazyFrame | None


@cached_task("assemble")
def assemble_scores(
    people: pl.LazyFrame,
    battery: str | None,
    results: Mapping[str | None, FormResults],
    scale: ScaleSettings | None,
    band: str,
) -> PersonTables:
    """Put every form's chunks back in the order of `people`, on the reporting scale."""
    parts: dict[str, list[pl.LazyFrame]] = {"scores": [], "sems": [], "subtests": []}
    for who, window in _read_windows(people, results):
        window = add_status(window.with_columns(who["person_id"]))
        parts["scores"].append(store(tabulate_scores(who, window, SCORES, scale, band)))
        # Not `select`, which copies each column to line up their chunks.
        sems = pl.DataFrame([window[name] for name in SEMS.columns])
        parts["sems"].append(store(check_table(sems, SEMS)))
        by_subtest = pl.DataFrame(
            [column for column in window if column.name.startswith(BY_SUBTEST)]
        )
        if by_subtest.width:
            parts["subtests"].append(store(by_subtest.insert_column(0, who["person_id"])))
    return PersonTables(
        scores=stack_tables(parts["scores"]),
        sems=stack_tables(parts["sems"]),
        subtests=stack_if_any(parts["subtests"]),
    )


def join_flags() -> pl.Expr:
    """The `flags` column, from `extreme` and a true or false column for each flag's sign."""
    # Only one response pattern gives the lowest or highest score, so it cannot be unusual.
    raised = [pl.when(pl.col(flag) & ~pl.col("extreme")).then(pl.lit(flag)) for flag in FLAGS]
    return pl.concat_str(raised, separator=";", ignore_nulls=True).alias("flags")


def tabulate_scores(
    who: pl.DataFrame,
    results: pl.DataFrame,
    schema: pa.DataFrameSchema,
    scale: ScaleSettings | None,
    band: str,
) -> pl.DataFrame:
    """The published scores of either kind of study: `who`, `results` and any scale scores.

    `results` has the schema's columns. In place of `flags` it may have what `join_flags` reads.
    """
    results = results if "flags" in results else results.with_columns(join_flags())
    scores = check_table(results.select(list(schema.columns)), schema).drop("person_id")
    scores = add_scale_scores(scores, scale, band) if scale else scores
    if "pattern" in results:  # the calibrated band's own chances replace the normal curve's
        scores = scores.with_columns(
            results[name] for name in (*PATTERN.columns, *name_cut_columns(scale))
        )
    return who.hstack(scores)


def add_status(results: pl.DataFrame) -> pl.DataFrame:
    """Adds each examinee's status on an item test. One who was not given it has only nulls."""
    status = (
        pl.when(pl.col("theta").is_not_null())
        .then(pl.lit("scored"))
        .when("attempted")
        .then(pl.lit("incomplete"))
        .when(pl.col("attempted").not_())
        .then(pl.lit("not_attempted"))
        .otherwise(pl.lit("not_administered"))
    )
    return results.with_columns(pl.col("n_attempted").fill_null(0), status=status)


def _read_windows(
    people: pl.LazyFrame, results: Mapping[str | None, FormResults]
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Each window of `people`, with their results in order. Null on a form that has none."""
    queues = [_Queue(result) for result in results.values()]
    for start in range(0, count_rows(people), WINDOW_ROWS):
        who = people.slice(start, WINDOW_ROWS).collect()
        if list(results) == [None]:
            yield who, queues[0].take(who.height)
            continue
        rows = [(who["form"] == form).arg_true().to_numpy() for form in results]
        window = pl.concat(
            [queue.take(len(on_form)) for queue, on_form in zip(queues, rows, strict=True)],
            how="diagonal",
        )
        order = np.full(who.height, window.height)
        order[np.concatenate(rows)] = np.arange(window.height)
        yield who, pl.concat([window, window.clear(1)], rechunk=True)[order]


class _Queue:
    """A form's results, handed out in order and read only as needed."""

    def __init__(self, results: FormResults) -> None:
        self.chunks = (
            pl.DataFrame(
                {column.name: column for table in tables for column in table.lazy().collect()}
            )
            for tables in results
        )
        self.waiting = next(self.chunks)

    def take(self, rows: int) -> pl.DataFrame:
        """The next `rows` rows."""
        while self.waiting.height < rows:
            self.waiting = self.waiting.vstack(next(self.chunks))
        taken, self.waiting = self.waiting[:rows], self.waiting[rows:]
        return taken
