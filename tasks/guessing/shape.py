"""What a row of the file is: an examinee, one response, or ratings."""

from typing import NamedTuple

import polars as pl

from ...schemas.study.patterns import facets_in, picked
from ..reading import ROW_NAMES
from . import names
from .columns import LONG, as_numbers, depends_on, distinct, find_form, rows_per_value
from .sample import Sample


class Told(NamedTuple):
    """What the user said with --id, --kind and --columns."""

    id: str | None = None
    kind: str | None = None
    columns: tuple[str, ...] = ()


class LongResponses(NamedTuple):
    item: str
    response: str


class Rated(NamedTuple):
    scores: list[str]  # one column, or one for each criterion or rater
    varying: list[str]  # the other columns that do not just describe the examinee


def shape_of(sample: Sample, who: str, told: Told) -> LongResponses | Rated | None:
    """None for responses with one row per examinee."""
    frame, ids = sample.frame, sample.ids(who)
    others = [name for name in frame.columns if name not in (who, ROW_NAMES, find_form(frame))]
    rater, item = names.find(others, names.RATER), names.find(others, names.ITEM)
    repeats = rows_per_value(ids) >= (1.05 if rater else LONG)
    varying = [n for n in others if n == rater or not (repeats and depends_on(frame[n], ids))]
    values = [name for name in varying if _holds_scores(frame[name])]
    has_key = any("key" in names.words(name) for name in varying)
    order = (names.RESPONSE, names.SCORE) if has_key else (names.SCORE, names.RESPONSE)
    named = next(filter(None, (names.find(varying, vocabulary) for vocabulary in order)), None)
    criteria = [name for name in values if name != named]
    scores = [named] if named and len(criteria) < 2 else criteria
    if told.columns:
        scores = [n for n in picked(told.columns, others) if n in told.columns or n in values]

    by_rater = sum(names.says(name, names.RATER) for name in scores) > max(1, len(scores) / 3)
    says_so = rater or sample.file.name.lower().startswith("rating")
    is_rated = facets_in(told.columns) or by_rater or (repeats and says_so)
    kind = told.kind or ("ratings" if is_rated else None)
    if kind != "ratings" and who in frame and not told.columns:
        # A long file sorted by item may show each id once in the rows that were looked at.
        if item and (named or len(values) == 1):
            return LongResponses(item, named or values[0])
        if repeats and len(varying) == 2 and (kind or not names.find(varying, names.FACET)):
            return LongResponses(*sorted(varying, key=lambda name: name in scores))
    has_facet = repeats and names.find(varying, names.LABELS)
    is_test = not has_facet or names.are_items(scores) or len(scores) > 12
    if kind == "items" or (not kind and is_test):
        return None
    return Rated(scores, [name for name in varying if name not in scores])


def _holds_scores(cells: pl.Series) -> bool:
    """Mostly numbers, under a name that is not that of a facet, a total or a detail."""
    name = cells.name
    if names.names_only(name, names.LABELS) or names.is_total(name) or names.is_detail(name):
        return False
    # A rater from a pool may have N/A on most rows.
    numbers = as_numbers(cells)
    is_numeric = 2 * numbers.count() > cells.count() or 2 * distinct(numbers) >= distinct(cells) > 0
    return is_numeric and distinct(cells) <= 256
