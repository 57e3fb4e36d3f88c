"""What a mixture is, the band that it gives, and the band of a composite."""

from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints, over_items
from ..residuals import PersonalErrors, critical_z

PATTERNS = ("consistent", "careless", "chance", "rapid_guessing", "uneven", "erratic_rater")
CONSISTENT, CARELESS, CHANCE, RAPID_GUESSING, UNEVEN, ERRATIC_RATER = range(len(PATTERNS))
NONE = -1  # no pattern, or a pattern that is in no one part
LARGEST_SD = 1000.0


def _check_ranges(sds: dict[str, float], shares: dict[str, float]) -> None:
    for name, value in sds.items():
        if not 0 <= value <= LARGEST_SD:
            raise ValueError(f"{name} must be from 0 to {LARGEST_SD:g}, not {value}")
    for name, value in shares.items():
        if not 0 <= value < 1:
            raise ValueError(f"{name} must be at least 0 and below 1, not {value}")


@dataclass(frozen=True)
class ItemMixture:
    """How examinees depart from the item model: by how much, and how often.

    SDs are in theta units. The defaults suit a cohort whose SD is 1.
    """

    subtest_sd: float = 0.25  # of an examinee's ability on one subtest, about their theta
    uneven_sd: float = 2.0  # the same, on a subtest that is far out of line
    uneven: float = 0.005  # share of subtests taken that are far out of line
    chance: float = 0.01  # share that are guessed throughout
    rapid_guessing: float = 0.01  # share that are guessed from some point on
    careless: float = 0.02  # share of examinees
    guess: float = 0.2  # the chance that a guess earns each point

    def __post_init__(self) -> None:
        sds = {"subtest_sd": self.subtest_sd, "uneven_sd": self.uneven_sd}
        shares = {name: value for name, value in vars(self).items() if name not in sds}
        _check_ranges(sds, shares | {"uneven + chance + rapid_guessing": self.disturbed})
        if self.guess == 0:
            raise ValueError("guess must be above 0")

    @property
    def disturbed(self) -> float:
        """The share of subtests taken that are uneven, or guessed in whole or in part."""
        return self.uneven + self.chance + self.rapid_guessing


@dataclass(frozen=True)
class RatingMixture:
    """How ratings depart from the many-facet model: by how much (in logits), and how often."""

    task_sd: float = 0.4  # of an examinee's ability on one task, about their measure
    rater_sd: float = 0.4  # of one rater's view of one performance
    uneven_sd: float = 3.0  # of ability on a task that is far out of line
    uneven: float = 0.01  # share of performances that are far out of line
    erratic_rater: float = 0.01  # share of a rater's judgements of a performance that are random

    def __post_init__(self) -> None:
        sds = {name: value for name, value in vars(self).items() if name.endswith("_sd")}
        _check_ranges(sds, {"uneven": self.uneven, "erratic_rater": self.erratic_rater})


Mixture = TypeVar("Mixture", ItemMixture, RatingMixture)


@dataclass(frozen=True)
class Estimate(Generic[Mixture]):
    """A mixture as estimated from a cohort, with the values that kept their defaults."""

    mixture: Mixture
    examinees: int  # that it was estimated from; 0 if it is all defaults
    defaults: tuple[str, ...]  # the values that the cohort could not give
    notes: tuple[str, ...]  # why not

    @classmethod
    def of_too_few(cls, default: Mixture, fewest: int, notes: list[str]) -> Self:
        """Return the defaults, with a note that the cohort has fewer than `fewest` examinees."""
        why = f"It uses the defaults, since an estimate needs {fewest} examinees."
        return cls(mixture=default, examinees=0, defaults=tuple(vars(default)), notes=(why, *notes))


@dataclass(frozen=True)
class Reported:
    """Reported thetas and their extreme sides: all that a band needs of `PersonalErrors`."""

    theta: Floats
    extreme: Ints


@dataclass(frozen=True)
class CalibratedBand:
    """One value per examinee; NaN or NONE for one who has no score."""

    lower: Floats
    upper: Floats
    pattern: Ints  # the most probable one, as an index into PATTERNS
    part: Ints  # where it is: a subtest (among the sorted labels), or a task's or rater's number
    probability: Floats  # of that pattern in that part
    above: Floats  # persons x cuts: the chance that theta is at or above each

    @classmethod
    def around(cls, people: PersonalErrors | Reported, summaries: Floats) -> Self:
        """Build the band from posterior summaries, widened to hold each reported theta.

        `summaries` has a column per examinee. Its rows are the two limits, the pattern, its part,
        its probability, and the probability of reaching each cut.
        """
        summaries = np.where(np.isnan(people.theta), np.nan, summaries)
        lower, upper = (
            np.minimum(summaries[0], people.theta),
            np.maximum(summaries[1], people.theta),
        )
        pattern, part = np.nan_to_num(summaries[2:4], nan=NONE).astype(np.intp)
        return cls(
            lower=np.where((people.extreme < 0) & (pattern != NONE), -np.inf, lower),
            upper=np.where((people.extreme > 0) & (pattern != NONE), np.inf, upper),
            pattern=pattern,
            part=part,
            probability=np.minimum(summaries[4], 1),
            above=summaries[5:].T,
        )


@dataclass(frozen=True)
class CompositeBand:
    """A composite's limits in theta units, from a normal curve with this `centre` and `sd`."""

    lower: Floats
    upper: Floats
    centre: Floats
    sd: Floats

    def above(self, cut: float) -> Floats:
        """Return each examinee's probability that theta is at or above `cut`."""
        return scipy.special.ndtr((self.centre - cut) / self.sd)


def composite_band(
    reported: Floats,
    theta: Floats,
    lower: Floats,
    upper: Floats,
    se: Floats,
    weights: ArrayLike,
    level: float = 0.95,
) -> CompositeBand:
    """Combine batteries' calibrated bands into a band for their weighted mean.

    `reported` is the composite theta, which the band is widened to hold. The other arrays are
    persons x batteries in theta units, and the weights are above 0.

    Each battery's band is read as a normal curve with the same limits, and the batteries as
    independent. Where a band is open, theta and `se` stand in for its missing limit.
    """
    z, share = critical_z(level), np.divide(weights, np.sum(weights))
    low = np.where(np.isinf(lower), theta - z * se, lower)
    high = np.where(np.isinf(upper), theta + z * se, upper)
    centre = over_items((share * (low + high) / 2).T)
    half = np.sqrt(over_items(np.square(share * (high - low) / 2).T))
    scored = ~np.isnan(centre)
    open_below, open_above = (scored & np.isinf(end).any(axis=1) for end in (lower, upper))
    return CompositeBand(
        lower=np.where(open_below, -np.inf, np.minimum(centre - half, reported)),
        upper=np.where(open_above, np.inf, np.maximum(centre + half, reported)),
        centre=centre,
        sd=half / z,
    )
