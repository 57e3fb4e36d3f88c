"""Links that are known exactly, and drift in simulated cohorts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scoreband.psychometrics import Items, Population, calibrate
from scoreband.psychometrics.irt.drift import anchor_drift
from scoreband.psychometrics.irt.linking import link

STEPS = np.array([[-1, np.nan], [0.4, np.nan], [-0.5, 0.7], [0, 1.2], [0.8, np.nan]])
SLOPES = np.array([1.0, 1.4, 0.8, 1.2, 1.6])


def on_scale(slope, intercept, moved=0.0):
    b = (STEPS + np.reshape(moved, (-1, 1)) - intercept) / slope
    return Items.from_abc(SLOPES * slope, b, [0.2, 0, 0, 0, 0.15], graded=[0, 0, 0, 1, 0])


@pytest.mark.parametrize("method", ["mean_mean", "mean_sigma", "haebara", "stocking_lord"])
@pytest.mark.parametrize("slope", [1, 1.3])
def test_an_exact_link_is_recovered(method, slope):
    new, base = on_scale(slope, -0.6), on_scale(1, 0)
    found = link(new, base, method, shift_only=slope == 1)
    assert_allclose(found.items(new).offsets, base.offsets, atol=1e-7)
    moved = found.population(Population(1, 2))
    assert (moved.mean, moved.sd) == pytest.approx((slope - 0.6, 2 * slope))


@pytest.mark.parametrize("item", range(5))
def test_displacement_is_the_shift_in_the_banks_units(item):
    moved = 0.5 * np.eye(5)[item]
    found = anchor_drift(on_scale(1, 0), on_scale(1.3, 0.4, moved), Population(), 5000)
    assert_allclose(found.displacement, moved, atol=1e-6)
    assert np.flatnonzero(found.drifting).tolist() == [item]
    assert (found.link.slope, found.link.intercept) == pytest.approx((1.3, 0.4))


@pytest.mark.parametrize("anchors", [1, 2])
def test_too_few_anchors_to_say_which_moved(anchors):
    own, free = np.arange(anchors), on_scale(1, 0, np.eye(5)[0])
    found = anchor_drift(on_scale(1, 0).take(own), free.take(own), Population(), 5000)
    assert not found.drifting.any()
    assert np.isfinite(found.displacement).all()
    assert anchors == 1 or found.displacement[0] > 0 > found.displacement[1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shift_only", [False, True])
@pytest.mark.parametrize("slope", [1, 100])
def test_a_degenerate_free_calibration_is_refused(slope, shift_only):
    """360 logits from the cohort a curve's squared slope is exp(-720), a denormal number."""
    b = np.linspace(-1, 1, 5)
    bank, free = Items.from_abc(slope, b / slope), Items.from_abc(slope, (b + 360) / slope)
    with pytest.raises(ValueError, match="flat where the cohort is"):
        anchor_drift(bank, free, Population(0, 1 / slope), 500, shift_only=shift_only)


def simulate(random, anchors, drifted, model, persons=2000):
    """A cohort of mean 0.3 and SD 1.1, for which the first anchors are 0.5 harder."""
    total, own = anchors + 20, np.arange(anchors)
    a = np.ones(total) if model == "rasch" else random.lognormal(0.2, 0.25, total)
    b, c = random.uniform(-1.5, 1.5, total), 0.2 * (model == "3pl")
    now = Items.from_abc(a, b + 0.5 * (np.arange(total) < drifted), c)
    fit = calibrate(now.draw(random.normal(0.3, 1.1, persons), random), model)
    bank, free = Items.from_abc(a, b, c).take(own), fit.items.take(own)
    return anchor_drift(bank, free, fit.population, persons, shift_only=model == "rasch")


@pytest.mark.parametrize(
    ("anchors", "drifted", "model"), [(5, 1, "rasch"), (15, 2, "3pl"), (60, 6, "2pl")]
)
def test_power_false_alarms_and_standard_errors(anchors, drifted, model):
    random = np.random.default_rng(0)
    runs = [simulate(random, anchors, drifted, model) for _ in range(10)]
    marks = np.array([run.drifting for run in runs])
    assert marks[:, :drifted].mean() >= 0.8
    assert marks[:, drifted:].mean() < 0.01
    assert 0.75 < np.std([(run.displacement / run.se)[drifted:] for run in runs]) < 1.3
