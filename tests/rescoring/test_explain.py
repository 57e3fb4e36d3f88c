"""`scoreband explain` works each figure out afresh, and exits with 1 if the run disagrees."""

import math
import re

import polars as pl
import pytest
from scoreband.cli.explanation import explain
from scoreband.cli.plain_text import plain_text
from scoreband.tasks.release.runs import Run

CODES = 'blank = "omitted"\nnot_administered = "-"\nmultiple = "*"\ntrailing_omits = "not_reached"'


def told(run, person_id):
    found = explain(Run.at(run.folder), person_id)
    assert found.disagreements == []
    return re.sub(r"\s+", " ", plain_text(found.sections))


@pytest.fixture
def awkward(programme):
    """On form A: kid0 is perfect, kid2 has zero, kid4 is blank, kid6 has each missing state."""
    programme.settings["responses"] = CODES
    own = programme.items.filter(form="A")["item_id"]
    programme.edit("responses", "kid0", **{item: programme.keys[item] for item in own})
    programme.edit("responses", "kid2", **dict.fromkeys(own, "E"))
    programme.edit("responses", "kid4", **dict.fromkeys(own))
    programme.edit("responses", "kid6", c0=None, c1="*", c2="-", A10=None, A11=None)
    programme.edit("items", "A4", key="ALL")
    programme.edit("items", "A5", role="dropped")
    programme.edit("items", "A6", role="field_test")
    return programme


def test_the_working_follows_from_the_bank_by_hand(awkward, monkeypatch):
    monkeypatch.setattr("scoreband.tasks.validation.responses.CHUNK_ROWS", 50)
    run = awkward.run('[missing]\nnot_reached = { scoring = "ignore" }')
    row, text = run.scores.filter(person_id="kid159").row(0, named=True), told(run, "kid159")
    marked, gaps = awkward.responses.row(159, named=True), dict.fromkeys("xyz", 0.0)
    for item, subtest, key in awkward.items.filter(form="B")[:, "item_id":"key"].rows():
        (a, b), points = awkward.truth[item], int(marked[item] == key)
        p = 1 / (1 + math.exp(-a * (row["theta"] - b)))
        gaps[subtest] += points - p
        assert (
            f"{item} {subtest} {marked[item]} {key} {points} of 1 {p:.3f} {points - p:.3f}" in text
        )
    assert f"{math.hypot(*gaps.values()):.3f} points by subtest" in text
    assert "score {scale_score}, 95% band {scale_lower} to {scale_upper}".format(**row) in text

    text = told(run, "kid6")
    assert re.search(r"\(omitted\) A 0 of 1 [^(]* wrong .*\(several marks\) B 0 of 1", text)
    for words in ("(not given) C - - - - left out", "(not reached) D - - - - left out"):
        assert words in text
    for words in ("credit to all", "dropped: not counted", "field test: not counted"):
        assert words in text
    assert "highest possible score" in told(run, "kid0")
    assert "how much lower" in told(run, "kid2")
    assert "answered 0 of the items that count" in told(run, "kid4")


@pytest.mark.parametrize(
    ("scoring", "words"),
    [
        ('theta = "ml"\nband = "model"', "the model's standard error, as the study chose"),
        ('theta = "eap"\nmethod = "number_correct"', "how likely it makes this raw score"),
        ('band = "calibrated"', "calibrated band in place of"),
        ('table = "table.csv"', "The programme's own table"),
    ],
)
def test_every_way_of_scoring_agrees_with_its_run(awkward, scoring, words):
    rows = [
        (f, raw, 350 + 25 * raw)
        for f, own in (("A", range(1, 11)), ("B", range(13)))
        for raw in own
    ]
    table = pl.DataFrame(rows, ["form", "raw_score", "scale_score"], orient="row")
    table.write_csv(awkward.folder / "table.csv")
    awkward.bank = awkward.bank.with_columns(
        model=pl.lit("3pl"), c=0.15, prior_mean=0.3, prior_sd=1.2
    )
    run = awkward.run(f"[scoring]\n{scoring}")
    assert words in [told(run, f"kid{number}") for number in (0, 2, 4, 6, 7)][-1]


@pytest.mark.parametrize("band", ["personal", "calibrated"])
def test_batteries_lead_to_their_composite(awkward, band):
    awkward.with_batteries()
    awkward.edit("responses", "kid8", c1=None, c3=None, A7=None, A9=None, A11=None)
    run = awkward.run(f'[composite]\nweights = {{ odd = 3 }}\n[scoring]\nband = "{band}"')
    even, odd = run.table("battery_scores").filter(person_id="kid7")["theta"]
    assert f"abilities is {(even + 3 * odd) / 4:.3f}" in told(run, "kid7")
    assert "odd has no score" in told(run, "kid8")
    assert "how much higher" in told(run, "kid0")


def test_a_percentile_rank_of_zero_is_explained(programme):
    (programme.folder / "norms.csv").write_text("scale_score,percentile_rank\n300,0\n")
    run = programme.run('[norms]\ntable = "norms.csv"')
    assert re.search(r"percentile rank 0(\.0)? in the norm table, stanine 1", told(run, "kid7"))


def test_scores_from_one_upward_on_a_test_without_forms(tmp_path, run_file):
    (tmp_path / "x.csv").write_text("person_id,p,q,r\n007,1,3,2\n7,3,3,3\n")
    (tmp_path / "bank.csv").write_text(
        "item_id,model,D,min_score,a,b1,b2\np,gpcm,1,1,1,-1,1\nq,grm,1,1,2,0,1\nr,gpcm,1,1,1,0,0\n"
    )
    (tmp_path / "s.toml").write_text('[responses]\nfile = "x.csv"\n[model]\nbank = "bank.csv"')
    run = run_file(tmp_path / "s.toml")
    assert "add up to 6 out of 9" in told(run, "007")
    assert "or above" in told(run, "7")


def test_a_figure_that_the_run_does_not_bear_out_is_an_error(programme, command, monkeypatch):
    monkeypatch.setattr(
        "scoreband.psychometrics.residuals.PersonalErrors.se_personal",
        property(lambda self: 9 * self.se_theta),
    )
    run = programme.run()
    monkeypatch.undo()
    status, text = command("explain", run.folder, "kid7")
    assert (status, "se_personal comes to" in text, "agree with the run's" in text) == (
        1,
        True,
        False,
    )


@pytest.mark.parametrize(
    "more", ["[mfrm]\norigin = 50\nunits = 10", '[scoring]\nband = "calibrated"']
)
def test_ratings_lead_to_their_measure(writing, more):
    who = pl.col("person_id")
    score = pl.when(who == "kid0").then(5).when(who != "kid1").then("score")
    lenient = pl.DataFrame(
        [("kid2", "story", "R9", "ideas", 5)], writing.ratings.schema, orient="row"
    )
    writing.ratings = pl.concat([writing.ratings.with_columns(score=score), lenient])
    writing.ratings = writing.ratings.with_columns(pl.col("score") / 2)
    run = writing.run(f"step = 0.5\n{more}")
    total = writing.ratings.filter(person_id="kid5")["score"].sum()
    assert f"the expected ratings add up to {total:.3f}" in told(run, "kid5")
    assert "same end of the scale" in told(run, "kid0")
    assert "has no rating" in told(run, "kid1")
    assert "The 8 that count" in told(run, "kid2")
