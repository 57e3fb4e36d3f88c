"""Rating scales as instances of the one item model: slope 1, offsets that add up thresholds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..arrays import Bools, Floats, Ints, within
from ..irt.curves import LogitItems, central_moment, mean_score
from .options import FacetsOptions
from .ratings import MOST_CATEGORIES, Ratings, describe_rows

CHUNK = 8192  # ratings at a time, so that the working arrays stay in the processor's cache


@dataclass(frozen=True)
class Declared:
    """What is known of the scales before estimation, as tables of scales x scores."""

    scores: Ints  # what each column stands for
    allowed: Bools  # within the declared range, or else the observed one
    thresholds: Floats  # anchored values in logits, else NaN
    column: Ints  # each rating's

    @property
    def anchored(self) -> Bools:
        return np.count_nonzero(np.isfinite(self.thresholds), axis=1) > 0

    def counts(self, scale: Ints, among: Bools | slice = slice(None)) -> Ints:
        cells = (scale * len(self.scores) + self.column)[among]
        return np.bincount(cells, minlength=self.allowed.size).reshape(self.allowed.shape)


def declare(ratings: Ratings, options: FacetsOptions) -> Declared:
    """Lay out the categories, and refuse a score that is not among them."""
    names = ratings.scale_names
    ranges = [options.range_of(name) for name in names]
    held = [options.thresholds.get(name, {}) for name in names]
    ends = [int(ratings.score.min()), int(ratings.score.max())]
    ends += [end for known in (*ranges, *held) for end in known or ()]
    if max(ends) - min(ends) >= MOST_CATEGORIES:
        raise ValueError(f"{min(ends)} to {max(ends)} is more than {MOST_CATEGORIES} categories")
    scores = np.arange(min(ends), max(ends) + 1)
    shape = (len(names), len(scores))
    declared = Declared(
        scores, np.zeros(shape, bool), np.full(shape, np.nan), ratings.score - scores[0]
    )
    seen = declared.counts(ratings.scale) > 0
    for scale, (limits, steps) in enumerate(zip(ranges, held, strict=True)):
        if not steps and limits and limits[1] - limits[0] == 1:
            steps = dict.fromkeys(limits, 0.0)  # a lone threshold is zero by definition
        for score, value in steps.items():
            declared.thresholds[scale, score - scores[0]] = value / options.units
        if known := limits or list(steps) or scores[seen[scale]].tolist():
            declared.allowed[scale] = (scores >= min(known)) & (scores <= max(known))

    unheld = declared.anchored[:, None] & np.isnan(declared.thresholds)
    for table, fault in [
        (~declared.allowed, "are off the scale"),
        (unheld, "are in a category that has no anchored threshold"),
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
        so_far = np.cumsum(present, axis=1)
        inside = (so_far > 0) & (so_far - present < so_far[:, -1:])
        counted = np.where(squeezed[:, None], present, inside)
        step = np.maximum(np.cumsum(counted, axis=1) - 1, 0)
        score = np.zeros((max(int(step.max()), 1) + 1, len(present)), dtype=np.intp)
        scale, column = np.nonzero(counted)
        score[step[scale, column], scale] = scores[column]
        return cls(present, step, step[:, -1], score)

    def starting_offsets(self, declared: Declared, counts: Ints) -> tuple[Floats, Bools]:
        """Offsets as steps x scales (infinite where unused), and which of them are free.

        Free thresholds sum to zero, which holds the top offset at zero like the bottom one.
        """
        scale, column = np.nonzero(self.present)
        step, anchored = self.step[scale, column], declared.anchored[scale]
        rarity = np.zeros(self.score.shape)
        rarity[step, scale] = -np.log(np.maximum(counts[scale, column], 1))
        rarity -= rarity[0]
        trend = rarity[self.top[scale], scale] * (step / np.maximum(self.top[scale], 1))
        held = np.nancumsum(declared.thresholds, axis=1)[scale, column]
        offsets, free = np.full(self.score.shape, np.inf), np.zeros(self.score.shape, dtype=bool)
        offsets[step, scale] = np.where(anchored, held, rarity[step, scale] - trend)
        offsets[0] = 0
        free[step, scale] = ~anchored & (step > 0) & (step < self.top[scale])
        return offsets, free


def probabilities(logit: Floats, scale: Ints, offsets: Floats) -> Iterator[tuple[slice, Floats]]:
    """Category probabilities (steps x ratings), a chunk of ratings at a time."""
    for start in range(0, len(logit), CHUNK):
        part = slice(start, start + CHUNK)
        if offsets.shape[1] == 1:
            yield part, LogitItems(np.ones(1), offsets[1:]).probabilities(logit[part])[:, 0]
        else:
            items = LogitItems(np.ones(len(scale[part])), offsets[1:, scale[part]])
            yield part, items.probabilities(logit[part, None])[..., 0]


def mean_and_variance(logit: Floats, scale: Ints, offsets: Floats) -> tuple[Floats, Floats]:
    mean, variance = np.empty((2, len(logit)))
    for part, p in probabilities(logit, scale, offsets):
        mean[part], variance[part] = mean_score(p), central_moment(p, 2)
    return mean, variance


def matching_shift(
    group: Ints, target: Floats, logit: Floats, scale: Ints, offsets: Floats
) -> tuple[Floats, Floats]:
    """The logits to add in each group to make its expected total `target`, and the information.

    Newton's method inside a shrinking bracket; no group's result depends on another's.
    """
    total = within(group, len(target))
    shift = -total(logit) / total(np.ones(len(logit)))
    low, high = np.full(len(target), -np.inf), np.full(len(target), np.inf)
    reach, moving = 1.0, np.ones(len(target), dtype=bool)
    while True:
        mean, variance = mean_and_variance(logit + shift[group], scale, offsets)
        gap, information = target - total(mean), total(variance)
        low, high = np.where(gap > 0, shift, low), np.where(gap > 0, high, shift)
        step = np.clip(gap / np.maximum(information, 1e-200), -reach, reach)
        moving &= (np.abs(step) > 1e-11) & (high - low > 1e-11 * (1 + np.abs(shift)))
        if not moving.any():
            return shift, information
        proposed = shift + step
        stray = (proposed <= low) | (proposed >= high) | (np.abs(step) > (high - low) / 2)
        proposed[stray] = (low[stray] + high[stray]) / 2
        moving &= np.isfinite(proposed)
        shift, reach = np.where(moving, proposed, shift), reach * 1.5
