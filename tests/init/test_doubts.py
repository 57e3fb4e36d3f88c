"""Where a file has another plausible reading, nothing is scored until the user chooses."""

import numpy as np
import polars as pl
import pytest

KEYS = [0, 3, 1, 2, 2, 0, 1, 3, 3, 0, 2, 1]


def with_row(data, *cells):
    return pl.concat([data, pl.DataFrame([cells], schema=data.schema, orient="row")])


def rated(folder, headings):
    """Scores of 1 to 5, with a row for each examinee."""
    x = folder.scores(4)[:, : len(headings)] + 1
    return pl.DataFrame(x, schema=headings, orient="row").insert_column(0, folder.ids)


def twice_rated(folder, **more):
    parts = [rated(folder, ["k1", "k2", "k3"]).with_columns(rater=pl.lit(r)) for r in ("Ann", "Bo")]
    return pl.concat(parts).with_columns(pl.Series(name, own) for name, own in more.items())


@pytest.mark.parametrize("headings", [["R801", "R802", "R803"], ["Ann", "Bo", "Cy"]])
def test_columns_that_may_be_raters(folder, headings):
    data = rated(folder, headings)
    data[4, headings[1]] = None
    folder.init(data)
    assert folder.stops_for("--kind ratings")
    assert folder.command("run", folder.study)[0] == 2
    folder.study.unlink()
    folder.init(None)  # the first items file is not taken for the user's own
    assert folder.stops_for("--kind ratings")
    folder.study.unlink()
    settings = folder.init(None, "--kind", "ratings")["ratings"]
    assert (settings["score_facet"], settings["score_range"]) == ("rater", [1, 5])
    assert folder.ratings().height == 899


@pytest.mark.parametrize("how", ["told", "line deleted"])
def test_they_may_be_items_after_all(folder, how):
    data = rated(folder, ["Comfort", "Work", "Future", "Benefit"])
    folder.init(data, *(["--kind", "items"] if how == "told" else []))
    if how != "told":
        folder.edit(r"to_do\.1 .*")
    assert folder.raw_scores() == data.drop("Student ID").sum_horizontal().to_list()


def test_items_by_raters_may_be_ratings(folder):
    folder.init(rated(folder, ["Q1_R1", "Q1_R2", "Q2_R1", "Q2_R2"]))
    assert folder.stops_for("--kind ratings")


def test_pass_or_fail_from_a_few_judges(folder):
    data = folder.wide(folder.x)[:, :4].rename({"Q1": "Ann", "Q2": "Bo", "Q3": "Cy"})
    data[4, "Bo"] = None
    folder.init(data)
    assert folder.stops_for("--kind ratings")


def test_right_or_wrong_by_task(folder):
    data = folder.wide(folder.x).unpivot(
        index="Student ID", variable_name="task", value_name="score"
    )
    folder.init(data)
    assert folder.stops_for("--kind items")
    folder.study.unlink()
    folder.init(None, "--kind", "items")
    assert folder.raw_scores() == folder.x.sum(axis=1).tolist()


@pytest.mark.parametrize("first", ["Question", "id", ""])
def test_items_in_rows(folder, first):
    columns = {f"{3100 + n}": own for n, own in enumerate(folder.x[:40])}
    folder.init(pl.DataFrame({first: folder.names} | columns))
    assert folder.stops_for("looks transposed")


def test_more_columns_than_rows(folder):
    columns = {f"m{n}": own for n, own in enumerate(folder.x[:40])}
    folder.init(pl.DataFrame({"id": [f"X{n}" for n in range(12)]} | columns))
    assert folder.stops_for("looks transposed")


def test_the_top_of_a_thinly_used_scale_is_no_missing_code(folder):
    text = "id,rater1,rater2\na,1,2\nb,3,4\nc,6,5\nd,6,7\ne,8,7\nf,8,9\n"
    assert "missing" not in folder.init(text)["ratings"]


def test_a_small_class_with_many_items_is_not_transposed(folder):
    folder.init(folder.wide(folder.x)[:8])
    assert "To do" not in folder.said


@pytest.mark.parametrize("column", ["Student ID", "Email address", "Full name"])
def test_people_who_sat_twice(folder, column):
    people = pl.Series(column, [f"person {n % 288}" for n in range(300)])
    folder.init(folder.wide(folder.x).drop("Student ID").insert_column(0, people))
    assert folder.stops_for("12 of the examinees are on more than one row")


def test_each_attempt_with_an_id_of_its_own(folder):
    folder.init(folder.wide(folder.x, email=[f"s{n % 290}@example.org" for n in range(300)]))
    assert folder.stops_for("Going by email, 10 of")


@pytest.mark.parametrize("label", ["Overall average", "Class Mean", "TOTAL (n=300)"])
def test_a_summary_row_is_skipped(folder, label):
    data = folder.wide(folder.x, Surname=["Lee"] * 300)
    folder.init(with_row(data, None, label, *["1"] * 12))
    assert folder.raw_scores() == folder.x.sum(axis=1).tolist()


