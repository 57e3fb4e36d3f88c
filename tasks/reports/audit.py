"""The audit: cohorts simulated on a study's own test, and scored as the study scores them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ...psychometrics.arrays import Floats, Ints
from ...psychometrics.facets import FacetsFit
from ...psychometrics.irt.person_fit import FlagCuts
from ...psychometrics.irt.responses import Responses
from ...psychometrics.irt.scoring import compute_sems_at, subtest_numbers
from ...psychometrics.mixture import Rated, calibrated_rating_band, estimate_rating_mixture
from ...psychometrics.mixture.band import CONSISTENT
from ...psychometrics.mixture.grid import SAMPLE
from ...psychometrics.mixture.items import FEWEST
from ...psychometrics.residuals import critical_z
from ...psychometrics.simulation.coverage import FITS, Coverage, FlagRate, Limits, Trial
from ...psychometrics.simulation.items import CHANCE, USUAL_SHARES, item_trial, simulate_cohort
from ...psychometrics.simulation.ratings import Unevenness, simulate_rated, universe_scores
from ...schemas.errors import InputError
from ...schemas.study.ratings import AgreementSettings, GStudySettings
from ...schemas.tables.shared import FLAGS
from ..cache.store import StoredFile, store
from ..cache.task import cached_task
from ..calibration.ratings import fit_panel, tabulate_persons
from ..scoring.ratings import NO_SPREAD, list_measures
from ..scoring.theta import Scorer, estimate_thetas
from ..sems.agreement import measure_agreement
from ..sems.gstudy import compute_csems
from ..sems.items import find_flag_cuts
from ..sems.ratings import flag_signs, read_personal_errors
from ..sems.scores import join_flags
from ..validation.forms import Booklet, Marks
from ..validation.g_design import GDesign, plan_design
from ..validation.panel import ID, RatingPanel

AUDIT_FORMAT_VERSION = 1
SEED = 1

FORMAT_SDS = (0.0, 0.3, 0.6)  # in SDs of the population
# The COMPACT sizes are for the brief audit in the technical report.
COMPACT_RESPONSES, COMPACT_EXAMINEES = 260_000, (1000, 4000)
COMPACT_SUBTESTS_TAKEN = 3000  # by the examinees that the mixture is estimated from

COHORTS = (Unevenness(), Unevenness(0.5, 0.0, 0.05), Unevenness(0.5, 0.5, 0.05))
MOST_RATINGS, COMPACT_RATINGS, FEWEST_EXAMINEES = 300_000, 10_000, 200


@dataclass(frozen=True)
class AuditedCohort:
    """The bands' coverage and the flags' rates in one simulated cohort on one form."""

    battery: str | None
    form: str | None
    cohort: str
    examinees: int
    level: float
    units: str  # of widths and interval scores
    coverage: list[Coverage]
    flags: list[FlagRate]

    @classmethod
    def of(
        cls,
        trial: Trial,
        cohort: str,
        level: float,
        units: str,
        battery: str | None = None,
        form: str | None = None,
    ) -> "AuditedCohort":
        """Summarise a `trial` whose bands have the nominal `level`. `cohort` is its name."""
        return cls(
            battery=battery,
            form=form,
            cohort=cohort,
            examinees=len(trial.truth),
            level=level,
            units=units,
            coverage=trial.coverage(level),
            flags=trial.flag_rates(),
        )

    @property
    def title(self) -> str:
        """The cohort's name, after its battery and form if it has them."""
        battery = f"Battery {self.battery}. " if self.battery else ""
        form = f"Form {self.form}. " if self.form else ""
        return battery + form + self.cohort

    @property
    def bands(self) -> list[str]:
        """The names of the bands that were compared."""
        return list(dict.fromkeys(row.band for row in self.coverage))

    def groups(self) -> dict[str, dict[str, Coverage]]:
        """Coverage by group, then by band. A kind that is the whole cohort is left out."""
        groups: dict[str, dict[str, Coverage]] = {}
        for row in self.coverage:
            if row.by != "kind" or row.n < self.coverage[0].n:
                name = f"{row.group} ability" if row.by == "ability" else row.group
                groups.setdefault(name, {})[row.band] = row
        return groups


