"""Files of typed columns, such as Parquet, as text."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from ...schemas import limits
from ...schemas.errors import InputError
from .codes import DECLARED
from .expansion import check_unpacked
from .header import check_width
from .rows import BLOCK_CELLS, Block, Grid, InputFile, in_blocks

DECLARED_FIELD = "null_indicator"
"""A column may be a struct of its value and, in this field, the missing code that replaces it."""
_NARROWEST = 8  # a row of fewer columns takes about as much memory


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
        scan = pl.scan_parquet(file.path.absolute(), glob=False)
        check_width(file, len(scan.collect_schema()))
        _check_size(file)
        return typed_grid(file, "Parquet", scan)


def _check_size(file: InputFile) -> None:
    """A whole group of rows is unpacked at once, so its size is taken from the footer first."""
    from pyarrow import system_memory_pool
    from pyarrow.parquet import ParquetReader

    with file.path.open("rb") as stream:
        parquet = ParquetReader(system_memory_pool())  # the usual pool reserves a gigabyte
        parquet.open(stream)
        groups = [parquet.metadata.row_group(at) for at in range(parquet.num_row_groups)]
        size, rows, by_prefix = 0, sum(group.num_rows for group in groups), set()
        for at, column in ((n, g.column(n)) for g in groups for n in range(g.num_columns)):
            size += column.total_uncompressed_size + column.num_values
            if "DELTA_BYTE_ARRAY" in column.encodings:
                by_prefix.add(at)
        check_unpacked(file, size, rows, limits.COLUMN_EXPANSION)
        # The footer cannot tell the length of text that is stored as a change from the last row's.
        if by_prefix:
            for few in parquet.iter_batches(512, range(len(groups)), list(by_prefix), False):
                size += few.get_total_buffer_size()
                check_unpacked(file, size, rows, limits.COLUMN_EXPANSION)


def typed_grid(
    file: InputFile, kind: str, scan: pl.LazyFrame, most_rows: int = BLOCK_CELLS
) -> Grid:
    """The scan's cells as text, `most_rows` at a time. `kind` names the format in messages."""
    schema = scan.collect_schema()
    check_width(file, len(schema))
    texts = [_as_text(pl.nth(i), dtype).alias(str(i)) for i, dtype in enumerate(schema.dtypes())]
    sizes = [n for i, dtype in enumerate(schema.dtypes()) for n in _text_bytes(pl.nth(i), dtype)]
    sizes = [size.cast(pl.Int64).sum().alias(str(i)) for i, size in enumerate(sizes)]
    step = min(most_rows, BLOCK_CELLS // max(_NARROWEST, len(schema)))

    def blocks() -> Iterator[Block]:
        done = size = 0
        with reading_as(file, kind):
            for frame in scan.collect_batches(chunk_size=step):
                # A text that many rows share is stored once, until it is worked on.
                size += frame.height * frame.width + sum(n[0] for n in frame.select(sizes))
                check_unpacked(file, size, done + frame.height, limits.COLUMN_EXPANSION)
                yield from in_blocks(frame.select(texts), done + 1)
                done += frame.height

    return Grid(schema.names(), None, blocks())


def _text_bytes(column: pl.Expr, dtype: pl.DataType) -> Iterator[pl.Expr]:
    """The length of each text in the column's cells."""
    if isinstance(dtype, pl.Struct):
        for at, inner in enumerate(pl.Schema(dtype.to_schema()).dtypes()):
            yield from _text_bytes(column.struct[at], inner)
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
