"""Whether the parts of a score measure one thing, and whether an end category belongs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from ..arrays import Bools, Floats, Ints, ratio, within
from ..long import combine, example_rows

ANGLES = np.linspace(0, np.pi, 12, endpoint=False)
# In simulations, a split fitted to the data gains a z of this times sqrt(number of parts).
SEARCH_ALLOWANCE = 0.45
FEWEST_RELIABLE = 0.5  # a set of parts less reliable than this measures nothing by itself


@dataclass(frozen=True)
class Split:
    """The two sets of parts that most clearly measure different things."""

    first: Bools
    correlation: float  # of their true scores
    z: float  # against a true correlation of 1


def find_clearest_split(
    scores: Floats, fewest: int = 3, named: Sequence[Bools] = ()
) -> Split | None:
    """Find the two sets of parts that most clearly measure different things, if any qualify.

    `scores` is persons x parts, with NaN for missing. Each set has at least `fewest` parts.

    The splits tried are the `named` ones, each cut in the parts' order, and those along the first
    two principal components. The correlation is corrected by each set's standardised alpha.
    """
    r, n = _correlations(scores)
    leading = np.linalg.eigh(r)[1][:, -2:]
    searched = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)]) @ leading.T > 0
    splits = np.vstack([searched, np.tri(len(r), dtype=bool), *named])
    usable = np.flatnonzero(np.minimum(splits.sum(axis=1), (~splits).sum(axis=1)) >= fewest)
    if not len(usable):
        return None
    correlation, z = _separation(splits[usable], r, n)
    z -= SEARCH_ALLOWANCE * np.sqrt(len(r)) * (usable < len(searched))
    best = int(np.argmax(z))
    return Split(splits[usable[best]], float(correlation[best]), float(z[best]))


def _correlations(scores: Floats) -> tuple[Floats, float]:
    """Return the pairwise correlations, and the fewest persons that any of them rests on."""
    present = ~np.isnan(scores)
    counts, known = present.sum(axis=0).clip(1), np.nan_to_num(scores)
    centred = (known - known.sum(axis=0) / counts) * present
    standard = centred / np.maximum(np.sqrt(np.square(centred).sum(axis=0) / counts), 1e-9)
    pairs = present.T.astype(float) @ present
    r = standard.T @ standard / np.maximum(pairs, 1)
    np.fill_diagonal(r, 1)
    return r, float(pairs.min())


def _separation(splits: Bools, r: Floats, n: float) -> tuple[Floats, Floats]:
    """For each split: the true-score correlation, and Fisher's z against its being 1."""
    sides = np.stack([splits, ~splits]).astype(float)
    size, variance = sides.sum(axis=2), np.maximum(((sides @ r) * sides).sum(axis=2), 1e-9)
    alpha = np.clip(size / (size - 1) * (1 - size / variance), 1e-6, 0.999)
    observed = ((sides[0] @ r) * sides[1]).sum(axis=1) / np.sqrt(variance.prod(axis=0))
    ceiling = np.sqrt(alpha.prod(axis=0))
    gap = np.arctanh(ceiling) - np.arctanh(np.clip(observed, -0.999, 0.999))
    z = np.where(alpha.min(axis=0) >= FEWEST_RELIABLE, gap * np.sqrt(max(n - 3, 0)), 0)
    return np.clip(observed / ceiling, -1, 1), z


RARE = 0.25  # an end category with a larger share of the scores is not a slip of the pen


def stray_evidence(standing: Floats, scores: Ints, end: int) -> float:
    """The log-likelihood ratio that the score `end` fell at random, against its being earned.

    `standing` is the examinee's mean on their other parts, or NaN. Earned scores have a standing
    that is normal about the line through the other categories; stray ones have anyone's.
    """
    known = ~np.isnan(standing)
    at_end, others = standing[known & (scores == end)], known & (scores != end)
    x, y = scores[others], standing[others]
    if not len(at_end) or len(x) < 20 or not (np.ptp(x) and y.std() > 1e-9):
        return 0.0
    slope = np.cov(x, y)[0, 1] / x.var(ddof=1)
    expected = y.mean() + slope * (end - x.mean())
    spread = max(np.std(y - slope * x), 0.3 * y.std())
    lean = (at_end.mean() - y.mean()) * np.sign(end - x.mean())
    if lean > abs(expected - y.mean()) / 10 + 2.5 * y.std() / np.sqrt(len(at_end)):
        return 0.0  # it does go with ability, if less than the line says
    # A standing beyond the line is no sign of chance, however far out it is.
    at_end = np.minimum(at_end, expected) if end > x.mean() else np.maximum(at_end, expected)
    as_earned, as_stray = (at_end - expected) / spread, (at_end - y.mean()) / y.std()
    return float(np.sum((as_earned**2 - as_stray**2) / 2 + np.log(spread / y.std()))) * (slope > 0)


