"""A first look at a file: a sample of its rows, what each column holds, and its shape."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, NamedTuple, Self

import numpy as np
import polars as pl

from ...schemas.errors import listed, raise_if_any
from ...schemas.study.source import TableSource, facets_in, picked
from ...tasks.files.codes import response_code
from ...tasks.files.delimited import open_lines
from ...tasks.files.formats import is_text
from ...tasks.files.names import Spellings, unnamed
from ...tasks.files.rows import ROW_NAMES, ROW_NUMBERS, SourceFile, source_files
from ...tasks.files.table import input_files
from ...tasks.files.wide import check_item_count
from ...tasks.validation.responses import RESERVED_COLUMNS
from . import names
from .draft import Draft
from .names import ID_HEADINGS, family

SAMPLE_CELLS = 3_000_000
RUN = 256  # rows taken together, so that a long file still shows its repeated ids

MOST_CODES = 40  # different responses to one item
LONG = 1.5  # rows for each id, from which a file has several rows for each examinee
_CODE = re.compile(r"-?\d{1,3}([.,]\d\d?)?|\D|[A-H]([|,; ]?[A-H]){1,3}")


@dataclass(frozen=True)
class FileSample:
    file: SourceFile
    written: pl.DataFrame  # as in the file, spaces and all
    frame: pl.DataFrame  # stripped, with blanks as null
    share: float  # of the file's rows

    def ids(self, column: str) -> pl.Series:
        """The column's labels, or else the rows' numbers."""
        numbers = pl.int_range(1, self.frame.height + 1, eager=True).cast(pl.String)
        return unnamed(self.frame.get_column(column, default=numbers))

    def where(self, rows: pl.Series) -> Self:
        return replace(self, written=self.written.filter(rows), frame=self.frame.filter(rows))


def read_sample(source: TableSource, whole_groups_of: str | None = None) -> FileSample:
    """Files are often sorted by form or school, so their first rows would not do."""
    files = input_files(source, ID_HEADINGS)
    parts: list[tuple[pl.DataFrame, np.ndarray]] = []
    rows, stride = 0, 1
    with files.open(files.files[0]) as opened:
        check_item_count(opened.file.name, sum(1 for name in opened.columns if family(name)))
        headings = map(opened.grid.heading, range(len(opened.grid.headings)))
        own = {opened.file.expected.find(text) or text: text for text in headings}
        for block in opened.blocks:
            frame = pl.DataFrame({own.get(cells.name, cells.name): cells for cells in block.frame})
            lots = (rows + np.arange(frame.height)) // RUN
            lots[-3:] = 0  # the last rows may be totals
            if whole_groups_of is not None:
                lots = frame[whole_groups_of].hash().to_numpy()
            rows += frame.height
            parts.append((frame.filter(lots % stride == 0), lots[lots % stride == 0]))
            while stride < rows // RUN and sum(p.height * p.width for p, _ in parts) > SAMPLE_CELLS:
                stride *= 2
                parts = [(p.filter(lot % stride == 0), lot[lot % stride == 0]) for p, lot in parts]
    raise_if_any(files.faults.problems())
    written = pl.concat(part for part, _ in parts)
    frame = opened.grid.tidy(written)
    if ROW_NAMES in frame and frame[ROW_NAMES].null_count() == frame.height:
        frame = frame.drop(ROW_NAMES)
    return FileSample(opened.file, written, frame, frame.height / rows)


def text_format(source: TableSource) -> Literal["facets", "space"] | None:
    """Text that is no ordinary table. Fixed-width records are refused until they have a layout."""
    file = source_files(source)[0]
    if source.layout or not is_text(file):
        return None
    with open_lines(file) as text:
        lines = [line.rstrip("\n") for line in islice(iter(text.line, ""), 300) if line.strip()]
    if all(re.search(rf"(?im)^\s*{word}\w*\s*=", "\n".join(lines)) for word in ("fa", "mod")):
        return "facets"
    if source.delimiter or len(lines) < 2 or re.search(r"[;\t|]|,\S", "\n".join(lines[:3])):
        return None
    records = [bool(re.search(r"[0-9A-Ea-e*.-]{5}[0-9A-Ea-e*. -]*$", line)) for line in lines]
    if not records[0] or sum(records) <= 0.7 * len(lines):
        widths = [len(re.findall(r'"[^"]*"|\S+', line)) for line in lines]
        is_table = "," not in lines[0] and widths[0] > 3
        return "space" if is_table and widths.count(widths[0]) > 0.9 * len(lines) else None
    used = "".join(max(line[at : at + 1] for line in lines) for at in range(max(map(len, lines))))
    spans = [f"{run.start() + 1}-{run.end()}" for run in re.finditer(r"\S+", used)]
    first, last = (spans[0], spans[-1]) if len(spans) > 1 else ("1-8", f"9-{len(used)}")
    raise file.refusal(
        f"it looks like fixed-width records, with text at {', '.join(spans[:12])}",
        f'Give the fields, counted from 1, as in --layout "person_id={first},answers={last}", or '
        "name a table with the columns name, start and end, as in --layout layout.csv.",
    )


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


def find_id(sample: FileSample, given: str | None) -> tuple[str, str]:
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


class Told(NamedTuple):
    """What the user said with --id, --kind and --columns."""

    id: str | None = None
    kind: str | None = None
    columns: tuple[str, ...] = ()


class LongResponses(NamedTuple):
    item: str
    response: str


class RatingColumns(NamedTuple):
    scores: list[str]  # one column, or one for each criterion or rater
    varying: list[str]  # the other columns that do not just describe the examinee


def shape_of(sample: FileSample, who: str, told: Told) -> LongResponses | RatingColumns | None:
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
    return RatingColumns(scores, [name for name in varying if name not in scores])


def _holds_scores(cells: pl.Series) -> bool:
    """Mostly numbers, under a name that is not that of a facet, a total or a detail."""
    name = cells.name
    if names.names_only(name, names.LABELS) or names.is_total(name) or names.is_detail(name):
        return False
    # A rater from a pool may have N/A on most rows.
    numbers = as_numbers(cells)
    is_numeric = 2 * numbers.count() > cells.count() or 2 * distinct(numbers) >= distinct(cells) > 0
    return is_numeric and distinct(cells) <= 256
