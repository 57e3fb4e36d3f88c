"""The published scores: who each examinee is, what was found, and how it is reported."""

import pandera.polars as pa
import polars as pl

from ...schemas.mixture_file import PATTERN
from ...schemas.study.reporting import ScaleSettings
from ...schemas.tables.checks import checked
from .mixtures import cuts_of
from .scale import with_scale_scores


def scores_table(
    who: pl.DataFrame,
    found: pl.DataFrame,
    schema: pa.DataFrameSchema,
    scale: ScaleSettings | None,
    band: str,
) -> pl.DataFrame:
    scores = checked(found.select(list(schema.columns)), schema).drop("person_id")
    scores = with_scale_scores(scores, scale, band) if scale else scores
    if "pattern" in found:  # the calibrated band's own chances replace the normal curve's
        scores = scores.with_columns(found[name] for name in (*PATTERN.columns, *cuts_of(scale)))
    return who.hstack(scores)
