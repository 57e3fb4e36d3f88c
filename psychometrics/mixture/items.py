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
from ..irt.polynomials import place_knots
from ..irt.quadrature import subdivide
from ..irt.responses import Block, Responses, map_blocks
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
    Grid,
    GridPosterior,
    Parameters,
    hash_words,
    maximise_bhhh,
    quantise_likelihoods,
    sample_evenly,
    to_odds,
    to_share,
)

CARELESS_SHARE = 0.25  # of a careless examinee's answers, which are guesses
CARELESS_GUESS = 0.1  # the chance that such a guess earns each point
ITEMS_PER_STOP, MOST_STOPS = 6, 8  # places in a subtest at which guessing can begin
STEP = 1.0  # standard errors between nodes
NO_INFORMATION = 0.01  # in squared slopes: where the grid ends
CHUNK = 2048  # examinees; fewer make the threads wait on each other, and more overflow the cache
# This share of those who give up on a subtest earn next to nothing, as if they left it blank.
BLANK_SHARE, BLANK_GUESS = 0.15, 0.02


def item_grid(items: Items) -> Grid:
    """Nodes a fixed number of standard errors apart, wherever the test has information."""
    fine = subdivide(place_knots(items, Population()), 8)
    information, slope = items.information(fine), np.median(np.abs(items.slope))
    inside = np.flatnonzero(information >= min(NO_INFORMATION * slope**2, information.max() / 20))
    span = slice(inside[0], inside[-1] + 1)
    fine, rate = fine[span], np.sqrt(information[span] + slope**2 + 1e-6)
    distance = np.append(0, np.cumsum(np.diff(fine) * (rate[1:] + rate[:-1]) / 2))
    steps = np.linspace(0, distance[-1], max(int(distance[-1] / STEP), 24) + 1)
    return Grid(np.interp(steps, distance, fine))


def _jeffreys_prior(grid: Grid, slopes: Floats, p: Floats) -> Floats:
    """Jeffreys' prior, nodes x 1, from each category's probability and its derivative."""
    weights = np.sqrt((slopes**2 / np.maximum(p, 1e-200)).sum(axis=(0, 1)) + 1e-30) * grid.widths
    return (weights / weights.sum())[:, None]


def _round_for_float32_sums(table: Floats) -> Floats:
    """As `round_for_exact_sums`, with a unit that keeps any sum of its terms within 24 bits."""
    table = np.maximum(table, -60)
    bits = 24 - np.ceil(np.log2(3 * np.abs(table).max(axis=0).sum(axis=0).max() + 1))
    return (np.rint(table * 2**bits) / 2**bits).astype(np.float32)


@dataclass(frozen=True)
class Evidence:
    """What examinees' responses to one subtest say, whatever the mixture.

    A stop is a place from which the rest of the subtest may be guessed. The first is its start.
    `curves` are quantised likelihoods: of all the answers, of all the answers if careless, and of
    the answers before each later stop.
    """

    curves: Floats  # (1 + stops) x nodes x persons
    peaks: Floats  # the log of each curve's maximum
    tails: Floats  # (points won, points lost, log binomial coefficient) x stops x persons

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
        """Tabulate the terms for items in the order of presentation, with subtests from 0."""
        grid = item_grid(items)
        curves = items.curves(grid.nodes)
        won = np.arange(len(curves.p))[:, None] + np.zeros(len(items))
        lost = np.maximum(items.categories - 1 - won, 0)
        ways = scipy.special.binom(won + lost, won)
        guess = (ways * CARELESS_GUESS**won * (1 - CARELESS_GUESS) ** lost)[..., None]
        careless = (1 - CARELESS_SHARE) * curves.p + CARELESS_SHARE * guess
        slopes = curves.p * curves.gradient
        priors = [_jeffreys_prior(grid, slopes, p) for p in (curves.p, careless)]
        members: list[Ints] = [np.flatnonzero(subtests == n) for n in range(subtests.max() + 1)]
        tables = []
        for subtest_items in members:
            later = min(max(round(len(subtest_items) / ITEMS_PER_STOP), 1), MOST_STOPS)
            stops = np.arange(later + 1) * len(subtest_items) / (later + 1)
            guessed = np.arange(len(subtest_items))[:, None] >= stops
            log_p = curves.log_p[:, subtest_items]
            before = [log_p * ~guessed[:, [stop]] for stop in range(1, later + 1)]
            tails = [
                values[:, subtest_items, None] * guessed for values in (won, lost, np.log(ways))
            ]
            rows = np.concatenate(
                [log_p, np.log(careless[:, subtest_items]), *before, *tails], axis=2
            )
            tables.append(_round_for_float32_sums(rows))
        return cls(
            grid=grid, prior=priors[0], careless_prior=priors[1], members=members, tables=tables
        )


