"""What a roster says of each examinee who changed."""

import polars as pl

from ..cache import Stored, stage, store
from ..examinees.listing import Ruler
from .results import band_of


@stage("roster changes")
def roster_notes(
    changes: Stored, score: str, ruler: Ruler, groups: list[Stored]
) -> list[Stored | None]:
    """`person_id` and `was`: for everyone, then for each group. None where nobody changed."""
    table = changes.scan().filter(pl.col("battery").is_null(), pl.col("change") != "removed")
    names = table.collect_schema()

    def printed(name: str) -> pl.Expr:
        value = pl.col(f"old_{name}").cast(pl.Float64).round(ruler.decimals, "half_away_from_zero")
        finite = pl.when(value.is_finite()).then(value).cast(pl.Decimal(38, ruler.decimals))
        return finite.cast(pl.String).fill_null("open")

    earlier = pl.format("Was {} ({} to {})", *map(printed, (score, *band_of(score))))
    parts = [
        pl.when(pl.col(f"old_{score}").is_null()).then(pl.lit("Had no score")).otherwise(earlier)
    ]
    if "old_level" in names:
        parts.append(pl.col("old_level"))
    if "old_raw_score" in names:
        raw = pl.col("old_raw_score").round(4).cast(pl.String).str.strip_suffix(".0")
        parts.append("raw score " + raw)
    was = pl.concat_str(parts, separator=", ", ignore_nulls=True)
    added = pl.when(pl.col("change") == "added").then(pl.lit("Added"))
    notes = table.select("person_id", was=added.otherwise(was)).collect()
    own: dict[int, pl.DataFrame] = {}
    if groups:
        members = pl.concat(
            rows.scan().select("person_id", group=pl.lit(number, pl.Int32))
            for number, rows in enumerate(groups)
        )
        placed = notes.join(members.collect(), on="person_id", maintain_order="left")
        own = {rows["group"][0]: rows.drop("group") for rows in placed.partition_by("group")}
    everyone = store(notes) if notes.height else None
    return [everyone, *(store(own[n]) if n in own else None for n in range(len(groups)))]
