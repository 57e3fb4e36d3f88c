"""A column that names a parameter, a weight, a key or a role is used, agrees, or is refused."""

import polars as pl
import pytest
from scoreband.schemas.errors import InputError
from scoreband.schemas.study import load_study
from scoreband.schemas.study.items import BankSource
from scoreband.tasks import using_cache
from scoreband.tasks.validation.bank_file import read_bank
from scoreband.tasks.validation.plan import plan_test


def planned(study, **settings):
    loaded = load_study(study.write(**settings))
    with using_cache(study.folder / "cache"):
        return plan_test(loaded.items, loaded.model.bank, None, (), ()).bank


def refusal(call, *args, **settings):
    with pytest.raises(InputError) as caught:
        call(*args, **settings)
    return str(caught.value)


# Each name, with a value that agrees with a keyed, operational 2PL item, and one that does not.
COLUMNS = [
    ("weight", "1,0", "2"),
    ("Item Weight (pts)", "1", "0.5"),
    ("MaxPoints", "1", "3"),
    ("Status", "OP", "FT"),
    ("status", "approved", "P2"),
    ("item type", "MC", "field test"),
    ("IRT model", "2PL", "4PL"),
    ("Is_Scored", "yes", "N"),
    ("pretest", "0", "x"),
    ("Reverse coded", "no", "TRUE"),
    ("direction", "+", "-1"),
    ("Correct Answer", "b", "C"),
    ("guessing", "0", "0.2"),
    ("upper asymptote", "1", "0.97"),
    ("slip", "0", "0.05"),
    ("scaling constant", "1", "1.7"),
]


@pytest.mark.parametrize("file", ["items", "bank"])
@pytest.mark.parametrize(("name", "agrees", "differs"), COLUMNS)
def test_a_named_column_must_agree(study, file, name, agrees, differs):
    study.item_column("key", "B")
    frame = getattr(study, file)
    setattr(study, file, frame.with_columns(pl.lit(agrees).alias(name)))
    assert planned(study, bank=True).height == 12
    setattr(study, file, frame.with_columns(pl.Series(name, [agrees] * 11 + [differs])))
    message = refusal(planned, study, bank=True)
    assert f"{file}.csv: column {name!r} names " in message
    assert f"line 13, column {name} (value {differs!r})" in message
    setattr(study, file, getattr(study, file).rename({name: f"note_{name}"}))
    assert planned(study, bank=True).height == 12


def test_truly_other_columns_are_carried(study):
    notes = {"difficulty": "hard", "author": "Kim", "p_value": "0.61", "strand": "Algebra"}
    notes = {name: pl.lit(text) for name, text in notes.items()}
    study.items, study.bank = (frame.with_columns(**notes) for frame in (study.items, study.bank))
    assert planned(study, bank=True).select(*notes).equals(study.bank.select(*notes))


def test_what_does_not_count_has_no_weight(study):
    study.item_column("role", q1="field_test", q2="dropped")
    study.item_column("weight", 1, q1=0, q2=0)
    study.item_column("status", "v2", q1="FT")
    assert planned(study).is_empty()


def test_parameters_in_the_items_file_must_be_the_banks(study):
    study.items = study.items.with_columns(study.bank["b"].round(2), slope=study.bank["a"])
    assert "name this file under `bank`" in refusal(planned, study)
    assert planned(study, bank=True).height == 12
    study.items = study.items.with_columns(pl.col("b") + 0.1)
    assert "column 'b' names a difficulty" in refusal(planned, study, bank=True)


def test_one_file_can_be_items_file_and_bank(study):
    study.items = study.items.with_columns(a1=1.5, d=-0.75, role=pl.lit("anchor"))
    assert planned(study, model='bank = "items.csv"')["b"].to_list() == [0.5] * 12


def test_a_written_bank_opens_with_last_years_notes(study):
    stale = {"slope": pl.lit("9"), "status": pl.lit("FT")}
    study.bank = planned(study, bank=True).with_columns(**stale)
    assert planned(study, bank=True).equals(study.bank)
    study.bank = study.bank.with_columns(upper=0.9)
    assert "names an upper asymptote" in refusal(planned, study, bank=True)


def bank_of(tmp_path, header, row, **settings):
    rows = "".join(f"q{number},{row}\n" for number in range(3))
    (tmp_path / "bank.csv").write_text(f"item_id,{header}\n{rows}")
    return read_bank(BankSource(file=tmp_path / "bank.csv", **settings), {}, "grm")


@pytest.mark.parametrize(
    ("header", "row", "settings", "metric"),
    [
        ("a,b,c,d", "1,0.5,0.2,1", {"D": 1.7}, 1.7),
        ("D,a,b,d", "1.7,1,0.5,1", {}, 1.7),
        ("a,b,d", "1,0.5,1.7", {}, 1.7),
        ("a,b,d", "1,0.5,-0.85", {"D": 1.7}, 1.7),
        ("a1,d,a,b", "2,-1,2,0.5", {}, 1),
        ("D,a,b1,b2,d1,d2", "1,2,-1,1,2,-2", {}, 1),
    ],
)
def test_a_column_d_is_read_for_what_it_is(tmp_path, header, row, settings, metric):
    assert bank_of(tmp_path, header, row, **settings)["D"].to_list() == [metric] * 3


@pytest.mark.parametrize(
    ("header", "row", "settings", "message"),
    [
        ("a,b,d", "1,0.5,1", {}, "metric is not stated"),
        ("a,b,d", "1,0.5,0.95", {"D": 1.7}, "nor an upper asymptote of 1"),
        ("a,b,d", "1,0.5,-0.5", {"D": 1.7}, "nor an upper asymptote of 1"),
        ("a,b,D", "1,0.5,1", {"D": 1.7}, "its D is 1, but the study says that it is 1.7"),
        ("a,b,d", "1,0.5,1.7", {"D": 1}, "its D is 1.7, but"),
        ("a1,d", "1,0.5", {"D": 1.7}, "its D is 1, but"),
        ("D,a,b,c,g", "1,1,0,0.2,0.25", {}, "another as g"),
        ("a1,d,a,b", "2,-1,2,-0.5", {}, "at odds with a and b"),
        ("D,a,b,d1,d2", "1,1,0.2,0.7,-0.7", {}, "not the intercepts"),
        ("D,a,a2,b", "1,1,0.8,0", {}, "more than one dimension"),
        ("D,a,b0,b1", "1,1,-1,1", {}, "Number the steps from b1"),
    ],
)
def test_a_bank_that_says_two_things_is_refused(tmp_path, header, row, settings, message):
    assert message in refusal(bank_of, tmp_path, header, row, **settings)
