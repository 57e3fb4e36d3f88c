"""The `score` task of a rated assessment."""

import polars as pl

from ...schemas.errors import InputError, Problem
from ..cache.task import cached_task
from ..calibration.ratings import RatingCalibration
from ..tables import read_columns
from ..validation.panel import ID
from ..validation.ratings import Validated


@cached_task("score")
def score_ratings(ratings: Validated, calibration: RatingCalibration) -> pl.LazyFrame:
    """Each examinee's measure as `theta`, with its SE and a status, in the input's order.

    Joint estimation has already measured them. Raises InputError if the fit has no solution.
    """
    if calibration.persons is None:
        holds = (check for check in calibration.checks if check.verdict == "held")
        raise InputError(*(Problem("ratings", hold.finding, hold.remedy or "") for hold in holds))
    return measures_as_thetas(ratings.people, calibration.persons)


def measures_as_thetas(people: pl.LazyFrame, measured: pl.LazyFrame) -> pl.LazyFrame:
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
    found = everyone.join(measured.collect(), on=ID, how="left", maintain_order="left")
    return found.lazy().with_columns(
        pl.col("n_ratings", "n_used", "side").fill_null(0),
        status=status,
        theta="measure",
        se_theta="se_measure",
        extreme=pl.when(is_measured).then(pl.col("side") != 0),
    )
