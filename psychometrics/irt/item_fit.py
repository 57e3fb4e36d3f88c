"""S-X2 item fit: Orlando & Thissen (2000), and Kang & Chen (2008) for polytomous items."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints, one_blas_thread, ratio, slices, threaded
from .items import Items, Population
from .quadrature import REACH, node_spacing, normal_log_weights, space_nodes
from .responses import Responses, score_counts
from .sum_scores import convolve, item_distributions

BUNDLE = 24  # items that share one distribution of the score on all the others


@dataclass(frozen=True)
class ItemFit:
    """One value per item; p is NaN where no degree of freedom is left."""

    n: int  # examinees with every item answered, and neither a zero nor a perfect score
    s_x2: Floats
    df: Floats
    p: Floats
    rmsd: Floats  # observed against expected mean at each raw score, as a share of the item's range


def item_fit_sums(responses: Responses, categories: Ints) -> Ints:
    """Count complete cases by categories x items x raw scores. Separate chunks add up."""
    responses.check_fit(categories)
    scores = int((categories - 1).sum()) + 1

    def add_up(rows: slice) -> Ints:
        codes = responses.codes[rows]
        codes = codes if codes.min() >= 0 else codes[codes.min(axis=1) >= 0]
        return score_counts(codes, codes.sum(axis=1, dtype=np.int32), scores, categories.max())

    parts = threaded(add_up, slices(*responses.codes.shape, cells=2**20))
    zeros = np.zeros((categories.max(), scores, len(categories)), dtype=np.int64)
    return sum(parts, zeros).transpose(0, 2, 1)


def item_fit(
    sums: Ints, items: Items, population: Population, estimated: ArrayLike, minimum: float = 1.0
) -> ItemFit:
    """S-X2 from `item_fit_sums`, with cells merged until each expects `minimum` examinees.

    `estimated` is how many parameters of each item came from these data: 0 for one in the bank.
    """
    expected = expected_shares(items, population)
    if sums.shape != expected.shape:
        raise ValueError(f"sums of shape {sums.shape} are not of these items: {expected.shape}")
    sizes = sums[:, 0].sum(axis=0)
    sizes[[0, -1]] = 0  # these scores fix every response
    used = np.flatnonzero(sizes)
    statistic, cells, rmsd = np.full((3, len(items)), np.nan)
    for item, size in enumerate(items.categories if len(used) else []):
        # Near either end some categories are impossible, so those raw scores are pooled.
        pooled = np.minimum(np.maximum(used, size - 1), len(sizes) - size)
        starts = np.flatnonzero(np.diff(pooled, prepend=-1))
        tables = np.stack([sums[:size, item, used], expected[:size, item, used] * sizes[used]])
        tables = np.add.reduceat(tables, starts, axis=2)
        tables = np.add.reduceat(tables, _row_starts(tables[1], minimum), axis=2)
        statistic[item], cells[item] = _pearson(tables, minimum)
        rmsd[item] = _rmsd(*tables)
    df = np.maximum(cells - np.asarray(estimated), 0)
    p = np.where(df > 0, scipy.special.chdtrc(np.maximum(df, 1), statistic), np.nan)
    return ItemFit(n=int(sizes.sum()), s_x2=statistic, df=df, p=p, rmsd=rmsd)


def expected_shares(items: Items, population: Population) -> Floats:
    """Categories x items x raw scores: the model's chance of each response given the raw score."""
    low, high = population.mean + population.sd * REACH * np.array([-1, 1])
    information = items.information(np.linspace(low, high, 49)).max()
    step = node_spacing(information, np.abs(items.slope).max(), population.sd)
    nodes = space_nodes(low, high, 0.7 * step)  # a ratio needs more nodes than a total
    weights = np.exp(normal_log_weights(nodes, population.mean, population.sd))[None]
    distributions = item_distributions(items, nodes)
    bundles = [
        distributions[start : start + BUNDLE] for start in range(0, len(distributions), BUNDLE)
    ]
    totals = [reduce(convolve, bundle) for bundle in bundles]
    joint = np.zeros((items.categories.max(), len(items), (items.categories - 1).sum() + 1))
    with one_blas_thread():
        for number, outside in enumerate(_leave_one_out(weights, totals)):
            for place, inside in enumerate(_leave_one_out(np.ones_like(weights), bundles[number])):
                item = number * BUNDLE + place
                for category, chance in enumerate(distributions[item]):
                    rest = _diagonal_sums((inside * chance) @ outside.T)
                    joint[category, item, category : category + len(rest)] = rest
    return np.nan_to_num(ratio(joint, joint.sum(axis=0)))


def _leave_one_out(outside: Floats, parts: list[Floats]) -> Iterator[Floats]:
    """`outside` convolved with all parts but one, in turn: n log n convolutions, not n squared."""
    if len(parts) == 1:
        yield outside
        return
    left, right = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    yield from _leave_one_out(convolve(outside, reduce(convolve, right)), left)
    yield from _leave_one_out(convolve(outside, reduce(convolve, left)), right)


def _diagonal_sums(table: Floats) -> Floats:
    """Totals by row number plus column number."""
    rows, columns = table.shape
    padded = np.zeros((rows, rows + columns))
    padded[:, :columns] = table
    return padded.ravel()[:-rows].reshape(rows, -1).sum(axis=0)


def _row_starts(expected: Floats, minimum: float) -> list[int]:
    """Return the first row of each group, after merging raw scores too sparse for two cells.

    Going upward, such a raw score joins the smaller of its neighbours.
    """
    running = np.pad(expected.cumsum(axis=0).cumsum(axis=1), [(0, 0), (1, 0)])
    *splits, size = running.tolist()
    last = len(size) - 1
    starts, stop = [0], 1
    while stop <= last:
        start = starts[-1]
        n = size[stop] - size[start]
        for split in splits:
            if minimum - 1e-9 <= split[stop] - split[start] <= n - minimum + 1e-9:
                starts.append(stop)
                break
        else:
            before = size[start] - size[starts[-2]] if start else np.inf
            if start and (stop == last or before < size[stop + 1] - size[stop] + 0.5):
                starts[-1] = stop
        stop += 1
    return [start for start in starts if start < last]


def _pearson(tables: Floats, minimum: float) -> tuple[float, int]:
    """Chi-square and its free cells, with each row's sparse categories joined to the next."""
    pending, statistic, cells = np.zeros_like(tables[:, 0]), 0.0, 0
    for category, later in enumerate(tables[1].sum(axis=0) - tables[1].cumsum(axis=0)):
        pending = pending + tables[:, category]
        closed = (np.minimum(pending[1], later) >= minimum - 1e-9) | (
            category == tables.shape[1] - 1
        )
        observed, expected = pending[:, closed]
        statistic += (np.square(observed - expected) / np.maximum(expected, 1e-100)).sum()
        cells += len(expected)
        pending = pending * ~closed
    return statistic, cells - tables.shape[2]


def _rmsd(observed: Floats, expected: Floats) -> float:
    """The RMS gap in mean score, less sampling error, so that it tends to 0 if the item fits."""
    score, n = np.linspace(0, 1, len(observed)), observed.sum(axis=0)
    mean = score @ expected / n
    squares = n * (score @ observed / n - mean) ** 2 - (score**2 @ expected / n - mean**2)
    return float(np.sqrt(max(squares.sum(), 0) / n.sum()))
