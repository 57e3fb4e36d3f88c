"""What an item test adds to the listing: raw scores, subtests and batteries."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import polars as pl

from ...cache.store import count_rows
from ...release.result import Result
from ...release.review import COUNTED
from ...tables import read_columns
from ..listing import WIDER, Ruler, pick_prefixed, round_scores


@dataclass(frozen=True)
class ItemParts:
    """The tables that an item test's columns need, and no others, so the listing stays cached."""

    battery_scores: pl.LazyFrame | None
    # The rest are for student pages.
    weights: dict[str, float] = field(default_factory=dict)  # in the composite; 1 unless given
    batteries: dict[str, tuple[pl.LazyFrame, pl.LazyFrame | None]] = field(default_factory=dict)
    items: pl.LazyFrame | None = None
    bank: pl.LazyFrame | None = None

    @classmethod
    def of(cls, result: Result, weights: dict[str, float], for_students: bool) -> Self:
        """Take the tables from `result`. Subtests are needed only `for_students`."""
        tables = result.tables
        if not for_students:
            return cls(battery_scores=tables.get("battery_scores"))
        return cls(
            battery_scores=tables.get("battery_scores"),
            weights=weights,
            batteries={
                battery.name or "": (battery.people.scores, battery.people.subtests)
                for battery in result.batteries
                if battery.people
            },
            items=tables["items"],
            bank=tables["bank"],
        )

    def add_to(self, listing: pl.LazyFrame, scores: pl.LazyFrame, ruler: Ruler) -> pl.LazyFrame:
        """The listing with raw scores, each battery's area and each subtest's part."""
        raw_scores = scores.select("raw_score", "max_raw_score")
        listing = pl.concat([listing, raw_scores], how="horizontal")
        if self.battery_scores is not None:
            # One extreme battery opens the band of a composite that is not extreme.
            end = pl.when(pl.col("extreme") > 0).then("max_raw_score").otherwise(0)
            is_at_end = pl.col("raw_score") == end
            listing = listing.with_columns(extreme=pl.when(is_at_end).then("extreme").otherwise(0))
        return _add_parts(listing, scores, self, ruler)


def _add_parts(
    listing: pl.LazyFrame, scores: pl.LazyFrame, item_parts: ItemParts, ruler: Ruler
) -> pl.LazyFrame:
    tables = [listing]
    if item_parts.battery_scores is not None:
        tables += _select_areas(item_parts.battery_scores, count_rows(scores), ruler)
    parts = [
        part
        for number, (name, (battery_scores, subtests)) in enumerate(item_parts.batteries.items())
        if subtests is not None
        for part in _select_subtests(item_parts, name, battery_scores, subtests, number)
    ]
    if len(item_parts.batteries) > 1:
        parts.append(_contrast_batteries(scores, item_parts))
    listing = pl.concat([*tables, *parts], how="horizontal")
    return _choose_contrast(listing) if parts else listing


def _select_areas(battery_scores: pl.LazyFrame, examinees: int, ruler: Ruler) -> list[pl.LazyFrame]:
    """Each battery's `area:` column. In `battery_scores` the batteries are stacked in turn."""
    table, areas = battery_scores, []
    for start in range(0, count_rows(battery_scores), examinees):
        rows = table.slice(start, examinees)
        name = rows.head(1).select("battery").collect().item()
        area = pl.struct(*round_scores(table.collect_schema(), ruler), "standing")
        areas.append(rows.select(area.alias(f"area:{name}")))
    return areas


def _find_maxima(item_parts: ItemParts, battery: str) -> dict[str | None, dict[str, int]]:
    """The most points on each subtest of `battery`, by form."""
    assert item_parts.items is not None
    assert item_parts.bank is not None
    items = item_parts.items.collect().filter(COUNTED, pl.col("battery").fill_null("") == battery)
    items = items.join(
        read_columns(item_parts.bank, ["item_id", "min_score"]), on="item_id", how="left"
    )
    most = (pl.col("points") + pl.col("min_score").fill_null(0)).sum()
    maxima: dict[str | None, dict[str, int]] = {}
    for form, subtest, points in items.group_by("form", "subtest").agg(most).rows():
        maxima.setdefault(form, {})[subtest] = points
    return maxima


