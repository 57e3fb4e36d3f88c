"""What is reported beside a score: its norms, and how surely its level is right."""

import numpy as np
import polars as pl

from ...psychometrics.arrays import Floats, threaded
from ...psychometrics.reporting import (
    classification,
    classification_sums,
    percentile_ranks,
    stanines,
)
from ...schemas.errors import InputError, Problem, counted, listed
from ...schemas.study import Study
from ...schemas.study.shared import ScaleSettings
from ...schemas.study.source import TableSource
from ...schemas.tables.rules import optional
from ...schemas.tables.shared import CLASSIFICATION, NORMS
from ..cache.store import store
from ..cache.task import cached_task
from ..files.table import convert_table, read_table
from ..tables import read_columns, store_rows, zip_rows
from .scale import find_cut_thetas

_LINE, _COUNT, _KEY = " line", " examinees", " key"  # no kept column starts with a space
PART_ROWS = 20_000  # so that a part's arrays stay in the processor's cache


def read_norm_table(study: Study, batteries: list[str | None] | None = None) -> pl.LazyFrame | None:
    """The study's norm table, if it has one, checked against an item test's `batteries`."""
    if study.norms.table is None:
        return None
    table = read_norms(study.norms.table, study.norms.by)
    if batteries:
        _require_known_batteries(table, batteries)
    return table


@cached_task("norm table")
def read_norms(source: TableSource, by: tuple[str, ...]) -> pl.LazyFrame:
    """A row's rank holds from its scale score up to the next row's."""
    schema = NORMS.add_columns({name: optional(pl.String, "Name the group.") for name in by})
    table = read_table(source, schema.columns)
    frame = convert_table(table, schema).select(list(schema.columns)).with_row_index(_LINE)
    groups = ["battery", *by]
    frame = frame.sort("scale_score", maintain_order=True)
    falls = pl.col("percentile_rank").diff().over(groups) < 0
    bad = frame.filter(falls | pl.struct(*groups, "scale_score").is_duplicated())[_LINE].sort()
    if len(bad):
        raise InputError(
            Problem(
                table.name,
                f"{counted(len(bad), 'row')} repeat a scale score, or rank it below a lower one",
                "Correct them. If the table has a part for each group, name its column under `by`.",
                table.places(bad, "scale_score"),
            )
        )
    by_rank = pl.Series(stanines(frame["percentile_rank"])).cast(pl.Int64)
    return store(frame.drop(_LINE).with_columns(pl.col("stanine").fill_null(by_rank)))


def _require_known_batteries(table: pl.LazyFrame, batteries: list[str | None]) -> None:
    """A misspelt battery would get the composite's norms, or none."""
    named = set(read_columns(table, ["battery"]).to_series())
    wanted = {*batteries, None} if len(batteries) > 1 else set(batteries)
    if wanted - named and (unknown := sorted(name for name in named - wanted if name)):
        what = f"it names batteries that the test does not have: {listed(unknown)}"
        remedy = (
            "Spell them as the items file does, or take their rows out. Leave `battery` blank "
            "for the composite, and for a test without batteries."
        )
        raise InputError(Problem("the norm table", what, remedy))


@cached_task("norms")
def add_norms(
    scores: pl.LazyFrame,
    battery: str | None,
    table: pl.LazyFrame | None,
    local: bool,
    by: tuple[str, ...],
) -> pl.LazyFrame:
    """Local norms depend on who else is in the file, which their names say."""
    score = "scale_score" if "scale_score" in scores.collect_schema() else "theta"
    keys = [*by, score]
    found = read_columns(scores, keys).drop_nulls(score).group_by(keys).len(_COUNT).sort(score)
    if table is not None:
        found = _from_table(found, table.collect(), battery, by)
    if local:
        groups = found.partition_by(by) if by and found.height else [found]
        found = pl.concat(_local(group, score) for group in groups)
    ranks = found.drop(_COUNT).lazy()
    return store(scores.join(ranks, on=keys, how="left", maintain_order="left", nulls_equal=True))


def _local(group: pl.DataFrame, score: str) -> pl.DataFrame:
    ranks = percentile_ranks(group[score], group[_COUNT])
    columns = {"local_percentile_rank": ranks, "local_stanine": stanines(ranks)}
    return group.hstack(pl.DataFrame(columns).cast(pl.Int64))


def _from_table(
    found: pl.DataFrame, table: pl.DataFrame, battery: str | None, by: tuple[str, ...]
) -> pl.DataFrame:
    """Rows that name no battery are for the composite, and for any battery that has none."""
    own = table.filter(pl.col("battery") == battery) if battery else table.clear()
    own = (own if own.height else table.filter(pl.col("battery").is_null())).drop("battery")
    ranked = found.with_columns(pl.col("scale_score").cast(pl.Float64).alias(_KEY)).join_asof(
        own.rename({"scale_score": _KEY}), on=_KEY, by=list(by) or None, check_sortedness=False
    )
    unranked = ranked.filter(pl.col("percentile_rank").is_null())
    if own.height and unranked.height:
        case = pl.concat_str(*by, "scale_score", separator=" ", ignore_nulls=True)
        cases = listed(unranked.select(case).to_series())
        examinees = counted(int(unranked[_COUNT].sum()), "examinee")
        raise InputError(
            Problem(
                "the norm table",
                f"it has no rank for {examinees}: {cases}",
                "Add rows for every group, starting at the scale's lowest score.",
            )
        )
    return ranked.drop(_KEY)


@cached_task("classification")
def classify_scores(
    scores: pl.LazyFrame, battery: str | None, settings: ScaleSettings
) -> pl.LazyFrame:
    """Rudner's accuracy and consistency, by the model's errors and by the personal ones."""
    cuts, rows = find_cut_thetas(settings), []

    def add_up(part: pl.DataFrame) -> Floats:
        return classification_sums(part[:, 0], part[:, 1], list(cuts.values()))

    for error, column in (("model", "se_theta"), ("personal", "se_personal")):
        parts = list(read_columns(scores, ["theta", column]).iter_slices(PART_ROWS))
        found = classification(np.sum(list(threaded(add_up, parts)), axis=0))
        common = {"battery": battery, "error": error, "n": found.n}
        rows += [
            common | vars(found.overall),
            *zip_rows({"level": cuts} | vars(found.by_cut), **common),
        ]
    return store_rows(rows, CLASSIFICATION)
