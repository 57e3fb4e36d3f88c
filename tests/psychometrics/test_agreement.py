"""Rater agreement against definitions, SciPy and simulated truth."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scoreband.psychometrics.agreement import general_sem, rater_agreement, rater_pairs


def long(table):
    table = np.array(table, dtype=float)
    names = ["person", "rater", "criterion"]
    return table.ravel(), dict(
        zip(names, (i.ravel() for i in np.indices(table.shape)), strict=False)
    )


def kappa(x, y, power):
    def disagreement(gap):
        return np.mean(np.where(gap != 0, np.abs(gap) ** power, 0))

    return 1 - disagreement(x - y) / disagreement(x[:, None] - y)


@pytest.mark.parametrize("scale", [[0, 1, 2, 3], [1, 1.5, 2, 4, 4.5], np.arange(100)])
def test_sparse_pairs_match_scipy_and_the_definitions(scale):
    generator = np.random.default_rng(1)
    table = generator.choice(scale, (60, 5)).astype(float)
    table[generator.random(table.shape) < 0.3] = np.nan
    table[:30, 0] = table[30:, 1] = np.nan
    pairs = rater_pairs(*long(table))
    sharing = list(combinations(range(5), 2))[1:]
    assert list(zip(pairs.rater_1, pairs.rater_2, strict=True)) == sharing
    for row, both in enumerate(sharing):
        x, y = table[~np.isnan(table[:, both]).any(axis=1)][:, both].T
        expected = {
            "n": len(x),
            "pearson": stats.pearsonr(x, y)[0],
            "spearman": stats.spearmanr(x, y)[0],
            "kendall_tau_b": stats.kendalltau(x, y)[0],
            "exact_agreement": np.mean(x == y),
            "adjacent_agreement": np.mean(np.abs(x - y) <= 1),
            "kappa": kappa(x, y, 0),
            "kappa_linear": kappa(x, y, 1),
            "kappa_quadratic": kappa(x, y, 2),
        }
        assert {name: getattr(pairs, name)[row] for name in expected} == pytest.approx(expected)


def test_linear_kappas_standard_error_is_close_to_the_jackknife():
    generator = np.random.default_rng(2)
    x = generator.integers(0, 5, 300)
    y = np.clip(x + generator.integers(-1, 3, 300), 0, 4)
    left_out = [kappa(np.delete(x, i), np.delete(y, i), 1) for i in range(300)]
    found = rater_pairs(*long(np.column_stack([x, y]))).se_kappa_linear
    assert found == pytest.approx([np.std(left_out) * 299**0.5], rel=0.01)


def test_a_rater_with_one_score_has_no_correlation():
    pairs = rater_pairs(*long([[0.1, 0.1, 1], [0.1, 0.1, 2], [0.1, 0.1, 3]]))
    assert np.isnan([pairs.pearson, pairs.spearman, pairs.kendall_tau_b]).all()
    assert_allclose(pairs.kappa_quadratic, [np.nan, 0, 0], atol=1e-12)
    assert pairs.exact_agreement.tolist() == [1, 0, 0]


def test_perfect_agreement_has_no_error():
    result = rater_agreement(*long([[1, 1, 1], [2, 2, 2], [4, 4, 4]]))
    assert_allclose([result.icc.icc, result.icc.lower, result.icc.upper], 1)
    assert result.sem() == pytest.approx(0, abs=1e-7)


def test_identical_scores_have_no_reliability():
    result = rater_agreement(*long(np.full((3, 3), 0.1)))
    assert np.isnan([*result.icc.icc, result.sem(), result.kendall_w]).all()


def test_general_sem_matches_huebner_skar():
    assert general_sem(0.86, 0.62) == pytest.approx(0.53, abs=0.005)
    assert general_sem(0.86, -0.2) == 0.86


def test_each_reliability_goes_with_the_sd_of_its_own_score():
    generator = np.random.default_rng(3)
    table = generator.normal(size=(30, 1, 1)) + generator.normal(size=(30, 4, 3))
    result, means = rater_agreement(*long(table), average_over=["criterion"]), table.mean(axis=2)
    alpha = 4 / 3 * (1 - means.var(axis=0).sum() / means.sum(axis=1).var())
    rho = stats.spearmanr(table.transpose(0, 2, 1).reshape(-1, 4))[0][np.triu_indices(4, 1)].mean()
    assert result.sem("Alpha") == pytest.approx(means.mean(axis=1).std(ddof=1) * (1 - alpha) ** 0.5)
    assert result.sem() == pytest.approx(means.std(ddof=1) * (1 - rho) ** 0.5)
    assert result.reliability("ICC(2,1)") == result.reliability("icc(a, 1)")


@pytest.mark.parametrize("pool", [200, 2000])
def test_two_raters_from_a_pool_recover_the_simulated_reliability(pool):
    generator = np.random.default_rng(4)
    person, first = np.arange(8000).repeat(2), generator.integers(pool, size=8000)
    rater = np.column_stack([first, first + generator.integers(1, pool, 8000)]).ravel() % pool
    severity = stats.zscore(generator.normal(size=pool))
    scores = generator.normal(0, 2, 8000)[person] + severity[rater] + generator.normal(size=16000)
    result = rater_agreement(scores, {"person": person, "rater": rater})
    assert result.pooled
    assert not result.crossed
    assert_allclose(result.icc.icc, [4 / 6, 4 / 6, 4 / 5, 4 / 5, 4 / 5, 4 / 4.5], atol=0.02)
    assert result.reliability() == pytest.approx(6 / np.pi * np.arcsin(1 / 3), abs=0.02)
    assert result.sem("pearson") == pytest.approx(2**0.5, rel=0.03)


def test_incomplete_two_way_limits_cover_the_simulated_icc():
    generator, covered = np.random.default_rng(5), []
    for _ in range(200):
        table = generator.normal(0, 2, (30, 1)) + generator.normal(size=10)
        table = table + generator.normal(size=(30, 10))
        table[generator.random((30, 10)).argsort(axis=1) >= 3] = np.nan
        icc, truth = rater_agreement(*long(table)).icc, np.array([4 / 6, 4 / 5])
        covered.append((icc.lower[1:3] < truth) & (truth < icc.upper[1:3]))
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.045)  # three binomial SEs


def test_raters_of_one_script_each_leave_only_the_one_way_icc():
    scores = np.array([1, 2, 4, 4, 6, 9])
    icc = rater_agreement(scores, {"person": np.arange(6) // 2, "rater": np.arange(6)}).icc
    f = stats.f_oneway(*scores.reshape(3, 2))[0]
    assert_allclose(icc.icc[:3], [(f - 1) / (f + 1), np.nan, np.nan])


def test_row_order_never_matters():
    generator = np.random.default_rng(6)
    scores, facets = long(generator.integers(1, 6, (12, 4, 3)))
    scores[::17] = np.nan
    order = generator.permutation(len(scores))
    one = rater_agreement(scores, facets, average_over=["criterion"])
    shuffled = {name: labels[order] for name, labels in facets.items()}
    other = rater_agreement(scores[order], shuffled, average_over=["criterion"])
    assert one.overall == other.overall
    assert one.n_incomplete == other.n_incomplete == 9
    assert_array_equal(one.icc.lower, other.icc.lower)


@pytest.mark.parametrize(
    ("person", "rater", "message"),
    [("aabb", "xxxy", "repeated.*person a, rater x"), ("abcd", "xyxy", "more than one rater")],
)
def test_unusable_ratings_are_refused(person, rater, message):
    with pytest.raises(ValueError, match=message):
        rater_agreement([1, 2, 3, 4], {"person": list(person), "rater": list(rater)})
