"""The calibrated band of an item test."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints, over_items
from ..irt.items import Items
from ..irt.responses import Block, Responses, per_person
from ..irt.scoring import subtest_numbers
from ..residuals import PersonalErrors
from .grid import FLOOR, PEAK, TINY, Distribution, Grid
from .items_evidence import CHUNK, Evidence, Reader, Tables
from .records import (
    CARELESS,
    CHANCE,
    CONSISTENT,
    NONE,
    RAPID_GUESSING,
    UNEVEN,
    CalibratedBand,
    ItemMixture,
    Reported,
)

BLANK_SHARE, BLANK_GUESS = 0.15, 0.02  # some who give up earn next to nothing


@dataclass(frozen=True)
class States:
    """One subtest's likelihood (nodes x persons), split by what happened and weighted."""

    usual: Floats
    chance: Floats  # the same at every node
    rapid_guessing: Floats
    uneven: Floats
    total: Floats


@dataclass(frozen=True)
class Likelihood:
    """Of all of an examinee's responses: exp(log_scale) * (attentive + careless)."""

    subtests: list[States]
    attentive: Floats
    careless: Floats
    log_scale: Floats


class Mixer:
    """Weighs the evidence by one mixture."""

    def __init__(self, grid: Grid, mixture: ItemMixture) -> None:
        self.mixture = mixture
        self.narrow = grid.kernel(mixture.subtest_sd) / PEAK
        self.wide = grid.kernel(mixture.uneven_sd) / PEAK

    def _states(self, evidence: Evidence) -> tuple[States, Floats]:
        mixture, (curves, peaks) = self.mixture, (evidence.curves, evidence.peaks)
        guessed = np.logaddexp(
            evidence.guessed(mixture.guess) + np.log(1 - BLANK_SHARE),
            evidence.guessed(BLANK_GUESS) + np.log(BLANK_SHARE),
        )
        guessed[1:] += peaks[2:] - np.log(len(guessed) - 1)
        shares = [1 - mixture.disturbed, mixture.uneven, mixture.chance]
        shares += [mixture.rapid_guessing] * (len(guessed) - 1)
        logs = np.vstack([peaks[0], peaks[0], guessed]) + np.log(np.maximum(shares, TINY))[:, None]
        # Nothing can have happened on a subtest that was not taken.
        untaken = evidence.tails[0, 0] + evidence.tails[1, 0] == 0
        logs[0, untaken], logs[1:, untaken] = 0, np.log(TINY)
        log_scale = logs.max(axis=0)
        weights = np.exp(np.maximum(logs - log_scale, -40))
        any_stop = over_items(weights[3:])
        by_stop = (weights[3:] / any_stop).astype(np.float32)
        cut_short = np.rint(over_items(curves[2:] * by_stop[:, None]))
        answers = curves[0].astype(float)
        usual, uneven = self.narrow @ answers, self.wide @ answers
        rapid = self.narrow @ cut_short.astype(float)
        usual *= weights[0]
        uneven *= weights[1]
        rapid *= any_stop
        total = usual + uneven
        total += rapid
        total += weights[2] + FLOOR
        return States(usual, weights[2], rapid, uneven, total), log_scale

    def __call__(self, evidence: Sequence[Evidence]) -> Likelihood:
        subtests, share = [], self.mixture.careless
        attentive, careless = (np.ones(np.shape(evidence[0].curves)[1:]) for _ in range(2))
        scales = np.log([[1 - share], [max(share, TINY)]]) + np.zeros_like(evidence[0].peaks[0])
        for own in evidence:
            states, log_scale = self._states(own)
            subtests.append(states)
            attentive *= states.total
            careless *= self.narrow @ own.curves[1].astype(float)
            scales += [log_scale, own.peaks[1]]
        log_scale = scales.max(axis=0)
        attentive *= np.exp(np.maximum(scales[0] - log_scale, -200))
        careless *= np.exp(np.maximum(scales[1] - log_scale, -200))
        attentive += TINY
        return Likelihood(subtests, attentive, careless, log_scale)


def _likeliest_pattern(subtests: list[States], attentive: Floats, careless: Floats) -> Floats:
    """Pattern, subtest and probability, from the two parts of the posterior."""
    undisturbed = attentive.copy()
    for states in subtests:
        undisturbed *= states.usual
        undisturbed /= states.total
    masses = [over_items(undisturbed), over_items(careless)]
    total = over_items(attentive) + masses[1]
    found = np.array(np.broadcast_arrays(CONSISTENT, NONE, masses[0] / total))
    # No other pattern can beat one that has half. The extra column keeps any from being alone.
    doubtful = np.append(0, np.flatnonzero(found[2] <= 0.5))
    if len(doubtful) == 1:
        return found
    masses, attentive = [mass[doubtful] for mass in masses], attentive[:, doubtful]
    for states in subtests:
        others = attentive / states.total[:, doubtful]
        kinds = states.chance, states.rapid_guessing, states.uneven
        masses += [over_items(others * kind[..., doubtful]) for kind in kinds]
    best = np.argmax(masses, axis=0)
    patterns = np.array([CONSISTENT, CARELESS, *[CHANCE, RAPID_GUESSING, UNEVEN] * len(subtests)])
    parts = np.append([NONE, NONE], np.repeat(np.arange(len(subtests)), 3))
    found[:, doubtful] = patterns[best], parts[best], np.max(masses, axis=0) / total[doubtful]
    return found


def calibrated_band(
    x: ArrayLike | Responses,
    items: Items,
    people: PersonalErrors | Reported,
    mixture: ItemMixture,
    subtests: ArrayLike | None = None,
    *,
    level: float = 0.95,
    cuts: Sequence[float] = (),
) -> CalibratedBand:
    """The equal-tailed posterior interval of theta under `mixture` and Jeffreys' prior.

    Columns are in the order of presentation, and missing responses say nothing. `people` are the
    reported scores, which the band is widened to hold. No examinee's result depends on who else
    is scored, down to the last digit.
    """
    responses, tables = Responses.of(x), Tables.of(items, subtest_numbers(subtests, len(items)))
    mixer = Mixer(tables.grid, mixture)

    def prepare(block: Block) -> Callable[[Ints | slice], list[Floats]]:
        read = Reader(tables, block)

        def summarise(rows: Ints | slice) -> list[Floats]:
            found = mixer(read(rows))
            attentive = found.attentive * tables.prior
            careless = found.careless * tables.careless_prior
            posterior = Distribution(tables.grid, attentive + careless)
            return [
                *posterior.interval(level),
                *_likeliest_pattern(found.subtests, attentive, careless),
                *map(posterior.above, cuts),
            ]

        return summarise

    blocks = responses.blocks(items.categories)
    found = per_person(blocks, len(responses), prepare, 5 + len(cuts), CHUNK * len(items))
    return CalibratedBand.around(people, found)
