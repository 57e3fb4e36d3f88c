"""What a chart shows as plain values, and the summaries of large tables that feed it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ...tables import collect_streaming, count_by

Numbers = Any  # whatever np.asarray takes; NaN leaves a gap

BATCH_ROWS = 250_000
CACHED_ROWS = 16_384  # few enough to stay in the processor's cache
Range = tuple[float, float]


@dataclass(frozen=True)
class Line:
    """A curve. Each in a chart gets its own colour and dashes, so that it survives a grey print."""

    x: Numbers
    y: Numbers
    label: str | None = None


@dataclass(frozen=True)
class Bundle:
    """Many thin lines that need not be told apart. `y` has a row for each, and `x` may."""

    x: Numbers
    y: Numbers
    label: str | None = None


@dataclass(frozen=True)
class Points:
    """A scatter plot of items, raters and the like. For many examinees, use `Density`."""

    x: Numbers
    y: Numbers
    label: str | None = None
    error: Numbers = None  # half the length of each vertical error bar


@dataclass(frozen=True)
class Bars:
    """Upright bars of height `y`."""

    x: Numbers  # the centres
    y: Numbers
    width: float = 0.8
    label: str | None = None


@dataclass(frozen=True)
class Density:
    """A binned scatter plot, made by `density`."""

    counts: Numbers  # x bins by y bins
    x_range: tuple[float, float]
    y_range: tuple[float, float]
    counted: str = "Examinees"


@dataclass(frozen=True)
class Rule:
    """A reference line: upright at `x`, or level at `y`."""

    x: float | None = None
    y: float | None = None
    label: str | None = None


Mark = Line | Bundle | Points | Bars | Density | Rule


@dataclass(frozen=True)
class Chart:
    """One pair of axes. Each label states its unit."""

    x_label: str
    y_label: str
    marks: Sequence[Mark]
    title: str | None = None
    x_range: tuple[float | None, float | None] = (None, None)
    y_range: tuple[float | None, float | None] = (None, None)


def iterate_batches(
    tables: Sequence[pl.LazyFrame], rows: int = BATCH_ROWS
) -> Iterator[pl.DataFrame]:
    """Yield `rows` rows at a time from tables of equal length, joined side by side."""
    for start in range(0, tables[0].select(pl.len()).collect().item(), rows):
        parts = pl.collect_all([table.slice(start, rows) for table in tables])
        yield pl.DataFrame([column for part in parts for column in part])


def find_range(table: pl.LazyFrame, column: str) -> Range:
    """The lowest and highest finite values, moved apart if they are the same."""
    values = pl.col(column).cast(pl.Float64)
    ends = table.filter(values.is_finite()).select(low=values.min(), high=values.max())
    low, high = (end or 0.0 for end in collect_streaming(ends).row(0))
    return (low, high) if high > low else (low - 0.5, high + 0.5)


def _assign_bins(column: str, within: Range, bins: int) -> pl.Expr:
    place = (pl.col(column) - within[0]) * (bins / (within[1] - within[0]))
    return place.floor().clip(0, bins - 1).cast(pl.Int32, strict=False)


def compute_density(
    table: pl.LazyFrame, x: str, y: str, x_range: Range, y_range: Range, bins: int = 64
) -> Density:
    """Count the rows of `table` in a `bins` by `bins` grid over the columns `x` and `y`."""
    cells = (
        count_by(table, _assign_bins(x, x_range, bins), _assign_bins(y, y_range, bins))
        .drop_nulls()
        .to_numpy()
    )
    counts = np.zeros((bins, bins), dtype=np.int64)
    counts[cells[:, 0], cells[:, 1]] = cells[:, 2]
    return Density(counts, x_range, y_range)


def compute_histogram(table: pl.LazyFrame, column: str, step: float = 0, bins: int = 36) -> Bars:
    """Percent of the rows in each bin. Values rounded to `step` get bins of whole steps."""
    low, high = find_range(table, column)
    width = (high - low) / bins
    if step:
        low, width = low - step / 2, step * np.ceil(width / step)
        bins = int(np.ceil((high - low) / width))
    place, n = (
        count_by(table, _assign_bins(column, (low, low + bins * width), bins))
        .drop_nulls()
        .to_numpy()
        .T
    )
    return Bars(low + (place + 0.5) * width, 100 * n / max(n.sum(), 1), 0.9 * width)


@dataclass(frozen=True)
class Moments:
    """Each column's range and root mean square, and the pairwise-complete correlations."""

    lowest: NDArray[np.float64]
    highest: NDArray[np.float64]
    root_mean_square: NDArray[np.float64]
    correlations: NDArray[np.float64]


def compute_moments(frames: Iterator[pl.DataFrame]) -> Moments:
    """Compute the `Moments` of a table that arrives in batches, skipping missing values."""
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
