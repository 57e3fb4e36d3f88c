"""From a table of text to the types and rules of a pandera schema."""

import copy
import re
from collections.abc import Sequence
from typing import Any

import pandera.polars as pa
import polars as pl
from pandera.errors import SchemaErrorReason

from ...schemas.errors import Problem, counted, listed, raise_if_any
from ...schemas.tables.checks import Failure, validated
from ...schemas.tables.rules import CARRIED
from .codes import BLANKS, SPREADSHEET_ERRORS
from .faults import missing_column
from .names import Spellings, unnamed
from .numbers import Numbers
from .table import TextTable

_TRUTH = dict.fromkeys(("TRUE", "T", "YES", "Y", "1", "1.0", "1,0"), True) | dict.fromkeys(
    ("FALSE", "F", "NO", "N", "0", "0.0", "0,0"), False
)
_CORRECT = "Correct these cells."


def typed(table: TextTable, schema: pa.DataFrameSchema) -> pl.DataFrame:
    """The table in the schema's types, or an InputError that lists every problem.

    A column's `description` is the remedy shown for it. Unknown columns stay text.
    """
    frame, problems = typed_with_problems(table, schema)
    raise_if_any(problems)
    return frame


def typed_with_problems(
    table: TextTable, schema: pa.DataFrameSchema
) -> tuple[pl.DataFrame, list[Problem]]:
    """As `typed`, without raising. Every column is there, with null for what could not be read."""
    schema = _for_columns(schema, table.frame.columns)
    columns: dict[str, Any] = schema.columns
    problems = _add_absent(table, schema)
    numeric = [
        n for n, column in columns.items() if n in table.frame and _dtype(column).is_numeric()
    ]
    numbers = Numbers.for_table(table, numeric)
    frame = table.frame
    unread: dict[str, pl.Series] = {}
    for name, column in columns.items():
        if name not in table.frame:
            frame = frame.with_columns(pl.lit(None, _dtype(column)).alias(name))
            continue
        values, faults = _converted(unnamed(table.frame[name]), column, numbers)
        frame = frame.with_columns(values.alias(name))
        for what, remedy, bad in faults:
            if len(rows := bad.arg_true()):
                unread[name] = pl.concat([unread.get(name, rows.clear()), rows])
                what = f"{name}: {counted(len(rows), 'value')} {what}"
                remedy = remedy or column.description or _CORRECT
                problems.append(Problem(table.name, what, remedy, table.places(rows, name)))
    if problems:
        schema.checks = []  # rules across columns would only echo the faults already found
    frame, failures = validated(frame, schema)
    found = (_problem(table, frame, schema, failure, unread) for failure in failures)
    return frame, problems + [problem for problem in found if problem]


def _dtype(column: Any) -> pl.DataType:
    dtype = pl.String if column.dtype is None else column.dtype.type
    return dtype() if isinstance(dtype, type) else dtype


def _for_columns(schema: pa.DataFrameSchema, names: Sequence[str]) -> pa.DataFrameSchema:
    """A copy of the schema with each pattern, such as b1, b2..., replaced by its matches."""
    schema = copy.deepcopy(schema)
    columns = {}
    for key, column in schema.columns.items():
        if not column.regex:
            columns[key] = column
            continue
        for name in names:
            if name not in schema.columns and re.fullmatch(key, name, re.IGNORECASE):
                columns[name] = copy.deepcopy(column)
                columns[name].name, columns[name].regex = name, False
    schema.columns = columns
    return schema


def _add_absent(table: TextTable, schema: pa.DataFrameSchema) -> list[Problem]:
    """Report required columns that are absent, and let every absent one be all null."""
    others = [name for name in table.frame.columns if name not in schema.columns]
    problems = []
    for name, column in schema.columns.items():
        if name not in table.frame:
            if column.required:
                remedy = column.description or "Add the column, or correct its name."
                problems.append(missing_column(table.name, name, others, remedy))
                schema.unique = None
            column.nullable, column.unique, column.checks = True, False, []
    return problems


def _options(column: Any) -> list[str]:
    if isinstance(dtype := _dtype(column), pl.Enum):
        return dtype.categories.to_list()
    lists = [check.statistics["allowed_values"] for check in column.checks if check.name == "isin"]
    return [option for options in lists for option in options if isinstance(option, str)]


