import numpy as np
import pytest
from scoreband.schemas import limits
from scoreband.schemas.errors import InputError, Place
from scoreband.schemas.study.source import ResponseSource
from scoreband.tasks.files.codes import response_code
from scoreband.tasks.files.responses import read_responses

ONE_FORM = {None: ["q1", "q2", "q3"]}
TWO_FORMS = {"A": ["q1", "q2"], "B": ["q3", "q1"]}
ANSWERS = [("007", "1", None, "B"), ("NA", None, "0", "A")]
LONG = {"item": "item", "response": "answer"}


@pytest.mark.parametrize(
    ("text", "code"),
    [
        *[(blank, None) for blank in (None, "", " ", "NA", "na", ".", "NaN")],
        *[(one, "1") for one in ("1", " 1 ", "1.0", "1,00", "TRUE", "1.00e+00", "\uff11")],
        ("b", "B"),
        ("10", "10"),
        ("-9.0", "-9"),
        ("1.5", "1.5"),
        ("0101", "0101"),
    ],
)
def test_response_code(text, code):
    assert response_code(text) == code


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("person_id,q1,q2,q3\n007,1,,B\nNA,,0,A\n", {}),
        ("Q3; Person ID ;q2;q1\nb; 007;NA;1,0\n a ;NA;0;.\n", {}),
        ('"","person_id","q1","q2","q3"\n"1","007",1,NA,"B"\n"2","NA",NA,0,"A"\n', {}),
        (",q1,q2,q3\n007,1,,B\nNA,,0,A\n", {"id": "row_name"}),
        ("person_id,item,answer\n007,q3,B\nNA,Q2,0\n007,q1,1\nNA,q3,A\nNA,q1,\n", LONG),
        ("person_id,s\n007,1 B\nNA, 0A\n", {"packed": "s"}),
        ("person_id,s\n\n007,1.B\nNA, 0a  \n", {"packed": "s"}),
        ("person_id,s,t\n007,1 ,B\nNA, 0,A\n", {"packed": ["s", "t"]}),
        ("0071 B\nNA  0A\n", {"packed": "s", "layout": {"person_id": "1-3", "s": "4-6"}}),
        ("0071 B\nNA  0A\n", {"layout": {"person_id": "1-3", "q1": 4, "q2": 5, "q3": "6"}}),
    ],
)
def test_every_shape_gives_the_same_responses(responses, text, settings):
    assert responses(text, ONE_FORM, **settings) == ANSWERS


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("person_id,school,book,q1,q2,q3\n1,Elm,a,1,0,\n2,,B,0,,1\n", {}),
        ("person_id,school,book,s\n1,Elm,a,10\n2,,B,10\n", {"packed": "s"}),
        (
            "person_id,school,book,item,answer\n1,,a,q1,1\n2,,B,q3,1\n2,,,q1,0\n1,Elm,A,q2,0\n",
            LONG,
        ),
    ],
)
def test_positions_follow_the_examinees_form(responses, text, settings):
    assert responses(text, TWO_FORMS, form="book", keep=["school"], **settings) == [
        ("1", "A", "Elm", "1", "0", None),
        ("2", "B", None, "0", None, "1"),
    ]


def test_each_form_may_have_its_own_file(responses, save):
    files = [
        save("person_id,form,q1,q2\n1,A,1,0\n", "a.csv"),
        save("person_id;form;q3;q1\n2;B;1;0\n", "b.csv"),
    ]
    assert responses(files, TWO_FORMS) == [("1", "A", "1", "0", None), ("2", "B", "0", None, "1")]


def test_a_single_named_form_needs_no_column(responses):
    assert responses("person_id,q1\n1,0\n2,1\n", {"A": ["q1"]}) == [
        ("1", "A", "0"),
        ("2", "A", "1"),
    ]


@pytest.mark.parametrize(
    ("text", "settings", "items"),
    [
        ("person_id,x,b,a\n1,?,1,0\n", {"ignore": "x"}, ["b", "a"]),
        ("person_id,item,answer\n1,b,1\n1,a,0\n2,B,1\n", LONG, ["b", "a"]),
        ("person_id,s\n1,10\n", {"packed": "s"}, ["item_1", "item_2"]),
    ],
)
def test_without_an_items_file_the_items_come_from_the_data(batches, text, settings, items):
    assert batches(text, **settings)[0].items == items


def test_places_are_true_lines(batches):
    wide = batches('Title\n\nperson_id,n,q1\n1,"a\nb",0\n\n2,c,x\n', keep="n")[0]
    assert wide.places([1], "q1") == (Place(7, "q1", "X"),)
    long = batches("person_id,item,answer\n1,a,0\n2,b,1\n1,b,7\n", **LONG)[0]
    assert long.places(np.array([0]), "b") == (Place(4, "answer (item b)", "7"),)
    assert long.places([1], "a") == (Place(3, "item (no row for a)"),)
    packed = batches("person_id,form,s\n1,B,07\n", TWO_FORMS, packed="s")[0]
    assert packed.places([0], "q1") == (Place(2, "s (position 2, item q1)", "7"),)


