"""The statistics behind the release checks, against direct computations."""

import numpy as np
import pytest
import scipy.stats
from scoreband.psychometrics import Items
from scoreband.psychometrics.screening.misfit import ItemCurves, Misfit, remove_ability_shift
from scoreband.psychometrics.screening.runs import find_best_stretch, is_sorted_by_responses
from scoreband.psychometrics.screening.structure import (
    PartMeans,
    alpha_upper_limit,
    find_clearest_split,
)

ITEMS = Items.from_abc(np.linspace(0.8, 1.8, 30), np.random.default_rng(0).normal(size=30))


def misfit(codes):
    grid = ItemCurves.of(ITEMS)
    sums = remove_ability_shift(grid.residuals(codes).cells.sum(axis=1), grid.slope)
    return Misfit.of(sums, np.ones(30))


@pytest.mark.parametrize(("mean", "sd"), [(0, 1), (-2, 0.7), (1.5, 0.3)])
def test_a_sound_set_fits_whatever_its_ability(mean, sd):
    random = np.random.default_rng(1)
    found = misfit(ITEMS.draw(random.normal(mean, sd, 5000), random))
    assert found.z < 3
    assert found.size < 0.01


def test_the_size_of_misfit_is_the_rms_gap_in_item_means():
    random = np.random.default_rng(2)
    theta, harder = random.normal(size=20_000), np.where(np.arange(30) % 2, 0.5, -0.5)
    moved = Items.from_abc(ITEMS.slope, ITEMS.difficulties[0] + harder)
    gaps = (moved.probabilities(theta) - ITEMS.probabilities(theta))[1].mean(axis=1)
    assert misfit(moved.draw(theta, random)).size == pytest.approx(gaps.std(), rel=0.1)


def test_the_best_stretch_is_the_best_of_all():
    gains = np.random.default_rng(3).normal(size=40)
    sums = {(a, b): gains[a:b].sum() for a in range(40) for b in range(a, 41)}
    start, stop, total = find_best_stretch(gains)
    assert (start, stop) == max(sums, key=sums.get)
    assert total == pytest.approx(sums[start, stop])


def test_sorted_rows_are_told_from_others():
    x = ITEMS.draw(np.random.default_rng(4).normal(size=500), np.random.default_rng(5))
    assert not is_sorted_by_responses(x)
    assert is_sorted_by_responses(x[np.argsort(x.sum(axis=1))])
    assert is_sorted_by_responses(x[np.lexsort(x.T[::-1])])


def test_the_split_recovers_two_factors_and_their_correlation():
    random = np.random.default_rng(6)
    factors = random.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], 4000)
    second = random.random(16) < 0.5
    split = find_clearest_split(factors[:, second * 1] + random.normal(size=(4000, 16)))
    assert len(set(split.first ^ second)) == 1
    assert split.correlation == pytest.approx(0.4, abs=0.04)


def test_alphas_limit_is_feldts():
    # Feldt, Woodruff and Salih (1987): 1 - (1 - alpha) F, with n - 1 and (n - 1)(k - 1) df.
    expected = 1 - 0.21 * scipy.stats.f.ppf(0.05, 40, 1000)
    assert alpha_upper_limit(0.79, 41, 26, chance=0.05) == pytest.approx(expected)


def test_each_elements_correlation_is_with_the_mean_of_the_others():
    table = np.random.default_rng(7).normal(size=(50, 3)) + np.arange(50)[:, None] / 20
    owner, element = np.indices(table.shape).reshape(2, -1)
    r, n = PartMeans.of(table.ravel(), owner, element).correlations(3)
    assert r[0] == pytest.approx(np.corrcoef(table[:, 0], table[:, 1:].mean(axis=1))[0, 1])
    assert n.tolist() == [50] * 3