def _converted(
    text: pl.Series, column: Any, numbers: Numbers
) -> tuple[pl.Series, list[tuple[str, str | None, pl.Series]]]:
    """The values, and each way of being unreadable: its wording, own remedy and rows."""
    dtype, options = _dtype(column), _options(column)
    if dtype == pl.String and not options:
        failed = text.is_in(() if column.metadata == CARRIED else SPREADSHEET_ERRORS)
        return text, [("with a spreadsheet's error", "Correct the formula.", failed)]
    blanks = [mark for mark in BLANKS if Spellings(options).find(mark) is None]
    text = text.set(text.str.to_uppercase().is_in(blanks).fill_null(False), None)
    faults: list[tuple[str, str | None, pl.Series]] = []
    if dtype.is_numeric():
        unclear = numbers.ambiguous(text)
        remedy = 'Set `decimal = "."` or `decimal = ","` for this file.'
        faults.append(("with a mark that may be decimal or may group thousands", remedy, unclear))
        text = text.set(unclear, None)
        values = numbers.parse(text, dtype)
        kind = "a whole number" if dtype.is_integer() else "a number"
    elif dtype == pl.Boolean:
        values = text.str.to_uppercase().replace_strict(_TRUTH, default=None, return_dtype=dtype)
        kind = "TRUE or FALSE"
    elif options:
        values = Spellings(options).respell(text).cast(dtype, strict=False)
        kind = f"one of {listed(options)}"
    else:
        values = text.cast(dtype, strict=False)
        kind = "a date such as 2027-03-31" if dtype == pl.Date else str(dtype)
    return values, [*faults, (f"other than {kind}", None, values.is_null() & text.is_not_null())]


def _problem(
    table: TextTable,
    frame: pl.DataFrame,
    schema: pa.DataFrameSchema,
    failure: Failure,
    unread: dict[str, pl.Series],
) -> Problem | None:
    names, rows = failure.columns, failure.rows
    if failure.reason == SchemaErrorReason.COLUMN_NOT_IN_SCHEMA:
        remedy = f"Remove it or correct its name. The columns are {listed(schema.columns, 20)}."
        return Problem(table.name, f"column {names[0]!r} is not known", remedy)
    if failure.reason == SchemaErrorReason.SERIES_CONTAINS_DUPLICATES:
        rows = rows.filter(frame[names[0]].gather(rows).is_not_null())
    for name in unread.keys() & names:
        rows = rows.filter(~rows.is_in(unread[name].implode()))
    if rows.is_empty() and not failure.rows.is_empty():
        return None
    check = failure.check
    match failure.reason:
        case SchemaErrorReason.SERIES_CONTAINS_NULLS:
            what = counted(len(rows), "blank cell")
        case SchemaErrorReason.SERIES_CONTAINS_DUPLICATES | SchemaErrorReason.DUPLICATES:
            what = f"{counted(len(rows), 'row')} with the same value as another"
        case SchemaErrorReason.DATAFRAME_CHECK if check is not None:
            count = counted(len(rows), "value" if names else "row") if len(rows) else "the table"
            what = f"{count} {_rule(check)}"
        case _:
            raise RuntimeError(f"The schema for an input could not be applied: {failure}")
    column = schema.columns[names[0]] if len(names) == 1 else None
    remedies = (owner.description for owner in (check, column, schema) if owner is not None)
    shown = next((name for name in reversed(names) if name in table.frame), None)
    return Problem(
        table.name,
        f"{' and '.join(names)}: {what}" if names else what,
        next(filter(None, remedies), _CORRECT),
        table.places(rows, shown),
    )


def _rule(check: pa.Check) -> str:
    limits = list((check.statistics or {}).values())
    match check.name:
        case "isin":
            return f"other than {listed(limits[0])}"
        case "in_range":
            return f"outside {limits[0]:,} to {limits[1]:,}"
        case "greater_than":
            return f"not above {limits[0]}"
        case "greater_than_or_equal_to":
            return f"below {limits[0]}"
        case "less_than":
            return f"not below {limits[0]}"
        case "less_than_or_equal_to":
            return f"above {limits[0]}"
    return f"against the rule: {check.error or check.name}"
