"""Thresholds and category use: FACETS' Table 8."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Bools, Floats, Ints, ratio, within
from ..irt.curves import LogitItems
from .fitted import Fitted
from .ratings import Ratings
from .scales import Declared, probabilities


@dataclass(frozen=True)
class RatingScale:
    """One set of thresholds, with a value for every category of the scale, used or not.

    Thresholds and measures are in user units, relative to the rating's location. A category that
    is not `modelled` has probability zero, and the next threshold spans the steps on both sides.
    """

    categories: Ints
    count: Ints
    modelled: Bools
    threshold: Floats  # NaN for the lowest modelled category and for those not modelled
    se: Floats  # with all other parameters taken as known
    average_measure: Floats  # should rise with the category
    outfit: Floats  # observed over expected squared standardised residuals in the category
    anchored: bool
    step: Ints  # the score that the model gives each category
    units: float

    @property
    def share(self) -> Floats:
        return self.count / max(self.count.sum(), 1)

    @property
    def disordered(self) -> Bools:
        """Where a threshold lies below the one before it."""
        known = np.flatnonzero(~np.isnan(self.threshold))
        per_step = self.threshold[known] / np.diff(self.step[self.modelled])
        return np.isin(np.arange(len(self.threshold)), known[1:][np.diff(per_step) < 0])

    def as_anchors(self) -> dict[int, float]:
        values = np.nan_to_num(self.threshold[self.modelled]).tolist()
        return dict(zip(self.categories[self.modelled].tolist(), values, strict=True))

    def probabilities(self, measure: ArrayLike) -> Floats:
        """Category curves, as categories x measures."""
        step = self.step[self.modelled]
        offsets = np.full(max(step.max(initial=0), 1) + 1, np.inf)
        offsets[step] = np.nancumsum(self.threshold)[self.modelled] / self.units
        logit = np.atleast_1d(np.asarray(measure, dtype=float)) / self.units
        p = LogitItems(np.ones(1), offsets[1:, None]).probabilities(logit)[:, 0]
        return p[self.step] * self.modelled[:, None]


def _expected_sums(ratings: Ratings, fitted: Fitted) -> Floats:
    """By step and scale: the threshold's information, and the expected sum of squared z."""
    sums = np.zeros((2, *fitted.offsets.shape))
    used = fitted.used
    scale, mean = ratings.scale[used], (fitted.step - fitted.residual)[used]
    precision, steps = 1 / np.maximum(fitted.variance[used], 1e-100), len(fitted.offsets)
    for part, p in probabilities(fitted.logit[used], scale, fitted.offsets):
        starts = np.flatnonzero(np.diff(scale[part], prepend=-1))
        at_least = p.copy()
        for step in range(steps - 2, -1, -1):
            at_least[step] += at_least[step + 1]
        squares = p * np.square(np.arange(steps)[:, None] - mean[part]) * precision[part]
        for kind, values in enumerate((at_least * (1 - at_least), squares)):
            sums[kind][:, scale[part][starts]] += np.add.reduceat(values, starts, axis=1)
    return sums


def describe_scales(
    ratings: Ratings, declared: Declared, fitted: Fitted, units: float
) -> dict[str, RatingScale]:
    shape, steps, anchored = declared.allowed.shape, fitted.steps, declared.anchored
    total = within(ratings.scale * shape[1] + declared.column, declared.allowed.size)
    count, count_used = declared.counts(ratings.scale), declared.counts(ratings.scale, fitted.used)
    logits = ratio(total(fitted.logit * fitted.used).reshape(shape), count_used.astype(float))
    squares = total(np.where(fitted.used, np.square(fitted.z), 0)).reshape(shape)
    information, expected = _expected_sums(ratings, fitted)
    found = {}
    for scale, name in enumerate(ratings.scale_names):
        shown = declared.allowed[scale] | steps.present[scale]
        modelled, step = steps.present[scale, shown], steps.step[scale, shown]
        upper = np.flatnonzero(modelled)[1:]
        threshold, se = np.full((2, len(step)), np.nan)
        threshold[upper] = units * np.diff(fitted.offsets[step[modelled], scale])
        se[upper] = ratio(units, np.sqrt(np.maximum(information[step[upper], scale], 0)))
        found[name] = RatingScale(
            categories=declared.scores[shown],
            count=count[scale, shown],
            modelled=modelled,
            threshold=threshold,
            se=se,
            average_measure=units * logits[scale, shown],
            outfit=ratio(squares[scale, shown], expected[step, scale] * modelled),
            anchored=bool(anchored[scale]),
            step=step,
            units=units,
        )
    return found
