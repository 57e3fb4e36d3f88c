"""Calibration against a plain transcription of the marginal likelihood, and known truths."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scoreband.psychometrics import Items, Priors, calibrate
from scoreband.psychometrics.irt.calibration import CannotCalibrate


def simulated(persons, items, seed=0, c=0.0, mean=0.0, sd=1.0):
    random = np.random.default_rng(seed)
    a, b = random.lognormal(0.1, 0.3, items), random.normal(0, 0.9, items)
    theta = mean + sd * random.normal(size=persons)
    p = c + (1 - c) * expit(a * (theta[:, None] - b))
    return (random.random(p.shape) < p) * 1.0, a, b


def plain_loglik(x, a, b, c=0.0, nodes=401):
    theta = np.linspace(-8, 8, nodes)
    weights = np.exp(-(theta**2) / 2)
    p = (c + (1 - c) * expit(a * (theta[:, None] - b))).T
    log_l = (x == 1) @ np.log(p) + (x == 0) @ np.log1p(-p)
    peak = log_l.max(axis=1)
    return (peak + np.log(np.exp(log_l - peak[:, None]) @ weights / weights.sum())).sum()


@pytest.mark.parametrize(
    ("persons", "items", "model", "missing"),
    [
        (20_000, 30, "2pl", 0),  # binned weighted scores
        (20_000, 30, "1pl", 0),  # raw-score groups
        (20_000, 6, "2pl", 0),  # response patterns
        (3_000, 400, "2pl", 0),  # a long test needs many nodes, and has wide bins
        (3_000, 25, "2pl", 0.4),
        (3_000, 25, "3pl", 0.02),
    ],
)
def test_every_shortcut_reaches_the_plain_likelihoods_maximum(persons, items, model, missing):
    x = simulated(persons, items, c=0.2 * (model == "3pl"))[0]
    x[np.random.default_rng(1).random(x.shape) < missing] = np.nan
    fit = calibrate(x, model, priors=Priors(slope=None, offset=None))
    best = plain_loglik(x, fit.a, fit.b, fit.c)
    assert fit.converged
    assert fit.loglik == pytest.approx(best, abs=0.01)
    direction = np.random.default_rng(2).normal(size=(2, items)) * 1e-3
    if model == "1pl":
        direction[0] = 1e-3
    up, down = (
        plain_loglik(x, fit.a + sign * direction[0], fit.b + sign * direction[1], fit.c)
        for sign in (1, -1)
    )
    assert abs(up - down) < 1e-3
    assert max(up, down) < best


def test_standard_errors_match_a_numerical_hessian():
    truth = Items.from_abc([0.8, 1.2, 1.6, 1.0], [[-1, 0.5], [0, 1], [-0.5, 0.2], [0.4, -0.2]])
    random = np.random.default_rng(3)
    x = truth.draw(random.normal(size=800), random)
    fit = calibrate(x, "gpcm")
    patterns, counts = np.unique(x, axis=0, return_counts=True)
    theta = np.linspace(-7, 7, 81)

    def loglik(values):
        likelihood = np.exp(-(theta**2) / 2)
        for scores, (a, *b) in zip(patterns.T, values.reshape(4, 3), strict=True):
            odds = np.exp(np.cumsum([0 * theta, *(a * (theta - step) for step in b)], axis=0))
            likelihood = likelihood * (odds / odds.sum(axis=0))[scores]
        return counts @ np.log(likelihood.sum(axis=1))

    best, steps = np.c_[fit.a, fit.b].ravel(), np.eye(12) * 1e-3
    hessian = [
        [sum(i * j * loglik(best + i * u + j * v) for i in (1, -1) for j in (1, -1)) for u in steps]
        for v in steps
    ]
    expected = np.sqrt(np.linalg.inv(np.array(hessian) / -4e-6).diagonal()).reshape(4, 3)
    errors = fit.standard_errors()
    assert_allclose(np.c_[errors.a, errors.b], expected, rtol=0.002)


def test_standard_errors_are_the_size_of_the_real_errors():
    x, a, b = simulated(30_000, 80, seed=4)
    fit = calibrate(x)
    errors = fit.standard_errors()
    z = np.r_[(fit.a - a) / errors.a, (fit.b - b) / errors.b]
    assert 0.8 < np.sqrt(np.mean(z**2)) < 1.25


def test_default_priors_keep_a_small_3pl_finite():
    x = simulated(250, 20, seed=5, c=0.2)[0]
    x[:, 0] = np.random.default_rng(6).random(250) < 0.2  # everyone guesses
    fit = calibrate(x, "3pl")
    assert fit.converged
    assert (fit.a < 4).all()
    assert ((fit.c > 0.05) & (fit.c < 0.4)).all()
    assert np.isfinite(fit.standard_errors().b).all()


@pytest.mark.parametrize("seed", range(3))
def test_without_a_prior_guessing_can_settle_at_zero(seed):
    x = simulated(3000, 15, seed, c=0.03)[0]
    fit = calibrate(x, "3pl", priors=Priors(None, None, None), max_iterations=100)
    assert fit.converged
    assert (fit.c < 1e-8).any()
    assert np.isfinite(fit.standard_errors().a).all()
    best = plain_loglik(x, fit.a, fit.b, fit.c, nodes=61)
    for nudge in np.vstack([np.eye(15), -np.eye(15)[fit.c > 1e-3]]) * 1e-3:
        assert plain_loglik(x, fit.a, fit.b, fit.c + nudge, nodes=61) < best


def test_guessing_that_starts_at_zero_is_not_left_there(monkeypatch):
    x = simulated(5000, 12, c=0.2)[0]
    usual = calibrate(x, "3pl", priors=Priors(guessing=None))
    monkeypatch.setattr("scoreband.psychometrics.irt.calibration.parameters.FIRST_GUESS", 1e-12)
    fit = calibrate(x, "3pl", priors=Priors(guessing=None))
    assert fit.converged
    assert_allclose(fit.c, usual.c, atol=1e-3)


def test_d_changes_the_unit_of_a_and_nothing_else():
    x = simulated(1000, 12, c=0.15)[0]
    logistic, normal = calibrate(x, "3pl"), calibrate(x, "3pl", D=1.7)
    assert_allclose(normal.a * 1.7, logistic.a)
    assert_allclose(normal.b, logistic.b)


def test_a_chain_of_booklets_with_unequal_groups_is_recovered():
    random = np.random.default_rng(7)
    truth = Items.from_abc(random.lognormal(0.1, 0.2, 60), np.linspace(-1, 2.5, 60))
    means, sds, group = np.arange(5) * 0.4, [1, 0.8, 1.2, 1, 0.9], np.repeat(np.arange(5), 3000)
    x = truth.draw(random.normal(means[group], np.take(sds, group)), random).astype(float)
    x[np.abs(np.arange(60) - 9.5 - 10 * group[:, None]) > 10] = np.nan
    first = np.arange(20)
    for anchors in (None, (first, truth.take(first))):
        fit = calibrate(x, groups=group, anchors=anchors)
        errors = fit.standard_errors()
        assert fit.converged
        assert (
            np.abs([g.mean for g in fit.groups] - means) <= 3 * np.nan_to_num(errors.mean)
        ).all()
        assert_allclose([g.sd for g in fit.groups], sds, atol=0.1)
    assert_allclose(fit.items.slope[first], truth.slope[first], rtol=0)


def test_mixed_models_are_recovered():
    models = ["3pl"] * 10 + ["2pl"] * 5 + ["gpcm"] * 3 + ["grm"] * 3
    random = np.random.default_rng(8)
    b = np.sort(random.normal(0, 0.7, (21, 3)), axis=1) + np.array([-0.3, 0, 0.3])
    b[:15, 0], b[:15, 1:], b[15, 2] = b[:15, 1], np.nan, np.nan
    is_model = np.array(models).__eq__
    truth = Items.from_abc(np.full(21, 1.3), b, 0.2 * is_model("3pl"), graded=is_model("grm"))
    fit = calibrate(truth.draw(random.normal(size=8000), random), models)
    assert fit.converged
    assert np.nanmax(np.abs(fit.b - b) / fit.standard_errors().b) < 3.5


def test_a_duplicated_item_does_not_pass_as_converged():
    x = simulated(500, 6)[0]
    fit = calibrate(np.c_[x, x[:, 0], x[:, 0]])
    assert not fit.converged
    assert set(fit.convergence.unsettled) <= {0, 6, 7}


def test_running_out_of_iterations_is_recorded():
    assert "still moving" in calibrate(simulated(500, 8)[0], max_iterations=1).convergence.reason


def test_row_order_and_blank_rows_change_nothing():
    x = simulated(900, 10)[0]
    other = np.vstack([x[::-1], np.full((3, 10), np.nan)])
    assert_allclose(calibrate(other).b, calibrate(x).b, atol=1e-8)


@pytest.mark.parametrize(
    ("cell", "message"),
    [(2, "above"), (-1, "whole"), (0.5, "whole"), (256, "whole"), (np.inf, "whole")],
)
def test_impossible_scores_are_refused(cell, message):
    x = simulated(200, 5)[0]
    x[7, 2] = cell
    with pytest.raises(ValueError, match=message):
        calibrate(x)


def test_data_without_a_solution_are_refused():
    x = simulated(400, 8)[0]
    with pytest.raises(CannotCalibrate, match="item 8: 0"):
        calibrate(np.c_[x, np.ones(400)])
    with pytest.raises(CannotCalibrate, match="item 0: 1"):
        calibrate(np.c_[x[:, 0] * 2, x], "gpcm")
    with pytest.raises(CannotCalibrate, match="identify"):
        calibrate(x[:, :2])
    x[:200, 4:] = x[200:, :4] = np.nan
    with pytest.raises(CannotCalibrate, match="share no item"):
        calibrate(x, groups=np.arange(400) // 200)
