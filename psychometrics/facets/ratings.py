"""Long ratings as integer codes, and their rating scales as instances of the item model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..arrays import Bools, Floats, Ints, within
from ..irt.curves import LogitItems, central_moment, mean_score
from ..long import combine, renumber
from ..solvers import find_roots
from .options import COMMON_SCALE, FacetsOptions, as_text

MOST_CATEGORIES = 256
LARGEST_SCORE = 1_000_000

CHUNK = 8192  # ratings at a time, so that the working arrays stay in the processor's cache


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
        """Return a facet's labels as text, which is how anchors name them."""
        return [as_text(label) for label in self.labels[facet].tolist()]


def describe_rows(faulty: Bools, values: NDArray[Any], rows: Ints) -> str:
    """Say, for an error message, how many ratings are `faulty` and which is the first."""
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
    """Check long data, code each facet's labels, and sort the ratings that have a score."""
    rows, score = _whole_scores(scores)
    length, labels, codes = np.shape(scores)[0], {}, {}
    for facet, column in facets.items():
        labels[facet], coded = _encode(facet, column, length)
        codes[facet] = coded if len(rows) == length else coded[rows]

    names, scale = [COMMON_SCALE], np.zeros(len(rows), dtype=np.intp)
    if options.partial_credit is not None:
        elements = [as_text(label) for label in labels[options.partial_credit].tolist()]
        of_element = [options.shared_scales.get(text, text) for text in elements]
        place = {name: code for code, name in enumerate(dict.fromkeys(of_element))}
        names = list(place)
        scale = np.array([place[name] for name in of_element])[codes[options.partial_credit]]

    largest = max(labels, key=lambda facet: len(labels[facet]))
    cell = combine([scale, *(codes[facet] for facet in codes if facet != largest)])
    key = combine([scale, codes[largest]]) * (int(cell.max()) + 1) + cell
    order = np.argsort(key * MOST_CATEGORIES + (score - score.min()))
    codes = {facet: coded[order] for facet, coded in codes.items()}
    return Ratings(
        row=rows[order],
        score=score[order],
        labels=labels,
        codes=codes,
        scale_names=tuple(names),
        scale=scale[order],
        largest=largest,
        cell=cell[order],
    )


@dataclass(frozen=True)
class DeclaredScales:
    """What is known of the scales before estimation, as tables of scales x scores."""

    scores: Ints  # what each column stands for
    allowed: Bools  # within the declared range, or else the observed one
    thresholds: Floats  # anchored values in logits, else NaN
    column: Ints  # each rating's column

    @property
    def anchored(self) -> Bools:
        """Which scales have anchored thresholds."""
        return np.count_nonzero(np.isfinite(self.thresholds), axis=1) > 0

    def counts(self, scale: Ints, among: Bools | slice = slice(None)) -> Ints:
        """Count the ratings `among` by scales x scores, given each rating's `scale`."""
        cells = (scale * len(self.scores) + self.column)[among]
        return np.bincount(cells, minlength=self.allowed.size).reshape(self.allowed.shape)


def declare_scales(ratings: Ratings, options: FacetsOptions) -> DeclaredScales:
    """Lay out the categories, and refuse a score that is not among them."""
    names = ratings.scale_names
    ranges = [options.range_of(name) for name in names]
    anchored = [options.thresholds.get(name, {}) for name in names]
    ends = [int(ratings.score.min()), int(ratings.score.max())]
    ends += [end for known in (*ranges, *anchored) for end in known or ()]
    if max(ends) - min(ends) >= MOST_CATEGORIES:
        raise ValueError(f"{min(ends)} to {max(ends)} is more than {MOST_CATEGORIES} categories")
    scores = np.arange(min(ends), max(ends) + 1)
    shape = (len(names), len(scores))
    declared = DeclaredScales(
        scores=scores,
        allowed=np.zeros(shape, bool),
        thresholds=np.full(shape, np.nan),
        column=ratings.score - scores[0],
    )
    seen = declared.counts(ratings.scale) > 0
    for scale, (limits, steps) in enumerate(zip(ranges, anchored, strict=True)):
        if not steps and limits and limits[1] - limits[0] == 1:
            steps = dict.fromkeys(limits, 0.0)  # a lone threshold is zero by definition
        for score, value in steps.items():
            declared.thresholds[scale, score - scores[0]] = value / options.units
        if known := limits or list(steps) or scores[seen[scale]].tolist():
            declared.allowed[scale] = (scores >= min(known)) & (scores <= max(known))

    unanchored = declared.anchored[:, None] & np.isnan(declared.thresholds)
    for table, fault in [
        (~declared.allowed, "are off the scale"),
        (unanchored, "are in a category that has no anchored threshold"),
    ]:
        if (table & seen).any():
            faulty = table[ratings.scale, declared.column]
            which = describe_rows(faulty, ratings.score, ratings.row)
            raise ValueError(f"scores {fault} ({which})")
    return declared


