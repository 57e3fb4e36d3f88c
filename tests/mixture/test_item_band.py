"""The calibrated band of an item test, against direct integration and simulated truth."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.special import comb, expit, ndtri
from scoreband.psychometrics import Items, Population, score
from scoreband.psychometrics.mixture import (
    PATTERNS,
    ItemMixture,
    Taken,
    calibrated_band,
    estimate_mixture,
)
from scoreband.psychometrics.mixture.band import composite_band
from scoreband.psychometrics.mixture.grid import Grid, GridPosterior
from scoreband.psychometrics.simulation.coverage import interval_score
from scoreband.psychometrics.simulation.items import (
    USUAL_SHARES,
    item_trial,
    simulate_cohort,
    verbal_items,
)

SUBTESTS = np.repeat([0, 1, 2], [20, 20, 25])
FINE = np.linspace(-9, 8, 851)
ITEMS = verbal_items(65, np.random.default_rng(3))


def cohort_of(n, format_sd=0.3, shares=USUAL_SHARES, items=ITEMS, subtests=SUBTESTS):
    random = np.random.default_rng(n)
    theta = random.normal(size=n)
    return simulate_cohort(items, subtests, theta, random, format_sd=format_sd, shares=shares)


def band_of(x, items=ITEMS, subtests=SUBTESTS, mixture=None, **more):
    people = score(x, items, subtests=subtests)
    return people, calibrated_band(x, items, people, mixture or ItemMixture(), subtests, **more)


def mixed_items():
    steps = ITEMS.difficulties[0][:24, None] + [-0.7, 0, 0.7]
    steps[np.arange(24) % 3 > 0, 1:] = np.nan
    floor = 0.2 * (np.arange(24) % 3 == 1)
    return Items.from_abc(ITEMS.slope[:24], steps, floor, graded=np.arange(24) % 6 == 0)


@cache
def spread(sd):
    kernel = np.exp(-0.5 * np.minimum(((FINE[:, None] - FINE) / sd) ** 2, 200))
    return kernel / kernel.sum(axis=1, keepdims=True)


def by_direct_integration(x, mixture):
    """The methods page's model for the 2PL, on a fine even grid with normal kernels."""
    t = FINE
    p = expit(ITEMS.slope[:, None] * (t - ITEMS.difficulties[0][:, None]))
    slipping, rise = 0.75 * p + 0.25 * 0.1, ITEMS.slope[:, None] * p * (1 - p)

    def likelihood(curves, items):
        return np.where(x[items, None] == 1, curves[items], 1 - curves[items]).prod(axis=0)

    def guessed(items):
        won, lost = x[items].sum(), (1 - x[items]).sum()
        return sum(w * g**won * (1 - g) ** lost for w, g in [(0.85, mixture.guess), (0.15, 0.02)])

    def jeffreys(curves):
        root = np.sqrt((rise**2 / (curves * (1 - curves))).sum(axis=0))
        return root / root.sum()

    narrow, wide, totals, chances = spread(mixture.subtest_sd), spread(mixture.uneven_sd), [], []
    careless = mixture.careless * jeffreys(slipping)
    for subtest, stops in enumerate([(5, 10, 15), (5, 10, 15), (5, 10, 15, 20)]):
        own = np.flatnonzero(subtest == SUBTESTS)
        rapid = np.mean([likelihood(p, own[:k]) * guessed(own[k:]) for k in stops], axis=0)
        answered = (1 - mixture.disturbed) * likelihood(p, own) + mixture.rapid_guessing * rapid
        chances.append(mixture.chance * guessed(own))
        totals.append(
            narrow @ answered + mixture.uneven * (wide @ likelihood(p, own)) + chances[-1]
        )
        careless = careless * (narrow @ likelihood(slipping, own))
    attentive = (1 - mixture.careless) * jeffreys(p) * np.prod(totals, axis=0)
    total = (attentive + careless).sum()
    posterior = (attentive + careless) / total
    below = posterior.cumsum() - posterior / 2
    at_chance = [(attentive * c / m).sum() / total for c, m in zip(chances, totals, strict=True)]
    return np.interp([0.025, 0.975], below, t), 1 - np.interp(0.5, t, below), at_chance