@dataclass(frozen=True)
class Audit:
    """Every cohort that was simulated for a study."""

    cohorts: list[AuditedCohort]
    holds: tuple[str, ...] = ()  # why there is no calibration to simulate from


def format_audit(found: AuditedCohort) -> Iterator[str]:
    """Yield one cohort's coverage and flag rates as lines for the terminal."""
    yield f"{found.title} ({found.examinees:,} simulated examinees)"
    yield f"  Coverage of {100 * found.level:g}% bands; width and interval score in {found.units}"
    rows = [["", "n", *found.bands]]
    for group, by_band in found.groups().items():
        cells = [_format_coverage(by_band[band]) if band in by_band else "" for band in found.bands]
        rows.append([group, f"{max(row.n for row in by_band.values()):,}", *cells])
    yield from _align_columns(rows)
    if found.flags:
        flags = list(dict.fromkeys(rate.flag for rate in found.flags))
        by_kind: dict[str, list[str]] = {}
        for rate in found.flags:
            name = f"{rate.kind} (false alarms)" if rate.kind == FITS else rate.kind
            by_kind.setdefault(name, []).append(f"{rate.rate:.1%}")
        yield ""
        yield from _align_columns(
            [["Flagged", *flags], *([kind, *rates] for kind, rates in by_kind.items())]
        )


def _format_coverage(row: Coverage) -> str:
    return f"{row.coverage:.1%} {row.width:5.2f} {row.interval_score:5.2f}"


def _align_columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        shown = (cell.rjust(width) for cell, width in zip(cells, widths, strict=True))
        yield "   ".join([f"  {name:<{first}}", *shown])


def _mark_options(booklet: Booklet, scores: Ints) -> Marks:
    """Turn simulated item scores into answers: for each, the first option that earns it."""
    marks = np.zeros((max(item.column for item in booklet.items) + 1, len(scores)), dtype=np.int8)
    for item, item_scores in zip(booklet.operational, scores.T, strict=True):
        earns = np.equal.outer(np.arange(item.points + 1), item.option_scores)
        marks[item.column] = earns.argmax(axis=1)[item_scores]
    return marks


def _audit_item_cohort(
    scorer: Scorer,
    format_sd: float | None,
    level: float,
    examinees: int,
    random: np.random.Generator,
    cuts: FlagCuts | None = None,
    sample: int = SAMPLE,
) -> AuditedCohort:
    """Simulate and score one cohort on a form. With no `format_sd`, everyone fits the model."""
    items, prior, booklet = scorer.items, scorer.prior, scorer.booklet
    subtests = subtest_numbers(booklet.subtests, len(items))
    cohort = simulate_cohort(
        items,
        subtests,
        random.normal(prior.mean, prior.sd, examinees),
        random,
        format_sd=(format_sd or 0) * prior.sd,
        shares=None if format_sd is None else USUAL_SHARES,
        guess=float(items.floor[items.floor > 0].mean()) if items.floor.any() else CHANCE,
    )
    estimates = estimate_thetas(_mark_options(booklet, cohort.scores), scorer)
    people = compute_sems_at(Responses(cohort.scores), items, subtests, *estimates)
    trial = item_trial(
        cohort, items, subtests, people, prior, level=level, cuts=cuts, sample=sample
    )
    name = "Everyone fits the model" if format_sd is None else "15% are disturbed"
    name += f", with format effects of {format_sd:g} SD" if format_sd else ""
    return AuditedCohort.of(trial, name, level, "theta units", booklet.battery, booklet.form)


