"""Long data: labels as integer codes, groups of ratings, and sums over a facet."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .arrays import Floats, Ints

Labels = NDArray[Any]


def renumber(labels: NDArray[Any]) -> tuple[NDArray[Any], Ints]:
    """Return the distinct labels in sorted order, and each entry's index among them.

    Labels that are already such indices come back uncopied, so do not write to the result.
    """
    is_whole = labels.dtype.kind in "iu" and labels.size
    if is_whole and (low := int(labels.min())) >= 0 and int(labels.max()) - low < 8 * labels.size:
        shifted = (labels - low if low else labels).astype(np.intp, copy=False)
        seen = np.zeros(int(shifted.max()) + 1, dtype=bool)
        seen[shifted] = True
        distinct = np.flatnonzero(seen).astype(labels.dtype) + low
        return distinct, shifted if seen.all() else (np.cumsum(seen) - 1)[shifted]
    return np.unique(labels, return_inverse=True)


def combine(columns: Iterable[Ints], rows: int = 0) -> Ints:
    """Number the combinations of codes that occur, with the first column varying slowest.

    With no columns, all `rows` are in one group.
    """
    keys, span = np.zeros(rows, np.intp), 1
    for codes in columns:
        size = int(codes.max(initial=0)) + 1
        if span * size >= 2**62:
            keys, span = renumber(keys)[1], len(keys)
        keys = codes if span == 1 else keys.astype(np.int64, copy=False) * size + codes
        span *= size
    return renumber(keys)[1]


def first_rows(groups: Ints) -> Ints:
    """Return the first row of each group, for groups numbered from 0."""
    first = np.full(int(groups.max()) + 1, len(groups))
    np.minimum.at(first, groups, np.arange(len(groups)))
    return first


def example_rows(codes: Ints) -> Ints:
    """Return a row at which each code from 0 to the largest occurs; 0 if it never does."""
    position = np.zeros(int(codes.max(initial=-1)) + 1, dtype=np.intp)
    position[codes] = np.arange(len(codes))
    return position


@dataclass(frozen=True)
class LongScores:
    """The scores that are present, with each facet's codes and the labels that they index."""

    scores: Floats
    codes: dict[str, Ints]
    labels: dict[str, Labels]

    def groups(self, facets: Iterable[str]) -> Ints:
        """Number each score's combination of these facets, from 0."""
        return combine((self.codes[facet] for facet in facets), len(self.scores))

    def require(self, facets: Iterable[str]) -> None:
        """Refuse a name that is not a facet of these data."""
        for facet in facets:
            if facet not in self.codes:
                known = ", ".join(map(repr, self.codes))
                raise ValueError(f"{facet!r} is not a facet of the data, which has {known}.")

    def cells(self, facets: Sequence[str]) -> Ints:
        """Number the combinations as `groups` does, but refuse one that has several scores."""
        cells = self.groups(facets)
        counts = np.bincount(cells)
        if len(counts) == len(cells):
            return cells
        row = int(np.argmax(counts[cells] > 1))
        example = ", ".join(f"{f} {self.labels[f][self.codes[f][row]]}" for f in facets)
        rows = cells == cells[row]
        others = [f for f, code in self.codes.items() if np.ptp(code[rows]) > 0]
        remedy = (
            f"They differ in {' and '.join(others)}: add that to the design, or sum over it."
            if others
            else "Remove the repeats, or add a facet such as occasion that tells them apart."
        )
        raise ValueError(
            f"Scores are repeated in {np.count_nonzero(counts > 1)} of {len(counts)} cells, "
            f"first for {example}. {remedy}"
        )


def read_long(scores: ArrayLike, facets: Mapping[str, ArrayLike]) -> LongScores:
    """Check one score and one label of each facet per rating, and code the labels.

    A NaN score is a rating that was not made, and is left out.
    """
    values = np.asarray(scores, dtype=float)
    if values.ndim != 1:
        raise ValueError(f"Scores must be one-dimensional, one per rating, not {values.shape}.")
    if np.isinf(values).any():
        raise ValueError("A score is infinite. Use NaN for a rating that was not made.")
    present = ~np.isnan(values)
    if not present.any():
        raise ValueError("There are no scores.")
    codes, labels = {}, {}
    for name, column in facets.items():
        array = np.asarray(column)
        if array.shape != values.shape:
            raise ValueError(f"{name!r} has {array.size} labels for {values.size} scores.")
        if array.dtype.kind in "fO" and any(x is None or x != x for x in set(array.tolist())):
            raise ValueError(f"A label of {name!r} is missing. Every rating needs one.")
        if array.dtype.kind == "O":
            array = np.asarray(array.tolist())  # text sorts far faster than objects
        labels[name], code = renumber(array)
        codes[name] = code[present]
    return LongScores(values[present], codes, labels)


@dataclass(frozen=True)
class Sums:
    """Long data whose scores are sums of `counts` ratings. An incomplete sum is NaN."""

    scores: Floats
    facets: dict[str, Labels]
    counts: Ints

    @property
    def n_incomplete(self) -> int:
        """How many sums lack a rating."""
        return int(np.isnan(self.scores).sum())


def sum_over(
    scores: ArrayLike,
    facets: Mapping[str, ArrayLike],
    over: Sequence[str],
    *,
    within: Sequence[str] = (),
) -> Sums:
    """Add up scores over facets, as Huebner & Skar do over their six rating scales.

    A sum that lacks a rating would pass for a low score, so it is NaN. `within` names the facets
    whose levels have their own sets to add up, such as tasks with different criteria.
    """
    data = read_long(scores, facets)
    data.require([*over, *within])
    kept = [facet for facet in data.codes if facet not in over]
    data.cells([*kept, *over])
    groups = data.groups(kept)
    first, counts = first_rows(groups), np.bincount(groups)
    sets = data.groups(within)
    full = np.bincount(sets[first_rows(data.groups([*within, *over]))])[sets[first]]
    totals = np.where(counts == full, np.bincount(groups, data.scores), np.nan)
    return Sums(totals, {f: data.labels[f][data.codes[f][first]] for f in kept}, counts)