class EvidenceReader:
    """Called with rows of one block, it returns their `Evidence` for each subtest."""

    def __init__(self, tables: ResponseTerms, block: Block) -> None:
        self.nodes = len(tables.grid.nodes)
        self.parts: list[tuple[Ints, Floats]] = []
        for subtest_items, table in zip(tables.members, tables.tables, strict=True):
            places = np.flatnonzero(np.isin(block.items, subtest_items))
            design, weights = block.codes[:, :0], np.zeros((1, table.shape[2]))
            if len(places):
                local = np.searchsorted(subtest_items, block.items[places])
                part = Block(
                    rows=block.rows,
                    items=local,
                    codes=block.codes[:, places],
                    categories=block.categories[places],
                )
                design, weights = part.design, np.vstack(part.linear(table))
            self.parts.append((design, np.ascontiguousarray(weights.T, np.float32)))

    def __call__(self, rows: Ints | slice) -> list[Evidence]:
        evidence = []
        for design, weights in self.parts:
            selected = design[rows]
            with_base = np.ones((weights.shape[1], len(selected)), np.float32)
            with_base[1:] = selected.T
            sums = weights @ with_base
            stops = (len(sums) - self.nodes) // (self.nodes + 3)
            curves, peaks = quantise_likelihoods(
                sums[: -3 * stops].reshape(stops + 1, self.nodes, -1)
            )
            tails = sums[-3 * stops :].reshape(3, stops, -1).astype(float)
            evidence.append(Evidence(curves, peaks, tails))
        return evidence


@dataclass(frozen=True)
class SubtestLikelihood:
    """One subtest's likelihood (nodes x persons), split by what happened and weighted."""

    usual: Floats
    chance: Floats  # the same at every node
    rapid_guessing: Floats
    uneven: Floats
    total: Floats


@dataclass(frozen=True)
class PatternLikelihood:
    """The likelihood of all the responses, nodes x persons.

    It is exp(log_scale) x (attentive + careless).
    """

    subtests: list[SubtestLikelihood]
    attentive: Floats
    careless: Floats
    log_scale: Floats


class MixtureLikelihood:
    """Called with each subtest's `Evidence`, it returns the likelihood under one mixture."""

    def __init__(self, grid: Grid, mixture: ItemMixture) -> None:
        self.mixture = mixture
        self.narrow = grid.kernel(mixture.subtest_sd) / PEAK
        self.wide = grid.kernel(mixture.uneven_sd) / PEAK

    def _states(self, evidence: Evidence) -> tuple[SubtestLikelihood, Floats]:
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
        return SubtestLikelihood(
            usual=usual, chance=weights[2], rapid_guessing=rapid, uneven=uneven, total=total
        ), log_scale

    def __call__(self, evidence: Sequence[Evidence]) -> PatternLikelihood:
        subtests, share = [], self.mixture.careless
        attentive, careless = (np.ones(np.shape(evidence[0].curves)[1:]) for _ in range(2))
        scales = np.log([[1 - share], [max(share, TINY)]]) + np.zeros_like(evidence[0].peaks[0])
        for subtest in evidence:
            states, log_scale = self._states(subtest)
            subtests.append(states)
            attentive *= states.total
            careless *= self.narrow @ subtest.curves[1].astype(float)
            scales += [log_scale, subtest.peaks[1]]
        log_scale = scales.max(axis=0)
        attentive *= np.exp(np.maximum(scales[0] - log_scale, -200))
        careless *= np.exp(np.maximum(scales[1] - log_scale, -200))
        attentive += TINY
        return PatternLikelihood(
            subtests=subtests, attentive=attentive, careless=careless, log_scale=log_scale
        )


