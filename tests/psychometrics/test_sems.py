"""Lohman & Al-Mahrazi's figures and identities, the personal band, and person fit."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scoreband.psychometrics import (
    Items,
    Population,
    classical_sems,
    flag_cuts,
    marginal_reliability,
    person_fit,
    score,
)
from scoreband.psychometrics.irt.responses import Responses
from scoreband.psychometrics.irt.scoring import compute_sems_at
from scoreband.psychometrics.residuals import mean_squares

SUBTESTS = np.repeat([0, 1, 2], [20, 20, 25])


def cohort(persons, lengths=(20, 20, 25), c=0.0, seed=1):
    random = np.random.default_rng(seed)
    n = sum(lengths)
    items = Items.from_abc(random.lognormal(0.1, 0.25, n), random.normal(-0.6, 0.8, n), c)
    theta = random.normal(size=persons)
    return items.draw(theta, random), items, theta, np.repeat(range(len(lengths)), lengths)


def test_personal_sems_by_hand():
    """Four equal items, half right: theta is 0 and every p is a half (Eqs. 2, 4 and 6)."""
    items = Items.from_abc(np.ones(4), np.zeros(4))
    people = score([[1, 1, 0, 0], [1, 0, 1, 0]], items, "ml", ["a", "a", "b", "b"])
    assert_allclose([people.sem_irt, people.psem_item, people.se_theta], 1, atol=1e-7)
    assert_allclose(people.psem_subtest, [2**0.5, 0], atol=1e-7)
    assert_allclose(people.psem_mean, [(1 + 2**0.5) / 2, 0.5], atol=1e-7)
    assert_allclose(people.band(0.95)[1], [1.959964 * 2**0.5, 1.959964], atol=1e-6)


def test_one_subtest_gives_no_subtest_psem():
    people = score(
        [[1, 0, 1], [1, 0, np.nan]], Items.from_abc([1] * 3, [0] * 3), subtests=[0, 0, 1]
    )
    assert np.isnan(people.psem_subtest).tolist() == [False, True]
    assert people.psem[1] == people.psem_item[1]


def test_table_2s_extremes():
    """Lord's largest SEM on 65 items, and Jarjoura's at a perfect score given Table 1's spread."""
    pattern = np.linspace(-1, 1, 65)
    means = 0.6363 + pattern * np.sqrt(1.6268 / (pattern**2).sum())
    sems = classical_sems([np.arange(65) < 32, np.ones(65)], item_means=means)
    assert sems.sem_lord[0] == pytest.approx(4.031, abs=0.0005)
    assert sems.sem_jarjoura[1] == pytest.approx(1.275, abs=0.0005)
    assert np.isnan(sems.sem_lord_adjusted[1])


def test_subtest_spread_of_table_1():
    means = np.array([0.6382, 0.6736, 0.6050])[SUBTESTS]
    sems = classical_sems([np.ones(65)], SUBTESTS, item_means=means)
    assert sems.sem_rel_mod_thorndike[0] ** 2 == pytest.approx(1.1703, abs=0.0037)


def test_mean_variances_differ_by_the_spread_of_difficulties():
    x = cohort(2000)[0]
    sems, centred = classical_sems(x, SUBTESTS), x.mean(axis=0) - x.mean()
    assert np.mean(sems.sem_lord**2 - sems.sem_jarjoura**2) == pytest.approx((centred**2).sum())
    assert np.mean(sems.sem_mod_thorndike**2 - sems.sem_rel_mod_thorndike**2) == pytest.approx(
        (np.bincount(SUBTESTS, centred) ** 2).sum()
    )
    equal = classical_sems(x[:, :40], SUBTESTS[:40])
    assert_allclose(equal.sem_thorndike, equal.sem_mod_thorndike, atol=1e-12)


def test_equation_10_is_equation_2():
    x, items, *_ = cohort(50)
    people = score(x, items)
    p = items.probabilities(people.theta)[1]
    lord = 65 * p.mean(axis=0) * (1 - p.mean(axis=0))
    assert_allclose(people.sem_irt**2, lord - ((p - p.mean(axis=0)) ** 2).sum(axis=0))


