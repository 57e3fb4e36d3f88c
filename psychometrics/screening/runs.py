"""Finding runs of neighbouring rows that stand out, as a scanner's batch would."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Ints

BLOCK = 8  # rows; windows are two, four, eight... blocks long, and overlap by half


def find_best_stretch(gains: Floats) -> tuple[int, int, float]:
    """Return the start, stop and sum of the contiguous stretch of `gains` with the largest sum."""
    totals = np.concatenate([[0], np.cumsum(gains)])
    stop = int(np.argmax(totals - np.minimum.accumulate(totals)))
    start = stop - int(np.argmin(totals[stop::-1]))
    return start, stop, float(totals[stop] - totals[start])


def find_outlying_windows(cells: Floats, strength: Callable[[Floats], Floats]) -> list[slice]:
    """Windows of rows that do not overlap, the strongest first.

    `cells` is sums x rows x columns. `strength` takes them summed within windows, and gives each
    window a value above 0 if it stands out.
    """
    rows, width = cells.shape[1], BLOCK
    sums, candidates = _sum_row_blocks(cells, BLOCK), []
    while sums.shape[1] > 1:
        values = strength(sums[:, :-1] + sums[:, 1:])
        candidates += [
            (values[index], index * width, (index + 2) * width)
            for index in np.flatnonzero(values > 0)
        ]
        sums, width = _sum_row_blocks(sums, 2), 2 * width
    taken, windows = np.zeros(rows, dtype=bool), []
    for _, start, stop in sorted(candidates, reverse=True):
        if not taken[start:stop].any():
            taken[start:stop] = True
            windows.append(slice(int(start), min(int(stop), rows)))
    return windows


def _sum_row_blocks(cells: Floats, step: int) -> Floats:
    sums = cells[:, ::step].copy()
    for offset in range(1, step):
        part = cells[:, offset::step]
        sums[:, : part.shape[1]] += part
    return sums


def refine_window(values: Floats, window: slice) -> slice:
    """Refine a window of rows x columns `values` to the rows nearer its mean than zero."""
    reach = window.stop - window.start
    low = max(window.start - reach, 0)
    typical = values[window].mean(axis=0)
    likeness = values[low : window.stop + reach] @ typical - typical @ typical / 2
    start, stop, _ = find_best_stretch(likeness)
    return slice(low + start, low + stop) if stop > start else window


@dataclass(frozen=True)
class RowRun:
    """Rows from `start` to before `stop`. Runs of one `kind` have patterns that can be compared."""

    start: int
    stop: int
    strength: float
    kind: object
    pattern: Floats

    def continues(self, earlier: "RowRun") -> bool:
        """Say whether this run shows the same fault as one that starts no later."""
        shared = min(self.stop, earlier.stop) - self.start
        if shared >= 0.75 * max(self.stop - self.start, earlier.stop - earlier.start):
            return True
        if shared < -2 * BLOCK or self.kind != earlier.kind:
            return False
        # Alike in direction and in size, so that a weak school does not dilute its neighbour.
        sizes = [float(run.pattern @ run.pattern) for run in (self, earlier)]
        return float(self.pattern @ earlier.pattern) > 0.6 * max(sizes)


def join_runs(runs: Iterable[RowRun]) -> list[tuple[int, int, float]]:
    """Join runs that continue one another, and return each group's start, stop and strength."""
    groups: list[list[RowRun]] = []
    for run in sorted(runs, key=lambda run: run.start):
        if group := next((group for group in groups[-6:] if any(map(run.continues, group))), None):
            group.append(run)
        else:
            groups.append([run])
    return [
        (group[0].start, max(r.stop for r in group), sum(r.strength for r in group))
        for group in groups
    ]


def is_sorted_by_responses(codes: Ints) -> bool:
    """Say whether persons x items scores are in order of their total or of their pattern.

    Neighbours are then alike by construction, so a run of them shows nothing.
    """
    columns = np.column_stack([np.maximum(codes, 0).sum(axis=1), codes])
    steps = np.diff(columns, axis=0)
    in_order = (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)
    varies = np.minimum((columns != columns[:1]).sum(axis=0), (columns != columns[-1:]).sum(axis=0))
    return bool(np.any(in_order & (varies >= BLOCK)))
