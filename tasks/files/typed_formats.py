"""Typed columns as text: frames, Parquet, and SPSS, Stata and SAS with their missing codes."""

import mmap
import re
import string
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from ...schemas import limits
from ...schemas.errors import InputError, listed
from .codes import DECLARED
from .rows import (
    BLOCK_CELLS,
    Block,
    CellGrid,
    SourceFile,
    check_unpacked,
    check_width,
    split_blocks,
)

DECLARED_FIELD = "null_indicator"
"""A column may be a struct of its value and, in this field, the missing code that replaces it."""
_NARROWEST = 8  # columns; a narrower row takes about as much memory


@contextmanager
def reading_as(file: SourceFile, kind: str) -> Iterator[None]:
    """Turn any error of a reading library, or a panic, into "cannot be read as `kind`"."""
    try:
        yield
    except (InputError, MemoryError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:
        reason = str(error).partition("\n")[0][:120]
        raise file.refusal(
            f"it cannot be read as {kind} ({reason})",
            "Check that it is the right file, whole and without a password, or save it as CSV.",
        ) from None


def read_frame(file: SourceFile) -> CellGrid:
    """Return the cells of a Polars frame given from Python. Its lines are its rows, from 1."""
    with reading_as(file, "a table"):
        return typed_grid(file, "a table", file.source.frame.lazy())


def read_parquet(file: SourceFile) -> CellGrid:
    """Return the cells of a Parquet file, or raise InputError."""
    with reading_as(file, "Parquet"):
        scan = pl.scan_parquet(file.path.absolute(), glob=False)
        check_width(file, len(scan.collect_schema()))
        _check_parquet_size(file)
        return typed_grid(file, "Parquet", scan)


def _check_parquet_size(file: SourceFile) -> None:
    """Check the unpacked size from the footer, since a whole row group is unpacked at once."""
    from pyarrow import system_memory_pool
    from pyarrow.parquet import ParquetReader

    with file.path.open("rb") as stream:
        parquet = ParquetReader(system_memory_pool())  # the usual pool reserves a gigabyte
        parquet.open(stream)
        groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
        size, rows, by_prefix = 0, sum(group.num_rows for group in groups), set()
        for index, column in ((n, g.column(n)) for g in groups for n in range(g.num_columns)):
            size += column.total_uncompressed_size + column.num_values
            if "DELTA_BYTE_ARRAY" in column.encodings:
                by_prefix.add(index)
        check_unpacked(file, size, rows, limits.COLUMN_EXPANSION)
        # The footer cannot tell the length of text that is stored as a change from the last row's.
        if by_prefix:
            for batch in parquet.iter_batches(512, range(len(groups)), list(by_prefix), False):
                size += batch.get_total_buffer_size()
                check_unpacked(file, size, rows, limits.COLUMN_EXPANSION)


def typed_grid(
    file: SourceFile, kind: str, scan: pl.LazyFrame, most_rows: int = BLOCK_CELLS
) -> CellGrid:
    """Return the scan's cells as text, `most_rows` at a time. `kind` names the format in errors."""
    schema = scan.collect_schema()
    check_width(file, len(schema))
    texts = [_as_text(pl.nth(i), dtype).alias(str(i)) for i, dtype in enumerate(schema.dtypes())]
    sizes = [n for i, dtype in enumerate(schema.dtypes()) for n in _text_bytes(pl.nth(i), dtype)]
    sizes = [size.cast(pl.Int64).sum().alias(str(i)) for i, size in enumerate(sizes)]
    step = min(most_rows, BLOCK_CELLS // max(_NARROWEST, len(schema)))

    def blocks() -> Iterator[Block]:
        rows_read = size = 0
        with reading_as(file, kind):
            for frame in scan.collect_batches(chunk_size=step):
                # Check before converting: a text that many rows share is stored once until then.
                size += frame.height * frame.width + sum(n[0] for n in frame.select(sizes))
                check_unpacked(file, size, rows_read + frame.height, limits.COLUMN_EXPANSION)
                yield from split_blocks(frame.select(texts), rows_read + 1)
                rows_read += frame.height

    return CellGrid(schema.names(), None, blocks())


def _text_bytes(column: pl.Expr, dtype: pl.DataType) -> Iterator[pl.Expr]:
    """The length of each text in the column's cells."""
    if isinstance(dtype, pl.Struct):
        for index, inner in enumerate(pl.Schema(dtype.to_schema()).dtypes()):
            yield from _text_bytes(column.struct[index], inner)
    elif isinstance(dtype, pl.List | pl.Array):
        yield from _text_bytes(column.explode(), pl.Schema({"": dtype.inner})[""])
    elif isinstance(dtype, pl.Categorical | pl.Enum):
        yield column.cat.len_bytes()
    elif dtype in (pl.String, pl.Binary):
        yield column.cast(pl.Binary).bin.size()


def _as_text(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if isinstance(dtype, pl.Struct) and dtype.fields[-1].name == DECLARED_FIELD:
        value = _as_text(column.struct[0], pl.Schema(dtype.to_schema()).dtypes()[0])
        return pl.coalesce(pl.format(DECLARED, column.struct[1]), value)
    if dtype.is_float():
        # These packages hold whole numbers, ids among them, as floats.
        whole = column.cast(pl.Int64, strict=False)
        text = column.fill_nan(None).cast(pl.String)
        return pl.when(whole == column).then(whole.cast(pl.String)).otherwise(text)
    return column.cast(pl.String)


STATS_SUFFIXES = (".sav", ".zsav", ".por", ".dta", ".sas7bdat", ".xpt")
BLOCK_BYTES = 8_000_000
BATCH_ROWS = 20_000  # the most that one of polars_readstat's threads takes at a time
STRL_BYTES = 100_000  # a guess, as Stata's long strings state no width
XPT_RECORD_BYTES = 80
XPT_ROWS_FOLLOW = b"HEADER RECORD*******OBS"
POR_LINE = 80
POR_HEADER = 465  # characters before the first field
_CUT_SHORT = ("the file is cut short", "Copy or export it again.")


def read_stats(file: SourceFile) -> CellGrid:
    """Return the cells of an SPSS, Stata or SAS file, or raise InputError.

    polars_readstat marks the declared missing codes, except in .xpt and .por, which are parsed
    here.
    """
    try:
        from polars_readstat import ScanReadstat, scan_readstat
    except ImportError:
        raise file.refusal(
            "reading SPSS, Stata and SAS files needs the `stats` extra",
            'Run pip install ".[stats]" in a clone of scoreband, or save the file as CSV.',
        ) from None
    kind = "an SPSS, Stata or SAS file"
    path, suffix = file.path.absolute(), file.path.suffix.lower()
    with reading_as(file, kind):
        metadata = ScanReadstat(str(path)).metadata
        _check_header(file, metadata)
        step = max(1, BLOCK_BYTES // _row_bytes(metadata))
        # Declared missing codes stay codes: 8 for omitted is not 9 for not administered.
        codes = {"columns": "all", "mode": "struct", "use_value_labels": False}
        scan = scan_readstat(
            str(path),
            preserve_order=True,
            informative_nulls=codes if _may_declare(suffix, metadata) else None,
            batch_size=min(step, BATCH_ROWS),
        )
        # A SAS file that was cut short is read without complaint, as far as it goes.
        if suffix == ".sas7bdat":
            size = metadata["header_length"] + metadata["page_count"] * metadata["page_size"]
            if path.stat().st_size < size:
                raise file.refusal(*_CUT_SHORT)
        elif suffix == ".xpt":
            scan = scan.with_columns(_xpt_codes(file, metadata))
        elif suffix == ".por":
            scan = scan.with_columns(_por_codes(file, scan.collect_schema()))
        grid = replace(typed_grid(file, kind, scan, step), declares_missing=True)
    return replace(grid, blocks=_check_xpt_letters(file, grid.blocks)) if suffix == ".xpt" else grid


def _check_header(file: SourceFile, metadata: dict[str, Any]) -> None:
    # The library sets memory aside for as many rows as the header states.
    rows = metadata.get("row_count") or 0
    variables = metadata.get("variables") or metadata["columns"]
    check_unpacked(file, 8 * rows * len(variables), rows, limits.COLUMN_EXPANSION)
    if metadata.get("version") == 119:  # a Stata format whose long strings may be read as blanks
        lost = {v["name"] for v in variables if v["type"] == "StrL"}
        if lost := lost - {*getattr(file.source, "ignore", ())}:
            what = f"the long strings in {listed(sorted(lost))} cannot be read in this version"
            raise file.refusal(what, "Save it for Stata 14, or as CSV.")


def _may_declare(suffix: str, metadata: dict[str, Any]) -> bool:
    """Whether the file may declare missing codes. Asking for them loads the whole file."""
    if suffix in (".sav", ".zsav"):
        return any(v["missing_doubles"] or v["missing_strings"] for v in metadata["variables"])
    return suffix in (".dta", ".sas7bdat")


def _row_bytes(metadata: dict[str, Any]) -> int:
    """The size of one unpacked row."""
    widths = (
        STRL_BYTES if "strl" in variable["type"].lower() else variable.get("storage_width_bytes", 8)
        for variable in metadata.get("variables", ())
    )
    return max(1, metadata.get("row_length") or sum(widths))


def _with_missing_code(position: int, code: pl.Expr) -> pl.Expr:
    """The column at `position` as a struct of its value and its missing `code`."""
    return pl.struct(pl.nth(position), code.alias(DECLARED_FIELD))


def _xpt_codes(file: SourceFile, metadata: dict[str, Any]) -> Iterator[pl.Expr]:
    """Yield the columns that hold SAS's .A to .Z or ._, which the library reads as blanks.

    Each code is stored as its character followed by zeros.
    """
    row_bytes, offset = metadata["row_length"], 0
    start, count = _locate_xpt_rows(file, row_bytes)
    if not count:
        return
    rows = np.memmap(file.path, np.uint8, "r", start, (count, row_bytes))
    names = {ord(letter): f".{letter}" for letter in string.ascii_uppercase + "_"}
    for position, column in enumerate(metadata["columns"]):
        cells = rows[:, offset : offset + column["storage_width"]]
        offset += column["storage_width"]
        if column["type"] != "Numeric":
            continue
        lettered = np.flatnonzero((cells[:, 1] == 0) & (cells[:, 0] >= ord("A")))
        lettered = lettered[~cells[lettered, 1:].any(axis=1)]
        if len(lettered):
            codes = pl.Series(cells[lettered, 0]).replace_strict(names, default=None)
            code = pl.row_index().replace_strict(pl.Series(lettered), codes, default=None)
            yield _with_missing_code(position, code)


def _locate_xpt_rows(file: SourceFile, row_bytes: int) -> tuple[int, int]:
    """The offset and number of an .xpt file's rows. Refuses a cut file, or one of several sets."""
    with (
        file.path.open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        start = data.find(XPT_ROWS_FOLLOW) + XPT_RECORD_BYTES
        if data.find(XPT_ROWS_FOLLOW, start) >= 0:
            raise file.refusal("it holds more than one data set", "Export the one to be read.")
        # Whole rows are followed by blanks to the end of a record.
        rest = data[len(data) - (len(data) - start) % row_bytes :]
        if len(data) % XPT_RECORD_BYTES or len(rest) >= XPT_RECORD_BYTES or rest.strip(b" \0"):
            raise file.refusal(*_CUT_SHORT)
        return start, (len(data) - start) // row_bytes


def _check_xpt_letters(file: SourceFile, blocks: Iterator[Block]) -> Iterator[Block]:
    """Record the rows of an .xpt file with text that is not UTF-8, whose letters are lost."""
    for frame, lines in blocks:
        lost = frame.select(pl.any_horizontal(pl.all().str.contains("\ufffd"))).to_series()
        places = (file.place(int(lines[row])) for row in lost.arg_true())
        remedy = "Write it from a UTF-8 session of SAS, or save it as .sas7bdat or CSV."
        file.faults.count(int(lost.sum()), "row", "with text that is not UTF-8", remedy, places)
        yield frame, lines


def _por_codes(file: SourceFile, schema: pl.Schema) -> Iterator[pl.Expr]:
    """Yield the columns of a .por file that declare missing codes, with those codes marked."""
    for position, rules in enumerate(_por_declarations(file)):
        cells, dtype = pl.nth(position), schema.dtypes()[position]
        if rules and dtype == pl.String:
            missing = cells.is_in([low for low, _ in rules])
            yield _with_missing_code(position, pl.when(missing).then(cells))
        elif rules and dtype.is_numeric():
            # Base 30 does not hold every decimal exactly.
            missing = pl.any_horizontal(cells.is_between(a - 1e-9, b + 1e-9) for a, b in rules)
            text = cells.cast(pl.String).str.strip_suffix(".0")
            yield _with_missing_code(position, pl.when(missing).then(text))


def _por_declarations(file: SourceFile) -> list[list[tuple[Any, Any]]]:
    """Each variable's ranges of missing codes, from the tagged records that precede the data."""
    lines = file.path.read_bytes().splitlines()
    text, offset = b"".join(line.ljust(POR_LINE) for line in lines), POR_HEADER
    field = re.compile(rb" *(-?)([0-9A-T]*)\.?([0-9A-T]*)([-+][0-9A-T]+)?/")

    def read_number() -> float:
        nonlocal offset
        if not (match := field.match(text, offset)):
            raise ValueError("its missing codes cannot be told")
        offset, (sign, whole, part, power) = match.end(), match.groups()
        exponent = max(-200, min(200, int(power or b"0", 30) - len(part)))
        return int(sign + b"0" + whole + part, 30) * 30.0**exponent

    def read_text() -> str:
        nonlocal offset
        length = int(read_number())
        offset += length
        return text[offset - length : offset].decode("latin-1").rstrip()

    variables: list[list[tuple[Any, Any]]] = []
    read_value = read_number
    for _ in ("date", "time"):
        read_text()
    while (tag := chr(text[offset])) not in "DEF":  # value labels, documents or the data
        offset += 1
        if tag == "7":  # a variable: its width, name and six numbers for its formats
            read_value = read_text if read_number() else read_number
            for skip in (read_text, *[read_number] * 6):
                skip()
            variables.append([])
        elif tag in "89AB":  # a code, all up to one, all from one, or a range
            low = -np.inf if tag == "9" else read_value()
            high = low if tag == "8" else np.inf if tag == "A" else read_value()
            variables[-1].append((low, high))
        else:
            (read_number if tag in "45" else read_text)()
    return variables
