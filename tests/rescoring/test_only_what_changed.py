"""A rerun computes only what an edit touches, and its tables equal a cold run's."""

import numpy as np
import polars as pl
import pytest

SCORING = ("score", "sem")

PLANS = ("plan", "calibration plan")
CHECKS = ("working model", "response fit", "structure", "completeness", "estimates", "review")


def test_of_ten_forms_only_the_edited_one_is_rescored(make_programme):
    programme = make_programme(forms="ABCDEFGHIJ", examinees=200)
    assert len(programme.run().computed(*SCORING)) == 20

    programme.shift("D5", 0.3)
    rerun = programme.run()
    assert rerun.computed(*SCORING) == [("score", "D", None), ("sem", "D", None)]
    assert {form for _, form, _ in rerun.computed()} == {"D", None}
    assert not rerun.computed("validate")

    programme.edit("items", "G6", key="A|C")
    programme.edit("items", "B7", role="dropped")
    assert {form for _, form, _ in programme.run().computed()} == {"B", "G", None}


def test_the_banks_order_and_its_unused_items_rescore_nothing(programme):
    programme.edit("items", "A9", role="field_test")
    first = programme.run()
    programme.bank = programme.bank.reverse()
    programme.shift("spare", 1)
    programme.shift("A9", 1)
    rerun = programme.run()
    assert {name for name, *_ in rerun.computed()} == {*PLANS, "bank", "results", *CHECKS}
    assert rerun.manifest["same_results_as"] == first.id
    assert rerun.manifest["changes"] is None


def test_late_records_rescore_only_the_chunks_that_they_touch(programme, monkeypatch):
    monkeypatch.setattr("scoreband.tasks.validation.responses.CHUNK_ROWS", 30)
    assert len(programme.run().computed("score")) == 6  # 80 on each form: 30, 30 and 20
    programme.append(15, forms="B")
    assert programme.run().computed("score") == [("score", "B", 3), ("score", "B", 4)]

    programme.edit("responses", "kid70", A4=None)  # the 36th on form A
    assert programme.run().computed(*SCORING) == [("score", "A", 2), ("sem", "A", 2)]


def random_edit(programme, random, settings):
    item = random.choice(programme.items["item_id"].unique().sort())
    match random.choice(["parameter", "key", "drop", "settings", "rows"]):
        case "parameter":
            programme.shift(item, random.normal(0, 0.4))
        case "key":
            programme.edit("items", item, key=random.choice(["ALL", f"{programme.keys[item]}|E"]))
        case "drop":
            programme.edit("items", item, role="dropped")
        case "settings":
            choices = {"theta": ["eap", "ml"], "band": ["model"], "level": [0.68, 0.9]}
            name = random.choice([*choices])
            settings[name] = random.choice(choices[name]).item()
        case "rows":
            programme.append(int(random.integers(1, 40)), forms=random.choice(["A", "B", "AB"]))


@pytest.mark.parametrize("seed", range(3))
def test_after_any_edits_a_rerun_equals_a_cold_run(programme, monkeypatch, tmp_path, seed):
    monkeypatch.setattr("scoreband.tasks.validation.responses.CHUNK_ROWS", 64)
    random, settings, reused = np.random.default_rng(seed), {}, 0
    if seed == 0:  # so that edits also pass through a calibration
        programme.bank = programme.bank.filter(pl.col("item_id") != "B11")
        programme.settings["model"] = "new_items = true"
        programme.shift = lambda item, by, own=programme.shift: item == "B11" or own(item, by)
    programme.run()
    for step in range(4):
        for _ in range(random.integers(1, 3)):
            random_edit(programme, random, settings)
        scoring = "[scoring]\n" + "\n".join(f"{k} = {v!r}" for k, v in settings.items())
        rerun, cold = programme.run(scoring), programme.run(scoring, out=tmp_path / f"cold{step}")
        files = rerun.manifest["outputs"]
        files.pop("changes.parquet", None)
        assert "scores.parquet" in files
        assert files == cold.manifest["outputs"]
        reused += len(cold.computed()) - len(rerun.computed())
    assert reused > 20
