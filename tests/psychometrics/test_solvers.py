"""The shared solvers, on problems whose answers are known in closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit
from scoreband.psychometrics.solvers import conjugate_gradients, find_roots

SHARES = np.append(np.linspace(0.01, 0.99, 50), [1e-9, 1e-6])


def logits_of(shares, start, **options):
    def evaluate(x, which):
        return shares[which] - expit(x), -expit(x) * expit(-x)

    return find_roots(evaluate, np.full(len(shares), start), **options)


@pytest.mark.parametrize("start", [0.0, -25.0, 25.0])
@pytest.mark.parametrize(
    "options",
    [{"low": -30, "high": 30}, {"low": -30, "high": 30, "last_step": 1e-6}, {"max_step": 1}],
)
def test_roots_are_found_from_where_plain_newton_diverges(start, options):
    together = logits_of(SHARES, start, **options)
    assert_allclose(together, logit(SHARES), rtol=0, atol=1e-10)
    assert_array_equal(logits_of(SHARES[-1:], start, **options), together[-1:])


def test_a_root_outside_the_bracket_gives_the_nearer_end():
    assert_allclose(logits_of(np.array([0.01, 0.99]), 0.0, low=-1, high=1), [-1, 1], atol=1e-10)


@pytest.mark.parametrize("columns", [1, slice(None)])
def test_conjugate_gradients_solve_a_vector_or_each_column(columns):
    random = np.random.default_rng(0)
    root, truth = random.normal(size=(30, 12)), random.normal(size=(12, 3))
    truth[:, 0] = 0  # solved from the start, while the others go on
    matrix, truth = root.T @ root, truth[:, columns]
    solution = np.zeros_like(truth)
    conjugate_gradients(
        lambda x: matrix @ x,
        lambda residual: residual / 30,
        solution,
        matrix @ truth,
        is_solved=lambda residual: np.abs(residual).max() < 1e-11,
        max_steps=20,
    )
    assert_allclose(solution, truth, atol=1e-10)
