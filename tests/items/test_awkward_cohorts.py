"""Files in which a form, a battery or a whole cohort is missing, and banks out of the ordinary."""

from statistics import NormalDist

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scoreband.psychometrics import Items, score
from scoreband.psychometrics.irt.sum_scores import complete_raw_score_table, number_correct_csem
from scoreband.tasks.validation.bank import parse_keys

SCALE = "[scale]\nslope = 16\nintercept = 100\nlowest = 50\nhighest = 160\nlevels = { Mid = 100 }\n"
FORM = 'form = "form"'


def hand_out(study, taken, **forms):
    """`forms` gives each form's items by number, and `taken` each examinee's form."""
    study.items = pl.concat(
        study.items[list(own)].with_columns(form=pl.lit(form)) for form, own in forms.items()
    )
    study.responses = study.responses.with_columns(form=pl.Series(taken)).with_columns(
        pl.when(pl.col("form").is_in([f for f in forms if number in forms[f]])).then(item)
        for number, item in enumerate(study.ids)
    )


def test_a_composite_needs_a_battery_that_nobody_in_the_file_took(study):
    study.items = study.items.with_columns(battery="subtest")
    study.responses = study.responses[:3]
    hand_out(study, list("ABC"), A=range(12), B=range(8), C=range(4))
    everyone, together = study.responses, study.run(SCALE, responses=FORM, bank=True)
    assert together.scores["status"].to_list() == ["scored", "incomplete", "incomplete"]
    for row in (1, 2):
        study.responses = everyone[row]
        alone = study.run(SCALE, responses=FORM, bank=True)
        assert_frame_equal(alone.scores, together.scores[row], check_exact=True)
        assert_frame_equal(alone.battery_scores, together.battery_scores[row::3], check_exact=True)


def test_nobody_attempts_the_test(study):
    rule = "[missing]\nmin_attempted = 20\n[norms]\nlocal = true\n" + SCALE
    scores = study.run(rule, bank=True).scores
    assert scores.select("status", "local_stanine").unique().rows() == [("not_attempted", None)]
    assert "nobody attempted" in study.refusal(rule)


def test_a_form_of_blank_tests_changes_no_calibration(study):
    study.item_column("role", None, q12="field_test")
    hand_out(study, list("AB") * 300, A=range(12), B=range(8))
    study.responses = study.responses.with_columns(
        pl.when(pl.col("form") == "A").then(item) for item in study.ids
    )
    with_blanks = study.run(responses=FORM).bank
    study.responses = study.responses[::2]
    assert_frame_equal(with_blanks, study.run(responses=FORM).bank)


def test_a_small_form_needs_a_link_too(study):
    hand_out(study, ["A"] * 555 + ["B"] * 45, A=range(6), B=range(6, 12))
    assert "first form: B" in study.refusal(responses=FORM, model='type = "rasch"')


@pytest.mark.parametrize("model", ["2pl", "rasch"])
def test_the_order_of_forms_moves_no_score(study, model):
    random = np.random.default_rng(2)
    study.responses = study.frame(study.truth.draw(random.normal([0, 1] * 300), random))
    hand_out(study, list("AB") * 300, A=range(10), B=range(2, 12))
    first = study.run(responses=FORM, model=f'type = "{model}"')
    means = [form["mean"] for form in first.outcome.manifest["calibration"]["by_form"]]
    assert means[0] == pytest.approx(-means[1])
    study.items = study.items.reverse()
    second = study.run(responses=FORM, model=f'type = "{model}"')
    assert_allclose(first.scores["theta"], second.scores["theta"], atol=1e-3)


def test_a_key_cannot_be_a_missing_code(study):
    study.item_column("key", "1", q3="5")
    assert "also the key of q3" in study.refusal(responses='omitted = ["5"]', bank=True)


def test_each_form_is_held_to_its_own_key_in_the_bank(study):
    marks = np.where(study.x == 1, "B", "C")
    marks[400:, 0] = np.where(study.x[400:, 0] == 1, "C", "B")
    study.responses = study.frame(marks)
    study.item_column("key", "B")
    hand_out(study, np.repeat(list("XYZ"), 200), X=range(12), Y=range(12), Z=range(12))
    study.items[24, "key"] = "C"
    study.bank = study.run(responses=FORM, model='populations = "one"').bank
    assert study.bank["key"][:2].to_list() == ["B (form X) / B (form Y) / C (form Z)", "B"]

    def rekey(keys):
        study.items[0, "key"], study.items[12, "key"], study.items[24, "key"] = keys

    for swapped_or_corrected in ("CBB", "BCC", "BBB"):
        rekey(swapped_or_corrected)
        assert "was calibrated (q1)" in study.refusal(responses=FORM, bank=True)
    rekey("BBC")
    study.responses = study.responses[:2]
    assert study.run(responses=FORM, bank=True).outcome.status == "released"


