import pandera.polars as pa
import polars as pl
import pytest
from pandera.config import ValidationDepth, config_context
from scoreband.schemas.tables.rules import OutputError, check_table
from scoreband.tasks.files.table import convert_table, convert_with_problems

OPTIONAL = {"nullable": True, "required": False}
BANK = pa.DataFrameSchema(
    {
        "item_id": pa.Column(pl.String, unique=True, description="One row per item."),
        "model": pa.Column(pl.String, pa.Check.isin(["2pl", "grm"]), **OPTIONAL),
        "a": pa.Column(pl.Float64, pa.Check.gt(0), description="Slopes are positive."),
        "top": pa.Column(pl.Int8, required=False),
        "anchor": pa.Column(pl.Boolean, **OPTIONAL),
        r"^b\d+$": pa.Column(pl.Float64, regex=True, **OPTIONAL),
    }
)


@pytest.fixture
def bank(table):
    return lambda text, **settings: convert_table(table(text, BANK.columns, **settings), BANK)


def test_text_becomes_the_schemas_types(bank):
    frame = bank(
        "item_id;Model;a;top;anchor;b1;note\nNA;2PL;1,5;1.0;true;NA;007\n007;NA;2;3;.;\u22120,25;\n"
    )
    assert frame.rows() == [
        ("NA", "2pl", 1.5, 1, True, None, "007"),
        ("007", None, 2.0, 3, None, -0.25, None),
    ]


def test_absent_optional_columns_are_null(bank):
    frame = bank("item_id,a\nx,1\ny,2\n")
    assert frame["top"].to_list() == [None, None]
    assert frame.schema["anchor"] == pl.Boolean


def test_every_problem_is_listed_once_with_its_lines(table):
    text = "item_id,model,a,top\nx,3pl,-1,1.5\nx,2pl,abc,300\n,2pl,,1\n,grm,inf,1\n"
    _, problems = convert_with_problems(table(text, BANK.columns), BANK)
    assert {p.what: [(at.line, at.value) for at in p.places] for p in problems} == {
        "a: 2 values other than a number": [(3, "abc"), (5, "inf")],
        "top: 2 values other than a whole number": [(2, "1.5"), (3, "300")],
        "item_id: 2 blank cells": [(4, None), (5, None)],
        "item_id: 2 rows with the same value as another": [(2, "x"), (3, "x")],
        "model: 1 value other than 2pl, grm": [(2, "3pl")],
        "a: 1 blank cell": [(4, None)],
        "a: 1 value not above 0": [(2, "-1")],
    }
    assert {p.remedy for p in problems if p.what.startswith("a:")} == {"Slopes are positive."}


def test_a_missing_column_names_the_nearest(bank, refused):
    assert "no column 'item_id' (the nearest is 'item')" in refused(bank, "item,a\nx,1\ny,1\n")


def test_rules_across_columns(table, refused):
    ordered = pa.Check(
        lambda data: data.lazyframe.select(pl.col("low") < pl.col("high")), error="low < high"
    )
    columns = {name: pa.Column(pl.Int64) for name in ("low", "high")}
    schema = pa.DataFrameSchema(columns, checks=[ordered], unique=["low", "high"])
    message = refused(convert_table, table("low,high\n1,2\n3,2\n1,2\n"), schema)
    assert "1 row against the rule: low < high\n      line 3" in message
    assert "low and high: 2 rows with the same value as another" in message


def test_the_count_is_not_cut_short_with_the_places(bank, refused):
    text = "item_id,a\n" + "".join(f"{i},-1\n" for i in range(50))
    assert "50 values not above 0" in refused(bank, text)


@pytest.mark.parametrize(
    ("text", "settings", "slopes"),
    [
        ("item_id;a\nx;1,234\n", {}, [1.234]),
        ("item_id;a\nx;1.234\ny;0.5\n", {}, [1.234, 0.5]),
        ("item_id;a\nx;1\u00a0234,5\n", {}, [1234.5]),
        ('item_id,a\nx,"1,234"\ny,"0,5"\n', {}, [1.234, 0.5]),
        ('item_id,a\nx,"1,234"\n', {"decimal": ","}, [1.234]),
        ('item_id,a\nx,"1,234.5"\n', {"decimal": "."}, [1234.5]),
        ("item_id,a\nx,0.1234567890123456\ny,1E-3\n", {}, [0.1234567890123456, 0.001]),
    ],
)
def test_decimal_marks(bank, text, settings, slopes):
    assert bank(text, **settings)["a"].to_list() == slopes


@pytest.mark.parametrize(
    "text", ['item_id,a\nx,"1,234"\n', "item_id;a\nx;1.234\ny;0,5\n", "item_id;a\nx;1.100\n"]
)
def test_a_mark_that_may_group_thousands_is_not_guessed(bank, refused, text):
    assert 'Set `decimal = "."`' in refused(bank, text)


@pytest.mark.parametrize(
    "weakened", [{"validation_enabled": False}, {"validation_depth": ValidationDepth.SCHEMA_ONLY}]
)
def test_outputs_are_checked_by_value_and_never_quoted(weakened):
    schema = pa.DataFrameSchema(
        {"id": pa.Column(pl.String, unique=True), "se": pa.Column(pl.Float64, pa.Check.ge(0))}
    )
    good = pl.DataFrame({"id": ["Ann", "Bo"], "se": [0.1, 0.2]})
    assert check_table(good, schema).equals(good)
    with config_context(**weakened), pytest.raises(OutputError) as caught:
        check_table(pl.DataFrame({"id": ["Ann", "Ann"], "se": [0.1, -1.0]}), schema)
    assert "se: greater_than_or_equal_to (1 row)" in str(caught.value)
    assert "Ann" not in str(caught.value)
    assert caught.value.__context__ is None


def test_outputs_with_wrong_types_or_columns_fail():
    schema = pa.DataFrameSchema({"a": pa.Column(pl.Float64), "b": pa.Column(pl.Int8)}, strict=True)
    with pytest.raises(OutputError, match="a: wrong_datatype"):
        check_table(pl.DataFrame({"a": ["x"], "c": [1]}), schema)
