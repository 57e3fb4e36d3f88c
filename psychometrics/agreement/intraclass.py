"""The six intraclass correlations of Shrout & Fleiss and McGraw & Wong, with their limits.

For incomplete data the two-way mean squares are each adjusted for the other factor (Henderson's
Method 3), and their coefficients take the place of the numbers of raters and targets.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from ..arrays import Floats, Ints, ratio

MCGRAW_WONG = ("ICC(1)", "ICC(A,1)", "ICC(C,1)", "ICC(k)", "ICC(A,k)", "ICC(C,k)")
SHROUT_FLEISS = ("ICC(1,1)", "ICC(2,1)", "ICC(3,1)", "ICC(1,k)", "ICC(2,k)", "ICC(3,k)")


@dataclass(frozen=True)
class Intraclass:
    """Six entries, in the order of the names."""

    icc: Floats
    lower: Floats
    upper: Floats
    f: Floats
    df1: Floats
    df2: Floats
    p: Floats
    mcgraw_wong: tuple[str, ...] = MCGRAW_WONG
    shrout_fleiss: tuple[str, ...] = SHROUT_FLEISS


def intraclass(scores: Floats, target: Ints, rater: Ints, level: float) -> Intraclass:
    """ICCs from one score per target and rater, both numbered from 0 without gaps.

    The two-way forms are NaN where the raters overlap too little to leave a residual.
    """
    per_target, per_rater = np.bincount(target), np.bincount(rater)
    size, targets, raters = len(scores), len(per_target), len(per_rater)
    within_target = scores - (np.bincount(target, scores) / per_target)[target]
    within_rater = scores - (np.bincount(rater, scores) / per_rater)[rater]
    total = np.sum((scores - scores.mean()) ** 2)
    inside = float(within_target @ within_target)
    residual, panels = _residual(within_target, target, rater)

    def mean_square(squares: float, df: float) -> np.float64:
        clean = squares if squares > 1e-12 * total and np.ptp(scores) > 0 else 0
        return np.float64(clean / df if df > 0 else np.nan)

    df_within, df_error = size - targets, size - targets - raters + panels
    df_targets, df_raters = targets - panels, raters - panels
    one_way, ms_within = mean_square(total - inside, targets - 1), mean_square(inside, df_within)
    ms_targets = mean_square(float(within_rater @ within_rater) - residual, df_targets)
    ms_raters, ms_error = mean_square(inside - residual, df_raters), mean_square(residual, df_error)
    k_one_way = _multiple(size - float(per_target @ per_target) / size, targets - 1)
    k_targets = _multiple(size - raters, df_targets)
    k_raters = _multiple(df_within, df_raters)

    # Each form is (MS - E) / (MS - E + k * noise), and its limits are the same with MS / F.
    signal = np.array([one_way, ms_targets, ms_targets])
    error = np.array([ms_within, ms_error, ms_error])
    noise = np.array([ms_within, ms_error + (ms_raters - ms_error) / k_raters, ms_error])
    weight = np.array([k_one_way, k_targets, k_targets])
    df1 = np.array([targets - 1, df_targets, df_targets], dtype=float)
    df2 = np.array([df_within, df_error, df_error], dtype=float)
    k = float(1 / np.mean(1 / per_target))  # the harmonic mean of ratings per target

    def forms(f: Floats | float) -> Floats:
        true = (signal / f - error) / weight
        return np.concatenate([ratio(true, true + noise), ratio(true, true + noise / k)])

    with np.errstate(divide="ignore", invalid="ignore"):
        odds = (ms_targets - ms_error) / noise[1]
        a, b = odds / k_raters * ms_raters, (1 + odds * (1 - 1 / k_raters)) * ms_error
        satterthwaite = (a + b) ** 2 / (a**2 / df_raters + b**2 / df_error)
        df = np.array([df_within, satterthwaite if noise[1] > 0 else df_error, df_error])
        lower, upper = (forms(scipy.special.fdtri(df1, df, (1 + s * level) / 2)) for s in (1, -1))
        f = signal / error
    icc, p = forms(1.0), scipy.special.fdtrc(df1, df2, f)
    f, df1, df2, p = np.tile([f, df1, df2, p], 2)
    return Intraclass(icc, lower, upper, f, df1, df2, p)


def _multiple(scores: float, df: int) -> np.float64:
    """The multiple of its own component that a mean square holds."""
    return np.float64(scores / df if df > 0 and scores > 0 else np.nan)


def _residual(within_target: Floats, target: Ints, rater: Ints) -> tuple[float, int]:
    """The two-way residual sum of squares, and the number of unlinked panels of raters."""
    per_target, per_rater = np.bincount(target), np.bincount(rater)
    targets, raters = len(per_target), len(per_rater)
    links = scipy.sparse.coo_array(
        (np.ones(len(target)), (target, targets + rater)), shape=(targets + raters,) * 2
    )
    panels = scipy.sparse.csgraph.connected_components(links, directed=False)[0]
    scale = 1 / np.sqrt(per_rater)

    def centred(values: Floats) -> Floats:
        return values - (np.bincount(target, values) / per_target)[target]

    severities = scipy.sparse.linalg.LinearOperator(
        shape=(len(target), raters),
        matvec=lambda effects: centred((scale * effects)[rater]),
        rmatvec=lambda values: scale * np.bincount(rater, centred(values)),
        dtype=float,
    )
    fit = scipy.sparse.linalg.lsqr(
        severities, within_target, atol=1e-10, btol=1e-10, iter_lim=10 * raters
    )
    return float(fit[3] ** 2), int(panels)
