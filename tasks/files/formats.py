"""Opening each file of an input, whatever its format, as named columns of text."""

from collections import Counter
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
from .fixed_width import read_fixed_width
from .names import SPACES, Faults, Spellings, stripped
from .rows import ROW_NUMBERS, Block, CellGrid, Origins, Rows, SourceFile, column_names
from .typed_formats import STATS_SUFFIXES, read_frame, read_parquet, read_stats
from .workbook import read_workbook

_LINES_PER_ROW = 100


@dataclass(frozen=True)
class OpenFile:
    file: SourceFile
    grid: CellGrid
    columns: list[str]
    blocks: Iterator[Rows]  # cells as written; never an empty block or an empty row


class Input:
    """The files of one source, and the faults found in them so far."""

    def __init__(self, source: TableSource, expected: Iterable[str]) -> None:
        names = _short_names(source.file)
        self.faults = Faults(listed(names, most=2))
        self._rows_read = 0
        spellings = Spellings(expected)
        self.files = [
            SourceFile(path, name, number, source, spellings, self.faults)
            for number, (path, name) in enumerate(zip(source.file, names, strict=True))
        ]

    @contextmanager
    def open(self, file: SourceFile) -> Iterator[OpenFile]:
        with _open_grid(file) as grid, ThreadPoolExecutor(1) as reader:
            names = column_names(file, grid)
            columns = [name for name in names if name]
            grid = replace(grid, blocks=_one_ahead(grid.blocks, reader))
            blocks = self._blocks(file, grid, names)
            if file.expected.find(ROW_NUMBERS) and ROW_NUMBERS not in columns:
                columns, blocks = [*columns, ROW_NUMBERS], map(self._numbered, blocks)
            yield OpenFile(file, grid, columns, blocks)

    def _numbered(self, rows: Rows) -> Rows:
        first, self._rows_read = self._rows_read + 1, self._rows_read + rows.frame.height
        numbers = pl.int_range(first, self._rows_read + 1, eager=True).cast(pl.String)
        return replace(rows, frame=rows.frame.hstack([numbers.alias(ROW_NUMBERS)]))

    @contextmanager
    def noting_refusals(self) -> Iterator[None]:
        """A fault that stops one file still lets the others be checked."""
        try:
            yield
        except InputError as error:
            self.faults.add(*error.problems)

    def _blocks(self, file: SourceFile, grid: CellGrid, names: list[str]) -> Iterator[Rows]:
        problems_before = self.faults.problems()
        kept = 0
        for frame, lines in grid.blocks:
            origin = {"file": np.full(len(lines), file.number), "line": lines}
            origins = pl.DataFrame(origin, schema={"file": pl.UInt32, "line": pl.UInt32})
            rows = _named(
                file, _data_rows(file, grid, Rows(frame, Origins(self.files, origins))), names
            )
            kept += rows.frame.height
            # A cell may hold an essay, so a row may well take many lines.
            if len(lines) and lines[-1] > limits.IDLE_LINES + _LINES_PER_ROW * kept:
                what = f"more than the limit of {limits.IDLE_LINES:,} lines are empty or unusable"
                raise file.refusal(what, "Check that this is the right file, and remove them.")
            if rows.frame.height:
                yield rows
        if not kept and self.faults.problems() == problems_before:
            what = "there are no rows below the header" if grid.header_line else "there are no rows"
            raise file.refusal(what, "Check that this is the right file, and was exported in full.")


def _one_ahead(blocks: Iterator[Block], reader: ThreadPoolExecutor) -> Iterator[Block]:
    """Parse the next block while the caller works on this one."""
    coming = reader.submit(next, blocks, None)
    while (block := coming.result()) is not None:
        coming = reader.submit(next, blocks, None)
        yield block


def _short_names(paths: Sequence[Path]) -> list[str]:
    uses = Counter(path.name for path in paths)
    return [path.name if uses[path.name] == 1 else str(path) for path in paths]


def _binary_reader(file: SourceFile) -> Callable[[SourceFile], CellGrid] | None:
    """The contents decide the format where they can, since exports are often misnamed."""
    if file.source.frame is not None:
        return read_frame
    if file.signature in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return read_workbook
    if file.signature == b"PAR1" and file.source.layout is None:
        return read_parquet
    return read_stats if file.path.suffix.lower() in STATS_SUFFIXES else None


def is_text(file: SourceFile) -> bool:
    return _binary_reader(file) is None


@contextmanager
def _open_grid(file: SourceFile) -> Iterator[CellGrid]:
    if read := _binary_reader(file):
        yield read(file)
        return
    with open_lines(file) as lines:
        layout = file.source.layout
        yield (
            read_delimited(file, lines) if layout is None else read_fixed_width(file, lines, layout)
        )


def _rows_equal_to(frame: pl.DataFrame, texts: Sequence[str]) -> pl.Series:
    """Row numbers. The first cell or two rule out nearly every row."""
    rows = pl.int_range(frame.height, dtype=pl.UInt32, eager=True)
    for position, text in enumerate(texts):
        cells = frame.to_series(position)
        cells = cells if len(rows) == frame.height else cells.gather(rows)
        rows = rows.filter(cells.str.strip_chars(SPACES).fill_null("") == text.strip(SPACES))
        if rows.is_empty():
            break
    return rows


def _data_rows(file: SourceFile, grid: CellGrid, rows: Rows) -> Rows:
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


def _named(file: SourceFile, rows: Rows, names: list[str]) -> Rows:
    columns = list(zip(names, rows.frame.get_columns(), strict=True))
    for position, (name, cells) in enumerate(columns, start=1):
        if not name:
            used = (
                cells.to_frame().select(stripped(pl.first())).to_series().is_not_null().arg_true()
            )
            places = (rows.origins.place(row, str(position), cells[row]) for row in used)
            remedy = "Name the column in the header, or clear it."
            file.faults.count(len(used), "value", "in a column that has no name", remedy, places)
    return Rows(pl.DataFrame({name: cells for name, cells in columns if name}), rows.origins)
