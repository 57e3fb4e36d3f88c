"""Text files, plain or gzipped: CSV and its relatives.

Polars parses each regular block. It would pad a short line in silence and does not count lines,
so a block with anything irregular in it goes through the standard library's parser.
"""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice, starmap
from typing import BinaryIO

import chardet
import numpy as np
import polars as pl
from numpy.typing import NDArray

from ...schemas import limits
from ...schemas.errors import InputError
from .names import SPACES
from .rows import (
    Block,
    CellGrid,
    Expansion,
    Header,
    Record,
    SourceFile,
    filled,
    find_header,
    head_length,
    settled,
)

BLOCK_CHARACTERS = 8_000_000
_SAMPLE_BYTES = 8_000_000
_USUAL_RATIO = 15  # up to which even empty lines are within the limit, and need no counting
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_BINARY = "this is not a table: it holds binary data"
_FORMATS = "Name a CSV, TSV, fixed-width, Excel, Parquet, SPSS, Stata or SAS file."

DELIMITERS = ",;\t|"
_SLOW_LINES = 100_000  # that the standard library parses before they are handed on


class Lines:
    """Decoded text, with every kind of line ending as a line feed."""

    def __init__(self, file: SourceFile, stream: io.TextIOWrapper, on_disk: BinaryIO) -> None:
        self._file = file
        self._stream = stream
        self._on_disk = on_disk
        self._characters = self._packed = 0
        self._expansion = Expansion(file, limits.EXPANSION)

    def line(self) -> str:
        line = self._stream.readline(limits.LINE_CHARACTERS + 1)
        if len(line) > limits.LINE_CHARACTERS:
            what = f"a line is longer than the limit of {limits.LINE_CHARACTERS:,} characters"
            raise self._file.refusal(what, _FORMATS)
        return self._checked(line)

    def block(self) -> str:
        return self._checked(self._stream.read(BLOCK_CHARACTERS)) + self.line()

    def _checked(self, text: str) -> str:
        if "\0" in text:
            raise self._file.refusal(_BINARY, _FORMATS)
        if self._file.is_gzipped:
            self._count_unpacked(text)
        # Joined files have a byte-order mark at each join, which would shift a line's fields.
        return text.replace("\ufeff", "")

    def _count_unpacked(self, text: str) -> None:
        before, self._packed = self._packed, self._on_disk.tell()
        packed = self._packed - before
        rows = text.count("\n") if len(text) > _USUAL_RATIO * packed else 0
        self._expansion.add(len(text), rows, packed)
        self._characters += len(text)
        if self._characters > limits.DECOMPRESSED_BYTES:
            what = f"it unpacks to more than the limit of {limits.DECOMPRESSED_BYTES:,} bytes"
            raise self._file.refusal(what, "Unpack it, or split it into several files.")


