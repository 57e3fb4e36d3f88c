"""The checks table, acceptances, and the checks that look at earlier runs."""

import html
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from scoreband.cli.main import main
from scoreband.schemas.checks import QUESTIONS, Check
from scoreband.schemas.errors import InputError
from scoreband.tasks.release.gate import EXPLAINS, Gate

COLUMNS = ["id", "check", "subject", "verdict", "examinees", "finding", "likely_cause", "remedy"]


def accept(*ids, reason="Committee, 2 July"):
    return f'[release]\naccept = {list(ids)}\nreason = "{reason}"\n'


def shift(test, rows):
    test.marks[rows] = np.roll(test.marks[rows], 1, axis=1)


@pytest.fixture
def schools(desk):
    """Six schools of 50, of which the second has its answers shifted."""
    test = desk.items()
    test.settings["schools"] = ""
    shift(test, slice(50, 100))
    return test


def test_the_table_the_manifest_and_the_report_agree(desk, schools):
    ran = desk.run(schools, reports=True)
    assert ran.table("checks").columns == COLUMNS
    assert ran.held == ran.manifest["release"]["held"] == ["group_fit:1"]
    row, (line,) = ran.checks["group_fit:1"], ran.manifest["holds"]
    assert (row["examinees"], row["subject"]) == (50, "1")
    assert "shifted one place to the right" in row["likely_cause"]
    page = html.unescape((ran.folder / "report.html").read_text("utf-8"))
    assert all(row[part] in text for part in COLUMNS[5:] for text in (line, page))
    assert "recalibrate" not in " ".join([*ran.manifest["holds"], *ran.manifest["notes"]])
    assert "p51" not in page


def test_an_acceptance_covers_its_own_finding_and_no_other(desk, schools):
    ran = desk.run(schools, accept("group_fit:1", "key:q9"), reports=True)
    assert ran.checks["group_fit:1"]["verdict"] == "accepted"
    assert ran.manifest["release"]["accepted"] == ["group_fit:1"]
    assert ran.manifest["release"]["reason"] == "Committee, 2 July"
    assert "Committee, 2 July" in (ran.folder / "report.html").read_text("utf-8")
    assert "key:q9" in ran.checks["acceptance"]["finding"]

    shift(schools, slice(200, 250))
    assert desk.run(schools, accept("group_fit:1")).held == ["group_fit:4"]


def test_accepting_a_form_does_not_release_its_blank_item(desk):
    test = desk.items(keyed=False)
    test.bank = test.bank.with_columns(-pl.col("b"))
    test.marks[:, 4] = -1
    assert "item_fit:q5" in desk.run(test, accept("form_fit")).held


def test_an_anchor_whose_label_is_spelt_otherwise_is_held(desk):
    test = desk.ratings(design="anchored")
    test.anchors = test.anchors.with_columns(pl.col("element").replace("R1", "r01"))
    assert desk.run(test).held == ["anchor_fit:labels of rater"]


def test_a_task_that_the_whole_cohort_finds_uneven_accuses_no_batch(desk):
    test = desk.ratings()
    path = desk.write(test)
    # The second marking is another task, on which the criteria's order of difficulty is reversed.
    test.scores[:, 1] = test.ratings(test.theta[:, None] + [-1.2, -0.2, 0.2, 1.2])[:, 1]
    test.write(desk.folder)
    ratings = pl.read_csv(desk.folder / "ratings.csv").with_columns(task=pl.int_range(600) % 2)
    ratings.write_csv(desk.folder / "ratings.csv")
    path.write_text(path.read_text("utf-8").replace('["rater"]', '["rater", "task"]'), "utf-8")
    assert desk.run_file(path).held == []


def test_the_wrong_d_is_found_on_a_hard_multiple_choice_test(desk):
    test = desk.items(600)
    test.marks = test.answers(test.theta - 0.7)
    assert (test.marks == test.key).mean() < 0.45
    test.bank = test.bank.with_columns(D=1.7)
    assert "D is 1, not 1.7" in desk.run(test).checks["form_fit"]["likely_cause"]


def test_one_item_holds_a_school_only_if_its_sheets_are_all_alike_on_it(desk):
    test = desk.items(1500, 150, keyed=False)
    test.settings["schools"] = ""
    test.a[0], test.b[0] = 3, -1.5
    test.bank[0, "a"], test.bank[0, "b"] = 3, -1.5
    test.marks = test.answers(test.theta)
    test.marks[:150, 0] = np.arange(150) % 4 == 0
    assert desk.run(test).checks["group_fit:0"]["verdict"] == "noted"
    test.marks[:150, 0] = 0
    assert desk.run(test).held == ["group_fit:0"]


def test_an_acceptance_lapses_with_another_cause_or_year(desk, schools):
    settings = accept("group_fit:1")
    assert not desk.run(schools, settings, "maths-2026").held
    assert not desk.run(schools, settings, "maths-2026").held
    schools.marks = schools.answers(schools.theta)
    schools.marks[50:100] = schools.marks[50:100, ::-1]
    remedy = desk.run(schools, settings, "maths-2026").checks["group_fit:1"]["remedy"]
    assert "another cause" in remedy
    remedy = desk.run(schools, settings, "maths-2027").checks["group_fit:1"]["remedy"]
    assert "another year" in remedy
    assert not desk.run(schools, accept("group_fit:1", reason="2027"), "maths-2027").held


def test_an_acceptance_needs_a_reason_and_scores_to_release(desk):
    with pytest.raises(InputError, match="needs a `reason`"):
        desk.run(desk.items(), '[release]\naccept = ["drift:q1"]')
    test = desk.items(design="fresh")
    test.settings["model"] = "max_iterations = 1"
    assert "cannot be accepted" in desk.run(test, accept("calibration")).manifest["holds"][0]


