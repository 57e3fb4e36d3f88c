import zipfile

import fastexcel
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scoreband.schemas.errors import InputError
from scoreband.tasks.cache.store import store
from scoreband.tasks.groups import name_files
from scoreband.tasks.reports import listing as groups
from scoreband.tasks.reports import roster
from scoreband.tasks.reports.documents.document import Heading
from scoreband.tasks.reports.documents.workbook import Worksheet, write_workbook
from scoreband.tasks.reports.listing import Ruler


def sheets(data):
    book = fastexcel.read_excel(data)
    return {name: book.load_sheet(name).to_polars() for name in book.sheet_names}


def test_the_workbook_has_each_groups_published_scores(awkward):
    found = sheets(awkward.paths["roster.xlsx"].read_bytes())
    assert list(found) == [".. West", "North", "South"]
    listed = pl.concat(own.select("ID", "Score", "Band from", "Band to") for own in found.values())
    scores = awkward.tables["scores"].select("person_id", pl.col("^scale_.*$"))
    assert listed.sort("ID").rows() == scores.rows()


def test_second_looks_come_first(awkward):
    north = sheets(awkward.paths["roster.xlsx"].read_bytes())["North"]
    assert north["Name"][0] == "Uneven Una"
    assert north["Second look"].is_null().is_sorted()
    reasons = dict(north.select("Name", "Second look").rows())
    assert reasons["Blank Billy"] == "No score: not attempted"
    assert reasons["Perfect Penny"] is None


def test_names_stay_text(awkward, names):
    assert set(names) <= set(sheets(awkward.paths["roster.xlsx"].read_bytes())["North"]["Name"])
    with zipfile.ZipFile(awkward.paths["roster.xlsx"]) as book:
        cells = "".join(book.read(name).decode() for name in book.namelist() if "sheets/" in name)
    assert "<f" not in cells
    assert "<hyperlink" not in cells
    assert all(name in awkward.text("roster.html") for name in names)
    assert "<script>alert" not in awkward.source("roster.html")


def test_a_groups_own_roster_names_nobody_else_and_no_other_column(awkward):
    assert "kid-0030" in awkward.text("rosters/South.html")
    assert "kid-0000" not in awkward.text("rosters/South.html")
    assert "PRIVATE" not in awkward.text("roster.html")


def test_a_name_column_must_be_kept(study):
    with pytest.raises(InputError, match=r"surname.* under `keep`"):
        study(examinees=3).run('name = "surname"')


def listing(size):
    number = pl.int_range(size)
    return pl.select(
        person_id=number.cast(pl.String),
        status=pl.lit("scored"),
        score=0.0,
        lower=-1.0,
        upper=1.0,
        flags=pl.when(number % 10 == 0).then(pl.lit("misfit")),
        widening=number / 4 + 1,
    ).with_columns((number % 3).cast(pl.String).alias("who:school"))


def test_a_large_cohort_lists_only_the_most_doubtful(cache, monkeypatch):
    monkeypatch.setattr(roster, "LISTED_IN_FULL", 50)
    monkeypatch.setattr(roster, "LISTED_OTHERWISE", 3)
    made = roster.write_roster(store(listing(60)), (), Heading("t"), Ruler.of(None, 0.95))
    assert sheets(made.xlsx.read_bytes())["Examinees"]["ID"].to_list() == ["50", "40", "30"]
    assert b"Of 60 examinees" in made.html.read_bytes()


@pytest.mark.parametrize("by", [(), ("school",)])
def test_large_groups_are_cut_into_files_and_nobody_is_lost(cache, monkeypatch, by):
    monkeypatch.setattr(groups, "FILE_ROWS", 4)
    monkeypatch.setattr(groups, "HELD_ROWS", 24)
    found = groups.split_into_groups(store(listing(100)), by)
    assert len({group.stem for group in found}) == len(found) == (26 + 1 if by else 25)
    expected = listing(100).sort("who:school", maintain_order=True) if by else listing(100)
    assert pl.concat(group.rows.collect() for group in found).equals(expected)


awkward_names = ["a", "A", "a/", "../a", "CON", "", "é", "e\u0301", "学" * 99, "History", "'"]
group_names = st.none() | st.sampled_from(awkward_names) | st.text(max_size=40)


@given(st.lists(st.tuples(group_names, group_names) | st.tuples(group_names), unique=True))
def test_file_names_are_safe_and_distinct(keys):
    stems = name_files(keys).values()
    assert len({stem.casefold() for stem in stems}) == len(keys)
    for stem in stems:
        assert 0 < len(stem.encode()) < 230
        assert not set(stem) & set('/\\.:*?"<>| \0')
        assert stem.upper() != "CON"


def test_any_group_name_makes_a_sheet():
    table = pl.DataFrame({"x": ["y"]})
    given = [Worksheet(name, table) for name in awkward_names * 2]
    assert len(sheets(write_workbook(given, "t", {}, 0))) == len(given)


@pytest.mark.parametrize("name", ["*", "^a$"])
def test_a_heading_is_never_read_as_a_pattern(name):
    table = pl.DataFrame({name: [1.0, None], f"^{name}$": ["b", None], roster.LOOK: ["", ""]})
    sheet = Worksheet("all", table)
    assert next(roster._format_sheet(sheet, {}, 1)["rows"]) == (False, ("1.0", "b", ""))
    assert len(sheets(write_workbook([sheet], "t", {}, 0))) == 1
