import numpy as np
import polars as pl
import pytest


@pytest.fixture
def ratings(folder):
    """Two raters on four criteria, with a column for each criterion."""
    x = folder.scores(4)[:40] + 1
    criteria = ["Ideas", "Organisation", "Language", "Conventions"]
    return pl.concat(
        pl.DataFrame(x[:, 4 * at : 4 * at + 4], schema=criteria, orient="row").select(
            folder.ids[:40].alias("Candidate"),
            pl.Series("School", ["Elm", "Oak"] * 20),
            pl.lit(rater).alias("Marker"),
            pl.all(),
        )
        for at, rater in enumerate(["Ann", "Bo"])
    )


def test_a_column_for_each_criterion(folder, ratings):
    data = ratings.with_columns(Total=pl.sum_horizontal(ratings.columns[3:]))
    settings = folder.init(data)["ratings"]
    assert settings["score"] == ratings.columns[3:]
    assert [settings[name] for name in ("id", "rater", "keep", "ignore")] == [
        "Candidate",
        "Marker",
        ["School"],
        ["Total"],
    ]
    assert "40 examinees, 320 ratings from 1 to 5" in folder.check()[1]


def test_long_ratings_with_half_points_and_missing_codes(folder, ratings):
    data = ratings.unpivot(index=ratings.columns[:3], variable_name="Trait", value_name="Rating")
    data = data.with_columns((pl.col("Rating") / 2).cast(pl.String))
    data[3, "Rating"], data[9, "Rating"] = "99", "ABS"
    settings = folder.init(data)["ratings"]
    assert settings["facets"] == ["Marker", "Trait"]
    assert (settings["step"], settings["missing"]) == (0.5, ["99", "ABS"])
    assert settings["score_range"] == [0.5, 2.5]
    assert "318 ratings from 0.5 to 2.5" in folder.check()[1]


def test_a_facets_specification(folder):
    rows = [f"{p},{r},{(p + r * p // 2) % 4}" for p in range(1, 9) for r in (1, 2, 3)]
    head = "Facets = 2\nModels = ?,?,R3\nLabels =\n1,Writer\n1-8\n*\n2,Rater\n1-3\n*\nData =\n"
    settings = folder.init(head + "\n".join(rows) + "\n", name="essays.txt")
    assert settings["ratings"] == {"facets_spec": "essays.txt"}
    assert "8 examinees, 24 ratings" in folder.check()[1]


def test_details_beside_a_column_for_each_rater(folder):
    data = folder.wide(folder.scores(4), school=["Elm", "Oak"] * 150, house=["Red", "Blue"] * 150)
    settings = folder.init(data, "--kind", "ratings")["ratings"]
    assert (settings["keep"], "To do" in folder.said) == (["school", "house"], False)


def test_raters_who_each_see_a_few_scripts(folder):
    cells = np.where(folder.random.random(folder.x.shape) < 0.3, folder.scores(4), 99).astype(str)
    folder.init(folder.wide(np.where(cells == "99", "N/A", cells)), "--kind", "ratings")
    assert folder.ratings().height == (cells != "99").sum()


def test_a_space_after_each_comma(folder, ratings):
    assert folder.init(ratings.write_csv().replace(",", ", "))["ratings"]["id"] == "Candidate"


@pytest.mark.parametrize("options", [(), ("--columns", "{criterion}")])
def test_a_criterion_named_like_a_time_is_not_dropped(folder, ratings, options):
    folder.init(ratings.rename({"Conventions": "Time management"}), *options)
    assert folder.stops_for("Time management")


def test_a_column_for_each_rater(folder):
    data = pl.DataFrame(folder.scores(4)[:40, :3], schema=["rater1", "rater2", "rater3"])
    settings = folder.init(data.with_row_index("essay_id"))["ratings"]
    assert (settings["id"], settings["score_facet"]) == ("essay_id", "rater")
    assert "40 examinees, 120 ratings" in folder.check()[1]
