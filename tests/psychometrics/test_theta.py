"""Theta against brute force on a fine grid, and independent of everyone else in the file."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from scoreband.psychometrics import Items, Population, classical_sems, person_fit, score

METHODS = ["ml", "wle", "eap", "map"]


def every_pattern(items):
    return np.array(list(itertools.product([0, 1], repeat=items)), dtype=float)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(3))
def test_3pl_theta_is_the_global_maximum(method, seed):
    random = np.random.default_rng(seed)
    a, b, c = random.uniform(0.6, 3.5, 8), random.normal(0, 1.5, 8), random.uniform(0.1, 0.3, 8)
    x, grid = every_pattern(8), np.linspace(-14, 14, 14_001)
    known = expit(a * (grid[:, None] - b))
    p, q = c + (1 - c) * known, (1 - c) * expit(-a * (grid[:, None] - b))
    height = x @ np.log(p).T + (1 - x) @ np.log(q).T
    if method == "wle":  # Warm's weight is the integral of J / 2I, not the root of I
        first = a * known * q
        term = (first**2 * a * (1 - 2 * known) / (p * q)).sum(1) / (2 * (first**2 / (p * q)).sum(1))
        height += (np.cumsum(term) - term / 2) * (grid[1] - grid[0])
    elif method != "ml":
        height -= (grid - 0.3) ** 2 / (2 * 1.2**2)
    people = score(x, Items.from_abc(a, b, c), method, prior=Population(0.3, 1.2))
    if method == "eap":
        weights = np.exp(height) / np.exp(height).sum(axis=1, keepdims=True)
        assert_allclose(people.theta, weights @ grid, atol=1e-6)
        assert_allclose(people.se_theta**2, weights @ grid**2 - (weights @ grid) ** 2, atol=1e-5)
        return
    inside = height.max(axis=1) > height[:, [0, -1]].max(axis=1) + 1e-5
    assert inside.sum() > 100
    assert_allclose(people.theta[inside], grid[height.argmax(axis=1)][inside], atol=0.002)
    assert (people.extreme[height.argmax(axis=1) == 0] == -1).all()


def test_rasch_closed_forms():
    """With n equal items, ML is log(r / (n - r)), and WLE adds a half to each count."""
    raw = np.arange(21)
    x, items = np.arange(20) < raw[:, None], Items.from_abc(np.ones(20), np.zeros(20))
    assert_allclose(score(x, items, "wle").theta, np.log((raw + 0.5) / (20.5 - raw)), atol=1e-7)
    moved = raw.clip(0.3, 19.7)
    assert_allclose(score(x, items, "ml").theta, np.log(moved / (20 - moved)), atol=1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_zero_and_perfect_scores_are_finite_outermost_and_open_ended(method):
    items = Items.from_abc([0.2, 0.9, 1.5, 2.4, 1.1], [2, -1, 0, 0.5, 1])
    people = score(every_pattern(5), items, method)
    lower, upper = people.band()
    assert np.isfinite([people.theta, people.se_personal]).all()
    assert (people.theta.argmin(), people.theta.argmax()) == (0, 31)
    assert people.extreme.tolist() == [-1, *[0] * 30, 1]
    assert np.isinf(lower).nonzero()[0].tolist() == [0]
    assert np.isinf(upper).nonzero()[0].tolist() == [31]


@pytest.mark.parametrize("method", ["ml", "wle"])
def test_scores_at_chance_do_not_get_a_band_that_covers_the_whole_scale(method):
    random = np.random.default_rng(0)
    items = Items.from_abc(random.lognormal(0.3, 0.3, 40), random.normal(0, 1, 40), 0.2)
    theta = random.normal(-2.5, 0.7, 3000)
    x = items.draw(theta, random)
    x[0] = 0
    people = score(x, items, method)
    low, upper = people.extreme < 0, people.band(personal=False)[1]
    assert upper[low].max() < 0
    assert (theta[low] < upper[low]).mean() > 0.95


@pytest.mark.parametrize("method", METHODS)
def test_a_blank_test_has_no_score(method):
    items = Items.from_abc([1, 1, 1], [0, 1, 2])
    people = score([[None] * 3, [1, None, 0]], items, method)
    assert np.isnan([people.theta[0], people.raw_score[0], people.psem[0]]).all()
    assert people.theta[1] == pytest.approx(score([1, 0], items.take([0, 2]), method).theta[0])
    assert np.isnan(score([[np.nan] * 3], items, method).theta).all()


@pytest.mark.parametrize("method", METHODS)
def test_scoring_each_pattern_once_changes_no_digit(method):
    random = np.random.default_rng(2)
    items = Items.from_abc([1, 1.4, 0.8], [[-1, np.nan], [0, 1], [0.5, np.nan]], [0.2, 0, 0])
    x = items.draw(random.normal(size=500), random).astype(float)
    x[random.random(x.shape) < 0.3] = np.nan
    pooled, plain = (score(rows, items, method, [0, 1, 1]) for rows in (x, x[:60]))
    for name, values in vars(plain).items():
        assert_array_equal(getattr(pooled, name)[..., :60], values)


def test_eap_of_a_very_long_test_far_from_the_prior():
    items = Items.from_abc(np.ones(1500), np.full(1500, 5.0))
    people = score([np.arange(1500) % 2], items, "eap", prior=Population(0, 0.4))
    assert people.theta[0] == pytest.approx(5 * 375 / (375 + 6.25), abs=0.001)


@settings(max_examples=25)
@given(
    st.integers(0, 10**6), st.sampled_from(METHODS), st.sampled_from([0, 0.01, 0.5]), st.booleans()
)
def test_row_order_chunk_size_and_company_change_no_digit(seed, method, missing, mixed):
    random = np.random.default_rng(seed)
    n = int(random.integers(3, 30))
    kind = random.integers(0, 4, n) * mixed
    b = np.sort(random.normal(0, 1.2, (n, 3)), axis=1)
    b[kind < 2, 1:] = np.nan
    items = Items.from_abc(random.lognormal(0, 0.4, n), b, 0.2 * (kind == 1), graded=kind == 3)
    x = items.draw(random.normal(0, 1.5, 400), random).astype(float)
    x[random.random(x.shape) < missing] = np.nan
    subtests = random.integers(0, 3, n)

    def results(rows):
        people = score(x[rows], items, method, subtests)
        fit = vars(person_fit(x[rows], items, people.theta, subtests)) | {"item_sums": people.theta}
        sems = classical_sems(
            x[rows], subtests, item_means=np.full(n, 0.6), max_scores=items.categories - 1
        )
        return np.vstack([*vars(people).values(), *fit.values(), *vars(sems).values()])

    together = results(slice(None))
    for rows in (random.permutation(400), random.permutation(400)[:7], [0], [399]):
        assert_array_equal(results(rows), together[:, rows])
    with pytest.MonkeyPatch.context() as patch:
        for module in ("responses", "at_theta"):
            patch.setattr(
                f"scoreband.psychometrics.irt.{module}.slices",
                lambda rows, *_, **__: [
                    slice(start, min(start + 57, rows)) for start in range(0, rows, 57)
                ],
            )
        assert_array_equal(results(slice(None)), together)


def test_the_mathematics_imports_neither_prefect_nor_polars():
    code = "import sys, scoreband.psychometrics; print({'prefect', 'polars'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_eap_where_the_chance_of_no_points_underflows():
    """Against a fine grid. With 100 steps, log P(0) passes -708 well inside the posterior."""
    steps, grid = np.linspace(-9, 3, 100), np.linspace(-10, 10, 20_001)
    logits = np.cumsum(np.append(0, np.full(100, 2.0)) * (grid[:, None] - np.append(0, steps)), 1)
    weights = softmax(logits, axis=1)[:, [70, 100]].T * np.exp(-(grid**2) / 2)
    people = score([[70], [100]], Items.from_abc([2.0], [steps]), "eap")
    assert_allclose(people.theta, weights @ grid / weights.sum(axis=1), atol=1e-6)