@pytest.mark.parametrize(("step", "share_of_width"), [(0.3, 0.005), (None, 0.04)])
def test_limits_and_patterns_match_direct_integration(monkeypatch, step, share_of_width):
    """A fine grid shows that the model is the same; the usual one is as close as the docs say."""
    if step:
        monkeypatch.setattr("scoreband.psychometrics.mixture.items.STEP", step)
    mixture = ItemMixture(0.3, 2.0, 0.01, 0.03, 0.03, 0.05, 0.25)
    cohort = cohort_of(30, shares=dict.fromkeys(USUAL_SHARES, 0.25))
    people, band = band_of(cohort.scores, mixture=mixture, cuts=[0.5])
    named = 0
    for row in np.flatnonzero(people.extreme == 0):
        (lower, upper), above, at_chance = by_direct_integration(cohort.scores[row], mixture)
        theta, close = people.theta[row], share_of_width * (upper - lower)
        assert band.lower[row] == pytest.approx(min(lower, theta), abs=close)
        assert band.upper[row] == pytest.approx(max(upper, theta), abs=close)
        assert band.above[row, 0] == pytest.approx(above, abs=0.01)
        if max(at_chance) > 0.55:
            named += 1
            assert (PATTERNS[band.pattern[row]], band.part[row]) == ("chance", np.argmax(at_chance))
            assert band.probability[row] == pytest.approx(max(at_chance), abs=0.01)
    assert named >= 3


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
def test_a_coarse_grid_gives_a_normal_curves_quantiles(level):
    grid, means = Grid(np.arange(-12.0, 13)), np.linspace(0, 1, 7)
    lower, upper = GridPosterior(grid, grid.normal(means, 1.0)).interval(level)
    assert upper - means == pytest.approx(ndtri(0.5 + level / 2), abs=0.01)
    assert lower - means == pytest.approx(ndtri(0.5 - level / 2), abs=0.01)


@pytest.mark.parametrize("sd", [0.05, 0.3, 1.0])
def test_the_kernel_has_the_right_variance_even_between_nodes(sd):
    grid = Grid(3 * np.sinh(np.linspace(-2, 2, 41)))
    row, gaps = grid.kernel(sd)[23], grid.nodes - grid.nodes[23]
    assert (row.sum(), row @ gaps) == pytest.approx((1, 0), abs=1e-4)
    assert row @ gaps**2 == pytest.approx(sd**2, rel=0.01)


def test_a_disturbed_cohort_is_covered_and_its_mixture_recovered():
    cohort = cohort_of(8000)
    found = estimate_mixture([Taken(cohort.scores, ITEMS, SUBTESTS)]).mixture
    assert found.subtest_sd == pytest.approx(0.3, abs=0.03)
    assert (found.chance, found.rapid_guessing) == pytest.approx((0.05 / 3,) * 2, abs=0.005)
    assert found.guess == pytest.approx(0.2, abs=0.03)
    people, band = band_of(cohort.scores, mixture=found)
    held, closed = (band.lower <= cohort.theta) & (cohort.theta <= band.upper), people.extreme == 0
    assert 0.94 <= held.mean() <= 0.965
    assert min(held[cohort.kind == kind].mean() for kind in ("chance", "rapid_guessing")) >= 0.9
    ours, personal = (
        interval_score(low[closed], high[closed], cohort.theta[closed], 0.95).mean()
        for low, high in [(band.lower, band.upper), people.band()]
    )
    assert ours < personal


def test_a_cohort_that_fits_pays_at_most_5_percent_in_width():
    cohort = cohort_of(8000, 0.0, {})
    people = score(cohort.scores, ITEMS, subtests=SUBTESTS)
    model, _, ours = item_trial(cohort, ITEMS, SUBTESTS, people, Population()).coverage(0.95)[:3]
    assert (model.band, ours.band) == ("model", "calibrated")
    assert ours.width <= 1.05 * model.width
    assert 0.94 <= ours.coverage <= 0.965


def test_mixed_formats_with_missing_responses_are_covered():
    items, subtests = mixed_items(), np.repeat([0, 1, 2], 8)
    cohort = cohort_of(2500, items=items, subtests=subtests)
    gaps = np.random.default_rng(0).random(cohort.scores.shape) < 0.15
    cohort = replace(cohort, scores=np.where(gaps, np.nan, cohort.scores))
    trial = item_trial(cohort, items, subtests, score(cohort.scores, items), Population())
    assert 0.93 <= trial.coverage(0.95)[2].coverage <= 0.97


