"""A rated assessment's results as the listing that rosters and student pages are made from."""

from dataclasses import dataclass

import polars as pl

from ...cache import Stored, stage, store
from ...formats import words
from ...groups import Naming
from ...validation.panel import ID
from ..listing import WIDER, Ruler, level_chances, result_columns

MOST_LEVELS = 100  # of a facet whose levels are shown as parts
MOST_PARTS = 12  # on one page


@dataclass(frozen=True)
class RatedParts:
    """What student pages show of tasks and criteria. Raters are never shown."""

    table: Stored
    thresholds: Stored
    rater: str | None


@stage("listing")
def rating_listing(
    scores: Stored, parts: RatedParts | None, naming: Naming, ruler: Ruler, is_personal: bool
) -> Stored:
    table = scores.scan()
    above, below = (pl.col(f"theta_{end}").is_infinite() for end in ("upper", "lower"))
    listing = table.select(
        *result_columns(table, naming, ruler, is_personal),
        *(level_chances(ruler) if parts else []),
        extreme=pl.when(above).then(1).when(below).then(-1).otherwise(0),
        facet=pl.when(pl.col("psem_subtest") > pl.col("psem_item")).then("psem_facet"),
    )
    listing = listing.with_columns(pl.when(pl.col("widening") >= WIDER).then("facet")).collect()
    return store((_with_parts(listing, parts) if parts else listing).drop("facet"))


def _with_parts(listing: pl.DataFrame, parts: RatedParts) -> pl.DataFrame:
    table = parts.table.read().filter(pl.col("facet").ne_missing(parts.rater))
    gap = (pl.col("observed") - pl.col("expected")) * pl.col("n").sqrt()
    contrasts = table.group_by(ID, "facet").agg(
        best=pl.col("element").get(gap.arg_max()), worst=pl.col("element").get(gap.arg_min())
    )
    listing = listing.join(contrasts, on=[ID, "facet"], how="left", maintain_order="left")
    tops = parts.thresholds.read().group_by("scale").agg(pl.max("category"))["category"].unique()
    part = pl.struct(
        pl.col("observed", "expected").round(1),
        maximum=pl.lit(tops[0] if len(tops) == 1 else None, pl.Float64),
    )
    facets, room = table.partition_by("facet"), MOST_PARTS
    for own in facets:
        most = int(own[ID].unique_counts().to_numpy().max())
        if not 1 < most <= room or own["element"].n_unique() > MOST_LEVELS:
            continue
        room -= most
        for level in own.partition_by("element"):
            facet, element = level.select("facet", "element").row(0)
            name = f"{words(facet)}: {element}" if len(facets) > 1 else element
            column = level.select(ID, part.alias(f"part:{name}"))
            listing = listing.join(column, on=ID, how="left", maintain_order="left")
    return listing
