"""The calibrated band of an item test, and the estimation of its mixture."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints, over_items, slices, threaded
from ..irt.items import Items, Population
from ..irt.polynomials import knots
from ..irt.quadrature import finer
from ..irt.responses import Block, Responses, per_person
from ..irt.scoring import subtest_numbers
from ..residuals import PersonalErrors
from .band import (
    CARELESS,
    CHANCE,
    CONSISTENT,
    NONE,
    RAPID_GUESSING,
    UNEVEN,
    CalibratedBand,
    Estimate,
    ItemMixture,
    Reported,
)
from .grid import (
    FLOOR,
    PEAK,
    SAMPLE,
    TINY,
    Distribution,
    Grid,
    Values,
    evenly,
    likeliest,
    odds,
    scrambled,
    share_of,
    whole,
)

CARELESS_SHARE = 0.25  # of a careless examinee's answers, which are guesses
CARELESS_GUESS = 0.1  # and mostly wrong
ITEMS_PER_STOP, MOST_STOPS = 6, 8  # places in a subtest at which guessing can begin
STEP = 1.0  # standard errors between nodes
NO_INFORMATION = 0.01  # in squared slopes: where the grid ends
CHUNK = 2048  # examinees; fewer make the threads wait on each other, and more overflow the cache

BLANK_SHARE, BLANK_GUESS = 0.15, 0.02  # some who give up earn next to nothing

FEWEST = 200  # examinees that an estimate needs
ON_A_SUBTEST = ("uneven", "chance", "rapid_guessing")  # at most one of them at a time
FIRMNESS = {"variance": 0.2, "careless": 0.1, "guess": 10.0, "mean": 0.0, "sd": 1.0}
ACROSS_SUBTESTS = ("subtest_sd", "uneven")


def item_grid(items: Items) -> Grid:
    """Nodes a fixed number of standard errors apart, wherever the test has information."""
    fine = finer(knots(items, Population()), 8)
    information, slope = items.information(fine), np.median(np.abs(items.slope))
    inside = np.flatnonzero(information >= min(NO_INFORMATION * slope**2, information.max() / 20))
    span = slice(inside[0], inside[-1] + 1)
    fine, rate = fine[span], np.sqrt(information[span] + slope**2 + 1e-6)
    distance = np.append(0, np.cumsum(np.diff(fine) * (rate[1:] + rate[:-1]) / 2))
    steps = np.linspace(0, distance[-1], max(int(distance[-1] / STEP), 24) + 1)
    return Grid(np.interp(steps, distance, fine))


def _jeffreys(grid: Grid, slopes: Floats, p: Floats) -> Floats:
    """The root of the information, from each category's probability and its derivative."""
    weights = np.sqrt((slopes**2 / np.maximum(p, 1e-200)).sum(axis=(0, 1)) + 1e-30) * grid.widths
    return (weights / weights.sum())[:, None]


def _summable_in_float32(table: Floats) -> Floats:
    """As `responses.summable`, with a unit that keeps any sum of its terms within 24 bits."""
    table = np.maximum(table, -60)
    bits = 24 - np.ceil(np.log2(3 * np.abs(table).max(axis=0).sum(axis=0).max() + 1))
    return (np.rint(table * 2**bits) / 2**bits).astype(np.float32)


@dataclass(frozen=True)
class Evidence:
    """One subtest. A stop is a place from which the rest is guessed; the first is its start."""

    curves: Floats  # (all answers, careless, the answers before each later stop) x nodes x persons
    peaks: Floats  # their logs
    tails: Floats  # (points won, points lost, log of ways) x stops x persons

    def guessed(self, chance: float) -> Floats:
        """The log-likelihood of guessing from each stop on: a binomial for each item."""
        won, lost, ways = self.tails
        return won * np.log(chance) + lost * np.log1p(-chance) + ways


