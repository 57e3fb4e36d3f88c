"""Ratings as users have them: the right result, or a message with the place."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scoreband.schemas.errors import InputError
from scoreband.schemas.study.ratings import RatingSource
from scoreband.tasks.validation.ratings_file import LocatedRatings, find_off_scale

ROW = pl.int_range(pl.len())
WIDE = {"facets": 'facets = ["task", "rater"]'}
CRITERIA = 'score = ["voice", "content", "spelling"]'


def test_wide_and_split_files_equal_the_long_one(panel):
    long = panel.run()
    panel.ratings = panel.ratings.pivot("criterion", values="score")
    assert_frame_equal(panel.run(ratings=CRITERIA, **WIDE).scores, long.scores)
    assert CRITERIA in panel.refusal(**WIDE)
    panel.ratings[:50].write_csv(panel.folder / "part1.csv")
    panel.ratings[50:].select(reversed(panel.ratings.columns)).write_parquet(
        panel.folder / "part2.parquet"
    )
    split = panel.run(ratings=CRITERIA, source='file = "part*"', **WIDE)
    assert_frame_equal(split.elements, long.elements)


def test_every_fault_is_listed_with_its_line(panel):
    panel.ratings = pl.concat([panel.ratings, panel.ratings[3]]).cast({"score": pl.String})
    for row, text in ((0, "2.5"), (5, "5"), (7, "good")):
        panel.set(row == ROW, "score", text)
    panel.set(ROW == 9, "rater", None)
    message = panel.refusal(ratings="score_range = [1, 4]")
    assert "5 problems" in message
    for place in ("line 2, column score (value '2.5')", "line 7,", "line 9,", "line 11,"):
        assert place in message
    assert "1 rating repeated" in message
    assert "line 5," in message
    assert "line 362," in message
    assert "step = 0.5" in message


def test_half_points_are_categories_and_keep_their_units(panel):
    whole = panel.run().scores
    panel.ratings = panel.ratings.with_columns(pl.col("score") / 2)
    halves = panel.run(ratings="step = 0.5\nscore_range = [0.5, 2]").scores
    for name in ("measure", "se_personal", "theta_lower"):
        assert halves[name].to_list() == pytest.approx(whole[name].to_list())
    for name in ("mean_score", "fair_average", "psem", "raw_score", "sem_ctt", "csem_absolute"):
        assert (2 * halves[name]).to_list() == pytest.approx(whole[name].to_list())


@pytest.mark.parametrize("code", [9, 99, -1, 6])
def test_an_undeclared_code_is_not_taken_for_a_score(panel, code):
    panel.set(ROW == 4, "score", code)
    assert f"line 6, column score (value '{code}')" in panel.refusal()


@pytest.mark.parametrize(
    ("counts", "refused"),
    [
        ({1: 90, 2: 200, 3: 300, 4: 200, 5: 90, 6: 1}, 1),
        ({0: 2, 1: 200, 2: 500, 3: 400}, 2),
        ({0: 50, 1: 60, 8: 5, 9: 7}, 12),
        ({**dict.fromkeys(range(1, 8), 20), 9: 10}, 10),
        ({-1: 10, 1: 20, 2: 30, 3: 20}, 10),
        ({1: 1, 2: 15, 3: 600, 4: 900, 5: 200, 6: 3}, 0),
        ({1: 20, 2: 50, 3: 40, 5: 10}, 0),
        ({1: 20, 2: 50, 4: 40, 5: 10}, 0),
        ({0: 20, 5: 50, 10: 10}, 0),
        ({9: 1, **dict.fromkeys(range(14, 80), 5), 88: 1}, 0),
        ({-9: 1, **dict.fromkeys(range(80), 5), 99: 1}, 2),
    ],
)
def test_strays_are_told_from_rare_and_unused_categories(counts, refused):
    scores = pl.DataFrame({"score": [float(k) for k, n in counts.items() for _ in range(n)]})
    origins = scores.select(file=None, line=ROW, column=pl.lit("score"))
    source = RatingSource(file="r.csv", facets="rater")
    problems = find_off_scale(LocatedRatings("r.csv", scores, origins), source, None, False)
    assert [int(problem.what.split()[0]) for problem in problems] == [refused][:refused]
    assert all("score_range" in p.remedy and "`missing" in p.remedy for p in problems)


def test_a_criterion_with_a_scale_of_its_own_has_strays_of_its_own(panel):
    panel.set((pl.col("criterion") == "spelling") & (pl.col("score") > 2), "score", 2)
    panel.set(ROW == 2, "score", 4)
    message = panel.refusal('[mfrm]\npartial_credit = "criterion"')
    assert "1 score far from all the others for spelling" in message


def test_missing_codes_and_blanks_are_counted_and_never_scored(panel):
    panel.set(pl.col("person_id") == "kid3", "score", 9)
    panel.set(ROW == 0, "score", None)
    ran = panel.run(ratings="missing = [9]")
    assert ran.outcome.manifest["ratings"] == {
        "read": 360,
        "rated": 341,
        "left_out": {"the score is blank": 1, "the score is a missing code": 18},
    }
    assert ran.outcome.manifest["examinees"]["not_scored"] == {"not_rated": 1}
    absent = ran.scores.row(17, named=True)
    assert (absent["person_id"], absent["measure"], absent["sem_ctt"]) == ("kid3", None, None)
    assert "within the scores" in panel.refusal(ratings="missing = [9, 1]\nscore_range = [1, 4]")


def test_an_unused_category_keeps_its_place(panel):
    panel.set(pl.col("score") == 3, "score", 2)
    ran = panel.run()
    assert ran.thresholds["modelled"].to_list() == [True, True, False, True]
    assert ran.scores["raw_score"].sum() == panel.ratings["score"].sum()
    assert "category 3" in ran.notes


def test_labels_in_another_case(panel):
    clean = panel.run()
    panel.set(ROW == 1, "criterion", "Content")
    panel.set(ROW == 2, "task", "story.")
    assert_frame_equal(panel.run().scores, clean.scores)
    panel.set(ROW == 2, "task", "stroy")
    assert "task 'stroy'. Is it mistyped?" in panel.run().notes
    panel.set(ROW == 1, "person_id", "KID20")
    assert "exact_labels" in panel.refusal()


def test_kept_and_unused_columns(panel):
    panel.ratings = panel.ratings.with_columns(school=pl.when(ROW % 18 == 3).then(pl.lit("Oak")))
    assert "does not use: 'school'" in panel.refusal()
    assert panel.run(ratings='keep = ["school"]').scores["school"].to_list() == ["Oak"] * 20
    panel.set(ROW == 5, "school", "Elm")
    assert "line 7, column school" in panel.refusal(ratings='keep = ["school"]')


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ('[responses]\nfile = "x.csv"', "both [responses] and [ratings]"),
        ('[mfrm]\npartial_credit = "criteria"', "the nearest is 'criterion'"),
        ('[gstudy]\ndesign = "person x task x"', "a facet's name"),
        ('[gstudy]\ndesign = "person x task x rater"', "leaves out criterion"),
        ('[gstudy]\nsum_over = "criterion"\nd_study = { criterion = 3 }', "cannot vary it"),
        ('[gstudy]\nfixed = "task"\nd_study = { task = 5 }', "is fixed"),
        ('[agreement]\nreliability = "rho"', "Choose from spearman"),
        ("[scoring]\ncuts = { pass = 50 }", "between 1 and 4"),
        ('keep = "*"', "cannot be called '*'"),
        ("score_range = [0, 300]", "256 categories"),
        ('[report]\nshow = "school"', "['school'] under `keep`"),
        ('keep = "p_A"\n[scale]\nslope = 1\nintercept = 0\nlevels = { A = 1 }', "has as well"),
    ],
)
def test_check_finds_faults_in_the_study_file(panel, more, said):
    with pytest.raises(InputError) as caught:
        panel.check(more)
    assert said in str(caught.value)


def test_single_marking_says_nothing_about_a_second_marker(panel):
    panel.draw(persons=30, pool=5, each=1)
    panel.ratings = panel.ratings.rename({"rater": "marker"})
    facets = 'facets = ["task", "marker", "criterion"]\nrater = "marker"'
    study = '[gstudy]\nsum_over = "criterion"\n'
    ran = panel.run(study, facets=facets)
    assert ran.outcome.manifest["gstudy"]["sizes"] == {"task": 2, "marker": 1}
    assert set(ran.d_study["n_marker"]) == set(ran.projected_csems["n_marker"]) == {1}
    with pytest.raises(InputError, match="cannot separate 'person x task'"):
        panel.check(study + "d_study = { marker = 2 }", facets=facets)


def test_a_reversed_scale_is_pointed_out(panel):
    assert "higher ratings give lower" in panel.check('[mfrm]\npositive = "rater"')[-1]


def test_check_names_disconnected_panels(panel):
    room = pl.col("person_id").str.ends_with("1").cast(pl.String)
    panel.ratings = panel.ratings.with_columns(pl.col("rater") + room)
    assert "would be held: The ratings form 2 subsets" in panel.check()[-1]


SPECIFICATION = """\
Facets = 3
Inter-rater = 1
Positive = 2
Noncentered = 2
Umean = 50, 10
Models = ?B,?,?B,R4
Labels =
1, Judge
1-3
*
2, Pupil
1-21
*
3, Trait
1-3
*
Data = data.txt
"""


def test_a_facets_file_equals_the_table_and_counts_what_it_drops(panel):
    panel.ratings = panel.ratings.filter(task="story").drop("task")
    table = panel.run("[mfrm]\norigin = 50\nunits = 10", facets='facets = ["rater", "criterion"]')
    numbers = panel.ratings.select(
        pl.col("rater").rank("dense"),
        pl.col("person_id").str.strip_prefix("kid"),
        pl.col("criterion").rank("dense"),
        "score",
    )
    (panel.folder / "spec.txt").write_text(SPECIFICATION)
    data = numbers.write_csv(include_header=False) + "1,21,1,9\n7,1,1,2\n"
    (panel.folder / "data.txt").write_text(data)
    source = 'facets_spec = "spec.txt"\nperson = "pupil"'
    ran = panel.run('[gstudy]\nsum_over = "trait"', source=source, facets="")
    assert ran.scores["measure"][:20].to_list() == pytest.approx(table.scores["measure"].to_list())
    assert ran.scores.row(20)[:2] == ("21", "not_rated")
    assert sorted(ran.outcome.manifest["ratings"]["left_out"].values()) == [1, 1]
    assert ran.bias.select("facet_1", "facet_2").unique().rows() == [("Judge", "Trait")]
    assert panel.check(source=source, facets='facets = ["judge", "trait"]')[1] == "Judge: 3 levels"
    assert "leaves out Trait" in panel.refusal(source=source, facets='facets = "judge"')
    assert "sets the model" in panel.refusal("[mfrm]\nunits = 2", source=source, facets="")


def test_an_exported_specification_gives_the_same_scores(panel):
    first = panel.run('[mfrm]\nexport = true\npartial_credit = "criterion"\nunits = 10')
    (panel.folder / "spec.txt").write_bytes(first.files["facets.txt"])
    assert_frame_equal(panel.run(source='facets_spec = "spec.txt"', facets="").scores, first.scores)
