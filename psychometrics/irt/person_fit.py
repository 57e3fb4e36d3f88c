"""How well each examinee's responses fit the model at their theta."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints, over_items, ratio
from ..residuals import MeanSquares, mean_square_sums, mean_squares
from .curves import deviations
from .items import Items, Population
from .responses import Block, Responses, per_person
from .scoring import score, subtest_numbers, subtest_total
from .theta import Method

NO_SPREAD = 1e-9  # a variance this small, relative to the uncorrected one, is rounding error


@dataclass(frozen=True)
class PersonFit(MeanSquares):
    lz: Floats  # Drasgow, Levine & Williams (1985); negative for misfit
    lz_star: Floats  # Snijders (2001): lz corrected for an estimated theta
    psem_z: Floats  # Eq. 4 against its expectation, Eq. 2, likewise corrected; positive for misfit
    subtest_chi2: Floats  # score test that one theta serves every subtest
    subtest_p: Floats
    item_sums: Floats  # `mean_square_sums` by item, to be added over chunks of examinees


def person_fit(
    x: ArrayLike | Responses, items: Items, theta: ArrayLike, subtests: ArrayLike | None = None
) -> PersonFit:
    responses, at = Responses.of(x), np.asarray(theta, dtype=float)
    parts = subtest_numbers(subtests, len(items))
    by_item: dict[int, tuple[Ints, Floats]] = {}

    def prepare(block: Block) -> Callable[[Ints | slice], list[Floats]]:
        own, by_subtest = items.take(block.items), subtest_total(parts[block.items])
        categories = np.arange(len(items.offsets) + 1, dtype=np.int8)[:, None, None]

        def statistics(rows: Ints | slice) -> list[Floats]:
            persons = block.rows[rows]
            scores = np.ascontiguousarray(block.codes[rows].T)
            p, log_p, gradient, _ = own.curves(at[persons])
            deviation = deviations(p)
            p, chosen = p * (scores >= 0) if len(block.gaps) else p, (scores == categories) * 1.0
            squares, leverage = np.square(deviation), p * gradient
            variance, information = _by_item(p, squares), _by_item(leverage, gradient)
            pull = _by_item(chosen, gradient)
            all_pull, all_information = over_items(pull), over_items(information)

            def standardised(values: Floats, mean: Floats, square: Floats) -> list[Floats]:
                """A sum over responses as a z value: plain, and with Snijders' correction."""
                excess = over_items(_by_item(chosen, values) - mean)
                spread = over_items(square - np.square(mean))
                covariance = over_items(_by_item(leverage, values))
                slope = ratio(covariance, all_information)
                left = spread - slope * covariance
                return [
                    ratio(excess, np.sqrt(np.maximum(spread, 0))),
                    ratio(
                        excess - slope * all_pull,
                        np.sqrt(np.where(left > NO_SPREAD * spread, left, 0)),
                    ),
                ]

            fourth, weighted_log = _by_item(p * squares, squares), p * log_p
            distinct = 1 if persons[0] == persons[-1] else len(persons)
            sums = mean_square_sums(
                _by_item(chosen, deviation),
                variance,
                fourth,
                lambda values: np.append(over_items(values), values[:, :distinct].sum(axis=1)),
            )
            by_item[int(persons[0])] = block.items, sums[:, len(persons) :]
            part_information = by_subtest(information)
            chi2 = over_items(np.nan_to_num(ratio(by_subtest(pull) ** 2, part_information)))
            return [
                *sums[:, : len(persons)],
                *standardised(log_p, weighted_log.sum(axis=0), _by_item(weighted_log, log_p)),
                standardised(squares, variance, fourth)[1],
                np.maximum(chi2 - ratio(all_pull**2, all_information), 0),
                (part_information > 0).sum(axis=0) - 1,
            ]

        return statistics

    blocks = responses.blocks(items.categories)
    results = per_person(blocks, len(responses), prepare, 11, cells=2**16)
    lz, lz_star, psem_z, chi2, df = results[6:]
    chi2 = np.where(df > 0, chi2, np.nan)
    item_sums = np.zeros((6, len(items)))
    for _, (which, sums) in sorted(by_item.items()):
        item_sums[:, which] += sums
    return PersonFit(
        **vars(mean_squares(results[:6])),
        lz=lz,
        lz_star=lz_star,
        psem_z=psem_z,
        subtest_chi2=chi2,
        subtest_p=scipy.special.chdtrc(np.maximum(df, 1), chi2),
        item_sums=item_sums,
    )


def _by_item(weights: Floats, values: Floats) -> Floats:
    """The sum over categories of a product."""
    total = weights[0] * values[0]
    for weight, value in zip(weights[1:], values[1:], strict=True):
        total += weight * value
    return total


@dataclass(frozen=True)
class FlagCuts:
    """An examinee is flagged when their statistic is below its cut."""

    subtest_p: float
    lz_star: float


def flag_cuts(
    items: Items,
    subtests: ArrayLike | None,
    population: Population,
    false_alarm_rate: float,
    theta: Method = "wle",
) -> FlagCuts:
    """Cuts that flag this share of examinees who fit the model, found by a seeded simulation.

    On tests of ordinary length the chi-square and normal tails are too far off to use.
    """
    random = np.random.default_rng(0)
    size = int(np.clip(200 / false_alarm_rate, 10_000, 400_000))
    abilities = random.normal(population.mean, population.sd, size)
    draws = [items.draw(part, random) for part in np.array_split(abilities, size // 2000)]
    responses = Responses(np.vstack(draws))
    people = score(responses, items, theta, prior=population)
    fit = person_fit(responses, items, people.theta, subtests)
    cuts = (
        np.quantile(
            np.where((people.extreme == 0) & ~np.isnan(values), values, np.inf),
            false_alarm_rate,
            method="lower",
        )
        for values in (fit.subtest_p, fit.lz_star)
    )
    # Just inside the simulated value, so that everyone who ties with it goes unflagged.
    return FlagCuts(*(float(c - 1e-7 * abs(c)) if np.isfinite(c) else -np.inf for c in cuts))
