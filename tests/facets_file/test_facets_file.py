"""Reading and writing FACETS specifications. All data are made up."""

import json
import tracemalloc

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scoreband.psychometrics.facets import FacetsOptions, fit_facets
from scoreband.schemas.errors import InputError
from scoreband.tasks.facets_file import data_files, read_specification, write_specification

WRITING = """\
Title = Writing
Facets = 4; Four facets
Positive = 1
Inter-rater = 3
Noncentered= 1
Umean = 50, 10, 3 ; mean, units, decimals
Model= ?,?,?,?,R5
*
Labels=
1, Student
1-561; unobserved elements are left out
*
2, Genre
1584=Expository
1585=Narrative
*
3, Rater
9=R1
10=R2
*
4, Rating Scale
1=Content
2=Spelling
3=Text Structure
*
Data =
1,1584,9,1-3,2,2,3; the first data line
561,1585,10,1-3,4,5,1
"""
SMALL = "Facets=2\nModel=?,?,R4\nLabels=\n1,Pupil\n1-3\n*\n2,Task\n1=a\n2=b\n*\nData=\n1,1-2,1,2\n"
with_tmp_path = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "spec.txt").write_bytes(text.encode(encoding))
        return read_specification(tmp_path / "spec.txt", **options)

    return read


def rows(spec):
    return spec.ratings.drop("file", "line").rows()


def fit(spec):
    facets = {facet: spec.ratings[facet] for facet in spec.facets}
    return fit_facets(spec.ratings["score"], facets, **spec.options)


def test_a_specification_like_appendix_a(read):
    spec = read(WRITING)
    assert spec.facets == ("person_id", "Genre", "Rater", "Rating Scale")
    assert (spec.title, spec.person_facet, spec.rater) == ("Writing", "Student", "Rater")
    assert spec.ratings.row(2) == ("1", "Expository", "R1", "Text Structure", 3, "spec.txt", 27)
    assert spec.ratings["score"].to_list() == [2, 2, 3, 4, 5, 1]
    options = json.loads(json.dumps(spec.options))
    assert (options["origin"], options["units"], options["squeeze"]) == (50, 10, ["all"])
    assert options["positive"] == options["noncentered"] == ["person_id"]


@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (lambda text: text.replace("\n", "\r\n"), "utf-8-sig"),
        (lambda text: text.replace("\n", "\r"), "utf-16"),
        (lambda text: text.replace(" = ", "\xa0=\xa0") + "\x1a", "cp1252"),
        (lambda text: text.replace(", ", "\t").replace(",", "\t").replace("=", "\t"), "utf-8"),
        (lambda text: text.replace("1,1584,9,1-3,2,2,3", "1 1584  9 1_3 2 2 3.0"), "utf-8"),
        (lambda text: text.replace("Noncentered", "non-center").replace("Positive", "PO"), "utf-8"),
        (lambda text: text.replace("Model= ?", "Models=\n\n ?").replace("1-3,", "1-3a,"), "utf-8"),
        (lambda text: text.replace("Positive = 1", "Negative=2,3,4"), "utf-8"),
        (lambda text: text.replace("Noncentered= 1", "Center=2,3,4"), "utf-8"),
    ],
)
def test_other_spellings_read_the_same(read, change, encoding):
    clean, other = read(WRITING), read(change(WRITING), encoding)
    assert (rows(other), other.options) == (rows(clean), clean.options)


def test_every_dropped_observation_is_counted(read):
    text = SMALL.replace("Model=?,?,R4", "Missing=3\nArrange=m\nModels=\n3,1,M\n?,1-2,R4\n*")
    spec = read(text + "2,1-2,3,9\n2,1-2,.,-1\n7,1-2,1,1\n3,1-2,1\n1,5,1\n")
    assert rows(spec) == [("1", "a", 1), ("1", "b", 2)]
    assert spec.dropped == {
        "Missing= lists the score": 1,
        "the score is above the highest category of its scale": 1,
        "the score is blank, negative or not a number": 3,
        "Labels= does not list its element of Pupil": 2,
        "its model is M (missing)": 1,
        "no model matches it": 1,
    }
    assert spec.unrated == ("2", "3")
    assert spec.dropped_at["no model matches it"][0].line == 22
    assert "Line 3: Arrange= only shapes" in spec.notes[0]


