"""What every format is read into: blocks of text rows that know where they came from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ...schemas.errors import PLACES_SHOWN, InputError, Place, refusal
from ...schemas.study.source import TableSource
from .faults import Faults
from .names import SPACES, Spellings, nearest_hint, stripped, unnamed

BLOCK_CELLS = 4_000_000

RowNumbers = Iterable[int] | NDArray[np.integer] | pl.Series


def first_few(rows: RowNumbers) -> list[int]:
    return [int(row) for row in islice(rows, PLACES_SHOWN)]


@dataclass(frozen=True)
class InputFile:
    """One file of an input, with what its reader needs to know."""

    path: Path
    name: str
    number: int
    source: TableSource
    expected: Spellings
    faults: Faults

    @cached_property
    def signature(self) -> bytes:
        """The first bytes, which name most binary formats."""
        try:
            with self.path.open("rb") as stream:
                return stream.read(4)
        except OSError as error:
            beside = [path.name for path in self.path.parent.glob("*")]
            hint = "" if self.path.name in beside else nearest_hint(self.path.name, beside)
            raise self.refusal(
                f"{self.path} cannot be opened: {error.strerror}{hint}",
                "Check the path, which is relative to the study file.",
            ) from None

    @property
    def is_gzipped(self) -> bool:
        return self.signature.startswith(b"\x1f\x8b")

    def place(self, line: int | None, column: str | None = None, value: str | None = None) -> Place:
        return Place(line, column, value, self.name if len(self.source.file) > 1 else None)

    def refusal(self, what: str, remedy: str, *places: Place) -> InputError:
        return refusal(self.name, what, remedy, *places)


@dataclass(frozen=True)
class Origins:
    """The file and line of each row."""

    files: Sequence[InputFile]
    frame: pl.DataFrame  # file (an index into `files`) and line

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(parts[0].files, pl.concat(part.frame for part in parts))

    def __getitem__(self, rows: slice | NDArray[np.integer] | pl.Series) -> Self:
        return replace(self, frame=self.frame[rows])

    def place(self, row: int, column: str | None = None, value: str | None = None) -> Place:
        file, line = self.frame.row(row)
        return self.files[file].place(line, column, value)


@dataclass(frozen=True)
class Rows:
    """Text cells, with the origin of each row."""

    frame: pl.DataFrame
    origins: Origins

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        frame = pl.concat((part.frame for part in parts), how="diagonal")
        return cls(frame, Origins.joined([part.origins for part in parts]))

    def __getitem__(self, rows: slice | NDArray[np.integer] | pl.Series) -> Self:
        return type(self)(self.frame[rows], self.origins[rows])

    def column(self, name: str) -> pl.Series:
        return unnamed(self.frame[name])

    def places(self, rows: RowNumbers, column: str | None = None) -> tuple[Place, ...]:
        """The first few of these rows (numbered from 0), with the column's value in each."""
        cells = self.frame[column] if column is not None and column in self.frame else None
        return tuple(
            self.origins.place(row, column, None if cells is None else cells[row])
            for row in first_few(rows)
        )


Block = tuple[pl.DataFrame, NDArray[np.integer]]
"""Cells exactly as written, and the line of each row."""


@dataclass(frozen=True)
class Grid:
    """An open file: its headings, and its cells under them by position."""

    headings: Sequence[str]
    header_line: int | None
    blocks: Iterator[Block]
    delimiter: str | None = None
    declares_missing: bool = False  # its cells may be codes marked as by `codes.DECLARED`

    def heading(self, position: int) -> str:
        return self.headings[position].strip(SPACES)

    def tidy(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Cells stripped, with blanks as null and one spelling of spaces and accents."""
        if any(frame.select(pl.all().str.contains(r"[^\x00-\x7f]").any()).row(0)):
            frame = frame.select(pl.all().str.normalize().str.replace_all("\xa0", " "))
        return frame.select(stripped(pl.all()))


def in_blocks(frame: pl.DataFrame, first_line: int, width: int | None = None) -> Iterator[Block]:
    """Consecutive lines, few enough at a time for `width` cells each."""
    step = max(1, BLOCK_CELLS // max(1, width or frame.width))
    for start in range(0, frame.height, step):
        part = frame.slice(start, step)
        yield part, first_line + start + np.arange(part.height)
