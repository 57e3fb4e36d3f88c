"""Parquet and statistical packages' files, as text."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from ...schemas.errors import InputError
from .header import check_width
from .rows import BLOCK_CELLS, Block, Grid, InputFile, in_blocks

STATS_SUFFIXES = (".sav", ".zsav", ".por", ".dta", ".sas7bdat", ".xpt")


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
        from polars_readstat import scan_readstat
    except ImportError:
        raise file.refusal(
            "reading SPSS, Stata and SAS files needs the `stats` extra",
            'Run pip install ".[stats]" in a clone of scoreband, or save the file as CSV.',
        ) from None
    kind = "an SPSS, Stata or SAS file"
    with reading_as(file, kind):
        # Declared missing codes stay codes: 8 for omitted is not 9 for not administered.
        codes = {"columns": "all", "mode": "struct", "use_value_labels": False}
        scan = scan_readstat(
            str(file.path.absolute()),
            preserve_order=True,
            informative_nulls=None if file.path.suffix.lower() == ".por" else codes,
        )
        return _typed_grid(file, kind, scan)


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
