"""How far a suspected fault moves the results of those whom it touches."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...psychometrics.arrays import Floats
from ...schemas.study.reporting import ScaleSettings
from ..reported.scale import real_cuts, scale_of

MATERIAL = 0.025  # SDs of the scores, or the share of the examinees who change level
FEWEST_LEVELS = 5  # a smaller count can come from standing next to a cut


@dataclass(frozen=True)
class Harm:
    """What putting the fault right would change."""

    examinees: int  # compared
    shift: float  # of the mean, in SDs of the scores; positive if they are too low now
    change: float  # the mean absolute change, in the same SDs
    levels: int | None  # examinees who would change level; None if that is not known

    @classmethod
    def between(
        cls, now: Floats, mended: Floats, scale: ScaleSettings | None, sd: float | None = None
    ) -> Self:
        """From the same examinees' thetas. `sd` is the cohort's, or by default their own."""
        both = np.isfinite(now) & np.isfinite(mended)
        now, mended = now[both], mended[both]
        if not len(now):
            return cls(0, 0.0, 0.0, None)
        moved = (mended - now) / max(sd or max(now.std(), mended.std()), 1e-9)
        levels = None
        if scale and real_cuts(scale):
            ruler = scale_of(scale)
            levels = int(
                (ruler.level(ruler.report(now)) != ruler.level(ruler.report(mended))).sum()
            )
        return cls(len(now), float(moved.mean()), float(np.abs(moved).mean()), levels)

    def reaches(self, bar: float = MATERIAL) -> bool:
        """Whether scores move by `bar` SDs on average, or that share of examinees changes level."""
        enough = max(FEWEST_LEVELS, bar * self.examinees)
        return self.change >= bar or (self.levels or 0) >= enough

    def __str__(self) -> str:
        """To follow a subject, as in "The repair" or "Freeing it"."""
        if self.change > 5:  # of scores that hardly vary
            text = "changes their scores altogether"
        elif abs(self.shift) > self.change / 2:
            way = "raises" if self.shift > 0 else "lowers"
            text = f"{way} their mean score by {abs(self.shift):.2f} SD"
        else:
            text = f"moves their scores by {self.change:.2f} SD on average"
        if self.levels is None:
            return text
        return f"{text}, and changes the level of {self.levels / self.examinees:.1%} of them"
