"""Building, checking, storing and stacking the tables that tasks hand on."""

import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pandera.polars as pa
import polars as pl

from ..schemas.errors import listed, refusal
from ..schemas.study.load import parse_keywords
from ..schemas.study.source import TableSource
from ..schemas.tables.rules import check_table
from .cache.store import Frame, StoredFile, count_rows, store, store_bytes

Source = TypeVar("Source", bound=TableSource)


def collect_streaming(query: pl.LazyFrame) -> pl.DataFrame:
    """Run a query in batches, so that its input need not fit in memory."""
    return query.collect(engine="streaming")


def count_by(table: pl.LazyFrame, *by: str | pl.Expr) -> pl.DataFrame:
    """The number of rows, `n`, for each value of `by`, sorted by value."""
    counts = collect_streaming(table.group_by(*by).agg(n=pl.len().cast(pl.Int64)))
    return counts.sort(pl.nth(range(len(by))), nulls_last=True)


def build_frame(columns: Mapping[str, Any]) -> pl.DataFrame:
    """Arrays as a table, with null for NaN."""

    def to_series(values: Any) -> Any:
        is_text = isinstance(values, np.ndarray) and values.dtype == object
        return pl.Series(values.tolist(), dtype=pl.String) if is_text else values

    frame = pl.DataFrame({name: to_series(column) for name, column in columns.items()})
    return frame.fill_nan(None)


def read_columns(table: pl.LazyFrame, names: Sequence[str]) -> pl.DataFrame:
    """These columns alone. By position, as Polars reads names such as "*" as patterns."""
    position = {name: index for index, name in enumerate(table.collect_schema())}
    return table.select(pl.nth([position[name] for name in names])).collect()


def list_types(schema: pa.DataFrameSchema) -> pl.Schema:
    """The Polars type of each column of a pandera schema."""
    return pl.Schema({name: dtype.type for name, dtype in schema.dtypes.items()})


def store_checked(frame: pl.DataFrame, schema: pa.DataFrameSchema) -> pl.LazyFrame:
    """Cast a table to the schema's types, check it and store it. Other columns are kept."""
    return store(check_table(frame.cast(list_types(schema)), schema))


def store_rows(rows: Iterable[Mapping[str, Any]], schema: pa.DataFrameSchema) -> pl.LazyFrame:
    """Rows as a checked table in the schema's columns, with null for what a row lacks."""
    rows = list(rows)
    columns = {
        name: pl.Series([_to_python(row.get(name)) for row in rows], dtype=dtype)
        for name, dtype in list_types(schema).items()
    }
    return store_checked(build_frame(columns), schema)


def _to_python(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic | np.ndarray) else value


def zip_rows(columns: Mapping[str, Iterable[Any]], **constants: Any) -> list[dict[str, Any]]:
    """Columns of equal length as rows, each with the constants too."""
    values = zip(*columns.values(), strict=True)
    return [constants | dict(zip(columns, row, strict=True)) for row in values]


def stack_tables(parts: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
    """The tables one below another. They are streamed, so need not fit in memory."""
    if len(parts) == 1:
        return parts[0]
    return store(pl.concat(list(parts), how="diagonal"))


def stack_if_any(parts: Iterable[Frame | None]) -> pl.LazyFrame | None:
    """The parts that have rows, one below another. None if none has."""
    present = [part.lazy() for part in parts if part is not None and count_rows(part)]
    return stack_tables(present) if present else None


def store_arrays(arrays: Mapping[str, Any]) -> StoredFile:
    """Store named arrays as one .npz file."""
    np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
    return store_bytes(buffer.getvalue(), ".npz")


def read_arrays(file: StoredFile) -> dict[str, Any]:
    """The arrays that `store_arrays` stored, by name."""
    with np.load(io.BytesIO(file.read_bytes()), allow_pickle=False) as arrays:
        return dict(arrays)


def as_source(kind: type[Source], table: Frame | Source, name: str, **settings: Any) -> Source:
    """Wrap a frame and its `settings` as a source to read, called `name` in messages."""
    if isinstance(table, kind):
        return table
    if not isinstance(table, pl.DataFrame | pl.LazyFrame):
        raise TypeError(f"Give the {name} as a Polars frame, not a {type(table).__name__}.")
    return parse_keywords(kind, settings | {"file": name}).holding(table)


def lazy_like(given: object, result: pl.DataFrame) -> Frame:
    """`result` as a LazyFrame if `given` is one, as with Polars' own methods."""
    return result.lazy() if isinstance(given, pl.LazyFrame) else result


def require_columns(table: Frame, names: Iterable[str]) -> None:
    """Raise InputError unless the examinees have these columns, to group or show them by."""
    if absent := [name for name in names if name not in table.collect_schema()]:
        raise refusal("the examinees", f"they have no {listed(absent)}", "List it under `keep`.")
