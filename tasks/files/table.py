"""A whole input as a table of text, and then in the types and rules of a pandera schema."""

import copy
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pandera.polars as pa
import polars as pl
from pandera.errors import SchemaErrorReason

from ...schemas import limits
from ...schemas.errors import Place, Problem, counted, listed, raise_if_any
from ...schemas.study.ratings import RatingSource
from ...schemas.study.source import TableSource
from ...schemas.tables.rules import CARRIED, Failure, validated
from ..spreadsheet import unescape_formulas
from .codes import BLANKS, SPREADSHEET_ERRORS, without_declared
from .formats import Input, OpenFile
from .names import Spellings, missing_column, unnamed
from .rows import ROW_NAMES, Origins, RowNumbers, Rows, within_memory

_TRUTH = dict.fromkeys(("TRUE", "T", "YES", "Y", "1", "1.0", "1,0"), True) | dict.fromkeys(
    ("FALSE", "F", "NO", "N", "0", "0.0", "0,0"), False
)
_CORRECT = "Correct these cells."


@dataclass(frozen=True)
class TextTable:
    """Stripped text, with blanks as null, in the order of the files."""

    name: str
    frame: pl.DataFrame
    origins: Origins
    decimal: str | None  # as set in the study file
    delimiter: str | None  # of the first file, if it is delimited text

    def places(self, rows: RowNumbers, column: str | None = None) -> tuple[Place, ...]:
        """The first few of these rows (numbered from 0), with the column's value in each."""
        return Rows(self.frame, self.origins).places(rows, column)


def read_table(
    source: TableSource, expected: Iterable[str] = (), most_rows: int = limits.TABLE_ROWS
) -> TextTable:
    """Read items, a bank, ratings or norms. Ratings are limited by their cells, not `most_rows`.

    `expected` names locate the header, and columns that match them take their spelling.
    """
    expected = list(expected)
    files = Input(source, expected)
    parts: list[Rows] = []
    first: OpenFile | None = None
    height = 0
    is_ratings = isinstance(source, RatingSource)
    for file in files.files:
        if first is not None:
            file = replace(file, expected=Spellings([*expected, *first.columns]))
        with files.noting_refusals(), files.open(file) as opened:
            first = first or opened
            check_same_columns(opened, first.file.name, first.columns, opened.columns)
            may_repeat = is_ratings and source.allow_repeats
            held = set(opened.columns)
            for rows in within_memory(file, opened.blocks, held, may_repeat=may_repeat):
                height += rows.frame.height
                if height * rows.frame.width > limits.TABLE_CELLS:
                    what = f"the table has more than the limit of {limits.TABLE_CELLS:,} cells"
                    raise file.refusal(what, "Remove the columns that are not needed.")
                if height > most_rows and not is_ratings:
                    what = f"the table has more than the limit of {most_rows:,} rows"
                    raise file.refusal(what, "Check that this is the right file.")
                frame = opened.grid.tidy(rows.frame)
                if opened.grid.declares_missing:
                    frame = without_declared(frame, held)
                if source.may_be_our_output and opened.grid.header_line:
                    frame = frame.select(unescape_formulas(pl.all()))
                parts.append(Rows(frame, rows.origins))
    raise_if_any(files.faults.problems())
    assert first is not None
    rows = Rows.joined(parts)
    frame = rows.frame
    if ROW_NAMES in frame and frame[ROW_NAMES].null_count() == frame.height:
        frame = frame.drop(ROW_NAMES)
    return TextTable(files.faults.name, frame, rows.origins, source.decimal, first.grid.delimiter)


def check_same_columns(
    opened: OpenFile, first_file: str, theirs: Iterable[str], ours: Iterable[str]
) -> None:
    if differing := sorted((set(theirs) ^ set(ours)) - {ROW_NAMES}):
        raise opened.file.refusal(
            f"its columns differ from those of {first_file}: {listed(map(repr, differing))}",
            "Give every file the same columns, in any order.",
        )


def _grouped(mark: str, groups: str = "") -> str:
    """Digits that `mark` could be grouping in thousands."""
    return rf"^[-+\u2212]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}}){groups}"


@dataclass(frozen=True)
class Numbers:
    """How one table writes its numbers."""

    grouping: str | None = None  # the thousands mark, known only once `decimal` is set
    doubtful: str = ""  # marks that could be either in a value such as 1,234

    @classmethod
    def for_table(cls, table: TextTable, columns: Sequence[str]) -> Self:
        """A value such as 0,5 shows what the mark means in 1,234."""
        if table.decimal is not None:
            return cls(grouping="," if table.decimal == "." else ".")

        def is_decimal(mark: str) -> bool:
            texts = (unnamed(table.frame[name]) for name in columns)
            marked = (c.filter(c.str.contains(mark, literal=True)) for c in texts)
            return any(
                (
                    c.str.contains(rf"^[^.,]*[{mark}]\d+$") & ~c.str.contains(_grouped(mark, "$"))
                ).any()
                for c in marked
            )

        if is_decimal(","):
            return cls(doubtful=".," if is_decimal(".") else ".")
        return cls(doubtful="." if table.delimiter == ";" and not is_decimal(".") else ",")

    def ambiguous(self, text: pl.Series) -> pl.Series:
        if not self.doubtful:
            return pl.repeat(False, len(text), eager=True)
        return text.str.contains(_grouped(self.doubtful, "$")).fill_null(False)

    def parse(self, text: pl.Series, dtype: pl.DataType) -> pl.Series:
        """Finite numbers of this type, and null for the rest."""
        cells = pl.first().str.normalize("NFKC").str.replace("\u2212", "-", literal=True)
        spaced = cells.str.contains(_grouped(" ", r"+(?:[.,]\d*)?$"))
        cells = pl.when(spaced).then(cells.str.replace_all(" ", "")).otherwise(cells)
        if self.grouping:
            decimal = "." if self.grouping == "," else ","
            grouped = cells.str.contains(_grouped(self.grouping, rf"+(?:[{decimal}]\d*)?$"))
            plain = cells.str.replace_all(self.grouping, "", literal=True)
            cells = pl.when(grouped).then(plain).otherwise(cells)
        number = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        usable = number.is_finite()
        if dtype.is_integer():
            usable &= (number == number.floor()) & (number.abs() <= 2**53)
        values = pl.when(usable).then(number).cast(dtype, strict=False)
        return text.to_frame().select(values).to_series()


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