def _most_probable_pattern(
    subtests: list[SubtestLikelihood], attentive: Floats, careless: Floats
) -> Floats:
    """Return 3 x persons: the most probable pattern, its subtest and its probability.

    `attentive` and `careless` are the two parts of the unnormalised posterior, nodes x persons.
    """
    undisturbed = attentive.copy()
    for states in subtests:
        undisturbed *= states.usual
        undisturbed /= states.total
    masses = [over_items(undisturbed), over_items(careless)]
    total = over_items(attentive) + masses[1]
    result = np.array(np.broadcast_arrays(CONSISTENT, NONE, masses[0] / total))
    # Other patterns matter only where "consistent" has half or less. Examinee 0 is always
    # included, as NumPy sums one column in another order than several, changing the last digit.
    doubtful = np.append(0, np.flatnonzero(result[2] <= 0.5))
    if len(doubtful) == 1:
        return result
    masses, attentive = [mass[doubtful] for mass in masses], attentive[:, doubtful]
    for states in subtests:
        others = attentive / states.total[:, doubtful]
        kinds = states.chance, states.rapid_guessing, states.uneven
        masses += [over_items(others * kind[..., doubtful]) for kind in kinds]
    best = np.argmax(masses, axis=0)
    patterns = np.array([CONSISTENT, CARELESS, *[CHANCE, RAPID_GUESSING, UNEVEN] * len(subtests)])
    parts = np.append([NONE, NONE], np.repeat(np.arange(len(subtests)), 3))
    result[:, doubtful] = patterns[best], parts[best], np.max(masses, axis=0) / total[doubtful]
    return result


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
    """Compute the equal-tailed posterior interval of theta under `mixture` and Jeffreys' prior.

    `x` is persons x items scores in the order of presentation, and missing responses say nothing.
    `people` are the reported scores, which the band is widened to hold. The band and `cuts` are in
    theta units. No examinee's result depends on who else is scored, down to the last digit.
    """
    responses = Responses.of(x)
    tables = ResponseTerms.of(items, subtest_numbers(subtests, len(items)))
    likelihood_of = MixtureLikelihood(tables.grid, mixture)

    def prepare(block: Block) -> Callable[[Ints | slice], list[Floats]]:
        read = EvidenceReader(tables, block)

        def summarise(rows: Ints | slice) -> list[Floats]:
            likelihood = likelihood_of(read(rows))
            attentive = likelihood.attentive * tables.prior
            careless = likelihood.careless * tables.careless_prior
            posterior = GridPosterior(tables.grid, attentive + careless)
            return [
                *posterior.interval(level),
                *_most_probable_pattern(likelihood.subtests, attentive, careless),
                *map(posterior.above, cuts),
            ]

        return summarise

    blocks = responses.blocks(items.categories)
    summaries = map_blocks(blocks, len(responses), prepare, 5 + len(cuts), CHUNK * len(items))
    return CalibratedBand.around(people, summaries)


FEWEST = 200  # examinees that an estimate needs
ON_A_SUBTEST = ("uneven", "chance", "rapid_guessing")  # at most one of them at a time
PRIOR_CASES = {"variance": 0.2, "careless": 0.1, "guess": 10.0, "mean": 0.0, "sd": 1.0}
PRIOR_CASES |= dict.fromkeys(ON_A_SUBTEST, 0.5)
ACROSS_SUBTESTS = ("subtest_sd", "uneven")


@dataclass(frozen=True)
class Taken:
    """One form: persons x items responses, in the order of presentation."""

    x: ArrayLike | Responses
    items: Items
    subtests: ArrayLike | None = None


