"""Numbers as written in any locale, never guessing at one that can be read two ways."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

from .names import unnamed
from .table import TextTable


def _grouped(mark: str, groups: str = "") -> str:
    """Digits that `mark` could be grouping in thousands."""
    return rf"^[-+\u2212]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}}){groups}"


@dataclass(frozen=True)
class Numbers:
    """How one table writes its numbers."""

    grouping: str | None = None  # the thousands mark, known only once `decimal` is set
    doubtful: str = ""  # marks that could be either in a value such as 1,234

    @classmethod
    def for_table(cls, table: TextTable, columns: Sequence[str]) -> Self:
        """A value such as 0,5 shows what the mark means in 1,234."""
        if table.decimal is not None:
            return cls(grouping="," if table.decimal == "." else ".")

        def is_decimal(mark: str) -> bool:
            texts = (unnamed(table.frame[name]) for name in columns)
            marked = (c.filter(c.str.contains(mark, literal=True)) for c in texts)
            return any(
                (
                    c.str.contains(rf"^[^.,]*[{mark}]\d+$") & ~c.str.contains(_grouped(mark, "$"))
                ).any()
                for c in marked
            )

        if is_decimal(","):
            return cls(doubtful=".," if is_decimal(".") else ".")
        return cls(doubtful="." if table.delimiter == ";" and not is_decimal(".") else ",")

    def ambiguous(self, text: pl.Series) -> pl.Series:
        if not self.doubtful:
            return pl.repeat(False, len(text), eager=True)
        return text.str.contains(_grouped(self.doubtful, "$")).fill_null(False)

    def parse(self, text: pl.Series, dtype: pl.DataType) -> pl.Series:
        """Finite numbers of this type, and null for the rest."""
        cells = pl.first().str.normalize("NFKC").str.replace("\u2212", "-", literal=True)
        spaced = cells.str.contains(_grouped(" ", r"+(?:[.,]\d*)?$"))
        cells = pl.when(spaced).then(cells.str.replace_all(" ", "")).otherwise(cells)
        if self.grouping:
            decimal = "." if self.grouping == "," else ","
            grouped = cells.str.contains(_grouped(self.grouping, rf"+(?:[{decimal}]\d*)?$"))
            plain = cells.str.replace_all(self.grouping, "", literal=True)
            cells = pl.when(grouped).then(plain).otherwise(cells)
        number = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        usable = number.is_finite()
        if dtype.is_integer():
            usable &= (number == number.floor()) & (number.abs() <= 2**53)
        values = pl.when(usable).then(number).cast(dtype, strict=False)
        return text.to_frame().select(values).to_series()