def test_structural_problems_come_together_after_the_batches(save):
    text = "person_id,form,q1,q_2,q3\n1,A,1,0,\n1,B,1,,1\n,A,1,1,\n4,C,1,1,1\n5,A,1\n"
    stream = read_responses(ResponseSource(file=save(text)), TWO_FORMS)
    assert next(stream).people["person_id"].to_list() == ["1", "1"]
    with pytest.raises(InputError) as caught:
        next(stream)
    assert {p.what: [place.line for place in p.places] for p in caught.value.problems} == {
        "1 column that the study does not use: 'q_2'": [1],
        "1 item in the items file but not in data.csv: 'q2'": [],
        "1 id on more than one row: '1'": [2, 3],
        "1 row with no id": [4],
        "1 row with a form that is not in the items file": [5],
        "1 line with fewer cells than the 5 in the header": [6],
    }


def test_ids_repeated_across_files_are_found(responses, refused, save):
    files = [save("person_id,q1\n1,0\n7,1\n", "a.csv"), save("Q1,person_id\n0,7\n1,07\n", "b.csv")]
    message = refused(responses, files)
    assert "1 id on more than one row: '7'" in message
    assert "a.csv, line 3" in message
    assert "b.csv, line 2" in message


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (
            "student_id,q1,q2,q3\n1,1,1,1\n",
            {},
            "no column 'person_id' (the nearest is 'student_id')",
        ),
        (",q1,q2,q3\nann,1,1,1\n", {}, 'id = "row_name"'),
        (",person_id,q1,q2,q3\nElm,1,1,1,1\n", {}, "1 value in the unnamed first column"),
        ("person_id,q1,q2,q3\n1,1,1,1\n", {"keep": "school"}, "no column 'school'"),
        ("person_id,item,answer\n1,q1,1\n1,q1,1\n", LONG, "an earlier row\n      line 3"),
        ("person_id,item,answer\n1,q9,1\n", LONG, "line 2, column item (value 'q9')"),
        ("person_id,item,answer\n1,q1,1\n,q2,1\n", LONG, "1 row with no id"),
        ("person_id,item,answer\n1,q1,1\n1,q2,1\n", LONG, "not in the responses: 'q3'"),
        ("person_id,item,answer,t\n1,q1,1,5\n", LONG, "does not use: 't'"),
        ("person_id,item,answer,t\n1,q1,1,5\n1,q2,1,6\n", LONG | {"keep": "t"}, "more than one t"),
        ("person_id,q1,q2,q3\nKEY,1,1,1\n1,1,1,1\nTotal,1,1,1\n", {}, "2 rows with a total"),
        ("person_id,s\n1,1010\n", {"packed": "s"}, "longer than the form's 3 items"),
        ("person_id,s\n1,11\n", {"packed": "s"}, "pad_packed"),
    ],
)
def test_bad_responses_are_explained(responses, refused, text, settings, message):
    assert message in refused(responses, text, ONE_FORM, **settings)


def test_trimmed_and_absent_strings(responses):
    assert responses(
        "person_id,s\n1,11\n2,\n3,NA\n4,000\n", ONE_FORM, packed="s", pad_packed=True
    ) == [
        ("1", "1", "1", None),
        ("2", None, None, None),
        ("3", None, None, None),
        ("4", "0", "0", "0"),
    ]
    parts = responses("person_id,s,t\n1,,1\n2,01,0\n", ONE_FORM, packed=["s", "t"])
    assert parts == [("1", None, None, "1"), ("2", "0", "1", "0")]


@pytest.mark.usefixtures("small_blocks")
def test_many_blocks_and_many_codes(responses, batches, refused, monkeypatch):
    monkeypatch.setattr("scoreband.tasks.files.long.BLOCK_CELLS", 100)
    expected = [(f"p{i}", str(i), str(i % 3), None if i % 2 else "A") for i in range(300)]
    wide = "person_id,q1,q2,q3\n" + "".join(",".join(c or "" for c in r) + "\n" for r in expected)
    assert len(batches(wide)) > 3
    assert responses(wide) == expected
    rows = [f"{row[0]},q{j},{row[j]}\n" for j in (1, 3, 2) for row in expected if row[j]]
    long = "person_id,item,answer\n" + "".join(rows)
    assert responses(long, ONE_FORM, **LONG) == expected
    assert "line 302" in refused(responses, wide + "p0,1,1,1\n")
    assert "line 752" in refused(responses, long + "p0,q1,1\n", **LONG)


def test_limits(responses, refused, monkeypatch):
    monkeypatch.setattr(limits, "DISTINCT_RESPONSES", 2)
    assert "different responses" in refused(responses, "person_id,a\n1,x\n2,y\n3,z\n")
    monkeypatch.setattr(limits, "ITEMS", 1)
    assert "2 items is more than" in refused(responses, "person_id,a,b\n1,0,0\n")


@pytest.mark.parametrize("name", ["*", "^a$"])
def test_a_column_name_is_never_a_pattern(responses, name):
    def read(header, row, **settings):
        return responses(f"person_id,{header}\nkid,{row}\n", **settings)

    assert read(name, "AB", packed=name) == [("kid", "A", "B")]
    assert read(f"{name},r", "q,AB", item=name, response="r") == [("kid", "AB")]
    assert read(f"i,{name}", "q,AB", item="i", response=name) == [("kid", "AB")]
    assert read(f"i,r,{name}", "q,A,x", item="i", response="r", keep=name) == [("kid", "x", "A")]
