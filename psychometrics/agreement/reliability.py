"""Classical reliability of ratings: alpha, intraclass correlations and the general SEM."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints, ratio
from ..gtheory.design import PERSON
from ..long import LongScores, first_rows, read_long, renumber, sum_over
from .pairs import RaterPairs, compare_pairs, pair_rows, table_statistics

MCGRAW_WONG = ("ICC(1)", "ICC(A,1)", "ICC(C,1)", "ICC(k)", "ICC(A,k)", "ICC(C,k)")
SHROUT_FLEISS = ("ICC(1,1)", "ICC(2,1)", "ICC(3,1)", "ICC(1,k)", "ICC(2,k)", "ICC(3,k)")

_CORRELATIONS = ("spearman", "kendall", "pearson")
_SINGLE = (*_CORRELATIONS, *MCGRAW_WONG[:3], *SHROUT_FLEISS[:3])
RELIABILITIES = (*_CORRELATIONS, "alpha", *MCGRAW_WONG, *SHROUT_FLEISS)
_ENOUGH_PERSONS = 15  # for a pair's correlation to say how the two rank persons


@dataclass(frozen=True)
class Intraclass:
    """The six ICCs with confidence limits and F tests, in the order of the two lists of names."""

    icc: Floats
    lower: Floats
    upper: Floats
    f: Floats
    df1: Floats
    df2: Floats
    p: Floats
    mcgraw_wong: tuple[str, ...] = MCGRAW_WONG
    shrout_fleiss: tuple[str, ...] = SHROUT_FLEISS


def estimate_intraclass(scores: Floats, target: Ints, rater: Ints, level: float) -> Intraclass:
    """Estimate the ICCs from one score per target and rater, both numbered from 0.

    For incomplete data the two-way mean squares are each adjusted for the other factor (Henderson's
    Method 3), and their coefficients take the place of the numbers of raters and targets. The
    two-way forms are NaN where the raters overlap too little to leave a residual.
    """
    per_target, per_rater = np.bincount(target), np.bincount(rater)
    size, targets, raters = len(scores), len(per_target), len(per_rater)
    within_target = scores - (np.bincount(target, scores) / per_target)[target]
    within_rater = scores - (np.bincount(rater, scores) / per_rater)[rater]
    ss_total = np.sum((scores - scores.mean()) ** 2)
    ss_within = float(within_target @ within_target)
    ss_error, panels = _two_way_residual(within_target, target, rater)

    def mean_square(squares: float, df: float) -> np.float64:
        clean = squares if squares > 1e-12 * ss_total and np.ptp(scores) > 0 else 0
        return np.float64(clean / df if df > 0 else np.nan)

    df_within, df_error = size - targets, size - targets - raters + panels
    df_targets, df_raters = targets - panels, raters - panels
    ms_between, ms_within = (
        mean_square(ss_total - ss_within, targets - 1),
        mean_square(ss_within, df_within),
    )
    ms_targets = mean_square(float(within_rater @ within_rater) - ss_error, df_targets)
    ms_raters, ms_error = (
        mean_square(ss_within - ss_error, df_raters),
        mean_square(ss_error, df_error),
    )
    k_one_way = _component_coefficient(size - float(per_target @ per_target) / size, targets - 1)
    k_targets = _component_coefficient(size - raters, df_targets)
    k_raters = _component_coefficient(df_within, df_raters)

    # Each form is (MS - E) / (MS - E + k * noise), and its limits are the same with MS / F.
    signal = np.array([ms_between, ms_targets, ms_targets])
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
    return Intraclass(icc=icc, lower=lower, upper=upper, f=f, df1=df1, df2=df2, p=p)


def _component_coefficient(scores: float, df: int) -> np.float64:
    """The coefficient of an effect's variance component in its expected mean square."""
    return np.float64(scores / df if df > 0 and scores > 0 else np.nan)


def _two_way_residual(within_target: Floats, target: Ints, rater: Ints) -> tuple[float, int]:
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


@dataclass(frozen=True)
class RaterAgreement:
    """Agreement between raters. A target is what one rater scores, such as a script.

    `overall` has each statistic of `pairs` for the raters as a whole: its mean over pairs, weighted
    by shared ratings, or, if `pooled`, its value in one table of all paired ratings.
    """

    pairs: RaterPairs
    overall: dict[str, float]
    pooled: bool
    icc: Intraclass
    crossed: bool  # every rater scored every target
    alpha: float
    standardized_alpha: float  # NaN unless crossed
    kendall_w: float  # corrected for ties; NaN unless crossed
    mean: float
    sd_single: float  # of one rater's score for a target
    sd_average: float  # of a target's mean over its raters
    n_incomplete: int  # a rater's scores for a target, left out of the ICCs for a missing rating

    def reliability(self, name: str = "spearman") -> float:
        """Return the reliability of this name: one of `RELIABILITIES`, in upper or lower case."""
        name = _require_reliability(name)
        if name in _CORRELATIONS:
            return self.overall["kendall_tau_b" if name == "kendall" else name]
        if name == "alpha":
            return self.alpha
        return float(self.icc.icc[(MCGRAW_WONG + SHROUT_FLEISS).index(name) % 6])

    def sem(self, reliability: str = "spearman") -> float:
        """The general SEM in score points, with the SD of the score that the reliability is for.

        That is one rater's score for a correlation or a single-rating ICC, as in Huebner & Skar,
        and the mean over raters for alpha and the k-rating ICCs.
        """
        sd = self.sd_single if _require_reliability(reliability) in _SINGLE else self.sd_average
        return general_sem(sd, self.reliability(reliability))


