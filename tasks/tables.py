"""Making and joining the tables that stages hand on."""

import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandera.polars as pa
import polars as pl

from ..schemas.tables.rules import checked
from .cache import Stored, store, store_bytes


def collect_streaming(query: pl.LazyFrame) -> pl.DataFrame:
    return query.collect(engine="streaming")


def count_by(table: pl.LazyFrame, *by: str | pl.Expr) -> pl.DataFrame:
    """The rows with each value, as `n`, in the order of the values."""
    counts = collect_streaming(table.group_by(*by).agg(n=pl.len().cast(pl.Int64)))
    return counts.sort(pl.nth(range(len(by))), nulls_last=True)


def frame_of(columns: Mapping[str, Any]) -> pl.DataFrame:
    """Arrays as a table, with null for NaN."""

    def series(values: Any) -> Any:
        is_text = isinstance(values, np.ndarray) and values.dtype == object
        return pl.Series(values.tolist(), dtype=pl.String) if is_text else values

    return pl.DataFrame({name: series(own) for name, own in columns.items()}).fill_nan(None)


def types_of(schema: pa.DataFrameSchema) -> pl.Schema:
    return pl.Schema({name: dtype.type for name, dtype in schema.dtypes.items()})


def stored(frame: pl.DataFrame, schema: pa.DataFrameSchema) -> Stored:
    """A table in the schema's types, once checked. Its other columns pass through."""
    return store(checked(frame.cast(types_of(schema)), schema))


def table_of(rows: Iterable[Mapping[str, Any]], schema: pa.DataFrameSchema) -> Stored:
    """Rows as a checked table in the schema's columns, with null for what a row lacks."""
    rows = list(rows)
    columns = {
        name: pl.Series([_plain(row.get(name)) for row in rows], dtype=dtype)
        for name, dtype in types_of(schema).items()
    }
    return stored(frame_of(columns), schema)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic | np.ndarray) else value


def rows_of(columns: Mapping[str, Iterable[Any]], **constants: Any) -> list[dict[str, Any]]:
    """Columns of equal length as rows, each with the constants too."""
    values = zip(*columns.values(), strict=True)
    return [constants | dict(zip(columns, row, strict=True)) for row in values]


def joined(parts: Sequence[Stored]) -> Stored:
    """One below another. It is streamed, so they need not fit in memory."""
    if len(parts) == 1:
        return parts[0]
    return store(pl.concat([part.scan() for part in parts], how="diagonal"))


def joined_if_any(parts: Iterable[Stored | None]) -> Stored | None:
    present = [part for part in parts if part is not None and part.rows]
    return joined(present) if present else None


def store_arrays(arrays: Mapping[str, Any]) -> Stored:
    np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
    return store_bytes(buffer.getvalue(), ".npz")


def read_arrays(file: Stored) -> dict[str, Any]:
    with np.load(file.path, allow_pickle=False) as arrays:
        return dict(arrays)
