"""Priors on item parameters. Each gives its log density, gradient and information."""

from dataclasses import dataclass

import numpy as np

from ...arrays import Floats

Terms = tuple[Floats, Floats, Floats]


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
