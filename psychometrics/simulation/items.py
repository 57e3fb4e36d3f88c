"""Simulated examinees on an item test, some disturbed, with every band and flag."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..irt.items import Items, Population
from ..irt.person_fit import FlagCuts, person_fit
from ..mixture import Taken, calibrated_band, estimate_mixture
from ..mixture.band import CONSISTENT
from ..mixture.grid import SAMPLE
from ..residuals import PersonalErrors
from .coverage import FITS, Trial

CHANCE = 0.2  # of a right answer among five options

USUAL_SHARES = {"chance": 0.05, "rapid_guessing": 0.05, "careless": 0.05}


@dataclass(frozen=True)
class Examinees:
    """Simulated responses, and where each examinee was confused by a subtest's format."""

    scores: Ints  # persons x items
    confused_on: Ints  # the subtest answered at chance, or -1


def verbal_items(count: int, random: np.random.Generator) -> Items:
    """2PL items like those of the paper's Table 1: p-values around .64, from about .35 to .93."""
    difficulty = random.normal(size=count)
    difficulty = (difficulty - difficulty.mean()) / difficulty.std()
    return Items.from_abc(random.lognormal(0.15, 0.25, count), -0.72 + 0.8 * difficulty)


def simulate_examinees(
    items: Items,
    subtests: Ints,
    theta: Floats,
    random: np.random.Generator,
    *,
    format_sd: float = 0.0,
    confused_share: float = 0.0,
) -> Examinees:
    """Simulate responses with a normal format effect (in theta units) on each subtest.

    A confused examinee answers one subtest at chance. `subtests` numbers each item's from 0.
    """
    count = int(subtests.max()) + 1
    confused = random.random(len(theta)) < confused_share
    confused_on = np.where(confused, random.integers(count, size=len(theta)), -1)
    scores = np.empty((len(theta), len(items)), dtype=np.int8)
    for subtest in range(count):
        subtest_items = items.take(subtests == subtest)
        drawn = subtest_items.draw(theta + format_sd * random.normal(size=len(theta)), random)
        lost = confused_on == subtest
        drawn[lost] = random.binomial(
            subtest_items.categories - 1, CHANCE, (lost.sum(), len(subtest_items))
        )
        scores[:, subtests == subtest] = drawn
    return Examinees(scores, confused_on)


@dataclass(frozen=True)
class AnswerSheets:
    """Responses that are about to be disturbed, with a subtest drawn for each examinee."""

    scores: Ints  # persons x items
    top: Ints  # each item's highest score
    chosen: Bools  # persons x items: the items of that subtest
    along: Floats  # how far through its subtest each item is, from 0 to 1
    guess: float
    random: np.random.Generator

    def guess_at(self, where: Bools) -> Ints:
        """Return the scores with guesses in the marked cells."""
        return np.where(where, self.random.binomial(self.top, self.guess, where.shape), self.scores)

    def draw_per_person(self, low: float, high: float) -> Floats:
        """Draw a uniform number for each examinee, persons x 1."""
        return self.random.uniform(low, high, (len(self.scores), 1))

    def draw_cells(self, chance: Floats | float) -> Bools:
        """Mark each response with this probability, persons x items."""
        return self.random.random(self.scores.shape) < chance


def _shifted(sheets: AnswerSheets) -> Ints:
    """From some line to the end of a subtest, each answer stands on the next item's line.

    A right answer stays right if the two keys agree, and a wrong one can land on the key.
    """
    slipped = sheets.chosen & (sheets.along > sheets.draw_per_person(0.1, 0.9))
    same_key = sheets.random.random(len(sheets.top)) < sheets.guess
    right = np.roll(sheets.scores == sheets.top, 1, axis=1)
    lucky = ~right & sheets.draw_cells(sheets.guess / (1 - sheets.guess))
    return np.where(slipped, np.where(same_key, right, lucky) * sheets.top, sheets.scores)


