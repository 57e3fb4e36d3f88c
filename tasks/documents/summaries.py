"""Summaries of tables with a row per examinee, in memory that does not grow with the table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from .charts import Bars, Density

BATCH_ROWS = 250_000
CACHED_ROWS = 16_384  # few enough to stay in the processor's cache
Range = tuple[float, float]


def collected(query: pl.LazyFrame) -> pl.DataFrame:
    return query.collect(engine="streaming")


def batches(tables: Sequence[pl.LazyFrame], rows: int = BATCH_ROWS) -> Iterator[pl.DataFrame]:
    """Scans of tables with the same rows, side by side and a run of rows at a time."""
    for start in range(0, tables[0].select(pl.len()).collect().item(), rows):
        parts = pl.collect_all([table.slice(start, rows) for table in tables])
        yield pl.DataFrame([column for part in parts for column in part])


def tally(table: pl.LazyFrame, *by: str | pl.Expr) -> pl.DataFrame:
    """The rows with each value, as `n`, in the order of the values."""
    counts = collected(table.group_by(*by).agg(n=pl.len().cast(pl.Int64)))
    return counts.sort(pl.nth(range(len(by))), nulls_last=True)


def extent(table: pl.LazyFrame, column: str) -> Range:
    """The lowest and highest finite values, moved apart if they are the same."""
    values = pl.col(column).cast(pl.Float64)
    ends = table.filter(values.is_finite()).select(low=values.min(), high=values.max())
    low, high = (end or 0.0 for end in collected(ends).row(0))
    return (low, high) if high > low else (low - 0.5, high + 0.5)


def _bin(column: str, within: Range, bins: int) -> pl.Expr:
    place = (pl.col(column) - within[0]) * (bins / (within[1] - within[0]))
    return place.floor().clip(0, bins - 1).cast(pl.Int32, strict=False)


def density(
    table: pl.LazyFrame, x: str, y: str, x_range: Range, y_range: Range, bins: int = 64
) -> Density:
    cells = tally(table, _bin(x, x_range, bins), _bin(y, y_range, bins)).drop_nulls().to_numpy()
    counts = np.zeros((bins, bins), dtype=np.int64)
    counts[cells[:, 0], cells[:, 1]] = cells[:, 2]
    return Density(counts, x_range, y_range)


def histogram(table: pl.LazyFrame, column: str, step: float = 0, bins: int = 36) -> Bars:
    """Percent of the rows in each bin. Values rounded to `step` get bins of whole steps."""
    low, high = extent(table, column)
    width = (high - low) / bins
    if step:
        low, width = low - step / 2, step * np.ceil(width / step)
        bins = int(np.ceil((high - low) / width))
    place, n = tally(table, _bin(column, (low, low + bins * width), bins)).drop_nulls().to_numpy().T
    return Bars(low + (place + 0.5) * width, 100 * n / max(n.sum(), 1), 0.9 * width)


@dataclass(frozen=True)
class Moments:
    """Of each column over its own values; correlations over the rows that have both."""

    lowest: NDArray[np.float64]
    highest: NDArray[np.float64]
    root_mean_square: NDArray[np.float64]
    correlations: NDArray[np.float64]


def moments(frames: Iterator[pl.DataFrame]) -> Moments:
    lows, highs, sums = [], [], []
    for frame in (part for batch in frames for part in batch.iter_slices(CACHED_ROWS)):
        values = frame.cast(pl.Float64).to_numpy(order="fortran")
        lows.append(np.fmin.reduce(values))
        highs.append(np.fmax.reduce(values))
        known = np.isfinite(values)
        values, known = np.where(known, values, 0), known.astype(float)
        sums.append([known.T @ known, values.T @ known, (values**2).T @ known, values.T @ values])
    n, total, squares, products = np.sum(sums, axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        spread = squares - total**2 / n
        spread[~(spread > 1e-10 * squares)] = np.nan  # a constant, but for rounding
        correlations = (products - total * total.T / n) / np.sqrt(spread * spread.T)
        root_mean_square = np.sqrt(np.diag(squares / n))
    return Moments(np.fmin.reduce(lows), np.fmax.reduce(highs), root_mean_square, correlations)