def _select_subtests(
    item_parts: ItemParts, battery: str, scores: pl.LazyFrame, subtests: pl.LazyFrame, number: int
) -> list[pl.LazyFrame]:
    """One battery's `part:` columns, and a `contrast:` of its best and worst subtests."""
    names = list(pick_prefixed(subtests.collect_schema(), "observed_"))
    if len(names) < 2:
        return []
    maxima = _find_maxima(item_parts, battery)

    def look_up_by_form(points: Mapping[str | None, int | None]) -> pl.Expr:
        if None in points:
            return pl.lit(points[None], pl.Int64)
        return pl.col("form").replace_strict(points, default=None, return_dtype=pl.Int64)

    # An examinee who was not given some items has a maximum of their own, which is not known here.
    totals = {form: sum(by_subtest.values()) for form, by_subtest in maxima.items()}
    took_all = pl.col("max_raw_score") == look_up_by_form(totals)
    parts, gaps = [], []
    for name in names:
        observed, expected = pl.col(f"observed_{name}"), pl.col(f"expected_{name}")
        most = look_up_by_form({form: by_subtest.get(name) for form, by_subtest in maxima.items()})
        took = (most > 0) & ((expected > 0) | (observed > 0))
        maximum = pl.when(took_all).then(most)
        part = pl.struct(observed=observed, expected=expected.round(1), maximum=maximum)
        label = f"{battery}: {name}" if len(item_parts.batteries) > 1 else name
        parts.append(pl.when(took).then(part).alias(f"part:{label}"))
        gaps.append(pl.when(took).then((observed - expected) / most.sqrt()))

    excess = pl.col("psem_subtest") / pl.max_horizontal("psem_item", "sem_irt")
    contrast = pl.when(excess > 1).then(_name_contrast(dict(zip(names, gaps, strict=True)), excess))
    read = ["max_raw_score", "psem_subtest", "psem_item", "sem_irt"]
    if None not in maxima:
        read.append("form")
    both = pl.concat([scores.select(read), subtests], how="horizontal")
    return [both.select(*parts, contrast.alias(f"contrast:{number}"))]


def _name_contrast(gaps: dict[str, pl.Expr], excess: pl.Expr) -> pl.Expr:
    """A struct of `excess` and the parts with the highest and lowest gaps; null if they tie."""

    def name_part(gap: pl.Expr) -> pl.Expr:
        return pl.coalesce(pl.when(value == gap).then(pl.lit(name)) for name, value in gaps.items())

    best, worst = pl.max_horizontal(*gaps.values()), pl.min_horizontal(*gaps.values())
    contrast = pl.struct(excess=excess, best=name_part(best), worst=name_part(worst))
    return pl.when(best > worst).then(contrast)


def _contrast_batteries(scores: pl.LazyFrame, item_parts: ItemParts) -> pl.LazyFrame:
    """The best and worst batteries, where the gaps between them set the composite's error."""
    weights = {name: item_parts.weights.get(name, 1.0) for name in item_parts.batteries}
    used = [name for name, weight in weights.items() if weight]
    tables = [
        item_parts.batteries[name][0].select(
            pl.col("theta").alias(f"theta:{name}"),
            (pl.col("se_personal") * weights[name] / sum(weights.values())).alias(f"se:{name}"),
        )
        for name in used
    ]
    within = pl.sum_horizontal(pl.col(f"se:{name}") ** 2 for name in used).sqrt()
    contrast = _name_contrast(
        {name: pl.col(f"theta:{name}") for name in used}, pl.lit(float("inf"))
    )
    between = pl.when(pl.col("se_personal") > 1.001 * within).then(contrast)
    both = pl.concat([scores.select("se_personal"), *tables], how="horizontal")
    return both.select(between.alias("contrast:batteries"))


def _choose_contrast(listing: pl.LazyFrame) -> pl.LazyFrame:
    """Set `best` and `worst` from the contrast with the most excess, where the band is wider."""
    columns = [f"contrast:{name}" for name in pick_prefixed(listing.collect_schema(), "contrast:")]
    excesses = [pl.col(name).struct["excess"] for name in columns]
    most = pl.max_horizontal(excesses)
    chosen = pl.coalesce(
        pl.when(excess == most, pl.col("widening") >= WIDER).then(name)
        for name, excess in zip(columns, excesses, strict=True)
    )
    return listing.with_columns(chosen.struct["best"], chosen.struct["worst"]).drop(columns)