def _fatigue(sheets: AnswerSheets) -> Ints:
    """Lapses grow from none at the start of the test to 30-60% of the answers at its end."""
    through = np.linspace(0, 1, len(sheets.top))
    return sheets.guess_at(sheets.draw_cells(sheets.draw_per_person(0.3, 0.6) * through**2))


DISTURBANCES: dict[str, Callable[[AnswerSheets], Ints]] = {
    "chance": lambda s: s.guess_at(s.chosen),
    "rapid_guessing": lambda s: s.guess_at(s.chosen & (s.along > s.draw_per_person(0.3, 0.7))),
    "careless": lambda s: np.where(s.draw_cells(s.draw_per_person(0.1, 0.2)), 0, s.scores),
    "shifted": _shifted,
    "fatigue": _fatigue,
    "known_in_advance": lambda s: np.where(s.chosen & s.draw_cells(0.9), s.top, s.scores),
}


@dataclass(frozen=True)
class SimulatedCohort:
    """Simulated responses, with each examinee's true theta and disturbance."""

    scores: Ints  # persons x items
    theta: Floats
    kind: np.ndarray  # a key of DISTURBANCES, or "" for an examinee who was not disturbed
    format_sd: float


def simulate_cohort(
    items: Items,
    subtests: Ints,
    theta: Floats,
    random: np.random.Generator,
    *,
    format_sd: float = 0.0,
    shares: Mapping[str, float] | None = None,
    guess: float = CHANCE,
) -> SimulatedCohort:
    """Simulate responses with format effects for all, and one disturbance each for some.

    `shares` maps keys of DISTURBANCES to shares of the examinees. `guess` is the chance that a
    guess earns each point.
    """
    scores = simulate_examinees(items, subtests, theta, random, format_sd=format_sd).scores
    shares, along = shares or {}, np.empty(len(items))
    kind = random.choice([*shares, ""], len(theta), p=[*shares.values(), 1 - sum(shares.values())])
    for subtest, size in enumerate(np.bincount(subtests)):
        along[subtests == subtest] = (np.arange(size) + 0.5) / size
    for name in shares:
        undisturbed = scores[kind == name]
        chosen = subtests == random.integers(subtests.max() + 1, size=(len(undisturbed), 1))
        sheets = AnswerSheets(
            scores=undisturbed,
            top=items.categories - 1,
            chosen=chosen,
            along=along,
            guess=guess,
            random=random,
        )
        scores[kind == name] = DISTURBANCES[name](sheets)
    return SimulatedCohort(scores=scores, theta=theta, kind=kind, format_sd=format_sd)


def item_trial(
    cohort: SimulatedCohort,
    items: Items,
    subtests: Ints,
    people: PersonalErrors,
    population: Population,
    *,
    level: float = 0.95,
    cuts: FlagCuts | None = None,
    sample: int = SAMPLE,
) -> Trial:
    """Compute every band, and with `cuts` every flag, for a simulated cohort.

    `people` are the cohort's scores from `items`. The mixture is estimated from the cohort.
    """
    x = cohort.scores
    mixture = estimate_mixture([Taken(x, items, subtests)], population, sample=sample).mixture
    band = calibrated_band(x, items, people, mixture, subtests, level=level)
    bands = {
        "model": people.band(level, personal=False),
        "personal": people.band(level),
        "calibrated": (band.lower, band.upper),
    }
    flags = {}
    if cuts:
        fit = person_fit(x, items, people.theta, subtests)
        flags["variable_subtests"] = (fit.subtest_p < cuts.subtest_p) & (people.extreme == 0)
        flags["misfit"] = (fit.lz_star < cuts.lz_star) & (people.extreme == 0)
        flags["pattern"] = band.pattern > CONSISTENT
    undisturbed = "format effects" if cohort.format_sd else FITS
    kind = np.where(cohort.kind == "", undisturbed, np.char.replace(cohort.kind, "_", " "))
    return Trial(
        truth=cohort.theta,
        standing=(cohort.theta - population.mean) / population.sd,
        kind=kind,
        bands=bands,
        flags=flags,
    )
