"""How well each rater, task or criterion agrees with the others on the same examinees."""

from dataclasses import dataclass

import numpy as np
import scipy

from ..arrays import Floats, Ints, ratio, within
from ..codes import combine, one_of_each


@dataclass(frozen=True)
class Parts:
    """One entry for each owner (an examinee, or a script) and element that met."""

    of_rating: Ints  # each rating's part
    owner: Ints
    element: Ints
    mean: Floats  # of its ratings
    others: Floats  # the mean of the owner's other parts; NaN if there are none

    @classmethod
    def of(cls, values: Floats, owner: Ints, element: Ints) -> "Parts":
        part = combine([owner, element])
        example = one_of_each(part)
        mean, own = np.bincount(part, values) / np.bincount(part), owner[example]
        others = ratio(np.bincount(own, mean)[own] - mean, np.bincount(own)[own] - 1.0)
        return cls(part, own, element[example], mean, others)

    def correlations(self, size: int) -> tuple[Floats, Floats]:
        """For each of `size` elements: Pearson's r with the others, and the owners behind it."""
        paired = ~np.isnan(self.others)
        x, y, total = self.mean[paired], self.others[paired], within(self.element[paired], size)
        n, sum_x, sum_y = total(np.ones(len(x))), total(x), total(y)
        own, theirs = n * total(x * x) - sum_x**2, n * total(y * y) - sum_y**2
        r = ratio(n * total(x * y) - sum_x * sum_y, np.sqrt(np.maximum(own * theirs, 0)))
        # An element that gives everyone the same agrees with nothing.
        r = np.where(theirs > 1e-9 * n, np.where(own > 1e-9 * n, r, 0), np.nan)
        return r, n

    def evidence_of_strangers(self, owners: int, least: float) -> Floats:
        """For each owner, the log-likelihood ratio that their parts are of different people.

        Against it, parts are normal with the cohort's intraclass correlation. It is NaN with one
        part, and for everyone if that correlation is below `least`.
        """
        total, centred = within(self.owner, owners), self.mean - self.mean.mean()
        k, sums = total(np.ones(len(centred))), total(centred)
        between, several = sums**2 / k.clip(1), k > 1
        inside, spread = total(centred**2) - between, centred.var()
        if not (several.any() and spread):
            return np.full(owners, np.nan)
        # Up to the upper quartile, so that the fault itself hardly counts. Medians are too coarse.
        each = np.sort(inside[several] / scipy.special.chdtri(k[several] - 1, 0.25))
        robust = each[int(0.7 * len(each)) : int(0.8 * len(each)) + 1].mean()
        error = max(min(robust, inside[several].sum() / (k[several] - 1).sum()), 0.05 * spread)
        if error > (1 - least) * spread:
            return np.full(owners, np.nan)
        shared = error + k.clip(1) * (spread - error)
        together = inside / error + between / shared + (k - 1) * np.log(error) + np.log(shared)
        apart = (inside + between) / spread + k * np.log(spread)
        return np.where(several, (together - apart) / 2, np.nan)


def fisher_z(r: Floats, against: float, n: Floats) -> Floats:
    """How many standard errors each correlation lies below `against`."""
    gap = np.arctanh(np.clip(against, -0.95, 0.95)) - np.arctanh(np.clip(r, -0.95, 0.95))
    return gap * np.sqrt(np.maximum(n - 3, 0))
