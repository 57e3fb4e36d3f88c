"""Opening each file of an input, whatever its format, as named columns of text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from ...schemas import limits
from ...schemas.errors import InputError, listed
from ...schemas.study.source import TableSource
from .delimited import open_lines, read_delimited
from .fixed_width import Field, parse_layout, read_fixed_width
from .names import SPACES, strip_cells
from .rows import (
    ROW_NAMES,
    ROW_NUMBERS,
    Block,
    CellGrid,
    Origins,
    Rows,
    SourceFile,
    column_names,
    source_files,
)
from .typed_formats import STATS_SUFFIXES, read_frame, read_parquet, read_stats
from .workbook import read_workbook

_LINES_PER_ROW = 100  # allowed on average, since one cell may hold an essay


@dataclass(frozen=True)
class OpenFile:
    """One file that is being read: its column names, and its rows in blocks."""

    file: SourceFile
    grid: CellGrid
    columns: list[str]
    blocks: Iterator[Rows]  # cells as written; never an empty block or an empty row

    def check_same_columns(
        self, first_file: str, first_columns: Iterable[str], columns: Iterable[str]
    ) -> None:
        """Raise InputError unless this file's `columns` are those of the input's first file."""
        if differing := sorted((set(first_columns) ^ set(columns)) - {ROW_NAMES}):
            raise self.file.refusal(
                f"its columns differ from those of {first_file}: {listed(map(repr, differing))}",
                "Give every file the same columns, in any order.",
            )


class InputFiles:
    """The files of one input, and the faults found in them so far.

    `expected` names locate the header. `read_layout` reads a file of fixed-width fields. That file
    is itself a table, so table.py supplies the function: see `table.input_files`.
    """

    def __init__(
        self,
        source: TableSource,
        expected: Iterable[str],
        read_layout: Callable[[Path], list[Field]],
    ) -> None:
        self.files = source_files(source, expected)
        self.faults = self.files[0].faults
        self._read_layout = read_layout
        self._rows_read = 0

    @contextmanager
    def open(self, file: SourceFile) -> Iterator[OpenFile]:
        """Open one of `files` for reading. Raises InputError if it cannot be read as a table."""
        with self._open_grid(file) as grid, ThreadPoolExecutor(1) as reader:
            names = column_names(file, grid)
            columns = [name for name in names if name]
            grid = replace(grid, blocks=_read_ahead(grid.blocks, reader))
            blocks = self._data_blocks(file, grid, names)
            if file.expected.find(ROW_NUMBERS) and ROW_NUMBERS not in columns:
                columns, blocks = [*columns, ROW_NUMBERS], map(self._add_row_numbers, blocks)
            yield OpenFile(file=file, grid=grid, columns=columns, blocks=blocks)

    @contextmanager
    def _open_grid(self, file: SourceFile) -> Iterator[CellGrid]:
        if read := _binary_reader(file):
            yield read(file)
            return
        with open_lines(file) as lines:
            layout = file.source.layout
            if layout is None:
                yield read_delimited(file, lines)
            elif isinstance(layout, Path):
                yield read_fixed_width(file, lines, self._read_layout(layout))
            else:
                yield read_fixed_width(file, lines, parse_layout(layout))

    def _add_row_numbers(self, rows: Rows) -> Rows:
        first, self._rows_read = self._rows_read + 1, self._rows_read + rows.frame.height
        numbers = pl.int_range(first, self._rows_read + 1, eager=True).cast(pl.String)
        return replace(rows, frame=rows.frame.hstack([numbers.alias(ROW_NUMBERS)]))

    @contextmanager
    def collecting_errors(self) -> Iterator[None]:
        """Record an InputError in `faults` and go on, so that the other files are checked too."""
        try:
            yield
        except InputError as error:
            self.faults.add(*error.problems)

    def _data_blocks(self, file: SourceFile, grid: CellGrid, names: list[str]) -> Iterator[Rows]:
        problems_before = self.faults.problems()
        kept = 0
        for frame, lines in grid.blocks:
            origin = {"file": np.full(len(lines), file.number), "line": lines}
            origins = pl.DataFrame(origin, schema={"file": pl.UInt32, "line": pl.UInt32})
            rows = _keep_data_rows(file, grid, Rows(frame, Origins(self.files, origins)))
            rows = _name_columns(file, rows, names)
            kept += rows.frame.height
            if len(lines) and lines[-1] > limits.IDLE_LINES + _LINES_PER_ROW * kept:
                what = f"more than the limit of {limits.IDLE_LINES:,} lines are empty or unusable"
                raise file.refusal(what, "Check that this is the right file, and remove them.")
            if rows.frame.height:
                yield rows
        if not kept and self.faults.problems() == problems_before:
            what = "there are no rows below the header" if grid.header_line else "there are no rows"
            raise file.refusal(what, "Check that this is the right file, and was exported in full.")


def _read_ahead(blocks: Iterator[Block], reader: ThreadPoolExecutor) -> Iterator[Block]:
    """Parse the next block while the caller works on this one."""
    coming = reader.submit(next, blocks, None)
    while (block := coming.result()) is not None:
        coming = reader.submit(next, blocks, None)
        yield block


def _binary_reader(file: SourceFile) -> Callable[[SourceFile], CellGrid] | None:
    """The file's reader, or None for text. Contents go before suffixes, which are often wrong."""
    if file.source.frame is not None:
        return read_frame
    if file.signature in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return read_workbook
    if file.signature == b"PAR1" and file.source.layout is None:
        return read_parquet
    return read_stats if file.path.suffix.lower() in STATS_SUFFIXES else None