@dataclass(frozen=True)
class ResponseTerms:
    """What each response adds to `Evidence`: categories x items x its rows, for each subtest."""

    grid: Grid
    prior: Floats  # nodes x 1
    careless_prior: Floats
    members: list[Ints]
    tables: list[Floats]

    @classmethod
    def of(cls, items: Items, subtests: Ints) -> Self:
        """Items are in the order in which they were presented."""
        grid = item_grid(items)
        curves = items.curves(grid.nodes)
        won = np.arange(len(curves.p))[:, None] + np.zeros(len(items))
        lost = np.maximum(items.categories - 1 - won, 0)
        ways = scipy.special.binom(won + lost, won)
        guess = (ways * CARELESS_GUESS**won * (1 - CARELESS_GUESS) ** lost)[..., None]
        careless = (1 - CARELESS_SHARE) * curves.p + CARELESS_SHARE * guess
        slopes = curves.p * curves.gradient
        priors = [_jeffreys(grid, slopes, p) for p in (curves.p, careless)]
        members: list[Ints] = [np.flatnonzero(subtests == n) for n in range(subtests.max() + 1)]
        tables = []
        for own in members:
            later = min(max(round(len(own) / ITEMS_PER_STOP), 1), MOST_STOPS)
            stops = np.arange(later + 1) * len(own) / (later + 1)
            guessed = np.arange(len(own))[:, None] >= stops
            log_p = curves.log_p[:, own]
            before = [log_p * ~guessed[:, [stop]] for stop in range(1, later + 1)]
            tails = [values[:, own, None] * guessed for values in (won, lost, np.log(ways))]
            rows = np.concatenate([log_p, np.log(careless[:, own]), *before, *tails], axis=2)
            tables.append(_summable_in_float32(rows))
        return cls(grid, priors[0], priors[1], members, tables)


class Reader:
    """Gives the evidence of some of a block's examinees."""

    def __init__(self, tables: ResponseTerms, block: Block) -> None:
        self.nodes = len(tables.grid.nodes)
        self.parts: list[tuple[Ints, Floats]] = []
        for own, table in zip(tables.members, tables.tables, strict=True):
            places = np.flatnonzero(np.isin(block.items, own))
            design, weights = block.codes[:, :0], np.zeros((1, table.shape[2]))
            if len(places):
                local = np.searchsorted(own, block.items[places])
                part = Block(block.rows, local, block.codes[:, places], block.categories[places])
                design, weights = part.design, np.vstack(part.linear(table))
            self.parts.append((design, np.ascontiguousarray(weights.T, np.float32)))

    def __call__(self, rows: Ints | slice) -> list[Evidence]:
        found = []
        for design, weights in self.parts:
            own = design[rows]
            with_base = np.ones((weights.shape[1], len(own)), np.float32)
            with_base[1:] = own.T
            sums = weights @ with_base
            stops = (len(sums) - self.nodes) // (self.nodes + 3)
            curves, peaks = whole(sums[: -3 * stops].reshape(stops + 1, self.nodes, -1))
            tails = sums[-3 * stops :].reshape(3, stops, -1).astype(float)
            found.append(Evidence(curves, peaks, tails))
        return found


@dataclass(frozen=True)
class States:
    """One subtest's likelihood (nodes x persons), split by what happened and weighted."""

    usual: Floats
    chance: Floats  # the same at every node
    rapid_guessing: Floats
    uneven: Floats
    total: Floats


@dataclass(frozen=True)
class PatternLikelihood:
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

    def __call__(self, evidence: Sequence[Evidence]) -> PatternLikelihood:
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
        return PatternLikelihood(subtests, attentive, careless, log_scale)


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
    responses, tables = (
        Responses.of(x),
        ResponseTerms.of(items, subtest_numbers(subtests, len(items))),
    )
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


FIRMNESS |= dict.fromkeys(ON_A_SUBTEST, 0.5)


@dataclass(frozen=True)
class Taken:
    """One form: persons x items responses, in the order of presentation."""

    x: ArrayLike | Responses
    items: Items
    subtests: ArrayLike | None = None


