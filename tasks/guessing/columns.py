"""Telling the id, the form and examinees' details from their responses."""

import re
from collections.abc import Sequence

import polars as pl

from ...schemas.errors import listed
from ..items.inputs.validate import RESERVED_COLUMNS
from ..reading import ROW_NAMES, ROW_NUMBERS, response_code
from ..reading.names import Spellings, unnamed
from . import names
from .draft import Draft
from .sample import Sample

MOST_CODES = 40  # different responses to one item
LONG = 1.5  # rows for each id, from which a file has several rows for each examinee
_CODE = re.compile(r"-?\d{1,3}([.,]\d\d?)?|\D|[A-H]([|,; ]?[A-H]){1,3}")


def distinct(cells: pl.Series) -> int:
    return cells.n_unique() - cells.has_nulls()


def rows_per_value(cells: pl.Series) -> float:
    return cells.count() / max(1, distinct(cells))


def depends_on(cells: pl.Series, other: pl.Series) -> bool:
    """Whether rows that agree in `other` agree in `cells`, blanks apart."""
    pairs = pl.DataFrame({"cells": cells, "other": other}).drop_nulls()
    return pairs.n_unique() == pairs["other"].n_unique()


def as_numbers(cells: pl.Series) -> pl.Series:
    numbers = unnamed(cells).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return numbers.set(~(numbers.abs() < 1e9), None)


def holds_responses(cells: pl.Series) -> bool:
    """Few different values, nearly all of them small numbers, letters or marks."""
    counts = cells.rename("text").value_counts().iter_rows()
    odd = (n for text, n in counts if not _CODE.fullmatch(response_code(text) or "0"))
    return distinct(cells) <= MOST_CODES and sum(odd) <= 0.1 * cells.count()


def holds_strings(cells: pl.Series) -> bool:
    """Packed responses: long texts in a small alphabet, which vary at nearly every position."""
    texts = cells.rename("text").drop_nulls().gather_every(max(1, cells.count() // 500))
    length = min(200, int(texts.str.len_chars().quantile(0.5) or 0))
    if length < 4 or names.id_rank(cells.name) or names.says(cells.name, names.DETAIL):
        return False
    letters = texts.str.to_uppercase().str.extract_all(r"[^\s.]").explode().drop_nulls()
    common = letters.unique_counts().top_k(7).sum() >= 0.93 * len(letters)
    varying = sum(texts.str.slice(at, 1).n_unique() > 1 for at in range(length))
    return common and varying >= 0.8 * length and texts.n_unique() >= min(8, len(texts))


def find_id(sample: Sample, given: str | None) -> tuple[str, str]:
    """The examinees' column, and the evidence for it."""
    frame = sample.frame
    if given:
        if column := Spellings([*frame.columns, ROW_NUMBERS]).find(given):
            return column, "As given."
        remedy = f"Give one of {listed(frame.columns, 20)}, or {ROW_NUMBERS}."
        raise sample.file.refusal(f"there is no column {given!r}", remedy)
    filled = [cells for cells in frame if cells.count() >= 0.8 * frame.height]
    if named := [cells for cells in filled if names.id_rank(cells.name) and distinct(cells) > 1]:
        best = max(named, key=lambda cells: (names.id_rank(cells.name) > 1, distinct(cells)))
        return best.name, "It is named like one."
    unique = [
        cells.name
        for cells in filled
        if rows_per_value(cells) < 1.02 or names.says(cells.name, names.LOGIN)
        if not (names.family(cells.name) and holds_responses(cells)) and not holds_strings(cells)
        if not names.says(cells.name, names.SUMMARY | (names.DETAIL - names.PERSONAL))
    ]
    if unique:
        best = min(unique, key=lambda name: (name == ROW_NAMES, names.says(name, names.PERSONAL)))
        return best, "No column is named like an id, but this one tells examinees apart."
    first = frame.to_series()
    is_detail = names.says(first.name, (names.DETAIL - names.NAME) | names.FACET | names.ITEM)
    is_other = is_detail or holds_responses(first) or holds_strings(first)
    if frame.width <= 8 and not is_other and distinct(first) > 1 and rows_per_value(first) >= LONG:
        return first.name, "The first column, with several rows for each value."
    return ROW_NUMBERS, "No column identifies examinees, so they are numbered from 1."


def find_form(frame: pl.DataFrame) -> str | None:
    forms = (c for c in frame if names.names_only(re.sub("(?i)key", "", c.name), names.FORM))
    return next((cells.name for cells in forms if 0 < distinct(cells) <= 500), None)


def find_items(frame: pl.DataFrame, candidates: Sequence[str]) -> tuple[list[str], list[str]]:
    """The item columns, and those that may or may not be items."""
    few = {name for name in candidates if distinct(frame[name]) <= MOST_CODES}
    details = {n for n in candidates if names.says(n, names.DETAIL | names.SUMMARY)}
    details -= set(filter(names.is_question, details))
    series = [own for own in names.series(candidates) if 2 * len(few.intersection(own)) > len(own)]
    largest = max(map(len, series), default=0)
    in_series = {
        name
        for own in series
        # Two or three beside a long series may be a questionnaire's.
        if len(own) >= min(4, largest / 4) or names.says(own[0], names.ITEM_KINDS)
        for name in own
        # race1 to race5 are details, but score1 to score40 are items.
        if name not in details or (len(own) >= min(8, max(3, largest)) and not names.is_total(name))
    }
    rest = (frame[name] for name in few - in_series - details)
    lone = {c.name for c in rest if c.count() and (holds_responses(c) or names.is_question(c.name))}
    items = in_series | lone if len(in_series) <= len(lone) else in_series
    return [n for n in candidates if n in items], [n for n in candidates if n in lone - items]


def write_others(draft: Draft, details: Sequence[str], unused: Sequence[str]) -> list[str]:
    """Set `keep` and `ignore`, and return the kept columns."""
    reserved = RESERVED_COLUMNS | {"person_id", "form", ROW_NAMES}
    keep = [n for n in details if names.says(n, names.DETAIL) or not names.says(n, names.SUMMARY)]
    if keep := [name for name in keep if name not in reserved]:
        draft.guess(f"Not scored, but carried to the outputs: {listed(keep, 20)}.", keep=keep)
    if ignore := [name for name in (*details, *unused) if name not in keep]:
        draft.guess(f"Not used: {listed(ignore, 20)}.", ignore=ignore)
    return keep
