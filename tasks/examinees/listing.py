"""The listing: one row for each examinee, from which rosters and student pages are made.

Any kind of study can make one. Its columns, of which the first five are needed:

    person_id, status     status is "scored" or a reason, such as "not_attempted"
    score, lower, upper   rounded as they are to be printed; an open end is infinite
    name, who:<column>    from `Naming.columns`
    level                 the name of the level reached
    chance:<level>        whole percent, of being at that level or above
    flags                 codes joined by semicolons
    extreme               1 for the highest possible score, -1 for the lowest, otherwise 0
    widening              how much wider the band is than the model's
    pattern, pattern_part, pattern_chance   from `patterns.pattern_columns`
    best, worst           the parts to name, where it is they that widen the band
    raw_score, max_raw_score, and the norms in `NORM_COLUMNS`
    part:<name>           a struct of observed, expected and maximum (which may be null)
    area:<name>           a struct of score, lower, upper and standing, for a profile

It holds no digit that is not printed, so a group whose pages would not change stays cached.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import polars as pl

from ...schemas.study.reporting import ReportSettings, ScaleSettings
from ..release.units import NO_GROUP
from ..reported.norms import NORM_COLUMNS
from ..reported.scale import possible_levels, real_cuts
from .patterns import pattern_columns, widened_by

WIDER, MUCH_WIDER = 1.25, 1.5
EVERYONE = "all"
_NAME = re.compile(
    r"(student|pupil|examinee|candidate|full|first|given|fore|middle|last|family|sur)?[ _.-]?name",
    re.IGNORECASE,
)


def column(table: pl.LazyFrame, name: str) -> pl.Expr:
    """By position, as Polars reads a user's heading such as "*" as a pattern."""
    return pl.nth(table.collect_schema().names().index(name))


def group_key(table: pl.LazyFrame, by: Iterable[str]) -> pl.Expr:
    """The group's values as a list, so that "a / b" with "c" is not "a" with "b / c"."""
    values = [column(table, name).cast(pl.String) for name in by]
    return pl.concat_list(values or [pl.lit(EVERYONE)])


def group_name(values: Iterable[str | None]) -> str:
    return " / ".join(value or NO_GROUP for value in values)


def prefixed(row: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Of a row or a schema, the entries that begin with `prefix`, by the rest of their names."""
    return {key[len(prefix) :]: value for key, value in row.items() if key.startswith(prefix)}


@dataclass(frozen=True)
class Naming:
    """Which kept columns are shown. The others may be sensitive, and stay in the tables."""

    name: tuple[str, ...]
    group_by: tuple[str, ...]
    show: tuple[str, ...]

    @classmethod
    def of(cls, settings: ReportSettings, kept: Iterable[str]) -> Self:
        name = tuple(filter(_NAME.fullmatch, kept)) if settings.name is None else settings.name
        return cls(name, settings.group_by, settings.show)

    def columns(self, table: pl.LazyFrame) -> list[pl.Expr]:
        shown = dict.fromkeys((*self.group_by, *self.show))
        columns = [column(table, each).cast(pl.String).alias(f"who:{each}") for each in shown]
        if self.name:
            parts = [column(table, each) for each in self.name]
            columns.append(pl.concat_str(parts, separator=" ", ignore_nulls=True).alias("name"))
        return columns


@dataclass(frozen=True)
class Ruler:
    """The reporting scale, as it is drawn."""

    lowest: float
    highest: float
    decimals: int
    coverage: float  # of the band
    first_level: str | None = None
    cuts: dict[str, float] = field(default_factory=dict)  # where each further level begins

    @property
    def levels(self) -> list[str]:
        return [self.first_level, *self.cuts] if self.first_level else []

    @classmethod
    def of(cls, scale: ScaleSettings | None, coverage: float) -> Self:
        """Where the scale has no ends, it is drawn for a theta or measure of -4 to 4."""
        if scale is None:
            return cls(-4, 4, 2, coverage)
        cuts = {name: scale.levels[name] for name in real_cuts(scale)}
        first = possible_levels(scale)[0] if scale.levels else None
        marks = [scale.intercept, *cuts.values(), *(end for end in scale.ends if end is not None)]
        low = min(scale.intercept - 4 * scale.slope, min(marks) - scale.slope)
        high = max(scale.intercept + 4 * scale.slope, max(marks) + scale.slope)
        low = low if scale.lowest is None else scale.lowest
        high = high if scale.highest is None else scale.highest
        return cls(low, high, scale.decimals, coverage, first, cuts)


def printed_scores(names: pl.Schema, ruler: Ruler) -> list[pl.Expr]:
    """`score`, `lower` and `upper`: on the scale, or else in theta."""
    is_scaled = "scale_score" in names
    prefix = "scale" if is_scaled else "theta"
    columns = {"score": "scale_score" if is_scaled else "theta"}
    columns |= {end: f"{prefix}_{end}" for end in ("lower", "upper")}
    return [
        pl.col(source).cast(pl.Float64).round(ruler.decimals, "half_away_from_zero").alias(name)
        for name, source in columns.items()
    ]


def result_columns(
    scores: pl.LazyFrame, naming: Naming, ruler: Ruler, is_personal: bool
) -> list[pl.Expr]:
    """The columns that every listing has.

    `is_personal` says whether the band is the personal one, which the answers can widen.
    """
    names = scores.collect_schema()
    return [
        pl.col("person_id", "status", "flags"),
        *naming.columns(scores),
        *printed_scores(names, ruler),
        *(pl.col(name) for name in ("level", *NORM_COLUMNS) if name in names),
        _widening(names, ruler, is_personal).alias("widening"),
        *pattern_columns(names),
    ]


def _widening(names: pl.Schema, ruler: Ruler, is_personal: bool) -> pl.Expr:
    """In quarters, rounded down, which is all that `WIDER` and `MUCH_WIDER` need."""
    ratio = pl.col("se_personal") / pl.col("se_theta") if is_personal else pl.lit(1.0)
    return (4 * widened_by(names, ratio, ruler.coverage)).floor() / 4


def level_chances(ruler: Ruler) -> list[pl.Expr]:
    return [
        (100 * pl.col(f"p_{level}")).round().cast(pl.Int8).alias(f"chance:{level}")
        for level in ruler.cuts
    ]
