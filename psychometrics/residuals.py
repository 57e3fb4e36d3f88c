"""Sums of observed-minus-expected scores, for item tests and ratings alike.

Arguments hold one value per response, 0 where there is none. A `Total` says how they add up, so
the same code serves wide item responses and long ratings.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from .arrays import Floats, Ints, Total, ratio


def residual_variance(residuals: Floats, by_person: Total, by_part: Total | None = None) -> Floats:
    """Each person's sum of squared part residuals, in squared raw-score points.

    With model expectations this is Lohman & Al-Mahrazi's Eq. 4 (each response is a part) or
    Eq. 6 (`by_part` adds responses into subtests, and `by_person` adds those).
    """
    return by_person(np.square(residuals if by_part is None else by_part(residuals)))


def check_level(level: float) -> None:
    """Refuse a band's level that is not strictly between 0 and 1."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level}")


def critical_z(level: float) -> float:
    """Return how many standard errors a normal band of this level reaches on each side."""
    return NormalDist().inv_cdf(0.5 + level / 2)


@dataclass(frozen=True)
class PersonalErrors:
    """SEMs in raw-score points at each person's theta, and the standard errors of that theta."""

    theta: Floats
    se_theta: Floats
    extreme: Ints  # -1 or 1 where the responses bound theta on one side only, else 0
    sem_irt: Floats  # Eq. 2
    psem_item: Floats  # Eq. 4
    psem_subtest: Floats  # Eq. 6; NaN with fewer than two subtests

    @property
    def psem(self) -> Floats:
        """The larger personal SEM: the paper's conservative rule."""
        return np.fmax(self.psem_item, self.psem_subtest)

    @property
    def psem_mean(self) -> Floats:
        """The average of the two personal SEMs: the paper's other rule."""
        mean = (self.psem_item + self.psem_subtest) / 2
        return np.where(np.isnan(self.psem_subtest), self.psem_item, mean)

    @property
    def se_personal(self) -> Floats:
        """`se_theta`, widened by as much as the personal SEM exceeds the model's."""
        return self.se_theta * np.fmax(1, ratio(self.psem, self.sem_irt))

    def band(self, level: float = 0.95, *, personal: bool = True) -> tuple[Floats, Floats]:
        """Lower and upper limits of theta; infinite on the outer side of an extreme score."""
        check_level(level)
        half = critical_z(level) * (self.se_personal if personal else self.se_theta)
        return (
            np.where(self.extreme < 0, -np.inf, self.theta - half),
            np.where(self.extreme > 0, np.inf, self.theta + half),
        )


@dataclass(frozen=True)
class MeanSquares:
    """Wright & Masters' (1982) fit statistics, expected to be 1, with their z values."""

    infit: Floats
    outfit: Floats
    infit_z: Floats
    outfit_z: Floats


def mean_square_sums(residuals: Floats, variance: Floats, fourth: Floats, total: Total) -> Floats:
    """Return the six sums behind `mean_squares`, x groups. Those of separate chunks add up.

    `variance` and `fourth` are each response's second and fourth central moments under the model.
    """
    present = variance > 0
    precision = 1 / np.maximum(variance, 1e-100)
    squares = np.square(residuals)
    return np.stack(
        [
            total(present.astype(float)),
            total(squares),
            total(variance),
            total(squares * precision),
            total(fourth - np.square(variance)),
            total(fourth * precision * precision - present),
        ]
    )


def mean_squares(sums: Floats) -> MeanSquares:
    """Compute infit and outfit (Wright & Masters, 1982) from `mean_square_sums`.

    There is no floor on the variance, and no trimming of outliers.
    """
    count, squares, variance, standardised, infit_spread, outfit_spread = sums
    # Sums that were made by subtraction can round to just below zero.
    infit, outfit = ratio(squares, variance).clip(0), ratio(standardised, count).clip(0)
    return MeanSquares(
        infit=infit,
        outfit=outfit,
        infit_z=_wilson_hilferty(infit, ratio(infit_spread, variance**2)),
        outfit_z=_wilson_hilferty(outfit, ratio(outfit_spread, count**2)),
    )


def _wilson_hilferty(mean_square: Floats, variance: Floats) -> Floats:
    sd = np.sqrt(np.maximum(variance, 0))
    return ratio(3 * (np.cbrt(mean_square) - 1), sd) + sd / 3
