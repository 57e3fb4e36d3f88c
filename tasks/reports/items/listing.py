"""An item test's results as the listing that rosters and student pages are made from."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from ...cache import Stored, stage, store
from ...groups import Naming
from ...release.result import ItemResults
from ...release.review import COUNTED
from ..listing import WIDER, Ruler, level_chances, prefixed, printed_scores, result_columns


@dataclass(frozen=True)
class ListingTables:
    """The tables that a listing reads, so that a change to any other leaves it cached."""

    scores: Stored
    battery_scores: Stored | None
    weights: dict[str, float]  # in the composite; 1 unless given
    batteries: dict[str, tuple[Stored, Stored | None]]  # scores and subtests, for student pages
    items: Stored | None
    bank: Stored | None

    @classmethod
    def of(
        cls, results: ItemResults, weights: dict[str, float], with_subtests: bool
    ) -> "ListingTables":
        tables = results.tables
        assert tables.scores is not None
        if not with_subtests:
            return cls(tables.scores, tables.battery_scores, {}, {}, None, None)
        batteries = {
            battery.name or "": (battery.people.scores, battery.people.subtests)
            for battery in results.batteries
            if battery.people
        }
        return cls(
            tables.scores, tables.battery_scores, weights, batteries, tables.items, tables.bank
        )


@stage("listing")
def item_listing(sources: ListingTables, naming: Naming, ruler: Ruler, is_personal: bool) -> Stored:
    scores = sources.scores.scan()
    above, below = (pl.col(f"theta_{end}").is_infinite() for end in ("upper", "lower"))
    if sources.battery_scores:  # one extreme battery opens the band of a composite that is not
        above &= pl.col("raw_score") == pl.col("max_raw_score")
        below &= pl.col("raw_score") == 0
    side = pl.when(above).then(1).when(below).then(-1).otherwise(0)
    tables = [
        scores.select(
            *result_columns(scores, naming, ruler, is_personal),
            "raw_score",
            "max_raw_score",
            *(level_chances(ruler) if sources.batteries else []),
            extreme=pl.when("extreme").then(side).otherwise(0),
        )
    ]
    if sources.battery_scores:
        tables += _areas(sources.battery_scores, sources.scores.rows or 0, ruler)
    parts = [
        part
        for number, (name, (own, subtests)) in enumerate(sources.batteries.items())
        if subtests
        for part in _parts(sources, name, own.scan(), subtests.scan(), number)
    ]
    if len(sources.batteries) > 1:
        parts.append(_battery_contrast(sources))
    listing = pl.concat([*tables, *parts], how="horizontal")
    return store(_with_contrast(listing) if parts else listing)


def _areas(battery_scores: Stored, examinees: int, ruler: Ruler) -> list[pl.LazyFrame]:
    """The batteries lie one below another, each with every examinee."""
    table, areas = battery_scores.scan(), []
    for start in range(0, battery_scores.rows or 0, examinees):
        own = table.slice(start, examinees)
        name = own.head(1).select("battery").collect().item()
        area = pl.struct(*printed_scores(table.collect_schema(), ruler), "standing")
        areas.append(own.select(area.alias(f"area:{name}")))
    return areas


def _maxima(sources: ListingTables, battery: str) -> dict[str | None, dict[str, int]]:
    """By form, the most points on each subtest."""
    assert sources.items is not None
    assert sources.bank is not None
    items = sources.items.read().filter(COUNTED, pl.col("battery").fill_null("") == battery)
    items = items.join(sources.bank.read(["item_id", "min_score"]), on="item_id", how="left")
    most = (pl.col("points") + pl.col("min_score").fill_null(0)).sum()
    maxima: dict[str | None, dict[str, int]] = {}
    for form, subtest, points in items.group_by("form", "subtest").agg(most).rows():
        maxima.setdefault(form, {})[subtest] = points
    return maxima


def _parts(
    sources: ListingTables, battery: str, scores: pl.LazyFrame, subtests: pl.LazyFrame, number: int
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


def _battery_contrast(sources: ListingTables) -> pl.LazyFrame:
    """Where the gaps between batteries, and not their own errors, set the composite's error."""
    weights = {name: sources.weights.get(name, 1.0) for name in sources.batteries}
    used = [name for name, weight in weights.items() if weight]
    tables = [
        sources.batteries[name][0]
        .scan()
        .select(
            pl.col("theta").alias(f"theta:{name}"),
            (pl.col("se_personal") * weights[name] / sum(weights.values())).alias(f"se:{name}"),
        )
        for name in used
    ]
    within = pl.sum_horizontal(pl.col(f"se:{name}") ** 2 for name in used).sqrt()
    contrast = _contrast({name: pl.col(f"theta:{name}") for name in used}, pl.lit(float("inf")))
    between = pl.when(pl.col("se_personal") > 1.001 * within).then(contrast)
    both = pl.concat([sources.scores.scan().select("se_personal"), *tables], how="horizontal")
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
