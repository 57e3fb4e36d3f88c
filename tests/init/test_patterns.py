"""`columns` picks item columns, or splits the headings of ratings into facets."""

import polars as pl
import pytest
from scoreband.schemas.study.source import match_headings, split_headings


@pytest.fixture
def export(folder):
    """An answer, a key and the points for each question, whose keys differ between examinees."""
    data = pl.DataFrame([folder.ids]).with_columns(Earned=folder.x.sum(axis=1))
    for n, points in enumerate(folder.x.T, start=1):
        for name in ("Stu", "Key"):
            data = data.with_columns(pl.Series(f"{name}{n}", folder.random.choice([*"ABCD"], 300)))
        data = data.with_columns(pl.Series(f"Points{n}", points))
    return data


def test_init_picks_the_items(folder, export):
    assert folder.init(export, "--columns", "points*")["responses"]["columns"] == ["points*"]
    assert "To do" not in folder.said
    assert folder.raw_scores() == export["Earned"].to_list()


def test_a_pattern_that_picks_a_stranger(folder, export):
    folder.init(export.rename({"Earned": "Points in all"}), "--columns", "Points*")
    assert folder.stops_for("also picks Points in all")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('columns = "Points*"\nignore = ["Stu*", "Key*", "Earned"]', "12 items"),
        ('columns = "Points*"\nignore = ["*", "Points12"]', "11 items"),
        ('columns = "Points?"\nignore = ["Stu*", "Key*", "Earned"]', "does not use: 'Points10'"),
        ('columns = ["Points*", "Essay*"]\nignore = "*"', "no column matches 'Essay*'"),
        ('columns = "Points{n}"', "have no facets"),
        ('columns = "Points?"\nignore = "*"\n[items]\nfile = "i.csv"', "leaves out 'Points10'"),
    ],
)
def test_patterns_in_a_study(folder, export, settings, message):
    export.write_csv(folder.path / "data.csv")
    (folder.path / "i.csv").write_text("item_id\nPoints1\nPoints10\n")
    folder.study.write_text(f'[responses]\nfile = "data.csv"\nid = "Student ID"\n{settings}')
    assert message in folder.check()[1]


def test_headings_are_split_into_facets(folder):
    cells = [(r, c) for r in ("Ann", "Bo") for c in ("ideas", "word_choice", "language")]
    x = folder.scores(4)[:, :6]
    data = pl.DataFrame(x, schema=[f"{r}_{c}" for r, c in cells], orient="row").with_columns(
        essay_id=folder.ids, school_id=pl.lit(3), first_name=pl.lit("Al"), Ann_total=x[:, :3].sum(1)
    )
    settings = folder.init(data, "--columns", "{judge}_{criterion}")["ratings"]
    assert (settings["rater"], "To do" in folder.said) == ("judge", False)
    expected = [(p, *cell, s) for p, own in zip(folder.ids, x) for cell, s in zip(cells, own)]  # noqa: B905
    assert folder.ratings().rows() == expected


def test_a_pattern_without_facets_picks_criteria(folder):
    folder.study.write_text('[ratings]\nfile = "r.csv"\nfacets = "rater"\ncolumns = "k*"')
    (folder.path / "r.csv").write_text("person_id,rater,k1,k2\np,A,1,2\np,B,,3\n")
    assert folder.ratings().rows() == [
        ("p", "A", "k1", 1),
        ("p", "A", "k2", 2),
        ("p", "B", "k2", 3),
    ]


def test_a_heading_that_splits_in_two_ways():
    headings = ["Ann_Lee_word_choice", "Bo_ideas"]
    with pytest.raises(ValueError, match="more than one way"):
        split_headings(["{rater}_{criterion}"], headings)


def test_only_the_wildcards_are_special():
    headings = ["Q. 1 [a]", "Qx 1 a", "Q1*", "Q10", "my_item 2"]
    assert match_headings(["Q. ? [a]", "Q1*", "My item*"], headings) == [
        "Q. 1 [a]",
        "Q1*",
        "my_item 2",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--columns", "Pts*"], "no column matches 'Pts*'"),
        (["--columns", "{a}{b}"], "between them"),
        (["--columns", "Q{n}", "--kind", "items"], "no facets"),
    ],
)
def test_patterns_that_init_refuses(folder, options, message):
    folder.wide(folder.x).write_csv(folder.path / "data.csv")
    status, said = folder.command("init", folder.path / "data.csv", *options)
    assert (status, message in said, folder.study.exists()) == (2, True, False)
