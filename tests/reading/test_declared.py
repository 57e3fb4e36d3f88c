"""What a file declares to be missing or failed is never read as a score or a blank."""

import re
import zipfile
from pathlib import Path

import pandera.polars as pa
import polars as pl
import polars_readstat
import pytest
import xlsxwriter
from scoreband.schemas.study.items import ResponseSettings
from scoreband.schemas.study.ratings import RatingSource
from scoreband.schemas.tables.ratings import ratings_file
from scoreband.tasks.files.responses import read_responses
from scoreband.tasks.files.table import convert_table

SAVED = Path(__file__).with_name("saved")
FRAME = pl.DataFrame({"ID": list("abcde"), "Q": [1.0, 0.0, 9.0, None, 2.0], "S": list("xyxxx")})


def answers(path, **settings):
    (batch,) = read_responses(ResponseSettings(file=path, id="ID", keep="S", **settings), None)
    return [batch.values[cell] for cell in batch.cells[0]], batch.people["S"].to_list()


def write_sav(path):
    polars_readstat.write_readstat(FRAME, str(path), missing_ranges={"Q": [0, 9], "S": ["y"]})


def write_por(path):
    """The writer declares nothing, so records are added: 0, the range 8.5 to 31, and "y"."""
    polars_readstat.write_por(FRAME, str(path))
    text = "".join(path.read_text("latin-1").splitlines()).rstrip("Z")
    for name, codes in (("Q", "80/B8.F/11/"), ("S", "81/y")):
        text, count = re.subn(rf"(/1/{name}(?:\w+/){{6}})", rf"\g<1>{codes}", text, count=1)
        assert count
    lines = (text[at : at + 80].ljust(80, "Z") for at in range(0, len(text) + 1, 80))
    path.write_text("\n".join(lines) + "\n", "latin-1")


@pytest.fixture(params=[("a.sav", write_sav), ("a.por", write_por)], ids=["sav", "por"])
def spss(request, tmp_path):
    name, write = request.param
    write(tmp_path / name)
    return tmp_path / name


def test_a_declared_code_is_a_blank_in_a_table(table, spss):
    frame = table(spss).frame
    assert frame["Q"].to_list() == ["1", None, None, None, "2"]
    assert frame["S"].to_list() == ["x", None, "x", "x", "x"]


def test_the_study_must_say_what_a_declared_response_means(spss, refused):
    message = refused(answers, spss, not_administered=["9"])
    assert "1 response with the code 0, which the file declares missing\n      line 2" in message
    assert "code 9" not in message
    responses, kept = answers(spss, not_administered=["9"], omitted=["missing(0)"])
    assert responses == ["1", "MISSING(0)", "9", None, "2"]
    assert kept == ["x", None, "x", "x", "x"]


@pytest.mark.parametrize("name", ["a.xpt", "a.dta"])
def test_lettered_missing_values_are_not_blanks(table, refused, tmp_path, name):
    path = tmp_path / name
    if name == "a.xpt":
        polars_readstat.write_xpt(FRAME, str(path), version=8)
        blank, lettered = b"d." + bytes(7), b"dA" + bytes(7)
    else:
        polars_readstat.write_readstat(FRAME, str(path), format="dta")
        blank, lettered = bytes.fromhex("000000000000e07f"), bytes.fromhex("000000000001e07f")
    assert path.read_bytes().count(blank) == 1
    path.write_bytes(path.read_bytes().replace(blank, lettered))
    assert "which the file declares missing" in refused(answers, path)
    assert answers(path, omitted=[".a"])[0] == ["1", "0", "9", ".A", "2"]
    assert table(path).frame["Q"].to_list() == ["1", "0", "9", None, "2"]


def rewritten(source, path, part, edit):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, edit(old.read(name)) if name == part else old.read(name))
    return path


