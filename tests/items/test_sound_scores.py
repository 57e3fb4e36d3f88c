"""Reverse-worded items, a stray end category, the flags of many batteries, and reliability."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scoreband.psychometrics import Items


@pytest.fixture
def survey(study):
    """Twelve items answered from 1 to 5."""
    random = np.random.default_rng(4)
    steps = random.normal(0, 0.3, (12, 1)) + np.array([-1.5, -0.5, 0.5, 1.5])
    study.x = 1 + Items.from_abc(1.3, steps).draw(random.normal(size=600), random)
    study.responses = study.frame(study.x)
    study.items = study.items.with_columns(min_score=1, max_score=5)
    return study


def test_reversed_items_are_held_until_declared_and_then_score_as_if_recoded(survey):
    right = survey.run().scores
    reverse = np.arange(12) % 2 == 1
    survey.responses = survey.frame(np.where(reverse, 6 - survey.x, survey.x))
    (hold,) = survey.run('[key_check]\naccept = ["q1"]').outcome.holds
    assert "q2, q4, q6, q8, q10, q12" in hold
    assert "`reverse`" in hold
    survey.items = survey.items.with_columns(reverse=reverse)
    assert_frame_equal(survey.run().scores, right)


def test_a_keyed_item_cannot_be_reversed(study):
    study.item_column("key", "1")
    study.item_column("reverse", None, q2="yes")
    assert "reversed although they have a key" in study.refusal()


def test_a_missing_code_that_is_read_as_the_lowest_score_is_held(survey):
    skipped = np.random.default_rng(0).random(survey.x.shape) < 0.04
    survey.responses = survey.frame(survey.x * ~skipped)
    survey.items = survey.items.with_columns(min_score=0)
    assert "the score 0 is rare" in survey.run().outcome.holds[0]


def test_twelve_batteries_flag_the_stated_share_of_sound_examinees(study):
    random, ids = np.random.default_rng(2), [f"q{number}" for number in range(180)]
    truth = Items.from_abc(random.uniform(0.9, 1.8, 180), random.normal(size=180))
    study.responses = study.frame(truth.draw(random.normal(size=4000), random), ids)
    study.items = pl.DataFrame({"item_id": ids, "battery": np.repeat(list("abcdefghijkl"), 15)})
    study.bank = pl.DataFrame(
        {"item_id": ids, "D": 1, "a": truth.slope, "b": truth.difficulties[0]}
    )
    scores = study.run(model="drift = false", bank=True).scores
    assert scores["flags"].str.contains("misfit").mean() == pytest.approx(0.01, abs=0.005)


def test_the_summary_gives_the_reliability_that_the_responses_show(study):
    x = study.truth.draw(np.random.default_rng(1).normal(0, 0.4, 40), np.random.default_rng(2))
    study.responses = study.frame(x)
    alpha = 12 / 11 * (1 - x.var(axis=0).sum() / x.sum(axis=1).var())
    assert f"Reliability: alpha {alpha:.2f}, " in study.run(bank=True).outcome.summary[2]
