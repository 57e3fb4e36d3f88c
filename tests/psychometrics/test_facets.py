"""The many-facet model on simulated ratings, against derivations that share no code with it."""

import json
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq, minimize
from scipy.special import logsumexp, softmax
from scoreband.psychometrics.facets import (
    DisconnectedError,
    NoFiniteSolutionError,
    bias,
    fit_facets,
    personal_errors,
    separation,
    unexpected_ratings,
)

TAU = np.array([-1.8, -0.6, 0.6, 1.8])
NAMES = ("person", "genre", "rater", "criterion")


def draw(logit, rng, tau=TAU):
    by_category = np.cumsum(logit[:, None] - np.append(0, tau), axis=1)
    return 1.0 + np.argmax(by_category + rng.gumbel(size=by_category.shape), axis=1)


def crossed(shape=(12, 2, 3, 3), seed=0):
    """Scores from 1 to 5, facets, and the true measures."""
    rng = np.random.default_rng(seed)
    facets = dict(zip(NAMES, np.indices(shape).reshape(4, -1), strict=True))
    truth = {f: np.linspace(-0.4, 0.4, n) * (n > 1) for f, n in zip(NAMES, shape, strict=True)}
    truth["person"] = rng.normal(0, 1, shape[0])
    logit = truth["person"][facets["person"]] - sum(truth[f][facets[f]] for f in NAMES[1:])
    return draw(logit, rng), facets, truth


def only(kept, scores, facets):
    return scores[kept], {facet: labels[kept] for facet, labels in facets.items()}


def probabilities(logit, tau):
    return softmax(np.cumsum(np.asarray(logit)[:, None] - np.append(0, tau), axis=1), axis=1)


def locations(fit, facets):
    measures = [fit.elements[f].measure[facets[f]] for f in NAMES]
    return measures[0] - sum(measures[1:])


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
        (999, {}, "more than 255 categories"),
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


def test_separate_panels_are_named_and_anchors_connect_them():
    scores, facets, _ = crossed((18, 2, 6, 3))
    scores, facets = only(facets["person"] // 6 == facets["rater"] // 2, scores, facets)
    with pytest.raises(
        DisconnectedError, match=r"3 subsets(.|\n)*6 of person; rater 2, 3"
    ) as caught:
        fit_facets(scores, facets)
    assert caught.value.facets == ("person", "rater")
    assert [s.elements["rater"] for s in caught.value.subsets] == [(0, 1), (2, 3), (4, 5)]
    with pytest.raises(DisconnectedError, match="2 subsets"):
        fit_facets(scores, facets, anchors={"rater": {0: 0, 2: 0}})
    assert fit_facets(scores, facets, anchors={"rater": {0: 0, 2: 0, 4: 0}}).converged
    panels = {panel: {2 * panel: 0, 2 * panel + 1: 0} for panel in range(3)}
    assert fit_facets(scores, facets, group_anchors={"rater": panels}).converged


def test_raters_confounded_with_a_genre_are_disconnected():
    scores, facets, _ = crossed((12, 2, 4, 3))
    with pytest.raises(DisconnectedError) as caught:
        fit_facets(*only(facets["genre"] == facets["rater"] // 2, scores, facets))
    assert caught.value.facets == ("genre", "rater")
    assert [s.elements["rater"] for s in caught.value.subsets] == [(0, 1), (2, 3)]


@settings(max_examples=150)
@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=14, unique=True))
def test_connectedness_is_the_rank_of_the_design(cells):
    columns = np.repeat(cells, 2, axis=0).T  # a 0 and a 1 in each cell, so nothing is extreme
    design = np.hstack([column[:, None] == np.unique(column) for column in columns])
    try:
        connected = fit_facets(
            [0, 1] * len(cells), dict(zip("abc", columns, strict=True))
        ).converged
    except DisconnectedError:
        connected = False
    assert connected == (np.linalg.matrix_rank(design.astype(float)) == design.shape[1] - 2)


@settings(max_examples=150)
@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=30), st.booleans())
def test_any_small_table_is_solved_or_refused(rows, partial):
    score, person, item = np.array(rows).T
    try:
        fit = fit_facets(score, {"p": person, "i": item}, partial_credit="i" if partial else None)
    except (DisconnectedError, NoFiniteSolutionError):
        return
    assert fit.converged
    assert np.nanmax(np.abs(fit.persons.measure)) < 15
    assert_allclose(
        np.bincount(fit.ratings.codes["p"], fit.fitted.residual * fit.fitted.used), 0, atol=1e-7
    )
    assert all(isinstance(note, str) for note in fit.notes)
    assert len(personal_errors(fit, "i").psem) == len(set(person))
    assert bias(fit, "p", "i").n.sum() == fit.n_used


@pytest.mark.parametrize(
    "table",
    [
        [[1, 1, 1, 0], [1, 1, 0, 1], [1, 0, 0, 0], [0, 1, 0, 0]],  # two blocks in perfect order
        [[0, 1], [1, 0], [1, 2], [2, 1]],  # the middle category can absorb everything
        [[2, 2], [2, 2]],
    ],
)
def test_data_without_a_finite_solution_are_refused(table):
    person, item = np.indices(np.shape(table)).reshape(2, -1)
    with pytest.raises(NoFiniteSolutionError, match="no finite solution"):
        fit_facets(np.ravel(table), {"person": person, "item": item})


