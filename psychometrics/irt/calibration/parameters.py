"""How free parameters map to items and populations, and the priors on them.

Item parameters form a table with a column per item and rows for the slope, each offset and
logit(guessing). Populations form one with a column per group and rows for the mean and log SD.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...arrays import Bools, Floats, Ints, within
from ..items import Items

PriorTerms = tuple[Floats, Floats, Floats]
"""A prior's log density (up to a constant), its derivative and its information."""

RIGHT_WRONG = ("rasch", "1pl", "2pl", "3pl")
MODELS = (*RIGHT_WRONG, "pcm", "gpcm", "grm")
FIXED = -1  # the index of a parameter that is not estimated
FIRST_GUESS = 0.18  # the starting value of c


@dataclass(frozen=True)
class Normal:
    """A normal prior on an offset, or on the logit of guessing."""

    mean: float
    sd: float

    def terms(self, value: Floats) -> PriorTerms:
        """Return the log density, its derivative and its information at each value."""
        z = (value - self.mean) / self.sd
        return -(z**2) / 2, -z / self.sd, np.full_like(z, self.sd**-2)


@dataclass(frozen=True)
class LogNormal:
    """A lognormal prior on a slope in logits (D a), with the density taken on the slope itself."""

    mean: float
    sd: float

    def terms(self, value: Floats) -> PriorTerms:
        """Return the log density, its derivative and its information at each slope."""
        z = (np.log(value) - self.mean) / self.sd
        return -np.log(value) - z**2 / 2, -(1 + z / self.sd) / value, (self.sd * value) ** -2


@dataclass(frozen=True)
class Beta:
    """A beta prior on guessing, with the density taken on c."""

    alpha: float
    beta: float

    def terms(self, value: Floats) -> PriorTerms:
        """Return the log density, its derivative and its information at each logit(c)."""
        c = 1 / (1 + np.exp(-value))
        right, wrong = self.alpha - 1, self.beta - 1
        density = right * np.log(c) + wrong * np.log1p(-c)
        return density, right - (right + wrong) * c, (right + wrong) * c * (1 - c)


@dataclass(frozen=True)
class Priors:
    """Priors on item parameters, for 3PL items only unless `all_items` is set.

    The slope and guessing defaults have a mode of 0.78 and 0.2. The offset's is so wide that it
    only keeps finite an item that nobody answers better than chance.
    """

    slope: LogNormal | None = LogNormal(0.0, 0.5)
    offset: Normal | None = Normal(0.0, 20.0)
    guessing: Beta | Normal | None = Beta(5.0, 17.0)
    all_items: bool = False


@dataclass(frozen=True)
class ParameterTable:
    """Starting values, and for each the index of its free parameter, or FIXED."""

    start: Floats
    index: Ints

    def fill(self, free: Floats) -> Floats:
        """Return the table with the free parameters' values in place."""
        return np.where(self.index == FIXED, self.start, np.append(free, np.nan)[self.index])

    def gather(self, values: Floats, size: int) -> Floats:
        """Add up a table of derivatives by free parameter."""
        used = self.index != FIXED
        return within(self.index[used], size)(values[used])


@dataclass(frozen=True)
class FreeParameters:
    """The layout of the vector of free parameters, with their starting values and priors."""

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
        """Lay out the parameters, from each item's model and categories x items `counts`.

        Anchors, or else the first group, set the scale.
        """
        anchored = np.isin(np.arange(len(models)), anchors[0] if anchors else [])
        given_slope, shared = _given_slopes(models, anchors, D), models == "1pl"
        unit_slope = ~np.isnan(given_slope)
        template, mean, sd = _starting_values(models, counts, anchors, given_slope)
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
            items=ParameterTable(
                np.vstack([template.slope, template.offsets, np.log(guess / (1 - guess))]), index
            ),
            groups=ParameterTable(np.array([[mean], [np.log(sd)]]) * np.ones(groups), group_index),
            template=template,
            priors=priors,
            with_prior=((models == "3pl") | priors.all_items) & ~anchored,
        )

    @property
    def size(self) -> int:
        """The number of free parameters."""
        return int(max(self.items.index.max(), self.groups.index.max())) + 1

    @property
    def start(self) -> Floats:
        """The free parameters' starting values."""
        free = np.empty(self.size + 1)  # the spare slot takes the FIXED entries
        free[self.items.index], free[self.groups.index] = self.items.start, self.groups.start
        return free[:-1]

    def as_items(self, table: Floats) -> Items:
        """Convert a table of item parameters to items."""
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
    """Each item's fixed slope, or NaN. Rasch and 1PL items take that of anchors like them."""
    slopes = np.where(np.isin(models, ("rasch", "pcm")), D, np.nan)
    if anchors is None:
        return slopes
    for kind in (("rasch", "pcm"), ("1pl",)):
        anchor_slopes = np.unique(anchors[1].slope[np.isin(models[anchors[0]], kind)])
        if len(anchor_slopes) == 1:
            slopes[np.isin(models, kind)] = anchor_slopes
    return slopes


def _starting_values(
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
    return Items(slope=slope, offsets=offsets, floor=floor, graded=graded), mean, sd
