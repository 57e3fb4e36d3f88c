"""The responses of any shape of file as one matrix, and which items each form has."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..reading.codes import Cells, Codebook
from .sample import Sample

MATRIX_CELLS = 50_000_000  # an adaptive test's matrix is far larger than its file

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Answers:
    items: list[str]
    cells: Cells  # items x rows, indexes into `values`
    values: list[str | None]
    forms: pl.Series | None = None  # of each row
    stated: dict[str, dict[str, str]] = field(default_factory=dict)  # items-file column, by item

    @classmethod
    def of(cls, sample: Sample, texts: pl.DataFrame, forms: pl.Series | None) -> Self:
        codebook = Codebook()
        cells = np.array(codebook.encode(sample.file, texts))
        return cls(texts.columns, cells, codebook.values, forms)

    @classmethod
    def of_long(
        cls,
        sample: Sample,
        ids: pl.Series,
        items: pl.Series,
        texts: pl.Series,
        forms: pl.Series | None,
    ) -> Self:
        codebook, names = Codebook(), items.unique(maintain_order=True)
        (codes,) = codebook.encode(sample.file, texts.to_frame())
        person = ids.rank("dense").to_numpy() - 1
        item = items.cast(pl.Enum(names)).to_physical().to_numpy()
        count = min(int(person.max()) + 1, max(1, MATRIX_CELLS // len(names)))
        cells = np.zeros((len(names), count), codes.dtype)
        cells[item[person < count], person[person < count]] = codes[person < count]
        if forms is not None:
            pairs = pl.DataFrame({"person": person, "form": forms}).group_by("person")
            forms = pairs.agg(pl.col("form").drop_nulls().first()).sort("person")["form"][:count]
        return cls(names.to_list(), cells, codebook.values, forms)

    @cached_property
    def counts(self) -> list[dict[str, int]]:
        """How often each item has each response."""
        tallies = (np.bincount(row, minlength=len(self.values)) for row in self.cells)
        return [
            {self.values[at] or "": int(tally[at]) for at in np.flatnonzero(tally) if at}
            for tally in tallies
        ]

    def holding(self, codes: Sequence[str | None]) -> Mask:
        return np.array([value in codes for value in self.values])[self.cells]

    def takers(self) -> dict[str | None, Mask]:
        if self.forms is None:
            return {None: np.ones(self.cells.shape[1], dtype=bool)}
        forms = self.forms.drop_nulls().unique(maintain_order=True)
        return {form: self.forms.eq_missing(form).to_numpy() for form in forms}

    def on_forms(self, missing: Sequence[str]) -> dict[str | None, Mask]:
        """For each form, the items that its examinees answered. A few stray marks do not count."""
        answered = ~self.holding([None, *missing])
        shares = {form: answered[:, rows].mean(axis=1) for form, rows in self.takers().items()}
        most = np.max(list(shares.values()), axis=0)
        everywhere = self.forms is None
        return {form: (own > 0.05 * most) | everywhere for form, own in shares.items()}
