"""How well each examinee's responses fit the model at their theta."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints, over_items, ratio
from ..parallel import slices, threaded
from ..residuals import MeanSquares, mean_square_sums, mean_square_terms, mean_squares
from .at_theta import AtTheta
from .curves import deviations
from .items import Items, Population
from .responses import Responses
from .scoring import score, subtest_numbers
from .theta import Method

CHUNK_CELLS = 2**19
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
    responses.check_fit(items.categories)
    parts = subtest_numbers(subtests, len(items))
    columns = np.argsort(parts, kind="stable")
    own, parts = items.take(columns), parts[columns]

    def of_chunk(rows: Ints) -> tuple[Floats, Floats]:
        codes = responses.codes.take(rows, axis=0).take(columns, axis=1)
        return _statistics(AtTheta(codes, at[rows], own, parts), own)

    # In order of theta, so that a chunk needs the curves at few points.
    order = np.argsort(at)
    order = order[np.isfinite(at[order])]
    chunks = [order[run] for run in slices(len(order), len(items), cells=CHUNK_CELLS)]
    results, item_sums = np.full((len(at), 11), np.nan), np.zeros((6, len(items)))
    for rows, (by_person, by_item) in zip(chunks, threaded(of_chunk, chunks), strict=True):
        results[rows] = by_person.T
        item_sums[:, columns] += by_item
    *sums, lz, lz_star, psem_z, chi2, df = np.ascontiguousarray(results.T)
    chi2 = np.where(df > 0, chi2, np.nan)
    return PersonFit(
        **vars(mean_squares(sums)),
        lz=lz,
        lz_star=lz_star,
        psem_z=psem_z,
        subtest_chi2=chi2,
        subtest_p=scipy.special.chdtrc(np.maximum(df, 1), chi2),
        item_sums=item_sums,
    )


def _statistics(chunk: AtTheta, items: Items) -> tuple[Floats, Floats]:
    """`mean_square_sums`, lz, lz*, psem_z, chi-square and its df by person; the sums by item."""
    p, log_p, gradient, _ = items.curves(chunk.points)
    deviation = deviations(p)
    squares = np.square(deviation)

    def expected(values: Floats) -> Floats:
        return (p * values).sum(axis=0)

    pull, information = chunk.by_part(gradient, expected(gradient**2))
    all_pull, all_information = over_items(pull), over_items(information)

    def standardised(observed: Floats, values: Floats) -> tuple[Floats, Floats]:
        """A sum of values over responses as a z value: plain, and with Snijders' correction."""
        each = expected(values)
        mean, spread, covariance = chunk.by_person(
            each, expected(np.square(values - each)), expected(values * gradient)
        )
        slope = ratio(covariance, all_information)
        left = spread - slope * covariance
        left[left <= NO_SPREAD * spread] = 0
        return (
            ratio(observed - mean, np.sqrt(np.maximum(spread, 0))),
            ratio(observed - mean - slope * all_pull, np.sqrt(np.maximum(left, 0))),
        )

    moments = deviation, expected(squares), expected(np.square(squares))
    *sums, loglik = chunk.by_person(*mean_square_terms(*moments), log_p)
    chi2 = over_items(np.nan_to_num(ratio(pull**2, information)))
    by_person = [
        *sums,
        *standardised(loglik, log_p),
        standardised(sums[1], squares)[1],
        np.maximum(chi2 - ratio(all_pull**2, all_information), 0),
        (information > 0).sum(axis=0) - 1,
    ]
    return np.stack(by_person), mean_square_sums(*moments, chunk.by_item)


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
