"""The responses of any shape of file as one matrix, and which items each form has."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from ..reading.codes import Cells, Codebook
from .columns import as_numbers
from .sample import Sample

MATRIX_CELLS = 20_000_000  # an adaptive test's matrix is far larger than its file

Forms = pl.Series  # of each examinee, or null


@dataclass(frozen=True)
class Answers:
    items: list[str]
    cells: Cells  # items x examinees, indexes into `values`
    values: list[str | None]
    share: float  # of the file's examinees
    forms: Forms = field(default_factory=pl.Series)
    keys: dict[str | None, dict[str, str | None]] = field(default_factory=dict)  # by form and item
    subtests: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, sample: Sample, texts: pl.DataFrame) -> Self:
        codebook = Codebook()
        cells = np.array(codebook.encode(sample.file, texts.rename(lambda name: f":{name}")))
        return cls(texts.columns, cells, codebook.values, sample.share)

    @classmethod
    def of_long(
        cls, sample: Sample, ids: pl.Series, items: pl.Series, texts: pl.Series, forms: Forms
    ) -> Self:
        long, names = cls.of(sample, texts.to_frame()), items.unique(maintain_order=True)
        person = ids.rank("dense").to_numpy() - 1
        item = items.cast(pl.Enum(names)).to_physical().to_numpy()
        count = min(ids.n_unique(), max(1, MATRIX_CELLS // len(names)))
        cells = np.zeros((len(names), count), long.cells.dtype)
        cells[item[person < count], person[person < count]] = long.cells[0, person < count]
        pairs = pl.DataFrame({"person": person, "form": forms}).group_by("person")
        forms = pairs.agg(pl.col("form").drop_nulls().first()).sort("person")["form"][:count]
        return cls(names.to_list(), cells, long.values, long.share * count / ids.n_unique(), forms)

    @cached_property
    def seen(self) -> list[set[str]]:
        """The responses that each item has."""
        used = (np.flatnonzero(np.bincount(row)) for row in self.cells)
        return [{self.values[at] or "" for at in own if at} for own in used]

    def holding(self, codes: Sequence[str | None]) -> np.ndarray:
        return np.array([value in codes for value in self.values])[self.cells]

    def numbers(self, missing: Sequence[str]) -> np.ndarray:
        """The cells as numbers, with NaN for blanks, text and these codes."""
        texts = pl.Series([None if v in missing else v for v in self.values], dtype=pl.String)
        return as_numbers(texts).to_numpy()[self.cells]

    def on_forms(self, missing: Sequence[str]) -> list[tuple[str, str]]:
        """Each form with each item that its examinees answered. A few stray marks do not count."""
        answered = ~self.holding([None, *missing])
        shares = {form: answered[:, rows].mean(axis=1) for form, rows in self._takers().items()}
        least = 0.05 * np.max(list(shares.values()), axis=0, initial=0)
        return [(f, self.items[at]) for f in shares for at in np.flatnonzero(shares[f] > least)]

    def given(self, items_file: pl.DataFrame) -> np.ndarray:
        """Which cells are on the examinee's form."""
        given = np.ones(self.cells.shape, dtype=bool)
        for form, rows in self._takers().items():
            if own := items_file.filter(pl.col("form") == form)["item_id"].to_list():
                given[np.ix_(np.isin(self.items, own, invert=True), rows)] = False
        return given

    def _takers(self) -> dict[str, np.ndarray]:
        forms = self.forms.drop_nulls().unique(maintain_order=True)
        return {form: self.forms.eq_missing(form).to_numpy() for form in forms}
