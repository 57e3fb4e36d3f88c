"""The many-facet model on simulated ratings, against derivations that share no code with it."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import logsumexp
from scoreband.psychometrics.facets import fit_facets, personal_errors

from .crossed_ratings import (
    NAMES,
    TAU,
    crossed,
    locations,
    only,
    probabilities,
)


def brute_force(scores, facets, scale, constraints):
    """Maximise the textbook likelihood with a general optimiser."""
    sizes = [facets[f].max() + 1 for f in NAMES] + [4 * (scale.max() + 1)]

    def unpack(x):
        found = dict(zip([*NAMES, "tau"], np.split(x, np.cumsum(sizes)[:-1]), strict=True))
        return found | {"tau": found["tau"].reshape(-1, 4)}

    def loss(x):
        m = unpack(x)
        logit = m["person"][facets["person"]] - sum(m[f][facets[f]] for f in NAMES[1:])
        sums = np.cumsum(logit[:, None] - np.pad(m["tau"], [(0, 0), (1, 0)])[scale], axis=1)
        return (logsumexp(sums, axis=1) - sums[np.arange(len(sums)), scores.astype(int) - 1]).sum()

    rule = {"type": "eq", "fun": lambda x: [*constraints(unpack(x)), *unpack(x)["tau"].sum(axis=1)]}
    best = minimize(loss, np.zeros(sum(sizes)), constraints=rule, tol=1e-12, jac="3-point")
    return unpack(best.x), -best.fun


def centred(*facets):
    return lambda m: [m[facet].sum() for facet in facets]


@pytest.mark.parametrize(
    ("options", "constraints"),
    [
        ({}, centred(*NAMES[1:])),
        ({"partial_credit": "criterion"}, centred(*NAMES[1:])),
        ({"partial_credit": "rater", "noncentered": "genre"}, centred("person", *NAMES[2:])),
        (
            {"anchors": {"rater": {0: 1.0, "2": 0.0}}},
            lambda m: [*centred("genre", "criterion")(m), m["rater"][0] - 1, m["rater"][2]],
        ),
        (
            {
                "group_anchors": {"person": {"a": {0: 1, 1: 2}, "b": {2: 0, 3: 0, 99: 7}}},
                "noncentered": "rater",
            },
            lambda m: [
                *centred("genre", "criterion")(m),
                m["person"][:2].mean() - 1.5,
                m["person"][2:4].mean(),
            ],
        ),
    ],
)
def test_an_incomplete_design_matches_a_general_optimiser(options, constraints):
    scores, facets = only(np.arange(216) % 7 > 0, *crossed()[:2])
    scale = facets.get(options.get("partial_credit"), np.zeros(len(scores), int))
    expected, loglik = brute_force(scores, facets, scale, constraints)
    fit = fit_facets(scores, facets, **options)
    assert fit.converged
    assert fit.loglik == pytest.approx(loglik, abs=1e-7)
    for facet in NAMES:
        assert_allclose(fit.elements[facet].measure, expected[facet], atol=1e-5)
    assert_allclose([s.threshold[1:] for s in fit.scales.values()], expected["tau"], atol=1e-5)


def test_parameters_are_recovered_and_bands_cover():
    scores, facets, truth = crossed((400, 2, 8, 6))
    fit = fit_facets(scores, facets)
    for facet in NAMES[1:]:
        assert_allclose(fit.elements[facet].measure, truth[facet], atol=0.06)
        assert_allclose(fit.elements[facet].infit, 1, atol=0.07)
    assert_allclose(fit.scales["all"].threshold[1:], TAU, atol=0.08)
    assert_allclose(fit.scales["all"].outfit, 1, atol=0.07)
    lower, upper = personal_errors(fit, "genre").band()
    assert 0.93 < np.mean((lower < truth["person"]) & (truth["person"] < upper)) < 0.99


def test_row_order_and_label_type_never_matter():
    scores, facets, _ = crossed((9, 2, 3, 3))
    fit, order = fit_facets(scores, facets), np.random.default_rng(1).permutation(len(scores))
    scores, facets = only(order, scores, facets)
    for relabel in [np.asarray, lambda c: c.astype(str).tolist(), lambda c: c * 1e9 - 5]:
        other = fit_facets(scores.tolist(), {f: relabel(codes) for f, codes in facets.items()})
        assert other.loglik == fit.loglik
        for facet in NAMES:
            assert_array_equal(other.elements[facet].measure, fit.elements[facet].measure)
            assert_array_equal(other.elements[facet].outfit, fit.elements[facet].outfit)


def test_user_scaling_and_orientation():
    scores, facets, _ = crossed()
    plain = fit_facets(scores, facets)
    scaled = fit_facets(scores, facets, origin=50, units=10, positive=["person", "rater"])
    assert_allclose(scaled.persons.measure, 50 + 10 * plain.persons.measure)
    assert_allclose(scaled.persons.se, 10 / np.sqrt(plain.persons.information))
    assert_allclose(scaled.persons.fair_average, plain.persons.fair_average)
    assert_allclose(scaled.elements["rater"].measure, 50 - 10 * plain.elements["rater"].measure)
    tau, scale = plain.scales["all"].threshold[1:], scaled.scales["all"]
    assert_allclose(scale.threshold[1:], 10 * tau)
    assert_allclose(scale.probabilities([-5, 20]).T, probabilities([-0.5, 2], tau))


def test_fair_averages_put_other_facets_at_their_mean():
    scores, facets, _ = crossed()
    fit = fit_facets(scores, facets)
    tau, persons, raters = fit.scales["all"].threshold[1:], fit.persons, fit.elements["rater"]
    assert_allclose(persons.fair_average, probabilities(persons.measure, tau) @ range(1, 6))
    at_mean = persons.measure.mean() - raters.measure
    assert_allclose(raters.fair_average, probabilities(at_mean, tau) @ range(1, 6))
    at_zero = fit_facets(scores, facets, fair="zero").elements["rater"].fair_average
    assert_allclose(at_zero, probabilities(-raters.measure, tau) @ range(1, 6))


@pytest.mark.parametrize("options", [{}, {"partial_credit": "criterion", "origin": 50, "units": 9}])
def test_an_anchored_examinee_scores_the_same_alone(options):
    scores, facets, _ = crossed((30, 2, 3, 3))
    scores[facets["person"] == 0] = 5
    scores, facets = only(facets["rater"] != facets["person"] % 3, scores, facets)
    full = fit_facets(scores, facets, **options)
    anchors = json.loads(json.dumps(full.as_anchors()))
    for person in range(3):
        alone = fit_facets(*only(facets["person"] == person, scores, facets), **anchors)
        for name in ("measure", "se", "fair_average", "infit", "extreme"):
            found, expected = getattr(alone.persons, name), getattr(full.persons, name)[person]
            assert_allclose(found, expected, atol=1e-9)


def test_displacement_points_to_where_a_wrong_anchor_belongs():
    scores, facets, _ = crossed((30, 2, 8, 3))
    anchors = fit_facets(scores, facets, units=10).as_anchors()
    anchors["anchors"]["rater"]["1"] -= 2
    raters = fit_facets(scores, facets, **anchors).elements["rater"]
    assert raters.anchored.all()
    assert raters.displacement[1] == pytest.approx(2 * 7 / 8, abs=0.1)  # examinees absorb 1/8


def test_extreme_scores_are_removed_recursively_and_moved_in():
    scores, facets, _ = crossed((12, 2, 4, 3))
    lenient, first = facets["rater"] == 3, facets["person"] == 0
    scores[first] = 1
    scores[lenient] = 5  # so examinee 0 is extreme only once this rater is gone
    fit = fit_facets(scores, facets)
    assert fit.loglik == pytest.approx(fit_facets(*only(~lenient & ~first, scores, facets)).loglik)
    assert (fit.persons.extreme[0], fit.elements["rater"].extreme[3]) == (-1, 1)
    assert fit.elements["rater"].measure[:3].mean() == pytest.approx(0, abs=1e-12)
    expected = probabilities(locations(fit, facets), fit.scales["all"].threshold[1:]) @ range(1, 6)
    assert expected[first & ~lenient].sum() == pytest.approx(18 + 0.3)
    assert expected[lenient & ~first].sum() == pytest.approx(66 * 5 - 0.3)
    assert (fit.persons.n[0], fit.persons.n_used[0]) == (24, 18)
    assert personal_errors(fit).band()[0][0] == -np.inf


@pytest.mark.parametrize(("counted", "members"), [(True, slice(0, 4)), (False, slice(1, 4))])
def test_a_group_anchor_counts_its_extreme_members_unless_told(counted, members):
    scores, facets, _ = crossed()
    scores[facets["person"] == 0] = 5
    groups = {"person": {"g": dict.fromkeys(range(4), 1.0)}}
    fit = fit_facets(
        scores, facets, group_anchors=groups, group_extremes=counted, noncentered="rater"
    )
    assert fit.persons.measure[members].mean() == pytest.approx(1, abs=1e-6)


def test_missing_scores_and_a_facet_with_one_level():
    scores, facets, _ = crossed((12, 1, 3, 3))
    blank = facets["person"] == 4
    fit = fit_facets(np.where(blank, np.nan, scores), facets)
    del facets["genre"]
    expected = fit_facets(*only(~blank, scores, facets)).persons.measure
    assert_allclose(fit.persons.measure, np.insert(expected, 4, np.nan), atol=1e-9)
    assert fit.elements["genre"].measure == pytest.approx([0])
    assert np.isnan(fit.elements["genre"].separation().reliability)
    assert np.isnan(personal_errors(fit, "genre").psem_subtest).all()
    assert fit.notes == ("1 of person cannot be measured from their ratings.",)


def test_an_unused_category_keeps_its_place_unless_squeezed():
    scores, facets, _ = crossed()
    gapped = np.where(scores > 2, scores + 1, scores)
    kept = fit_facets(gapped, facets, score_range=(0, 6))
    scale = kept.scales["all"]
    assert_array_equal(scale.modelled, [0, 1, 1, 0, 1, 1, 1])
    assert "category 0, 3" in kept.notes[0]
    p = scale.probabilities(locations(kept, facets))  # the likelihood equations hold
    assert_allclose(p.sum(axis=1), np.bincount(gapped.astype(int)), atol=1e-7)
    totals = np.bincount(facets["person"], scale.categories @ p)
    assert_allclose(totals, np.bincount(facets["person"], gapped))
    squeezed = fit_facets(gapped, facets, squeeze=True)
    assert_allclose(squeezed.persons.measure, fit_facets(scores, facets).persons.measure)
    with pytest.raises(ValueError, match="no anchored threshold"):
        fit_facets(scores, facets, **kept.as_anchors())


@pytest.mark.parametrize(
    ("score", "options", "message"),
    [
        (2.5, {}, r"whole category numbers \(1 in all, the first at index 7: 2.5"),
        (np.inf, {}, "whole category numbers"),
        (9, {"score_range": (1, 5)}, r"off the scale \(1 in all, the first at index 7: 9"),
        (999, {}, "more than 256 categories"),
        (1, {"partial_credit": "item"}, "'item' is not a facet"),
        (1, {"anchors": {"person": {0: 1}}}, "name the facet that floats"),
        (1, {"anchors": {"rater": {"nobody": 1}}}, "nothing fixes the origin of person and rater"),
        (1, {"thresholds": {2: -1, 3: 1}}, "the lowest with 0"),
        (1, {"thresholds": {1: 0, 2: 1}, "partial_credit": "rater"}, "another model"),
    ],
)
def test_bad_input_is_explained(score, options, message):
    scores, facets, _ = crossed()
    scores[7] = score
    with pytest.raises(ValueError, match=message):
        fit_facets(scores, facets, **options)
