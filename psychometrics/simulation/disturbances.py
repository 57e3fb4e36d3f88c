"""Things that go wrong for an examinee. Each turns sound responses into disturbed ones."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..irt.items import Items
from .items import CHANCE, simulate_examinees


@dataclass(frozen=True)
class Sheets:
    """Sound responses, with a subtest drawn for each examinee."""

    scores: Ints  # persons x items
    top: Ints  # each item's highest score
    chosen: Bools  # persons x items: the items of that subtest
    along: Floats  # how far through its subtest each item is, from 0 to 1
    guess: float
    random: np.random.Generator

    def guessing(self, where: Bools) -> Ints:
        return np.where(where, self.random.binomial(self.top, self.guess, where.shape), self.scores)

    def each(self, low: float, high: float) -> Floats:
        return self.random.uniform(low, high, (len(self.scores), 1))

    def sometimes(self, chance: Floats | float) -> Bools:
        return self.random.random(self.scores.shape) < chance


def _shifted(sheets: Sheets) -> Ints:
    """From some line to the end of a subtest, each answer stands on the next item's line.

    A right answer stays right if the two keys agree, and a wrong one can land on the key.
    """
    slipped = sheets.chosen & (sheets.along > sheets.each(0.1, 0.9))
    same_key = sheets.random.random(len(sheets.top)) < sheets.guess
    right = np.roll(sheets.scores == sheets.top, 1, axis=1)
    lucky = ~right & sheets.sometimes(sheets.guess / (1 - sheets.guess))
    return np.where(slipped, np.where(same_key, right, lucky) * sheets.top, sheets.scores)


def _fatigue(sheets: Sheets) -> Ints:
    """Lapses grow from none at the start of the test to 30-60% of the answers at its end."""
    through = np.linspace(0, 1, len(sheets.top))
    return sheets.guessing(sheets.sometimes(sheets.each(0.3, 0.6) * through**2))


DISTURBANCES: dict[str, Callable[[Sheets], Ints]] = {
    "chance": lambda s: s.guessing(s.chosen),
    "rapid_guessing": lambda s: s.guessing(s.chosen & (s.along > s.each(0.3, 0.7))),
    "careless": lambda s: np.where(s.sometimes(s.each(0.1, 0.2)), 0, s.scores),
    "shifted": _shifted,
    "fatigue": _fatigue,
    "known_in_advance": lambda s: np.where(s.chosen & s.sometimes(0.9), s.top, s.scores),
}


@dataclass(frozen=True)
class Cohort:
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
) -> Cohort:
    """Everyone has format effects, and the given shares have one disturbance each."""
    scores = simulate_examinees(items, subtests, theta, random, format_sd=format_sd).scores
    shares, along = shares or {}, np.empty(len(items))
    kind = random.choice([*shares, ""], len(theta), p=[*shares.values(), 1 - sum(shares.values())])
    for subtest, size in enumerate(np.bincount(subtests)):
        along[subtests == subtest] = (np.arange(size) + 0.5) / size
    for name in shares:
        own = scores[kind == name]
        chosen = subtests == random.integers(subtests.max() + 1, size=(len(own), 1))
        sheets = Sheets(own, items.categories - 1, chosen, along, guess, random)
        scores[kind == name] = DISTURBANCES[name](sheets)
    return Cohort(scores, theta, kind, format_sd)
