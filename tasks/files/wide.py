"""Responses with one row for each examinee: a column for each item, or a packed string."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from ...schemas import limits
from ...schemas.errors import InputError, Place, listed, refusal
from ...schemas.study.source import match_headings, unmatched_patterns
from .codes import BLANKS, Cells, Codebook, ResponseBatch
from .formats import OpenFile
from .names import SPACES, Faults, Spellings, nearest_hint
from .people import Forms, PersonColumns, report_unused
from .rows import BLOCK_CELLS, Rows, SourceFile


def check_item_count(file: str, count: int) -> None:
    """Raise InputError if `count` is over the limit on items."""
    if count > limits.ITEMS:
        what = f"{count:,} items is more than the limit of {limits.ITEMS:,}"
        raise refusal(file, what, "Check that this is the right file, or split the study.")


def no_column_matches(file: str, patterns: Sequence[str], columns: Sequence[str]) -> InputError:
    """The InputError for `patterns` that pick none of a file's `columns`."""
    remedy = f"A pattern must fit a whole heading. The columns are {listed(columns, 20)}."
    return refusal(file, f"no column matches {listed(map(repr, patterns))}", remedy)


def report_absent_items(faults: Faults, items: list[str], where: str, remedy: str) -> None:
    """Record a fault for `items` that the items file lists but the responses lack."""
    what = f"in the items file but not in {where}: {listed(map(repr, items))}"
    faults.count(len(items), "item", what, remedy, ())