@pytest.mark.parametrize("kind", ["items", "ratings"])
def test_last_years_responses_are_held_even_in_part(desk, kind):
    test = getattr(desk, kind)()
    name = "marks" if kind == "items" else "scores"
    first = desk.run(test, name="test-2026")
    assert first.checks["reused_responses"]["verdict"] == "not_run"
    assert desk.run(test, name="test-2027").checks["reused_responses:2026"]["examinees"] == 300
    old = getattr(test, name)
    new = test.answers(test.theta) if kind == "items" else test.ratings(test.theta)
    setattr(test, name, np.concatenate([old[:80], new[80:]]))
    assert desk.run(test, name="test-2027").held == ["reused_responses:2026"]
    setattr(test, name, new)
    assert desk.run(test, name="test-2027").checks["reused_responses"]["verdict"] == "passed"


def test_a_bank_that_lost_rows_is_held_though_they_are_not_on_this_test(desk):
    test = desk.items()
    whole = test.bank
    test.bank = pl.concat([whole, whole[:2].with_columns(item_id=pl.Series(["old1", "old2"]))])
    desk.run(test)
    test.bank = whole
    assert desk.run(test).held == ["lost_rows:old1, old2"]


def test_items_that_the_bank_lacks_must_be_declared(desk):
    test = desk.items(keyed=False)
    test.bank = test.bank[:-1]
    assert desk.run(test).held == ["new_items:q40"]
    for declared in ("new_items = true", 'recalibrate = ["q40"]'):
        test.settings["model"] = declared
        assert "q40" in desk.run(test).table("bank")["item_id"]


def test_ids_that_lost_their_zeros_are_named_as_that(desk):
    test = desk.items(keyed=False)
    test.ids = np.array([f"{number:03}" for number in range(61, 101)])
    test.bank = test.bank.with_columns(item_id=pl.Series(np.arange(61, 101)))
    ran = desk.run(test)
    (name,) = ran.held
    assert "061 is 61 in the bank" in ran.checks[name]["likely_cause"]


def test_an_item_with_a_handful_of_answers_is_held(desk):
    test = desk.items(keyed=False)
    test.extra["new"] = np.array([*"010110", *["x"] * 294])
    test.settings |= {"responses": 'not_administered = ["x"]', "model": "new_items = true"}
    assert desk.run(test).held == ["few_answers:new"]
    del test.extra["new"]
    test.bank = test.bank.with_columns(n=pl.Series([6, *[2000] * 39]))
    assert desk.run(test).held == ["few_answers:q1"]


def test_a_study_whose_d_is_not_the_banks_is_refused(desk):
    test = desk.items()
    test.settings["model"] = "D = 1.7"
    with pytest.raises(InputError, match="but the bank's is 1"):
        desk.run(test)


def test_an_id_for_two_questions_is_named_and_not_called_drift(desk):
    test = desk.items(1200, design="linked")
    differs = (test.layout[test.form] == 0) & (test.form == 1)[:, None]
    test.marks = test.answers(test.theta, -1.6 * differs)
    assert desk.run(test).held == ["shared_item:q1"]


def test_too_little_data_is_not_run_and_the_summary_says_so(desk):
    ran = desk.run(desk.items(3, 3))
    assert not ran.held
    assert {ran.checks[name]["verdict"] for name in ("form_fit", "drift")} == {"not_run"}
    assert "not run: form_fit" in ran.manifest["summary"][-1]


def test_check_runs_what_needs_no_calibration(desk, schools, capsys):
    assert main(["check", str(desk.write(schools))]) == 0
    assert "would be held: The 50 answer sheets of school 1" in capsys.readouterr().out
    assert main(["check", str(desk.write(schools, accept("group_fit:1")))]) == 0
    assert "would be held" not in capsys.readouterr().out


def test_a_drifting_rater_is_held_until_freed(desk):
    test = desk.ratings(design="anchored")
    test.scores = test.ratings(test.theta, 1.2 * (np.arange(test.pool) == 0))
    held = desk.run(test, reports=True)
    assert held.held == ["drift:R0"]
    assert "anchors.parquet" not in held.manifest["outputs"]
    assert "person" not in held.table("elements")["facet"]

    def error(ran):
        wrong = ran.scores["theta"].to_numpy() - 1.5 * test.theta
        return (
            wrong[(test.rater == 0).any(axis=1)].mean() - wrong[(test.rater > 0).all(axis=1)].mean()
        )

    kept = desk.run(test, accept("drift:R0"), reports=True)
    assert "You now rate clearly lower" in (kept.folder / "raters/R0.html").read_text("utf-8")
    test.settings["mfrm"] = 'recalibrate = ["R0"]'
    # Half of their ratings are 1.2 logits too low.
    assert error(kept) - error(desk.run(test)) == pytest.approx(-0.6, abs=0.2)
    test.settings["mfrm"] = 'recalibrate = ["R99"]'
    with pytest.raises(InputError, match="not an anchor"):
        desk.run(test)


def test_one_stray_rating_is_held_where_it_would_move_every_measure(desk):
    test = desk.ratings(30, 30)
    test.scores[np.argmax(test.theta), 0, 0] = 0
    assert desk.run(test).held == ["end_category:0"]


def test_findings_never_explain_one_another_away():
    for pair in combinations(QUESTIONS, 2):
        assert Gate().holds([[Check(name, "x", "held", "") for name in pair]])
    assert Gate().holds([[Check(name, "x", "held", "") for name in QUESTIONS]])
    assert all(name not in EXPLAINS.get(later, ()) for name, later in combinations(EXPLAINS, 2))
