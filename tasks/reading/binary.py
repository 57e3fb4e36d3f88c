"""Parquet and statistical packages' files, as text."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import polars as pl

from ...schemas.errors import InputError
from .header import check_width
from .rows import BLOCK_CELLS, Block, Grid, InputFile, in_blocks

STATS_SUFFIXES = (".sav", ".zsav", ".por", ".dta", ".sas7bdat", ".xpt")
XPT_RECORD_BYTES = 80
XPT_ROWS_FOLLOW = b"HEADER RECORD*******OBS"
_CUT_SHORT = ("the file is cut short", "Copy or export it again.")


@contextmanager
def reading_as(file: InputFile, kind: str) -> Iterator[None]:
    """These libraries raise errors of many types on a damaged file, and some panic."""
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


def read_parquet(file: InputFile) -> Grid:
    with reading_as(file, "Parquet"):
        return _typed_grid(file, "Parquet", pl.scan_parquet(file.path.absolute(), glob=False))


def read_stats(file: InputFile) -> Grid:
    try:
        from polars_readstat import ScanReadstat, scan_readstat
    except ImportError:
        raise file.refusal(
            "reading SPSS, Stata and SAS files needs the `stats` extra",
            'Run pip install ".[stats]" in a clone of scoreband, or save the file as CSV.',
        ) from None
    kind, path, suffix = (
        "an SPSS, Stata or SAS file",
        file.path.absolute(),
        file.path.suffix.lower(),
    )
    with reading_as(file, kind):
        # Declared missing codes stay codes: 8 for omitted is not 9 for not administered.
        codes = {"columns": "all", "mode": "struct", "use_value_labels": False}
        scan = scan_readstat(
            str(path), preserve_order=True, informative_nulls=None if suffix == ".por" else codes
        )
        # A SAS file that was cut short is read without complaint, as far as it goes.
        if suffix == ".sas7bdat":
            stated = ScanReadstat(str(path)).metadata
            size = stated["header_length"] + stated["page_count"] * stated["page_size"]
            if path.stat().st_size < size:
                raise file.refusal(*_CUT_SHORT)
        elif suffix == ".xpt":
            _check_one_whole_table(file, ScanReadstat(str(path)).metadata["row_length"])
        grid = _typed_grid(file, kind, scan)
    return replace(grid, blocks=_with_every_letter(file, grid.blocks)) if suffix == ".xpt" else grid


def _check_one_whole_table(file: InputFile, row_bytes: int) -> None:
    """A transport file states no length: whole rows, then blanks to the end of a record."""
    with (
        file.path.open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        start = data.find(XPT_ROWS_FOLLOW) + XPT_RECORD_BYTES
        if data.find(XPT_ROWS_FOLLOW, start) >= 0:
            raise file.refusal("it holds more than one data set", "Export the one to be read.")
        rest = data[len(data) - (len(data) - start) % row_bytes :]
        if len(data) % XPT_RECORD_BYTES or len(rest) >= XPT_RECORD_BYTES or rest.strip(b" \0"):
            raise file.refusal(*_CUT_SHORT)


def _with_every_letter(file: InputFile, blocks: Iterator[Block]) -> Iterator[Block]:
    """A transport file names no encoding, and its reader drops any letter that is not UTF-8."""
    for frame, lines in blocks:
        lost = frame.select(pl.any_horizontal(pl.all().str.contains("\ufffd"))).to_series()
        places = (file.place(int(lines[row])) for row in lost.arg_true())
        remedy = "Write it from a UTF-8 session of SAS, or save it as .sas7bdat or CSV."
        file.faults.count(int(lost.sum()), "row", "with text that is not UTF-8", remedy, places)
        yield frame, lines


def _typed_grid(file: InputFile, kind: str, scan: pl.LazyFrame) -> Grid:
    schema = scan.collect_schema()
    check_width(file, len(schema))
    texts = [_as_text(pl.nth(i), dtype).alias(str(i)) for i, dtype in enumerate(schema.dtypes())]

    def blocks() -> Iterator[Block]:
        done = 0
        with reading_as(file, kind):
            for frame in scan.collect_batches(chunk_size=BLOCK_CELLS // max(1, len(schema))):
                yield from in_blocks(frame.select(texts), done + 1)
                done += frame.height

    return Grid(schema.names(), None, blocks())


def _as_text(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if isinstance(dtype, pl.Struct) and dtype.fields[-1].name == "null_indicator":
        value = _as_text(column.struct[0], pl.Schema(dtype.to_schema()).dtypes()[0])
        # Stata's .a to .z and SAS's .A to .Z come through as written.
        return pl.coalesce(value, column.struct[1])
    if dtype.is_float():
        # These packages hold whole numbers, ids among them, as floats.
        whole = column.cast(pl.Int64, strict=False)
        text = column.fill_nan(None).cast(pl.String)
        return pl.when(whole == column).then(whole.cast(pl.String)).otherwise(text)
    return column.cast(pl.String)