SPELLINGS = {
    "prefixed": lambda xml: re.sub(rb"<(/?)(?=\w)", rb"<\1x:", xml).replace(b"xmlns=", b"xmlns:x="),
    "reordered": lambda xml: re.sub(rb'<c r="(\w+)" t="(\w+)"', rb"<c t='\2'\n r='\1'", xml),
    "unnumbered": lambda xml: re.sub(rb'<c r="\w+"', b"<c", xml).replace(b"><v", b">\n <v"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_failed_formulas_in_any_spelling_of_the_xml(responses, tmp_path, spelling):
    with xlsxwriter.Workbook(tmp_path / "plain.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["person_id", "a", "b", "c"])
        sheet.write("B1", "q")
        for cell, value in (("B2", "#N/A"), ("B3", ""), ("B4", "empty")):
            sheet.write_formula(cell, "=Z9", None, value)
    edit = SPELLINGS[spelling]
    part, path = "xl/worksheets/sheet1.xml", tmp_path / "a.xlsx"
    rewritten(tmp_path / "plain.xlsx", path, part, lambda xml: edit(xml.replace(b"empty", b"")))
    assert responses(path) == [("a", "#N/A"), ("b", "=Z9"), ("c", None)]


def test_a_failed_formula_in_a_binary_workbook(responses, tmp_path):
    end = b"\x92\x01\x00"  # of the sheet's cells
    failed = bytes.fromhex("0b15 01000000 00000000 07 0000 02000000 1c07 00000000")
    part, path = "xl/worksheets/sheet1.bin", tmp_path / "a.xlsb"
    rewritten(SAVED / "a.xlsb", path, part, lambda cells: cells.replace(end, failed + end))
    assert responses(path)[1] == ("José", "#DIV/0!", "2", None)


def test_an_error_cell_in_an_old_workbook(responses, save):
    # José's 2 is a number record in row 2 and column 2. An error record is two bytes shorter.
    data = (SAVED / "a.xls").read_bytes()
    at = data.index(bytes.fromhex("7e02 0a00 0200 0200"))
    failed = bytes.fromhex("0502 0a00") + data[at + 4 : at + 10] + bytes.fromhex("1701 0000")
    assert responses(save(data[:at] + failed + data[at + 14 :], "a.xls"))[1][2] == "#REF!"


@pytest.mark.parametrize(
    ("rest", "read"),
    [
        (' office:value-type="float" office:value="0"><text:p>#N/A</text:p></CELL>', "#N/A"),
        ("/>", "=FORMULA"),
        ("><text:p/></CELL>", None),
    ],
)
def test_a_failed_formula_in_an_opendocument_sheet(responses, tmp_path, rest, read):
    cell = f'<CELL table:formula="of:=[.A1]>2"{rest}'.replace("CELL", "table:table-cell").encode()
    path, blank = tmp_path / "a.ods", b"<table:table-cell/>"
    rewritten(SAVED / "a.ods", path, "content.xml", lambda xml: xml.replace(blank, cell))
    assert responses(path)[1] == ("José", read, "2", None)


def test_an_error_is_not_a_label_unless_it_is_only_carried(table, refused):
    text = table("person_id,rater,score,school\na,#N/A,1,#REF!\n")
    schema = ratings_file(RatingSource(file="a.csv", facets=["rater"], keep=["school"]))
    message = refused(convert_table, text, schema)
    assert "(1 problem)" in message
    assert "rater: 1 value with a spreadsheet's error" in message
    assert "error" in refused(
        convert_table, text, pa.DataFrameSchema({"school": pa.Column(pl.String)})
    )


def test_a_skip_must_match_a_row(responses, refused):
    text = "name,q\nAda,1\nOverall average,0.5\n"
    settings = {"id": "row_number", "keep": "name"}
    assert responses(text, skip=["Overall average"], **settings) == [("1", "Ada", "1")]
    assert responses(text, skip=["2"], **settings) == [("1", "Ada", "1")]
    message = refused(responses, text, skip=["2", "Overall mean"], **settings)
    assert "`skip` matches no row with 'Overall mean'" in message
