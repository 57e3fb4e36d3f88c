"""The key check on simulated answer sheets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scoreband.psychometrics.classical import item_statistics, item_sums
from scoreband.psychometrics.irt.items import Items
from scoreband.psychometrics.irt.responses import Responses
from scoreband.psychometrics.keys import (
    likely_miskeys,
    likely_reversed,
    option_statistics,
    option_sums,
)


def sheets(random, persons, items):
    """Option 0 is right. Option 1 draws most wrong answers, and more of them from the able."""
    a, b = random.lognormal(0.2, 0.3, items), random.normal(0.5, 1.1, items).clip(-3, 2.5)
    theta = random.normal(size=persons)
    right = Items.from_abc(a, b, random.uniform(0.1, 0.25, items)).draw(theta, random)
    lure = random.uniform(0, 1.5, items) + random.uniform(0, 0.4, items) * theta[:, None]
    other = random.integers(2, 4, right.shape)
    return np.where(right, 0, np.where(random.logistic(size=right.shape) < lure, 1, other))


def check(options, key):
    sums = option_sums(options, Responses.of(options == key), 4)
    return likely_miskeys(option_statistics(sums), np.eye(4)[key])


@pytest.mark.parametrize(("persons", "items"), [(30, 10), (30, 200), (500, 40), (3000, 20)])
def test_sound_tests_raise_no_alarm(persons, items):
    random, alarms = np.random.default_rng(0), 0
    for _ in range(100):
        options = sheets(random, persons, items)
        alarms += check(options, np.zeros(items, int)).likely.any()
        alarms += likely_reversed(item_statistics(item_sums(Responses.of(options == 0)))).any()
    assert alarms == 0


def test_planted_miskeys_are_found_with_the_right_option():
    random, caught = np.random.default_rng(1), 0
    for _ in range(40):
        found = check(sheets(random, 2000, 40), np.append(random.integers(1, 4), np.zeros(39, int)))
        caught += found.option[0] == 0
    assert caught >= 36


def test_sums_add_up_and_agree_with_item_statistics_despite_gaps():
    random = np.random.default_rng(2)
    options = sheets(random, 400, 8)
    options[random.random(options.shape) < 0.3] = -1
    x = np.where(options < 0, np.nan, options == 0)
    halves = [option_sums(options[h], Responses.of(x[h]), 4) for h in (slice(99), slice(99, None))]
    found, classical = option_statistics(sum(halves)), item_statistics(item_sums(Responses.of(x)))
    assert_allclose(found.share[:, 0], np.nanmean(x, axis=0))
    assert_allclose(found.r_option_rest[:, 0], classical.r_item_rest)
    assert not likely_miskeys(found, np.ones((8, 4))).likely.any()
