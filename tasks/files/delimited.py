"""Delimited text files, plain or gzipped: CSV and its relatives.

Polars parses each regular block of lines. It would pad a short line in silence and does not count
lines, so a block with anything irregular in it goes through the standard library's parser.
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
    confirm_header,
    count_filled,
    find_header,
    head_length,
)

DELIMITERS = ",;\t|"
BLOCK_CHARACTERS = 8_000_000
_IRREGULAR_BLOCK_LINES = 100_000  # the most in one block from the standard library's parser
_SAMPLE_BYTES = 8_000_000  # read to detect the encoding
_USUAL_RATIO = 15  # text that is compressed less is within the limit however short its lines are
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_BINARY = "this is not a table: it holds binary data"
_FORMATS = "Name a CSV, TSV, fixed-width, Excel, Parquet, SPSS, Stata or SAS file."


class Lines:
    """Reads decoded text within the size limits, with every line ending as a line feed."""

    def __init__(self, file: SourceFile, stream: io.TextIOWrapper, on_disk: BinaryIO) -> None:
        self._file = file
        self._stream = stream
        self._on_disk = on_disk
        self._characters = self._packed = 0
        self._expansion = Expansion(file, limits.EXPANSION)

    def line(self) -> str:
        """Read the next line, or "" at the end of the file."""
        line = self._stream.readline(limits.LINE_CHARACTERS + 1)
        if len(line) > limits.LINE_CHARACTERS:
            what = f"a line is longer than the limit of {limits.LINE_CHARACTERS:,} characters"
            raise self._file.refusal(what, _FORMATS)
        return self._check_text(line)

    def block(self) -> str:
        """Read the next few megabytes of whole lines, or "" at the end of the file."""
        return self._check_text(self._stream.read(BLOCK_CHARACTERS)) + self.line()

    def _check_text(self, text: str) -> str:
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
    """Open a text file, gzipped or not. A bad encoding or damaged gzip raises InputError."""
    is_gzipped = file.is_gzipped
    try:
        with file.path.open("rb") as on_disk, gzip.open(on_disk) if is_gzipped else on_disk as raw:
            encoding = file.source.encoding or _detect_encoding(file, raw.read(_SAMPLE_BYTES))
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


def _detect_encoding(file: SourceFile, start: bytes) -> str:
    detected = chardet.detect(start, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)
    if detected["encoding"] is None:
        raise file.refusal(_BINARY, _FORMATS)
    return "utf-8" if detected["encoding"] == "ascii" else detected["encoding"]


def read_delimited(file: SourceFile, lines: Lines) -> CellGrid:
    """Find the delimiter and the header, and return the cells below it. Raises InputError."""
    head = list(islice(iter(lines.line, ""), head_length(file)))
    marks = file.source.delimiter or DELIMITERS
    headers = {mark: _try_delimiter(file, head, mark) for mark in marks}
    merits = {mark: header.merit if header else (-1, 0, 0) for mark, header in headers.items()}
    delimiter = max(merits, key=merits.__getitem__)
    header = confirm_header(file, headers[delimiter])
    last_line = header.line + sum(cell.count("\n") for cell in header.cells)
    text = "".join(head[last_line:]) + lines.block()
    body = _BodyParser(file, lines, delimiter, header.cells, last_line)
    return CellGrid(body.headings, header.line, body.blocks(text), delimiter=delimiter)


def _try_delimiter(file: SourceFile, head: Sequence[str], delimiter: str) -> Header | None:
    """Find the header if cells are split at `delimiter`.

    A title line may hold stray quotation marks, so a line that does not parse is just split.
    """
    records: list[Record] = []
    lines_read = 0
    while lines_read < len(head):
        try:
            rest = head[lines_read:]
            for first, last, cells in _parse_records(file, rest, delimiter, lines_read):
                records.append((first, cells))
                lines_read = last
        except InputError:
            records.append((lines_read + 1, head[lines_read].rstrip("\n").split(delimiter)))
            lines_read += 1
    return find_header(file, records)


def _parse_records(
    file: SourceFile, lines: Iterable[str], delimiter: str, lines_before: int
) -> Iterator[tuple[int, int, list[str]]]:
    """Yield each record's first line, last line and cells. Spaces outside quotes are dropped."""
    mark = re.escape(delimiter)
    padded = re.compile(rf'(?<![^{mark}]) *+("(?:[^"]|"")*+") *+(?={mark}|$)')
    lines_read = lines_before

    def unpadded(number: int, line: str) -> str:
        if number > lines_read + 1 or line.count('"') % 2:
            return line  # part of a cell with a line break in it
        if delimiter == " ":
            return line.rstrip(" \n")
        return padded.sub(r"\1", line) if '"' in line else line

    reader = csv.reader(
        starmap(unpadded, enumerate(lines, lines_before + 1)),
        delimiter=delimiter,
        strict=True,
        skipinitialspace=delimiter == " ",
    )
    try:
        for cells in reader:
            first, lines_read = lines_read + 1, lines_before + reader.line_num
            yield first, lines_read, cells
    except csv.Error:
        raise file.refusal(
            "a quotation mark opens a cell but does not close it, or the cell is far too long",
            'Close or remove the mark; inside quotes, write it twice (""). '
            "If this is the last line, the file may have been cut short.",
            file.place(lines_read + 1),
        ) from None


