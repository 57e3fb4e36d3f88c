"""Cohorts simulated on one form, and scored as the study scores it."""

import numpy as np

from ...psychometrics.arrays import Ints
from ...psychometrics.irt.person_fit import FlagCuts
from ...psychometrics.irt.responses import Responses
from ...psychometrics.irt.scoring import errors_at, subtest_numbers
from ...psychometrics.mixture.fitting import SAMPLE
from ...psychometrics.mixture.items_estimate import FEWEST
from ...psychometrics.simulation.disturbances import simulate_cohort
from ...psychometrics.simulation.item_trial import USUAL_SHARES, item_trial
from ...psychometrics.simulation.items import CHANCE
from ..cache import stage
from ..items.forms import Booklet, Marks
from ..items.scoring.score import Scorer, cuts_for_flags, thetas_of
from .findings import SEED, Audited

FORMAT_SDS = (0.0, 0.3, 0.6)  # in SDs of the population
COMPACT_RESPONSES, COMPACT_EXAMINEES = 260_000, (1000, 4000)
COMPACT_SUBTESTS_TAKEN = 3000  # by the examinees that the mixture is estimated from


def _marks(booklet: Booklet, scores: Ints) -> Marks:
    """For each score, the first option that earns it."""
    marks = np.zeros((max(item.column for item in booklet.items) + 1, len(scores)), dtype=np.int8)
    for item, own in zip(booklet.operational, scores.T, strict=True):
        earns = np.equal.outer(np.arange(item.points + 1), item.option_scores)
        marks[item.column] = earns.argmax(axis=1)[own]
    return marks


def _audited(
    scorer: Scorer,
    format_sd: float | None,
    level: float,
    examinees: int,
    random: np.random.Generator,
    cuts: FlagCuts | None = None,
    sample: int = SAMPLE,
) -> Audited:
    """With no `format_sd`, everyone fits the model."""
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
    estimates = thetas_of(_marks(booklet, cohort.scores), scorer)
    people = errors_at(Responses(cohort.scores), items, subtests, *estimates)
    trial = item_trial(
        cohort, items, subtests, people, prior, level=level, cuts=cuts, sample=sample
    )
    name = "Everyone fits the model" if format_sd is None else "15% are disturbed"
    name += f", with format effects of {format_sd:g} SD" if format_sd else ""
    return Audited.of(trial, name, level, "theta units", booklet.battery, booklet.form)


def audit_form(
    scorer: Scorer, level: float, false_alarm_rate: float, batteries: int, examinees: int, seed: int
) -> list[Audited]:
    """Format effects need subtests. The test's `batteries` share the flags' false alarms."""
    cuts, random = cuts_for_flags(scorer, false_alarm_rate, batteries), np.random.default_rng(seed)
    sds = FORMAT_SDS if len(set(scorer.booklet.subtests)) > 1 else FORMAT_SDS[:1]
    return [_audited(scorer, sd, level, examinees, random, cuts) for sd in (None, *sds)]


@stage("audit")
def compact_item_audit(scorer: Scorer, level: float) -> Audited:
    """One small disturbed cohort, for the technical report."""
    examinees = int(np.clip(COMPACT_RESPONSES // len(scorer.parameters), *COMPACT_EXAMINEES))
    subtests, random = len(set(scorer.booklet.subtests)), np.random.default_rng(SEED)
    sample = int(np.clip(COMPACT_SUBTESTS_TAKEN // subtests, FEWEST, examinees // 4))
    format_sd = FORMAT_SDS[1 if subtests > 1 else 0]
    return _audited(scorer, format_sd, level, examinees, random, sample=sample)
