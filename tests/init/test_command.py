import subprocess
import sys
import tomllib

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scoreband.cli.inference import Draft, InitOptions, write_study
from scoreband.schemas.errors import InputError


def test_no_file_is_overwritten(folder):
    (folder.path / "items.csv").write_text("my shopping list")
    assert folder.init(folder.wide(folder.scores(3)))["items"]["file"] == "study-items.csv"
    before = {path: path.read_bytes() for path in folder.path.iterdir()}
    status, message = folder.command("init", folder.path / "data.csv")
    assert (status, "--out" in message) == (2, True)
    assert {path: path.read_bytes() for path in folder.path.iterdir()} == before
    assert before[folder.path / "items.csv"] == b"my shopping list"


def test_awkward_names_and_paths(folder):
    folder.names = [f'=Q "{number}" \\ é' for number in range(12)]
    x = folder.scores(2)
    details = {name: ["some text"] * 300 for name in ("*", "^a.*$", "two\nlines", "#[")}
    folder.init(folder.wide(x, **details), name="~year [4]'s #1.csv")
    assert folder.raw_scores() == x.sum(axis=1).tolist()
    assert pl.read_csv(folder.path / "items.csv")["item_id"][0] == "'" + folder.names[0]


@given(st.text())
def test_any_text_is_valid_toml(tmp_path_factory, text):
    draft = Draft(tmp_path_factory.getbasetemp())
    draft.set("value", {text: [text]}, why=text)
    assert tomllib.loads(draft.text) == {"value": {text: [text]}}


HEADINGS = ["id", "form", "item", "rater", "score", "q1", "q2", "q3", "answers", "name", "key"]
CELLS = ["", "0", "1", "2", "9", "A", "KEY", "x y", "0110", "ABCDA", "-1", "0.5", "NA"]


@given(st.data())
def test_any_table_gives_a_study_or_a_message(tmp_path_factory, data):
    headings = data.draw(st.lists(st.sampled_from(HEADINGS), min_size=1, max_size=6, unique=True))
    row = st.lists(st.sampled_from(CELLS), min_size=len(headings), max_size=len(headings))
    folder = tmp_path_factory.mktemp("any")
    rows = [headings, *data.draw(st.lists(row, max_size=12))]
    (folder / "data.csv").write_text("".join(",".join(cells) + "\n" for cells in rows))
    try:
        write_study(folder / "data.csv", folder / "study.toml", InitOptions())
    except InputError:
        assert not (folder / "study.toml").exists()
    else:
        assert tomllib.loads((folder / "study.toml").read_text("utf-8"))["name"] == "data"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("id,q1,q2\n", "no rows below the header"),
        ("1,0,1,1\n0,0,1,1\n1,1,1,0\n", "no column names"),
        ("".join(f"s{n},{n * 37 % 64:06b}\n" for n in range(1, 40)), "no column names"),
        ("item_id,key\nq1,A\nq2,B\n", "do not look like responses"),
        ("Dear parents,\nThe test, as ever, is on Monday.\n", "data.csv"),
    ],
)
def test_files_that_are_no_data(folder, content, message):
    (folder.path / "data.csv").write_text(content)
    status, said = folder.command("init", folder.path / "data.csv")
    assert (status, message in said, folder.study.exists()) == (2, True, False)


def test_prefect_is_not_imported(folder):
    folder.wide(folder.x).write_csv(
        folder.path / "data.csv", separator=" ", quote_style="necessary"
    )
    code = (
        "import sys; from scoreband.cli.main import main; "
        "sys.exit(main(['init', 'data.csv']) or 'prefect' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=folder.path).returncode == 0
    assert folder.raw_scores() == folder.x.sum(axis=1).tolist()