@pytest.mark.parametrize(
    ("label", "value"), [("Mittelwert", "1"), ("99999", "0.53"), ("Sokha Mean 7", "1")]
)
def test_a_row_like_no_other(folder, label, value):
    folder.init(with_row(folder.wide(folder.x), label, *[value] * 12))
    assert folder.stops_for(label)


def test_totals_among_ratings(folder):
    data = twice_rated(folder).unpivot(index=["Student ID", "rater"], variable_name="trait")
    folder.init(data.with_columns(pl.col("trait").replace("k3", "Overall mean")))
    assert folder.stops_for("Overall mean")


@pytest.mark.parametrize("code", [0, 6])
def test_a_code_for_no_answer_beside_the_scale(folder, code):
    x = np.where(folder.random.random(folder.x.shape) < 0.04, code, folder.scores(4) + 1)
    folder.init(folder.wide(x))
    assert folder.stops_for(f"leave out {code}")
    folder.edit(r"(?m)^\[responses\]", f"[responses]\nnot_administered = [{code}]")
    assert folder.check()[0] == 0


@pytest.mark.parametrize(("code", "count"), [(0, 1), (0, 40), (6, 40), (7, 40)])
def test_a_code_or_a_slip_beside_a_rating_scale(folder, code, count):
    data = twice_rated(folder)
    rows = [int(folder.theta.argmax())] if count == 1 else range(count)
    data = data.with_columns(data["k2"].scatter(list(rows), code))
    assert folder.init(data)["ratings"]["score_range"] == [1, 5]
    assert folder.stops_for(f"leaves out {code}")
    folder.edit(r"(?m)^\[ratings\]", f"[ratings]\nmissing = [{code}]")
    assert folder.ratings().height == 1800 - count


@pytest.mark.parametrize("code", ["", "9"])
def test_no_answer_is_not_assumed_to_be_the_lowest_of_one_to_five(folder, code):
    x = (folder.scores(4) + 1).astype(str)
    folder.init(folder.wide(np.where(folder.random.random(x.shape) < 0.03, code, x)))
    assert folder.stops_for("may mean omitted")


def test_text_among_ratings_is_not_taken_as_missing(folder):
    data = twice_rated(folder).cast(pl.String)
    data[3, "k1"] = "3+"
    folder.init(data)
    assert folder.stops_for("3+")


def test_a_column_of_letters_is_a_facet(folder):
    settings = folder.init(twice_rated(folder, type=folder.random.choice(["A", "B"], 600)))
    assert settings["ratings"]["facets"] == ["rater", "type"]
    assert folder.ratings().height == 1800


@pytest.mark.parametrize(("levels", "sign"), [(2, "span half the range"), (5, "does not rise")])
def test_a_column_of_numbers_may_be_a_facet(folder, levels, sign):
    folder.init(twice_rated(folder, type=folder.random.integers(1, levels + 1, 600)))
    assert folder.stops_for(sign)


def test_a_total_under_another_name(folder):
    folder.init(twice_rated(folder).with_columns(Gesamt=pl.sum_horizontal("k1", "k2", "k3")))
    assert folder.stops_for("Gesamt")


@pytest.mark.parametrize("shape", ["rater{}_trait{}", "R{}T{}", "Judge {} - part{}x"])
def test_headings_that_name_two_facets(folder, shape):
    headings = [shape.format(r, t) for r in (1, 2) for t in (1, 2, 3)]
    folder.init(rated(folder, headings), "--kind", "ratings")
    assert folder.stops_for("seem to name two things")


def test_raters_and_their_scores_in_pairs(folder):
    rated(folder, ["rater1", "score1", "rater2", "score2"]).write_csv(folder.path / "marks.csv")
    status, said = folder.command("init", folder.path / "marks.csv")
    assert (status, "a row of its own" in said) == (2, True)


def test_several_columns_for_each_question(folder):
    sure = {f"sure{n}": folder.scores(3)[:, n - 1] for n in range(1, 13)}
    folder.init(folder.wide(folder.x).with_columns(**sure))
    assert folder.stops_for('--columns and one of "Q*", "sure*"')


@pytest.mark.parametrize("keys", ["a row for each form", "one key", "scored"])
def test_forms_under_the_same_column_names(folder, keys):
    cells = folder.x.astype(str) if keys == "scored" else folder.options("ABCD", KEYS)
    cells[150:] = cells[150:, ::-1]
    data, key = folder.wide(cells, Version=["A"] * 150 + ["B"] * 150), ["ABCD"[k] for k in KEYS]
    if keys == "one key":
        data = with_row(data, "KEY", None, *key)
    elif keys != "scored":
        data = with_row(with_row(data, "KEY", "A", *key), "KEY", "B", *key[::-1])
    folder.init(data)
    assert folder.stops_for("Forms A and B have")
