"""A text file, plain or gzipped, as blocks of whole lines."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import chardet

from ...schemas import limits
from .rows import InputFile

BLOCK_CHARACTERS = 8_000_000
_SAMPLE_BYTES = 8_000_000
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_BINARY = "this is not a table: it holds binary data"
_FORMATS = "Name a CSV, TSV, fixed-width, Excel, Parquet, SPSS, Stata or SAS file."


class Lines:
    """Decoded text, with every kind of line ending as a line feed."""

    def __init__(self, file: InputFile, stream: io.TextIOWrapper) -> None:
        self._file = file
        self._stream = stream
        self._characters = 0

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
        self._characters += len(text)
        if self._file.is_gzipped and self._characters > limits.DECOMPRESSED_BYTES:
            what = f"it unpacks to more than the limit of {limits.DECOMPRESSED_BYTES:,} bytes"
            raise self._file.refusal(what, "Unpack it, or split it into several files.")
        # Joined files have a byte-order mark at each join, which would shift a line's fields.
        return text.replace("\ufeff", "")


@contextmanager
def open_lines(file: InputFile) -> Iterator[Lines]:
    try:
        with gzip.open(file.path) if file.is_gzipped else file.path.open("rb") as raw:
            encoding = file.source.encoding or _encoding(file, raw.read(_SAMPLE_BYTES))
            raw.seek(0)
            yield Lines(file, io.TextIOWrapper(raw, encoding))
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