def _sample(codes: Ints, size: int) -> Ints:
    keys = np.zeros(len(codes), dtype=np.uint64)
    for rows in slices(*codes.shape, cells=2**20):
        words = np.zeros((len(codes[rows]), -(-codes.shape[1] // 8) * 8), dtype=np.int8)
        words[:, : codes.shape[1]] = codes[rows]
        for word in words.view(np.uint64).T:
            keys[rows] = scrambled(keys[rows] + word + np.uint64(1))
    return codes[evenly(keys, size)]


def _samples(forms: Sequence[Taken], size: int) -> list[Ints]:
    """Of those who answered something, from each form in proportion to its examinees."""
    everyone = [Responses.of(form.x).codes for form in forms]
    answered = [c if c.min(initial=0) >= 0 else c[c.max(axis=1) >= 0] for c in everyone]
    total = max(sum(map(len, answered)), 1)
    return [_sample(codes, -(-size * len(codes) // total)) for codes in answered]


def _mixture(values: Values, default: ItemMixture) -> ItemMixture:
    kinds = {name: values[name] for name in ON_A_SUBTEST}
    return replace(
        default,
        subtest_sd=float(np.sqrt(values["variance"])),
        **{name: own / (1 + sum(kinds.values())) for name, own in kinds.items()},
        **{name: share_of(values[name]) for name in ("careless", "guess")},
    )


def _fitted(
    forms: list[tuple[ResponseTerms, list[list[Evidence]]]],
    default: ItemMixture,
    population: Population,
    fixed: Sequence[str],
) -> ItemMixture:
    """Theta is taken to be normal here, with its own mean and SD; the band does not use them."""

    @lru_cache(maxsize=8)
    def likelihoods(mixture: ItemMixture) -> list[tuple[int, Floats, Floats]]:
        mixers = [Mixer(tables.grid, mixture) for tables, _ in forms]

        def mixed(job: tuple[int, list[Evidence]]) -> tuple[int, Floats, Floats]:
            found = mixers[job[0]](job[1])
            return job[0], found.attentive + found.careless, found.log_scale

        jobs = [(form, chunk) for form, (_, chunks) in enumerate(forms) for chunk in chunks]
        return list(threaded(mixed, jobs))

    def log_likelihoods(values: Values) -> Floats:
        mean = population.mean + population.sd * np.log(values["mean"])
        priors = [tables.grid.normal(mean, values["sd"]) for tables, _ in forms]
        return np.concatenate(
            [
                np.log(over_items(curves * priors[form]) + TINY) + log_scale
                for form, curves, log_scale in likelihoods(_mixture(values, default))
            ]
        )

    start = {"mean": 1.0, "sd": population.sd, "variance": default.subtest_sd**2}
    start |= {name: odds(getattr(default, name)) for name in ("careless", "guess")}
    for name in ON_A_SUBTEST:
        start[name] = getattr(default, name) / (1 - default.disturbed)
    return _mixture(likeliest(log_likelihoods, start, FIRMNESS, fixed), default)


def estimate_mixture(
    forms: Sequence[Taken], population: Population | None = None, *, sample: int = SAMPLE
) -> Estimate[ItemMixture]:
    """From up to `sample` examinees, whose choice does not depend on the order of the rows.

    `population` is the bank's: its SD sets the unit of the defaults.
    """
    population, usual = population or Population(), ItemMixture()
    default = replace(
        usual,
        subtest_sd=usual.subtest_sd * population.sd,
        uneven_sd=usual.uneven_sd * population.sd,
    )
    numbers = [subtest_numbers(form.subtests, len(form.items)) for form in forms]
    samples, notes, left = _samples(forms, sample), [], ()
    examinees, across = sum(map(len, samples)), 0
    for codes, own in zip(samples, numbers, strict=True):
        taken = [(codes[:, own == number] >= 0).any(axis=1) for number in np.unique(own)]
        across += int((np.sum(taken, axis=0) > 1).sum())
    if not any(own.any() for own in numbers):
        default, left = replace(default, subtest_sd=0.0, uneven=0.0), ACROSS_SUBTESTS
        notes.append("With no subtests to compare, it allows for no variation between subtests.")
    elif across < FEWEST <= examinees:
        left = ACROSS_SUBTESTS
        notes.append(
            f"Fewer than {FEWEST} examinees took two subtests, so variation between subtests "
            "has its default."
        )
    if examinees < FEWEST:
        return Estimate.of_too_few(default, FEWEST, notes)
    read = []
    for form, own, codes in zip(forms, numbers, samples, strict=True):
        if len(codes):
            tables, chunks = ResponseTerms.of(form.items, own), []
            for block in Responses(codes).blocks(form.items.categories):
                chunks += map(Reader(tables, block), slices(len(block.rows), 1, cells=CHUNK))
            read.append((tables, chunks))
    mixture = _fitted(read, default, population, ("variance", "uneven") if left else ())
    return Estimate(mixture, examinees, (*left, "uneven_sd"), tuple(notes))