def audit_form(
    scorer: Scorer, level: float, false_alarm_rate: float, batteries: int, examinees: int, seed: int
) -> list[AuditedCohort]:
    """Audit one form on a cohort that fits the model, and on disturbed ones.

    Format effects are simulated only if there are subtests. `false_alarm_rate` is shared among the
    test's number of `batteries`.
    """
    cuts, random = find_flag_cuts(scorer, false_alarm_rate, batteries), np.random.default_rng(seed)
    sds = FORMAT_SDS if len(set(scorer.booklet.subtests)) > 1 else FORMAT_SDS[:1]
    return [_audit_item_cohort(scorer, sd, level, examinees, random, cuts) for sd in (None, *sds)]


@cached_task("audit")
def audit_items_briefly(scorer: Scorer, level: float) -> AuditedCohort:
    """Audit one form on one small disturbed cohort, for the technical report."""
    examinees = int(np.clip(COMPACT_RESPONSES // len(scorer.parameters), *COMPACT_EXAMINEES))
    subtests, random = len(set(scorer.booklet.subtests)), np.random.default_rng(SEED)
    sample = int(np.clip(COMPACT_SUBTESTS_TAKEN // subtests, FEWEST, examinees // 4))
    format_sd = FORMAT_SDS[1 if subtests > 1 else 0]
    return _audit_item_cohort(scorer, format_sd, level, examinees, random, sample=sample)


@dataclass(frozen=True)
class AuditRules:
    """How the study turns ratings into bands."""

    panel: RatingPanel
    options: StoredFile  # of its calibration
    parts: tuple[str, ...]
    tasks: tuple[str, ...]
    plan: GDesign
    gstudy: GStudySettings
    agreement: AgreementSettings
    level: float
    false_alarm_rate: float


def _compute_g_theory_band(
    rules: AuditRules, panel: RatingPanel, people: pl.LazyFrame, z: float
) -> dict[str, Limits]:
    """The G-theory band in rating points, by its name; empty if the design gives none.

    As at the cuts, an examinee whose scores are all equal takes the cohort's SEM in place of 0.
    """
    if rules.plan.scores is None:
        return {}
    try:
        plan = plan_design(
            panel, rules.gstudy.design, rules.gstudy.sum_over, rules.gstudy.fixed, True
        )
    except InputError:
        return {}
    if plan.persons is None:
        return {}
    if (csems := compute_csems(plan, people, rules.gstudy.csem, (), None).components) is None:
        return {}
    persons = (
        people.collect()
        .join(csems.collect(), on=ID, how="left")
        .join(plan.persons.collect(), on=ID)
    )
    csem = pl.col("csem_absolute")
    half = z * pl.when(csem <= NO_SPREAD).then((csem**2).mean().sqrt()).otherwise(csem)
    lower, upper = persons.sort(ID).select(
        ((pl.col("g_score") + sign * half) / pl.col("ratings_per_score")).alias(str(sign))
        for sign in (-1, 1)
    )
    return {"G theory": (lower.to_numpy(), upper.to_numpy())}


def _run_rating_trial(
    rules: AuditRules,
    fit: FacetsFit,
    examinees: int,
    uneven: Unevenness,
    random: np.random.Generator,
) -> Trial:
    """Simulate one cohort and compute each band, in rating points around the universe score."""
    real_panel, level, step = rules.panel, rules.level, rules.panel.step
    real, points = Rated.of(fit, rules.tasks, real_panel.rater), step * fit.fitted.steps.score
    cohort = simulate_rated(real, examinees, uneven, random)
    ids = pl.int_range(examinees, eager=True).cast(pl.String).str.zfill(7).alias(ID)
    scores = pl.Series("score", points[cohort.step, real.scale[cohort.copied]], pl.Float64)
    ratings = real_panel.ratings.collect()[real.row[cohort.copied]]
    ratings = ratings.with_columns(ids.gather(cohort.person), scores)
    panel, people = replace(real_panel, ratings=store(ratings)), store(ids.to_frame())

    simulated_fit = fit_panel(ratings, panel, fit.as_anchors())
    measured, _ = tabulate_persons(simulated_fit, ratings, rules.parts, step)
    scored = list_measures(people, measured).with_columns(**flag_signs(rules.false_alarm_rate))
    scored = scored.with_columns(join_flags()).collect()
    errors, rated = read_personal_errors(scored), Rated.of(simulated_fit, rules.tasks, panel.rater)
    mixture = estimate_rating_mixture(rated, has_tasks=bool(rules.tasks)).mixture
    band = calibrated_rating_band(rated, errors, mixture, level=level)

    def to_points(limits: Limits) -> Limits:
        lower, upper = np.sort(np.array(limits) / real.units, axis=0)
        return to_universe_score(lower), to_universe_score(upper)

    def to_universe_score(location: Floats) -> Floats:
        return universe_scores(real, points, location, uneven)

    z, bands = critical_z(level), {}
    if sem := measure_agreement(panel, rules.agreement, rules.plan.summed).sem:
        mean = scored["mean_score"].to_numpy()
        bands["classical"] = (mean - z * sem, mean + z * sem)
    bands["Rasch"] = to_points(errors.band(level, personal=False))
    bands |= _compute_g_theory_band(rules, panel, people, z)
    bands["personal"] = to_points(errors.band(level))
    bands["calibrated"] = to_points((band.lower, band.upper))
    flags = {flag: scored["flags"].str.contains(flag).to_numpy() for flag in FLAGS}
    flags["pattern"] = band.pattern > CONSISTENT
    return Trial(to_universe_score(cohort.location), cohort.standing, cohort.kind, bands, flags)


def _name_cohort(uneven: Unevenness) -> str:
    sds = {"tasks": uneven.task_sd, "raters": uneven.rater_sd}
    effects = [f"{facet} (SD {sd:g} logits)" for facet, sd in sds.items() if sd]
    name = f"{uneven.erratic:.0%} meet an erratic rater" if uneven.erratic else ""
    if effects:
        name += f", and all vary across {' and '.join(effects)}"
    return name or "Everyone fits the model"


def audit_ratings(
    rules: AuditRules,
    examinees: int,
    seed: int,
    cohorts: tuple[Unevenness, ...] = COHORTS,
    most_ratings: int = MOST_RATINGS,
) -> list[AuditedCohort]:
    """Audit the bands on each of `cohorts`, simulated from the fit. Empty if nobody is measured.

    Task effects are simulated only if there are tasks, and the others only if there are raters.
    """
    ratings = rules.panel.ratings.collect()
    ratings = ratings.sort(ratings.columns)  # so that the order of the rows changes nothing
    rules = replace(rules, panel=replace(rules.panel, ratings=store(ratings)))
    fit = fit_panel(ratings, rules.panel, rules.options.read_json())
    random = np.random.default_rng(seed)
    if not (measured := int(np.isfinite(fit.persons.measure).sum())):
        return []
    examinees = min(examinees, max(most_ratings * measured // ratings.height, FEWEST_EXAMINEES))
    tasks, raters = bool(rules.tasks), bool(rules.panel.rater)
    possible = dict.fromkeys(
        Unevenness(cohort.task_sd * tasks, cohort.rater_sd * raters, cohort.erratic * raters)
        for cohort in cohorts
    )
    return [
        AuditedCohort.of(
            _run_rating_trial(rules, fit, examinees, cohort, random),
            _name_cohort(cohort),
            rules.level,
            "rating points",
        )
        for cohort in possible
    ]


@cached_task("audit")
def audit_ratings_briefly(rules: AuditRules) -> list[AuditedCohort]:
    """Audit the bands on one small uneven cohort, for the technical report."""
    return audit_ratings(rules, 2000, SEED, COHORTS[-1:], COMPACT_RATINGS)
