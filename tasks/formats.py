"""Numbers and lists as a reader sees them, with small groups and cells hidden."""

import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

ABSENT = "\N{EN DASH}"
HIDDEN = "*"
MINUS = "\N{MINUS SIGN}"

GROUPS_SHOWN = 100  # in one table; the rest are pooled

Counts = NDArray[np.int64]
Hidden = NDArray[np.bool_]


def number(value: float | None, places: int = 2) -> str:
    """A number with `places` decimals and thousands separators, or a dash if it is missing."""
    if value is None or math.isnan(value):
        return ABSENT
    text = "\N{INFINITY}" if math.isinf(value) else f"{abs(value):,.{places}f}"
    return MINUS + text if round(value, places) < 0 else text


def places(count: int) -> Callable[[float], str]:
    """`number` with this many decimals, for a table's column."""
    return partial(number, places=count)


def short(value: float) -> str:
    """A number with up to two decimals, without trailing zeros."""
    return number(value, 2).rstrip("0").removesuffix(".")


def whole(value: float | None) -> str:
    """A number with no decimals."""
    return number(value, 0)


def percent(share: float | None, places: int = 1) -> str:
    """A share from 0 to 1 as a percentage, or a dash if it is missing."""
    return ABSENT if share is None or math.isnan(share) else f"{number(100 * share, places)}%"


def p_value(value: float | None) -> str:
    """A p-value with three decimals, or "<0.001"."""
    return "<0.001" if value is not None and value < 0.001 else number(value, 3)


def yes(value: bool) -> str:
    """The word "Yes" for true, and a blank for false."""
    return "Yes" if value else ""


def span(values: Iterable[float | None], places: int = 2) -> str:
    """Lowest to highest, or one number where they print alike."""
    known = [value for value in values if value is not None]
    ends = (number(end(known, default=None), places) for end in (min, max))
    return (" to " if min(known, default=0) < 0 else "\N{EN DASH}").join(dict.fromkeys(ends))


def words(name: str) -> str:
    """A column name or code as a label."""
    return name[:1].upper() + name[1:].replace("_", " ")


def hidden_in_line(counts: ArrayLike, minimum: int) -> Hidden:
    """Which of some counts to hide, when their total is known. Zero is a small count too."""
    counts = np.asarray(counts)
    hidden = counts < minimum if minimum > 1 else np.zeros(len(counts), dtype=bool)
    _hide_complements(counts, hidden, minimum)
    return hidden


def hidden_in_table(counts: ArrayLike, minimum: int) -> Hidden:
    """Which cells to hide, when the totals of the rows and of the columns are known.

    What is hidden in each line adds up to `minimum` or more, and each small cell lies on a cycle
    of hidden cells round which a count could be moved without changing any total.
    """
    counts = np.asarray(counts)
    small = (counts < minimum) & (minimum > 1)
    hidden = small.copy()
    before = 0
    while hidden.sum() > before:
        before = hidden.sum()
        for line, hidden_cells in [
            *zip(counts, hidden, strict=True),
            *zip(counts.T, hidden.T, strict=True),
        ]:
            _hide_complements(line, hidden_cells, minimum)
        for row, column in np.argwhere(small).tolist():
            for cell in _find_cheapest_cycle(counts, hidden, row, column):
                hidden[cell] = True
    return hidden


def hidden_under_total(rows: ArrayLike, total: ArrayLike, minimum: int) -> Hidden:
    """Which cells of `rows` to hide, including every column whose `total` is hidden."""
    return hidden_in_table(rows, minimum) | hidden_in_line(total, minimum)


def groups_to_pool(sizes: ArrayLike, minimum: int, most: int | None, interest: ArrayLike) -> Hidden:
    """The small groups, and those of least `interest` if there would be more than `most` rows."""
    pooled = hidden_in_line(sizes, minimum)
    if most and len(pooled) > most:
        pooled[np.argsort(np.negative(interest), kind="stable")[most - 1 :]] = True
    return pooled


def why_hidden(minimum: int) -> str:
    """The footnote that explains hidden cells."""
    return (
        f"{HIDDEN} Hidden: fewer than {minimum} examinees, or a cell from which such a count could "
        "be worked out."
    )


def _hide_complements(counts: Counts, hidden: Hidden, minimum: int) -> None:
    """Hide the smallest of the others, until the remainder of the total gives nothing away."""
    for place in np.argsort(counts, kind="stable"):
        if not hidden.any() or (hidden.sum() > 1 and counts[hidden].sum() >= minimum):
            return
        hidden[place] = True


def _find_cheapest_cycle(
    counts: Counts, hidden: Hidden, row: int, column: int
) -> Sequence[tuple[int, int]]:
    """The cheapest cells to hide so that this one could differ with the same totals.

    The cells form a cycle along which counts fall and rise in turn.
    """
    for rises in (True, False)[: 1 + bool(counts[row, column])]:
        # Dijkstra's search from the column to the row, in which a hidden cell costs nothing.
        queue: list[tuple[int, int, int, tuple[tuple[int, int], ...]]] = [(0, 0, column, ())]
        done: set[tuple[int, int]] = set()
        while queue:
            cost, at_row, line, path = heapq.heappop(queue)
            if at_row and line == row:
                return path
            if (at_row, line) in done:
                continue
            done.add((at_row, line))
            for other in range(counts.shape[at_row]):
                cell = (line, other) if at_row else (other, line)
                can_move = bool(at_row) == rises or counts[cell] > 0
                if can_move and cell != (row, column) and (1 - at_row, other) not in done:
                    step = 0 if hidden[cell] else int(counts[cell])
                    heapq.heappush(queue, (cost + step, 1 - at_row, other, (*path, cell)))
    return ()  # the totals alone settle it
