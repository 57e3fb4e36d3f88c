"""Responses as small integers that stand for normalised text."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ...schemas import limits
from .names import SPACES
from .rows import InputFile

BLANKS = ("NA", ".")
"""How R and SPSS write a missing number."""

Cells = NDArray[np.unsignedinteger]


def response_code(text: str | None) -> str | None:
    """The one spelling of a response, key or missing code; None for a blank."""
    code = (text or "").strip(SPACES).upper()
    if not code or code in BLANKS:
        return None
    if whole := re.fullmatch(r"(-?\d+)(?:\.0*|,00?)", code):
        return whole[1]
    return {"TRUE": "1", "FALSE": "0"}.get(code, code)


class Codebook:
    """The distinct responses met so far. A response keeps its index from batch to batch."""

    def __init__(self) -> None:
        self._indexes: dict[str | None, int] = {None: 0}
        self._spellings: dict[str, int] = {}  # text as written, to its index
        self._known = pl.Enum([])
        self._lookup: Cells = np.zeros(1, np.uint8)

    @property
    def values(self) -> list[str | None]:
        return list(self._indexes)

    @property
    def dtype(self) -> np.dtype[np.unsignedinteger]:
        return self._lookup.dtype

    def learn(self, file: InputFile, texts: Sequence[str]) -> Cells:
        """The index of each text."""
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
        self._lookup = np.array([*self._spellings.values(), 0], dtype)
        return np.array([self._spellings[text] for text in texts], dtype)

    def encode(self, file: InputFile, column: pl.Series) -> Cells:
        known = column.cast(self._known, strict=False)
        if known.null_count() > column.null_count():
            new = column.filter(known.is_null()).drop_nulls().unique(maintain_order=True)
            self.learn(file, new.head(limits.DISTINCT_RESPONSES + 1).to_list())
            known = column.cast(self._known)
        positions = known.to_physical()
        if positions.has_nulls():
            positions = positions.cast(pl.UInt16).fill_null(len(self._spellings))
        return self._lookup.take(positions.to_numpy())