class _BodyParser:
    """Parses the lines below the header, a block at a time."""

    def __init__(
        self, file: SourceFile, lines: Lines, delimiter: str, header: Sequence[str], lines_read: int
    ) -> None:
        self.file, self.lines, self.delimiter, self.lines_read = file, lines, delimiter, lines_read
        self.width = max(i + 1 for i, cell in enumerate(header) if cell.strip(SPACES))
        self.headings = header[: self.width]
        # Every row must be as wide as the first. Extra empty cells on a few mean a stray delimiter.
        self.row_width: int | None = None

    def blocks(self, text: str) -> Iterator[Block]:
        """Yield the rows of `text`, which is already read, and then of the rest of the file."""
        for block in chain([text], iter(self.lines.block, "")):
            block = block if block.endswith("\n") else block + "\n"
            regular = self._parse_regular(block)
            yield from [regular] if regular else self._parse_irregular(block)

    def _parse_regular(self, text: str) -> Block | None:
        """Parse with Polars, or return None unless each line is one row of the usual width."""
        width = self.row_width or text.count(self.delimiter, 0, text.index("\n")) + 1
        if not self.width <= width <= self.width + 1000 or self.delimiter == " ":
            return None
        # Add a last cell to every line. It comes out null where Polars has padded a short line.
        data = text.encode().replace(b"\n", f"{self.delimiter}x\n".encode())
        characters = np.frombuffer(data, np.uint8)
        line_count = int(np.count_nonzero(characters == ord("\n")))
        too_short = line_count * (width + 2) > len(data)
        if too_short or ('"' in text and not self._is_plainly_quoted(characters)):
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
                first, self.row_width = self.lines_read + 1, width
                self.lines_read += frame.height
                return frame[:, : self.width], first + np.arange(frame.height)
        return None

    def _is_plainly_quoted(self, characters: NDArray[np.uint8]) -> bool:
        """Whether each quotation mark is at the edge of a cell, or doubled inside one."""
        quotes = np.flatnonzero(characters == ord('"'))
        edge = np.isin(np.arange(256), list(f'{self.delimiter}\n"'.encode()))
        # For a quote at position 0, index -1 wraps round to the block's final line feed.
        before, after = characters[quotes[0::2] - 1], characters[quotes[1::2] + 1]
        return len(before) == len(after) and bool(edge[before].all() and edge[after].all())

    def _parse_irregular(self, text: str) -> Iterator[Block]:
        """Parse with the standard library, recording a fault for each line of the wrong width."""
        start, end = self.lines_read, self.lines_read + text.count("\n")
        rows: list[Sequence[str | None]] = []
        numbers: list[int] = []
        # A quoted cell may run on past the end of the block.
        lines = chain(io.StringIO(text), iter(self.lines.line, ""))
        for first, last, cells in _parse_records(self.file, lines, self.delimiter, self.lines_read):
            self.lines_read = last
            if any(cell.strip(SPACES) for cell in cells) and self._check_width(first, cells):
                rows.append(cells[: self.width])
                numbers.append(first)
            if last >= min(end, start + _IRREGULAR_BLOCK_LINES):
                if not rows:  # an empty row lets the caller count the unusable lines
                    rows, numbers = [[None] * self.width], [last]
                frame = pl.DataFrame(rows, schema=_text_schema(self.width), orient="row")
                yield frame, np.array(numbers, dtype=np.int64)
                start, rows, numbers = last, [], []
            if last >= end:
                break

    def _check_width(self, line: int, cells: list[str]) -> bool:
        """Whether a row has the right number of cells. If not, record the fault."""
        if len(cells) < self.width:
            what = f"with fewer cells than the {self.width} in the header"
            remedy = (
                "Give every line a cell, even an empty one, for each column, and remove any notes. "
                "If it is the last line, the file may have been cut short."
            )
        else:
            spare = count_filled(cells[self.width :])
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
