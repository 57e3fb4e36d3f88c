import csv
import gzip
import io

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import ValidationError
from scoreband.schemas import limits
from scoreband.schemas.errors import Place
from scoreband.schemas.study.source import ResponseSource, TableSource
from scoreband.tasks.files.rows import ROW_NAMES
from scoreband.tasks.files.table import read_table

NAMES = ["item_id", "key", "b"]
ROWS = [("007", "A", "1"), ("NA", None, "2")]


@pytest.mark.parametrize(
    "text",
    [
        "item_id,key,b\n007,A,1\nNA,,2\n",
        "\ufeffitem_id,key,b\r\n007,A,1\r\nNA,,2",
        "item_id,key,b\r007,A,1\rNA,,2\r" + "\r" * 100 + "\x1a",
        "sep=;\nitem_id;key;b\n007;A;1\nNA;;2\n",
        "item_id|key|b\n007|A|1\nNA||2\n",
        '"Bank, spring" 2027\n\nitem_id\tkey\tb\n007\tA\t1\nNA\t\t2\n',
        "Bank,,,,\n,,,,\nitem_id,key,b,,\n007,A,1,,\n,,,,\n\nNA,,2,,\n\n\n",
        "item_id,key,b\n007,A,1,\nNA,,2,\n",
        "item_id,key,b,\n007,A,1\nNA,,2\n",
        ",item_id,key,,b\n,007,A,,1\n,NA,,,2\n",
        ' ITEM ID ,Key\xa0,B\n007 , "A" ,1\n NA, ,2\n',
        '"item_id","key","b"\n"007","A","1"\n"NA","","2"\n',
    ],
)
def test_files_as_people_save_them(table, text):
    frame = table(text, NAMES).frame
    assert (frame.columns, frame.rows()) == (NAMES, ROWS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("names", [["José"], ["Müller"], ["Bjørn"], ["José", "Müller", "Bjørn"]])
@pytest.mark.parametrize("ending", ["", "\r\n"])
def test_names_in_a_file_of_digits(table, encoding, names, ending):
    text = "\r\n".join(["a,b,name", *["1,0,"] * 40, *(f"0,1,{name}" for name in names)]) + ending
    frame = table(text.encode(encoding)).frame
    assert frame.columns == ["a", "b", "name"]
    assert frame["name"].drop_nulls().to_list() == names


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_after_megabytes(table, encoding):
    text = "a,name\n" + "1234567890123,\n" * 150_000 + "1,Bjørn\n"
    assert table(text.encode(encoding)).frame["name"][-1] == "Bjørn"


def test_the_encoding_can_be_named(table, refused):
    data = "id,name\n1,Łukasz\n".encode("cp1250")
    assert table(data, encoding="cp1250").frame["name"][0] == "Łukasz"
    assert "`encoding = " in refused(table, data, encoding="utf-8")


def test_guarded_text_reads_back_once(table):
    frame = table("id,-x\n'=1+1,'-2\n''@a,O'-\n'tis,'\n").frame
    assert frame.to_dict(as_series=False) == {
        "id": ["=1+1", "'@a", "'tis"],
        "-x": ["-2", "O'-", "'"],
    }


def test_names_that_polars_would_take_for_patterns(table, responses):
    text = "person_id,*,^a$,b\n1,2,3,4\n"
    assert table(text).frame.to_dicts() == [{"person_id": "1", "*": "2", "^a$": "3", "b": "4"}]
    assert responses(text) == [("1", "2", "3", "4")]


def test_a_no_break_space_makes_no_second_subtest(table):
    assert table("a,b\n1,Word use\n2,Word\xa0use\n").frame["b"].to_list() == ["Word use"] * 2


def test_row_names_are_kept(table):
    assert table('"","a"\n"Item.1",1.2\n').frame.to_dicts() == [{ROW_NAMES: "Item.1", "a": "1.2"}]


def test_the_header_is_found_without_expected_names(save):
    text = "Results\nSchool:;Elm\n\nid;q1;q2;q3\n" + "a;1;0,5;1\n" * 50
    frame = read_table(TableSource(file=save(text))).frame
    assert frame.to_dicts() == [{"id": "a", "q1": "1", "q2": "0,5", "q3": "1"}] * 50


def test_settings_settle_the_header_and_delimiter(table, refused):
    text = "Item,Answer,Level\nitem_id,key,b\n007,A,1\nNA,,2\n"
    assert "header_line = 2" in refused(table, text, NAMES)
    assert table(text, NAMES, header_line=2).frame.rows() == ROWS
    assert table("a  b\n 1 2\n", delimiter="space").frame.to_dicts() == [{"a": "1", "b": "2"}]


def test_several_files_are_one_input(table, save, refused):
    files = [save("item_id,key,b\n007,A,1\n", "a.csv"), save("T\nB;item_id;KEY\n2;NA;\n", "b.csv")]
    both = table(files, ["item_id"])
    assert both.frame.rows() == ROWS
    assert both.places([1], "b") == (Place(3, "b", "2", "b.csv"),)
    message = refused(table, [*files, save("item_id,b\nx,1\n", "c.csv"), save("", "d.csv")], NAMES)
    assert "c.csv: its columns differ from those of a.csv: 'key'" in message
    assert "d.csv: the file is empty" in message


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("\n  \n", "the file is empty"),
        ("item_id,key,b\n\n", "no rows below the header"),
        ("item_id,key,KEY\n1,2,3\n", "more than one column is called 'key'"),
        ("item_id,key,b\n1,A,1\n2,B", "fewer cells than the 3 in the header\n      line 3"),
        ("item_id,key,b\n1,A,1\n2,B,1,5\n", "more cells than the 3 in the header\n      line 3"),
        ("item_id,key,b\n1,A,1\nSmith, J,B,\n", "line 3 (value 'Smith, J,B,')"),
        ('item_id,key,b\n1,A,"1\n2,B,2\n', "does not close it, or the cell is far too long"),
        ('item_id,key,b\n1,"A,1\n2,"B,2\n', "quotation mark"),
        ("item_id,key,b\n1,A,1\n\ufeffitem_id,key,b\n", "the header again\n      line 3"),
        ("item_id,,b\n1,A,1\n", "has no name\n      line 2, column 2 (value 'A')"),
        ("1,A,1\nitem_id,key,b\n2,B,2\n", "below what looks like data"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary data"),
        (gzip.compress(b"item_id\n1\n", mtime=0)[:-5], "damaged or cut short"),
        ("," * limits.COLUMNS + "x\n", "more than the limit of 25,000"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_files_are_explained(table, refused, content, message):
    assert message in refused(table, content, NAMES)


def test_a_missing_file_names_its_neighbour(table, refused, save):
    path = save("a\n1\n", "items.csv")
    assert "the nearest is 'items.csv'" in refused(table, path.with_name("item.csv"))
    assert "cannot be opened" in refused(table, path.parent)


@pytest.mark.usefixtures("small_blocks")
def test_size_limits(table, refused, monkeypatch):
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 100)
    assert "a line is longer" in refused(table, "x" * 1000)
    monkeypatch.setattr(limits, "TABLE_CELLS", 3)
    assert "limit of 3 cells" in refused(table, "a,b\n1,2\n3,4\n")


@pytest.mark.usefixtures("small_blocks")
def test_a_long_title_may_span_blocks(table):
    assert table("A long title\n" * 60 + "item_id,b\n1,2\n", NAMES).places([0]) == (Place(62),)


def test_what_a_csv_writer_wrote_reads_back_with_its_lines(table, monkeypatch):
    monkeypatch.setattr("scoreband.tasks.files.delimited.BLOCK_CHARACTERS", 30)
    cell = st.text('a1é ,;"\n', max_size=5) | st.text("01", max_size=1)

    @example([("", '; "\n')], ";")
    @given(st.lists(st.tuples(cell, cell), min_size=1, max_size=30), st.sampled_from(",;\t"))
    def check(cells, delimiter):
        stream, lines = io.StringIO(), []
        writer = csv.writer(stream, delimiter=delimiter)
        writer.writerow(NAMES)
        for number, row in enumerate(cells):
            lines.append(stream.getvalue().count("\n") + 1)
            writer.writerow([number, *row])
        read = table(stream.getvalue(), NAMES, encoding="utf-8")
        assert read.frame.drop("item_id").rows() == [
            tuple(text.strip() or None for text in row) for row in cells
        ]
        assert [read.places([row])[0].line for row in range(len(cells))] == lines

    check()


def test_patterns_expand_beside_the_study(save, tmp_path):
    for name in ("b.csv", "a.csv", "~$a.csv", "c[1].txt"):
        save("", name)

    def files(value):
        source = TableSource.model_validate(value, context={"folder": tmp_path})
        return [path.relative_to(tmp_path).name for path in source.file]

    assert files("*.csv") == ["a.csv", "b.csv"]
    assert files(["c[1].txt", "b.csv"]) == ["c[1].txt", "b.csv"]
    for value, message in [("*.xlsx", "no file matches"), (["*.csv", "a.csv"], "named twice")]:
        with pytest.raises(ValidationError, match=message):
            files(value)


@pytest.mark.parametrize(
    "settings",
    [
        {"encoding": "klingon"},
        {"delimiter": ",,"},
        {"item": "item"},
        {"item": "i", "response": "r", "packed": "s"},
        {"keep": ["x"], "ignore": ["x"]},
        {"id": "student", "keep": ["person_id"]},
        {"pad_packed": True},
    ],
)
def test_settings_that_cannot_work_are_refused(settings):
    with pytest.raises(ValidationError):
        ResponseSource(file="a.csv", **settings)


def test_an_accent_after_the_sample_is_never_garbled(table, refused, monkeypatch):
    monkeypatch.setattr("scoreband.tasks.files.delimited._SAMPLE_BYTES", 16)
    text = "id,name\n" + "a,Ann\n" * 5 + "b,Zoë\n"
    assert table(text).frame["name"][-1] == "Zoë"
    assert 'encoding = "cp1252"' in refused(table, text.encode("cp1252"))


def test_accents_typed_apart_are_the_same_text(table):
    assert table("id,name\na,Zoe\u0308\nb,Zo\u00eb\n").frame["name"].to_list() == ["Zo\u00eb"] * 2