def test_the_bank_has_the_key_of_a_form_that_nobody_has_taken_yet(study):
    study.responses = study.frame(np.where(study.x == 1, "B", "C"))
    study.item_column("key", "B")
    hand_out(study, ["X"] * 600, X=range(12), Y=range(12))
    study.items[12, "key"] = "C"
    study.bank = study.run(responses=FORM).bank
    assert study.bank["key"][0] == "B (form X) / C (form Y)"
    assert study.run(responses=FORM, bank=True).outcome.status == "released"


@pytest.mark.parametrize(
    ("form", "written", "keys"),
    [
        ("grade_4", "B|D (form Grade 4) / C (form 5 (large print))", ["B|D"]),
        ("5 (large print)", "B (Form 4)/C (form 5 (large print))", ["C"]),
        ("new", "B (form 4) / C (form 5)", ["B", "C"]),
        (None, "KM / H", ["KM / H"]),
    ],
)
def test_the_banks_keys_for_a_form(form, written, keys):
    assert parse_keys(form, written) == keys


def test_a_bank_on_another_scale_gives_the_same_results(study):
    study.bank = study.bank.with_columns(  # so that the median item has a = 1 and b = 0
        pl.col("a") / pl.median("a"), pl.col("b") - pl.median("b")
    )
    plain = study.run('[scoring]\ntheta = "eap"', bank=True)
    study.bank = study.bank.with_columns(pl.col("a") / 100, pl.col("b") * 100 + 500)
    other = study.run('[scoring]\ntheta = "eap"', bank=True)
    assert_allclose(other.scores["theta"], plain.scores["theta"] * 100 + 500, atol=1e-3)
    assert other.scores["flags"].equals(plain.scores["flags"])
    assert other.drift["drifting"].equals(plain.drift["drifting"])
    assert_allclose(other.linking["slope"], plain.linking["slope"] * 100, rtol=1e-4)
    assert "mean of 500 and an SD of 100" in " ".join(other.outcome.notes)


def test_new_and_recalibrated_items_take_the_model_of_their_like(study):
    x = study.x.copy()
    x[:, 4:] += study.truth.draw(x.sum(axis=1) / 2.5 - 2.5, np.random.default_rng(0))[:, 4:]
    study.responses = study.frame(x)
    study.item_column("max_score", None, q12=2)
    steps = pl.Series(np.arange(11) >= 4)
    study.bank = study.bank[:11].with_columns(
        model=np.where(steps, "grm", "3pl"),
        c=np.where(steps, 0, 0.1),
        b=pl.when(~steps).then("b"),
        b1=pl.when(steps).then(pl.col("b") - 0.5),
        b2=pl.when(steps).then(pl.col("b") + 0.5),
    )[1:]
    model = 'recalibrate = ["q2", "q5"]\nnew_items = true\ndrift = false'
    bank = study.run(model=model, bank=True).bank
    models = dict(bank.select("item_id", "model").rows())
    assert [models[item] for item in ("q1", "q2", "q5", "q12")] == ["3pl", "3pl", "grm", "grm"]


def test_norms_are_for_the_batteries_that_they_name(study):
    study.items = study.items.with_columns(battery="subtest")
    study.responses = study.responses[:4].with_columns(key=pl.lit("x"))
    table = pl.DataFrame(
        {"battery": ["A", "b", "c", None], "key": "x", "scale_score": 50, "percentile_rank": 5}
    )
    settings = SCALE + '[norms]\ntable = "norms.csv"\nby = ["key"]'
    table.write_csv(study.folder / "norms.csv")
    assert "does not have: A" in study.refusal(settings, responses='keep = ["key"]', bank=True)
    table.with_columns(pl.col("battery").replace("A", "a")).write_csv(study.folder / "norms.csv")
    ran = study.run(settings, responses='keep = ["key"]', bank=True)
    assert ran.battery_scores["percentile_rank"].to_list() == [5] * 12


def test_a_kept_column_cannot_be_named_as_a_levels_chance(study):
    assert "p_Mid" in study.refusal(SCALE, responses='keep = ["p_Mid"]')


def test_the_band_opens_where_negative_slopes_leave_theta_unbounded():
    mixed = Items.from_abc([-1.0, 1.0, 1.2, 1.4], np.zeros(4))
    x = [[0, 1, 1, 1], [1, 0, 0, 0], [1, 1, 0, 0], [0, np.nan, 1, 1]]
    assert score(x, mixed).extreme.tolist() == [1, -1, 0, 1]
    reversed_scale = Items.from_abc(-np.ones(4), np.zeros(4))
    assert score([[1] * 4, [0] * 4], reversed_scale).extreme.tolist() == [-1, 1]


def test_a_supplied_table_gives_no_low_score_a_band_to_the_top():
    items = Items.from_abc(np.full(12, 1.3), np.linspace(-1.5, 1.2, 12), 0.2)
    theta = np.array([-5, -5, -5, *np.linspace(-2, 2, 9), 6])
    table = complete_raw_score_table(items, theta)
    for sign in (-1, 1):
        assert (np.diff(theta + sign * NormalDist().inv_cdf(0.975) * table.se) > -1e-9).all()
    assert_allclose(table.se[6:10], number_correct_csem(items, theta[6:10]))
    assert table.extreme.tolist() == [-1] * 3 + [0] * 9 + [1]
