import csv
import json
import math
import stat
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scoreband.schemas.errors import SetupError
from scoreband.tasks.cache.store import store, store_bytes
from scoreband.tasks.release.publish import Publication, publish
from scoreband.tasks.spreadsheet import escape_formulas, unescape_formulas

pytestmark = pytest.mark.usefixtures("cache")


def published(out, **outcome):
    return Path(publish(Publication(**outcome), out, {})["run_dir"])


def cells(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_csv_has_every_digit_and_no_formula_while_parquet_is_exact(tmp_path):
    texts = ["=1+1", "+1", "-1", "@a", "\ta", "\ra", "007", "a=b", 'Zoë, "Z"']
    numbers = [0.1 + 0.2, -1 / 3, 5e-324, 1.7976931348623157e308, -1.0, 1e22, math.inf, 0.0, 1e-7]
    table = pl.DataFrame({"=id": texts, "^x$": numbers}).with_columns(
        level=pl.nth(0).cast(pl.Enum(texts)), flags=pl.concat_list(pl.nth(0), pl.lit("b"))
    )
    run = published(tmp_path, tables={"scores": store(table)})
    header, *rows = cells(run / "scores.csv")
    shown = [f"'{text}" for text in texts[:6]] + texts[6:]
    assert header == ["'=id", "^x$", "level", "flags"]
    assert [row[0] for row in rows] == [row[2] for row in rows] == shown
    assert [row[3] for row in rows] == [f"{text};b" for text in shown]
    assert [float(row[1]) for row in rows] == numbers
    assert_frame_equal(pl.read_parquet(run / "scores.parquet"), table, check_exact=True)


@given(st.lists(st.none() | st.text("'=+-@\t\r\na$1", max_size=4)))
def test_unescaping_undoes_escaping(texts):
    frame = pl.DataFrame({"text": texts}, schema={"text": pl.String})
    escaped = frame.select(escape_formulas(pl.col("text")))
    assert not any(text and text[0] in "=+-@\t\r" for text in escaped["text"])
    assert escaped.select(unescape_formulas(pl.col("text")))["text"].to_list() == texts


def test_runs_are_private_copies_that_sort_in_order(tmp_path):
    page = store_bytes(b"page", ".pdf")
    tables = {"empty": store(pl.DataFrame(schema={"a": pl.String}))}
    runs = [published(tmp_path, files={"a/b/x.pdf": page}, tables=tables) for _ in range(3)]
    assert sorted((tmp_path / "runs").iterdir()) == runs
    page.path.write_bytes(b"spoilt")
    assert (runs[0] / "a/b/x.pdf").read_bytes() == b"page"
    assert cells(runs[0] / "empty.csv") == [["a"]]
    for path in [tmp_path / "runs", *(tmp_path / "runs").rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)


def test_the_manifest_is_strict_json(tmp_path):
    outcome = Publication(holds=["no fit"], manifest={"calibration": {"loglik": math.nan}})
    manifest = publish(outcome, tmp_path, {})
    assert (manifest["status"], manifest["calibration"]) == ("held", {"loglik": None})
    assert json.loads(Path(manifest["run_dir"], "manifest.json").read_text()) == manifest


@pytest.mark.parametrize("name", ["../x", "a/../../x", "manifest.json", "scores.csv"])
def test_a_file_cannot_leave_the_folder_or_replace_another(tmp_path, name):
    tables = {"scores": store(pl.DataFrame({"a": [1]}))}
    with pytest.raises(ValueError, match=r"within the run|Two outputs"):
        published(tmp_path, tables=tables, files={name: store_bytes(b"", ".bin")})
    assert {path.name for path in tmp_path.iterdir()} <= {"cache", "runs"}
    assert not list(tmp_path.glob("runs/*"))


def test_a_damaged_cache_file_is_not_published(tmp_path):
    page = store_bytes(b"page", ".html")
    page.path.write_bytes(b"pa")
    with pytest.raises(SetupError, match="changed or removed"):
        published(tmp_path, files={"report.html": page})
    assert not list(tmp_path.glob("runs/*"))


def test_the_draft_of_a_killed_run_is_cleared_away(tmp_path):
    (tmp_path / ".publishing").mkdir()
    (tmp_path / ".publishing" / "scores.csv").write_text("half")
    assert [path.name for path in published(tmp_path).iterdir()] == ["manifest.json"]
    assert not (tmp_path / ".publishing").exists()
