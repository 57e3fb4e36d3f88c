"""From a programme's own response file to the right raw scores, or to a clear stop."""

import re

import numpy as np
import polars as pl
import pytest
import xlsxwriter

KEYS = [0, 3, 1, 2, 2, 0, 1, 3, 3, 0, 2, 1]


def totals(x):
    return x.sum(axis=1).tolist()


def test_details_are_never_items(folder):
    n, pick = len(folder.x), folder.random.choice
    details = {
        "LastName": [f"Name{i}" for i in range(n)],
        "School ID": pick([1, 2, 3], n),
        "SEX": pick([0, 1], n),
        "Age": pick([8, 9], n),
        "ELL": pick([0, 1], n),
        "race1": pick([0, 1], n),
        "race2": pick([0, 1], n),
        "DOB": [f"2018-0{1 + i % 9}-1{i % 7}" for i in range(n)],
    }
    data = folder.wide(folder.x, **details).with_columns(
        Total=folder.x.sum(axis=1),
        level=pl.lit("B"),
        **{f"{name}_time": folder.random.gamma(4, 9, n) for name in folder.names},
    )
    settings = folder.init(data)["responses"]
    assert (settings["id"], settings["keep"]) == ("Student ID", list(details))
    assert folder.raw_scores() == totals(folder.x)


def test_a_column_that_may_be_an_item_stops_the_run(folder):
    folder.init(folder.wide(folder.x, bursary=folder.x[:, 0]))
    status, message = folder.check()
    assert "Say what these columns are: bursary" in folder.said
    assert status == 2
    assert "does not use: 'bursary'" in message


def test_an_id_column_named_like_a_pattern(folder):
    settings = folder.init(folder.wide(folder.x).rename({"Student ID": "^a$"}))
    assert settings["responses"]["id"] == "^a$"
    assert folder.raw_scores() == totals(folder.x)


def test_without_an_id_the_rows_are_numbered(folder):
    settings = folder.init(folder.wide(folder.x).drop("Student ID"))
    assert settings["responses"]["id"] == "row_number"
    assert folder.raw_scores() == totals(folder.x)


@pytest.mark.parametrize(
    ("labels", "keys"), [("ABCD", KEYS), ("1234", KEYS), ("12345", [4] * 12), ("0123", KEYS)]
)
def test_options_wait_for_a_key(folder, labels, keys):
    folder.init(folder.wide(folder.options(labels, keys)))
    status, message = folder.check()
    assert status == 2
    assert "items.csv: key: 12 rows left blank" in message
    assert "(1 problem)" in message
    items = pl.read_csv(folder.path / "items.csv", infer_schema=False)
    items.with_columns(key=pl.Series([labels[k] for k in keys])).write_csv(
        folder.path / "items.csv"
    )
    assert folder.raw_scores() == totals(folder.x)


def test_one_and_two_may_mean_either(folder):
    folder.init(folder.wide(2 - folder.x))
    assert folder.check()[0] == 2


def test_polytomous_scores_need_no_key(folder):
    x = folder.scores(4)
    omitted = folder.random.random(x.shape) < 0.03
    settings = folder.init(folder.wide(np.where(omitted, 9, x)))
    assert settings["responses"]["omitted"] == ["9"]
    assert "run from 0 to 4, and are taken as scores, not as options" in folder.said
    assert folder.raw_scores() == totals(np.where(omitted, 0, x))


@pytest.mark.parametrize(
    ("people", "points", "model"),
    [(30, 1, "rasch"), (30, 2, "pcm"), (300, 1, "2pl"), (300, 2, "gpcm")],
)
def test_the_model_suits_the_cohort(folder, people, points, model):
    assert folder.init(folder.wide(folder.scores(points))[:people])["model"]["type"] == model


def test_the_model_goes_by_each_items_answers(folder):
    assert folder.init(folder.wide(booklets(folder)))["model"]["type"] == "rasch"


def test_a_stray_two_is_no_score(folder):
    folder.x[7, 2] = 2
    folder.init(folder.wide(folder.x))
    assert "line 9, column Q3 (value '2')" in folder.check()[1]


