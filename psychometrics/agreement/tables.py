"""Agreement and correlation for many two-rater tables at once, stored as their occupied cells."""

import numpy as np

from ..arrays import Floats, Ints, ratio, within
from ..codes import combine, first_rows, renumber


def table_statistics(
    table: Ints, first: Floats, second: Floats, adjacent: float
) -> dict[str, Floats]:
    """Each statistic by name, for tables numbered from 0. It is NaN where it is undefined."""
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
    at = first_rows(margin)
    owner, value = np.tile(table, 2)[at], values[np.concatenate([x, y])[at]]
    row, column = np.split(margin, 2)
    by_row, by_column = (within(side, len(at))(count) for side in (row, column))
    over_margin = within(owner, tables)
    untied = [n**2 - over_margin(counts**2) for counts in (by_row, by_column)]
    varied = (untied[0] > 0) & (untied[1] > 0)

    def correlation(one: Floats, other: Floats) -> Floats:
        one, other = (side - total(share * side)[table] for side in (one, other))
        spread = np.sqrt(total(share * one**2) * total(share * other**2))
        return np.clip(ratio(total(share * one * other), spread * varied), -1, 1)

    def midranks(counts: Floats) -> Floats:
        return _before(counts, owner) + counts / 2

    concordant_or_not = (untied[0] + untied[1] - n**2 + total(count**2)) / 2
    surplus = concordant_or_not - 2 * _discordant(table, y, count, tables)
    gap = np.abs(values[x] - values[y])
    found = {
        "pearson": correlation(values[x], values[y]),
        "spearman": correlation(midranks(by_row)[row], midranks(by_column)[column]),
        "kendall_tau_b": ratio(2 * surplus, np.sqrt(untied[0] * untied[1])),
        "exact_agreement": total(count * (gap == 0)) / n,
        "adjacent_agreement": total(count * (gap <= adjacent + 1e-9)) / n,
    }

    def distances(counts: Floats, power: int) -> Floats:
        """The mean disagreement of each margin value with one rater's scores."""
        p = counts / n[owner]
        if power == 0:
            return 1 - p
        centred = value - over_margin(p * value)[owner]
        if power == 1:
            below = _before(counts, owner) / n[owner]
            return centred * (2 * below - 1) - 2 * _before(p * centred, owner)
        return centred**2 + over_margin(p * centred**2)[owner]

    # Kappa is 1 - observed / chance disagreement, with Fleiss, Cohen & Everitt's large-sample SE.
    several = np.bincount(owner) > 1
    for power, name in enumerate(["kappa", "kappa_linear", "kappa_quadratic"]):
        disagreement = np.where(gap > 0, gap**power, 0)
        by_chance = distances(by_column, power)[row] + distances(by_row, power)[column]
        observed, chance = total(share * disagreement), total(share * by_chance) / 2 * several
        lost = ratio(observed, chance)
        influence = disagreement - lost[table] * by_chance + observed[table]
        found[name] = 1 - lost
        found[f"se_{name}"] = ratio(np.sqrt(total(share * influence**2) / n), chance)
    return found


def _before(values: Floats, groups: Ints) -> Floats:
    """The sum of the earlier entries of the same group; `groups` is sorted."""
    running = values.cumsum() - values
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    return running - np.repeat(running[starts], np.diff(starts, append=len(groups)))


def _discordant(table: Ints, y: Ints, count: Floats, tables: int) -> Floats:
    """Inversions of y in cells sorted by table, x and y, each found at its top differing bit."""
    found = np.zeros(tables)
    for bit in range(int(y.max()).bit_length()):
        prefix = table * (int(y.max()) + 1) + (y >> bit + 1)
        order = np.argsort(prefix, kind="stable")
        high = (count * (y >> bit & 1))[order]
        found += np.bincount(
            table[order], (count[order] - high) * _before(high, prefix[order]), tables
        )
    return found
