"""Personal errors, bias and separation in the many-facet model."""

from statistics import NormalDist

import numpy as np
import pytest
from scipy.optimize import brentq
from scoreband.psychometrics.facets import (
    bias,
    fit_facets,
    personal_errors,
    separation,
    unexpected_ratings,
)

from .crossed_ratings import crossed, locations, probabilities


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
