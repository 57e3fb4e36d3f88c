"""Building blocks of the tables' schemas, and running pandera on their values."""

import copy
from dataclasses import dataclass
from typing import Any

import pandera.polars as pa
import polars as pl
from pandera.config import ValidationDepth, config_context
from pandera.errors import SchemaError, SchemaErrorReason, SchemaErrors

from ..errors import PLACES_SHOWN, counted

LARGEST = 1e300
FINITE = pa.Check.in_range(-1e6, 1e6)
CARRIED = {"carried": True}  # the metadata of a column of text that no score depends on


def optional(dtype: Any, remedy: str, *checks: pa.Check, regex: bool = False) -> pa.Column:
    """A column that a user may supply. `remedy` is shown if a value fails the checks."""
    return pa.Column(
        dtype, list(checks), nullable=True, required=False, description=remedy, regex=regex
    )


def number(lowest: float = -LARGEST, highest: float = LARGEST) -> pa.Column:
    """A column of finite numbers in this range, null where undefined."""
    return pa.Column(pl.Float64, pa.Check.in_range(lowest, highest), nullable=True)


def correlation() -> pa.Column:
    """A column of numbers from -1 to 1, allowing for rounding error."""
    return number(-1.000001, 1.000001)


def count() -> pa.Column:
    """A column of whole numbers from 0, or nulls."""
    return pa.Column(pl.Int64, pa.Check.ge(0), nullable=True)


def text() -> pa.Column:
    """A column of text, or nulls."""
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


@dataclass(frozen=True)
class Failure:
    """One broken rule. It holds no cell values, so it is safe to log."""

    reason: SchemaErrorReason
    columns: tuple[str, ...]  # empty for a check on the whole frame
    check: pa.Check | None
    rows: pl.Series  # row numbers from 0; empty where the fault is not in particular rows

    def __str__(self) -> str:
        rule = self.reason.name.lower() if self.check is None else self.check.name
        return f"{', '.join(self.columns) or 'table'}: {rule} ({counted(len(self.rows), 'row')})"


class OutputError(Exception):
    """A table that scoreband made breaks its own schema: a bug, never the user's fault."""


def check_table(frame: pl.DataFrame, schema: pa.DataFrameSchema) -> pl.DataFrame:
    """Return the frame if it satisfies the schema, and raise OutputError if not."""
    frame, failures = validated(frame, schema)
    if failures:
        broken = "; ".join(map(str, failures))
        raise OutputError(f"{schema.name or 'An output table'} breaks its schema: {broken}")
    return frame


def validated(
    frame: pl.DataFrame, schema: pa.DataFrameSchema
) -> tuple[pl.DataFrame, list[Failure]]:
    """The frame with the schema's defaults and coercions applied, and every rule it breaks."""
    schema = copy.deepcopy(schema)
    for owner in (schema, *schema.columns.values()):
        for check in owner.checks or ():
            check.n_failure_cases = PLACES_SHOWN
    # PANDERA_* environment variables could otherwise turn the value checks off.
    with config_context(validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA):
        try:
            return schema.validate(frame.lazy().collect(), lazy=True), []
        except SchemaErrors as errors:
            frame = errors.data.lazy().collect()
            return frame, [_describe_failure(error, frame) for error in errors.schema_errors]


def _describe_failure(error: SchemaError, frame: pl.DataFrame) -> Failure:
    owner: Any = error.schema
    reason = error.reason_code or SchemaErrorReason.SCHEMA_COMPONENT_CHECK
    columns: tuple[str, ...] = (str(owner.name),) if isinstance(owner, pa.Column) else ()
    bad = pl.Series(dtype=pl.Boolean)
    match reason:
        case SchemaErrorReason.COLUMN_NOT_IN_DATAFRAME | SchemaErrorReason.COLUMN_NOT_IN_SCHEMA:
            columns = (str(error.failure_cases),)
        case SchemaErrorReason.DUPLICATES:
            unique: Any = owner.unique
            groups = unique if isinstance(unique[0], list | tuple) else [unique]
            present = ([name for name in group if name in frame.columns] for group in groups)
            columns = next(tuple(g) for g in present if frame.select(g).is_duplicated().any())
            bad = frame.select(columns).is_duplicated()
        case SchemaErrorReason.SERIES_CONTAINS_DUPLICATES:
            bad = frame[str(owner.name)].is_duplicated()
        case _ if isinstance(error.check_output, pl.DataFrame | pl.LazyFrame):
            passed = error.check_output.lazy().select("check_output").collect().to_series()
            if len(passed) == frame.height:
                bad = ~passed.fill_null(False)
    check = error.check if isinstance(error.check, pa.Check) else None
    return Failure(reason=reason, columns=columns, check=check, rows=bad.arg_true())
