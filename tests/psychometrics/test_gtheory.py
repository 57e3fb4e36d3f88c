"""REML, sparse designs and conditional SEMs against definitions."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.optimize import minimize
from scoreband.psychometrics.gtheory import (
    conditional_sems,
    d_study,
    g_study,
    parse_design,
    person_study,
)
from scoreband.psychometrics.gtheory.observations import check_observations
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


@pytest.mark.parametrize("formula", ["person x a x b x c", "person x (a:b) x c"])
def test_reml_with_every_criterion_present_reaches_the_same_maximum(formula):
    facets = grid(person=7, a=3, b=2, c=3)
    kept = (np.random.default_rng(1).random(42) > 0.25).repeat(3)
    facets = {facet: labels[kept] for facet, labels in facets.items()}
    scores = simulate(facets, formula)
    study = g_study(scores, facets, formula)
    criterion, best = restricted_likelihood(scores, facets, study.design.effects.values())
    assert study.reml_criterion == pytest.approx(criterion(study.variance), abs=1e-6)
    assert study.reml_criterion <= best + 1e-6
    # With so few levels the iterative solver probes every one, so it is exact too.
    iterative = fit_reml(check_observations(scores, facets, formula, ()), direct_limit=0)
    assert criterion(iterative.variances) <= best + 1e-3


def test_raters_who_always_agree_leave_only_person_variance():
    facets = from_pool(30, 5)
    study = g_study(facets["person"] % 7, facets)
    assert study.converged
    assert study.variance == pytest.approx([np.var(np.arange(30) % 7, ddof=1), *[0] * 6], abs=1e-3)


def test_the_solver_for_large_pools_agrees_with_the_exact_one():
    facets = from_pool(1200, 200)
    data = check_observations(simulate(facets, "person x task x rater"), facets, None, ())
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
