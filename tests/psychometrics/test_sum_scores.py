"""Raw-score tables and S-X2, against enumeration, pattern scoring and simulation."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scoreband.psychometrics import Items, Population, score
from scoreband.psychometrics.irt.item_fit import expected_shares, item_fit, item_fit_sums
from scoreband.psychometrics.irt.responses import Responses
from scoreband.psychometrics.irt.sum_scores import (
    raw_score_probabilities,
    raw_score_table,
    score_by_raw,
)

METHODS = ["ml", "wle", "eap", "map"]


def mixed(random, n, a=None):
    """3PL, 2PL, partial credit and graded items in turn; all Rasch-type if `a` is given."""
    kind, b = np.arange(n) % 4, random.normal(size=(n, 1)) + np.array([-0.6, 0.1, 0.9])
    b[kind < 2, 1:] = np.nan
    if a:
        return Items.from_abc(a, b)
    return Items.from_abc(random.lognormal(0.1, 0.4, n), b, 0.22 * (kind == 0), graded=kind == 3)


def test_lord_wingersky_matches_enumeration():
    items, theta = mixed(np.random.default_rng(0), 5), np.array([-1.0, 0.4])
    p, expected = items.probabilities(theta), np.zeros((10, 2))
    for pattern in itertools.product(*map(range, items.categories)):
        expected[sum(pattern)] += p[pattern, np.arange(5)].prod(axis=0)
    assert_allclose(raw_score_probabilities(items, theta), expected)


@pytest.mark.parametrize("method", METHODS)
def test_rasch_tables_equal_pattern_scoring_alone_or_together(method):
    random, prior = np.random.default_rng(1), Population(0.3, 1.3)
    items = mixed(random, 9, a=1.7)
    x = items.draw(np.linspace(-6, 6, 90), random).astype(float)
    x[::3, 5:], x[7] = np.nan, np.nan
    together = np.array(score_by_raw(Responses.of(x), items, method, prior))
    pattern = score(x, items, method, prior=prior)
    assert_allclose(together, [pattern.theta, pattern.se_theta, pattern.extreme], atol=1e-5)
    assert_array_equal(score_by_raw(Responses.of(x[42]), items, method, prior), together[:, [42]])


@pytest.mark.parametrize("method", METHODS)
def test_scattered_gaps_give_the_table_of_the_items_answered_whoever_else_is_scored(method):
    random = np.random.default_rng(6)
    items = mixed(random, 14)
    x = items.draw(np.linspace(-6, 4, 200), random).astype(float)
    x[random.random(x.shape) < 0.2] = np.nan
    together = np.array(score_by_raw(Responses.of(x), items, method))
    assert_array_equal(score_by_raw(Responses.of(x[::-3]), items, method), together[:, ::-3])
    for row, found in zip(x[::18], together.T[::18], strict=True):
        assert_array_equal(np.ravel(score_by_raw(Responses.of(row), items, method)), found)
        table = raw_score_table(items.take(~np.isnan(row)), method)
        assert_allclose(found, np.array([*vars(table).values()])[:, int(np.nansum(row))], atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_tables_are_finite_and_strictly_increasing(method):
    random = np.random.default_rng(2)
    tests = [mixed(random, n) for n in (1, 2, 3, 7, 40)] + [
        Items.from_abc(random.uniform(0.5, 3, 80), random.normal(1, 1, 80), 0.25),
        Items.from_abc([1, 1.5, 2, -0.08], [0, 1, -1, -17]),
        Items.from_abc(3, [-5, -5, 5, 5]),
        Items.from_abc([3, 0.1], [[0, np.nan, np.nan], [9, 0, -9]]),
    ]
    for items in tests:
        table = raw_score_table(items, method)
        assert np.isfinite(table.theta + table.se).all()
        assert (np.diff(table.theta) > 0).all()


def test_ml_at_and_below_the_chance_score():
    table = raw_score_table(Items.from_abc(1.0, np.zeros(8), 0.25), "ml")
    known = (np.array([2.1, 2.2, 2.3, 3, 4, 5, 6, 7, 7.7]) - 2) / 6
    assert_allclose(table.theta, np.log(known / (1 - known)), atol=1e-9)
    assert table.extreme.tolist() == [-1, -1, -1, 0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize("method", ["ml", "wle"])
def test_a_chance_score_does_not_reach_the_middle_of_the_scale(method):
    table = raw_score_table(Items.from_abc(1.3, np.linspace(-2, 2, 60), 0.2), method)
    assert np.flatnonzero(table.extreme < 0).tolist() == list(range(13))
    assert (table.se > 0).all()
    assert (table.theta + 1.96 * table.se)[:13].max() < 0


def test_expected_shares_match_leaving_one_item_out():
    items, nodes = mixed(np.random.default_rng(3), 60), np.linspace(-6, 6, 301)
    density, shares = np.exp(-(nodes**2) / 2), expected_shares(items, Population())
    rest = raw_score_probabilities(items.take(np.arange(60) != 31), nodes)
    joint = rest @ (items.probabilities(nodes)[2, 31] * density)
    total = raw_score_probabilities(items, nodes) @ density
    assert_allclose(shares[2, 31, 12:-11], (joint / total[2:-1])[10:-10], atol=1e-6)


@pytest.mark.parametrize("persons", [300, 5000])
def test_s_x2_false_alarms(persons):
    random, p = np.random.default_rng(4), []
    for _ in range(50):
        items = mixed(random, 20)
        x = Responses(items.draw(random.normal(size=persons), random))
        p.append(item_fit(item_fit_sums(x, items.categories), items, Population(), 0).p)
    assert 0.03 < (np.array(p) < 0.05).mean() < 0.07


def test_the_effect_size_singles_out_a_misfitting_item():
    random = np.random.default_rng(5)
    items = mixed(random, 20)
    x = items.draw(random.normal(size=100_000), random)
    x[:, 1] = random.random(len(x)) < x[:, 1].mean()
    sums = sum(item_fit_sums(Responses(part), items.categories) for part in np.split(x, 2))
    assert np.flatnonzero(item_fit(sums, items, Population(), 0).rmsd > 0.05).tolist() == [1]
