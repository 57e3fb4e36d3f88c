"""Building blocks of the schemas for tables."""

from typing import Any

import pandera.polars as pa
import polars as pl

LARGEST = 1e300
FINITE = pa.Check.in_range(-1e6, 1e6)
CARRIED = {"carried": True}  # the metadata of a column of text that no score depends on


def optional(dtype: Any, remedy: str, *checks: pa.Check, regex: bool = False) -> pa.Column:
    """A column that a user may supply."""
    return pa.Column(
        dtype, list(checks), nullable=True, required=False, description=remedy, regex=regex
    )


def number(lowest: float = -LARGEST, highest: float = LARGEST) -> pa.Column:
    """A finite number, or null where it is undefined."""
    return pa.Column(pl.Float64, pa.Check.in_range(lowest, highest), nullable=True)


def correlation() -> pa.Column:
    return number(-1.000001, 1.000001)


def count() -> pa.Column:
    return pa.Column(pl.Int64, pa.Check.ge(0), nullable=True)


def text() -> pa.Column:
    return pa.Column(pl.String, nullable=True)


def rule(name: str, holds: pl.Expr) -> pa.Check:
    """A check across columns. A row where it is null passes."""
    return pa.Check(lambda data: data.lazyframe.select(holds.fill_null(True)), name=name)


BAND_HOLDS_SCORE = rule(
    "band holds theta", pl.col("theta").is_between(pl.col("theta_lower"), pl.col("theta_upper"))
)
PERSONAL_SE_IS_NO_SMALLER = rule(
    "personal SE at least the model's", pl.col("se_personal") >= pl.col("se_theta")
)
