"""The public tasks as a notebook uses them. A study's run on the same files is the yardstick."""

import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scoreband.psychometrics import Items, score
from scoreband.schemas.errors import InputError
from scoreband.schemas.tables.items import THETAS
from scoreband.tasks import (
    calibrate_items,
    calibrate_ratings,
    check_release,
    compute_rating_sems,
    compute_sems,
    score_ratings,
    score_thetas,
    validate_ratings,
    validate_responses,
    write_report,
)

ROOT = Path(__file__).parents[2]
run_study_file = runpy.run_path(str(ROOT / "tests/rescoring/conftest.py"))["run_study_file"]

YEAR = ROOT / "data/annual/2027"
READING = {
    "form": "form",
    "keep": ["school", "sex"],
    "blank": "omitted",
    "multiple": ["*"],
    "trailing_omits": "not_reached",
}
MISSING = {"min_attempted": 5}
SCALE = {
    "slope": 50,
    "intercept": 500,
    "lowest": 300,
    "highest": 700,
    "levels": {"Emerging": 300, "Approaching": 460, "Meeting": 510, "Exceeding": 570},
}


@pytest.fixture(scope="module")
def year():
    names = ("responses", "items", "bank")
    return [pl.read_csv(YEAR / f"{name}.csv", infer_schema=False) for name in names]


@pytest.fixture
def small():
    """300 examinees on ten right/wrong items, and the bank that they were simulated from."""
    random, ids = np.random.default_rng(2), [f"q{number}" for number in range(10)]
    bank = pl.DataFrame(
        {"item_id": ids, "D": 1.0, "a": random.uniform(1, 2, 10), "b": np.linspace(-1.5, 1.5, 10)}
    )
    x = Items.from_abc(bank["a"], bank["b"]).draw(random.normal(size=300), random)
    responses = pl.DataFrame(x, ids, orient="row").with_row_index("person_id")
    return responses, bank


@pytest.mark.parametrize(
    ("model", "scoring"),
    [({}, {}), ({"link": "haebara"}, {"theta": "eap", "band": "calibrated", "level": 0.9})],
)
def test_the_chain_gives_the_tables_of_a_run(year, tmp_path, model, scoring):
    responses, items, old_bank = year
    model = model | {"recalibrate": ["m05"]}
    text = (
        (YEAR / "study.toml").read_text("utf-8").replace('file = "', f'file = "{YEAR.as_posix()}/')
    )
    lines = ["".join(f"{k} = {v!r}\n" for k, v in table.items()) for table in (model, scoring)]
    text = text.replace('bank = "', f'{lines[0]}bank = "{YEAR.as_posix()}/')
    (tmp_path / "study.toml").write_text(f"{text}[scoring]\n{lines[1]}", "utf-8")
    ran = run_study_file(tmp_path / "study.toml")

    shared = {"items": items, "missing": MISSING}
    checked = validate_responses.fn(responses, items=items, **READING)
    bank = calibrate_items.fn(checked, bank=old_bank, model="2pl", **shared, **model)
    thetas = score_thetas.fn(checked, bank, theta=scoring.pop("theta", "wle"), **shared)
    scores = compute_sems.fn(checked, bank, thetas, scale=SCALE, **shared, **scoring)
    assert_frame_equal(bank, ran.table("bank"), check_exact=True)
    assert_frame_equal(scores, ran.scores, check_exact=True)
    THETAS.validate(thetas)


def test_a_frame_is_scored_against_a_bank_as_it_stands(small):
    responses, bank = small
    expected = score(responses[:, 1:].to_numpy(), Items.from_abc(bank["a"], bank["b"])).theta
    thetas = score_thetas(responses, bank.reverse())
    assert thetas["person_id"].to_list() == [str(number) for number in range(300)]
    np.testing.assert_allclose(thetas["theta"], expected, atol=1e-9)


