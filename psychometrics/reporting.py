"""From theta to what is reported: scale scores, levels, norms, composites and profiles."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from .arrays import Bools, Floats, Ints, over_items, ratio
from .residuals import check_level, residual_variance

NOISE = 1e-8  # in theta or scale points: anything this near a tie is a tie
NO_LEVEL = -1


@dataclass(frozen=True)
class Scale:
    """Scale score = slope x theta + intercept. NaN stays NaN throughout."""

    slope: float = 1.0
    intercept: float = 0.0
    lowest: float = -np.inf
    highest: float = np.inf
    decimals: int = 0
    cuts: tuple[float, ...] = ()  # the lowest score of each level, ascending

    def __post_init__(self) -> None:
        object.__setattr__(self, "cuts", tuple(map(float, self.cuts)))
        if not (0 < self.slope < np.inf and np.isfinite(self.intercept)):
            raise ValueError("a scale needs a finite intercept and a finite slope above 0")
        if self.decimals not in range(7):
            raise ValueError(f"decimals must be a whole number from 0 to 6, not {self.decimals}")
        if not self.lowest < self.highest:
            raise ValueError(f"lowest ({self.lowest}) must be below highest ({self.highest})")
        for end in (self.lowest, self.highest):
            if self.rounded(end) != end:
                raise ValueError(f"the scale's end {end} has more than {self.decimals} decimals")
        if not (np.isfinite(self.cuts).all() and (np.diff(self.cuts) > 0).all()):
            raise ValueError(f"cuts must be finite and ascending, not {self.cuts}")
        if self.cuts and self.cuts[-1] > self.highest:
            raise ValueError(f"nobody can reach {self.cuts[-1]}: the scale ends at {self.highest}")

    @property
    def _units(self) -> float:
        """Reportable steps per scale point."""
        return 10.0**self.decimals

    @property
    def _slack(self) -> float:
        """NOISE in reportable steps."""
        return min(NOISE * max(1, self.slope) * self._units, 0.01)

    def unrounded(self, theta: ArrayLike) -> Floats:
        """Convert theta to scale points, without rounding or limits."""
        return self.slope * np.asarray(theta, dtype=float) + self.intercept

    def rounded(self, points: ArrayLike) -> Floats:
        """Round scale points to the scale's decimals, halves away from zero."""
        steps = np.asarray(points, dtype=float) * self._units
        whole = np.copysign(np.floor(np.abs(steps) + (0.5 + self._slack)), steps)
        return whole / self._units + 0.0  # adding 0 turns -0 into 0

    def report(self, theta: ArrayLike) -> Floats:
        """Convert a theta, or a band's limit (which may be infinite), to the reported score."""
        return np.clip(self.rounded(self.unrounded(theta)), self.lowest, self.highest)

    def level(self, reported: ArrayLike) -> Ints:
        """Count the cuts that each reported score reaches; NO_LEVEL where there is no score."""
        scores = np.asarray(reported, dtype=float)
        return np.where(np.isnan(scores), NO_LEVEL, np.searchsorted(self.cuts, scores, "right"))

    @property
    def cut_thetas(self) -> Floats:
        """The lowest theta that is reported at or above each cut; -inf if every theta is."""
        cuts = np.array(self.cuts)
        steps = np.rint(cuts * self._units)
        steps += steps / self._units < cuts
        tie = steps - 0.5 - np.where(steps > 0, self._slack, -self._slack)
        theta = (tie / self._units - self.intercept) / self.slope
        return np.where(cuts <= self.lowest, -np.inf, theta)

    def chances(self, theta: ArrayLike, se: ArrayLike) -> Floats:
        """Return persons x cuts: the probability that the true score reaches each cut."""
        return chances_at_or_above(theta, se, self.cut_thetas)


def chances_at_or_above(theta: ArrayLike, se: ArrayLike, cut_thetas: ArrayLike) -> Floats:
    """Return persons x cuts: the probability that true theta reaches each cut.

    True theta is taken to be normal about its estimate, with SD `se` (Rudner, 2005).
    """
    distance = np.asarray(theta, dtype=float)[..., None] - np.asarray(cut_thetas, dtype=float)
    spread = np.asarray(se, dtype=float)[..., None]
    if (spread <= 0).any():
        raise ValueError("standard errors must be above 0")
    return scipy.special.ndtr(distance / np.minimum(spread, np.finfo(float).max))