class WideReader:
    """Reads files with a column for each item."""

    def __init__(self, people: PersonColumns) -> None:
        self.people = people
        self.items = people.items
        self.codebook = Codebook()
        self._first_file = ""
        self._unused: list[str] = []
        self._forms_seen: set[str | None] = set()

    def prepare(self, file: SourceFile) -> SourceFile:
        """Return `file` with the headings that are expected in it."""
        return replace(file, expected=Spellings([*self.people.headings, *self.items]))

    def start(self, opened: OpenFile) -> None:
        """Check a file's columns. With no items file, the first file's columns are the items."""
        others = self.people.check_columns(opened, ())
        self._forms_seen = set()
        if self.people.source.columns:
            others = self._item_columns(opened, others)
        if self.people.forms:
            items = set(self.items)
            self._unused = [name for name in others if name not in items]
            report_unused(opened, self._unused, " If it is an item, add it to the items file.")
        elif self.items:
            opened.check_same_columns(self._first_file, self.items, others)
        elif others:
            check_item_count(opened.file.name, len(others))
            self.items, self._first_file = others, opened.file.name
        else:
            remedy = "Check that this is the right file. If it is one column, set `delimiter`."
            raise opened.file.refusal("there are no item columns", remedy)

    def _item_columns(self, opened: OpenFile, others: list[str]) -> list[str]:
        """The columns that `columns` picks. The rest must be ignored, so that no item is lost."""
        source, file = self.people.source, opened.file
        items = match_headings(source.columns, others)
        # With an items file, one form's own file may have nothing for one of the patterns.
        if (idle := unmatched_patterns(source.columns, others)) and not (
            items and self.people.forms
        ):
            raise no_column_matches(file.name, idle, others)
        taken = set(items)
        rest = [name for name in others if name not in taken]
        if self.people.forms and (left_out := [name for name in rest if name in self.items]):
            what = f"`columns` leaves out {listed(map(repr, left_out))}, which the items file lists"
            raise file.refusal(what, "Make the two agree, or remove `columns`.")
        ignored = set(match_headings(source.ignore, opened.columns))
        unused = [name for name in rest if name not in ignored]
        report_unused(opened, unused, " If it is an item, add it to `columns`.")
        return items

    def batches(
        self, opened: OpenFile, rows: Rows, people: pl.DataFrame
    ) -> Iterator[ResponseBatch]:
        """Yield the responses in `rows`. `people` has the id and details of each row."""
        self._check_items_present(opened, people)
        columns = set(opened.columns)
        present = {i: item for i, item in enumerate(self.items) if item in columns}
        # A form's own file may hold few of the items, and its batches still hold them all.
        step = max(1, 4 * BLOCK_CELLS // len(self.items))
        for start in range(0, people.height, step):
            part, examinees = rows[start : start + step], people[start : start + step]
            texts = pl.DataFrame({str(i): part.frame[item] for i, item in present.items()})
            codes = self.codebook.encode(opened.file, texts)
            cells = np.zeros((len(self.items), examinees.height), self.codebook.dtype)
            for i, code in zip(present, codes, strict=True):
                cells[i] = code
            yield ResponseBatch(
                people=examinees,
                items=self.items,
                cells=cells,
                values=self.codebook.values,
                locate=part.origins.place,
            )

    def _check_items_present(self, opened: OpenFile, people: pl.DataFrame) -> None:
        """A file needs the items of those forms that its own examinees took."""
        forms = [form for form in self.people.forms_of(people) if form not in self._forms_seen]
        self._forms_seen.update(forms)
        present = set(opened.columns)
        if absent := [item for item in self.people.items_on(forms) if item not in present]:
            hint = nearest_hint(absent[0], self._unused)
            remedy = f"Add a column for each item or correct its name{hint}."
            report_absent_items(opened.file.faults, absent, opened.file.name, remedy)


class PackedReader:
    """Reads files with strings of responses, one character to an item."""

    def __init__(self, people: PersonColumns) -> None:
        self.people, self.source = people, people.source
        self.forms: Forms = people.forms
        self.items = people.items
        self.codebook = Codebook()

    def prepare(self, file: SourceFile) -> SourceFile:
        """Return `file` with the headings that are expected in it."""
        return replace(file, expected=Spellings([*self.people.headings, *self.source.packed]))

    def start(self, opened: OpenFile) -> None:
        """Check a file's columns."""
        others = self.people.check_columns(opened, self.source.packed)
        report_unused(opened, others)

    def batches(
        self, opened: OpenFile, rows: Rows, people: pl.DataFrame
    ) -> Iterator[ResponseBatch]:
        """Yield the responses in `rows`. `people` has the id and details of each row."""
        if not self.forms:
            self._number_items(opened, rows)
        step = max(1, 4 * BLOCK_CELLS // len(self.items))
        for start in range(0, people.height, step):
            yield self._batch(opened, rows[start : start + step], people[start : start + step])

    def _number_items(self, opened: OpenFile, rows: Rows) -> None:
        """With no items file, the items are named by position."""
        count = sum(self._usual_length(rows.column(name)) for name in self.source.packed)
        if not count:
            raise opened.file.refusal("the response strings are blank", "Check `packed`.")
        check_item_count(opened.file.name, count)
        self.items = [f"item_{position + 1}" for position in range(count)]
        self.forms = {None: self.items}

    def _usual_length(self, strings: pl.Series) -> int:
        lengths = strings.str.len_chars()
        lengths = lengths.filter(lengths > 0)
        usual = lengths if self.source.pad_packed else lengths.mode()
        return max(usual.unique().to_list(), default=0)

    def _batch(self, opened: OpenFile, rows: Rows, people: pl.DataFrame) -> ResponseBatch:
        index = {item: i for i, item in enumerate(self.items)}
        cells = np.zeros((len(self.items), people.height), np.uint16)
        for form in self.people.forms_of(people):
            takers = (
                np.arange(people.height) if form is None else np.flatnonzero(people["form"] == form)
            )
            items = self.forms[form]
            strings = self._strings(opened, rows[takers], len(items))
            positions = np.array([index[item] for item in items])
            cells[positions[:, None], takers] = self._encode(opened, strings).T
        origins, column = rows.origins, " + ".join(self.source.packed)

        def locate(row: int, item: str, value: str | None) -> Place:
            items = list(self.forms[people["form"][row] if self.people.form_names else None])
            position = f"position {items.index(item) + 1}, " if item in items else ""
            return origins.place(row, f"{column} ({position}item {item})", value)

        cells = cells.astype(self.codebook.dtype)
        return ResponseBatch(
            people=people, items=self.items, cells=cells, values=self.codebook.values, locate=locate
        )

    def _strings(self, opened: OpenFile, rows: Rows, length: int) -> pl.Series:
        """One string of exactly `length` characters for each row."""
        parts = []
        for name in self.source.packed:
            part = rows.column(name).fill_null("")
            usual = self._usual_length(part)
            # R writes NA for a missing string. It is two responses only if strings are that short.
            absent = part.is_in(["", *(mark for mark in BLANKS if len(mark) != min(usual, length))])
            parts.append(part.set(absent, " " * usual))
        strings = pl.select(pl.concat_str(parts)).to_series()
        used = strings.str.strip_chars_end(SPACES).str.len_chars()
        wrong = {"longer": (used > length, "Check the items file, and look for stray characters.")}
        if not self.source.pad_packed:
            wrong["shorter"] = (
                (strings.str.len_chars() < length) & (used > 0),
                "Check that no leading zeros or blanks were lost. "
                "If only blanks at the end were trimmed, set `pad_packed = true`.",
            )
        for how, (bad, remedy) in wrong.items():
            what = f"{how} than the form's {length} items"
            places = rows.places(bad.arg_true(), self.source.packed[0])
            opened.file.faults.count(int(bad.sum()), "response string", what, remedy, places)
        return strings.str.slice(0, length).str.pad_end(length)

    def _encode(self, opened: OpenFile, strings: pl.Series) -> Cells:
        """The codebook's index of each character, as persons x positions."""
        code_points = np.frombuffer(strings.str.join().item().encode("utf-32-le"), np.uint32)
        lookup = np.zeros(int(code_points.max()) + 1, np.uint16)
        lookup[code_points] = 1
        seen = np.flatnonzero(lookup)
        lookup[seen] = self.codebook.learn(opened.file, [chr(point) for point in seen])
        return lookup[code_points].reshape(len(strings), -1)
