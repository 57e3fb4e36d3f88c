"""A text file, plain or gzipped, as blocks of whole lines."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import chardet

from ...schemas import limits
from .expansion import Expansion
from .rows import InputFile

BLOCK_CHARACTERS = 8_000_000
_SAMPLE_BYTES = 8_000_000
_USUAL_RATIO = 15  # up to which even empty lines are within the limit, and need no counting
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_BINARY = "this is not a table: it holds binary data"
_FORMATS = "Name a CSV, TSV, fixed-width, Excel, Parquet, SPSS, Stata or SAS file."


class Lines:
    """Decoded text, with every kind of line ending as a line feed."""

    def __init__(self, file: InputFile, stream: io.TextIOWrapper, on_disk: BinaryIO) -> None:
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
def open_lines(file: InputFile) -> Iterator[Lines]:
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


def _encoding(file: InputFile, start: bytes) -> str:
    found = chardet.detect(start, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)
    if found["encoding"] is None:
        raise file.refusal(_BINARY, _FORMATS)
    return "utf-8" if found["encoding"] == "ascii" else found["encoding"]
