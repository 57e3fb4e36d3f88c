"""What an item test adds to the listing: raw scores, subtests and batteries."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import polars as pl

from ...cache.store import count_rows
from ...release.result import Result
from ...release.review import COUNTED
from ...tables import read_columns
from ..listing import WIDER, Ruler, prefixed, printed_scores


@dataclass(frozen=True)
class ItemParts:
    """The tables behind an item test's own columns, so that a change to others leaves it cached."""

    battery_scores: pl.LazyFrame | None
    # The rest are for student pages.
    weights: dict[str, float] = field(default_factory=dict)  # in the composite; 1 unless given
    batteries: dict[str, tuple[pl.LazyFrame, pl.LazyFrame | None]] = field(default_factory=dict)
    items: pl.LazyFrame | None = None
    bank: pl.LazyFrame | None = None

    @classmethod
    def of(cls, result: Result, weights: dict[str, float], for_students: bool) -> Self:
        """With each battery's scores and subtests, if they are `for_students`."""
        tables = result.tables
        if not for_students:
            return cls(tables.get("battery_scores"))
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
        own = scores.select("raw_score", "max_raw_score")
        listing = pl.concat([listing, own], how="horizontal")
        if self.battery_scores is not None:
            # One extreme battery opens the band of a composite that is not extreme.
            end = pl.when(pl.col("extreme") > 0).then("max_raw_score").otherwise(0)
            is_at_end = pl.col("raw_score") == end
            listing = listing.with_columns(extreme=pl.when(is_at_end).then("extreme").otherwise(0))
        return _with_parts(listing, scores, self, ruler)


def _with_parts(
    listing: pl.LazyFrame, scores: pl.LazyFrame, sources: ItemParts, ruler: Ruler
) -> pl.LazyFrame:
    tables = [listing]
    if sources.battery_scores is not None:
        tables += _areas(sources.battery_scores, count_rows(scores), ruler)
    parts = [
        part
        for number, (name, (own, subtests)) in enumerate(sources.batteries.items())
        if subtests is not None
        for part in _parts(sources, name, own, subtests, number)
    ]
    if len(sources.batteries) > 1:
        parts.append(_battery_contrast(scores, sources))
    listing = pl.concat([*tables, *parts], how="horizontal")
    return _with_contrast(listing) if parts else listing


def _areas(battery_scores: pl.LazyFrame, examinees: int, ruler: Ruler) -> list[pl.LazyFrame]:
    """The batteries lie one below another, each with every examinee."""
    table, areas = battery_scores, []
    for start in range(0, count_rows(battery_scores), examinees):
        own = table.slice(start, examinees)
        name = own.head(1).select("battery").collect().item()
        area = pl.struct(*printed_scores(table.collect_schema(), ruler), "standing")
        areas.append(own.select(area.alias(f"area:{name}")))
    return areas


def _maxima(sources: ItemParts, battery: str) -> dict[str | None, dict[str, int]]:
    """By form, the most points on each subtest."""
    assert sources.items is not None
    assert sources.bank is not None
    items = sources.items.collect().filter(COUNTED, pl.col("battery").fill_null("") == battery)
    items = items.join(
        read_columns(sources.bank, ["item_id", "min_score"]), on="item_id", how="left"
    )
    most = (pl.col("points") + pl.col("min_score").fill_null(0)).sum()
    maxima: dict[str | None, dict[str, int]] = {}
    for form, subtest, points in items.group_by("form", "subtest").agg(most).rows():
        maxima.setdefault(form, {})[subtest] = points
    return maxima


