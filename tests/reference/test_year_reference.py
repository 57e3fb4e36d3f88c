"""Real keys, booklets, polytomous items, anchors and groups through the item stages."""

import json

import polars as pl
import pytest
from numpy.testing import assert_allclose
from scoreband.flows.study import run_tasks
from scoreband.schemas.study import load_study
from scoreband.tasks import using_cache


@pytest.fixture
def run(reference, tmp_path, monkeypatch):
    monkeypatch.setattr("scoreband.flows.ending.write_reports", lambda *_, **__: {})

    def run(case, settings="", **replaced):
        for name in ("responses", "items"):
            replaced.setdefault(
                name, pl.read_csv(reference / case / f"{name}.csv", infer_schema=False)
            )
        for name, frame in replaced.items():
            frame.write_csv(tmp_path / f"{name}.csv")
        text = f'responses.file = "responses.csv"\nitems.file = "items.csv"\n{settings}'
        (tmp_path / "study.toml").write_text(text)
        with using_cache(tmp_path / "cache"):
            outcome = run_tasks(load_study(tmp_path / "study.toml"), tmp_path / "runs")
            return outcome, {name: table.collect() for name, table in outcome.tables.items()}

    return run


def loglik(reference, case, model):
    expected = json.loads((reference / case / "expected_fit.json").read_text())[model]["loglik"]
    return pytest.approx(expected, abs=0.01)


def test_sat12s_real_miskey(run, reference):
    omits = "responses.omitted = [8]\n"
    outcome, tables = run("sat12", omits)
    assert [hold[:41] for hold in outcome.holds] == ["Item item32 looks miskeyed: option 3 goes"]
    expected = pl.read_csv(reference / "sat12/expected_options.csv").cast({"option": pl.String})
    both = tables["options"].join(expected, on=["item_id", "option"])
    assert both.height > 150
    assert_allclose(both["r_option_rest"], both["r_option_rest_right"], atol=1e-5)

    accepted = omits + 'key_check.accept = "item32"\n'
    outcome, tables = run("sat12", accepted)
    assert outcome.manifest["calibration"]["loglik"] == loglik(reference, "sat12", "2pl")
    fit = pl.read_csv(reference / "sat12/expected_item_fit_2pl.csv")
    assert_allclose(tables["items"]["s_x2"], fit["s_x2"], rtol=0.01)
    assert tables["items"]["s_x2_df"].to_list() == fit["df"].to_list()

    outcome = run("sat12", accepted + 'missing.omitted.calibration = "ignore"')[0]
    assert outcome.manifest["calibration"]["loglik"] == loglik(
        reference, "sat12", "2pl_omits_missing"
    )
    items = pl.read_csv(reference / "sat12/items.csv")
    items[31, "key"] = 3
    outcome = run("sat12", omits, items=items)[0]
    assert outcome.manifest["calibration"]["loglik"] == loglik(
        reference, "sat12", "2pl_item32_key3"
    )


@pytest.mark.parametrize("model", ["pcm", "gpcm", "grm"])
def test_science(run, reference, model):
    items = pl.read_csv(reference / "science/items.csv").with_columns(min_score=1, max_score=4)
    outcome, tables = run("science", f'model.type = "{model}"\nscoring.theta = "eap"', items=items)
    assert outcome.manifest["calibration"]["loglik"] == loglik(reference, "science", model)
    both = tables["scores"].join(
        pl.read_csv(reference / f"science/expected_thetas_{model}.csv"), on="person_id"
    )
    assert_allclose(both["theta"], both["theta_eap"], atol=0.01)


def test_timss_booklets_as_forms_and_as_blanks(run, reference):
    folder = reference / "timss_booklets"
    responses = pl.read_csv(folder / "responses.csv").with_columns(
        pl.read_csv(folder / "persons.csv")["booklet"]
    )
    given = responses.unpivot(index=["person_id", "booklet"], variable_name="item_id").drop_nulls()
    items = given.select("item_id", form="booklet").unique(maintain_order=True)
    expected = pl.read_csv(folder / "expected_thetas_2pl.csv")
    for outcome, tables in (
        run("timss_booklets", 'responses.blank = "not_administered"'),
        run("timss_booklets", 'responses.form = "booklet"', responses=responses, items=items),
    ):
        assert outcome.manifest["calibration"]["loglik"] == loglik(
            reference, "timss_booklets", "2pl"
        )
        assert_allclose(tables["scores"]["theta"], expected["theta_wle"], atol=0.01)


def test_fims_anchors_and_dif(run, reference):
    folder = reference / "fims"
    responses = pl.read_csv(folder / "responses.csv").join(
        pl.read_csv(folder / "persons.csv"), on="person_id"
    )
    kept = 'responses.keep = ["country", "sex"]\n'
    outcome, _ = run(
        "fims",
        kept + 'model.bank = { file = "bank.csv", D = 1 }\nmodel.new_items = true',
        responses=responses.filter(country="JPN"),
        bank=pl.read_csv(folder / "anchors.csv"),
    )
    assert outcome.manifest["calibration"]["loglik"] == loglik(reference, "fims", "jpn_anchored")
    dif = 'dif = { by = "country", reference = "AUS", purify = false }'
    ours = run("fims", kept + dif, responses=responses)[1]["dif"]
    expected = pl.read_csv(folder / "expected_mh_country.csv")
    assert_allclose(ours.select("delta", "chi2"), expected.select("delta", "chi2"), rtol=1e-5)
    assert ours["ets_class"].equals(expected["ets_class"])
