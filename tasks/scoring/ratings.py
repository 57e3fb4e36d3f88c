"""One row for each examinee: the measure, then its errors and band."""

from statistics import NormalDist

import polars as pl

from ...psychometrics.residuals import PersonalErrors
from ...schemas.study.ratings import RatingScoring
from ...schemas.study.shared import ScaleSettings
from ...schemas.tables.ratings import CSEMS, SCORES
from ...schemas.tables.shared import FLAGS
from ..cache import Stored, stage, store
from ..tables import frame_of, types_of
from ..validation.panel import ID
from .scale import scores_table


@stage("score")
def score_people(people: Stored, measured: Stored, false_alarm_rate: float) -> Stored:
    """Everyone in the input's order, each with a status."""
    found = people.read([ID]).join(measured.read(), on=ID, how="left", maintain_order="left")
    status = (
        pl.when(pl.col("measure").is_not_null())
        .then(pl.lit("scored"))
        .when(pl.col("n_ratings").is_null())
        .then(pl.lit("not_rated"))
        .otherwise(pl.lit("not_measurable"))
    )
    signs = (
        pl.col("subtest_p") < false_alarm_rate,
        pl.col("infit_z") > NormalDist().inv_cdf(1 - false_alarm_rate),
    )
    raised = [pl.when(sign).then(pl.lit(flag)) for flag, sign in zip(FLAGS, signs, strict=True)]
    return store(
        found.with_columns(
            pl.col("n_ratings", "n_used", "side").fill_null(0),
            status=status,
            theta="measure",
            se_theta="se_measure",
            extreme=pl.when(pl.col("measure").is_not_null()).then(pl.col("side") != 0),
            flags=pl.concat_str(raised, separator=";", ignore_nulls=True),
        )
    )


def errors_of(scored: pl.DataFrame) -> PersonalErrors:
    names = ("theta", "se_theta", "side", "sem_irt", "psem_item", "psem_subtest")
    return PersonalErrors(*(scored[name].to_numpy() for name in names))


@stage("sem")
def with_errors(
    people: Stored,
    scored: Stored,
    sem_ctt: float | None,
    csems: Stored | None,
    scoring: RatingScoring,
    scale: ScaleSettings | None,
    calibrated: Stored | None = None,
) -> Stored:
    found = scored.read()
    errors = errors_of(found)
    lower, upper = errors.band(scoring.level, personal=scoring.band == "personal")
    band = {"psem": errors.psem, "se_personal": errors.se_personal}
    found = found.hstack(frame_of(band | {"theta_lower": lower, "theta_upper": upper}))
    if calibrated:
        found = found.drop("theta_lower", "theta_upper")
        found = found.join(calibrated.read(), on=ID, how="left", maintain_order="left")

    types = types_of(CSEMS)
    own = csems.read(list(types)) if csems else pl.DataFrame(schema=types)
    rated = pl.col("n_ratings") > 0
    reason = (
        pl.when(~rated)
        .then(pl.lit("no scores"))
        .when(pl.col("g_score").is_null())
        .then(pl.lit("no complete sum" if csems else "no G study"))
        .otherwise("csem_reason")
    )
    found = found.join(own, on=ID, how="left", maintain_order="left").with_columns(
        sem_ctt=pl.when(rated).then(pl.lit(sem_ctt, pl.Float64)),
        csem_reason=reason,
    )
    return store(scores_table(people.read(), found, SCORES, scale, scoring.band))
