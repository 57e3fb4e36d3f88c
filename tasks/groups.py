"""Groups of examinees, their file names, and the kept columns that reports may show."""

import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import polars as pl

from ..schemas.study.shared import ReportSettings

EVERYONE = "all"
_NAME = re.compile(
    r"(student|pupil|examinee|candidate|full|first|given|fore|middle|last|family|sur)?[ _.-]?name",
    re.IGNORECASE,
)
STEM_LENGTH = 50  # characters of up to four bytes, within the 255 that file systems allow
RESERVED = re.compile(r"con|prn|aux|nul|(com|lpt).")  # by Windows

Key = tuple[str | None, ...]
NO_GROUP = "(blank)"


def column(table: pl.LazyFrame, name: str) -> pl.Expr:
    """The column `name`, by position, as Polars reads a heading such as "*" as a pattern."""
    return pl.nth(table.collect_schema().names().index(name))


def group_key(table: pl.LazyFrame, by: Iterable[str]) -> pl.Expr:
    """The group's values as a list, so that "a / b" with "c" is not "a" with "b / c"."""
    values = [column(table, name).cast(pl.String) for name in by]
    return pl.concat_list(values or [pl.lit(EVERYONE)])


def group_name(values: Iterable[str | None]) -> str:
    """A group's values as one label, such as "North / Grade 4"."""
    return " / ".join(value or NO_GROUP for value in values)


@dataclass(frozen=True)
class Naming:
    """Which kept columns are shown. The others may be sensitive, and stay in the tables."""

    name: tuple[str, ...]
    group_by: tuple[str, ...]
    show: tuple[str, ...]

    @classmethod
    def of(cls, settings: ReportSettings, kept: Iterable[str]) -> Self:
        """From [report]. By default the name is the `kept` columns that look like names."""
        name = tuple(filter(_NAME.fullmatch, kept)) if settings.name is None else settings.name
        return cls(name, settings.group_by, settings.show)

    def columns(self, table: pl.LazyFrame) -> list[pl.Expr]:
        """Expressions for the shown columns, each as `who:<column>`, and for `name`."""
        shown = dict.fromkeys((*self.group_by, *self.show))
        columns = [
            column(table, heading).cast(pl.String).alias(f"who:{heading}") for heading in shown
        ]
        if self.name:
            parts = [column(table, heading) for heading in self.name]
            columns.append(pl.concat_str(parts, separator=" ", ignore_nulls=True).alias("name"))
        return columns


def name_files(keys: list[Key]) -> dict[Key, str]:
    """A file stem for each group. One that a file system could confuse gets a hash."""
    stems = {key: _make_stem(group_name(key)) for key in keys}
    uses = Counter(stem.casefold() for stem in stems.values())
    for key, stem in stems.items():
        if not stem or uses[stem.casefold()] > 1 or RESERVED.fullmatch(stem.casefold()):
            digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:12]
            stems[key] = f"{stem or 'group'}_{digest}"
    return stems


def _make_stem(name: str) -> str:
    """The letters and digits of a name, in any script, joined by hyphens."""
    name = unicodedata.normalize("NFKC", name)
    words = "".join(char if unicodedata.category(char)[0] in "LMN" else " " for char in name)
    return "-".join(words.split())[:STEM_LENGTH]
