"""Cohorts simulated in a study's own rating design, and scored on its anchors."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ...psychometrics.arrays import Floats
from ...psychometrics.facets import FacetsFit
from ...psychometrics.mixture import Rated, calibrated_rating_band, estimate_rating_mixture
from ...psychometrics.mixture.records import CONSISTENT
from ...psychometrics.residuals import z_of
from ...psychometrics.simulation.coverage import Limits, Trial
from ...psychometrics.simulation.rated_cohort import Unevenness, simulate_rated, universe_scores
from ...schemas.errors import InputError
from ...schemas.study.ratings import AgreementSettings, GStudySettings
from ...schemas.tables.shared import FLAGS
from ..cache import Stored, stage, store
from ..ratings.analysis.agreement import agreement
from ..ratings.calibration import fit_tables
from ..ratings.calibration.calibrate import fit_panel
from ..ratings.calibration.cuts import NO_SPREAD
from ..ratings.inputs.design import Plan, plan_design
from ..ratings.panel import ID, Panel
from ..ratings.scoring.csems import own_errors
from ..ratings.scoring.score import errors_of, score_people
from .findings import SEED, Audited

COHORTS = (Unevenness(), Unevenness(0.5, 0.0, 0.05), Unevenness(0.5, 0.5, 0.05))
MOST_RATINGS, COMPACT_RATINGS, FEWEST_EXAMINEES = 300_000, 10_000, 200


@dataclass(frozen=True)
class Rules:
    """How the study turns ratings into bands."""

    panel: Panel
    options: Stored  # of its calibration
    parts: tuple[str, ...]
    tasks: tuple[str, ...]
    plan: Plan
    gstudy: GStudySettings
    agreement: AgreementSettings
    level: float
    false_alarm_rate: float


def _g_theory(rules: Rules, panel: Panel, people: Stored, z: float) -> dict[str, Limits]:
    """As at the cuts, one whose scores are all equal takes the cohort's SEM in place of 0."""
    if rules.plan.scores is None:
        return {}
    try:
        plan = plan_design.function(
            panel, rules.gstudy.design, rules.gstudy.sum_over, rules.gstudy.fixed, True
        )
    except InputError:
        return {}
    own = plan.persons and own_errors.function(plan, people, rules.gstudy.csem, (), None).components
    if not (own and plan.persons):
        return {}
    found = people.read().join(own.read(), on=ID, how="left").join(plan.persons.read(), on=ID)
    csem = pl.col("csem_absolute")
    half = z * pl.when(csem <= NO_SPREAD).then((csem**2).mean().sqrt()).otherwise(csem)
    lower, upper = found.sort(ID).select(
        ((pl.col("g_score") + sign * half) / pl.col("ratings_per_score")).alias(str(sign))
        for sign in (-1, 1)
    )
    return {"G theory": (lower.to_numpy(), upper.to_numpy())}


def _trial(
    rules: Rules, fit: FacetsFit, examinees: int, uneven: Unevenness, random: np.random.Generator
) -> Trial:
    """Every band is put into rating points, where the truth is the universe score."""
    given, level, step = rules.panel, rules.level, rules.panel.step
    real, points = Rated.of(fit, rules.tasks, given.rater), step * fit.fitted.steps.score
    cohort = simulate_rated(real, examinees, uneven, random)
    ids = pl.int_range(examinees, eager=True).cast(pl.String).str.zfill(7).alias(ID)
    scores = pl.Series("score", points[cohort.step, real.scale[cohort.copied]], pl.Float64)
    ratings = given.ratings.read()[real.row[cohort.copied]]
    ratings = ratings.with_columns(ids.gather(cohort.person), scores)
    panel, people = replace(given, ratings=store(ratings)), store(ids.to_frame())

    own = fit_panel(ratings, panel, fit.as_anchors())
    measured, _ = fit_tables.persons(own, ratings, rules.parts, step)
    scored = score_people.function(people, measured, rules.false_alarm_rate).read()
    errors, rated = errors_of(scored), Rated.of(own, rules.tasks, panel.rater)
    mixture = estimate_rating_mixture(rated, has_tasks=bool(rules.tasks)).mixture
    band = calibrated_rating_band(rated, errors, mixture, level=level)

    def in_points(limits: Limits) -> Limits:
        lower, upper = np.sort(np.array(limits) / real.units, axis=0)
        return universe(lower), universe(upper)

    def universe(location: Floats) -> Floats:
        return universe_scores(real, points, location, uneven)

    z, bands = z_of(level), {}
    if sem := agreement.function(panel, rules.agreement, rules.plan.summed).sem:
        mean = scored["mean_score"].to_numpy()
        bands["classical"] = (mean - z * sem, mean + z * sem)
    bands["Rasch"] = in_points(errors.band(level, personal=False))
    bands |= _g_theory(rules, panel, people, z)
    bands["personal"] = in_points(errors.band(level))
    bands["calibrated"] = in_points((band.lower, band.upper))
    flags = {flag: scored["flags"].str.contains(flag).to_numpy() for flag in FLAGS}
    flags["pattern"] = band.pattern > CONSISTENT
    return Trial(universe(cohort.location), cohort.standing, cohort.kind, bands, flags)


def _name(uneven: Unevenness) -> str:
    sds = {"tasks": uneven.task_sd, "raters": uneven.rater_sd}
    effects = [f"{facet} (SD {sd:g} logits)" for facet, sd in sds.items() if sd]
    name = f"{uneven.erratic:.0%} meet an erratic rater" if uneven.erratic else ""
    if effects:
        name += f", and all vary across {' and '.join(effects)}"
    return name or "Everyone fits the model"


def audit_ratings(
    rules: Rules,
    examinees: int,
    seed: int,
    cohorts: tuple[Unevenness, ...] = COHORTS,
    most_ratings: int = MOST_RATINGS,
) -> list[Audited]:
    """Empty if nobody has a measure. Task effects need tasks, and the others need raters."""
    ratings = rules.panel.ratings.read()
    ratings = ratings.sort(ratings.columns)  # so that the order of the rows changes nothing
    rules = replace(rules, panel=replace(rules.panel, ratings=store(ratings)))
    fit = fit_panel(ratings, rules.panel, rules.options.read_json())
    random = np.random.default_rng(seed)
    if not (measured := int(np.isfinite(fit.persons.measure).sum())):
        return []
    examinees = min(examinees, max(most_ratings * measured // ratings.height, FEWEST_EXAMINEES))
    tasks, raters = bool(rules.tasks), bool(rules.panel.rater)
    possible = dict.fromkeys(
        Unevenness(c.task_sd * tasks, c.rater_sd * raters, c.erratic * raters) for c in cohorts
    )
    return [
        Audited.of(_trial(rules, fit, examinees, c, random), _name(c), rules.level, "rating points")
        for c in possible
    ]


@stage("audit")
def compact_rating_audit(rules: Rules) -> list[Audited]:
    """One small uneven cohort, for the technical report."""
    return audit_ratings(rules, 2000, SEED, COHORTS[-1:], COMPACT_RATINGS)