@dataclass(frozen=True)
class Steps:
    """The categories that can be estimated, numbered from 0 within each scale."""

    present: Bools  # scales x scores
    step: Ints  # scales x scores; a score beyond the estimable ends counts as that end
    top: Ints  # each scale's highest step
    score: Ints  # steps x scales: the score that each step stands for

    @classmethod
    def number(cls, present: Bools, scores: Ints, squeezed: Bools) -> "Steps":
        """Number the categories that are `present`; `squeezed` scales skip those that are not."""
        so_far = np.cumsum(present, axis=1)
        inside = (so_far > 0) & (so_far - present < so_far[:, -1:])
        counted = np.where(squeezed[:, None], present, inside)
        step = np.maximum(np.cumsum(counted, axis=1) - 1, 0)
        score = np.zeros((max(int(step.max()), 1) + 1, len(present)), dtype=np.intp)
        scale, column = np.nonzero(counted)
        score[step[scale, column], scale] = scores[column]
        return cls(present=present, step=step, top=step[:, -1], score=score)

    def starting_offsets(self, declared: DeclaredScales, counts: Ints) -> tuple[Floats, Bools]:
        """Offsets as steps x scales (infinite where unused), and which of them are free.

        Free thresholds sum to zero, which holds the top offset at zero like the bottom one.
        """
        scale, column = np.nonzero(self.present)
        step, anchored = self.step[scale, column], declared.anchored[scale]
        rarity = np.zeros(self.score.shape)
        rarity[step, scale] = -np.log(np.maximum(counts[scale, column], 1))
        rarity -= rarity[0]
        trend = rarity[self.top[scale], scale] * (step / np.maximum(self.top[scale], 1))
        given = np.nancumsum(declared.thresholds, axis=1)[scale, column]
        offsets, free = np.full(self.score.shape, np.inf), np.zeros(self.score.shape, dtype=bool)
        offsets[step, scale] = np.where(anchored, given, rarity[step, scale] - trend)
        offsets[0] = 0
        free[step, scale] = ~anchored & (step > 0) & (step < self.top[scale])
        return offsets, free


def category_probabilities(
    logit: Floats, scale: Ints, offsets: Floats
) -> Iterator[tuple[slice, Floats]]:
    """Yield a slice of the ratings and their probabilities (steps x ratings), chunk by chunk.

    `logit` and `scale` have one value per rating, and `offsets` is steps x scales.
    """
    for start in range(0, len(logit), CHUNK):
        part = slice(start, start + CHUNK)
        if offsets.shape[1] == 1:
            yield part, LogitItems(np.ones(1), offsets[1:]).probabilities(logit[part])[:, 0]
        else:
            items = LogitItems(np.ones(len(scale[part])), offsets[1:, scale[part]])
            yield part, items.probabilities(logit[part, None])[..., 0]


def solve_shifts(
    group: Ints, target: Floats, logit: Floats, scale: Ints, offsets: Floats
) -> tuple[Floats, Floats]:
    """Find the logits to add in each group to make its expected total score `target`.

    `group`, `logit` and `scale` have one value per rating. Returns each group's shift, and its
    information there (per squared logit). No group's result depends on another's.
    """
    total = within(group, len(target))
    shifts, information = -total(logit) / total(np.ones(len(logit))), np.empty(len(target))

    def shortfall(trial: Floats, which: Ints | slice) -> tuple[Floats, Floats]:
        shifts[which] = trial
        mean, variance = np.empty((2, len(logit)))
        for part, p in category_probabilities(logit + shifts[group], scale, offsets):
            mean[part], variance[part] = mean_score(p), central_moment(p, 2)
        information[:] = total(variance)
        return (target - total(mean))[which], -information[which]

    return find_roots(shortfall, shifts.copy(), max_step=1.0), information
