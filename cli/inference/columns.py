"""A first look at a file: a sample of its rows, what each column holds, and its shape."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, NamedTuple, Self

import numpy as np
import polars as pl

from ...schemas.errors import listed, raise_if_any
from ...schemas.study.source import TableSource, facets_in, match_headings
from ...schemas.tables.items import RESERVED_COLUMNS
from ...tasks.files.codes import response_code
from ...tasks.files.delimited import open_lines
from ...tasks.files.formats import is_text
from ...tasks.files.names import Spellings, drop_name
from ...tasks.files.rows import (
    ROW_NAMES,
    ROW_NUMBERS,
    SourceFile,
    drop_blank_row_names,
    source_files,
)
from ...tasks.files.table import input_files
from ...tasks.files.wide import check_item_count
from . import names
from .draft import Draft
from .names import ID_HEADINGS, family

SAMPLE_CELLS = 3_000_000
ROWS_PER_LOT = 256  # consecutive rows sampled together, so that a long file shows its repeated ids

MOST_CODES = 40  # different responses to one item
LONG_ROWS_PER_ID = 1.5  # with this many rows per id, a file is taken to be long
_RESPONSES_AT_END = re.compile(r"[0-9A-Ea-e*.-]{5}[0-9A-Ea-e*. -]*$")
_CODE = re.compile(r"-?\d{1,3}([.,]\d\d?)?|\D|[A-H]([|,; ]?[A-H]){1,3}")


@dataclass(frozen=True)
class FileSample:
    """Rows from throughout a file, as text."""

    file: SourceFile
    written: pl.DataFrame  # as in the file, spaces and all
    frame: pl.DataFrame  # stripped, with blanks as null
    share: float  # of the file's rows that are in the sample

    def ids(self, column: str) -> pl.Series:
        """The cells of `column`, or the row numbers from 1 if there is no such column."""
        numbers = pl.int_range(1, self.frame.height + 1, eager=True).cast(pl.String)
        return drop_name(self.frame.get_column(column, default=numbers))

    def filter(self, rows: pl.Series) -> Self:
        """The sample with only the rows that are marked true."""
        return replace(self, written=self.written.filter(rows), frame=self.frame.filter(rows))


def read_sample(source: TableSource, whole_groups_of: str | None = None) -> FileSample:
    """Sample about `SAMPLE_CELLS` cells from throughout the file, which may be sorted by school.

    With `whole_groups_of`, rows that share a value in that column are kept or dropped together.
    """
    files = input_files(source, ID_HEADINGS)
    parts: list[tuple[pl.DataFrame, np.ndarray]] = []
    rows, stride = 0, 1
    with files.open(files.files[0]) as opened:
        check_item_count(opened.file.name, sum(1 for name in opened.columns if family(name)))
        headings = map(opened.grid.heading, range(len(opened.grid.headings)))
        as_written = {opened.file.expected.find(text) or text: text for text in headings}
        # Rows are grouped in lots, and every `stride`th lot is kept. The stride doubles as needed.
        for block in opened.blocks:
            frame = pl.DataFrame(
                {as_written.get(cells.name, cells.name): cells for cells in block.frame}
            )
            lots = (rows + np.arange(frame.height)) // ROWS_PER_LOT
            lots[-3:] = 0  # the last rows may be totals
            if whole_groups_of is not None:
                lots = frame[whole_groups_of].hash().to_numpy()
            rows += frame.height
            parts.append((frame.filter(lots % stride == 0), lots[lots % stride == 0]))
            while (
                stride < rows // ROWS_PER_LOT
                and sum(p.height * p.width for p, _ in parts) > SAMPLE_CELLS
            ):
                stride *= 2
                parts = [(p.filter(lot % stride == 0), lot[lot % stride == 0]) for p, lot in parts]
    raise_if_any(files.faults.problems())
    written = pl.concat(part for part, _ in parts)
    frame = drop_blank_row_names(opened.grid.tidy(written))
    return FileSample(file=opened.file, written=written, frame=frame, share=frame.height / rows)


def detect_text_format(source: TableSource) -> Literal["facets", "space"] | None:
    """Recognise a FACETS specification or space-delimited text; None for anything else.

    Raises InputError for what look like fixed-width records, until they are given a layout.
    """
    file = source_files(source)[0]
    if source.layout or not is_text(file):
        return None
    with open_lines(file) as text:
        lines = [line.rstrip("\n") for line in islice(iter(text.line, ""), 300) if line.strip()]
    if all(re.search(rf"(?im)^\s*{word}\w*\s*=", "\n".join(lines)) for word in ("fa", "mod")):
        return "facets"
    if source.delimiter or len(lines) < 2 or re.search(r"[;\t|]|,\S", "\n".join(lines[:3])):
        return None
    ends_in_responses = [bool(_RESPONSES_AT_END.search(line)) for line in lines]
    if not ends_in_responses[0] or sum(ends_in_responses) <= 0.7 * len(lines):
        widths = [len(re.findall(r'"[^"]*"|\S+', line)) for line in lines]
        is_table = "," not in lines[0] and widths[0] > 3
        return "space" if is_table and widths.count(widths[0]) > 0.9 * len(lines) else None
    used = "".join(max(line[i : i + 1] for line in lines) for i in range(max(map(len, lines))))
    spans = [f"{run.start() + 1}-{run.end()}" for run in re.finditer(r"\S+", used)]
    first, last = (spans[0], spans[-1]) if len(spans) > 1 else ("1-8", f"9-{len(used)}")
    raise file.refusal(
        f"it looks like fixed-width records, with text at {', '.join(spans[:12])}",
        f'Give the fields, counted from 1, as in --layout "person_id={first},answers={last}", or '
        "name a table with the columns name, start and end, as in --layout layout.csv.",
    )


def count_distinct(cells: pl.Series) -> int:
    """Count the different values, blanks apart."""
    return cells.n_unique() - cells.has_nulls()


def rows_per_value(cells: pl.Series) -> float:
    """The mean number of rows that share a value, blanks apart."""
    return cells.count() / max(1, count_distinct(cells))


def depends_on(cells: pl.Series, other: pl.Series) -> bool:
    """Whether rows that agree in `other` agree in `cells`, blanks apart."""
    pairs = pl.DataFrame({"cells": cells, "other": other}).drop_nulls()
    return pairs.n_unique() == pairs["other"].n_unique()


def as_numbers(cells: pl.Series) -> pl.Series:
    """Parse text as numbers, with null for anything else and for numbers as long as ids."""
    numbers = drop_name(cells).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return numbers.set(~(numbers.abs() < 1e9), None)


def holds_responses(cells: pl.Series) -> bool:
    """Whether there are few different values, nearly all small numbers, letters or marks."""
    counts = cells.rename("text").value_counts().iter_rows()
    odd = (n for text, n in counts if not _CODE.fullmatch(response_code(text) or "0"))
    return count_distinct(cells) <= MOST_CODES and sum(odd) <= 0.1 * cells.count()


def holds_packed_responses(cells: pl.Series) -> bool:
    """Whether the cells are packed responses: long, in a small alphabet, varied throughout."""
    texts = cells.rename("text").drop_nulls().gather_every(max(1, cells.count() // 500))
    length = min(200, int(texts.str.len_chars().quantile(0.5) or 0))
    if length < 4 or names.id_rank(cells.name) or names.mentions(cells.name, names.DETAIL):
        return False
    letters = texts.str.to_uppercase().str.extract_all(r"[^\s.]").explode().drop_nulls()
    common = letters.unique_counts().top_k(7).sum() >= 0.93 * len(letters)
    varying = sum(texts.str.slice(i, 1).n_unique() > 1 for i in range(length))
    return common and varying >= 0.8 * length and texts.n_unique() >= min(8, len(texts))


def find_id(sample: FileSample, given: str | None) -> tuple[str, str]:
    """Return the column that identifies examinees, and the evidence. `given` is from --id."""
    frame = sample.frame
    if given:
        if column := Spellings([*frame.columns, ROW_NUMBERS]).find(given):
            return column, "As given."
        remedy = f"Give one of {listed(frame.columns, 20)}, or {ROW_NUMBERS}."
        raise sample.file.refusal(f"there is no column {given!r}", remedy)
    filled = [cells for cells in frame if cells.count() >= 0.8 * frame.height]
    if named := [c for c in filled if names.id_rank(c.name) and count_distinct(c) > 1]:
        best = max(named, key=lambda cells: (names.id_rank(cells.name) > 1, count_distinct(cells)))
        return best.name, "It is named like one."
    unique = [
        cells.name
        for cells in filled
        if rows_per_value(cells) < 1.02 or names.mentions(cells.name, names.LOGIN)
        if not (names.family(cells.name) and holds_responses(cells))
        and not holds_packed_responses(cells)
        if not names.mentions(cells.name, names.SUMMARY | (names.DETAIL - names.PERSONAL))
    ]
    if unique:
        best = min(unique, key=lambda n: (n == ROW_NAMES, names.mentions(n, names.PERSONAL)))
        return best, "No column is named like an id, but this one tells examinees apart."
    first = frame.to_series()
    is_detail = names.mentions(first.name, (names.DETAIL - names.NAME) | names.FACET | names.ITEM)
    is_other = is_detail or holds_responses(first) or holds_packed_responses(first)
    repeats = count_distinct(first) > 1 and rows_per_value(first) >= LONG_ROWS_PER_ID
    if frame.width <= 8 and not is_other and repeats:
        return first.name, "The first column, with several rows for each value."
    return ROW_NUMBERS, "No column identifies examinees, so they are numbered from 1."


def find_form(frame: pl.DataFrame) -> str | None:
    """The column that names each examinee's form, if there is one."""
    forms = (c for c in frame if names.means_only(re.sub("(?i)key", "", c.name), names.FORM))
    return next((cells.name for cells in forms if 0 < count_distinct(cells) <= 500), None)