def is_text(file: SourceFile) -> bool:
    """Whether the file is delimited or fixed-width text."""
    return _binary_reader(file) is None


def _rows_equal_to(frame: pl.DataFrame, texts: Sequence[str]) -> pl.Series:
    """The numbers of the rows whose cells are `texts`. A column or two rule out nearly all."""
    rows = pl.int_range(frame.height, dtype=pl.UInt32, eager=True)
    for position, text in enumerate(texts):
        cells = frame.to_series(position)
        cells = cells if len(rows) == frame.height else cells.gather(rows)
        rows = rows.filter(cells.str.strip_chars(SPACES).fill_null("") == text.strip(SPACES))
        if rows.is_empty():
            break
    return rows


def _keep_data_rows(file: SourceFile, grid: CellGrid, rows: Rows) -> Rows:
    """Drop empty rows, and copies of the header, which are recorded as faults."""
    empty = _rows_equal_to(rows.frame, [""] * rows.frame.width)
    headers = _rows_equal_to(rows.frame, grid.headings) if grid.header_line else empty.clear()
    file.faults.count(
        len(headers),
        "line",
        "with the header again",
        "Remove the copies. Files need not be joined: list them all under `file`.",
        rows.places(headers),
    )
    if len(empty) or len(headers):
        return rows[np.delete(np.arange(rows.frame.height), pl.concat([empty, headers]).to_numpy())]
    return rows


def _name_columns(file: SourceFile, rows: Rows, names: list[str]) -> Rows:
    """Name the columns. One with no name is dropped, and any value in it is a fault."""
    columns = list(zip(names, rows.frame.get_columns(), strict=True))
    for position, (name, cells) in enumerate(columns, start=1):
        if not name:
            texts = cells.to_frame().select(strip_cells(pl.first())).to_series()
            used = texts.is_not_null().arg_true()
            places = (rows.origins.place(row, str(position), cells[row]) for row in used)
            remedy = "Name the column in the header, or clear it."
            file.faults.count(len(used), "value", "in a column that has no name", remedy, places)
    return Rows(pl.DataFrame({name: cells for name, cells in columns if name}), rows.origins)
