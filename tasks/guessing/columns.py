"""Telling the id, the form and examinees' details from their responses."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from ...schemas.errors import listed
from ..items.inputs.validate import RESERVED_COLUMNS
from ..reading import ROW_NAMES, ROW_NUMBERS, response_code
from . import names
from .draft import Draft

MOST_CODES = 40  # different responses to one item
LONG = 1.5  # rows for each id, from which a file has several rows for each examinee
_CODE = re.compile(r"-?\d{1,3}([.,]5)?|\D|[A-H]([|,; ]?[A-H]){1,3}")


@dataclass(frozen=True)
class Identity:
    column: str
    why: str
    repeats: bool = False


def distinct(cells: pl.Series) -> int:
    return cells.n_unique() - cells.has_nulls()


def rows_per_value(cells: pl.Series) -> float:
    return cells.count() / max(1, distinct(cells))


def depends_on(cells: pl.Series, other: pl.Series) -> bool:
    """Whether rows that agree in `other` agree in `cells`, blanks apart."""
    pairs = pl.DataFrame({"cells": cells, "other": other}).drop_nulls()
    return pairs.n_unique() == pairs["other"].n_unique()


def holds_responses(cells: pl.Series) -> bool:
    """Few different values, nearly all of them small numbers, letters or marks."""
    if distinct(cells) > MOST_CODES:
        return False
    counts = cells.rename("text").value_counts().iter_rows()
    odd = sum(n for text, n in counts if not _CODE.fullmatch(response_code(text) or "0"))
    return odd <= 0.1 * cells.count()


def find_id(frame: pl.DataFrame, given: str | None) -> Identity:
    if given is not None:
        return Identity(given, "As given.", given in frame and rows_per_value(frame[given]) >= LONG)
    filled = [cells for cells in frame if cells.count() >= 0.8 * frame.height]
    named = [cells for cells in filled if names.id_rank(cells.name) and distinct(cells) > 1]
    if named:
        best = max(named, key=lambda c: (names.id_rank(c.name) > 1, distinct(c)))
        why = "It is named like one."
        return Identity(best.name, why, rows_per_value(best) >= LONG)
    unique = [
        cells.name
        for cells in filled
        if rows_per_value(cells) < 1.02
        and not (names.family(cells.name) and holds_responses(cells))
        and not names.says(cells.name, names.SUMMARY | (names.DETAIL - names.PERSONAL))
        and not holds_strings(cells)
    ]
    if unique:
        best = min(unique, key=lambda name: (name == ROW_NAMES, names.says(name, names.PERSONAL)))
        return Identity(best, "No column is named like an id, but this one differs on each row.")
    first = frame.to_series()
    is_detail = names.says(first.name, (names.DETAIL - names.NAME) | names.FACET | names.ITEM)
    if frame.width <= 8 and not is_detail and distinct(first) > 1 and not holds_strings(first):
        counts = first.rename("id").value_counts()["count"]
        if not holds_responses(first) and (counts > 1).sum() > len(counts) / 2:
            return Identity(first.name, "The first column, with several rows for each value.", True)
    return Identity(ROW_NUMBERS, "No column identifies examinees, so they are numbered from 1.")


def holds_strings(cells: pl.Series) -> bool:
    """Packed responses: long texts in a small alphabet, which vary at nearly every position."""
    texts = cells.rename("text").drop_nulls().gather_every(max(1, cells.count() // 500))
    length = int(texts.str.len_chars().quantile(0.5) or 0)
    if length < 4 or names.id_rank(cells.name) or names.says(cells.name, names.DETAIL):
        return False
    letters = texts.str.to_uppercase().str.extract_all(r"[^\s.]").explode().drop_nulls()
    common = letters.rename("letter").value_counts(sort=True).head(7)
    varying = sum(texts.str.slice(at, 1).n_unique() > 1 for at in range(min(length, 200)))
    return (
        common["count"].sum() >= 0.93 * len(letters)
        and varying >= 0.8 * min(length, 200)
        and texts.n_unique() >= min(8, len(texts))
    )


def find_form(frame: pl.DataFrame) -> str | None:
    forms = (cells for cells in frame if names.names_only(cells.name, names.FORM))
    return next((cells.name for cells in forms if 0 < distinct(cells) <= 500), None)


def find_items(frame: pl.DataFrame, candidates: Sequence[str]) -> tuple[list[str], list[str]]:
    """The item columns, and those that may or may not be items."""
    alike = {
        name
        for name in candidates
        if holds_responses(frame[name]) or (names.is_question(name) and _few_values(frame[name]))
    }
    families: dict[str | None, list[str]] = defaultdict(list)
    for name in candidates:
        families[names.family(name)].append(name)
    families.pop(None, None)
    series = [
        members
        for members in families.values()
        if len(members) > 1 and sum(_few_values(frame[m]) for m in members) > len(members) / 2
    ]
    largest = max(map(len, series), default=0)
    # Two or three beside a long series may be a questionnaire's.
    series = [
        s for s in series if len(s) >= min(4, largest / 4) or names.says(s[0], names.ITEM_KINDS)
    ]
    timed = names.SUMMARY - {"score", "raw", "subtest", "part", "section", "level"}
    in_series = {
        name
        for members in series
        for name in members
        # race1 to race5 are details, but score1 to score40 are items.
        if not _is_about_examinee(name)
        or (len(members) >= min(8, max(3, largest)) and not names.says(name, timed))
    }
    lone = [n for n in candidates if n in alike - in_series and not _is_about_examinee(n)]
    lone = [name for name in lone if frame[name].count()]
    if len(in_series) <= len(lone):
        return [name for name in candidates if name in in_series or name in lone], []
    return [name for name in candidates if name in in_series], lone


def _few_values(cells: pl.Series) -> bool:
    return distinct(cells) <= MOST_CODES


def _is_about_examinee(name: str) -> bool:
    return names.says(name, names.DETAIL | names.SUMMARY) and not names.is_question(name)


def scored_copies(frame: pl.DataFrame, items: Sequence[str]) -> dict[str, str]:
    """Where a file has both Q1 and Q1_score: from each option column to its score column."""
    by_number: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name in items:
        by_number[tuple(re.findall(r"\d+", name))].append(name)
    copies = {}
    for pair in (members for members in by_number.values() if len(members) == 2):
        scores, options = sorted(pair, key=lambda name: distinct(frame[name]))
        right_wrong = set(map(response_code, frame[scores].unique())) <= {"0", "1", None}
        more = distinct(frame[options]) > 2
        if right_wrong and more and depends_on(frame[scores], frame[options]):
            copies[options] = scores
    return copies if 4 * len(copies) >= len(items) else {}


def write_others(draft: Draft, details: Sequence[str], unused: Sequence[str] = ()) -> list[str]:
    """Set `keep` and `ignore`, and return the kept columns."""
    reserved = RESERVED_COLUMNS | {"person_id", "form", ROW_NAMES}
    keep = [
        name
        for name in details
        if name not in reserved
        and (names.says(name, names.DETAIL) or not names.says(name, names.SUMMARY))
    ]
    if keep:
        draft.guess(f"Not scored, but carried to the outputs: {listed(keep, 20)}.")
        draft.set("keep", keep)
    if ignore := [name for name in (*details, *unused) if name not in keep]:
        draft.guess(f"Not used (totals, times, row numbers and the like): {listed(ignore, 20)}.")
        draft.set("ignore", ignore)
    return keep