def _parts(
    sources: ItemParts, battery: str, scores: pl.LazyFrame, subtests: pl.LazyFrame, number: int
) -> list[pl.LazyFrame]:
    """Each subtest's points, and as `contrast:` the two that lie furthest from expectation."""
    names = list(prefixed(subtests.collect_schema(), "observed_"))
    if len(names) < 2:
        return []
    maxima = _maxima(sources, battery)

    def on_own_form(points: Mapping[str | None, int | None]) -> pl.Expr:
        if None in points:
            return pl.lit(points[None], pl.Int64)
        return pl.col("form").replace_strict(points, default=None, return_dtype=pl.Int64)

    # An examinee who was not given some items has a maximum of their own, which is not known here.
    totals = {form: sum(own.values()) for form, own in maxima.items()}
    took_all = pl.col("max_raw_score") == on_own_form(totals)
    parts, gaps = [], []
    for name in names:
        observed, expected = pl.col(f"observed_{name}"), pl.col(f"expected_{name}")
        most = on_own_form({form: own.get(name) for form, own in maxima.items()})
        took = (most > 0) & ((expected > 0) | (observed > 0))
        maximum = pl.when(took_all).then(most)
        part = pl.struct(observed=observed, expected=expected.round(1), maximum=maximum)
        label = f"{battery}: {name}" if len(sources.batteries) > 1 else name
        parts.append(pl.when(took).then(part).alias(f"part:{label}"))
        gaps.append(pl.when(took).then((observed - expected) / most.sqrt()))

    excess = pl.col("psem_subtest") / pl.max_horizontal("psem_item", "sem_irt")
    contrast = pl.when(excess > 1).then(_contrast(dict(zip(names, gaps, strict=True)), excess))
    read = ["max_raw_score", "psem_subtest", "psem_item", "sem_irt"]
    if None not in maxima:
        read.append("form")
    both = pl.concat([scores.select(read), subtests], how="horizontal")
    return [both.select(*parts, contrast.alias(f"contrast:{number}"))]


def _contrast(gaps: dict[str, pl.Expr], excess: pl.Expr) -> pl.Expr:
    """The names with the highest and lowest gaps. Of several contrasts, the most `excess` wins."""

    def named(gap: pl.Expr) -> pl.Expr:
        return pl.coalesce(pl.when(own == gap).then(pl.lit(name)) for name, own in gaps.items())

    best, worst = pl.max_horizontal(*gaps.values()), pl.min_horizontal(*gaps.values())
    contrast = pl.struct(excess=excess, best=named(best), worst=named(worst))
    return pl.when(best > worst).then(contrast)


def _battery_contrast(scores: pl.LazyFrame, sources: ItemParts) -> pl.LazyFrame:
    """Where the gaps between batteries, and not their own errors, set the composite's error."""
    weights = {name: sources.weights.get(name, 1.0) for name in sources.batteries}
    used = [name for name, weight in weights.items() if weight]
    tables = [
        sources.batteries[name][0].select(
            pl.col("theta").alias(f"theta:{name}"),
            (pl.col("se_personal") * weights[name] / sum(weights.values())).alias(f"se:{name}"),
        )
        for name in used
    ]
    within = pl.sum_horizontal(pl.col(f"se:{name}") ** 2 for name in used).sqrt()
    contrast = _contrast({name: pl.col(f"theta:{name}") for name in used}, pl.lit(float("inf")))
    between = pl.when(pl.col("se_personal") > 1.001 * within).then(contrast)
    both = pl.concat([scores.select("se_personal"), *tables], how="horizontal")
    return both.select(between.alias("contrast:batteries"))


def _with_contrast(listing: pl.LazyFrame) -> pl.LazyFrame:
    """The contrast that widens the band most, where a page would mention it."""
    columns = [f"contrast:{name}" for name in prefixed(listing.collect_schema(), "contrast:")]
    excesses = [pl.col(name).struct["excess"] for name in columns]
    most = pl.max_horizontal(excesses)
    chosen = pl.coalesce(
        pl.when(excess == most, pl.col("widening") >= WIDER).then(name)
        for name, excess in zip(columns, excesses, strict=True)
    )
    return listing.with_columns(chosen.struct["best"], chosen.struct["worst"]).drop(columns)