@pytest.mark.parametrize(
    ("old", "new", "line", "named"),
    [
        ("R4", "B10", 2, "binomial"),
        ("R4", "P", 2, "Poisson"),
        ("R4", "R4,0.5", 2, "model weight"),
        ("?,?", "?,-?", 2, "'-?'"),
        ("?,?,R4", "?,R4", 2, "wrong length"),
        ("1=a", "1=a,,,2", 8, "element weight"),
        ("1=a", "1=Smith, Jo", 8, "double quotes"),
        ("1,1-2,1,2", "R3,1,1-2,1,2", 12, "replication"),
        ("1,1-2,1,2", "1,0,1", 12, "element 0"),
        ("1,1-2,1,2", "1,1,2.5", 12, "not a whole number"),
        ("1,1-2,1,2", "1,1-2,1,2,3", 12, "do not match"),
        ("1,1-2,1,2", "\t1\t2", 12, "element number"),
        ("1-3", "1-999999999", 5, "exceeds"),
        ("Facets=2", "Keepasnull=99", 1, "Keepasnull="),
        ("Facets=2", "Entered=1,1", 1, "repeats a facet"),
        ("Facets=2", "Center=2Z", 1, "suffix Z"),
        ("Facets=2", "Standard errors=Real", 1, "Standard errors="),
        ("Facets=2", "Shrinkage=1", 1, "'Shrinkage'"),
        ("Facets=2", "%more.txt", 1, "%include"),
        ("Facets=2", "Umean=1\nUmean=2", 2, "second, different"),
        ("Facets=2", "point (local origin) of the frame", 1, "semicolon"),
        ("R4", "S\nRating scale=S,R4\n1=,0,A\n2=,1,A\n3=x\n*", 3, "partly anchored"),
        ("R4", "S\nRating scale=S,R4\n0=,0,A\n1=,1,A\n*", 16, "no anchored threshold"),
    ],
)
def test_refusals_name_the_cause_and_the_line(read, old, new, line, named):
    with pytest.raises(InputError) as caught:
        read(SMALL.replace(old, new))
    (problem,) = caught.value.problems
    assert named in str(problem)
    assert problem.places[0].line == line


def test_long_ranges_are_not_expanded(read):
    read(SMALL)
    tracemalloc.start()
    spec = read(SMALL.replace("1-3", "1-4999999") + "1-4999999,1,3\n")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(spec.dropped.values()) == 4_999_998
    assert peak < 30e6


def test_external_data_with_dvalues(read, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "one.txt").write_text("1,2\n")
    (tmp_path / "sub" / "two.txt").write_text("3,4\n0,1\n")
    text = (
        SMALL.partition("Data=")[0]
        + 'Dvalues=\n1,$Cumulative\n2,1-2\n*\nData=one.txt+"sub\\two.txt"'
    )
    spec = read(text)
    assert data_files(tmp_path / "spec.txt") == (tmp_path / "one.txt", tmp_path / "sub" / "two.txt")
    assert spec.ratings.row(4) == ("3", "a", 0, "two.txt", 2)
    with pytest.raises(InputError, match="there is no file"):
        read(text.replace("one.txt", "none.txt"))


def test_dummy_facets_from_groups_and_label_slices(read):
    spec = read(
        "Facets=4\nEntered=2,1,3,4\nPositive=2\nModel=?B,?,?B,?,D3\n"
        "Dvalues=\n3,1,$Group\n4,1,1,1\n*\n"
        "Labels=\n1,Item\n1-2\n*\n2,Child\n1=F Ann,,2\n2=M Bo,,1\n3=,,,,2\n*\n"
        "3,Class,D\n1=x\n2=y\n*\n4,Sex,D\n1=F\n2=M\n*\nData=\n1,1-2,2,3\n2,1,7\n9,1,1\n"
    )
    assert rows(spec) == [
        ("F Ann", "1", "y", "F", 0),
        ("F Ann", "2", "y", "F", 1),
        ("M Bo", "1", "x", "M", 1),
    ]
    assert spec.options["anchors"] == {"Class": {"x": 0, "y": 0}, "Sex": {"F": 0, "M": 0}}
    assert spec.bias == (("person_id", "Class"),)
    assert spec.dropped == {"Labels= does not list its element of Child": 1}


def test_labels_in_the_data_recodes_merges_and_ignored_facets(read):
    spec = read(
        "Facets=3\nDelements=LN\nModel=?,?,X,Grade\n"
        "Rating scale=Grade,R2,Keep\n0=low,,,C+D\n"
        "2=high,,,A+7-9\n-1=,,,1\n*\nLabels=\n1,Pupil\n"
        "1=Ann Lee\n2=old,,,,1\n*\n2,score\n1-4=Q\n*\n"
        "3,Day\n*\nData=\nann lee,1-3,Mon,d,8,1\nold,4,Tue,A\n"
    )
    assert spec.facets == ("person_id", "score 2")
    assert rows(spec) == [("Ann Lee", "1 Q", 0), ("Ann Lee", "2 Q", 2), ("Ann Lee", "4 Q", 2)]
    assert spec.options["squeeze"] == []