def test_guessing_a_polytomous_subtest_is_a_binomial():
    """With one subtest, the odds of chance are its likelihood over the model's marginal one."""
    items = Items.from_abc([1.0] * 8, np.tile([[-2.0, -1.0], [1.0, 2.0]], (4, 1)))
    x, t = np.array([[0, 1, 1, 0, 0, 1, 0, 1]]), np.linspace(-12, 12, 2001)
    prior = np.sqrt(items.information(t))
    fits = items.probabilities(t)[x[0], np.arange(8)].prod(axis=0) @ prior / prior.sum()
    guesses = sum(
        w * np.prod(comb(2, x) * g**x * (1 - g) ** (2 - x)) for w, g in [(0.85, 0.2), (0.15, 0.02)]
    )
    band = band_of(x, items, None, ItemMixture(0, 2, 0, 0.001, 0, 0))[1]
    expected = 0.001 * guesses / (0.001 * guesses + 0.999 * fits)
    chance = band.probability[0] if band.pattern[0] else 1 - band.probability[0]
    assert 0.1 < expected < 0.9
    assert chance == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("subtests", [None, np.arange(24) % 3, np.arange(24)])
def test_the_band_is_the_same_alone_or_in_company_and_holds_the_score(subtests):
    items, random = mixed_items(), np.random.default_rng(5)
    x = items.draw(2 * random.normal(size=1500), random).astype(float)
    x[:300][random.random((300, 24)) < 0.3] = np.nan
    x[300:500, ::3], x[500:520] = np.nan, random.integers(2, size=(20, 24))
    x[1], x[2], x[3], x[4] = 0, items.categories - 1, np.nan, [1, *[np.nan] * 23]
    people, band = band_of(x, items, subtests, cuts=[0.0])
    for rows in [[0], [1], [2], [3], [4], [301], [505], [510], [1499], np.arange(1499, 0, -7)]:
        alone = band_of(x[rows], items, subtests, cuts=[0.0])[1]
        for name, values in vars(alone).items():
            np.testing.assert_array_equal(values, getattr(band, name)[rows], name)
    scored = np.arange(1500) != 3
    assert ((band.lower <= people.theta) & (people.theta <= band.upper))[scored].all()
    assert np.isnan([band.lower[3], band.upper[3], band.probability[3]]).all()
    assert (band.lower[1], band.upper[2], band.pattern[3]) == (-np.inf, np.inf, -1)
    assert np.isfinite([band.upper[1], band.lower[2]]).all()


def test_the_estimate_does_not_depend_on_the_order_of_rows():
    x = cohort_of(1200).scores
    first, second = (
        estimate_mixture([Taken(rows, ITEMS, SUBTESTS)], sample=400) for rows in (x, x[::-1])
    )
    assert first == second
    assert first.examinees == 400


def test_what_cannot_be_estimated_has_its_default_and_says_so():
    x = cohort_of(400).scores
    few = estimate_mixture([Taken(x[:199], ITEMS, SUBTESTS)], Population(0, 2))
    assert (few.examinees, few.mixture) == (0, ItemMixture(subtest_sd=0.5, uneven_sd=4))
    assert "defaults" in few.notes[0]

    whole = estimate_mixture([Taken(x, ITEMS)])
    assert (whole.mixture.subtest_sd, whole.mixture.uneven) == (0, 0)
    assert "no subtests" in whole.notes[0]

    one_each = np.where(np.arange(400)[:, None] % 3 == SUBTESTS, x, np.nan)
    apart = estimate_mixture([Taken(one_each, ITEMS, SUBTESTS)])
    assert apart.mixture.subtest_sd == 0.25
    assert "subtest_sd" in apart.defaults
    assert "two subtests" in apart.notes[0]


def test_a_composite_of_equal_bands_narrows_by_the_root_of_their_number():
    theta, se = np.zeros((3, 4)), np.ones((3, 4))
    lower, upper = (
        np.array([[-2.0], [1.0], [-2.0]]) + theta,
        np.array([[2.0], [3.0], [2.0]]) + theta,
    )
    upper[2, 0] = np.inf
    band = composite_band(theta[:, 0], theta, lower, upper, se, [1, 1, 1, 1])
    assert (band.lower[:2], band.upper[:2]) == (pytest.approx([-1, 0]), pytest.approx([1, 2.5]))
    assert band.above(1.0)[0] == pytest.approx(0.025)
    assert band.upper[2] == np.inf


def test_the_interval_score_adds_40_times_a_miss_at_95_percent():
    found = interval_score(np.zeros(3), np.ones(3), np.array([0.5, -0.1, 1.5]), 0.95)
    assert found == pytest.approx([1, 5, 21])
