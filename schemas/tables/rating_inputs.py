"""The tables that a user supplies for a rated assessment. Each description is the remedy shown."""

from collections.abc import Sequence

import pandera.polars as pa
import polars as pl

from ..study.ratings import RatingSource
from .rules import CARRIED, optional

NOT_A_RATING = "If it means that no rating was made, list it under `missing` in [ratings]."


def ratings_file(source: RatingSource) -> pa.DataFrameSchema:
    """The columns as the study file names them. A row without a score may lack its facets."""

    def label(remedy: str, metadata: dict[str, bool] | None = None) -> pa.Column:
        return pa.Column(pl.String, nullable=True, description=remedy, metadata=metadata)

    score = f"Give each score as a number. {NOT_A_RATING}"
    who = "Give every row an examinee's id, and name that column with `id` in [ratings]."
    return pa.DataFrameSchema(
        {
            **{name: label("Correct its name under `keep`.", CARRIED) for name in source.keep},
            **{name: label("Correct its name under `facets`.") for name in source.facet_columns},
            source.id: pa.Column(pl.String, description=who),
            **{n: pa.Column(pl.Float64, nullable=True, description=score) for n in source.score},
        },
        name="ratings",
    )


def long_ratings(facets: Sequence[str]) -> pa.DataFrameSchema:
    """What validation hands on: one row for each rating that was made."""
    labels = {name: pa.Column(pl.String) for name in ("person_id", *facets)}
    return pa.DataFrameSchema({**labels, "score": pa.Column(pl.Float64)}, name="ratings")


_SAME = "Give the same value in every row, or leave the column out."

ANCHORS = pa.DataFrameSchema(
    {
        "facet": pa.Column(pl.String, description='Name a facet, "person" or "threshold".'),
        "element": optional(pl.String, "Name the element as the ratings do."),
        "category": optional(pl.Float64, "Give the score that a threshold leads into."),
        "measure": pa.Column(pl.Float64, description="Give the measure, in the study's units."),
        "group": optional(pl.String, "Name the group whose mean is anchored."),
        "squeezed": optional(pl.Boolean, "Give TRUE or FALSE."),
        "origin": optional(pl.Float64, _SAME),
        "units": optional(pl.Float64, _SAME, pa.Check.gt(0)),
        "step": optional(pl.Float64, _SAME, pa.Check.gt(0)),
        "positive": optional(pl.String, _SAME),
    },
    name="anchors",
)
