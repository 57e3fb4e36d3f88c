"""What a row is, in a file that has several for each examinee."""

from dataclasses import dataclass

import polars as pl

from ...schemas.errors import listed
from ...schemas.tables.item_inputs import BANK, ITEM_MAP
from ..reading import ROW_NAMES
from ..reading.names import folded
from . import names
from .columns import Identity, depends_on, distinct, find_form, holds_responses, rows_per_value
from .sample import Sample


@dataclass(frozen=True)
class LongResponses:
    item: str
    response: str


@dataclass(frozen=True)
class Rated:
    facets: list[str]
    rater: str | None
    scores: list[str]  # one column, or one for each criterion
    score_facet: str = "criterion"


def shape_of(sample: Sample, who: Identity) -> LongResponses | Rated | None:
    """None for a file with one row per examinee."""
    frame = sample.frame
    _refuse_table_of_items(sample)
    by_rater = [n for n in frame.columns if names.says(n, names.RATER) and names.family(n)]
    numbered = [name for name in frame.columns if names.family(name)]
    if len(by_rater) > 1 and numbered == by_rater and len({*map(names.family, by_rater)}) == 1:
        tasks = [name for name in frame.columns if names.names_only(name, names.FACET)]
        return Rated([name for name in tasks if name != who.column], None, by_rater, "rater")
    if who.column not in frame:
        return None
    others = [name for name in frame.columns if name not in (who.column, ROW_NAMES)]
    rater = _named(others, names.RATER)
    item = _named(others, names.ITEM)
    # A long file sorted by item may show each id once in the rows that were looked at.
    if not (who.repeats or (rater and rows_per_value(frame[who.column]) > 1.05) or item):
        return None
    ids, form = frame[who.column], find_form(frame)
    varying = [n for n in others if not (who.repeats and depends_on(frame[n], ids)) and n != form]
    labels = [name for name in varying if names.names_only(name, _LABELS)]
    values = [name for name in varying if name not in labels and _may_be_scores(frame[name])]
    has_key = any("key" in names.words(name) for name in varying)
    order = (names.RESPONSE, names.SCORE) if has_key else (names.SCORE, names.RESPONSE)
    named = next(filter(None, (_named(varying, vocabulary) for vocabulary in order)), None)
    is_rated = bool(rater) or sample.file.name.lower().startswith("rating")
    if not is_rated and item and (named or len(values) == 1):
        return LongResponses(item, named or values[0])
    if not who.repeats and not rater:
        return None
    if len(values) > 12 and not rater:
        return None  # a wide file whose ids repeat, which `check` will say
    unnamed = [n for n in varying if n not in (*labels, named) and _may_be_facet(frame[n])]
    if not labels and len(varying) == 2 and holds_responses(frame[varying[1]]):
        if not is_rated:
            return LongResponses(*varying)
        named, unnamed = varying[1], varying[:1]
    criteria = [name for name in values if not _is_total(name)]
    scores = [named] if named and len(set(criteria) - {named}) < 2 else criteria
    facets = [n for n in varying if n in labels or (n in unnamed and n not in (*scores, *values))]
    facets = facets or [name for name in unnamed if name not in scores]
    if not scores or not facets:
        raise sample.file.refusal(
            f"it has several rows for each {who.column}, but it is not clear what a row is",
            "Call the columns `item` and `response`, or `rater` and `score`; or name the "
            f"examinee's column with --id. The columns are {listed(frame.columns, 20)}.",
        )
    return Rated(_without_second_names(frame, facets), rater, scores)


_LABELS = names.RATER | names.FACET | names.ITEM | names.SUBTEST


def _refuse_table_of_items(sample: Sample) -> None:
    columns = {folded(name) for name in sample.columns}
    about_items = columns & {*ITEM_MAP.columns, *BANK.columns}
    if (
        "item_id" in columns
        and len(about_items) >= 0.4 * len(columns)
        and not any(map(names.id_rank, columns))
    ):
        raise sample.file.refusal(
            "it describes items, and holds no responses",
            "Name the file of responses. An items file that lies beside it is found and used.",
        )


def _named(columns: list[str], vocabulary: frozenset[str]) -> str | None:
    return next((name for name in columns if names.names_only(name, vocabulary)), None)


def _is_total(name: str) -> bool:
    return names.says(name, names.SUMMARY - {"score", "overall", "part", "section", "level"})


def _may_be_scores(cells: pl.Series) -> bool:
    numbers = (
        cells.rename("text").str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    )
    about_people = names.says(cells.name, names.DETAIL - {"language", "grade", "title", "mode"})
    is_numeric = numbers.count() > 0.8 * cells.count() and distinct(cells) <= 256
    return not about_people and cells.count() > 0 and (is_numeric or holds_responses(cells))


def _may_be_facet(cells: pl.Series) -> bool:
    described = names.says(cells.name, names.DETAIL | names.SUMMARY)
    return not described and not cells.has_nulls() and rows_per_value(cells) >= 3


def _without_second_names(frame: pl.DataFrame, facets: list[str]) -> list[str]:
    """rater_id and rater_name are one facet."""
    kept: list[str] = []
    for name in facets:
        own = frame[name]
        if not any(depends_on(own, frame[k]) and depends_on(frame[k], own) for k in kept):
            kept.append(name)
    return kept
