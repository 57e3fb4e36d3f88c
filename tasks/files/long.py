"""Responses with one row for each examinee and item, in any order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ...schemas.errors import Place, listed
from .codes import Cells, Codebook, ResponseBatch
from .formats import InputFiles, OpenFile
from .names import Spellings, fold_name
from .people import PersonColumns, report_unused
from .rows import BLOCK_CELLS, Rows, SourceFile, first_few
from .wide import check_item_count, report_absent_items


@dataclass(frozen=True)
class _LongBlock:
    """One block of a long file's rows, in about a dozen bytes each."""

    file: SourceFile
    person: NDArray[np.uint32]  # numbered in order of first appearance
    item: NDArray[np.uint16]
    code: Cells
    line: NDArray[np.uint32]
    first_person: int  # the lowest number in `person`
    last_person: int  # the highest


class LongReader:
    """Reads a long file. It holds every row, since an examinee's last response may be anywhere."""

    def __init__(self, people: PersonColumns, item: str, response: str) -> None:
        self.people, self.item_column, self.response_column = people, item, response
        self.items = {item: i for i, item in enumerate(people.items)}
        self.codebook = Codebook()
        self._spellings = Spellings(self.items)
        self._first_spellings: dict[str, str] = {}
        self._blocks: list[_LongBlock] = []
        self._details: list[Rows] = []
        self._ids = pl.Categorical(pl.Categories.random())
        self._ids_in_use: list[pl.Series] = []  # Polars forgets categories that nothing holds
        self._person_numbers = np.zeros(0, np.int64)  # from an id's category to its person number
        self._person_count = 0
        self._detail_hashes = np.zeros(0, np.uint64)  # a hash of each person's latest details

    def prepare(self, file: SourceFile) -> SourceFile:
        """Return `file` with the headings that are expected in it."""
        headings = [*self.people.headings, self.item_column, self.response_column]
        return replace(file, expected=Spellings(headings))

    def add(self, opened: OpenFile) -> None:
        """Take in all of a file's rows, recording faults for those that cannot be used."""
        columns = [self.item_column, self.response_column]
        report_unused(opened, self.people.check_columns(opened, columns))
        for rows in self.people.blocks(opened):
            people = Rows(self.people.select(opened, rows), rows.origins)
            item = self._item_numbers(opened, rows)
            good = (item.is_not_null() & people.frame["person_id"].is_not_null()).arg_true()
            if len(good) < len(item):
                without_id = people[people.frame["person_id"].is_null().arg_true()]
                self.people.usable_rows(without_id, opened.file.faults)  # to record the faults
                rows, people, item = rows[good], people[good], item[good]
            if len(good):
                self._store(opened.file, rows, people, item)

    def _item_numbers(self, opened: OpenFile, rows: Rows) -> pl.Series:
        """Each row's index in `items`, or null for a blank or unknown item."""
        texts = opened.grid.tidy(rows.column(self.item_column).to_frame()).to_series()
        distinct = texts.drop_nulls().unique(maintain_order=True)
        if not self.people.forms:
            check_item_count(opened.file.name, len(distinct))
        names = {text: self._item_name(text) for text in distinct}
        check_item_count(opened.file.name, len(self.items))
        known = {text: self.items[name] for text, name in names.items() if name is not None}
        numbers = texts.replace_strict(known, default=None, return_dtype=pl.UInt16)
        bad = numbers.is_null().arg_true()
        opened.file.faults.count(
            len(bad),
            "row",
            "with an item that is blank or not in the items file",
            "Correct the item id, or add it to the items file.",
            rows.places(bad, self.item_column),
        )
        return numbers

    def _item_name(self, text: str) -> str | None:
        """The item that `text` stands for. With no items file, new text is a new item."""
        if self.people.forms:
            return self._spellings.find(text)
        name = self._first_spellings.setdefault(fold_name(text), text)
        self.items.setdefault(name, len(self.items))
        return name

    def _store(self, file: SourceFile, rows: Rows, people: Rows, item: pl.Series) -> None:
        """Keep a block of rows as numbers: examinee, item, response and line."""
        (code,) = self.codebook.encode(file, rows.column(self.response_column).to_frame())
        ids = people.frame["person_id"].cast(self._ids)
        self._ids_in_use.append(ids.head(1))
        categories = ids.to_physical().to_numpy()
        growth = max(0, int(categories.max()) + 1 - len(self._person_numbers))
        self._person_numbers = np.pad(self._person_numbers, (0, growth), constant_values=-1)
        is_new = self._person_numbers[categories] < 0
        new = pl.Series(categories[is_new]).unique(maintain_order=True)
        self._person_numbers[new.to_numpy()] = self._person_count + np.arange(len(new))
        self._person_count += len(new)
        person = self._person_numbers[categories].astype(np.uint32)
        block = _LongBlock(
            file=file,
            person=person,
            item=item.to_numpy(),
            code=code,
            line=rows.origins.frame["line"].to_numpy(),
            first_person=int(person.min()),
            last_person=int(person.max()),
        )
        self._blocks.append(block)
        self._note_details(people, person)

    def _note_details(self, people: Rows, person: NDArray[np.uint32]) -> None:
        """Keep the rows whose id, form and kept columns differ from the examinee's earlier ones."""
        hashes = people.frame.hash_rows().to_numpy()
        growth = self._person_count - len(self._detail_hashes)
        self._detail_hashes = np.pad(self._detail_hashes, (0, growth))
        is_first = pl.Series(hashes).is_first_distinct().to_numpy()
        is_new = (self._detail_hashes[person] != hashes) & is_first
        self._detail_hashes[person] = hashes
        details = people[np.flatnonzero(is_new)]
        # A copy, so that the block's text can be freed.
        frame = pl.DataFrame(details.frame.to_dict(as_series=False), schema=details.frame.schema)
        self._details.append(Rows(frame, details.origins))

    def batches(self, files: InputFiles) -> Iterator[ResponseBatch]:
        """Yield the responses taken in, with examinees in order of first appearance."""
        if not self._blocks:
            return
        people = self._merge_details(files)
        usable = self.people.usable_rows(people, files.faults)
        good = np.arange(self._person_count) if usable is None else usable.to_numpy()
        self._check_items_present(files, people.frame[good])
        step = max(1, 2 * BLOCK_CELLS // len(self.items))
        for start in range(0, len(good), step):
            yield self._batch(files, people, good[start : start + step])

    def _merge_details(self, files: InputFiles) -> Rows:
        """Merge each examinee's details. One such as the school need be on only one row."""
        details = Rows.joined(self._details)
        ids = details.frame["person_id"]
        first = ids.is_first_distinct().arg_true()
        columns = [ids.gather(first)]
        for name in details.frame.columns[1:]:
            pairs = pl.DataFrame({"id": ids, "value": details.frame[name]})
            agreed = pairs.select(pl.col("value").drop_nulls().first().over("id")).to_series()
            clashes = (pairs["value"] != agreed).arg_true()
            files.faults.count(
                ids.gather(clashes).n_unique(),
                "examinee",
                f"with more than one {name}",
                "Make it the same on all of an examinee's rows, or list the column under `ignore`.",
                details.places(clashes, name),
            )
            columns.append(agreed.gather(first).alias(name))
        return Rows(pl.DataFrame(columns), details.origins[first])

    def _check_items_present(self, files: InputFiles, people: pl.DataFrame) -> None:
        seen = np.zeros(len(self.items), dtype=bool)
        for block in self._blocks:
            seen[block.item] = True
        needed = self.people.items_on(self.people.forms_of(people))
        absent = [item for item in needed if not seen[self.items[item]]]
        remedy = "If nobody answered an item, give it one row with a blank response."
        report_absent_items(files.faults, absent, "the responses", remedy)

    def _batch(
        self, files: InputFiles, people: Rows, persons: NDArray[np.integer]
    ) -> ResponseBatch:
        """Gather the responses of `persons`, in ascending order, from every block."""
        lowest, highest = int(persons[0]), int(persons[-1])
        shape = (len(self.items), highest - lowest + 1)
        cells = np.zeros(shape, self.codebook.dtype)
        lines = np.zeros(shape, np.uint32)
        file_numbers = np.zeros(shape, np.min_scalar_type(len(files.files)))
        for block in self._blocks:
            if block.last_person < lowest or block.first_person > highest:
                continue
            rows = np.flatnonzero((block.person >= lowest) & (block.person <= highest))
            cell = np.ravel_multi_index((block.item[rows], block.person[rows] - lowest), shape)
            repeats = (lines.flat[cell] > 0) | ~pl.Series(cell).is_first_distinct().to_numpy()
            self._report_repeats(block, rows[repeats], people.frame)
            rows, cell = rows[~repeats], cell[~repeats]
            cells.put(cell, block.code[rows])
            lines.put(cell, block.line[rows])
            file_numbers.put(cell, block.file.number)
        origins, items = people.origins, self.items

        def locate(row: int, item: str, value: str | None) -> Place:
            cell = (items[item], persons[row] - lowest)
            if not lines[cell]:
                return origins.place(int(persons[row]), f"{self.item_column} (no row for {item})")
            file = files.files[file_numbers[cell]]
            return file.place(int(lines[cell]), f"{self.response_column} (item {item})", value)

        if len(persons) < shape[1]:
            cells = cells[:, persons - lowest]
        return ResponseBatch(
            people=people.frame[persons],
            items=list(items),
            cells=cells,
            values=self.codebook.values,
            locate=locate,
        )

    def _report_repeats(
        self, block: _LongBlock, rows: NDArray[np.integer], people: pl.DataFrame
    ) -> None:
        def place(row: int) -> Place:
            person_id = people["person_id"][int(block.person[row])]
            item = list(self.items)[block.item[row]]
            return block.file.place(int(block.line[row]), value=listed([person_id, item]))

        places = map(place, first_few(rows))
        what = "with the same examinee and item as an earlier row"
        remedy = "Keep one response for each examinee and item."
        block.file.faults.count(len(rows), "row", what, remedy, places)