def test_lazy_frames_give_lazy_frames_and_thetas_are_matched_by_id(small):
    responses, bank = small
    eager = compute_sems(responses, bank, score_thetas(responses, bank))
    checked = validate_responses(responses.lazy())
    thetas = score_thetas(checked, bank.lazy())
    scores = compute_sems(checked, bank.lazy(), thetas.reverse())
    assert all(isinstance(frame, pl.LazyFrame) for frame in (checked, thetas, scores))
    assert_frame_equal(scores.collect(), eager)
    assert_frame_equal(compute_sems(checked.slice(7, 3), bank, thetas).collect(), eager[7:10])
    with pytest.raises(InputError, match="one row for each examinee"):
        compute_sems(checked, bank, thetas.head(5))


def test_each_battery_is_a_scale_of_its_own(small):
    responses, bank = small
    items = bank.select("item_id", battery=pl.Series(["odd", "even"] * 5))
    checked = validate_responses(responses, items=items)
    scores = compute_sems(checked, bank, score_thetas(checked, bank, items=items), items=items)
    alone = score_thetas(responses.drop("q0", "q2", "q4", "q6", "q8"), bank)
    assert scores.filter(battery="even")["theta"].to_list() == alone["theta"].to_list()
    with pytest.raises(InputError, match="one `battery` at a time"):
        write_report(scores, bank)


def test_a_supplied_table_sets_the_scale_scores(small):
    responses, bank = small
    table = pl.DataFrame({"raw_score": range(11), "scale_score": range(400, 601, 20)})
    thetas = score_thetas(responses, bank, table=table, scale=SCALE)
    scores = compute_sems(responses, bank, thetas, scale=SCALE)
    assert (scores["scale_score"] == 400 + 20 * responses[:, 1:].sum_horizontal()).all()


def test_options_are_never_taken_for_scores_when_the_key_is_left_out(small):
    responses, bank = small
    items = bank.select("item_id", key=pl.lit("2"))
    checked = validate_responses(responses.with_columns(pl.exclude("person_id") + 1), items=items)
    assert checked["q0"].to_list() == (responses["q0"] + 1).cast(pl.String).to_list()
    by_key, by_score = score_thetas(checked, bank, items=items), score_thetas(responses, bank)
    assert_frame_equal(by_key.drop("scored_under"), by_score.drop("scored_under"))
    for task in (lambda: score_thetas(checked, bank), lambda: calibrate_items(checked)):
        with pytest.raises(InputError, match="same `items`"):
            task()


@pytest.mark.parametrize(
    "column",
    [
        pl.Series("reverse", [True] + [False] * 9),
        pl.Series("role", ["field_test"] + ["operational"] * 9),
        pl.Series("battery", ["reading", "maths"] * 5),
        pl.Series("subtest", ["words", "sentences"] * 5),
    ],
    ids=lambda column: column.name,
)
def test_what_the_items_table_said_is_never_lost_by_leaving_it_out(small, column):
    responses, bank = small
    items = bank.select("item_id", column)
    checked = validate_responses(responses, items=items)
    with pytest.raises(InputError, match="same `items`"):
        score_thetas(checked, bank)
    assert_frame_equal(
        score_thetas(checked, bank, items=items), score_thetas(responses, bank, items=items)
    )


