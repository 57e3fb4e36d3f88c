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
_SAMPLE_BYTES = 1 << 20
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_BINARY = "this is not a table: it holds binary data"
_FORMATS = "Name a CSV, TSV, fixed-width, Excel, Parquet, SPSS, Stata or SAS file."


class Lines:
    """Decoded text, with every kind of line ending as a line feed."""

    def __init__(self, file: InputFile, stream: io.TextIOWrapper) -> None:
        self._file = file
        self._stream = stream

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
        # Joined files have a byte-order mark at each join, which would shift a line's fields.
        return text.replace("\ufeff", "")


@contextmanager
def open_lines(file: InputFile, gzipped: bool) -> Iterator[Lines]:
    try:
        with gzip.open(file.path) if gzipped else file.path.open("rb") as raw:
            sample = _telling_sample(file, raw, gzipped)
            encoding = file.source.encoding or _encoding(file, sample)
            raw.seek(0)
            yield Lines(file, io.TextIOWrapper(raw, encoding))
    except UnicodeError as error:
        raise file.refusal(
            f"the text is not all in one known encoding ({getattr(error, 'reason', error)})",
            'Save it as UTF-8, or name its encoding, as in `encoding = "cp1250"`.',
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        what = "the gzipped file is damaged or cut short"
        raise file.refusal(what, "Copy or export it again.") from None


def _telling_sample(file: InputFile, raw: io.BufferedIOBase, gzipped: bool) -> bytes:
    """A file may not fit in memory, and its first accented name may be on its last line."""
    sample = b""
    while block := raw.read(_SAMPLE_BYTES):
        if sample.isascii():
            sample = block
        if gzipped and raw.tell() > limits.DECOMPRESSED_BYTES:
            what = f"it unpacks to more than the limit of {limits.DECOMPRESSED_BYTES:,} bytes"
            raise file.refusal(what, "Unpack it, or split it into several files.")
    return sample


def _encoding(file: InputFile, sample: bytes) -> str:
    found = chardet.detect(
        sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS, prefer_superset=False
    )
    if found["encoding"] is None:
        raise file.refusal(_BINARY, _FORMATS)
    return found["encoding"]
