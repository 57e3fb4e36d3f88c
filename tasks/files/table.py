"""Reading a whole input as a table of text, and converting it to a pandera schema's types."""

import copy
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandera.polars as pa
import polars as pl
from pandera.errors import SchemaErrorReason

from ...schemas import limits
from ...schemas.errors import Place, Problem, counted, listed, raise_if_any, refusal
from ...schemas.study.ratings import RatingSource
from ...schemas.study.source import TableSource
from ...schemas.tables.rules import CARRIED, Failure, validated
from ..spreadsheet import unescape_formulas
from .codes import BLANKS, SPREADSHEET_ERRORS, blank_declared_codes
from .fixed_width import Field
from .formats import InputFiles, OpenFile
from .names import Spellings, drop_name, missing_column
from .rows import Origins, RowNumbers, Rows, drop_blank_row_names, limit_memory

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
    """Read items, a bank, ratings or norms as text, or raise InputError with every fault.

    `expected` names locate the header, and columns that match them take their spelling. Ratings are
    limited by their number of cells, and not by `most_rows`.
    """
    expected = list(expected)
    files = input_files(source, expected)
    parts: list[Rows] = []
    first: OpenFile | None = None
    height = 0
    is_ratings = isinstance(source, RatingSource)
    for file in files.files:
        if first is not None:
            file = replace(file, expected=Spellings([*expected, *first.columns]))
        with files.collecting_errors(), files.open(file) as opened:
            first = first or opened
            opened.check_same_columns(first.file.name, first.columns, opened.columns)
            may_repeat = is_ratings and source.allow_repeats
            held = set(opened.columns)
            for rows in limit_memory(file, opened.blocks, held, may_repeat=may_repeat):
                height += rows.frame.height
                if height * rows.frame.width > limits.TABLE_CELLS:
                    what = f"the table has more than the limit of {limits.TABLE_CELLS:,} cells"
                    raise file.refusal(what, "Remove the columns that are not needed.")
                if height > most_rows and not is_ratings:
                    what = f"the table has more than the limit of {most_rows:,} rows"
                    raise file.refusal(what, "Check that this is the right file.")
                frame = opened.grid.tidy(rows.frame)
                if opened.grid.declares_missing:
                    frame = blank_declared_codes(frame, held)
                if source.may_be_our_output and opened.grid.header_line:
                    frame = frame.select(unescape_formulas(pl.all()))
                parts.append(Rows(frame, rows.origins))
    raise_if_any(files.faults.problems())
    assert first is not None
    rows = Rows.joined(parts)
    return TextTable(
        name=files.faults.name,
        frame=drop_blank_row_names(rows.frame),
        origins=rows.origins,
        decimal=source.decimal,
        delimiter=first.grid.delimiter,
    )


def input_files(source: TableSource, expected: Iterable[str]) -> InputFiles:
    """The files of `source`, ready to open. `expected` names locate their headers."""
    return InputFiles(source, expected, _read_layout)


_POSITION = pa.Check.in_range(1, limits.LINE_CHARACTERS)
_COUNTING = "Count characters from 1, and give each field a start and either an end or a width."
_LAYOUT = pa.DataFrameSchema(
    {
        "name": pa.Column(pl.String, unique=True, description="Give each field its own name."),
        "start": pa.Column(pl.Int64, _POSITION, description=_COUNTING),
        **{
            name: pa.Column(
                pl.Int64, _POSITION, nullable=True, required=False, description=_COUNTING
            )
            for name in ("end", "width", "length")
        },
    }
)


def _read_layout(path: Path) -> list[Field]:
    """Read the table that lists a fixed-width file's fields."""
    table = read_table(TableSource(file=(path,)), _LAYOUT.columns)
    by_width = pl.col("start") + pl.coalesce("width", "length") - 1
    frame = convert_table(table, _LAYOUT).select(
        "name", "start", last=pl.coalesce("end", by_width), by_width=by_width
    )
    sound = (frame["last"] >= frame["start"]) & (frame["last"] == frame["by_width"]).fill_null(True)
    if len(bad := (~sound.fill_null(False)).arg_true()):
        what = "a field's end is missing, before its start, or at odds with its width"
        raise refusal(table.name, what, _COUNTING, *table.places(bad, "name"))
    return frame.drop("by_width").rows()


def _thousands_regex(mark: str, groups: str = "") -> str:
    """A regular expression for digits that `mark` could be grouping in thousands."""
    return rf"^[-+\u2212]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}}){groups}"


