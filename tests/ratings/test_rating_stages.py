"""Scores, designs, holds and anchors."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scoreband.psychometrics.facets import fit_facets
from scoreband.tasks.spreadsheet import write_csv

SUMMED = '[gstudy]\ndesign = "person x task x rater"\nsum_over = ["criterion"]\n'
KID = pl.col("person_id")


def test_rows_follow_the_input_and_values_do_not(panel):
    first = panel.run(SUMMED)
    assert first.scores["person_id"].to_list() == [f"kid{n}" for n in range(20, 0, -1)]
    assert first.elements.filter(facet="task")["element"].to_list() == ["story", "letter"]
    assert_frame_equal(
        first.person_components["person_id", "csem_absolute"],
        first.scores["person_id", "csem_absolute"],
    )
    panel.ratings = panel.ratings.sample(fraction=1, shuffle=True, seed=1)
    shuffled = panel.run(SUMMED).scores
    assert shuffled["person_id"].equals(panel.ratings["person_id"].unique(maintain_order=True))
    assert_frame_equal(shuffled, first.scores, check_row_order=False, check_exact=True)


def test_the_personal_band_from_the_model_written_out(panel):
    panel.set((KID == "kid7") & (pl.col("task") == "story"), "score", 4)
    panel.set((KID == "kid7") & (pl.col("task") == "letter"), "score", 1)
    ran = panel.run("[mfrm]\norigin = 50\nunits = 10")
    logit = dict(ran.elements.select("element", (pl.col("measure") - 50) / 10).rows())
    own = panel.ratings.filter(KID == "kid7")
    eta = np.array([logit[p] - logit[t] - logit[r] - logit[c] for p, t, r, c, _ in own.rows()])
    odds = np.exp(
        eta[:, None] * np.arange(4)
        - ran.thresholds["threshold"].fill_null(0).cum_sum().to_numpy() / 10
    )
    p, scores = odds / odds.sum(axis=1, keepdims=True), np.arange(1, 5)
    variance = (p @ scores**2 - (p @ scores) ** 2).sum()
    by_task = (own["score"].to_numpy() - p @ scores).reshape(2, -1).sum(axis=1)
    error = 10 * np.hypot(*by_task) / variance
    found = ran.scores.row(by_predicate=KID == "kid7", named=True)
    assert found["se_measure"] == pytest.approx(10 / variance**0.5)
    assert found["psem_subtest"] == pytest.approx(np.hypot(*by_task))
    assert found["theta_upper"] == pytest.approx(found["measure"] + 1.959964 * error)
    assert (found["psem_facet"], found["flags"]) == ("task", "variable_subtests;misfit")


def test_cuts_are_carried_between_scales_and_a_zero_csem_is_no_band(panel):
    panel.set(KID == "kid1", "score", 3)
    panel.set(KID == "kid2", "score", 4)
    first = panel.run(SUMMED).scores.row(0, named=True)
    ran = panel.run(f"{SUMMED}[scoring]\ncuts = {{ a = {first['fair_average']}, b = 2.95 }}")
    at = dict(ran.cuts.filter(cut="a")["method", "at"].rows())
    assert at["mfrm"] == pytest.approx(first["measure"], abs=1e-4)
    assert at["gtheory"] == pytest.approx(3 * first["fair_average"])
    assert ran.scores.filter(KID == "kid1")["csem_absolute"].item() == pytest.approx(0, abs=1e-9)
    assert ran.near_cuts.filter(KID == "kid1", cut="b")["gtheory"].item()
    inside = ran.scores.filter(pl.lit(at["mfrm"]).is_between("theta_lower", "theta_upper"))
    assert ran.near_cuts.filter(cut="a", personal=True)["person_id"].equals(inside["person_id"])
    assert ran.scores.filter(KID == "kid2")["extreme", "theta_upper"].row(0) == (True, np.inf)


def test_model_settings_reach_the_fit(panel):
    settings = 'partial_credit = "criterion"\npositive = ["person", "rater"]\nnoncentered = "task"'
    ran = panel.run(f"[mfrm]\n{settings}")
    fit = fit_facets(
        panel.ratings["score"],
        panel.ratings.drop("score").to_dict(),
        partial_credit="criterion",
        positive=["person_id", "rater"],
        noncentered=["task"],
    )
    assert ran.outcome.manifest["calibration"]["loglik"] == pytest.approx(fit.loglik)
    raters = ran.elements.filter(facet="rater").sort("element")
    assert raters["measure"].to_list() == pytest.approx(fit.elements["rater"].measure)
    assert ran.scores["measure"].mean() == pytest.approx(0, abs=1e-9)
    assert ran.thresholds["scale"][::4].to_list() == ["voice", "content", "spelling"]


def keep_anchors(panel, ran):
    write_csv(ran.anchors.lazy(), panel.folder / "anchors.csv")
    return '[mfrm]\nanchors = "anchors.csv"\n'


@pytest.mark.parametrize(
    ("model", "gstudy"), [("", ""), ('partial_credit = "criterion"\norigin = 5\nunits = 2', SUMMED)]
)
def test_on_anchors_one_examinee_alone_equals_the_full_file(panel, model, gstudy):
    panel.draw(persons=40, pool=6, each=2)
    panel.set(KID == "kid2", "score", 4)
    first = panel.run(f"[mfrm]\n{model}\n{gstudy}")
    anchored, everyone = keep_anchors(panel, first) + gstudy, panel.ratings
    full = panel.run(anchored).scores
    assert_frame_equal(full, first.scores, abs_tol=1e-5)
    for kid in ("kid2", "kid9", "kid30"):
        panel.ratings = everyone.filter(kid == KID)
        alone = panel.run(anchored, reports=kid == "kid2").scores.drop("sem_ctt", "csem_relative")
        assert_frame_equal(alone, full.filter(kid == KID)[alone.columns], rel_tol=0, abs_tol=1e-7)


def test_anchors_that_do_not_fit_the_study(panel):
    anchored = keep_anchors(panel, panel.run("[mfrm]\nunits = 10"))
    assert "was made with 10" in panel.refusal(anchored + "units = 2")
    panel.ratings = panel.ratings.with_columns(pl.col("task") + " 2")
    assert "no task that it anchors" in panel.refusal(anchored)
    panel.set(pl.col("rater") == "R2", "rater", "R9")
    anchored += 'anchored = ["rater", "threshold"]'
    assert "estimated from these ratings: rater R9" in panel.run(anchored).notes
    panel.set(pl.int_range(pl.len()) == 0, "score", 5)
    assert "line 2, column score (value '5')" in panel.refusal(anchored)


def test_disconnected_panels_are_held_until_group_anchors_join_them(panel):
    room = pl.when(KID.str.len_chars() == 4).then(pl.lit("a")).otherwise(pl.lit("b"))
    panel.ratings = panel.ratings.with_columns(pl.col("rater") + room)
    held = panel.run(reports=True)
    assert "2 subsets" in held.outcome.holds[0]
    assert "9 of the examinees; rater R0a, R1a, R2a" in held.outcome.holds[0]
    assert not {"scores", "anchors", "person_components"} & held.tables.keys()
    assert held.subsets.filter(subset=2, facet="person").height == 9
    assert b"kid" not in held.files["report.html"]
    rows = [f"rater,R{n}{room},0,{room}" for n in range(3) for room in "ab"]
    (panel.folder / "groups.csv").write_text("\n".join(["facet,element,measure,group", *rows]))
    raters = panel.run('[mfrm]\nanchors = "groups.csv"').elements.filter(anchor="group")
    means = raters.group_by(pl.col("element").str.tail(1)).agg(pl.mean("measure"))["measure"]
    assert means.to_list() == pytest.approx([0, 0], abs=1e-6)


def test_a_fit_that_did_not_converge_is_held(panel):
    held = panel.run("[mfrm]\nmax_iterations = 1", reports=True)
    assert held.outcome.manifest["calibration"]["converged"] is False
    assert "scores" not in held.tables
    assert "person" not in held.elements["facet"]
    assert b"This run is held" in held.files["report.html"]


def test_raters_nested_in_tasks(panel):
    panel.ratings = panel.ratings.with_columns(pl.col("rater") + pl.col("task"))
    assert "rater is nested in task" in panel.refusal(SUMMED)
    ran = panel.run('[gstudy]\nsum_over = "criterion"')
    assert "rater:task" in ran.components["effect"]
    assert "cannot separate rater from task" in ran.notes
    without = fit_facets(panel.ratings["score"], panel.ratings.drop("score", "task").to_dict())
    assert ran.scores.sort(KID)["measure"].to_list() == pytest.approx(without.persons.measure)


SHAPES = {
    "a sparse pool": ({"persons": 60, "pool": 8, "each": 2}, {}, [], ""),
    "single-rated scripts": ({"persons": 60, "pool": 4, "each": 1}, {}, [], "no rater agreement"),
    "one task": ({}, {"task": "story"}, [], "leaves out task"),
    "one rater": ({}, {"rater": "R0"}, [], "leaves out rater"),
    "no rater facet": ({}, {"rater": "R0"}, ["rater"], "No facet is named as `rater`"),
    "holistic": ({}, {"task": "story", "criterion": "voice"}, ["task", "criterion"], ""),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_default_design_takes_any_sensible_data(panel, shape):
    sizes, kept, dropped, note = SHAPES[shape]
    panel.draw(**sizes)
    panel.ratings = panel.ratings.filter(True, **kept).drop(dropped)
    ran = panel.run(facets=f"facets = {panel.ratings.columns[1:-1]}", reports=True)
    assert ran.scores["status"].unique().to_list() == ["scored"]
    assert ran.d_study["as_run"][0]
    assert 0.3 < ran.d_study["dependability"][0] < 1
    assert ran.scores["csem_absolute"].count() > ran.scores.height / 2
    assert note in ran.notes


def test_a_stated_design_with_a_one_level_facet_is_refused(panel):
    panel.ratings = panel.ratings.filter(task="story")
    assert "'task' has only one level" in panel.refusal(SUMMED)


def test_sums_are_complete_within_each_task(panel):
    letter = pl.col("task") == "letter"
    panel.ratings = panel.ratings.filter(~(letter & (pl.col("criterion") == "voice")))[1:]
    ran = panel.run(SUMMED)
    assert "leaves out 1 sum " in ran.notes
    assert ran.person_components["n_scores"].to_list() == [5] + [6] * 19


def test_a_large_study_takes_its_components_from_complete_scripts(panel, monkeypatch):
    panel.draw(pool=2, each=2)
    everything = panel.ratings
    panel.ratings = everything[3:]
    without_script = panel.run()
    panel.ratings = everything[1:]
    monkeypatch.setattr("scoreband.psychometrics.gtheory.gstudy.ALWAYS_IN_FULL", 100)
    ran = panel.run()
    assert "leave out 2 ratings" in ran.notes
    assert_frame_equal(ran.components, without_script.components, abs_tol=1e-6)
    assert ran.person_components["n_scores"][0] == 11


def test_anchors_may_spell_a_facet_two_ways_but_not_hold_an_element_twice(panel):
    path, anchored = panel.folder / "typed.csv", '[mfrm]\nanchors = "typed.csv"'
    path.write_text("facet,element,measure\nRATER,R0,0.5\nrater,R1,-0.25\nRater,R2,0\n")
    ran = panel.run(anchored)
    raters = ran.elements.filter(facet="rater").sort("element")
    assert raters["measure"].to_list() == [0.5, -0.25, 0]
    assert "Not anchored" not in ran.notes
    path.write_text("facet,element,measure\nRATER,R0,0.5\nrater,R0,-0.25\n")
    assert "for the same anchor as another" in panel.refusal(anchored)
    path.write_text("facet,element,measure\ntask,Story,0.5\ntask,story,-0.25\n")
    assert "story is anchored twice" in panel.refusal(anchored)


def test_person_and_person_id_are_one_facet_in_the_anchors(panel):
    path = panel.folder / "typed.csv"
    anchored = '[mfrm]\nanchors = "typed.csv"\nnoncentered = ["rater"]\n'
    path.write_text("facet,element,measure\nperson,kid1,0.5\nPerson ID,kid1,2\n")
    assert "for the same anchor as another" in panel.refusal(anchored)
    path.write_text("facet,element,measure\nperson,kid1,0.5\nperson_id,kid2,2\n")
    for name in ("person", "person_id"):
        scores = panel.run(f'{anchored}anchored = ["{name}"]').scores
        assert [scores.filter(person_id=f"kid{n}")["measure"].item() for n in (1, 2)] == [0.5, 2]


def test_an_anchored_threshold_must_be_of_a_whole_step(panel):
    rows = [f"threshold,,{k},{value}" for k, value in ((1, 0), (2, -1), (2.2, 5), (3, 0), (4, 1))]
    (panel.folder / "typed.csv").write_text("\n".join(["facet,element,category,measure", *rows]))
    assert "off the steps of 1: 2.2" in panel.refusal('[mfrm]\nanchors = "typed.csv"')
