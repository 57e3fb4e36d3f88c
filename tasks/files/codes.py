"""Responses as small integers that stand for normalised text, a batch of examinees at a time."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ...schemas import limits
from ...schemas.errors import Place
from .names import SPACES
from .rows import RowNumbers, SourceFile, first_few

BLANKS = ("NA", ".", "NAN")
"""How R, SPSS and NumPy write a missing number."""

SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!")

DECLARED = "MISSING({})"
"""The text of a code that an SPSS, Stata or SAS file declares missing. It is never a score."""
DECLARED_PATTERN = r"^MISSING\((.*)\)$"

Cells = NDArray[np.unsignedinteger]  # responses, as indexes into a codebook's values

Locate = Callable[[int, str, str | None], Place]
"""From a person's row, an item and the response there, to its place in the file."""


def response_code(text: str | None) -> str | None:
    """Normalise a response, key or missing code: " a" gives "A", "1.0" gives "1", a blank None."""
    code = unicodedata.normalize("NFKC", text or "").strip(SPACES).upper()
    if not code or code in BLANKS:
        return None
    if whole := re.fullmatch(r"(-?\d+)(?:\.0*|,00?)", code):
        return whole[1]
    if re.fullmatch(r"-?\d(\.\d+)?E[-+]\d\d?", code) and float(code).is_integer():
        return str(int(float(code)))
    return {"TRUE": "1", "FALSE": "0"}.get(code, code)


def blank_declared_codes(frame: pl.DataFrame, columns: Collection[str]) -> pl.DataFrame:
    """Return `frame` with the codes that its file declares missing set to null in `columns`."""
    cells = (pl.nth(position) for position, name in enumerate(frame.columns) if name in columns)
    return frame.with_columns(
        pl.when(~column.str.contains(DECLARED_PATTERN)).then(column) for column in cells
    )


class Codebook:
    """The distinct responses met so far. A response keeps its index from batch to batch."""

    def __init__(self) -> None:
        self._indexes: dict[str | None, int] = {None: 0}
        self._spellings: dict[str, int] = {}  # text as written, to its index
        self._known = pl.Enum([])  # the keys of `_spellings`
        self._lookup: Cells = np.zeros(0, np.uint8)  # the index of each of `_known`
        self._by_byte = np.zeros(256, np.uint16)  # the index of each one-byte response
        self._bytes_seen = b"\0"

    @property
    def values(self) -> list[str | None]:
        """The normalised response at each index. Index 0 is None, a blank."""
        return list(self._indexes)

    @property
    def dtype(self) -> np.dtype[np.unsignedinteger]:
        """The smallest integer type that holds every index so far."""
        return self._lookup.dtype

    def learn(self, file: SourceFile, texts: Sequence[str]) -> Cells:
        """Add any new `texts`, and return the index of each. Too many raise InputError."""
        for text in texts:
            if text not in self._spellings:
                code = response_code(text)
                self._spellings[text] = self._indexes.setdefault(code, len(self._indexes))
            if len(self._spellings) > limits.DISTINCT_RESPONSES:
                raise file.refusal(
                    f"there are more than {limits.DISTINCT_RESPONSES:,} different responses, "
                    f"such as {text[:40]!r}",
                    "List the columns that are not responses under `keep` or `ignore`.",
                )
        dtype = np.min_scalar_type(len(self._indexes) - 1)
        self._known = pl.Enum(list(self._spellings))
        self._lookup = np.array(list(self._spellings.values()), dtype)
        return np.array([self._spellings[text] for text in texts], dtype)

    def encode(self, file: SourceFile, frame: pl.DataFrame) -> list[Cells]:
        """Turn each text column into indexes. One-byte responses, the usual kind, skip hashing."""
        as_bytes = frame.select(pl.all().cast(pl.Binary).bin.reinterpret(dtype=pl.UInt8))
        byte_values = as_bytes.fill_null(0).to_numpy(order="fortran").T
        columns = zip(frame, as_bytes, byte_values, strict=True)
        return [self._encode_column(file, *column) for column in columns]

    def _encode_column(
        self, file: SourceFile, text: pl.Series, single: pl.Series, byte_values: Cells
    ) -> Cells:
        """`single` is null where a response is not one byte, and `byte_values` is 0 there."""
        if new := byte_values.tobytes().translate(None, self._bytes_seen):
            new = bytes(sorted(set(new)))
            self._by_byte[list(new)] = self.learn(file, list(new.decode()))
            self._bytes_seen += new
        cells = self._by_byte.astype(self.dtype).take(byte_values)
        if single.null_count() > text.null_count():
            rows = (single.is_null() & text.is_not_null()).arg_true()
            longer = self._encode_longer(file, text.gather(rows))
            cells = cells.astype(self.dtype, copy=False)
            cells[rows.to_numpy()] = longer
        return cells

    def _encode_longer(self, file: SourceFile, text: pl.Series) -> Cells:
        known = text.cast(self._known, strict=False)
        if known.has_nulls():
            new = text.filter(known.is_null()).unique(maintain_order=True)
            self.learn(file, new.head(limits.DISTINCT_RESPONSES + 1).to_list())
            known = text.cast(self._known)
        return self._lookup.take(known.to_physical().to_numpy())


@dataclass(frozen=True)
class ResponseBatch:
    """Some examinees' responses, in the order of the input."""

    people: pl.DataFrame  # person_id, form if there is one, then the kept columns; all text
    items: list[str]
    cells: Cells  # items x persons, indexes into `values`
    values: list[str | None]  # index 0 is None, a blank; later batches only add to the end
    locate: Locate

    def places(self, person_rows: RowNumbers, item: str) -> tuple[Place, ...]:
        """Where the first few of these people (rows of this batch) answered the item."""
        cells = self.cells[self.items.index(item)]
        return tuple(
            self.locate(row, item, self.values[cells[row]]) for row in first_few(person_rows)
        )
