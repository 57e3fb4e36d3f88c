"""Every derivative of every item model, against finite differences of its probabilities."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scoreband.psychometrics import Beta, Items, LogNormal, Normal

nan = np.nan
MIXED = Items.from_abc(
    a=[1.3, 0.8, -0.5, 0.9, 1.4, 1.1],
    b=[
        [0.2, nan, nan],
        [-1, nan, nan],
        [0.5, nan, nan],
        [0.6, -0.4, 1],
        [-1, 0, 1.5],
        [-1, 1, nan],
    ],
    c=[0, 0.22, 0, 0, 0, 0],
    graded=[False, False, False, False, True, True],
)
THETA = np.linspace(-4, 4, 9)
H = 1e-5


def test_three_parameter_curve_is_the_papers_equation_1():
    a, b, c = 0.9, 0.4, 0.2
    expected = c + (1 - c) / (1 + np.exp(-1.7 * a * (THETA - b)))
    assert_allclose(Items.from_abc([a], [b], c, D=1.7).probabilities(THETA)[1, 0], expected)


def test_polytomous_steps_are_where_the_models_put_them():
    p = MIXED.probabilities(THETA)
    assert_allclose(np.log(p[2, 3] / p[1, 3]), 0.9 * (THETA + 0.4))
    assert_allclose(p[2:, 4].sum(axis=0), 1 / (1 + np.exp(-1.4 * THETA)))
    assert_allclose(p.sum(axis=0), 1)


def test_derivatives_by_theta():
    here, up, down = (MIXED.curves(THETA + step) for step in (0, H, -H))
    assert_allclose(here.gradient, (up.log_p - down.log_p) / (2 * H), atol=1e-8)
    assert_allclose(here.curvature, (up.gradient - down.gradient) / (2 * H), atol=1e-8)
    assert_allclose(here.information, -(here.p * here.curvature).sum(axis=0), atol=1e-12)


@pytest.mark.parametrize("row", range(5))
def test_derivatives_by_parameter(row):
    def log_p(step):
        change = np.eye(5)[row] * step
        odds = MIXED.floor / (1 - MIXED.floor) * np.exp(change[4])
        moved = replace(
            MIXED,
            slope=MIXED.slope + change[0],
            offsets=MIXED.offsets + change[1:4, None],
            floor=odds / (1 + odds),
        )
        return moved.curves(THETA).log_p

    assert_allclose(
        MIXED.parameter_gradients(THETA)[row], (log_p(H) - log_p(-H)) / (2 * H), atol=1e-8
    )


@pytest.mark.parametrize("prior", [Normal(-1.4, 0.5), LogNormal(0.1, 0.5), Beta(5, 17)])
def test_prior_gradients(prior):
    value = np.array([0.4, 1.0, 2.5])
    slope = (prior.terms(value + H)[0] - prior.terms(value - H)[0]) / (2 * H)
    assert_allclose(prior.terms(value)[1], slope, atol=1e-7)


def test_curves_stay_finite_far_out():
    assert all(np.isfinite(part).all() for part in MIXED.curves(np.array([-900.0, 900.0])))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"a": [1], "b": [nan]}, "missing"),
        ({"a": [1], "b": [0], "c": 1.0}, "guessing outside"),
        ({"a": [1], "b": [[1, 0]], "graded": True}, "out of order"),
    ],
)
def test_impossible_parameters_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        Items.from_abc(**arguments)