def test_a_specification_in_which_nothing_floats_is_noted(read):
    assert "No facet floats" in read(SMALL.replace("Pupil\n1-3", "Pupil,A\n1-3=,1")).notes[-1]
    assert "No facet floats" not in read(SMALL).notes[-1]


def test_the_examinees_can_be_named(read):
    assert read(SMALL, person="task").person_facet == "Task"
    with pytest.raises(InputError, match="Choose from Pupil, Task"):
        read(SMALL, person="nobody")


def simulated(labels=("a", "b", "c")):
    rng = np.random.default_rng(3)
    person, rater, criterion = np.indices((30, len(labels), 3)).reshape(3, -1)
    score = np.clip(np.rint(rng.normal(2.5, 1, len(person)) + rng.normal(0, 0.5, 30)[person]), 1, 4)
    return pl.DataFrame(
        {
            "person_id": [f"{number:03}" for number in person],
            "rater": [labels[number] for number in rater],
            "criterion": [f"c{number}" for number in criterion],
            "score": np.where(score == 4, 5, score),  # 4 is never used
        }
    )


FACETS = ("person_id", "rater", "criterion")


@pytest.mark.parametrize("anchored", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"squeeze": True, "origin": 50, "units": 10, "fair": "zero"},
        {"partial_credit": "criterion", "positive": ["person_id", "rater"], "noncentered": "rater"},
        {"partial_credit": "criterion", "shared_scales": {"c0": "x", "c2": "x"}, "squeeze": ["x"]},
        {"anchors": {"rater": {"a": 0.5, "gone": 2}}},
        {"group_anchors": {"rater": {"g": {"a": 0, "b": 1}}}, "anchors": {"rater": {"c": 0}}},
    ],
)
def test_an_export_gives_the_same_fit(read, options, anchored):
    ratings = simulated()
    first = fit_facets(ratings["score"], ratings.drop("score").to_dict(), **options)
    spec = read(write_specification(ratings, FACETS, first.as_anchors() if anchored else options))
    second = fit(spec)
    assert rows(spec) == ratings.rows()
    assert second.loglik == pytest.approx(first.loglik, abs=1e-7)
    for facet in FACETS:
        for name in ("measure", "se", "fair_average"):
            found, expected = (getattr(f.elements[facet], name) for f in (second, first))
            np.testing.assert_allclose(found, expected, atol=1e-6)


awkward = st.sampled_from(
    ["*", "a,b", "x;y", "1", " 1", "%41", "Data=", '"q', "a\nb", "Zoë", "\xa0"]
)


@with_tmp_path
@given(st.lists(awkward | st.text(min_size=1), min_size=2, max_size=3, unique=True), st.text())
def test_any_label_survives_the_round_trip(read, labels, title):
    ratings = simulated(labels)[:12].rename({"criterion": 'a; "b", c'})
    text = write_specification(ratings, ratings.columns[:3], rater="rater", title=title)
    spec = read(text, encoding="utf-8")
    assert (rows(spec), spec.facets, spec.rater) == (
        ratings.rows(),
        (*ratings.columns[:3],),
        "rater",
    )


def test_scores_that_facets_would_drop_are_not_exported():
    with pytest.raises(InputError, match="whole scores from 0"):
        write_specification(simulated().with_columns(pl.col("score") - 2), FACETS)


pieces = st.text(max_size=4) | st.sampled_from(
    [*',;=*#?-0129\n\t"%', "\n*\n", ",A", ",G", ",D", "B", "X", "K", "1e999", "9" * 30, "$Line"]
    + [
        f"\n{key}="
        for key in ("Data", "Dv", "Rating", "Models", "Ent", "Del", "Xt", "Labels", "Fair")
    ]
)


@settings(with_tmp_path, max_examples=400)
@given(
    st.sampled_from([SMALL, WRITING, ""]),
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 3), pieces), max_size=4),
)
def test_any_text_gives_a_result_or_an_input_error(read, text, edits):
    for place, length, piece in edits:
        start = place % (len(text) + 1)
        text = text[:start] + piece + text[start + length :]
    try:
        spec = read(text)
    except InputError as error:
        problems = error.problems
    else:
        problems = None
        assert FacetsOptions(**spec.options).resolved(spec.facets).person == "person_id"
        assert spec.ratings.height
        assert not any(spec.ratings.null_count().row(0))
    assert problems != ()