def find_items(frame: pl.DataFrame, candidates: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the `candidates` that are item columns, and those that may or may not be."""
    few_valued = {name for name in candidates if count_distinct(frame[name]) <= MOST_CODES}
    details = {n for n in candidates if names.mentions(n, names.DETAIL | names.SUMMARY)}
    details -= set(filter(names.is_question, details))
    series = names.group_series(candidates)
    series = [group for group in series if 2 * len(few_valued.intersection(group)) > len(group)]
    largest = max(map(len, series), default=0)
    in_series = {
        name
        for group in series
        # A short series next to a long one may be from a questionnaire.
        if len(group) >= min(4, largest / 4) or names.mentions(group[0], names.ITEM_KINDS)
        for name in group
        # race1 to race5 are details, but score1 to score40 are items.
        if name not in details
        or (len(group) >= min(8, max(3, largest)) and not names.is_total(name))
    }
    rest = (frame[name] for name in few_valued - in_series - details)
    lone = {c.name for c in rest if c.count() and (holds_responses(c) or names.is_question(c.name))}
    items = in_series | lone if len(in_series) <= len(lone) else in_series
    return [n for n in candidates if n in items], [n for n in candidates if n in lone - items]


def write_keep_and_ignore(draft: Draft, details: Sequence[str], unused: Sequence[str]) -> list[str]:
    """Write `keep` for `details`, and `ignore` for totals and `unused`. Return the kept columns."""
    reserved = RESERVED_COLUMNS | {"person_id", "form", ROW_NAMES}
    summaries = {name for name in details if names.mentions(name, names.SUMMARY)}
    keep = [n for n in details if names.mentions(n, names.DETAIL) or n not in summaries]
    if keep := [name for name in keep if name not in reserved]:
        draft.guess(f"Not scored, but carried to the outputs: {listed(keep, 20)}.", keep=keep)
    if ignore := [name for name in (*details, *unused) if name not in keep]:
        draft.guess(f"Not used: {listed(ignore, 20)}.", ignore=ignore)
    return keep


def write_long_keep_and_ignore(
    draft: Draft, frame: pl.DataFrame, ids: pl.Series, others: Sequence[str]
) -> list[str]:
    """As `write_keep_and_ignore`, but ignore and return those that vary within an examinee."""
    varying = [name for name in others if not depends_on(frame[name], ids)]
    write_keep_and_ignore(draft, [name for name in others if name not in varying], varying)
    return varying


class InitOptions(NamedTuple):
    """What the user said with --id, --kind and --columns."""

    id: str | None = None
    kind: str | None = None
    columns: tuple[str, ...] = ()


class LongResponses(NamedTuple):
    """The shape of a file with a row for each response: its item and response columns."""

    item: str
    response: str


class RatingColumns(NamedTuple):
    """The shape of a file of ratings."""

    scores: list[str]  # one column, or one for each criterion or rater
    varying: list[str]  # the other columns that do not just describe the examinee


def infer_shape(
    sample: FileSample, id_column: str, told: InitOptions
) -> LongResponses | RatingColumns | None:
    """Decide whether the file holds long responses or ratings. None means a row per examinee."""
    frame, ids = sample.frame, sample.ids(id_column)
    form = find_form(frame)
    others = [name for name in frame.columns if name not in (id_column, ROW_NAMES, form)]
    rater, item = names.find_column(others, names.RATER), names.find_column(others, names.ITEM)
    repeats = rows_per_value(ids) >= (1.05 if rater else LONG_ROWS_PER_ID)
    varying = [n for n in others if n == rater or not (repeats and depends_on(frame[n], ids))]
    numeric = [name for name in varying if _holds_scores(frame[name])]
    has_key = any("key" in names.words_in(name) for name in varying)
    order = (names.RESPONSE, names.SCORE) if has_key else (names.SCORE, names.RESPONSE)
    named_score = names.find_column(varying, order[0]) or names.find_column(varying, order[1])
    criteria = [name for name in numeric if name != named_score]
    scores = [named_score] if named_score and len(criteria) < 2 else criteria
    if told.columns:
        scores = [
            n for n in match_headings(told.columns, others) if n in told.columns or n in numeric
        ]

    by_rater = sum(names.mentions(name, names.RATER) for name in scores) > max(1, len(scores) / 3)
    mentions_ratings = rater or sample.file.name.lower().startswith("rating")
    is_rated = facets_in(told.columns) or by_rater or (repeats and mentions_ratings)
    kind = told.kind or ("ratings" if is_rated else None)
    if kind != "ratings" and id_column in frame and not told.columns:
        # A long file sorted by item may show each id once in the rows that were looked at.
        if item and (named_score or len(numeric) == 1):
            return LongResponses(item, named_score or numeric[0])
        if repeats and len(varying) == 2 and (kind or not names.find_column(varying, names.FACET)):
            return LongResponses(*sorted(varying, key=lambda name: name in scores))
    has_facet = repeats and names.find_column(varying, names.LABELS)
    is_test = not has_facet or names.are_items(scores) or len(scores) > 12
    if kind == "items" or (not kind and is_test):
        return None
    return RatingColumns(scores, [name for name in varying if name not in scores])


def _holds_scores(cells: pl.Series) -> bool:
    """Whether the cells are mostly numbers, under no name of a facet, a total or a detail."""
    name = cells.name
    if names.means_only(name, names.LABELS) or names.is_total(name) or names.is_detail(name):
        return False
    # A rater from a pool may have N/A on most rows.
    numbers = as_numbers(cells)
    distinct = count_distinct(cells)
    is_numeric = 2 * numbers.count() > cells.count() or 2 * count_distinct(numbers) >= distinct > 0
    return is_numeric and distinct <= 256
