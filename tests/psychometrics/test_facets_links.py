"""Designs that are disconnected, weakly linked or without a finite solution."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scoreband.psychometrics.facets import (
    DisconnectedError,
    NoFiniteSolutionError,
    bias,
    fit_facets,
    personal_errors,
)

from .crossed_ratings import crossed, draw, only, probabilities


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