@dataclass(frozen=True)
class ClassificationRates:
    """Shares of all examinees, except kappa. One value for each cut, or a single one overall."""

    accuracy: Floats  # reported as they truly are
    false_positive: Floats  # reported higher
    false_negative: Floats  # reported lower
    consistency: Floats  # classified alike by two parallel tests
    kappa: Floats  # of the consistency


@dataclass(frozen=True)
class Classification:
    """The accuracy and consistency of `n` examinees' levels, overall and at each cut."""

    n: int
    overall: ClassificationRates
    by_cut: ClassificationRates


def classification_sums(theta: ArrayLike, se: ArrayLike, cut_thetas: ArrayLike) -> Floats:
    """Return two levels x levels tables of expected counts, which add up over chunks.

    The first is reported by true level, and the second a first by a second parallel test.
    `cut_thetas` are `Scale.cut_thetas`. Anyone without a theta or an SE is left out.
    """
    estimates, errors = np.broadcast_arrays(np.asarray(theta, float), np.asarray(se, float))
    cuts, scored = np.asarray(cut_thetas, dtype=float), ~np.isnan(estimates + errors)
    if not (cuts[1:] >= cuts[:-1]).all():
        raise ValueError(f"cuts must be ascending, not {cuts.tolist()}")
    above = chances_at_or_above(estimates[scored], errors[scored], cuts)
    chance = -np.diff(above, axis=1, prepend=1, append=0)
    reported = np.eye(len(cuts) + 1)[np.searchsorted(cuts, estimates[scored], "right")]
    return np.stack([reported.T @ chance, chance.T @ chance])


def classification(sums: Floats) -> Classification:
    """Compute accuracy and consistency (Rudner, 2005) from `classification_sums`."""
    n, levels = sums[0].sum(), sums.shape[-1]
    shares = ratio(sums, n)
    above = np.arange(levels) > np.arange(levels - 1)[:, None]
    sides = np.stack([~above, above], axis=1).astype(float)  # cuts x 2 x levels
    split = sides @ shares[:, None] @ sides.transpose(0, 2, 1)
    return Classification(round(n), _classification_rates(*shares), _classification_rates(*split))


def _classification_rates(truth: Floats, retest: Floats) -> ClassificationRates:
    """From tables with levels x levels on their last two axes."""
    consistency = np.trace(retest, axis1=-2, axis2=-1)
    by_chance = np.square(retest.sum(axis=-1)).sum(axis=-1)
    return ClassificationRates(
        accuracy=np.trace(truth, axis1=-2, axis2=-1),
        false_positive=np.tril(truth, -1).sum(axis=(-2, -1)),
        false_negative=np.triu(truth, 1).sum(axis=(-2, -1)),
        consistency=consistency,
        kappa=ratio(consistency - by_chance, np.where(by_chance < 1 - 1e-9, 1 - by_chance, 0)),
    )


STANINE_STARTS = (4, 11, 23, 40, 60, 77, 89, 96)  # the lowest percentile rank of stanines 2 to 9


def percentile_ranks(scores: ArrayLike, counts: ArrayLike = 1) -> Floats:
    """Return the percent of the cohort below each score plus half of those at it, 1 to 99.

    The scores come in any order, and `counts` examinees have each. NaN is left out, and stays NaN.
    """
    values = np.asarray(scores, dtype=float)
    scored = ~np.isnan(values)
    place = np.unique(values, return_inverse=True)[1]
    at_score = np.bincount(place, scored * np.asarray(counts)).astype(np.int64)
    up_to, total = at_score.cumsum(), at_score.sum()
    rank = (100 * (2 * up_to - at_score) + total) // max(
        2 * total, 1
    )  # in integers, so halves go up
    return np.where(scored, np.clip(rank, 1, 99)[place], np.nan)


def stanines(ranks: ArrayLike) -> Floats:
    """Convert percentile ranks to stanines from 1 to 9. NaN stays NaN."""
    values = np.asarray(ranks, dtype=float)
    if ((values < 0) | (values > 100)).any():
        raise ValueError("percentile ranks must lie between 0 and 100")
    return np.where(np.isnan(values), np.nan, 1 + np.searchsorted(STANINE_STARTS, values, "right"))


