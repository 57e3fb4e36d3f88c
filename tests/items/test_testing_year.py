"""The key check, linking, drift and DIF, mostly on the two simulated years."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scoreband.cli.main import main
from scoreband.psychometrics import Items

DATA = Path(__file__).parents[2] / "data"


@pytest.fixture
def year(study):
    """The second year's files, and a way to run them with one setting added to [model]."""
    shutil.copytree(DATA / "annual/2027", study.folder, dirs_exist_ok=True)
    text = (study.folder / "study.toml").read_text()

    def write(model="", more=""):
        edited = text.replace("[model]", f"[model]\n{model}") + more
        (study.folder / "study.toml").write_text(edited)
        return study.folder / "study.toml"

    study.write = write
    return study


@pytest.mark.parametrize("example", ["verbal", "annual"])
def test_the_examples_are_what_simulate_writes(example, tmp_path):
    assert main(["simulate", example, "--out", str(tmp_path)]) == 0
    for file in tmp_path.rglob("responses.csv"):
        assert file.read_bytes() == (DATA / example / file.relative_to(tmp_path)).read_bytes()
    assert main(["simulate", example, "--out", str(tmp_path)]) == 2


@pytest.mark.parametrize("example", ["annual", "writing"])
def test_an_example_of_fixed_length_refuses_another(example, tmp_path):
    assert main(["simulate", example, "--items", "9", "--out", str(tmp_path)]) == 2
    assert not any(tmp_path.iterdir())


def test_the_drifting_anchor_is_found_and_its_effect_shown(year):
    held = year.run()
    assert held.checks.filter(verdict="held")["id"].to_list() == ["drift:m05"]
    assert not {"scores", "bank"} & held.tables.keys()
    ran = year.run("", '[release]\naccept = ["drift:m05"]\nreason = "Committee"')
    assert ran.drift_impact.equals(held.drift_impact)
    drifting = ran.drift.filter("drifting").row(0, named=True)
    assert ran.drift["drifting"].sum() == 1
    assert (drifting["item_id"], drifting["displacement"]) == ("m05", pytest.approx(-0.9, abs=0.1))
    counts = ran.outcome.manifest["examinees"]
    assert counts["scored"] + sum(counts["not_scored"].values()) == counts["read"] == 3000

    freed = year.run('recalibrate = ["m05"]')
    assert not freed.drift["drifting"].any()
    for scores, column in (
        (ran.scores, "share_with_drifting"),
        (freed.scores, "share_without_drifting"),
    ):
        shares = [(scores["level"] == level).mean() for level in ran.drift_impact["level"]]
        assert_allclose(ran.drift_impact[column], shares)


@pytest.mark.parametrize("link", ["fixed", "stocking_lord", "mean_sigma"])
def test_the_second_year_lands_on_the_first_years_scale(year, link):
    ran = year.run(f'recalibrate = ["m05"]\nlink = "{link}"')
    truth = pl.read_csv(year.folder / "true_persons.csv")["theta"]
    assert (ran.scores["theta"] - truth).mean() == pytest.approx(0, abs=0.05)
    items = ran.bank.join(pl.read_csv(DATA / "annual/true_items.csv"), on="item_id", suffix="_true")
    assert (items["b"] - items["b1_true"]).abs().median() < 0.08
    old = pl.read_csv(year.folder / "bank.csv").filter(pl.col("item_id") != "m05")
    assert ran.bank.filter(pl.col("item_id").is_in(old["item_id"].implode()))["a"].equals(old["a"])


def test_a_miskey_holds_the_run_until_it_is_fixed_or_accepted(study):
    wrong = np.random.default_rng(0).choice(list("ACD"), study.x.shape)
    study.responses = study.frame(np.where(study.x == 1, "B", wrong))
    study.item_column("key", "B", q6="C")
    held = study.run()
    assert "q6 looks miskeyed: option B" in held.outcome.holds[0]
    assert held.options.filter("likely_key").select("item_id", "option").rows() == [("q6", "B")]
    assert "scores" not in held.tables
    assert study.run('[key_check]\naccept = ["q6"]').outcome.status == "released"
    study.item_column("role", None, q6="field_test")
    assert "Field-test item q6" in study.run().outcome.notes[0]


def test_a_reversed_item_holds_the_run(study):
    study.responses = study.frame(np.where(np.arange(12) == 3, 1 - study.x, study.x))
    assert "q4 looks miskeyed" in study.run(model='type = "rasch"').outcome.holds[0]


def test_dif_is_found_across_forms(study):
    random = np.random.default_rng(9)
    sex = random.choice(["boy", "girl", "Girl "], 4000)
    theta = random.normal(size=4000) - 0.3 * (sex != "boy")
    x = study.truth.draw(theta, random)
    x[sex != "boy", 5] = study.truth.draw(theta[sex != "boy"] - 1, random)[:, 5]
    study.responses = study.frame(x).with_columns(sex=sex, form=random.choice(["A", "B"], 4000))
    study.items = pl.concat(study.items.with_columns(form=pl.lit(form)) for form in "AB")
    names = ["sex", "*", "^a$"]  # Polars takes the last two for patterns
    study.responses = study.responses.hstack([pl.Series(name, sex) for name in names[1:]])
    settings = "".join(f'[[dif]]\nby = "{name}"\nreference = "Boy"\n' for name in names)
    ran = study.run(settings, responses=f"keep = {names}", model="drift = false", bank=True)
    found = ran.dif.filter(pl.col("ets_class") != "A").select("by", "item_id", "ets_class")
    assert found.rows() == [(name, "q6", "C") for name in names]
    assert "not among" in study.refusal(
        '[dif]\nby = "sex"\nreference = "M"', responses=f"keep = {names}"
    )


@pytest.mark.parametrize(("model", "metric", "a"), [("rasch", 1.7, 1.0), ("1pl", 1.0, 1.4)])
def test_new_items_take_the_model_and_slope_of_the_bank(study, model, metric, a):
    random = np.random.default_rng(1)
    truth = Items.from_abc(np.full(12, a), study.bank["b"], D=metric)
    study.responses = study.frame(truth.draw(random.normal(0.3, 0.8, 3000), random))
    study.bank = study.bank[::2].with_columns(model=pl.lit(model), D=metric, a=a)
    bank = study.run(model="new_items = true", bank=True).bank
    assert bank["D"].unique().to_list() == [metric]
    assert bank["model"].unique().to_list() == [model]
    assert_allclose(bank["a"] * bank["D"], a * metric)
    assert_allclose(bank["b"][6:], truth.difficulties[0, 1::2], atol=0.1)
