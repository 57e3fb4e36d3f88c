"""Responses packed into a string, one character for each item of the examinee's form."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from ...schemas.errors import Place
from .batch import ResponseBatch
from .codes import BLANKS, Cells, Codebook
from .files import OpenFile
from .names import SPACES, Spellings
from .people import Forms, People, report_unused
from .rows import BLOCK_CELLS, InputFile, Rows
from .wide import check_item_count


class Packed:
    def __init__(self, people: People) -> None:
        self.people, self.source = people, people.source
        self.forms: Forms = people.forms
        self.items = people.items
        self.codebook = Codebook()

    def prepare(self, file: InputFile) -> InputFile:
        return replace(file, expected=Spellings([*self.people.headings, *self.source.packed]))

    def start(self, opened: OpenFile) -> None:
        others = self.people.check_columns(opened, self.source.packed)
        report_unused(opened, others)

    def batches(
        self, opened: OpenFile, rows: Rows, people: pl.DataFrame
    ) -> Iterator[ResponseBatch]:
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
        return ResponseBatch(people, self.items, cells, self.codebook.values, locate)

    def _strings(self, opened: OpenFile, rows: Rows, length: int) -> pl.Series:
        """One string of exactly `length` characters for each row."""
        parts = []
        for name in self.source.packed:
            part = rows.column(name).fill_null("")
            usual = self._usual_length(part)
            # R's NA for a whole string, unless the string really is that short.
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
        """Persons x positions."""
        points = np.frombuffer(strings.str.join().item().encode("utf-32-le"), np.uint32)
        lookup = np.zeros(int(points.max()) + 1, np.uint16)
        lookup[points] = 1
        seen = np.flatnonzero(lookup)
        lookup[seen] = self.codebook.learn(opened.file, [chr(point) for point in seen])
        return lookup[points].reshape(len(strings), -1)
