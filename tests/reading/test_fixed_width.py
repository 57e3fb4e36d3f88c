import pytest
from scoreband.schemas.errors import Place

RECORDS = "\ufeff007José 1 0\r\n\r\n008Al    1\r\n"
ANSWERS = [("007", "José", "1", None, "0"), ("008", "Al", None, "1", None)]


@pytest.mark.parametrize(
    "layout",
    [
        "name,start,end\nperson_id,1,3\nname,4,8\ns,9,11\n",
        "Name;Start;Width;Note\nPerson ID;1;3;\nname;4;5;\ns;9;3;responses\n",
        {"person_id": "1-3", "name": "4 - 8", "s": "9-11"},
    ],
)
def test_short_lines_and_a_byte_order_mark_shift_nothing(responses, save, layout):
    layout = save(layout, "layout.csv") if isinstance(layout, str) else layout
    assert responses(RECORDS, layout=layout, packed="s", keep="name") == ANSWERS


def test_lines_down_to_the_header_are_skipped(table):
    read = table("Title\nID\n\n12\n", layout={"id": "1-2"}, header_line=2)
    assert read.places([0], "id") == (Place(4, "id", "12"),)


def test_names_padded_by_bytes_shift_no_response(table, refused):
    text, layout = "Al   10\nJosé01\n", {"name": "1-5", "s": "6-7"}
    assert 'positions = "bytes"' in refused(table, text, layout=layout)
    read = table(text, layout=layout, positions="bytes")
    assert read.frame.rows() == [("Al", "10"), ("José", "01")]
    assert "middle of a letter" in refused(table, text, layout={"a": "1-4"}, positions="bytes")


def test_joined_files_keep_their_positions(table):
    assert table("\ufeff12\n\ufeff34\n", layout={"a": 1}).frame.rows() == [("1",), ("3",)]


def test_an_unfinished_last_line_is_refused(table, refused):
    assert "line 2 (value '21')" in refused(table, "110\n21", layout={"id": 1, "s": "2-3"})


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"id": "0-3"}, "column id (value '0-3')"),
        ({"id": "3-1"}, "counted from 1"),
        ({"id": "1-999999999"}, "counted from 1"),
        ("name,start,end\nid,3,1\nx,4,5\n", "before its start"),
        ("name,start,end,width\nid,1,3,2\n", "at odds with its width"),
        ("name,start\nid,1\n", "end is missing"),
        ("name,start,end\nid,one,3\n", "line 2, column start (value 'one')"),
    ],
)
def test_bad_layouts_are_explained(table, refused, save, layout, message):
    layout = save(layout, "layout.csv") if isinstance(layout, str) else layout
    assert message in refused(table, "123\n", layout=layout)