def general_sem(sd: float, reliability: float) -> float:
    """Return sd x sqrt(1 - reliability), in the units of `sd`. A negative reliability is 0."""
    if sd < 0 or reliability > 1 + 1e-9:
        raise ValueError(f"An SD of {sd} and a reliability of {reliability} give no SEM.")
    return float(sd * np.sqrt(1 - np.clip(reliability, 0, 1)))


def rater_agreement(
    scores: ArrayLike,
    facets: Mapping[str, ArrayLike],
    rater: str = "rater",
    *,
    average_over: Sequence[str] = (),
    adjacent: float = 1,
    level: float = 0.95,
) -> RaterAgreement:
    """Compute rater agreement and reliability from long data (Huebner & Skar).

    `scores` and each column of `facets` have one value per rating, and "person" must be a facet.
    Rater pairs compare single ratings. ICCs, alpha and SDs are of the means over `average_over`,
    and `level` is that of the ICCs' confidence limits.
    """
    if not 0 < level < 1:
        raise ValueError(f"The confidence level must lie between 0 and 1, not {level}.")
    if {PERSON, rater} & set(average_over):
        raise ValueError(f"Agreement cannot be averaged over persons or over {rater!r}.")
    data = read_long(scores, facets)
    rows = pair_rows(data, rater)
    pairs = compare_pairs(data, rater, rows, adjacent)
    overall, pooled = _summarise_pairs(data, rows, pairs, adjacent)

    others = sorted(facet for facet in data.codes if facet not in (PERSON, rater, *average_over))
    sums = sum_over(data.scores, data.codes, average_over, within=others)
    if sums.n_incomplete == len(sums.scores):
        raise ValueError(f"No {rater} scored every {' and '.join(average_over)} of any target.")
    means = read_long(sums.scores / sums.counts, sums.facets)
    target, judge = means.groups([PERSON, *others]), renumber(means.codes[rater])[1]
    order = first_rows(means.groups([PERSON, *others, rater]))
    values, target, judge = means.scores[order], target[order], judge[order]
    shape = int(target.max()) + 1, int(judge.max()) + 1
    if min(shape) < 2:
        raise ValueError("Reliability needs complete scores for two persons and from two raters.")
    icc = estimate_intraclass(values, target, judge, level)
    crossed = len(values) == shape[0] * shape[1]
    standardized, concordance = _concordance(values.reshape(shape)) if crossed else (np.nan, np.nan)
    return RaterAgreement(
        pairs=pairs,
        overall=overall,
        pooled=pooled,
        icc=icc,
        crossed=crossed,
        alpha=float(icc.icc[-1]),
        standardized_alpha=standardized,
        kendall_w=concordance,
        mean=float(values.mean()),
        sd_single=float(values.std(ddof=1)),
        sd_average=float(np.std(np.bincount(target, values) / np.bincount(target), ddof=1)),
        n_incomplete=sums.n_incomplete,
    )


def find_reliability(name: str) -> str | None:
    """Look up a name in `RELIABILITIES`, ignoring case and spaces; None if it is not there."""
    return {known.lower(): known for known in RELIABILITIES}.get(name.lower().replace(" ", ""))


def _require_reliability(name: str) -> str:
    if known := find_reliability(name):
        return known
    raise ValueError(f"The reliability must be one of {', '.join(RELIABILITIES)}, not {name!r}.")


def _summarise_pairs(
    data: LongScores, rows: tuple[Ints, Ints], pairs: RaterPairs, adjacent: float
) -> tuple[dict[str, float], bool]:
    """Return each statistic for the raters as a whole, and whether the pairs were pooled.

    Pairs that share only a script or two cannot show how they rank persons, so they are pooled.
    """
    persons = np.count_nonzero(np.bincount(data.codes[PERSON]))
    enough = pairs.n_persons >= min(_ENOUGH_PERSONS, persons * 0.8)
    pooled = bool(pairs.n[enough].sum() < 0.9 * pairs.n.sum())
    if pooled:
        # Each pair is entered both ways round, as neither rater is the first.
        first, second = data.scores[np.concatenate(rows)], data.scores[np.concatenate(rows[::-1])]
        columns = table_statistics(np.zeros(len(first), np.int64), first, second, adjacent)
        weights = np.ones(1)
    else:
        columns = {
            name: v for name, v in vars(pairs).items() if not name.startswith(("n", "rater"))
        }
        weights = pairs.n.astype(float)
    overall = {
        name: float(ratio(float(np.nansum(values * weights)), weights @ ~np.isnan(values)))
        for name, values in columns.items()
        if not name.startswith("se_")
    }
    return overall, pooled


def _concordance(table: Floats) -> tuple[float, float]:
    """Standardized alpha and Kendall's W, for targets x raters."""
    raters = table.shape[1]
    table = table.round(10)  # equal means of different ratings must tie
    standard = ratio(table - table.mean(axis=0), table.std(axis=0) * (np.ptp(table, axis=0) > 0))
    unshared = ratio(raters, standard.sum(axis=1).var())
    ranks = np.column_stack(
        [
            np.searchsorted(ordered, column, "left") + np.searchsorted(ordered, column, "right")
            for column, ordered in zip(table.T, np.sort(table.T), strict=True)
        ]
    )
    concordance = ratio(np.asarray(ranks.sum(axis=1).var()), raters * ranks.var(axis=0).sum())
    return float(raters * (1 - unshared) / (raters - 1)), float(concordance)
