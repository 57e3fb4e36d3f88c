"""DIF by hand and in simulation."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scoreband.psychometrics import Items
from scoreband.psychometrics.dif import dif, dif_sums, pool_forms, purified
from scoreband.psychometrics.irt.responses import Responses


def test_one_stratum_gives_the_textbook_statistics():
    counts = np.array([[20, 30, 50], [40, 35, 25]])
    scores, focal = np.tile([0, 1, 2], 2).repeat(counts.ravel()), np.repeat([0, 1], 100)
    found = dif(counts[:, :, None, None], np.array([3]))
    assert found.chi2[0] == pytest.approx(199 * np.corrcoef(scores, focal)[0, 1] ** 2)
    assert found.effect_size[0] == pytest.approx((0.85 - 1.3) / scores.std(ddof=1))
    assert found.ets_class[0] == "CC"
    assert dif(counts[:, :, None, None], np.array([3]), 101).ets_class[0] == ""


def test_an_item_that_one_group_never_answers_is_class_c():
    assert dif(np.array([[50, 50], [100, 0]])[:, :, None, None], np.array([2])).ets_class[0] == "C"


def test_planted_dif_is_found_across_forms_and_a_weaker_group_is_not_dif():
    random, group = np.random.default_rng(0), np.arange(6000) % 2
    b = np.linspace(-1, 1, 24)[:, None] + np.array([0, 0.5])
    b[:20, 1] = np.nan
    items, theta = Items.from_abc(1.0, b), random.normal(-0.7 * group)
    x = items.draw(theta, random)
    x[:, [5, 21]] = items.draw(theta - group, random)[:, [5, 21]]
    forms = [(slice(3000), np.arange(24)), (slice(3000, None), np.arange(23, 2, -1))]

    def study(matching):
        sums = [
            dif_sums(Responses(x[rows][:, own]), group[rows], items.categories[own], matching[own])
            for rows, own in forms
        ]
        return dif(pool_forms(sums, [own for _, own in forms], 24), items.categories)

    matching = purified(study(np.ones(24, bool)))
    assert np.flatnonzero(~matching).tolist() == [5, 21]
    found = study(matching)
    assert set(found.ets_class[matching]) == {"A", "AA"}
    assert found.delta[5] == pytest.approx(-2.35, abs=3 * found.se_delta[5])


def test_a_field_test_item_joins_its_own_matching_score():
    x, group = Responses.of(np.random.default_rng(1).integers(0, 2, (50, 4))), np.arange(50) % 3
    sums = [dif_sums(x, group, np.full(4, 2), matching) for matching in (True, [1, 1, 1, 0])]
    assert_array_equal(sums[0][:, :, 3], sums[1][:, :, 3])