def test_sems_are_never_put_around_thetas_that_were_scored_otherwise(small):
    responses, bank = small
    thetas = score_thetas(responses, bank)
    others = [
        score_thetas(responses, bank.with_columns(pl.col("b") + 0.5)),
        score_thetas(responses, bank, items=bank.select("item_id", reverse=pl.col("b") > 1)),
        score_thetas(responses, bank, missing={"min_attempted": 9}),
    ]
    for other in others:
        with pytest.raises(InputError, match="not scored with this bank"):
            compute_sems(responses, bank, other)
    assert_frame_equal(
        compute_sems(responses, bank.reverse(), thetas), compute_sems(responses, bank, thetas)
    )


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda r, b: score_thetas(r, b[:8]), "lacks items that count: q8, q9"),
        (lambda r, b: score_thetas(r, b.drop("D")), "metric is not stated"),
        (lambda r, b: score_thetas(r, b, theta="mle"), "'wle', 'ml'"),
        (lambda r, b: score_thetas(r.with_columns(q3=7), b), "line 1, column q3"),
        (lambda r, b: validate_responses(r, blanks="omitted"), "nearest known key is 'blank'"),
        (lambda r, b: validate_responses(r.with_columns(q3=None)), "left blank"),
        (lambda r, b: validate_responses(r.vstack(r[:1])), "person_id"),
        (lambda r, b: calibrate_items(r, max_iterations=1), "did not converge"),
        (lambda r, b: calibrate_items(r, bank=b, D=1.7), "the bank's is 1"),
        (lambda r, b: check_release(r, b, group_by="school"), "have no school"),
    ],
)
def test_bad_input_is_refused_by_name(small, call, said):
    with pytest.raises(InputError, match=said):
        call(*small)


def test_the_checks_hold_a_drifting_anchor_until_it_is_accepted(year):
    responses, items, old_bank = year
    checked = validate_responses(responses, items=items, **READING)
    bank = calibrate_items(checked, items=items, bank=old_bank)
    checks = check_release(checked, bank, items=items, group_by="school", scale=SCALE)
    assert checks.filter(verdict="held")["id"].to_list() == ["drift:m05"]
    checks = check_release(checked, bank, items=items, accept=["drift:m05"], reason="It stays")
    assert checks.filter(verdict="held").is_empty()


def test_the_report_names_nobody_and_claims_no_check_that_was_not_run(small, tmp_path):
    responses, bank = small
    responses = responses.with_columns(person_id=pl.format("PLANTED-{}", "person_id"))
    scores = compute_sems(responses, bank, score_thetas(responses, bank), scale=SCALE)
    write_report(scores, bank, tmp_path / "report.html", scale=SCALE, title="<b>Spring</b>")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(
        text in page for text in ("No release check was run", "q9", "Exceeding", "&lt;b&gt;")
    )
    assert f"{scores['scale_score'].mean():.1f}" in page
    assert "PLANTED" not in page
    checks = check_release(responses, bank.with_columns(-pl.col("b")))
    assert b"This run is held" in write_report(scores, bank, checks=checks).read_bytes()


def test_ratings_give_the_measures_and_bands_of_a_run(tmp_path):
    ran = run_study_file(ROOT / "data/writing/study.toml", tmp_path)
    frame = pl.read_csv(ROOT / "data/writing/ratings.csv")
    ratings = validate_ratings(frame, facets=["genre", "rater", "criterion"], score_range=[1, 5])
    fit = calibrate_ratings(ratings, origin=50, units=10)
    scores = compute_rating_sems(ratings, score_ratings(ratings, fit)).collect()
    shared = ["person_id", "status", "theta", "se_personal", "theta_lower", "theta_upper", "flags"]
    assert_frame_equal(scores[shared], ran.scores[shared], check_exact=True)
    assert check_release(ratings, fit).filter(verdict="held").is_empty()

    anchored = calibrate_ratings(ratings, anchors=fit.tables["anchors"])
    again = score_ratings(ratings, anchored).collect()
    np.testing.assert_allclose(again["theta"], scores["theta"], atol=1e-4)
    assert b"Examinees scored" in write_report(scores).read_bytes()


def test_ratings_that_are_not_linked_are_not_scored():
    rows = [(f"p{n}", f"R{n % 2}", c, (n + c) % 3) for n in range(20) for c in range(4)]
    frame = pl.DataFrame(rows, ["person_id", "rater", "criterion", "score"], orient="row")
    ratings = validate_ratings(frame, facets=["rater", "criterion"])
    with pytest.raises(InputError, match="subset"):
        score_ratings(ratings, calibrate_ratings(ratings))