def test_standardised_statistics_have_mean_0_and_variance_1_over_all_patterns():
    b = [[-1, np.nan], [0, np.nan], [1.2, np.nan], [-0.5, 1], [0, 0.8]]
    items = Items.from_abc([1, 1.5, 0.7, 1.1, 1.3], b, [0, 0.2, 0, 0, 0], graded=[0, 0, 0, 0, 1])
    x = np.array(list(itertools.product(*map(range, items.categories))))
    chance = items.probabilities(np.array([0.4]))[x, np.arange(5), 0].prod(axis=1)
    fit = person_fit(x, items, np.full(len(x), 0.4))
    for z in (fit.lz, fit.lz_star, fit.psem_z):
        assert_allclose([chance @ z, chance @ z**2], [0, 1], atol=1e-10)


def test_the_personal_band_covers_where_the_model_band_fails():
    x, items, theta, _ = cohort(8000)
    x[4000:, 20:40] = np.random.default_rng(2).random((4000, 20)) < 0.2
    people = score(x, items, subtests=SUBTESTS)
    model, personal = (
        ((lower <= theta) & (theta <= upper)).reshape(2, -1).mean(axis=1)
        for lower, upper in (people.band(personal=False), people.band())
    )
    assert 0.94 < model[0] <= personal[0] < 0.975
    assert model[1] < 0.45
    assert personal[1] > 0.75


@pytest.mark.parametrize(
    ("lengths", "c", "rate"),
    [
        ((20, 20, 25), 0, 0.01),
        ((20, 20, 25), 0.2, 0.05),
        ((4, 7, 14), 0, 0.05),
        ((6,) * 10, 0, 0.01),
    ],
)
def test_flags_keep_their_false_alarm_rate(lengths, c, rate):
    x, items, _, subtests = cohort(40_000, lengths, c)
    people = score(x, items)
    fit, cuts = (
        person_fit(x, items, people.theta, subtests),
        flag_cuts(items, subtests, Population(), rate),
    )
    for flagged in (fit.subtest_p < cuts.subtest_p, fit.lz_star < cuts.lz_star):
        assert (flagged & (people.extreme == 0)).mean() == pytest.approx(rate, rel=0.25)


def test_marginal_reliability_is_near_the_squared_correlation_with_true_theta():
    x, items, theta, _ = cohort(20_000)
    observed = np.corrcoef(score(x, items, "eap").theta, theta)[0, 1] ** 2
    assert marginal_reliability(items, Population()) == pytest.approx(observed, abs=0.005)


@pytest.mark.parametrize("missing", [0, 0.3])
def test_sums_at_theta_keep_their_digits_in_the_tails_and_beside_a_very_steep_item(missing):
    """Against the logistic curve itself. A miss on the steep item has a z squared near 1e30."""
    random = np.random.default_rng(5)
    a, b = np.append(random.lognormal(0, 0.4, 19), 9), np.append(random.normal(size=19), -6)
    theta = np.append(random.normal(0, 1.5, 500), [-25, -12, 12, 25])
    logit = a * (theta[:, None] - b)
    x = (random.logistic(size=logit.shape) < logit) * 1.0
    x[:50, -1] = 0
    x[random.random(x.shape) < missing] = np.nan
    residual = x * expit(-logit) - (1 - x) * expit(logit)
    variance = expit(logit) * expit(-logit) + 0 * x

    items = Items.from_abc(a, b)
    people = compute_sems_at(
        Responses.of(x), items, np.zeros(20, dtype=int), theta, theta, 0 * theta
    )
    assert_allclose(people.sem_irt**2, np.nansum(variance, axis=1), rtol=1e-9)
    assert_allclose(people.psem_item**2, np.nansum(residual**2, axis=1), rtol=1e-9, atol=1e-13)
    squares = (residual**2 / variance)[:500]
    assert_allclose(person_fit(x, items, theta).outfit[:500], np.nanmean(squares, 1), rtol=1e-9)
    by_item = mean_squares(person_fit(x[50:500], items, theta[50:500]).item_sums)
    assert_allclose(by_item.outfit, np.nanmean(squares[50:], axis=0), rtol=1e-9)


@pytest.mark.parametrize("length", [1, 20])
def test_on_identical_items_the_raw_score_leaves_no_misfit_to_measure(length):
    x = np.arange(length) < np.arange(200)[:, None] % (length + 1)
    items = Items.from_abc(np.ones(length), np.zeros(length))
    fit = person_fit(x, items, np.append(np.linspace(-4, 4, 100), np.linspace(-0.01, 0.01, 100)))
    assert np.isnan([fit.lz_star, fit.psem_z]).all()
