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
    pattern, pattern_part, pattern_chance   the likeliest disturbance, where, and its percent
    best, worst           the parts to name, if the gap between them widens the band
    raw_score, max_raw_score, and the norms in `NORM_COLUMNS`
    part:<name>           a struct of observed, expected and maximum (which may be null)
    area:<name>           a struct of score, lower, upper and standing, for a profile

It holds no digit that is not printed, so a group whose pages would not change stays cached.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import polars as pl

from ...psychometrics.residuals import critical_z
from ...schemas.study.shared import ScaleSettings
from ...schemas.tables.shared import NORM_COLUMNS
from ..cache.store import store
from ..cache.task import cached_task
from ..groups import Key, Naming, group_key, group_name, name_files
from ..scoring.scale import find_cut_thetas, list_possible_levels
from ..tables import collect_streaming, count_by

PHRASES = {
    "chance": "Answers{where} look like chance",
    "rapid_guessing": "Later answers{where} look like guesses",
    "careless": "Scattered careless errors",
    "uneven": "Result{where} is far out of line",
    "erratic_rater": "Ratings{where} look erratic",
}
_PREPOSITIONS = {"uneven": " on ", "erratic_rater": " by "}
_DISTURBED = pl.col("pattern") != "consistent"

WIDER, MUCH_WIDER = 1.25, 1.5  # times the width of the model's band

FILE_ROWS = 5_000  # a larger group goes into several files
HELD_ROWS = 50 * FILE_ROWS  # in memory at once


def _select_pattern(names: pl.Schema) -> list[pl.Expr]:
    """The pattern columns of scores with a calibrated band; null where answers look consistent."""
    if "pattern_probability" not in names:
        return []
    chance = (100 * pl.col("pattern_probability")).round().clip(1, 99).cast(pl.Int8)
    columns = pl.col("pattern"), pl.col("pattern_part"), chance.alias("pattern_chance")
    return [pl.when(_DISTURBED).then(column) for column in columns]


def word_pattern(names: pl.Schema) -> pl.Expr:
    """A listing's pattern in words, such as "Answers to Verbal look like chance (97%)", or null."""
    if "pattern" not in names:
        return pl.lit(None, pl.String)
    phrases = []
    for pattern, phrase in PHRASES.items():
        before, has_part, after = phrase.partition("{where}")
        where = [_PREPOSITIONS.get(pattern, " to ") + pl.col("pattern_part")] if has_part else []
        chance = pl.format("{} ({}%)", pl.lit(after), "pattern_chance")
        text = pl.concat_str(pl.lit(before), *where, chance, ignore_nulls=True)
        phrases.append(pl.when(pl.col("pattern") == pattern).then(text))
    return pl.coalesce(phrases)