def test_a_key_row_and_a_total_row(folder):
    data = folder.wide(folder.options("ABCD", KEYS))
    key = pl.DataFrame([["KEY", *("ABCD"[k] for k in KEYS)]], schema=data.columns, orient="row")
    mean = pl.DataFrame([["Mean", *["0.5"] * 12]], schema=data.columns, orient="row")
    assert folder.init(pl.concat([key, data, mean]))["responses"]["skip"] == ["KEY", "Mean"]
    assert folder.raw_scores() == totals(folder.x)


@pytest.mark.parametrize("layout", ["items", "across", "numbered"])
def test_a_key_beside_the_data(folder, layout):
    keys = [str(k + 1) for k in KEYS]
    table = {
        "items": {"item_id": folder.names, "key": keys},
        "across": dict(zip(folder.names, keys, strict=True)),
        "numbered": {"Question": range(1, 13), "Answer": keys},
    }
    pl.DataFrame(table[layout]).write_csv(folder.path / "answer key.csv")
    folder.init(folder.wide(folder.options("1234", KEYS)))
    assert folder.raw_scores() == totals(folder.x)


def test_an_items_files_other_columns_are_not_lost(folder):
    table = {"Question": folder.names, "Answer": ["ABCD"[k] for k in KEYS], "note": ["new"] * 12}
    pl.DataFrame(table).write_csv(folder.path / "key.csv")
    folder.init(folder.wide(folder.options("ABCD", KEYS)))
    assert pl.read_csv(folder.path / "items.csv").columns == ["item_id", "key", "note"]


def test_scored_copies_of_the_options_count_once(folder):
    scored = {f"{name}_score": folder.x[:, at] for at, name in enumerate(folder.names)}
    folder.init(folder.wide(folder.options("ABCD", KEYS)).with_columns(**scored))
    assert folder.raw_scores() == totals(folder.x)


def booklets(folder):
    cells = folder.x.astype(str)
    cells[:150, 8:], cells[150:, :4] = "", ""
    return cells


def test_blanks_in_blocks_were_not_administered(folder):
    assert folder.init(folder.wide(booklets(folder)))["responses"]["blank"] == "not_administered"


def test_blanks_of_both_kinds_are_asked_about(folder):
    cells = booklets(folder)
    cells[folder.random.random(cells.shape) < 0.03] = ""
    assert "blank" not in folder.init(folder.wide(cells))["responses"]
    assert "Say what a blank means" in folder.check()[1]


def test_a_form_column_tells_the_two_kinds_apart(folder):
    cells = booklets(folder)
    cells[folder.random.random(cells.shape) < 0.03] = ""
    settings = folder.init(folder.wide(cells, Booklet=[1] * 150 + [2] * 150))["responses"]
    assert (settings["form"], settings["blank"]) == ("Booklet", "omitted")
    assert pl.read_csv(folder.path / "items.csv").height == 16
    assert folder.raw_scores() == totals(cells == "1")


def test_each_missing_code_gets_its_meaning(folder):
    cells = folder.x.astype(str)
    cells[folder.random.random(cells.shape) < 0.03] = "9"
    for row in range(40):
        cells[row, 11 - row % 6 :] = "6"
    cells[200:, :4] = "8"
    settings = folder.init(folder.wide(cells))["responses"]
    found = [settings[name] for name in ("omitted", "not_reached", "not_administered")]
    assert found == [["9"], ["6"], ["8"]]


@pytest.mark.parametrize("headings", [("Question", "Answer"), ("v", "w")])
def test_long_responses(folder, headings):
    wide = folder.wide(folder.x, school=["Elm"] * 150 + ["Oak"] * 150)
    item, response = headings
    data = wide.unpivot(index=["Student ID", "school"], variable_name=item, value_name=response)
    settings = folder.init(data)["responses"]
    assert (settings["item"], settings["response"]) == headings
    assert settings["keep"] == ["school"]
    assert folder.raw_scores() == totals(folder.x)


def test_a_long_file_that_holds_its_key(folder):
    data = folder.wide(folder.options("ABCD", KEYS)).unpivot(
        index="Student ID", variable_name="item_id", value_name="response"
    )
    folder.init(data.with_columns(key=np.repeat(["ABCD"[k] for k in KEYS], 300)))
    assert folder.raw_scores() == totals(folder.x)


