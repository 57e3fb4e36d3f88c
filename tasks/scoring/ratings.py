"""The `score` task of a rated assessment, and its cuts on each method's own scale."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ...psychometrics.residuals import critical_z
from ...schemas.errors import STUDY, InputError, Problem, refusal
from ...schemas.study.shared import ScaleSettings
from ...schemas.tables.ratings import CUTS, METHODS, NEAR_CUTS
from ..cache.task import cached_task
from ..calibration.ratings import RatingCalibration
from ..tables import read_columns, store_checked, store_rows
from ..validation.panel import ID
from ..validation.ratings import CheckedRatings
from .scale import find_cut_thetas

COHORT_MEAN = "Cohort mean"
NO_SPREAD = 1e-6  # score points


@cached_task("score")
def score_ratings(ratings: CheckedRatings, calibration: RatingCalibration) -> pl.LazyFrame:
    """Each examinee's measure as `theta`, with its SE and a status, in the input's order.

    Joint estimation has already measured them. Raises InputError if the fit has no solution.
    """
    if calibration.persons is None:
        holds = (check for check in calibration.checks if check.verdict == "held")
        raise InputError(*(Problem("ratings", hold.finding, hold.remedy or "") for hold in holds))
    return list_measures(ratings.people, calibration.persons)


def list_measures(people: pl.LazyFrame, measured: pl.LazyFrame) -> pl.LazyFrame:
    """A row for each of `people`, with what a fit `measured` of them and their status."""
    is_measured = pl.col("measure").is_not_null()
    status = (
        pl.when(is_measured)
        .then(pl.lit("scored"))
        .when(pl.col("n_ratings").is_null())
        .then(pl.lit("not_rated"))
        .otherwise(pl.lit("not_measurable"))
    )
    everyone = read_columns(people, [ID])
    measures = everyone.join(measured.collect(), on=ID, how="left", maintain_order="left")
    return measures.lazy().with_columns(
        pl.col("n_ratings", "n_used", "side").fill_null(0),
        status=status,
        theta="measure",
        se_theta="se_measure",
        extreme=pl.when(is_measured).then(pl.col("side") != 0),
    )


@dataclass(frozen=True)
class Cut:
    """One cut score on the scale of each method."""

    name: str
    rating: float  # a mean rating
    measure: float
    g_score: float  # the mean rating, times the ratings in a G-study score


@cached_task("cuts")
def locate_cuts(
    measured: pl.LazyFrame,
    curve: pl.LazyFrame,
    sums: pl.LazyFrame | None,
    ratings: dict[str, float],
    scale: ScaleSettings | None,
) -> list[Cut]:
    """The levels of `scale` and the cuts in `ratings`, each as a mean rating and a measure.

    The fair-average `curve` converts between the two, and `sums` has the ratings in each G-study
    score. With no cuts, the cohort's mean is used. Raises InputError for a cut off the curve.
    """
    measure, rating = curve.collect().to_numpy().T
    per_score = sums.collect()["ratings_per_score"].to_numpy() if sums is not None else np.ones(1)
    ratings_per_score, rising = (
        float(per_score[per_score > 0].mean()),
        np.argsort(rating, kind="stable"),
    )
    cuts = [
        (name, float(np.interp(theta, measure, rating)), theta)
        for name, theta in (find_cut_thetas(scale) if scale else {}).items()
    ]
    for name, at in ratings.items():
        if not rating.min() < at < rating.max():
            ends = f"{rating.min():.3g} and {rating.max():.3g}"
            what = f"the cut {name!r} is {at:g}, which no measure leads to"
            raise refusal(STUDY, what, f"Give `cuts` as mean ratings, between {ends}.")
        cuts.append((name, at, float(np.interp(at, rating[rising], measure[rising]))))
    means = read_columns(measured, ["mean_score", "measure"]).mean().row(0)
    if not cuts and None not in means:
        cuts = [(COHORT_MEAN, *means)]
    return [
        Cut(name=name, rating=at, measure=theta, g_score=at * ratings_per_score)
        for name, at, theta in cuts
    ]


@dataclass(frozen=True)
class CutTables:
    """How many bands contain each cut under each method, and whose they are."""

    cuts: pl.LazyFrame
    near_cuts: pl.LazyFrame


@cached_task("cut comparison")
def compare_at_cuts(
    scores: pl.LazyFrame,
    sums: pl.LazyFrame | None,
    cuts: list[Cut],
    level: float,
    sem_absolute: float | None,
) -> CutTables:
    """Find whose band at `level` contains each cut, under each of the four methods.

    An examinee whose scores are all equal has a CSEM of 0, and takes `sem_absolute` instead.
    """
    wanted = [ID, "mean_score", "sem_ctt", "theta", "se_theta", "se_personal"]
    people = read_columns(
        scores, [*wanted, "theta_lower", "theta_upper", "g_score", "csem_absolute"]
    )
    per_score = pl.lit(1.0)
    if sums is not None:
        people = people.join(sums.collect(), on=ID, how="left", maintain_order="left")
        per_score = pl.col("ratings_per_score")
    z, person_csem = critical_z(level), pl.col("csem_absolute")
    csem = (
        pl.when(person_csem <= NO_SPREAD)
        .then(pl.lit(sem_absolute, pl.Float64))
        .otherwise(person_csem)
    )

    def band_contains(at: float, error: str) -> pl.Expr:
        gap = at - pl.col("theta")
        end = pl.when(gap > 0).then("theta_upper").otherwise("theta_lower")
        return (gap.abs() <= z * pl.col(error)) | end.is_infinite()

    rows, near = [], []
    for cut in cuts:
        contains = people.select(
            pl.lit(cut.name).alias("cut"),
            ID,
            ctt=(pl.col("mean_score") - cut.rating).abs() <= z * pl.col("sem_ctt"),
            mfrm=band_contains(cut.measure, "se_theta"),
            personal=band_contains(cut.measure, "se_personal"),
            gtheory=(pl.col("g_score") - cut.rating * per_score).abs() <= z * csem,
        )
        places = (cut.rating, cut.measure, cut.measure, cut.g_score)
        rows += [
            {"cut": cut.name, "method": method, "at": at}
            | {"with_band": contains[method].count(), "containing": contains[method].sum()}
            for method, at in zip(METHODS, places, strict=True)
        ]
        near.append(contains.filter(pl.any_horizontal(METHODS)))
    return CutTables(store_rows(rows, CUTS), store_checked(pl.concat(near), NEAR_CUTS))