@dataclass(frozen=True)
class NumberFormat:
    """How one table writes its numbers."""

    grouping: str | None = None  # the thousands mark, known only once `decimal` is set
    doubtful: str = ""  # marks that could be either in a value such as 1,234

    @classmethod
    def for_table(cls, table: TextTable, columns: Sequence[str]) -> Self:
        """Work it out from the numeric `columns`: a value such as 0,5 shows what 1,234 means."""
        if table.decimal is not None:
            return cls(grouping="," if table.decimal == "." else ".")

        def is_decimal(mark: str) -> bool:
            texts = (drop_name(table.frame[name]) for name in columns)
            marked = (cells.filter(cells.str.contains(mark, literal=True)) for cells in texts)
            decimal, thousands = rf"^[^.,]*[{mark}]\d+$", _thousands_regex(mark, "$")
            return any((c.str.contains(decimal) & ~c.str.contains(thousands)).any() for c in marked)

        if is_decimal(","):
            return cls(doubtful=".," if is_decimal(".") else ".")
        return cls(doubtful="." if table.delimiter == ";" and not is_decimal(".") else ",")

    def ambiguous(self, text: pl.Series) -> pl.Series:
        """Mark the values whose comma or point could be decimal or could group thousands."""
        if not self.doubtful:
            return pl.repeat(False, len(text), eager=True)
        return text.str.contains(_thousands_regex(self.doubtful, "$")).fill_null(False)

    def parse(self, text: pl.Series, dtype: pl.DataType) -> pl.Series:
        """Convert `text` to finite numbers of type `dtype`, with null where that fails."""
        cells = pl.first().str.normalize("NFKC").str.replace("\u2212", "-", literal=True)
        spaced = cells.str.contains(_thousands_regex(" ", r"+(?:[.,]\d*)?$"))
        cells = pl.when(spaced).then(cells.str.replace_all(" ", "")).otherwise(cells)
        if self.grouping:
            decimal = "." if self.grouping == "," else ","
            grouped = cells.str.contains(_thousands_regex(self.grouping, rf"+(?:[{decimal}]\d*)?$"))
            plain = cells.str.replace_all(self.grouping, "", literal=True)
            cells = pl.when(grouped).then(plain).otherwise(cells)
        number = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        usable = number.is_finite()
        if dtype.is_integer():
            usable &= (number == number.floor()) & (number.abs() <= 2**53)
        values = pl.when(usable).then(number).cast(dtype, strict=False)
        return text.to_frame().select(values).to_series()


def convert_table(table: TextTable, schema: pa.DataFrameSchema) -> pl.DataFrame:
    """Convert the table to the schema's types, or raise an InputError that lists every problem.

    A column's `description` is the remedy shown for it. Unknown columns stay text.
    """
    frame, problems = convert_with_problems(table, schema)
    raise_if_any(problems)
    return frame


def convert_with_problems(
    table: TextTable, schema: pa.DataFrameSchema
) -> tuple[pl.DataFrame, list[Problem]]:
    """As `typed`, but return the problems. What is absent or unreadable is null in the frame."""
    schema = _expand_patterns(schema, table.frame.columns)
    columns: dict[str, Any] = schema.columns
    problems = _allow_absent(table, schema)
    numeric = [
        n for n, column in columns.items() if n in table.frame and _dtype(column).is_numeric()
    ]
    numbers = NumberFormat.for_table(table, numeric)
    frame = table.frame
    unread: dict[str, pl.Series] = {}
    for name, column in columns.items():
        if name not in table.frame:
            frame = frame.with_columns(pl.lit(None, _dtype(column)).alias(name))
            continue
        values, faults = _convert_column(drop_name(table.frame[name]), column, numbers)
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
    broken_rules = (
        _describe_failure(table, frame, schema, failure, unread) for failure in failures
    )
    return frame, problems + [problem for problem in broken_rules if problem]


def _dtype(column: Any) -> pl.DataType:
    dtype = pl.String if column.dtype is None else column.dtype.type
    return dtype() if isinstance(dtype, type) else dtype


def _expand_patterns(schema: pa.DataFrameSchema, names: Sequence[str]) -> pa.DataFrameSchema:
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


def _allow_absent(table: TextTable, schema: pa.DataFrameSchema) -> list[Problem]:
    """Return a problem for each absent required column, and relax `schema` for all absent ones."""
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
    """The texts that a column is limited to, if any."""
    if isinstance(dtype := _dtype(column), pl.Enum):
        return dtype.categories.to_list()
    lists = [check.statistics["allowed_values"] for check in column.checks if check.name == "isin"]
    return [option for options in lists for option in options if isinstance(option, str)]


def _convert_column(
    text: pl.Series, column: Any, numbers: NumberFormat
) -> tuple[pl.Series, list[tuple[str, str | None, pl.Series]]]:
    """Convert one column. Return its values and, for each fault, the wording, remedy and rows."""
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


def _describe_failure(
    table: TextTable,
    frame: pl.DataFrame,
    schema: pa.DataFrameSchema,
    failure: Failure,
    unread: dict[str, pl.Series],
) -> Problem | None:
    """Word a failed check, or return None if it failed only on cells reported as `unread`."""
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
            what = f"{count} {_describe_rule(check)}"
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


def _describe_rule(check: pa.Check) -> str:
    """Word what a check refuses, as in "outside 1 to 5"."""
    bounds = list((check.statistics or {}).values())
    match check.name:
        case "isin":
            return f"other than {listed(bounds[0])}"
        case "in_range":
            return f"outside {bounds[0]:,} to {bounds[1]:,}"
        case "greater_than":
            return f"not above {bounds[0]}"
        case "greater_than_or_equal_to":
            return f"below {bounds[0]}"
        case "less_than":
            return f"not below {bounds[0]}"
        case "less_than_or_equal_to":
            return f"above {bounds[0]}"
    return f"against the rule: {check.error or check.name}"
