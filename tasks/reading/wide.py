"""Responses with one row per examinee and one column per item."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from ...schemas import limits
from ...schemas.errors import InputError, listed, refusal
from ...schemas.study.patterns import idle_patterns, picked
from .batch import ResponseBatch
from .codes import Codebook
from .faults import Faults
from .files import OpenFile
from .names import Spellings, nearest_hint
from .people import People, report_unused
from .rows import BLOCK_CELLS, InputFile, Rows
from .table import check_same_columns


def check_item_count(file: str, count: int) -> None:
    if count > limits.ITEMS:
        what = f"{count:,} items is more than the limit of {limits.ITEMS:,}"
        raise refusal(file, what, "Check that this is the right file, or split the study.")


def no_column_matches(file: str, patterns: Sequence[str], columns: Sequence[str]) -> InputError:
    """The refusal of a pattern that picks none of a file's `columns`."""
    remedy = f"A pattern must fit a whole heading. The columns are {listed(columns, 20)}."
    return refusal(file, f"no column matches {listed(map(repr, patterns))}", remedy)


def report_absent_items(faults: Faults, items: list[str], where: str, remedy: str) -> None:
    what = f"in the items file but not in {where}: {listed(map(repr, items))}"
    faults.count(len(items), "item", what, remedy, ())


class Wide:
    def __init__(self, people: People) -> None:
        self.people = people
        self.items = people.items
        self.codebook = Codebook()
        self._first_file = ""
        self._unused: list[str] = []
        self._forms_seen: set[str | None] = set()

    def prepare(self, file: InputFile) -> InputFile:
        return replace(file, expected=Spellings([*self.people.headings, *self.items]))

    def start(self, opened: OpenFile) -> None:
        others = self.people.check_columns(opened, ())
        self._forms_seen = set()
        if self.people.source.columns:
            others = self._item_columns(opened, others)
        if self.people.forms:
            items = set(self.items)
            self._unused = [name for name in others if name not in items]
            report_unused(opened, self._unused, " If it is an item, add it to the items file.")
        elif self.items:
            check_same_columns(opened, self._first_file, self.items, others)
        elif others:
            check_item_count(opened.file.name, len(others))
            self.items, self._first_file = others, opened.file.name
        else:
            remedy = "Check that this is the right file. If it is one column, set `delimiter`."
            raise opened.file.refusal("there are no item columns", remedy)

    def _item_columns(self, opened: OpenFile, others: list[str]) -> list[str]:
        """Those that `columns` picks. The rest must be ignored, so that no item is lost unseen."""
        source, file = self.people.source, opened.file
        items = picked(source.columns, others)
        # With an items file, one form's own file may have nothing for one of the patterns.
        if (idle := idle_patterns(source.columns, others)) and not (items and self.people.forms):
            raise no_column_matches(file.name, idle, others)
        taken = set(items)
        rest = [name for name in others if name not in taken]
        if self.people.forms and (left_out := [name for name in rest if name in self.items]):
            what = f"`columns` leaves out {listed(map(repr, left_out))}, which the items file lists"
            raise file.refusal(what, "Make the two agree, or remove `columns`.")
        ignored = set(picked(source.ignore, opened.columns))
        unused = [name for name in rest if name not in ignored]
        report_unused(opened, unused, " If it is an item, add it to `columns`.")
        return items

    def batches(
        self, opened: OpenFile, rows: Rows, people: pl.DataFrame
    ) -> Iterator[ResponseBatch]:
        self._check_items_present(opened, people)
        columns = set(opened.columns)
        present = {i: item for i, item in enumerate(self.items) if item in columns}
        # A form's own file may hold few of the items, and its batches still hold them all.
        step = max(1, 4 * BLOCK_CELLS // len(self.items))
        for start in range(0, people.height, step):
            part, who = rows[start : start + step], people[start : start + step]
            texts = pl.DataFrame({str(i): part.frame[item] for i, item in present.items()})
            codes = self.codebook.encode(opened.file, texts)
            cells = np.zeros((len(self.items), who.height), self.codebook.dtype)
            for i, code in zip(present, codes, strict=True):
                cells[i] = code
            yield ResponseBatch(who, self.items, cells, self.codebook.values, part.origins.place)

    def _check_items_present(self, opened: OpenFile, people: pl.DataFrame) -> None:
        """A file needs the items of those forms that its own examinees took."""
        forms = [form for form in self.people.forms_of(people) if form not in self._forms_seen]
        self._forms_seen.update(forms)
        present = set(opened.columns)
        if absent := [item for item in self.people.items_on(forms) if item not in present]:
            hint = nearest_hint(absent[0], self._unused)
            remedy = f"Add a column for each item or correct its name{hint}."
            report_absent_items(opened.file.faults, absent, opened.file.name, remedy)
