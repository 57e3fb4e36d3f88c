"""The reporting scale: transform, round, clamp, then classify the reported number."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints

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
        return self.slope * np.asarray(theta, dtype=float) + self.intercept

    def rounded(self, points: ArrayLike) -> Floats:
        """Scale points to the scale's decimals, halves away from zero."""
        steps = np.asarray(points, dtype=float) * self._units
        whole = np.copysign(np.floor(np.abs(steps) + (0.5 + self._slack)), steps)
        return whole / self._units + 0.0  # adding 0 turns -0 into 0

    def report(self, theta: ArrayLike) -> Floats:
        """The reported score of a theta or of a band's end, which may be infinite."""
        return np.clip(self.rounded(self.unrounded(theta)), self.lowest, self.highest)

    def level(self, reported: ArrayLike) -> Ints:
        """How many cuts each reported score reaches; NO_LEVEL where there is no score."""
        scores = np.asarray(reported, dtype=float)
        return np.where(np.isnan(scores), NO_LEVEL, np.searchsorted(self.cuts, scores, "right"))

    @property
    def cut_thetas(self) -> Floats:
        """Where rounding first gives a score at or above each cut; -inf if every score is."""
        cuts = np.array(self.cuts)
        steps = np.rint(cuts * self._units)
        steps += steps / self._units < cuts
        tie = steps - 0.5 - np.where(steps > 0, self._slack, -self._slack)
        theta = (tie / self._units - self.intercept) / self.slope
        return np.where(cuts <= self.lowest, -np.inf, theta)

    def chances(self, theta: ArrayLike, se: ArrayLike) -> Floats:
        """Persons x cuts: the chance of truly being at or above each."""
        return chances_at_or_above(theta, se, self.cut_thetas)


def chances_at_or_above(theta: ArrayLike, se: ArrayLike, cut_thetas: ArrayLike) -> Floats:
    """Persons x cuts, with true theta normal about its estimate (Rudner, 2005)."""
    distance = np.asarray(theta, dtype=float)[..., None] - np.asarray(cut_thetas, dtype=float)
    spread = np.asarray(se, dtype=float)[..., None]
    if (spread <= 0).any():
        raise ValueError("standard errors must be above 0")
    return scipy.special.ndtr(distance / np.minimum(spread, np.finfo(float).max))
