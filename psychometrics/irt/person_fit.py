"""How well each examinee's responses fit the model at their theta."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ..arrays import Floats, over_items, ratio
from ..residuals import MeanSquares, mean_square_sums, mean_squares
from .at_theta import AtTheta, evaluate_at_theta
from .curves import deviations
from .items import Items, Population
from .responses import Responses
from .scoring import score, subtest_members, subtest_numbers
from .theta import Method

NO_SPREAD = 1e-9  # a corrected variance this small, beside the others, is rounding error


@dataclass(frozen=True)
class PersonFit(MeanSquares):
    """Fit statistics with one value per examinee, except `item_sums`."""

    lz: Floats  # Drasgow, Levine & Williams (1985); negative for misfit
    lz_star: Floats  # Snijders (2001): lz corrected for an estimated theta
    psem_z: Floats  # Eq. 4 against its expectation, Eq. 2, likewise corrected; positive for misfit
    subtest_chi2: Floats  # score test that one theta serves every subtest
    subtest_p: Floats
    item_sums: Floats  # `mean_square_sums` by item, to be added over chunks of examinees


def person_fit(
    x: ArrayLike | Responses, items: Items, theta: ArrayLike, subtests: ArrayLike | None = None
) -> PersonFit:
    """Compute each examinee's fit statistics at their `theta`; NaN for those without one.

    `x` is persons x items scores (NaN = missing), and `subtests` has a label for each item.
    """
    members = subtest_members(subtest_numbers(subtests, len(items)))
    by_item: dict[int, Floats] = {}

    def statistics(chunk: AtTheta) -> list[Floats]:
        p, log_p, gradient, _ = items.curves(chunk.points)
        deviation = deviations(p)
        squares = np.square(deviation)

        def expected(values: Floats) -> Floats:
            return (p * values).sum(axis=0)

        moments = deviation, expected(squares), expected(np.square(squares))
        sums = mean_square_sums(*moments, chunk.by_person)
        by_item[int(chunk.block.rows[0])] = mean_square_sums(*moments, chunk.by_item)
        _, total_squares, total_variance, *_ = sums
        part_gradient = chunk.by_part(gradient, members)
        information = chunk.by_part(expected(gradient**2), members)
        total_gradient, total_information = over_items(part_gradient), over_items(information)

        def standardised(observed: Floats, values: Floats) -> tuple[Floats, Floats]:
            """A sum of values over responses as a z value: plain, and with Snijders' correction."""
            mean = expected(values)
            excess = observed - chunk.by_person(mean)
            spread = np.maximum(chunk.by_person(expected(np.square(values - mean))), 0)
            covariance = chunk.by_person(expected(values * gradient))
            slope = ratio(covariance, total_information)
            corrected = spread - slope * covariance
            corrected = np.where(corrected > NO_SPREAD * (spread + total_variance), corrected, 0)
            return ratio(excess, np.sqrt(spread)), ratio(
                excess - slope * total_gradient, np.sqrt(corrected)
            )

        df = (information > 0).sum(axis=0) - 1
        chi2 = over_items(np.nan_to_num(ratio(part_gradient**2, information)))
        chi2 = np.where(
            df > 0, np.maximum(chi2 - ratio(total_gradient**2, total_information), 0), np.nan
        )
        return [
            *vars(mean_squares(sums)).values(),
            *standardised(chunk.by_person(log_p), log_p),
            standardised(total_squares, squares)[1],
            chi2,
            scipy.special.chdtrc(np.maximum(df, 1), chi2),
        ]

    results = evaluate_at_theta(
        Responses.of(x), items, np.asarray(theta, dtype=float), statistics, 9
    )
    item_sums = sum((by_item[first] for first in sorted(by_item)), np.zeros((6, len(items))))
    return PersonFit(*results, item_sums=item_sums)


@dataclass(frozen=True)
class FlagCuts:
    """An examinee is flagged when their statistic is below its cut."""

    subtest_p: float
    lz_star: float


def sidak_rate(false_alarm_rate: float, tests: int) -> float:
    """Return the rate per test that gives this rate on any of `tests` (Sidak, 1967)."""
    return false_alarm_rate if tests == 1 else 1 - (1 - false_alarm_rate) ** (1 / tests)


def flag_cuts(
    items: Items,
    subtests: ArrayLike | None,
    population: Population,
    false_alarm_rate: float,
    theta: Method = "wle",
    *,
    tests: int = 1,
) -> FlagCuts:
    """Cuts that flag this share of examinees who fit the model, found by a seeded simulation.

    On tests of ordinary length the chi-square and normal tails are too far off to use. Where each
    examinee takes several `tests`, the share is of those flagged on any of them.
    """
    random, rate = np.random.default_rng(0), sidak_rate(false_alarm_rate, tests)
    size = int(np.clip(200 / rate / np.sqrt(tests), 10_000, 400_000))
    abilities = random.normal(population.mean, population.sd, size)
    draws = [items.draw(part, random) for part in np.array_split(abilities, size // 2000)]
    responses = Responses(np.vstack(draws))
    people = score(responses, items, theta, prior=population)
    fit = person_fit(responses, items, people.theta, subtests)
    cuts = (
        np.quantile(
            np.where((people.extreme == 0) & ~np.isnan(values), values, np.inf),
            rate,
            method="lower",
        )
        for values in (fit.subtest_p, fit.lz_star)
    )
    # Just inside the simulated value, so that everyone who ties with it goes unflagged.
    return FlagCuts(*(float(c - 1e-7 * abs(c)) if np.isfinite(c) else -np.inf for c in cuts))
