"""What every format is read into: rows of text under a header, within the size limits."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ...schemas import limits
from ...schemas.errors import PLACES_SHOWN, InputError, Place, listed, refusal
from ...schemas.study.source import TableSource
from .names import SPACES, Faults, Spellings, drop_name, nearest_hint, strip_cells

BLOCK_CELLS = 4_000_000

RowNumbers = Iterable[int] | NDArray[np.integer] | pl.Series

Block = tuple[pl.DataFrame, NDArray[np.integer]]
"""Cells exactly as written, and the line of each row."""

ROW_NAMES = "row_name"
"""The name given to a first column that has none, as R and pandas write it."""

ROW_NUMBERS = "row_number"
"""A column that counts the rows from 1, added where a caller expects it and the file has none."""


def first_few(rows: RowNumbers) -> list[int]:
    """As many of these row numbers as a message shows."""
    return [int(row) for row in islice(rows, PLACES_SHOWN)]


@dataclass(frozen=True)
class SourceFile:
    """One file of an input, with what its reader needs to know."""

    path: Path
    name: str  # in messages
    number: int  # among the input's files, from 0
    source: TableSource
    expected: Spellings  # the headings that locate the header
    faults: Faults

    @cached_property
    def signature(self) -> bytes:
        """The first four bytes, which name most binary formats. Raises InputError if unreadable."""
        try:
            with self.path.open("rb") as stream:
                return stream.read(4)
        except OSError as error:
            siblings = [path.name for path in self.path.parent.glob("*")]
            hint = "" if self.path.name in siblings else nearest_hint(self.path.name, siblings)
            raise self.refusal(
                f"{self.path} cannot be opened: {error.strerror}{hint}",
                "Check the path, which is relative to the study file.",
            ) from None

    @property
    def size(self) -> float:
        """The size in bytes; infinite for a frame, so that no limit on unpacking applies to it."""
        return self.path.stat().st_size if self.source.frame is None else float("inf")

    @property
    def is_gzipped(self) -> bool:
        """Whether the file starts as gzip does, whatever its name."""
        return self.signature.startswith(b"\x1f\x8b")

    def place(self, line: int | None, column: str | None = None, value: str | None = None) -> Place:
        """A place in this file, for a message. It names the file only if there are several."""
        return Place(line, column, value, self.name if len(self.source.file) > 1 else None)

    def refusal(self, what: str, remedy: str, *places: Place) -> InputError:
        """An InputError about this file, for the caller to raise."""
        return refusal(self.name, what, remedy, *places)


def source_files(source: TableSource, expected: Iterable[str] = ()) -> list[SourceFile]:
    """The files that `source` names, sharing one record of faults and the `expected` headings."""
    uses = Counter(path.name for path in source.file)
    names = [path.name if uses[path.name] == 1 else str(path) for path in source.file]
    spellings, faults = Spellings(expected), Faults(listed(names, most=2))
    return [
        SourceFile(
            path=path, name=name, number=number, source=source, expected=spellings, faults=faults
        )
        for number, (path, name) in enumerate(zip(source.file, names, strict=True))
    ]


@dataclass(frozen=True)
class Origins:
    """The file and line of each row."""

    files: Sequence[SourceFile]
    frame: pl.DataFrame  # file (an index into `files`) and line

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Concatenate the origins of consecutive blocks."""
        return cls(parts[0].files, pl.concat(part.frame for part in parts))

    def __getitem__(self, rows: slice | NDArray[np.integer] | pl.Series) -> Self:
        return replace(self, frame=self.frame[rows])

    def place(self, row: int, column: str | None = None, value: str | None = None) -> Place:
        """The file and line of `row` (from 0), for a message."""
        file, line = self.frame.row(row)
        return self.files[file].place(line, column, value)


@dataclass(frozen=True)
class Rows:
    """Text cells, with the origin of each row."""

    frame: pl.DataFrame
    origins: Origins

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Concatenate blocks. A column that one of them lacks is null there."""
        frame = pl.concat((part.frame for part in parts), how="diagonal")
        return cls(frame, Origins.joined([part.origins for part in parts]))

    def __getitem__(self, rows: slice | NDArray[np.integer] | pl.Series) -> Self:
        return type(self)(self.frame[rows], self.origins[rows])

    def column(self, name: str) -> pl.Series:
        """The cells of one column, as a Series with no name."""
        return drop_name(self.frame[name])

    def places(self, rows: RowNumbers, column: str | None = None) -> tuple[Place, ...]:
        """The first few of these rows (numbered from 0), with the column's value in each."""
        cells = self.frame[column] if column is not None and column in self.frame else None
        return tuple(
            self.origins.place(row, column, None if cells is None else cells[row])
            for row in first_few(rows)
        )


