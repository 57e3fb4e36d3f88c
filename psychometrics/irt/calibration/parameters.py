"""How free parameters map to items and populations, and the priors on them.

Item parameters form a table with a column per item and rows for the slope, each offset and
logit(guessing). Populations form one with a column per group and rows for the mean and log SD.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...arrays import Bools, Floats, Ints, within
from ..items import Items

Terms = tuple[Floats, Floats, Floats]

RIGHT_WRONG = ("rasch", "1pl", "2pl", "3pl")
MODELS = (*RIGHT_WRONG, "pcm", "gpcm", "grm")
FIXED = -1
FIRST_GUESS = 0.18


@dataclass(frozen=True)
class Normal:
    """On an offset, or on the logit of guessing."""

    mean: float
    sd: float

    def terms(self, value: Floats) -> Terms:
        z = (value - self.mean) / self.sd
        return -(z**2) / 2, -z / self.sd, np.full_like(z, self.sd**-2)


@dataclass(frozen=True)
class LogNormal:
    """On a slope in logits (D a), with the density taken on the slope itself."""

    mean: float
    sd: float

    def terms(self, value: Floats) -> Terms:
        z = (np.log(value) - self.mean) / self.sd
        return -np.log(value) - z**2 / 2, -(1 + z / self.sd) / value, (self.sd * value) ** -2


@dataclass(frozen=True)
class Beta:
    """On guessing, with the density taken on c. The parameter that it is given is logit(c)."""

    alpha: float
    beta: float

    def terms(self, value: Floats) -> Terms:
        c = 1 / (1 + np.exp(-value))
        right, wrong = self.alpha - 1, self.beta - 1
        density = right * np.log(c) + wrong * np.log1p(-c)
        return density, right - (right + wrong) * c, (right + wrong) * c * (1 - c)


@dataclass(frozen=True)
class Priors:
    """By default for 3PL items only; the other models are plain maximum likelihood.

    The slope and guessing defaults have a mode of 0.78 and 0.2. The offset's is so wide that it
    only keeps finite an item that nobody answers better than chance.
    """

    slope: LogNormal | None = LogNormal(0.0, 0.5)
    offset: Normal | None = Normal(0.0, 20.0)
    guessing: Beta | Normal | None = Beta(5.0, 17.0)
    all_items: bool = False


@dataclass(frozen=True)
class ParameterTable:
    """Values, and for each the free parameter that it stands for, or FIXED."""

    start: Floats
    index: Ints

    def filled(self, free: Floats) -> Floats:
        return np.where(self.index == FIXED, self.start, np.append(free, np.nan)[self.index])

    def gathered(self, values: Floats, size: int) -> Floats:
        """Add up a table of derivatives by free parameter."""
        used = self.index != FIXED
        return within(self.index[used], size)(values[used])


@dataclass(frozen=True)
class FreeParameters:
    items: ParameterTable
    groups: ParameterTable
    template: Items  # the parts that no free parameter sets
    priors: Priors
    with_prior: Bools  # items

    @classmethod
    def of(
        cls,
        models: np.ndarray,
        counts: Floats,
        anchors: tuple[Ints, Items] | None,
        groups: int,
        D: float,
        priors: Priors,
    ) -> Self:
        """`counts` is categories x items. Anchors, or else the first group, set the scale."""
        anchored = np.isin(np.arange(len(models)), anchors[0] if anchors else [])
        given_slope, shared = _given_slopes(models, anchors, D), models == "1pl"
        unit_slope = ~np.isnan(given_slope)
        template, mean, sd = _start(models, counts, anchors, given_slope)
        free = np.vstack([~unit_slope, ~np.isnan(template.offsets), template.floor > 0]) & ~anchored
        labels = np.arange(free.size).reshape(free.shape)
        labels[0, shared] = np.argmax(shared)
        index = np.full(free.shape, FIXED)
        index[free] = np.unique(labels[free], return_inverse=True)[1]

        free_groups = np.ones((2, groups), dtype=bool)
        free_groups[:, 0] = anchored.any(), anchored.any() or unit_slope.any()
        group_index = np.full((2, groups), FIXED)
        group_index[free_groups] = index.max() + 1 + np.arange(free_groups.sum())
        guess = np.maximum(template.floor, 1e-300)
        return cls(
            ParameterTable(
                np.vstack([template.slope, template.offsets, np.log(guess / (1 - guess))]), index
            ),
            ParameterTable(np.array([[mean], [np.log(sd)]]) * np.ones(groups), group_index),
            template,
            priors,
            ((models == "3pl") | priors.all_items) & ~anchored,
        )

    @property
    def size(self) -> int:
        return int(max(self.items.index.max(), self.groups.index.max())) + 1

    @property
    def start(self) -> Floats:
        free = np.empty(self.size + 1)  # the spare slot takes the FIXED entries
        free[self.items.index], free[self.groups.index] = self.items.start, self.groups.start
        return free[:-1]

    def as_items(self, table: Floats) -> Items:
        guessing = self.items.index[-1] != FIXED
        floor = np.where(guessing, 1 / (1 + np.exp(-table[-1])), self.template.floor)
        return replace(self.template, slope=table[0], offsets=table[1:-1], floor=floor)

    def prior_terms(self, table: Floats) -> Floats:
        """Log density, gradient and information, each shaped like the item table."""
        terms = np.zeros((3, *table.shape))
        priors = [self.priors.slope, *[self.priors.offset] * (len(table) - 2), self.priors.guessing]
        for row, prior in enumerate(priors):
            used = self.with_prior & (self.items.index[row] != FIXED)
            if prior is not None and used.any():
                _, which, uses = np.unique(
                    self.items.index[row, used], return_inverse=True, return_counts=True
                )
                terms[:, row, used] = np.divide(prior.terms(table[row, used]), uses[which])
        return terms


def _given_slopes(models: np.ndarray, anchors: tuple[Ints, Items] | None, D: float) -> Floats:
    """NaN where it is to be estimated. Rasch and 1PL items take the slope of anchors like them."""
    slopes = np.where(np.isin(models, ("rasch", "pcm")), D, np.nan)
    if anchors is None:
        return slopes
    for kind in (("rasch", "pcm"), ("1pl",)):
        theirs = np.unique(anchors[1].slope[np.isin(models[anchors[0]], kind)])
        if len(theirs) == 1:
            slopes[np.isin(models, kind)] = theirs
    return slopes


def _start(
    models: np.ndarray, counts: Floats, anchors: tuple[Ints, Items] | None, given_slope: Floats
) -> tuple[Items, float, float]:
    """Items, mean and SD that roughly reproduce each item's share of each score."""
    graded, floor = models == "grm", np.where(models == "3pl", FIRST_GUESS, 0.0)
    with np.errstate(divide="ignore", invalid="ignore"):
        share = counts / counts.sum(axis=0)
        at_least = np.cumsum(share[::-1], axis=0)[::-1][1:]
        known = np.maximum((at_least - floor) / (1 - floor), at_least / 4)
        cumulative = 1.2 * np.log((1 - known) / known)  # 1.2 undoes the averaging over theta
        steps = np.arange(1, len(counts))[:, None]
        top = (counts > 0).sum(axis=0) - 1
        adjacent = np.log(share[0] / share[1:]) + 0.3 * steps * (steps - top)
    offsets = np.where(counts[1:] > 0, np.where(graded | (top == 1), cumulative, adjacent), np.nan)
    slope, mean, sd = np.ones(len(models)), 0.0, 1.0
    times = np.where(graded, 1, steps)
    if anchors:
        which, fixed = anchors
        sd = 1 / float(np.median(np.abs(fixed.slope)))
        weights = (times[:, which] * fixed.slope)[: len(fixed.offsets)]
        gaps = fixed.offsets - offsets[: len(fixed.offsets), which]
        seen = np.isfinite(gaps)
        mean = float((gaps * weights)[seen].sum() / max((weights**2)[seen].sum(), 1e-9))
        slope /= sd
    if not np.isnan(given_slope).all():
        sd = 1 / abs(float(np.nanmedian(given_slope)))
        slope = np.where(np.isnan(given_slope), 1 / sd, given_slope)
    offsets = offsets + times * slope * mean
    if anchors:
        which, fixed = anchors
        offsets[:, which] = np.nan
        offsets[: len(fixed.offsets), which] = fixed.offsets
        slope[which], floor[which], graded[which] = fixed.slope, fixed.floor, fixed.graded
    return Items(slope, offsets, floor, graded), mean, sd