def strings(cells):
    return ["".join(row) for row in cells.astype(str)]


def test_packed_scores_with_blanks(folder):
    cells = folder.x.astype(str)
    cells[folder.random.random(cells.shape) < 0.03] = " "
    settings = folder.init(pl.DataFrame([folder.ids, pl.Series("resp", strings(cells))]))
    assert settings["responses"]["packed"] == ["resp"]
    assert folder.raw_scores() == totals(cells == "1")


def test_packed_forms_with_a_key_row_each(folder):
    marked = strings(folder.options("ABCD", KEYS))
    key = "".join("ABCD"[k] for k in KEYS)
    rows = [("KEY", "A", key), ("KEY", "B", key[::-1][:10])]
    rows += [(f"s{n}", "A", text) for n, text in enumerate(marked[:150])]
    rows += [(f"t{n}", "B", text[::-1][:10]) for n, text in enumerate(marked[150:])]
    folder.init(pl.DataFrame(rows, schema=["id", "form", "answers"], orient="row"))
    assert folder.raw_scores() == totals(folder.x[:150]) + totals(folder.x[150:, 2:])


def test_fixed_width_says_what_to_supply(folder):
    rows = zip(folder.ids, strings(folder.x), strict=True)
    file = folder.path / "scan.dat"
    file.write_text("".join(f"{who} SMITH, J  {text}\n" for who, text in rows))
    status, message = folder.command("init", file)
    assert status == 2
    assert '--layout "person_id=1-5,answers=17-28"' in message
    folder.init(None, "--layout", "person_id=1-5,answers=17-28", name="scan.dat")
    assert folder.raw_scores() == totals(folder.x)


def test_a_large_file_is_looked_at_throughout(folder, monkeypatch):
    monkeypatch.setattr("scoreband.cli.inference.columns.SAMPLE_CELLS", 2000)
    monkeypatch.setattr("scoreband.cli.inference.columns.ROWS_PER_LOT", 8)
    folder.init(folder.wide(booklets(folder), form=["A"] * 150 + ["B"] * 150))
    assert 0 < int(re.search(r"(\d+) rows were looked at", folder.study.read_text())[1]) < 300
    assert folder.raw_scores() == totals(booklets(folder) == "1")


def test_a_teachers_workbook(folder):
    with xlsxwriter.Workbook(folder.path / "marks.xlsx") as book:
        book.add_worksheet("Notes").write(0, 0, "Read me first")
        sheet = book.add_worksheet("Grade 4")
        sheet.write(0, 0, "Spring results")
        sheet.write_row(2, 0, ["Pupil No", "Surname", *range(1, 13), "Total"])
        sheet.write_row(3, 1, ["KEY", *("ABCD"[k] for k in KEYS)])
        for at, row in enumerate(folder.options("ABCD", KEYS)):
            sheet.write_row(4 + at, 0, [at + 1, "KEY" if at == 5 else "Lee", *row, at % 13])
    folder.init(None, name="marks.xlsx")
    assert folder.raw_scores() == totals(folder.x)


def test_an_online_forms_export(folder):
    folder.names = [f"Which city is number {word}?" for word in "abcdefghijkl"]
    data = folder.wide(np.where(folder.x, "Correct", "Incorrect")).drop("Student ID")
    data.insert_column(0, ("u" + folder.ids + "@example.org").alias("Email Address"))
    assert folder.init(data)["responses"]["id"] == "Email Address"
    assert folder.raw_scores() == totals(folder.x)


def test_a_key_of_several_words(folder):
    cities = ["New York", "York", "Rome", "Oslo"]
    key = pl.DataFrame({"item_id": folder.names, "key": [cities[k] for k in KEYS]})
    key.write_csv(folder.path / "items.csv")
    folder.init(folder.wide(folder.options(cities, KEYS)))
    assert folder.raw_scores() == totals(folder.x)


def test_a_questionnaire_beside_the_test_is_asked_about(folder):
    folder.init(folder.wide(folder.x, ASBG01=folder.x[:, 0], ASBG03=folder.x[:, 1]))
    assert "Say what these columns are: ASBG01, ASBG03" in folder.said