def test_one_runaway_cluster_does_not_stop_the_rest():
    scores, facets, _ = crossed((30, 2, 3, 3))
    first = facets["person"] == 0
    without = fit_facets(*only(~first, scores, facets))
    facets["rater"] = np.where(first & (facets["rater"] == 2), 3, facets["rater"])
    scores[first & (facets["rater"] < 3)] = 5  # rater 3 rates nobody else
    fit = fit_facets(scores, facets)
    assert_allclose(fit.persons.measure[1:], without.persons.measure, atol=1e-8)
    assert (fit.persons.extreme[0], fit.persons.detached[0], fit.persons.n_used[0]) == (1, True, 12)
    assert np.isnan(fit.elements["rater"].measure[3])


def test_a_long_chain_of_raters_converges_fully():
    rng = np.random.default_rng(0)
    person, seat, criterion = np.indices((1500, 2, 6)).reshape(3, -1)
    rater = person // 5 + seat
    scores = draw(rng.normal(0, 0.7, 1500)[person] - rng.normal(0, 0.3, 301)[rater], rng)
    fit = fit_facets(scores, {"person": person, "rater": rater, "criterion": criterion})
    assert fit.converged
    assert fit.elements["rater"].measure.mean() == pytest.approx(0, abs=1e-10)
    logit = fit.persons.measure[person] - fit.elements["rater"].measure[rater]
    logit -= fit.elements["criterion"].measure[criterion]
    residual = scores - probabilities(logit, fit.scales["all"].threshold[1:]) @ range(1, 6)
    assert_allclose(np.bincount(rater, residual), 0, atol=1e-8)


def test_stopping_early_is_reported():
    fit = fit_facets(*crossed()[:2], max_iterations=1)
    assert not fit.converged
    with pytest.raises(ValueError, match="not converged"):
        fit.as_anchors()


def test_a_student_like_student_5_gets_a_wider_band():
    """Huebner & Skar's Table 8: means of 2.96 and 4.13 in the two genres, 48 ratings each."""
    scores, facets, _ = crossed((25, 2, 8, 6))
    own = facets["person"] == 5
    scores[own] = np.repeat([2, 3, 4, 3, 4, 5], [12, 26, 10, 13, 16, 19])
    fit = fit_facets(scores, facets)
    errors = personal_errors(fit, "genre")
    p = probabilities(locations(fit, facets)[own], fit.scales["all"].threshold[1:])
    mean = p @ range(1, 6)
    sem, residual = np.sqrt((p @ np.arange(1, 6) ** 2 - mean**2).sum()), scores[own] - mean
    assert errors.sem_irt[5] == pytest.approx(sem)
    assert errors.psem_item[5] == pytest.approx(np.sqrt((residual**2).sum()))
    by_genre = np.hypot(residual[:48].sum(), residual[48:].sum())
    assert errors.psem_subtest[5] == pytest.approx(by_genre)
    lower, upper = errors.band()
    assert (upper - lower)[5] == pytest.approx(2 * NormalDist().inv_cdf(0.975) * by_genre / sem**2)
    assert errors.se_theta[5] < errors.se_theta.mean()
    assert errors.se_personal[5] > 4 * errors.se_theta[5]
    assert errors.se_personal.argmax() == 5


def test_bias_and_unexpected_ratings_find_what_was_planted():
    scores, facets, truth = crossed((40, 2, 4, 4))
    cell = (facets["rater"] == 1) & (facets["criterion"] == 2)
    scores[cell] = np.maximum(scores[cell] - 1, 1)
    slip = np.flatnonzero(facets["person"] == truth["person"].argmin())[-1]
    scores[slip] = 5
    fit = fit_facets(scores, facets)
    logit, tau = locations(fit, facets), fit.scales["all"].threshold[1:]
    size = brentq(
        lambda b: (probabilities(logit[cell] + b, tau) @ range(1, 6) - scores[cell]).sum(), -5, 5
    )
    found = bias(fit, "rater", "criterion")
    worst = found.t.argmin()
    assert (found.labels["rater"][worst], found.labels["criterion"][worst]) == (1, 2)
    assert found.size[worst] == pytest.approx(size)
    assert found.p[worst] < 0.001
    odd = unexpected_ratings(fit)
    assert (odd.row[0], odd.score[0]) == (slip, 5)
    assert odd.expected[0] == pytest.approx(probabilities(logit, tau)[slip] @ range(1, 6))


def test_separation_matches_huebner_skar_table_5():
    """The tolerances allow for standard errors printed to two decimals."""
    found = separation([47.47, 49.91, 50.43, 50.95, 47.89, 53.36], [0.72] * 5 + [0.73])
    assert (found.sd, found.mse, found.reliability) == pytest.approx((2.16, 0.52, 0.89), abs=0.005)
    figures = (found.adjusted_variance, found.separation, found.strata)
    assert figures == pytest.approx((4.13, 2.82, 4.09), abs=0.02)


def test_the_fixed_chi_square_of_two_elements_is_their_squared_z():
    found = separation([0, 1], [0.3, 0.4])
    assert (found.chi_square, found.df) == (pytest.approx(4), 1)
    assert found.p == pytest.approx(2 * NormalDist().cdf(-2))
