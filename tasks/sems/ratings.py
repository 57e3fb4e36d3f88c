"""The `sem` task of a rated assessment: each examinee's errors, band and flags."""

from statistics import NormalDist
from typing import Any

import polars as pl

from ...psychometrics.residuals import PersonalErrors
from ...schemas.errors import refusal
from ...schemas.study.load import parse_keywords
from ...schemas.study.ratings import RatingScoring
from ...schemas.study.shared import ScaleSettings
from ...schemas.tables.ratings import CSEMS, SCORES
from ..cache.store import Frame
from ..cache.task import cached_task
from ..scoring.scale import parse_scale
from ..tables import build_frame, lazy_like, list_types, read_columns
from ..validation.panel import ID
from ..validation.ratings import CheckedRatings
from .scores import tabulate_scores


def read_personal_errors(scored: pl.DataFrame) -> PersonalErrors:
    """The SEMs and standard errors in the columns of `score_ratings`."""
    names = ("theta", "se_theta", "side", "sem_irt", "psem_item", "psem_subtest")
    return PersonalErrors(*(scored[name].to_numpy() for name in names))


def flag_signs(false_alarm_rate: float) -> dict[str, pl.Expr]:
    """For each flag, whether an examinee's ratings show its sign."""
    return {
        "variable_subtests": pl.col("subtest_p") < false_alarm_rate,
        "misfit": pl.col("infit_z") > NormalDist().inv_cdf(1 - false_alarm_rate),
    }


@cached_task("sem")
def compute_rating_sems(
    ratings: CheckedRatings,
    thetas: Frame,
    *,
    band: str = "personal",
    level: float = 0.95,
    false_alarm_rate: float = 0.01,
    scale: ScaleSettings | dict[str, Any] | None = None,
    sem_ctt: float | None = None,
    csems: pl.LazyFrame | None = None,
    calibrated: pl.LazyFrame | None = None,
) -> Any:
    """The scores table: each measure with its personal SEM, band and flags.

    `thetas` come from `score_ratings`, and the settings are those of [scoring] and [scale]. A
    study's run adds the classical SEM, the G-theory `csems` and any `calibrated` band.
    """
    settings = {"band": band, "level": level, "false_alarm_rate": false_alarm_rate}
    scoring, results = parse_keywords(RatingScoring, settings), thetas.lazy().collect()
    if scoring.band == "calibrated" and calibrated is None:
        raise refusal("band", "the calibrated band of ratings needs a study", "Use `run_study`.")
    people = ratings.people.collect()
    results = people[[ID]].join(results, on=ID, how="left", maintain_order="left")
    results = results.with_columns(**flag_signs(false_alarm_rate))
    errors = read_personal_errors(results)
    lower, upper = errors.band(scoring.level, personal=scoring.band == "personal")
    personal = {"psem": errors.psem, "se_personal": errors.se_personal}
    results = results.hstack(build_frame(personal | {"theta_lower": lower, "theta_upper": upper}))
    if calibrated is not None:
        results = results.drop("theta_lower", "theta_upper")
        results = results.join(calibrated.collect(), on=ID, how="left", maintain_order="left")

    types = list_types(CSEMS)
    g_columns = (
        read_columns(csems, list(types)) if csems is not None else pl.DataFrame(schema=types)
    )
    rated = pl.col("n_ratings") > 0
    reason = (
        pl.when(~rated)
        .then(pl.lit("no scores"))
        .when(pl.col("g_score").is_null())
        .then(pl.lit("no G study" if csems is None else "no complete sum"))
        .otherwise("csem_reason")
    )
    results = results.join(g_columns, on=ID, how="left", maintain_order="left").with_columns(
        sem_ctt=pl.when(rated).then(pl.lit(sem_ctt, pl.Float64)),
        csem_reason=reason,
    )
    return lazy_like(
        thetas, tabulate_scores(people, results, SCORES, parse_scale(scale), scoring.band)
    )
