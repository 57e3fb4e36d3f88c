"""From files to tables: what the stages add to the mathematics."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scoreband.psychometrics import Items, calibrate, score
from scoreband.schemas.tables.items import SCORES
from scoreband.schemas.tables.rules import OutputError, check_table


def test_tables_hold_what_the_library_computes(study):
    ran = study.run('[scoring]\ntheta = "ml"\nlevel = 0.68', model="D = 1.7")
    fit = calibrate(study.x)
    people = score(study.x, fit, "ml", study.items["subtest"])
    assert_allclose(ran.bank["a"], fit.a / 1.7)
    assert_allclose(ran.bank["se_b"], fit.standard_errors().b)
    for name in ("theta", "raw_score", "psem_item", "psem_subtest", "se_personal"):
        assert_allclose(ran.scores[name], getattr(people, name), atol=1e-7)
    assert_allclose(ran.scores["theta_upper"], people.band(0.68)[1], atol=1e-7)
    assert ran.subtests["observed_c"].to_list() == study.x[:, :4].sum(axis=1).tolist()
    assert_allclose(ran.items["p_value"], study.x.mean(axis=0))
    assert ran.outcome.manifest["calibration"]["loglik"] == pytest.approx(fit.loglik)


@pytest.mark.parametrize("model", ["rasch", "3pl"])
def test_a_runs_bank_reproduces_its_scores_and_its_prior(study, model):
    first = study.run('[scoring]\ntheta = "eap"', model=f'type = "{model}"')
    study.bank, study.responses = first.bank, study.responses[17]
    alone = study.run('[scoring]\ntheta = "eap"', bank=True)
    assert_frame_equal(alone.scores, first.scores[17], check_exact=True)
    assert_frame_equal(alone.bank, first.bank, check_exact=True)


def test_order_chunks_and_forms_move_nobody(study, monkeypatch):
    study.items = pl.concat(
        [
            study.items[:9].with_columns(form=pl.lit("A")),
            study.items[3:].with_columns(form=pl.lit("B")),
        ]
    )
    on_a = pl.int_range(pl.len()) % 3 == 0
    study.responses = study.responses.with_columns(
        *(pl.when(~on_a).then(item).alias(item) for item in study.ids[9:]),
        *(pl.when(on_a).then(item).alias(item) for item in study.ids[:3]),
        form=pl.when(on_a).then(pl.lit("A")).otherwise(pl.lit("B")),
    )
    whole = study.run(responses='form = "form"', bank=True)
    alone = score(study.x[1, 3:], study.truth.take(np.arange(3, 12)))
    assert whole.scores["theta"][1] == pytest.approx(alone.theta[0])
    monkeypatch.setattr("scoreband.tasks.validation.responses.CHUNK_ROWS", 150)
    monkeypatch.setattr("scoreband.tasks.sems.scores.WINDOW_ROWS", 170)
    order = np.random.default_rng(1).permutation(600)
    study.responses = study.responses[order]
    shuffled = study.run(responses='form = "form"', bank=True)
    for name in ("scores", "sems", "subtests"):
        assert_frame_equal(shuffled.tables[name], whole.tables[name][order], check_exact=True)


def test_blank_zero_and_perfect_tests(study):
    for row, value in enumerate([None, "0", "1"]):
        for item in study.ids:
            study.set(row, item, value)
    ran = study.run(responses='blank = "omitted"')
    assert ran.scores["status"][:3].to_list() == ["not_attempted", "scored", "scored"]
    assert ran.scores["theta"].is_null().arg_true().to_list() == [0]
    assert ran.scores["extreme"][:3].to_list() == [None, True, True]
    assert (ran.scores["theta_lower"][1], ran.scores["theta_upper"][2]) == (-np.inf, np.inf)
    assert ran.bank["n"].unique().to_list() == [599]


def test_the_model_band_ignores_the_personal_sems(study):
    scores = study.run('[scoring]\nband = "model"', bank=True).scores.filter(~pl.col("extreme"))
    assert_allclose(scores["theta_upper"] - scores["theta"], 1.959964 * scores["se_theta"], 1e-6)


def test_an_examinee_lost_on_one_subtest_is_flagged(study):
    for item, value in zip(study.ids, "000011111111", strict=True):
        study.set(0, item, value)
    first = study.run(bank=True).scores.row(0, named=True)
    assert first["flags"] == "variable_subtests;misfit"
    assert first["se_personal"] > 2 * first["se_theta"]


def test_a_fit_that_did_not_converge_holds_the_run(study):
    study.responses = study.responses.with_columns(q2=pl.col("q1"), q3=pl.col("q1"))
    ran = study.run()
    assert "did not converge" in ran.outcome.holds[0]
    assert "q2" in ran.outcome.holds[0]
    assert not ran.outcome.manifest["calibration"]["converged"]
    assert {"scores", "sems", "bank"}.isdisjoint(ran.tables)
    assert ran.items.height == 12


def test_priors_are_adjustable(study):
    tight = "[model.priors]\nguessing = { alpha = 1001, beta = 9001 }\nslope = false"
    assert_allclose(study.run(tight, model='type = "3PL"').bank["c"], 0.1, atol=0.003)


def test_a_band_that_misses_its_score_cannot_leave(study):
    scores = study.run(bank=True).scores
    with pytest.raises(OutputError, match="band holds theta"):
        check_table(scores.with_columns(theta_upper=pl.col("theta") - 1), SCORES)


@pytest.mark.parametrize(
    ("state", "calibrated_on", "counted"),
    [
        ("omitted", 600, 12),
        ("multiple", 600, 12),
        ("not_reached", 599, 12),
        ("not_administered", 599, 11),
    ],
)
def test_each_missing_state_has_its_own_policies(study, state, calibrated_on, counted):
    study.set(0, "q5", "9")
    ran = study.run(responses=f"{state} = [9]")
    assert ran.bank["n"][4] == calibrated_on
    assert ran.scores["max_raw_score"][0] == counted
    assert ran.items[state][4] == pytest.approx(1 / 600)


def test_policies_and_attemptedness_are_settings(study):
    for item in study.ids[2:]:
        study.set(0, item, None)
    study.set(1, "q3", None)
    study.set(1, "q12", None)
    ran = study.run(
        '[missing]\nmin_attempted = 3\nnot_reached = { scoring = "ignore" }',
        responses='blank = "omitted"\ntrailing_omits = "not_reached"',
    )
    assert ran.scores["status"][0] == "not_attempted"
    assert ran.scores["max_raw_score"][1] == 11
    assert ran.bank["n"].to_list() == [599] * 11 + [598]


def test_keys_several_answers_credit_to_all_and_a_dropped_item(study):
    letters = np.where(
        study.x == 1, "B", np.random.default_rng(0).choice(["a", "D"], study.x.shape)
    )
    study.responses = study.frame(letters)
    study.item_column("key", "B", q1="b | D", q2="ALL")
    study.item_column("role", None, q3="Dropped")
    study.set(0, "q3", "?")
    ran = study.run()
    x = np.c_[letters[:, 0] != "a", study.x[:, 3:]]
    assert ran.scores["raw_score"].to_list() == (x.sum(axis=1) + 1).tolist()
    assert ran.scores["max_raw_score"].unique().to_list() == [11]
    assert_allclose(ran.scores["theta"], score(x, calibrate(x)).theta, atol=1e-7)
    assert ran.bank["key"][:2].to_list() == ["B|D", "B"]


def test_options_with_gaps_keep_their_codes(study):
    study.responses = study.frame(np.where(study.x == 1, 7, 2))
    study.item_column("key", "7")
    assert study.run().scores["raw_score"].to_list() == study.x.sum(axis=1).tolist()


def test_field_test_items_are_calibrated_and_move_no_score(study):
    study.item_column("role", None, q11="dropped", q12="dropped")
    without = study.run('[scoring]\ntheta = "eap"')
    study.item_column("role", None, q11="field test", q12="field_test")
    study.responses = study.responses.with_columns(q12=pl.lit("0"))
    ran = study.run('[scoring]\ntheta = "eap"')
    assert_frame_equal(ran.scores, without.scores, check_exact=True)
    trial = ran.bank.row(-1, named=True)
    assert trial["item_id"] == "q11"
    assert trial["b"] == pytest.approx(study.truth.difficulties[0, 10], abs=3 * trial["se_b"])
    assert any(
        "not calibrated into the bank (each has a score that nobody got): q12" in note
        for note in ran.outcome.notes
    )


def test_a_mixed_format_test_scored_from_1(study):
    random = np.random.default_rng(3)
    b = np.c_[np.linspace(-1.5, 0.5, 12), np.full((12, 2), np.nan)]
    b[10:, 1:] = [0.8, 1.5]
    x = Items.from_abc(np.full(12, 1.3), b, graded=np.arange(12) == 11).draw(
        random.normal(size=900), random
    )
    study.responses = study.frame(x + (np.arange(12) >= 10))
    study.item_column("min_score", None, q11=1, q12=1)
    study.item_column("max_score", None, q11=4, q12=4)
    study.item_column("model", None, q12="GRM")
    ran = study.run()
    fit = calibrate(x, ["2pl"] * 10 + ["gpcm", "grm"])
    assert ran.bank["model"][-3:].to_list() == ["2pl", "gpcm", "grm"]
    assert_allclose(ran.bank.select("b1", "b2", "b3")[10:], fit.b[10:])
    assert ran.scores["raw_score"].to_list() == (x.sum(axis=1) + 2).tolist()
    study.bank, study.items = ran.bank, study.items.select("item_id", "subtest")
    assert_frame_equal(study.run(bank=True).scores, ran.scores, check_exact=True)


@pytest.mark.parametrize(("gap", "populations"), [(0.0, 0), (1.0, 2)])
def test_forms_get_their_own_populations_when_they_differ(study, gap, populations):
    random = np.random.default_rng(5)
    second = np.arange(4000) >= 2000
    x = study.truth.draw(random.normal(gap * second), random).astype(float)
    x[second, :4] = x[~second, 8:] = np.nan
    study.responses = study.frame(x).with_columns(
        pl.col(study.ids).replace("NaN", None), form=np.where(second, "B", "A")
    )
    study.items = pl.DataFrame(
        {"item_id": study.ids[:8] + study.ids[4:], "form": ["A"] * 8 + ["B"] * 8}
    )
    ran = study.run(responses='form = "form"')
    assert len(ran.outcome.manifest["calibration"]["by_form"]) == populations
    on_cohort_scale = (study.bank["b"] - gap / 2) / np.hypot(1, gap / 2)
    assert ((ran.bank["b"] - on_cohort_scale).abs() < 3.5 * ran.bank["se_b"]).all()
