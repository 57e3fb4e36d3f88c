"""A small file that stands for a vast table is refused before it is unpacked."""

import gzip
import zipfile
from pathlib import Path

import polars as pl
import polars_readstat
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from scoreband.schemas import limits
from scoreband.schemas.study import load_study
from scoreband.schemas.study.items import BankSource
from scoreband.tasks.validation.bank_file import read_bank

HEADER = b"person_id,q\na,1\n"
IDS = [f"p{number}" for number in range(300)]


@pytest.fixture
def low_limits(monkeypatch, small_blocks):
    for name in ("FREE_EXPANSION", "FREE_LONG_CELLS"):
        monkeypatch.setattr(limits, name, 100_000)
    monkeypatch.setattr(limits, "IDLE_LINES", 1000)


def test_a_gzip_of_blank_lines(responses, refused):
    assert "times its own size" in refused(responses, gzip.compress(HEADER + b"\n" * 9_000_000))


@pytest.mark.usefixtures("low_limits")
@pytest.mark.parametrize("line", [b"\n", b",\n", b"b\n", b"person_id,q\n"])
def test_reading_stops_after_many_lines_without_a_row(responses, refused, line):
    assert "1,000 lines are empty or unusable" in refused(responses, HEADER + line * 2000)


@pytest.mark.usefixtures("low_limits")
def test_double_spacing_is_no_fault(responses):
    assert len(responses(HEADER + b"".join(b"p%d,1\n\n" % n for n in range(2000)))) == 2001


@pytest.mark.usefixtures("low_limits")
def test_reading_stops_at_endless_copies_of_a_row(responses, table, refused):
    text = HEADER + b"b,1\n" * 2000
    for read in (responses, table):
        assert "more than the limit of 100 times" in refused(read, text)
    assert len(responses(text, id="row_number", ignore="person_id")) == 2001


@pytest.mark.usefixtures("low_limits")
def test_long_cells_count_only_where_they_are_held(responses, refused):
    text = pl.DataFrame({"person_id": IDS, "q": 1, "note": "x" * 400}).write_csv().encode()
    assert "long cells" in refused(responses, gzip.compress(text), keep="note")
    assert len(responses(gzip.compress(text), ignore="note")) == 300
    assert len(responses(text, keep="note")) == 300


@pytest.mark.usefixtures("low_limits")
@pytest.mark.parametrize(
    ("dtype", "settings"),
    [
        (pl.String, {}),
        (pl.Categorical, {}),
        (pl.String, {"use_dictionary": False}),
        (pl.String, {"use_dictionary": False, "column_encoding": {"note": "DELTA_BYTE_ARRAY"}}),
    ],
)
def test_parquet_with_one_long_text_in_every_row(responses, refused, tmp_path, dtype, settings):
    frame = pl.DataFrame({"person_id": IDS, "q": 1, "note": "x" * 100_000}).cast({"note": dtype})
    pq.write_table(frame.to_arrow(), tmp_path / "a.parquet", compression="zstd", **settings)
    assert "times its own size" in refused(responses, tmp_path / "a.parquet", ignore="note")


def test_parquet_with_millions_of_empty_rows(table, refused, tmp_path):
    empty = pl.select(item_id=pl.repeat(None, 5_000_000, dtype=pl.Int8))
    empty.write_parquet(tmp_path / "a.parquet", row_group_size=5_000_000)
    assert "times its own size" in refused(table, tmp_path / "a.parquet")


def test_an_spss_file_that_overstates_its_rows(table, refused, tmp_path):
    path = tmp_path / "a.sav"
    polars_readstat.write_readstat(pl.DataFrame({"q": [1.0]}), str(path))
    data = path.read_bytes()
    path.write_bytes(data[:80] + (2_000_000_000).to_bytes(4, "little") + data[84:])
    assert "times its own size" in refused(table, path)


def test_a_sheet_is_stopped_at_its_memory_limit(table, refused, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "WORKBOOK_MEMORY", 200_000_000)
    cell = b'<table:table-cell office:value-type="float" office:value="1" '
    repeated = (
        b'<table:table-row table:number-rows-repeated="90000">'
        + cell
        + b'table:number-columns-repeated="200"/></table:table-row><table:table-row '
    )
    with (
        zipfile.ZipFile(Path(__file__).with_name("saved") / "a.ods") as old,
        zipfile.ZipFile(tmp_path / "a.ods", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<table:table-row ", repeated, 1))
    assert "takes more memory" in refused(table, tmp_path / "a.ods")


def test_a_stray_cell_far_away(table, refused, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "id")
        sheet.write("XFD999999", 1)
    assert "Clear any stray" in refused(table, tmp_path / "a.xlsx")


def test_a_bank_has_a_limit_on_its_rows(save, refused, monkeypatch):
    monkeypatch.setattr(limits, "BANK_ROWS", 2)
    source = BankSource(file=save("item_id,D,a,b\nx,1,1,0\ny,1,1,0\nz,1,1,0\n"))
    assert "limit of 2 rows" in refused(read_bank, source, {}, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = " + "[" * 5000 + "]" * 5000, "deeper than"),
        ("a = " + "{a = " * 50 + "1" + "}" * 50, "deeper than"),
        ("a." * 50_000 + "a = 1", "deeper than"),
        ("[" + '"a" . ' * 5000 + "a]", "deeper than"),
        ("a = " + "9" * 5000, "not a TOML study file"),
        ("\n" * 1_000_001, "longer than"),
    ],
    ids=["lists", "tables", "key", "heading", "number", "length"],
)
def test_a_study_file_is_limited(save, refused, text, message):
    assert message in refused(load_study, save(text, "study.toml"))