@dataclass(frozen=True)
class Composite:
    """One value per examinee, in theta units; NaN if a battery with any weight is missing."""

    theta: Floats
    se_theta: Floats
    se_personal: Floats
    open_below: Bools  # some battery's band is, so the composite's is too
    open_above: Bools

    def band(self, level: float = 0.95, *, personal: bool = True) -> tuple[Floats, Floats]:
        """Return the lower and upper limits in theta units, from the personal or the model SE."""
        half = _critical_z(level, 1) * (self.se_personal if personal else self.se_theta)
        return (
            np.where(self.open_below, -np.inf, self.theta - half),
            np.where(self.open_above, np.inf, self.theta + half),
        )


def composite(
    theta: ArrayLike,
    se_theta: ArrayLike,
    se_personal: ArrayLike,
    extreme: ArrayLike = 0,
    weights: ArrayLike = 1.0,
) -> Composite:
    """Compute each examinee's weighted mean theta over batteries, and its standard errors.

    Arrays are persons x batteries, on scales that share a unit, with NaN for a missing battery.
    `extreme` is -1 or 1 where a battery's band is open on that side.

    The personal variance is the larger of two: that of the batteries' personal SEs, taken as
    independent, and Lohman & Al-Mahrazi's Eq. 6 with batteries as the parts and the composite as
    each one's expectation.
    """
    columns = _by_battery(theta, se_theta, se_personal, extreme)
    given = np.broadcast_to(np.asarray(weights, dtype=float), len(columns[0]))
    if not (np.isfinite(given).all() and (given >= 0).all() and given.any()):
        raise ValueError(f"weights must be 0 or more and not all 0, not {given.tolist()}")
    thetas, model, personal, side = (column[given > 0] for column in columns)
    share = (given[given > 0] / given.sum())[:, None]
    mean = over_items(share * thetas)
    scored = ~np.isnan(mean)
    between = residual_variance(share * (thetas - mean), over_items)
    return Composite(
        theta=mean,
        se_theta=np.where(scored, np.sqrt(over_items(np.square(share * model))), np.nan),
        se_personal=np.sqrt(np.maximum(over_items(np.square(share * personal)), between)),
        open_below=scored & (side < 0).any(axis=0),
        open_above=scored & (side > 0).any(axis=0),
    )


@dataclass(frozen=True)
class Profile:
    """Persons x batteries. A missing or lone battery has NaN, and no call."""

    difference: Floats  # from the mean of the examinee's other batteries
    call: Ints  # 1 a strength, -1 a weakness, 0 neither


def profile(
    theta: ArrayLike, se_personal: ArrayLike, extreme: ArrayLike = 0, level: float = 0.95
) -> Profile:
    """Find each examinee's strengths and weaknesses among batteries.

    Arrays are as in `composite`. An examinee whose true thetas are equal gets any call with
    probability 1 - `level` at most.
    """
    thetas, errors, side = _by_battery(theta, se_personal, extreme)
    present = ~np.isnan(thetas + errors)
    others = np.where(present, present.sum(axis=0) - 1.0, 0)

    def sum_others(values: Floats | Bools) -> Floats:
        known = np.where(present, values, 0.0)
        return np.stack(
            [over_items(np.delete(known, battery, axis=0)) for battery in range(len(known))]
        )

    if len(thetas) < 2:
        raise ValueError("a profile needs two batteries or more")
    difference = thetas - ratio(sum_others(thetas), others)
    se = np.sqrt(errors**2 + ratio(sum_others(errors**2), others**2))
    # Two batteries make the same comparison twice.
    margin = _critical_z(level, np.where(others > 1, others + 1, 1)) * se
    strength = (difference > margin) & ~(side < 0) & (sum_others(side > 0) == 0)
    weakness = (difference < -margin) & ~(side > 0) & (sum_others(side < 0) == 0)
    return Profile(difference.T, (strength.astype(np.int8) - weakness).T)


def _by_battery(theta: ArrayLike, *more: ArrayLike) -> list[Floats]:
    if np.ndim(theta) != 2:
        raise ValueError(f"theta must be persons x batteries, not of shape {np.shape(theta)}")
    return [np.broadcast_to(np.asarray(x, dtype=float), np.shape(theta)).T for x in (theta, *more)]


def _critical_z(level: float, comparisons: Floats | int) -> Floats:
    """The two-sided normal deviate, with Bonferroni's correction."""
    check_level(level)
    return -scipy.special.ndtri((1 - level) / (2 * comparisons))