def alpha_upper_limit(alpha: float, examinees: int, items: int, chance: float = 0.01) -> float:
    """Feldt's (1965) one-sided upper confidence limit for Cronbach's alpha."""
    df = examinees - 1
    return float(1 - (1 - alpha) * scipy.special.fdtri(df, df * (items - 1), chance))


@dataclass(frozen=True)
class PartMeans:
    """One entry for each owner (an examinee, or a script) and element that met."""

    of_rating: Ints  # each rating's part
    owner: Ints
    element: Ints
    mean: Floats  # of its ratings
    others: Floats  # the mean of the owner's other parts; NaN if there are none

    @classmethod
    def of(cls, values: Floats, owner: Ints, element: Ints) -> "PartMeans":
        """Average `values` within each owner and element. All three have one entry per rating."""
        part = combine([owner, element])
        example = example_rows(part)
        mean, part_owner = np.bincount(part, values) / np.bincount(part), owner[example]
        others = ratio(
            np.bincount(part_owner, mean)[part_owner] - mean,
            np.bincount(part_owner)[part_owner] - 1.0,
        )
        return cls(
            of_rating=part, owner=part_owner, element=element[example], mean=mean, others=others
        )

    def correlations(self, size: int) -> tuple[Floats, Floats]:
        """Return each element's Pearson r with its owners' other parts, and the owners' count."""
        paired = ~np.isnan(self.others)
        x, y, total = self.mean[paired], self.others[paired], within(self.element[paired], size)
        n, sum_x, sum_y = total(np.ones(len(x))), total(x), total(y)
        spread_x, spread_y = n * total(x * x) - sum_x**2, n * total(y * y) - sum_y**2
        r = ratio(n * total(x * y) - sum_x * sum_y, np.sqrt(np.maximum(spread_x * spread_y, 0)))
        # An element that gives everyone the same agrees with nothing.
        r = np.where(spread_y > 1e-9 * n, np.where(spread_x > 1e-9 * n, r, 0), np.nan)
        return r, n

    def evidence_of_strangers(self, owners: int, least: float) -> Floats:
        """For each owner, the log-likelihood ratio that their parts are of different people.

        Against it, parts are normal with the cohort's intraclass correlation. It is NaN with one
        part, and for everyone if that correlation is below `least`.
        """
        total, centred = within(self.owner, owners), self.mean - self.mean.mean()
        k, sums = total(np.ones(len(centred))), total(centred)
        ss_between, several = sums**2 / k.clip(1), k > 1
        ss_within, spread = total(centred**2) - ss_between, centred.var()
        if not (several.any() and spread):
            return np.full(owners, np.nan)
        # The error variance comes from the upper quartile of the owners' sums of squares, which
        # mismatched owners hardly move. The median is too coarse with whole-number ratings.
        estimates = np.sort(ss_within[several] / scipy.special.chdtri(k[several] - 1, 0.25))
        robust = estimates[int(0.7 * len(estimates)) : int(0.8 * len(estimates)) + 1].mean()
        error = max(min(robust, ss_within[several].sum() / (k[several] - 1).sum()), 0.05 * spread)
        if error > (1 - least) * spread:
            return np.full(owners, np.nan)
        shared = error + k.clip(1) * (spread - error)
        deviance_same = (
            ss_within / error + ss_between / shared + (k - 1) * np.log(error) + np.log(shared)
        )
        deviance_strangers = (ss_within + ss_between) / spread + k * np.log(spread)
        return np.where(several, (deviance_same - deviance_strangers) / 2, np.nan)


def fisher_z(r: Floats, against: float, n: Floats) -> Floats:
    """How many standard errors each correlation lies below `against`."""
    gap = np.arctanh(np.clip(against, -0.95, 0.95)) - np.arctanh(np.clip(r, -0.95, 0.95))
    return gap * np.sqrt(np.maximum(n - 3, 0))
