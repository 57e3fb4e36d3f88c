"""What a rated assessment adds to the listing: its tasks and criteria."""

from dataclasses import dataclass

import polars as pl

from ...formats import words
from ...validation.panel import ID
from ..listing import WIDER, Ruler

MOST_LEVELS = 100  # of a facet whose levels are shown as parts
MOST_PARTS = 12  # on one page


@dataclass(frozen=True)
class RatedParts:
    """What student pages show of tasks and criteria. Raters are never shown."""

    table: pl.LazyFrame | None  # None without student pages
    thresholds: pl.LazyFrame
    rater: str | None

    def add_to(self, listing: pl.LazyFrame, scores: pl.LazyFrame, ruler: Ruler) -> pl.LazyFrame:
        """The listing with each task's and criterion's part."""
        if self.table is None:
            return listing
        widest = pl.when(pl.col("psem_subtest") > pl.col("psem_item")).then("psem_facet")
        listing = pl.concat([listing, scores.select(facet=widest)], how="horizontal")
        listing = listing.with_columns(pl.when(pl.col("widening") >= WIDER).then("facet"))
        return _add_parts(listing.collect(), self.table.collect(), self).drop("facet").lazy()


def _add_parts(listing: pl.DataFrame, table: pl.DataFrame, parts: RatedParts) -> pl.DataFrame:
    """Add `best`, `worst`, and the `part:` columns of each facet whose levels fit on the page."""
    table = table.filter(pl.col("facet").ne_missing(parts.rater))
    gap = (pl.col("observed") - pl.col("expected")) * pl.col("n").sqrt()
    contrasts = table.group_by(ID, "facet").agg(
        best=pl.col("element").get(gap.arg_max()), worst=pl.col("element").get(gap.arg_min())
    )
    listing = listing.join(contrasts, on=[ID, "facet"], how="left", maintain_order="left")
    top_categories = (
        parts.thresholds.collect().group_by("scale").agg(pl.max("category"))["category"].unique()
    )
    part = pl.struct(
        pl.col("observed", "expected").round(1),
        maximum=pl.lit(top_categories[0] if len(top_categories) == 1 else None, pl.Float64),
    )
    facets, room = table.partition_by("facet"), MOST_PARTS
    for of_facet in facets:
        most = int(of_facet[ID].unique_counts().to_numpy().max())
        if not 1 < most <= room or of_facet["element"].n_unique() > MOST_LEVELS:
            continue
        room -= most
        for level in of_facet.partition_by("element"):
            facet, element = level.select("facet", "element").row(0)
            name = f"{words(facet)}: {element}" if len(facets) > 1 else element
            column = level.select(ID, part.alias(f"part:{name}"))
            listing = listing.join(column, on=ID, how="left", maintain_order="left")
    return listing
