"""Simulated examinees on an item test, some of whom do not fit the model."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Ints
from ..irt.items import Items

CHANCE = 0.2  # of a right answer among five options


@dataclass(frozen=True)
class Examinees:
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
    """Each examinee's ability on a subtest differs from theta by a normal format effect.

    A confused examinee answers one subtest at chance. `subtests` numbers each item's from 0.
    """
    count = int(subtests.max()) + 1
    confused = random.random(len(theta)) < confused_share
    confused_on = np.where(confused, random.integers(count, size=len(theta)), -1)
    scores = np.empty((len(theta), len(items)), dtype=np.int8)
    for subtest in range(count):
        own = items.take(subtests == subtest)
        drawn = own.draw(theta + format_sd * random.normal(size=len(theta)), random)
        lost = confused_on == subtest
        drawn[lost] = random.binomial(own.categories - 1, CHANCE, (lost.sum(), len(own)))
        scores[:, subtests == subtest] = drawn
    return Examinees(scores, confused_on)
