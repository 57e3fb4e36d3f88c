"""G and D studies against Huebner & Skar's tables and against definitions."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scoreband.psychometrics.gtheory import (
    cheapest_design,
    conditional_sems,
    d_study,
    g_study,
    parse_design,
    person_study,
)
from scoreband.psychometrics.gtheory.observations import observe
from scoreband.psychometrics.gtheory.reml import fit_reml


def grid(**sizes):
    return {f: i.ravel() for f, i in zip(sizes, np.indices(sizes.values()), strict=True)}


def levels(facets, effect):
    labels = np.column_stack([facets[facet] for facet in sorted(effect)])
    return np.unique(labels, axis=0, return_inverse=True)[1].ravel()


def simulate(facets, formula, seed=0):
    """Scores in which every effect has variance 1."""
    generator, size = np.random.default_rng(seed), len(facets["person"])
    effects = parse_design(formula).effects.values()
    return sum(generator.normal(size=size)[levels(facets, effect)] for effect in effects)


def from_pool(persons, pool):
    """Two tasks, with two raters drawn for each script."""
    facets = grid(person=persons, task=2, rater=2)
    drawn = np.random.default_rng(1).random((2 * persons, pool)).argsort()[:, :2]
    return facets | {"rater": drawn.ravel()}


def with_mean_squares(shape, mean_squares):
    """A crossed table whose effects, named by their axes, have exactly these mean squares."""
    table = np.zeros(shape)
    for axes, mean_square in mean_squares.items():
        part = np.random.default_rng(0).normal(size=shape)
        for axis in range(len(shape)):
            mean = part.mean(axis, keepdims=True)
            part = part - mean if axis in axes else mean + 0 * part
        table += part * np.sqrt(mean_square * np.prod(np.take(shape, axes) - 1) / np.sum(part**2))
    return table


def restricted_likelihood(scores, facets, effects):
    """-2 log-likelihood of the variances, straight from the full covariance matrix."""
    kernels = np.array([(g := levels(facets, effect))[:, None] == g for effect in effects])

    def criterion(variances):
        covariance = np.tensordot(variances, kernels, 1)
        inverse = np.linalg.inv(covariance)
        residual = scores - (inverse @ scores).sum() / inverse.sum()
        determinants = np.linalg.slogdet(covariance)[1] + np.log(inverse.sum())
        return determinants + residual @ inverse @ residual + (len(scores) - 1) * np.log(2 * np.pi)

    bounds = [(0, None)] * (len(effects) - 1) + [(1e-6, None)]
    return criterion, minimize(criterion, np.ones(len(effects)), bounds=bounds, tol=1e-12).fun


@pytest.fixture(scope="module")
def paper():
    """Simulated scores with the mean squares of Table 6."""
    printed = {(0,): 318.9, (1,): 171.6, (2,): 53.6, (0, 1): 27, (0, 2): 5.7, (1, 2): 13}
    table = with_mean_squares((25, 2, 8), printed | {(0, 1, 2): 4.8})
    return table.ravel() + 16.76, grid(person=25, genre=2, rater=8)


@pytest.mark.parametrize("method", ["anova", "reml"])
def test_table_6(paper, method):
    study = g_study(*paper, "person x genre x rater", method=method)
    assert study.df.tolist() == [24, 1, 7, 24, 168, 7, 168]
    assert_allclose(study.mean_square, [318.9, 171.6, 53.6, 27, 5.7, 13, 4.8])
    assert_allclose(study.variance, [18.1875, 0.682, 0.794, 2.775, 0.45, 0.328, 4.8], rtol=1e-5)
    assert_allclose(study.percent, [64.9, 2.4, 2.8, 9.9, 1.6, 1.2, 17.1], atol=0.07)
    se_person = np.sqrt(2 * (318.9**2 / 24 + 27**2 / 24 + 5.7**2 / 168 + 4.8**2 / 168)) / 16
    assert study.se[[0, -1]] == pytest.approx([se_person, 4.8 * np.sqrt(2 / 168)], rel=1e-4)


def test_the_papers_sd_is_that_of_one_raters_mean_for_one_text(paper):
    assert np.std(paper[0] / 6, ddof=1) == pytest.approx(0.86, abs=0.005)


def test_table_7(paper):
    """Tolerances allow for the rounding of Table 6."""
    result = d_study(g_study(*paper), {"genre": [1, 2], "rater": [2, 4, 8]})
    assert result.sizes["rater"].tolist() == [2, 4, 8, 2, 4, 8]
    assert_allclose(
        result.absolute_error_variance, [6.65, 5.06, 4.26, 3.64, 2.68, 2.21], atol=0.012
    )
    assert_allclose(result.dependability, [0.73, 0.78, 0.81, 0.83, 0.87, 0.89], atol=0.005)
    assert_array_equal(result.generalizability_as_assigned, result.generalizability)


def test_table_9_and_figure_2():
    student = (
        with_mean_squares((2, 8), {(0,): 8 * 23.98 + 4, (1,): 2 * 8.21 + 4, (0, 1): 4}) + 21.25
    )
    study = person_study([*student.ravel(), *range(16)], grid(person=2, genre=2, rater=8))
    assert study.effects == ("genre", "rater", "residual")
    assert study.variance[0] == pytest.approx([23.98, 8.21, 4])
    assert study.mean_score[0] == pytest.approx(21.25)
    assert conditional_sems(study).absolute[0] == pytest.approx(3.64, abs=0.005)
    one_rater = conditional_sems(study, {"rater": 1}).absolute[0]
    assert one_rater == pytest.approx(np.sqrt(23.98 / 2 + 8.21 + 4 / 2))


def test_a_d_study_can_nest_what_was_crossed(paper):
    result = d_study(g_study(*paper), {"rater": 2}, design="(rater:person) x genre")
    relative = 2.775 / 2 + (0.794 + 0.45) / 2 + (0.328 + 4.8) / 4
    assert result.relative_error_variance == pytest.approx([relative])
    assert result.absolute_error_variance == pytest.approx([relative + 0.682 / 2])


def test_a_fixed_facet_is_the_study_of_means_over_it(paper):
    scores, facets = paper
    fixed = g_study(scores, facets, fixed=["genre"])
    means = g_study(scores.reshape(25, 2, 8).mean(axis=1).ravel(), grid(person=25, rater=8))
    one, other = d_study(fixed, {"rater": [1, 3]}), d_study(means, {"rater": [1, 3]})
    assert_allclose(one.generalizability, other.generalizability)
    assert_allclose(one.dependability_at(19), other.dependability_at(19))
    with pytest.raises(ValueError, match="'genre' is fixed"):
        d_study(fixed, {"genre": 3})


def test_groups_of_persons_are_universe_variance_only_when_fixed():
    facets, formula = grid(person=24, item=4), "(person:school) x item"
    facets["school"] = facets["person"] // 6
    scores = simulate(facets, formula, seed=2)
    study = g_study(scores, facets, formula)
    person, school = study.components["person:school"], study.components["school"]
    assert school > 0
    assert d_study(study).universe_variance == pytest.approx([person])
    fixed = d_study(g_study(scores, facets, formula, fixed=["school"]), {"item": 8})
    assert fixed.universe_variance == pytest.approx([person + school])


def test_phi_at_the_mean_is_kr_21():
    generator = np.random.default_rng(0)
    table = generator.normal(size=(50, 1)) + generator.normal(size=(50, 12)) > np.linspace(
        -1, 1, 12
    )
    mean, variance = table.mean(), table.mean(axis=1).var()
    result = d_study(g_study(table.ravel(), grid(person=50, item=12)))
    for cut in mean, 0.8:  # Brennan & Kane's formula for right-wrong items
        expected = 1 - (mean * (1 - mean) - variance) / (11 * ((mean - cut) ** 2 + variance))
        assert result.dependability_at(cut) == pytest.approx([expected])


@pytest.mark.parametrize("target", [0.7, 0.8, 0.9])
def test_cheapest_design_is_the_cheapest(paper, target):
    def phi(genres, raters):
        return 18.1875 / (18.1875 + 3.457 / genres + 1.244 / raters + 5.128 / genres / raters)

    enough = [sizes for sizes in product(range(1, 21), repeat=2) if phi(*sizes) >= target]
    best = cheapest_design(g_study(*paper), target, {"genre": 10, "score": 1.5})
    assert best.reached
    assert best.cost == min(10 * genres + 1.5 * genres * raters for genres, raters in enough)
    assert best.coefficient == pytest.approx(phi(*best.sizes.values()))


def test_an_unreachable_target_gives_the_best_design_and_says_so(paper):
    best = cheapest_design(g_study(*paper), 0.95, limits={"genre": 2, "rater": 8})
    assert (best.reached, best.sizes) == (False, {"genre": 2, "rater": 8})


@pytest.mark.parametrize("sizes", [{"rater": 0}, {"rater": []}, {"rater": np.nan}, {"person": 9}])
def test_impossible_sizes_are_refused(paper, sizes):
    with pytest.raises(ValueError, match=next(iter(sizes))):
        d_study(g_study(*paper), sizes)


@pytest.mark.parametrize(
    "formula",
    ["person x a x b", "person x (a:b)", "(a:person) x b", "a:(person x b)", "a:b:person"],
)
@pytest.mark.parametrize("persons", [3, 8])
def test_reml_reaches_the_maximum_of_the_full_likelihood(formula, persons):
    facets = grid(person=persons, a=24 // persons, b=3)
    scores = simulate(facets, formula)
    kept = np.random.default_rng(1).random(len(scores)) > 0.25
    study = g_study(np.where(kept, scores, np.nan), facets, formula)
    present = {facet: labels[kept] for facet, labels in facets.items()}
    criterion, best = restricted_likelihood(scores[kept], present, study.design.effects.values())
    assert (study.method, study.converged) == ("reml", True)
    assert study.reml_criterion == pytest.approx(criterion(study.variance), abs=1e-6)
    assert study.reml_criterion <= best + 1e-6


def test_raters_who_always_agree_leave_only_person_variance():
    facets = from_pool(30, 5)
    study = g_study(facets["person"] % 7, facets)
    assert study.converged
    assert study.variance == pytest.approx([np.var(np.arange(30) % 7, ddof=1), *[0] * 6], abs=1e-3)


def test_the_solver_for_large_pools_agrees_with_the_exact_one():
    facets = from_pool(1200, 200)
    data = observe(simulate(facets, "person x task x rater"), facets, None, ())
    exact, estimated = fit_reml(data), fit_reml(data, direct_limit=0)
    assert (exact.exact, estimated.exact, estimated.converged) == (True, False, True)
    assert (np.abs(estimated.variances - exact.variances) <= 0.1 * exact.se).all()


def test_a_sparse_study_as_run_has_the_error_of_the_ratings_that_persons_have():
    facets = from_pool(40, 12)
    study = g_study(simulate(facets, "person x task x rater"), facets)
    assert (str(study.layout), study.sizes) == ("person x (rater:task)", {"task": 2, "rater": 2})
    covariance = sum(
        study.components[name] * ((g := levels(facets, effect))[:, None] == g)
        for name, effect in study.design.effects.items()
        if name != "person"
    )
    of_means = covariance.reshape(40, 4, 40, 4).mean(axis=(1, 3))
    absolute, common = of_means.diagonal().mean(), of_means[np.triu_indices(40, 1)].mean()
    result = d_study(study)
    assert result.absolute_error_variance == pytest.approx([absolute])
    assert result.relative_error_variance_as_assigned == pytest.approx([absolute - common])


@pytest.mark.parametrize(
    ("formula", "missing"),
    [
        ("person x a x b x c", []),
        ("person x (a:b:c)", []),
        ("person x ((a x b):c)", []),
        ("person x a x (b:c)", [1]),
        ("person x a x b x c", [0, 7]),
    ],
)
def test_each_persons_reml_reaches_the_maximum_of_their_likelihood(formula, missing):
    facets = grid(person=4, a=3, b=3, c=2)
    scores = simulate(facets, formula).reshape(4, -1)
    scores[:, missing] = np.nan
    study = person_study(scores.ravel(), facets, formula)
    effects = [study.design.effects[name] for name in study.effects]
    own = {facet: np.delete(labels[:18], missing) for facet, labels in facets.items()}
    for variances, row in zip(study.variance, np.delete(scores, missing, axis=1), strict=True):
        criterion, best = restricted_likelihood(row, own, effects)
        assert criterion(variances) <= best + 1e-6


@pytest.mark.parametrize("formula", ["person x a x b", "person x (a:b)", "(a:person) x b"])
def test_anova_csems_average_to_the_error_variances(formula):
    facets = grid(person=30, a=5, b=6)
    scores = simulate(facets, formula)
    overall = d_study(g_study(scores, facets, formula), {"a": 2})
    sems = conditional_sems(person_study(scores, facets, formula, method="anova"), {"a": 2})
    assert [sems.absolute_error_variance.mean()] == pytest.approx(overall.absolute_error_variance)
    assert [sems.relative_error_variance.mean()] == pytest.approx(overall.relative_error_variance)


def test_each_person_gets_a_csem_or_a_reason():
    ratings = {
        "crossed": ("sstt", "abab", [1, 2, 5, 6]),
        "nested": ("sstt", "abcd", [1, 3, 6, 8]),
        "missing cell": ("ssstt", "abcab", [1, 1, 1, 5, 5]),
        "even": ("sst", "aba", [2, 2, 2]),
        "one each": ("st", "ab", [1, 4]),
        "one rater": ("st", "aa", [1, 4]),
        "one task": ("ss", "ab", [1, 4]),
        "absent": ("s", "a", [np.nan]),
    }
    rows = [(name, *row) for name, own in ratings.items() for row in zip(*own, strict=True)]
    *labels, scores = zip(*rows, strict=True)
    study = person_study(scores, dict(zip(["person", "task", "rater"], labels, strict=True)))

    def outcomes(sems):
        both = zip(sems.persons, sems.reason, sems.absolute_error_variance, strict=True)
        return {person: reason or variance for person, reason, variance in both}

    assert outcomes(conditional_sems(study)) == pytest.approx(
        {
            "crossed": 8 / 2 + 0.5 / 2,
            "nested": (25 - 2) / 2 / 2 + 2 / 4,
            "missing cell": 8 * (3**2 + 2**2) / 5**2,
            "even": 0,
            "one each": 4.5 / 2,
            "one rater": "only one rater",
            "one task": "only one task",
            "absent": "no scores",
        },
        abs=1e-3,
    )
    nested = outcomes(
        conditional_sems(study, {"task": 2, "rater": 3}, design="person x rater:task")
    )
    assert nested["nested"] == pytest.approx(11.5 / 2 + 2 / 6)
    assert "confound" in nested["one each"]


def test_a_negative_anova_error_variance_gives_a_reason():
    study = person_study([1, 2, 2, 1, 1, 2, 3, 4], grid(person=2, a=2, b=2), method="anova")
    sems = conditional_sems(study)
    assert sems.absolute_error_variance[0] == pytest.approx(-0.25)
    assert np.isnan(sems.absolute[0])
    assert "negative" in sems.reason[0]
    assert conditional_sems(replace(study, fixed=frozenset("a"))).absolute[0] == pytest.approx(0)


def test_row_order_never_matters():
    facets = from_pool(40, 6)
    scores = simulate(facets, "person x task x rater").round()
    order = np.random.default_rng(2).permutation(len(scores))
    shuffled = scores[order], {facet: labels[order] for facet, labels in facets.items()}
    assert g_study(scores, facets).components == g_study(*shuffled).components
    one, other = (conditional_sems(person_study(*data)) for data in ((scores, facets), shuffled))
    assert np.isfinite([one.absolute, one.relative]).all()
    assert_array_equal([one.absolute, one.relative], [other.absolute, other.relative])
