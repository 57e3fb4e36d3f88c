"""Long ratings as integer codes, in one fixed order so that the rows' order never matters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..arrays import Bools, Ints
from ..codes import combine, renumber
from .options import COMMON_SCALE, FacetsOptions, as_text

MOST_CATEGORIES = 256
LARGEST_SCORE = 1_000_000


@dataclass(frozen=True)
class Ratings:
    """The ratings that have a score, sorted by scale and then by the largest facet."""

    row: Ints  # where each stood in the input
    score: Ints
    labels: dict[str, NDArray[Any]]  # each facet's elements, sorted
    codes: dict[str, Ints]  # each rating's place among those labels
    scale_names: tuple[str, ...]
    scale: Ints
    largest: str  # the facet with the most elements
    cell: Ints  # numbers the combinations of scale and every other facet

    def texts(self, facet: str) -> list[str]:
        return [as_text(label) for label in self.labels[facet].tolist()]


def describe_rows(faulty: Bools, values: NDArray[Any], rows: Ints) -> str:
    """How many ratings are at fault, and the first of them."""
    where = np.flatnonzero(faulty)
    indices = rows[where]
    first = np.argmin(indices)
    return f"{len(where):,} in all, the first at index {indices[first]}: {values[where[first]]}"


def _encode(facet: str, column: ArrayLike, length: int) -> tuple[NDArray[Any], Ints]:
    labels = np.asarray(column)
    if labels.shape != (length,):
        raise ValueError(f"{facet} needs one label for each of {length} scores, not {labels.shape}")
    if labels.dtype.kind in "iu":
        return renumber(labels)
    if labels.dtype.kind in "OUT":
        values = labels.tolist()
        distinct = set(values)
        if not any(value is None or value != value or value == "" for value in distinct):
            texts = sorted({as_text(value) for value in distinct})
            place = {text: code for code, text in enumerate(texts)}
            code_of = {value: place[as_text(value)] for value in distinct}
            codes = np.fromiter(map(code_of.__getitem__, values), np.intp, length)
            return np.array(texts, dtype=object), codes
    elif (labels == labels).all():
        return np.unique(labels, return_inverse=True)
    raise ValueError(f"a rating has no label for {facet}")


def _whole_scores(scores: ArrayLike) -> tuple[Ints, Ints]:
    values = np.ma.filled(np.ma.asarray(scores, dtype=float), np.nan)
    if values.ndim != 1:
        raise ValueError(f"scores must hold one value for each rating, not shape {values.shape}")
    rows = np.flatnonzero(~np.isnan(values))
    if not len(rows):
        raise ValueError("there are no scores")
    given = values[rows]
    if (faulty := (given != np.rint(given)) | (np.abs(given) > LARGEST_SCORE)).any():
        raise ValueError(
            f"scores must be whole category numbers ({describe_rows(faulty, given, rows)}). "
            "If half points are categories of their own, double every score"
        )
    if np.ptp(given) >= MOST_CATEGORIES:
        raise ValueError(
            f"scores run from {given.min():g} to {given.max():g}, which is more than "
            f"{MOST_CATEGORIES} categories. Give missing scores as NaN"
        )
    return rows, given.astype(np.intp)


def code_ratings(
    scores: ArrayLike, facets: Mapping[str, ArrayLike], options: FacetsOptions
) -> Ratings:
    rows, score = _whole_scores(scores)
    length, labels, codes = np.shape(scores)[0], {}, {}
    for facet, column in facets.items():
        labels[facet], coded = _encode(facet, column, length)
        codes[facet] = coded if len(rows) == length else coded[rows]

    names, scale = [COMMON_SCALE], np.zeros(len(rows), dtype=np.intp)
    if options.partial_credit is not None:
        own = [as_text(label) for label in labels[options.partial_credit].tolist()]
        of_element = [options.shared_scales.get(text, text) for text in own]
        place = {name: code for code, name in enumerate(dict.fromkeys(of_element))}
        names = list(place)
        scale = np.array([place[name] for name in of_element])[codes[options.partial_credit]]

    largest = max(labels, key=lambda facet: len(labels[facet]))
    cell = combine([scale, *(codes[facet] for facet in codes if facet != largest)])
    key = combine([scale, codes[largest]]) * (int(cell.max()) + 1) + cell
    order = np.argsort(key * MOST_CATEGORIES + (score - score.min()))
    codes = {facet: coded[order] for facet, coded in codes.items()}
    return Ratings(
        rows[order], score[order], labels, codes, tuple(names), scale[order], largest, cell[order]
    )