@contextmanager
def open_lines(file: SourceFile) -> Iterator[Lines]:
    is_gzipped = file.is_gzipped
    try:
        with file.path.open("rb") as on_disk, gzip.open(on_disk) if is_gzipped else on_disk as raw:
            encoding = file.source.encoding or _encoding(file, raw.read(_SAMPLE_BYTES))
            raw.seek(0)
            yield Lines(file, io.TextIOWrapper(raw, encoding), on_disk)
    except UnicodeError as error:
        raise file.refusal(
            f"the text is not all in one known encoding ({getattr(error, 'reason', error)})",
            'Save it as UTF-8, or name its encoding, as in `encoding = "cp1252"`.',
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        what = "the gzipped file is damaged or cut short"
        raise file.refusal(what, "Copy or export it again.") from None


def _encoding(file: SourceFile, start: bytes) -> str:
    found = chardet.detect(start, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)
    if found["encoding"] is None:
        raise file.refusal(_BINARY, _FORMATS)
    return "utf-8" if found["encoding"] == "ascii" else found["encoding"]


def read_delimited(file: SourceFile, lines: Lines) -> CellGrid:
    head = list(islice(iter(lines.line, ""), head_length(file)))
    found = {mark: _header(file, head, mark) for mark in file.source.delimiter or DELIMITERS}
    merits = {mark: header.merit if header else (-1, 0, 0) for mark, header in found.items()}
    delimiter = max(merits, key=merits.__getitem__)
    header = settled(file, found[delimiter])
    last_line = header.line + sum(cell.count("\n") for cell in header.cells)
    text = "".join(head[last_line:]) + lines.block()
    body = _Body(file, lines, delimiter, header.cells, last_line)
    return CellGrid(body.headings, header.line, body.blocks(text), delimiter)


def _header(file: SourceFile, head: Sequence[str], delimiter: str) -> Header | None:
    """A title may hold any quotation marks, so a line that does not parse is just split."""
    records: list[Record] = []
    done = 0
    while done < len(head):
        try:
            for first, last, cells in _records(file, head[done:], delimiter, done):
                records.append((first, cells))
                done = last
        except InputError:
            records.append((done + 1, head[done].rstrip("\n").split(delimiter)))
            done += 1
    return find_header(file, records)


def _records(
    file: SourceFile, lines: Iterable[str], delimiter: str, before: int
) -> Iterator[tuple[int, int, list[str]]]:
    """Each record's first line, last line and cells. Only spaces outside quotes are dropped."""
    mark = re.escape(delimiter)
    padded = re.compile(rf'(?<![^{mark}]) *+("(?:[^"]|"")*+") *+(?={mark}|$)')
    done = before

    def unpadded(number: int, line: str) -> str:
        if number > done + 1 or line.count('"') % 2:
            return line  # part of a cell with a line break in it
        if delimiter == " ":
            return line.rstrip(" \n")
        return padded.sub(r"\1", line) if '"' in line else line

    reader = csv.reader(
        starmap(unpadded, enumerate(lines, before + 1)),
        delimiter=delimiter,
        strict=True,
        skipinitialspace=delimiter == " ",
    )
    try:
        for cells in reader:
            first, done = done + 1, before + reader.line_num
            yield first, done, cells
    except csv.Error:
        raise file.refusal(
            "a quotation mark opens a cell but does not close it, or the cell is far too long",
            'Close or remove the mark; inside quotes, write it twice (""). '
            "If this is the last line, the file may have been cut short.",
            file.place(done + 1),
        ) from None


class _Body:
    """The lines below the header."""

    def __init__(
        self, file: SourceFile, lines: Lines, delimiter: str, header: Sequence[str], done: int
    ) -> None:
        self.file, self.lines, self.delimiter, self.done = file, lines, delimiter, done
        self.width = max(i + 1 for i, cell in enumerate(header) if cell.strip(SPACES))
        self.headings = header[: self.width]
        # Empty cells may trail every line. On a few lines only, they betray a stray delimiter.
        self.row_width: int | None = None

    def blocks(self, text: str) -> Iterator[Block]:
        for block in chain([text], iter(self.lines.block, "")):
            block = block if block.endswith("\n") else block + "\n"
            regular = self._regular(block)
            yield from [regular] if regular else self._irregular(block)

    def _regular(self, text: str) -> Block | None:
        width = self.row_width or text.count(self.delimiter, 0, text.index("\n")) + 1
        if not self.width <= width <= self.width + 1000 or self.delimiter == " ":
            return None
        # A last cell of our own shows whether each line reached it.
        data = text.encode().replace(b"\n", f"{self.delimiter}x\n".encode())
        characters = np.frombuffer(data, np.uint8)
        line_count = int(np.count_nonzero(characters == ord("\n")))
        too_short = line_count * (width + 2) > len(data)
        if too_short or ('"' in text and not self._plainly_quoted(characters)):
            return None
        with suppress(pl.exceptions.PolarsError, OSError):
            frame = pl.read_csv(
                data,
                has_header=False,
                separator=self.delimiter,
                schema=_text_schema(width + 1),
                truncate_ragged_lines=False,
            )
            *spare, end = frame.get_columns()[self.width :]
            whole = frame.height == line_count and not end.has_nulls()
            if whole and all(column.null_count() == frame.height for column in spare):
                first, self.done, self.row_width = self.done + 1, self.done + frame.height, width
                return frame[:, : self.width], first + np.arange(frame.height)
        return None

    def _plainly_quoted(self, characters: NDArray[np.uint8]) -> bool:
        """Whether each quotation mark is at the edge of a cell, or doubled inside one."""
        quotes = np.flatnonzero(characters == ord('"'))
        edge = np.isin(np.arange(256), list(f'{self.delimiter}\n"'.encode()))
        # The block ends with a line feed, which so comes "before" its first character too.
        before, after = characters[quotes[0::2] - 1], characters[quotes[1::2] + 1]
        return len(before) == len(after) and bool(edge[before].all() and edge[after].all())

    def _irregular(self, text: str) -> Iterator[Block]:
        start, end = self.done, self.done + text.count("\n")
        rows: list[Sequence[str | None]] = []
        numbers: list[int] = []
        # A quoted cell may run on past the end of the block.
        lines = chain(io.StringIO(text), iter(self.lines.line, ""))
        for first, last, cells in _records(self.file, lines, self.delimiter, self.done):
            self.done = last
            if any(cell.strip(SPACES) for cell in cells) and self._fits(first, cells):
                rows.append(cells[: self.width])
                numbers.append(first)
            if last >= min(end, start + _SLOW_LINES):
                if not rows:  # an empty row shows how many lines have gone by
                    rows, numbers = [[None] * self.width], [last]
                frame = pl.DataFrame(rows, schema=_text_schema(self.width), orient="row")
                yield frame, np.array(numbers, dtype=np.int64)
                start, rows, numbers = last, [], []
            if last >= end:
                break

    def _fits(self, line: int, cells: list[str]) -> bool:
        if len(cells) < self.width:
            what = f"with fewer cells than the {self.width} in the header"
            remedy = (
                "Give every line a cell, even an empty one, for each column, and remove any notes. "
                "If it is the last line, the file may have been cut short."
            )
        else:
            spare = filled(cells[self.width :])
            if self.row_width is None and not spare:
                self.row_width = len(cells)
            if not spare and len(cells) == self.row_width:
                return True
            what = (
                f"with more cells than the {self.width} in the header"
                if spare
                else f"without the {self.row_width} cells that the first row has"
            )
            remedy = (
                f"Put quotes round any cell that holds {self.delimiter!r}, and name every column. "
                "If that is not what separates the cells, set `delimiter`."
            )
        place = self.file.place(line, value=self.delimiter.join(cells))
        self.file.faults.count(1, "line", what, remedy, [place])
        return False


def _text_schema(width: int) -> dict[str, type[pl.String]]:
    return {f"column_{position + 1}": pl.String for position in range(width)}
