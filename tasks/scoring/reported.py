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
    """Read a norm table, in which a rank holds from its scale score up to the next row's.

    Blank stanines are filled in. Raises InputError if a score is repeated or the ranks fall.
    """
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
                places=table.places(bad, "scale_score"),
            )
        )
    by_rank = pl.Series(stanines(frame["percentile_rank"])).cast(pl.Int64)
    return store(frame.drop(_LINE).with_columns(pl.col("stanine").fill_null(by_rank)))


def _require_known_batteries(table: pl.LazyFrame, batteries: list[str | None]) -> None:
    """Raise InputError for a misspelt battery, which would get the wrong norms."""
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
    """The scores with percentile ranks and stanines, within the groups of `by`.

    They come from `table` and, if `local`, from this cohort as `local_` columns. Raises InputError
    if the table has no rank for a score.
    """
    score = "scale_score" if "scale_score" in scores.collect_schema() else "theta"
    keys = [*by, score]
    frequencies = (
        read_columns(scores, keys).drop_nulls(score).group_by(keys).len(_COUNT).sort(score)
    )
    if table is not None:
        frequencies = _add_table_ranks(frequencies, table.collect(), battery, by)
    if local:
        groups = frequencies.partition_by(by) if by and frequencies.height else [frequencies]
        frequencies = pl.concat(_add_local_ranks(group, score) for group in groups)
    ranks = frequencies.drop(_COUNT).lazy()
    return store(scores.join(ranks, on=keys, how="left", maintain_order="left", nulls_equal=True))


def _add_local_ranks(group: pl.DataFrame, score: str) -> pl.DataFrame:
    ranks = percentile_ranks(group[score], group[_COUNT])
    columns = {"local_percentile_rank": ranks, "local_stanine": stanines(ranks)}
    return group.hstack(pl.DataFrame(columns).cast(pl.Int64))


def _add_table_ranks(
    frequencies: pl.DataFrame, table: pl.DataFrame, battery: str | None, by: tuple[str, ...]
) -> pl.DataFrame:
    """Add the table's ranks. Rows with no battery serve the composite and any without rows."""
    norms = table.filter(pl.col("battery") == battery) if battery else table.clear()
    norms = (norms if norms.height else table.filter(pl.col("battery").is_null())).drop("battery")
    ranked = frequencies.with_columns(pl.col("scale_score").cast(pl.Float64).alias(_KEY)).join_asof(
        norms.rename({"scale_score": _KEY}), on=_KEY, by=list(by) or None, check_sortedness=False
    )
    unranked = ranked.filter(pl.col("percentile_rank").is_null())
    if norms.height and unranked.height:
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
    """The `classification` table: Rudner's accuracy and consistency, by both kinds of SE."""
    cuts, rows = find_cut_thetas(settings), []

    def add_up(part: pl.DataFrame) -> Floats:
        return classification_sums(part[:, 0], part[:, 1], list(cuts.values()))

    for error, column in (("model", "se_theta"), ("personal", "se_personal")):
        parts = list(read_columns(scores, ["theta", column]).iter_slices(PART_ROWS))
        indices = classification(np.sum(list(threaded(add_up, parts)), axis=0))
        common = {"battery": battery, "error": error, "n": indices.n}
        rows += [
            common | vars(indices.overall),
            *zip_rows({"level": cuts} | vars(indices.by_cut), **common),
        ]
    return store_rows(rows, CLASSIFICATION)