@dataclass(frozen=True)
class CellGrid:
    """An open file: its headings, and its cells under them by position."""

    headings: Sequence[str]
    header_line: int | None
    blocks: Iterator[Block]
    delimiter: str | None = None
    declares_missing: bool = False  # its cells may be codes marked as by `codes.DECLARED`

    def heading(self, position: int) -> str:
        """The stripped heading of the column at `position`."""
        return self.headings[position].strip(SPACES)

    def tidy(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Strip the cells, make blanks null, and normalise spaces and accents."""
        if any(frame.select(pl.all().str.contains(r"[^\x00-\x7f]").any()).row(0)):
            frame = frame.select(pl.all().str.normalize().str.replace_all("\xa0", " "))
        return frame.select(strip_cells(pl.all()))


def split_blocks(frame: pl.DataFrame, first_line: int, width: int | None = None) -> Iterator[Block]:
    """Split consecutive lines into blocks of `BLOCK_CELLS`, counting `width` cells to a row."""
    step = max(1, BLOCK_CELLS // max(1, width or frame.width))
    for start in range(0, frame.height, step):
        part = frame.slice(start, step)
        yield part, first_line + start + np.arange(part.height)


HEAD_LINES = 100  # searched for the header

Record = tuple[int, Sequence[str]]
"""A line number and its cells."""


@dataclass(frozen=True)
class Header:
    """A row that may hold the column names, with the evidence for it."""

    line: int
    cells: Sequence[str]
    matches: int  # expected names among the cells
    agreement: int  # following rows with as many cells, where there is more than one
    above: Sequence[Record]  # the filled rows before it

    @property
    def merit(self) -> tuple[int, int, int]:
        """A sort key: the larger it is, the more likely that this is the header."""
        return self.matches, self.agreement, count_filled(self.cells)


def count_filled(cells: Sequence[str]) -> int:
    """Count the cells that are not blank."""
    return sum(1 for cell in cells if cell.strip(SPACES))


def head_length(file: SourceFile) -> int:
    """The number of lines to read in search of the header."""
    return (file.source.header_line or 0) + HEAD_LINES


def find_header(file: SourceFile, head: Sequence[Record]) -> Header | None:
    """The row of `head` with the most expected names or, with none, the first nearly full one.

    Returns None if there are no rows, or the study's `header_line` is empty.
    """
    for line, cells in head:
        check_width(file, len(cells), line)
    rows = [(line, cells) for line, cells in head if count_filled(cells)]
    if file.source.header_line is not None:
        rows = [(line, cells) for line, cells in rows if line >= file.source.header_line]
        if rows and rows[0][0] != file.source.header_line:
            return None
    if not rows:
        return None
    candidates = rows if file.source.header_line is None else rows[:1]
    matches = [
        len({file.expected.find(cell) for cell in set(cells)} - {None}) for _, cells in candidates
    ]
    best = matches.index(max(matches))
    if not any(matches) and len(candidates) > 1:
        # The first heading may be blank, above row names.
        counts = [count_filled(cells[1:]) + 1 for _, cells in rows]
        usual = sorted(counts)[len(counts) * 3 // 4]
        best = next(i for i, count in enumerate(counts) if count >= min(usual, max(2, 0.7 * usual)))
    line, cells = rows[best]
    agreement = sum(len(other) == len(cells) > 1 for _, other in rows[best + 1 :])
    return Header(
        line=line, cells=cells, matches=matches[best], agreement=agreement, above=rows[:best]
    )


def confirm_header(file: SourceFile, header: Header | None) -> Header:
    """Return `header`. Raise InputError if it is None, or rows above it look like data."""
    if header is None and file.source.header_line is not None:
        what = f"line {file.source.header_line} holds no column names"
        raise file.refusal(what, "Correct `header_line`, or leave it out.")
    if header is None:
        raise file.refusal("the file is empty", "Check that it was saved or exported in full.")
    named = count_filled(header.cells)
    for line, cells in header.above:
        if count_filled(cells) >= max(3, 0.8 * named) and not cells[0].startswith("#"):
            raise file.refusal(
                f"the column names seem to be on line {header.line}, below what looks like data",
                f"Move the names to the top, or set `header_line = {header.line}` to skip "
                "everything above them.",
                file.place(line, value=", ".join(cells)),
            )
    return header


def check_width(file: SourceFile, width: int, line: int | None = None) -> None:
    """Raise InputError if `width` is over the limit on columns."""
    if width > limits.COLUMNS:
        raise file.refusal(
            f"{width:,} columns is more than the limit of {limits.COLUMNS:,}",
            "Check that this is the right file, and remove the columns that are not needed.",
            *([] if line is None else [file.place(line)]),
        )


def no_column_names(file: SourceFile) -> InputError:
    """The InputError for a file whose first line is data."""
    what = "there seem to be no column names: the first line holds responses"
    return file.refusal(what, "Add a first line that names every column.")


def drop_blank_row_names(frame: pl.DataFrame) -> pl.DataFrame:
    """Drop the unnamed first column if it holds nothing."""
    is_blank = ROW_NAMES in frame and frame[ROW_NAMES].null_count() == frame.height
    return frame.drop(ROW_NAMES) if is_blank else frame


def column_names(file: SourceFile, grid: CellGrid) -> list[str]:
    """Each column's name, in the caller's spelling if it is expected, or "" if it has none.

    Raises InputError if names repeat.
    """
    check_width(file, len(grid.headings))
    texts = [grid.heading(position) for position in range(len(grid.headings))]
    names = [text and (file.expected.find(text) or text) for text in texts]
    if names and not names[0] and ROW_NAMES not in names:
        names[0] = ROW_NAMES
    repeated = [name for name, n in Counter(names).items() if name and n > 1]
    if len(set(names)) < len(names) * 0.6 and repeated and max(map(len, repeated)) <= 2:
        raise no_column_names(file)
    if repeated:
        raise file.refusal(
            f"more than one column is called {listed(map(repr, repeated))}",
            "Give each column its own name, or remove the copy.",
            *(file.place(grid.header_line, name) for name in repeated),
        )
    return names


ROW_BYTES = 30  # what it costs to hold a row, however empty
READ_AHEAD = 2**18  # bytes that may be taken from a file before they are unpacked
_EXPANSION_REMEDY = (
    "Look for rows or long cells that are repeated a great many times. "
    "If the table really is so large, give it as plain CSV."
)


class Expansion:
    """Refuses a compressed file once it has unpacked to more than `ratio` times its size."""

    def __init__(self, file: SourceFile, ratio: int) -> None:
        self._file, self._ratio = file, ratio
        self._excess = 0

    def add(self, size: int, rows: int, packed: float) -> None:
        """Count `rows` rows of `size` bytes in all, which came from `packed` bytes of the file."""
        # Unused allowance is capped, so that an ordinary start cannot hide a vast end.
        excess = self._excess + size + ROW_BYTES * rows - self._ratio * packed
        self._excess = max(excess, -self._ratio * READ_AHEAD)
        if self._excess > limits.FREE_EXPANSION:
            what = f"it unpacks to more than the limit of {self._ratio:,} times its own size"
            raise self._file.refusal(what, _EXPANSION_REMEDY)


def check_unpacked(file: SourceFile, size: int, rows: int, ratio: int) -> None:
    """Raise InputError if `rows` rows of `size` bytes in all exceed `ratio` times the file."""
    Expansion(file, ratio).add(size, rows, file.size)


def limit_memory(
    file: SourceFile, blocks: Iterator[Rows], held: Collection[str], *, may_repeat: bool = False
) -> Iterator[Rows]:
    """Pass the blocks on, but raise InputError before they would fill the memory.

    The caller keeps the `held` columns to the end, and only then looks for repeated rows. So very
    long cells, and a row that is copied many times, are caught here.
    """
    room = limits.FREE_LONG_CELLS + limits.LONG_CELL_EXPANSION * file.size
    for number, rows in enumerate(blocks):
        for sizes in (
            drop_name(cells).str.len_bytes() for cells in rows.frame if cells.name in held
        ):
            room -= int(sizes.filter(sizes > limits.LONG_CELL).cast(pl.Int64).sum())
        if room < 0:
            what = "its long cells unpack to far more than its own size"
            raise file.refusal(what, _EXPANSION_REMEDY)
        # A file of one block gets the usual message about its repeats.
        is_suspect = number and not may_repeat and ROW_NUMBERS not in rows.frame
        if is_suspect and _is_much_copied(rows.frame, 0) and _is_much_copied(rows.frame, -1):
            raise file.refusal(
                f"the same row is there more than the limit of {limits.ROW_COPIES} times",
                "Check that this is the right file, and remove the copies.",
                *rows.places([0]),
            )
        yield rows


def _is_much_copied(frame: pl.DataFrame, row: int) -> bool:
    """Whether `row` occurs in `frame` more often than the limit."""
    same = None
    for cells in map(drop_name, frame):
        equal = cells.eq_missing(cells[row])
        same = equal if same is None else same & equal
        if same.sum() <= limits.ROW_COPIES:
            return False
    return True