def pick_prefixed(row: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """The entries of a row or schema whose names begin with `prefix`, keyed without it."""
    return {key[len(prefix) :]: value for key, value in row.items() if key.startswith(prefix)}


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
        """The names of the performance levels, lowest first."""
        return [self.first_level, *self.cuts] if self.first_level else []

    @classmethod
    def of(cls, scale: ScaleSettings | None, coverage: float) -> Self:
        """The ruler of `scale`, or of theta if None. Without set ends it covers thetas -4 to 4."""
        if scale is None:
            return cls(lowest=-4, highest=4, decimals=2, coverage=coverage)
        cuts = {name: scale.levels[name] for name in find_cut_thetas(scale)}
        first = list_possible_levels(scale)[0] if scale.levels else None
        marks = [scale.intercept, *cuts.values(), *(end for end in scale.ends if end is not None)]
        low = min(scale.intercept - 4 * scale.slope, min(marks) - scale.slope)
        high = max(scale.intercept + 4 * scale.slope, max(marks) + scale.slope)
        low = low if scale.lowest is None else scale.lowest
        high = high if scale.highest is None else scale.highest
        return cls(
            lowest=low,
            highest=high,
            decimals=scale.decimals,
            coverage=coverage,
            first_level=first,
            cuts=cuts,
        )


def round_scores(names: pl.Schema, ruler: Ruler) -> list[pl.Expr]:
    """The columns `score`, `lower` and `upper` as printed: on the scale, or else in theta."""
    is_scaled = "scale_score" in names
    prefix = "scale" if is_scaled else "theta"
    columns = {"score": "scale_score" if is_scaled else "theta"}
    columns |= {end: f"{prefix}_{end}" for end in ("lower", "upper")}
    return [
        pl.col(source).cast(pl.Float64).round(ruler.decimals, "half_away_from_zero").alias(name)
        for name, source in columns.items()
    ]


class Parts(Protocol):
    """What one kind of study adds to the listing."""

    def add_to(self, listing: pl.LazyFrame, scores: pl.LazyFrame, ruler: Ruler) -> pl.LazyFrame:
        """The listing with further columns. Its rows are those of `scores`."""
        ...


@cached_task("listing")
def list_examinees(
    scores: pl.LazyFrame, parts: Parts, naming: Naming, ruler: Ruler, band: str, for_students: bool
) -> pl.LazyFrame:
    """Make the listing from `scores` and the study's `parts`, with the columns described above."""
    names = scores.collect_schema()
    above, below = (pl.col(f"theta_{end}").is_infinite() for end in ("upper", "lower"))
    listing = scores.select(
        pl.col("person_id", "status", "flags"),
        *naming.columns(scores),
        *round_scores(names, ruler),
        *(pl.col(name) for name in ("level", *NORM_COLUMNS) if name in names),
        _compute_widening(names, ruler, is_personal=band != "model").alias("widening"),
        *_select_pattern(names),
        *(_select_level_chances(ruler) if for_students else []),
        extreme=pl.when(above).then(1).when(below).then(-1).otherwise(0),
    )
    return parts.add_to(listing, scores, ruler)


def _compute_widening(names: pl.Schema, ruler: Ruler, is_personal: bool) -> pl.Expr:
    """The band's width over the model's, rounded down to the quarters that `WIDER` is set in."""
    if "pattern_probability" in names:
        # A calibrated band counts as wider only where a pattern widens it.
        z = critical_z(ruler.coverage)
        ratio = (pl.col("theta_upper") - pl.col("theta_lower")) / (2 * z * pl.col("se_theta"))
        ratio = pl.when(_DISTURBED & ratio.is_finite()).then(ratio).otherwise(1.0)
    else:
        ratio = pl.col("se_personal") / pl.col("se_theta") if is_personal else pl.lit(1.0)
    return (4 * ratio).floor() / 4


def _select_level_chances(ruler: Ruler) -> list[pl.Expr]:
    return [
        (100 * pl.col(f"p_{level}")).round().cast(pl.Int8).alias(f"chance:{level}")
        for level in ruler.cuts
    ]


@dataclass(frozen=True)
class Group:
    """One file's rows of the listing."""

    name: str
    stem: str  # a file name without its suffix
    rows: pl.LazyFrame


def add_group_key(listing: pl.LazyFrame, by: tuple[str, ...]) -> pl.LazyFrame:
    """The listing with `group`, the list of each examinee's values in the columns `by`."""
    return listing.with_columns(group=group_key(listing, (f"who:{name}" for name in by)))


@cached_task("groups")
def split_into_groups(listing: pl.LazyFrame, by: tuple[str, ...]) -> list[Group]:
    """Split the listing by the columns `by`, into tables of at most `FILE_ROWS` examinees.

    A group's table has the same bytes whoever else is listed, so its pages stay cached.
    """
    table = add_group_key(listing, by)
    sizes = {tuple(key): n for key, n in count_by(table, "group").rows()}
    stems, groups = name_files(list(sizes)), []
    for keys in _batch_groups(sizes):
        wanted = pl.LazyFrame({"group": [[*key] for key in keys]}, {"group": pl.List(pl.String)})
        members = table.join(wanted, on="group", how="semi", maintain_order="left")
        for start in range(0, sum(sizes[key] for key in keys), HELD_ROWS):
            for _, rows in collect_streaming(members.slice(start, HELD_ROWS)).group_by("group"):
                key = tuple(rows["group"][0])
                files = rows.drop("group").iter_slices(FILE_ROWS)
                for number, part in enumerate(files, start=1 + start // FILE_ROWS):
                    stem = stems[key] + (f".part{number:04}" if sizes[key] > FILE_ROWS else "")
                    groups.append(Group(group_name(key), stem, store(part)))
    return sorted(groups, key=lambda group: group.stem)


def _batch_groups(sizes: dict[Key, int]) -> Iterator[list[Key]]:
    """Yield as many groups at a time as fit in memory; an oversized group comes alone."""
    batch, rows = [], 0
    for key, size in sizes.items():
        if batch and rows + size > HELD_ROWS:
            yield batch
            batch, rows = [], 0
        batch.append(key)
        rows += size
    if batch:
        yield batch
