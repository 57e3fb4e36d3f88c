"""Each fault gets one message with its place and a remedy."""

import polars as pl
import pytest
from scoreband.schemas.errors import InputError
from scoreband.schemas.study import load_study


def test_all_problems_come_in_one_message(study):
    study.set(3, "q2", "7")
    study.set(8, "q4", "0.5")
    study.set(5, "q9", None)
    study.set(20, "person_id", "kid1")
    message = study.refusal()
    for part in (
        "3 problems",
        "responses.csv: 2 responses other than 0, 1",
        "line 5, column q2 (value '7')",
        "line 10, column q4 (value '0.5')",
        "line 7, column q9",
        'blank = "omitted"',
        "'kid1'",
    ):
        assert part in message


def test_a_code_that_is_no_option_is_not_scored_as_wrong(study):
    study.item_column("key", "1")
    assert "other than 1, 2, 3, 4, 5" in study.refusal()
    scores = study.run(items="options = [0, 1]").scores
    assert scores["raw_score"].to_list() == study.x.sum(axis=1).tolist()


def test_free_responses_take_anything_but_a_spreadsheets_error(study):
    study.item_column("key", "1")
    study.set(0, "q1", "3/4")
    assert study.run(items='options = "any"').scores["raw_score"][0] == study.x[0, 1:].sum()
    study.set(0, "q1", "#REF!")
    assert "line 2, column q1" in study.refusal(items='options = "any"')


def test_a_constant_item_and_an_empty_category_are_named(study):
    study.responses = study.responses.with_columns(
        q3=pl.lit("1"), q5=pl.col("q5").replace("1", "2")
    )
    study.item_column("max_score", 1, q5=2)
    assert "q3 (nobody has 0), q5 (nobody has 1)" in study.refusal()


def test_responses_off_the_examinees_form_and_unlinked_forms(study):
    study.items = study.items.with_columns(form=pl.Series(["A"] * 6 + ["B"] * 6))
    on_a = pl.int_range(pl.len()) < 300
    study.responses = study.responses.with_columns(
        form=pl.when(on_a).then(pl.lit("A")).otherwise(pl.lit("B"))
    )
    assert "3,600 responses to an item not on the examinee's form" in study.refusal()
    study.responses = study.responses.with_columns(
        pl.when(on_a == (place < 6)).then(item).alias(item) for place, item in enumerate(study.ids)
    )
    assert "no shared item links these forms to the bank or the first form: B" in study.refusal()
    assert study.run(model='populations = "one"').scores.height == 600


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda items: pl.concat([items, items[0]]), "same item on the same form"),
        (lambda items: items.rename({"subtest": "subtests"}), "'subtests' is not known"),
        (
            lambda items: items.with_columns(pl.col("subtest").replace("a", None)),
            "4 rows left blank",
        ),
        (lambda items: items.with_columns(pl.col("subtest").replace("a", "B")), "other capitals"),
        (lambda items: items.with_columns(role=pl.lit("dropped")), "nothing to score"),
        (lambda items: items.with_columns(role=pl.lit("pilot")), "other than operational"),
        (lambda items: items.with_columns(max_score=0), "not 1 to 100 points"),
        (lambda items: items.with_columns(max_score=3, key=pl.lit("A")), "more than one point"),
        (lambda items: items[1:], "'q1'"),
    ],
)
def test_faults_in_the_items_file(study, edit, message):
    study.items = edit(study.items)
    assert message in study.refusal()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"more": '[scoring]\nthetta = "ml"'}, "nearest known key is 'theta'"),
        ({"more": "[scoring]\nlevel = 95"}, "line 10 (value '95')"),
        ({"more": "[scale]\nslope = 16"}, "[scale] intercept is missing"),
        ({"model": "compare_models = true"}, "[report] compare_models"),
        ({"model": 'type = "4pl"'}, "'rasch', '1pl'"),
        ({"more": "[scoring"}, "is not a TOML study file"),
        ({"responses": 'omitted = ["0"]'}, "also a score"),
        ({"responses": "omitted = [8]\nmultiple = [8]"}, "two meanings"),
        ({"responses": 'keep = ["theta"]'}, "scores table has as well"),
        ({"more": '[report]\ngroup_by = ["school"]'}, "under `keep`"),
        ({"more": '[norms]\nby = "*"', "responses": 'keep = "*"'}, "cannot be called '*'"),
        ({"more": '[key_check]\naccept = ["q99"]'}, "q99"),
    ],
)
def test_faults_in_the_study_file(study, settings, message):
    assert message in study.refusal(**settings)


def test_a_study_file_that_is_not_there(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        load_study(tmp_path / "study.toml")