def _sample_rows(codes: Ints, size: int) -> Ints:
    """Choose up to `size` rows by a hash of their responses, so that their order cannot matter."""
    keys = np.zeros(len(codes), dtype=np.uint64)
    for rows in slices(*codes.shape, cells=2**20):
        words = np.zeros((len(codes[rows]), -(-codes.shape[1] // 8) * 8), dtype=np.int8)
        words[:, : codes.shape[1]] = codes[rows]
        for word in words.view(np.uint64).T:
            keys[rows] = hash_words(keys[rows] + word + np.uint64(1))
    return codes[sample_evenly(keys, size)]


def _sample_forms(forms: Sequence[Taken], size: int) -> list[Ints]:
    """Sample those who answered something, from each form in proportion to its examinees."""
    everyone = [Responses.of(form.x).codes for form in forms]
    answered = [c if c.min(initial=0) >= 0 else c[c.max(axis=1) >= 0] for c in everyone]
    total = max(sum(map(len, answered)), 1)
    return [_sample_rows(codes, -(-size * len(codes) // total)) for codes in answered]


def _to_mixture(values: Parameters, default: ItemMixture) -> ItemMixture:
    kinds = {name: values[name] for name in ON_A_SUBTEST}
    return replace(
        default,
        subtest_sd=float(np.sqrt(values["variance"])),
        **{name: odds / (1 + sum(kinds.values())) for name, odds in kinds.items()},
        **{name: to_share(values[name]) for name in ("careless", "guess")},
    )


def _fit_mixture(
    forms: list[tuple[ResponseTerms, list[list[Evidence]]]],
    default: ItemMixture,
    population: Population,
    fixed: Sequence[str],
) -> ItemMixture:
    """Maximise the marginal posterior of the mixture's parameters.

    Theta is taken to be normal here, with a mean and SD that are estimated too but not returned.
    """

    @lru_cache(maxsize=8)
    def likelihoods(mixture: ItemMixture) -> list[tuple[int, Floats, Floats]]:
        by_form = [MixtureLikelihood(tables.grid, mixture) for tables, _ in forms]

        def mixed(job: tuple[int, list[Evidence]]) -> tuple[int, Floats, Floats]:
            likelihood = by_form[job[0]](job[1])
            return job[0], likelihood.attentive + likelihood.careless, likelihood.log_scale

        jobs = [(form, chunk) for form, (_, chunks) in enumerate(forms) for chunk in chunks]
        return list(threaded(mixed, jobs))

    def log_likelihoods(values: Parameters) -> Floats:
        mean = population.mean + population.sd * np.log(values["mean"])
        priors = [tables.grid.normal(mean, values["sd"]) for tables, _ in forms]
        return np.concatenate(
            [
                np.log(over_items(curves * priors[form]) + TINY) + log_scale
                for form, curves, log_scale in likelihoods(_to_mixture(values, default))
            ]
        )

    start = {"mean": 1.0, "sd": population.sd, "variance": default.subtest_sd**2}
    start |= {name: to_odds(getattr(default, name)) for name in ("careless", "guess")}
    for name in ON_A_SUBTEST:
        start[name] = getattr(default, name) / (1 - default.disturbed)
    return _to_mixture(maximise_bhhh(log_likelihoods, start, PRIOR_CASES, fixed), default)


def estimate_mixture(
    forms: Sequence[Taken], population: Population | None = None, *, sample: int = SAMPLE
) -> Estimate[ItemMixture]:
    """Estimate the mixture by marginal maximum likelihood with weak priors, the items fixed.

    It uses up to `sample` examinees, whose choice does not depend on the order of the rows.
    `population` is the bank's: its SD sets the unit of the defaults.
    """
    population, usual = population or Population(), ItemMixture()
    default = replace(
        usual,
        subtest_sd=usual.subtest_sd * population.sd,
        uneven_sd=usual.uneven_sd * population.sd,
    )
    numbers = [subtest_numbers(form.subtests, len(form.items)) for form in forms]
    samples, notes, at_default = _sample_forms(forms, sample), [], ()
    examinees, with_two_subtests = sum(map(len, samples)), 0
    for codes, subtests in zip(samples, numbers, strict=True):
        taken = [(codes[:, subtests == number] >= 0).any(axis=1) for number in np.unique(subtests)]
        with_two_subtests += int((np.sum(taken, axis=0) > 1).sum())
    if not any(subtests.any() for subtests in numbers):
        default, at_default = replace(default, subtest_sd=0.0, uneven=0.0), ACROSS_SUBTESTS
        notes.append("With no subtests to compare, it allows for no variation between subtests.")
    elif with_two_subtests < FEWEST <= examinees:
        at_default = ACROSS_SUBTESTS
        notes.append(
            f"Fewer than {FEWEST} examinees took two subtests, so variation between subtests "
            "has its default."
        )
    if examinees < FEWEST:
        return Estimate.of_too_few(default, FEWEST, notes)
    evidence = []
    for form, subtests, codes in zip(forms, numbers, samples, strict=True):
        if len(codes):
            tables, chunks = ResponseTerms.of(form.items, subtests), []
            for block in Responses(codes).blocks(form.items.categories):
                chunks += map(
                    EvidenceReader(tables, block), slices(len(block.rows), 1, cells=CHUNK)
                )
            evidence.append((tables, chunks))
    mixture = _fit_mixture(
        evidence, default, population, ("variance", "uneven") if at_default else ()
    )
    return Estimate(
        mixture=mixture,
        examinees=examinees,
        defaults=(*at_default, "uneven_sd"),
        notes=tuple(notes),
    )
