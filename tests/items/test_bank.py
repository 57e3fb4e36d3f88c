"""Banks in every accepted form give the same curves, and unsafe ones are refused."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scoreband.psychometrics import score
from scoreband.schemas.study import load_study
from scoreband.schemas.study.items import BankSource
from scoreband.tasks.validation.bank import build_items, read_parameters
from scoreband.tasks.validation.bank_file import read_bank
from scoreband.tasks.validation.items_file import read_item_map

THETA = np.linspace(-2, 2, 5)


def curves(tmp_path, text, **settings):
    (tmp_path / "bank.csv").write_text(text)
    bank = read_bank(BankSource(file=tmp_path / "bank.csv", **settings), {}, "2pl")
    return build_items(list(read_parameters(bank).values())).probabilities(THETA)[:, 0]


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("item_id,D,a,b,c\nq,1.7,1,0.5,0.2\n", {}),
        ("item_id,a,b,c\nq,1,0.5,0.2\n", {"D": 1.7}),
        ("Item_ID;D;A;B;C\nq;1;1,7;0,5;0,2\n", {}),
        ('"","a1","d","g","u"\n"q",1.7,-0.85,0.2,1\n', {}),
        ('"","a","b","g","u"\n"q",1.7,0.5,0.2,1\n', {}),
        ("item_id,a,b,c,d\nq,1,0.5,0.2,-0.85\n", {}),
    ],
)
def test_one_3pl_item_written_six_ways(tmp_path, text, settings):
    expected = 0.2 + 0.8 / (1 + np.exp(-1.7 * (THETA - 0.5)))
    assert_allclose(curves(tmp_path, text, **settings)[1], expected)


@pytest.mark.parametrize("name", ["*", "^a$"])
def test_an_items_file_may_have_notes_under_any_name(study, name):
    study.items = study.items.hstack([pl.Series(name, ["note"] * 12)])
    assert read_item_map(load_study(study.write()).items).frame["item_id"].to_list() == study.ids


def test_mirts_polytomous_items(tmp_path):
    graded = curves(tmp_path, '"","a1","d1","d2","d3"\n"q",1.5,1,-2,NA\n')
    assert_allclose(graded[2], 1 / (1 + np.exp(2 - 1.5 * THETA)))
    credit = curves(tmp_path, '"","a1","ak0","ak1","ak2","d0","d1","d2"\n"q",1.5,0,1,2,0,1,-2\n')
    assert_allclose(np.log(credit[2] / credit[0]), 3 * THETA - 2)


def test_a_bank_is_joined_by_id_and_keeps_what_it_held(study):
    spare = pl.DataFrame({"item_id": ["unused"], "D": 1.7, "a": 1.0, "b": 0.0})
    study.bank = pl.concat([study.bank.reverse(), spare]).with_columns(author=pl.lit("=x"))
    ran = study.run(bank=True)
    assert_allclose(ran.scores["theta"], score(study.x, study.truth).theta, atol=1e-8)
    assert ran.bank.select(study.bank.columns).equals(study.bank)


def test_new_items_go_onto_the_banks_scale(study):
    random = np.random.default_rng(2)
    study.responses = study.frame(study.truth.draw(random.normal(0.7, 1.2, 5000), random))
    truth, study.bank = study.bank, study.bank[::2]
    ran = study.run(model="new_items = true", bank=True)
    assert ran.bank[:6].select(truth.columns).equals(study.bank)
    assert_allclose(ran.bank["b"][6:], truth["b"][1::2], atol=0.15)
    population = ran.outcome.manifest["calibration"]["population"]
    assert population == pytest.approx({"mean": 0.7, "sd": 1.2}, abs=0.07)


def test_parameters_from_an_old_key_are_not_used_until_recalibrated(study):
    study.responses = study.frame(np.where(study.x == 1, "B", "C"))
    study.item_column("key", "B")
    study.bank = study.bank.with_columns(
        key=pl.Series(["C"] + ["B"] * 11), b=pl.col("b").replace(-1.5, 3)
    )
    assert "key has changed since bank.csv was calibrated (q1)" in study.refusal(bank=True)
    fixed = study.run(bank=True, model='recalibrate = ["q1"]').bank.row(0, named=True)
    assert (fixed["key"], fixed["b"]) == ("B", pytest.approx(-1.5, abs=0.4))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda bank: bank.drop("D"), "metric is not stated"),
        (lambda bank: bank.drop("b"), "b: 12 items without this parameter"),
        (lambda bank: bank.with_columns(c=1.2), "c: 12 values not below 1"),
        (lambda bank: bank.with_columns(c=0.2, model=pl.lit("2pl")), "guessing outside the 3PL"),
        (lambda bank: bank.with_columns(a=0.0), "slope of 0"),
        (lambda bank: bank.with_columns(b=pl.lit("inf")), "line 2, column b"),
        (
            lambda bank: bank.with_columns(item_id="x" + pl.col("item_id")),
            "no counted item in bank",
        ),
        (lambda bank: pl.concat([bank, bank[0]]), "same value"),
        (lambda bank: bank.with_columns(prior_mean="b", prior_sd=1.0), "differ between the items"),
        (lambda bank: bank.rename({"b": "b1"}).with_columns(b2=2.0), "no polytomous model"),
    ],
)
def test_unsafe_banks_are_refused(study, edit, message):
    study.bank = edit(study.bank)
    assert message in study.refusal(bank=True)


def test_a_field_test_item_needs_100_examinees_to_enter_the_bank(study):
    study.item_column("role", q6="field_test", q7="field_test")
    study.bank = study.bank.filter(~pl.col("item_id").is_in(["q6", "q7"]))
    study.responses = study.responses.with_columns(
        pl.when(pl.row_index() < n).then(item) for item, n in (("q6", 99), ("q7", 100))
    )
    ran = study.run(responses='blank = "not_administered"', model="drift = false", bank=True)
    assert ran.bank[10:].select("item_id", "n").rows() == [("q7", 100)]
    assert "(fewer than 100 examinees took each): q6." in " ".join(ran.outcome.notes)


def test_an_item_that_could_not_be_recalibrated_is_said_to_keep_its_row(study):
    study.item_column("role", q6="field_test")
    study.responses = study.responses.with_columns(pl.when(pl.row_index() < 60).then("q6"))
    model = 'drift = false\nrecalibrate = ["q5", "q6"]'
    ran = study.run(responses='blank = "not_administered"', model=model, bank=True)
    assert ran.bank[5].select(study.bank.columns).equals(study.bank[5])
    assert "the bank keeps their old parameters: q6." in " ".join(ran.outcome.notes)
