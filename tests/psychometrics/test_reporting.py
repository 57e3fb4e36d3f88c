"""Scale scores, classification, norms, composites and profiles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scoreband.psychometrics import Items, score
from scoreband.psychometrics.reporting import (
    Scale,
    classification,
    classification_sums,
    composite,
    percentile_ranks,
    profile,
    stanines,
)


@pytest.mark.parametrize("noise", [-1e-9, 0, 1e-9])
def test_ties_round_away_from_zero_and_reach_the_cut(noise):
    assert Scale().report(np.array([2.5, -2.5, 0.5, 0.4999]) + noise).tolist() == [3, -3, 1, 0]
    scale = Scale(16, 100, 50, 160, cuts=(50, 100, 124))
    reported = scale.report([23.5 / 16 + noise, -np.inf, np.inf, np.nan])
    assert_array_equal(reported, [124, 50, 160, np.nan])
    assert scale.level(reported).tolist() == [3, 1, 3, -1]


@pytest.mark.parametrize("decimals", [0, 1, 2])
def test_cut_thetas_are_where_the_level_changes(decimals):
    scale = Scale(3, 0.2, decimals=decimals, cuts=(-2.3, 0, 1.1, 4.25))
    assert scale.level(scale.report(scale.cut_thetas + 1e-12)).tolist() == [1, 2, 3, 4]
    assert scale.level(scale.report(scale.cut_thetas - 1e-12)).tolist() == [0, 1, 2, 3]
    assert scale.chances(scale.cut_thetas[:1] + 0.98, 0.5)[0, 0] == pytest.approx(0.975, abs=1e-4)


@pytest.mark.parametrize(
    "bad", [{"slope": -1}, {"lowest": 0.5}, {"cuts": (2, 1)}, {"highest": 3, "cuts": (4,)}]
)
def test_impossible_scales_are_refused(bad):
    with pytest.raises(ValueError, match=r"slope|decimals|ascending|reach"):
        Scale(**bad)


def test_classification_agrees_with_known_thetas():
    random, cuts = np.random.default_rng(0), np.array([-np.inf, -0.5, 1.0])
    items = Items.from_abc(random.uniform(1, 2, 60), np.linspace(-2, 2, 60))
    theta = random.normal(size=20_000)
    first, second = (score(items.draw(theta, random), items) for _ in range(2))
    true, one, two = (t[:, None] >= cuts for t in (theta, first.theta, second.theta))
    parts = [classification_sums(first.theta[h::2], first.se_theta[h::2], cuts) for h in (0, 1)]
    found = classification(sum(parts))
    assert found.n == 20_000
    assert found.overall.accuracy == pytest.approx((true == one).all(axis=1).mean(), abs=0.01)
    assert found.overall.consistency == pytest.approx((one == two).all(axis=1).mean(), abs=0.01)
    assert_allclose(found.by_cut.accuracy, (true == one).mean(axis=0), atol=0.01)
    assert_allclose(found.by_cut.false_positive, (one & ~true).mean(axis=0), atol=0.01)
    assert_allclose(found.by_cut.false_negative, (true & ~one).mean(axis=0), atol=0.01)
    phi = [np.corrcoef(one[:, cut], two[:, cut])[0, 1] for cut in (1, 2)]
    assert_allclose(found.by_cut.kappa, [np.nan, *phi], atol=0.02)


def test_percentile_ranks_and_stanines():
    assert_array_equal(percentile_ranks([3, 1, np.nan, 3, 5]), [50, 13, np.nan, 50, 88])
    assert_array_equal(percentile_ranks([9, 0, 3], [1, 1, 998]), [99, 1, 50])
    sizes = np.bincount(stanines(np.arange(1, 100)).astype(int))
    assert sizes[1:].tolist() == [3, 7, 12, 17, 20, 17, 12, 7, 4]


def test_composite_takes_the_larger_personal_error():
    found = composite([[1, 1], [0, 4], [1, np.nan]], 0.2, 0.4, [[0, 0], [0, 1], [-1, 0]], [3, 1])
    assert_allclose(found.theta, [1, 1, np.nan])
    assert_allclose(found.se_theta, [np.hypot(0.15, 0.05)] * 2 + [np.nan])
    assert_allclose(found.se_personal, [np.hypot(0.3, 0.1), np.hypot(0.75, 0.75), np.nan])
    assert_allclose(found.band()[1], [1 + 1.959964 * np.hypot(0.3, 0.1), np.inf, np.nan])


@pytest.mark.parametrize("batteries", [2, 3, 6])
def test_flat_profiles_are_rarely_called(batteries):
    random = np.random.default_rng(0)
    se = random.uniform(0.2, 0.6, (100_000, batteries))
    assert 0.04 < profile(random.normal(0, se), se).call.any(axis=1).mean() < 0.052


def test_no_call_rests_on_the_open_side_of_an_extreme_score():
    theta = [[3, 0, np.nan], [3, 0, np.nan], [3, 0, np.nan], [3, np.nan, np.nan]]
    found = profile(theta, 0.3, [[1, 0, 0], [1, 1, 0], [-1, 0, 0], [0, 0, 0]])
    assert found.call.tolist() == [[1, -1, 0], [0, 0, 0], [0, 0, 0], [0, 0, 0]]
