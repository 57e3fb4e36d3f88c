"""An item test's mixture, by marginal maximum likelihood with the items held fixed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints, over_items
from ..irt.items import Items, Population
from ..irt.responses import Responses
from ..irt.scoring import subtest_numbers
from ..parallel import slices, threaded
from .fitting import SAMPLE, Values, evenly, likeliest, odds, scrambled, share_of
from .grid import TINY
from .items import Mixer
from .items_evidence import CHUNK, Evidence, Reader, Tables
from .records import Estimate, ItemMixture

FEWEST = 200  # examinees that an estimate needs
ON_A_SUBTEST = ("uneven", "chance", "rapid_guessing")  # at most one of them at a time
FIRMNESS = {"variance": 0.2, "careless": 0.1, "guess": 10.0, "mean": 0.0, "sd": 1.0}
FIRMNESS |= dict.fromkeys(ON_A_SUBTEST, 0.5)
ACROSS_SUBTESTS = ("subtest_sd", "uneven")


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
    forms: list[tuple[Tables, list[list[Evidence]]]],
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
            tables, chunks = Tables.of(form.items, own), []
            for block in Responses(codes).blocks(form.items.categories):
                chunks += map(Reader(tables, block), slices(len(block.rows), 1, cells=CHUNK))
            read.append((tables, chunks))
    mixture = _fitted(read, default, population, ("variance", "uneven") if left else ())
    return Estimate(mixture, examinees, (*left, "uneven_sd"), tuple(notes))
