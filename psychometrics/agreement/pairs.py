"""Agreement between every two raters who share work (Huebner & Skar's Table 1)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints, ratio, within
from ..gtheory.design import PERSON
from ..long import Labels, LongScores, combine, first_rows, read_long, renumber


@dataclass(frozen=True)
class RaterPairs:
    """One entry per pair, sorted by label. `n` counts the ratings that both made of one thing.

    A correlation is NaN if either rater gave one score throughout, and a kappa if both gave the
    same one. Kappa's weights follow score points, so an unused category keeps its place.
    """

    rater_1: Labels
    rater_2: Labels
    n: Ints
    n_persons: Ints
    pearson: Floats
    spearman: Floats
    kendall_tau_b: Floats
    exact_agreement: Floats
    adjacent_agreement: Floats
    kappa: Floats
    kappa_linear: Floats
    kappa_quadratic: Floats
    se_kappa: Floats
    se_kappa_linear: Floats
    se_kappa_quadratic: Floats


def rater_pairs(
    scores: ArrayLike, facets: Mapping[str, ArrayLike], rater: str = "rater", *, adjacent: float = 1
) -> RaterPairs:
    """Compute the agreement of every two raters, from ratings that differ in the rater alone.

    `scores` and each column of `facets` have one value per rating. Adjacent agreement means within
    `adjacent` score points.
    """
    data = read_long(scores, facets)
    return compare_pairs(data, rater, pair_rows(data, rater), adjacent)


def pair_rows(data: LongScores, rater: str) -> tuple[Ints, Ints]:
    """Return the two rows of every pair of ratings of one thing, the earlier rater first."""
    data.require([PERSON, rater])
    others = sorted(facet for facet in data.codes if facet != rater)
    order = first_rows(data.cells([*others, rater]))
    unit = data.groups(others)[order]
    later = np.bincount(unit).cumsum()[unit] - np.arange(len(unit)) - 1
    first = np.repeat(np.arange(len(unit)), later)
    second = first + 1 + np.arange(len(first)) - (later.cumsum() - later)[first]
    return order[first], order[second]


def compare_pairs(
    data: LongScores, rater: str, rows: tuple[Ints, Ints], adjacent: float
) -> RaterPairs:
    """Compute the statistics of `pair_rows`, for each pair of raters."""
    if not adjacent >= 0:
        raise ValueError(f"Adjacent agreement needs a distance of 0 or more, not {adjacent}.")
    first, second = rows
    if not len(first):
        raise ValueError(
            f"Nothing was scored by more than one {rater}, so agreement cannot be measured."
        )
    raters, labels = data.codes[rater], data.labels[rater]
    pair = combine([raters[first], raters[second]])
    example = first_rows(pair)
    persons = first_rows(combine([pair, data.codes[PERSON][first]]))
    return RaterPairs(
        rater_1=labels[raters[first[example]]],
        rater_2=labels[raters[second[example]]],
        n=np.bincount(pair),
        n_persons=np.bincount(pair[persons]),
        **table_statistics(pair, data.scores[first], data.scores[second], adjacent),
    )


def table_statistics(
    table: Ints, first: Floats, second: Floats, adjacent: float
) -> dict[str, Floats]:
    """Compute the statistics of `RaterPairs`, by name, for each of several cross-tables.

    `first` and `second` are paired scores, and `table` numbers each pair's table from 0. A
    statistic is NaN where it is undefined.
    """
    values, codes = renumber(np.concatenate([first, second]))
    x, y = np.split(codes, 2)
    cells = combine([table, x, y])
    rows = first_rows(cells)
    table, x, y, count = table[rows], x[rows], y[rows], np.bincount(cells).astype(float)
    tables = int(table.max()) + 1
    total = within(table, tables)
    n = total(count)
    share = count / n[table]

    # Both raters' margins, over the values that either of them gave in that table.
    margin = combine([np.tile(table, 2), np.concatenate([x, y])])
    margin_rows = first_rows(margin)
    margin_table, value = (
        np.tile(table, 2)[margin_rows],
        values[np.concatenate([x, y])[margin_rows]],
    )
    row, column = np.split(margin, 2)
    by_row, by_column = (within(side, len(margin_rows))(count) for side in (row, column))
    over_margin = within(margin_table, tables)
    untied = [n**2 - over_margin(counts**2) for counts in (by_row, by_column)]
    varied = (untied[0] > 0) & (untied[1] > 0)

    def correlation(one: Floats, other: Floats) -> Floats:
        one, other = (side - total(share * side)[table] for side in (one, other))
        spread = np.sqrt(total(share * one**2) * total(share * other**2))
        return np.clip(ratio(total(share * one * other), spread * varied), -1, 1)

    def midranks(counts: Floats) -> Floats:
        return _sum_before(counts, margin_table) + counts / 2

    concordant_or_not = (untied[0] + untied[1] - n**2 + total(count**2)) / 2
    surplus = concordant_or_not - 2 * _count_discordant(table, y, count, tables)
    gap = np.abs(values[x] - values[y])
    statistics = {
        "pearson": correlation(values[x], values[y]),
        "spearman": correlation(midranks(by_row)[row], midranks(by_column)[column]),
        "kendall_tau_b": ratio(2 * surplus, np.sqrt(untied[0] * untied[1])),
        "exact_agreement": total(count * (gap == 0)) / n,
        "adjacent_agreement": total(count * (gap <= adjacent + 1e-9)) / n,
    }

    def distances(counts: Floats, power: int) -> Floats:
        """The mean disagreement of each margin value with one rater's scores."""
        p = counts / n[margin_table]
        if power == 0:
            return 1 - p
        centred = value - over_margin(p * value)[margin_table]
        if power == 1:
            below = _sum_before(counts, margin_table) / n[margin_table]
            return centred * (2 * below - 1) - 2 * _sum_before(p * centred, margin_table)
        return centred**2 + over_margin(p * centred**2)[margin_table]

    # Kappa is 1 - observed / chance disagreement, with Fleiss, Cohen & Everitt's large-sample SE.
    several = np.bincount(margin_table) > 1
    for power, name in enumerate(["kappa", "kappa_linear", "kappa_quadratic"]):
        disagreement = np.where(gap > 0, gap**power, 0)
        by_chance = distances(by_column, power)[row] + distances(by_row, power)[column]
        observed, chance = total(share * disagreement), total(share * by_chance) / 2 * several
        relative_disagreement = ratio(observed, chance)
        influence = disagreement - relative_disagreement[table] * by_chance + observed[table]
        statistics[name] = 1 - relative_disagreement
        statistics[f"se_{name}"] = ratio(np.sqrt(total(share * influence**2) / n), chance)
    return statistics


def _sum_before(values: Floats, groups: Ints) -> Floats:
    """The sum of the earlier entries of the same group; `groups` is sorted."""
    running = values.cumsum() - values
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    return running - np.repeat(running[starts], np.diff(starts, append=len(groups)))


def _count_discordant(table: Ints, y: Ints, count: Floats, tables: int) -> Floats:
    """Count each table's discordant pairs, from cells sorted by table, x and y.

    They are the inversions of y, and each is counted at the highest bit in which the two differ.
    """
    discordant = np.zeros(tables)
    for bit in range(int(y.max()).bit_length()):
        prefix = table * (int(y.max()) + 1) + (y >> bit + 1)
        order = np.argsort(prefix, kind="stable")
        high = (count * (y >> bit & 1))[order]
        discordant += np.bincount(
            table[order], (count[order] - high) * _sum_before(high, prefix[order]), tables
        )
    return discordant
