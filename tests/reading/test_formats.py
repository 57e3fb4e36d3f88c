import datetime
import gzip
import shutil
import sys
import zipfile
from functools import partial
from pathlib import Path

import polars as pl
import polars_readstat
import pytest
import xlsxwriter
from scoreband.schemas import limits
from scoreband.schemas.errors import Place

FRAME = pl.DataFrame(
    {"person_id": ["007", "José"], "q1": [1.0, None], "q2": [0, 2], "q3": ["b", ""]},
    schema_overrides={"q2": pl.Int32},
)
ANSWERS = [("007", "1", "0", "B"), ("José", None, "2", None)]
WRITERS = {
    "a.csv": FRAME.write_csv,
    "a.tsv": lambda path: FRAME.write_csv(path, separator="\t"),
    "a.csv.gz": lambda path: path.write_bytes(gzip.compress(FRAME.write_csv().encode("cp1252"))),
    "a [1].parquet": FRAME.write_parquet,
    "a.xlsx": FRAME.write_excel,
    "text-misnamed.xls": FRAME.write_csv,
    "a.sav": lambda path: polars_readstat.write_readstat(FRAME, str(path)),
    "a.DTA": lambda path: polars_readstat.write_readstat(FRAME, str(path), format="dta"),
    "a.xpt": lambda path: polars_readstat.write_xpt(FRAME, str(path), version=8),
}
# The same table, saved by LibreOffice (xls, ods), SheetJS (xlsb) and ReadStat (sas7bdat).
for saved in sorted(Path(__file__).with_name("saved").iterdir()):
    WRITERS[saved.name] = partial(shutil.copy, saved)


@pytest.fixture
def workbook(tmp_path):
    def workbook(sheets, edit=lambda book: None):
        path = tmp_path / "book.xlsx"
        with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for number, row in enumerate(rows):
                    sheet.write_row(number, 0, row)
            edit(book)
        return path

    return workbook


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_responses(responses, tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert responses(tmp_path / name) == ANSWERS


@pytest.mark.parametrize(
    "name",
    ["a.csv.gz", "a [1].parquet", "a.xlsx", "a.ods", "a.sav", "a.DTA", "a.xpt", "a.sas7bdat"],
)
def test_a_file_cut_short_is_refused(responses, refused, tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[: -200 if name == "a.DTA" else -20])
    assert name in refused(responses, path)


@pytest.mark.parametrize("version", [5, 8])
@pytest.mark.parametrize("items", [2, 12])
def test_a_transport_file_cut_within_a_row_is_refused(responses, refused, tmp_path, version, items):
    path, source = tmp_path / "a.xpt", {"id": "id"}
    frame = pl.DataFrame({"id": [f"p{n:04}" for n in range(30)]})
    frame = frame.with_columns(**{f"q{n}": 1.0 for n in range(items)})
    polars_readstat.write_xpt(frame, str(path), version=version)
    whole = path.read_bytes()
    assert len(responses(path, **source)) == 30
    for records in (1, 2, 3):
        path.write_bytes(whole[: -80 * records])
        assert "cut short" in refused(responses, path, **source)
    path.write_bytes(whole + whole[240:])  # the library's own header is three records
    assert "more than one data set" in refused(responses, path, **source)


def test_a_transport_file_does_not_lose_accents(responses, refused, tmp_path):
    path = tmp_path / "a.xpt"
    WRITERS["a.xpt"](path)
    path.write_bytes(path.read_bytes().replace("José".encode(), "José ".encode("cp1252")))
    assert "1 row with text that is not UTF-8\n      line 2" in refused(responses, path)


def test_ids_held_as_floats_are_whole_numbers(responses, tmp_path):
    frame = pl.DataFrame({"person_id": [123456789012345.0, 2.0], "q": [float("nan"), 0.5]})
    frame.write_parquet(tmp_path / "a.parquet")
    assert responses(tmp_path / "a.parquet") == [("123456789012345", None), ("2", "0.5")]


def test_the_missing_extra_is_named(table, refused, save, monkeypatch):
    monkeypatch.setitem(sys.modules, "polars_readstat", None)
    assert 'pip install ".[stats]"' in refused(table, save("$FL2", "a.sav"))


def test_a_sheet_keeps_its_row_numbers_and_precision(table, workbook):
    rows = [[], [None, "Bank"], [None, "Item ID", "a", "on"], [], [None, "01", 0.123456789012345]]
    rows += [[None, 7, "1.50", datetime.date(2027, 3, 31)]]
    bank = table(workbook({"Notes": [["Read me"]], "Bank": rows}), ["item_id", "a"])
    assert bank.frame.rows() == [("01", "0.123456789012345", None), ("7", "1.50", "2027-03-31")]
    assert bank.places([1], "item_id") == (Place(6, "item_id", "7"),)


def test_rival_sheets_need_the_setting(table, workbook, refused):
    path = workbook({"2026": [["id"], ["a"]], "2027": [["id"], ["b"]], "Empty": []})
    assert 'sheet = "2026"' in refused(table, path, ["id"])
    for sheet in ("2027", 2027, 2):
        assert table(path, sheet=sheet).frame.rows() == [("b",)]
    assert "'2026', '2027'" in refused(table, path, sheet="2028")


def test_failed_formulas_are_not_blanks(responses, workbook):
    def edit(book):
        sheet = book.worksheets()[0]
        sheet.write_formula("C2", "=1/0", None, "#DIV/0!")
        sheet.write_formula("C3", "=1+0", None, 1)
        sheet.write_formula("C4", "=Z9", None, "")

    rows = [[None, "person_id", "q"], [None, "a"], [None, "b"], [None, "c"]]
    assert responses(workbook({"S": rows}, edit)) == [("a", "#DIV/0!"), ("b", "1"), ("c", "=Z9")]


def test_unpacked_size_is_limited(table, workbook, refused, monkeypatch):
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", 1000)
    monkeypatch.setattr(limits, "DECOMPRESSED_BYTES", 1000)
    assert "unpacks to more" in refused(table, workbook({"S": [["id"], [1]]}))
    assert "unpacks to more" in refused(table, gzip.compress(b"id\n" * 1000))


def test_another_kind_of_zip_file_is_refused(table, refused, tmp_path):
    with zipfile.ZipFile(tmp_path / "letter.docx", "w") as archive:
        archive.writestr("word/document.xml", "<p/>")
    assert "cannot be read as a workbook" in refused(table, tmp_path / "letter.docx")
