"""Scale scores, levels, number-correct scoring, norms and batteries."""

import math
from statistics import NormalDist

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

SCALE = """
[scale]
slope = 16
intercept = 100
lowest = 60
highest = 140
levels = { High = 120, Low = 60, Middle = 100 }
"""


def test_scores_are_transformed_rounded_clamped_and_then_classified(study):
    ran = study.run(SCALE, bank=True)
    for row in ran.scores.iter_rows(named=True):
        reported = [
            math.floor(min(max(16 * row[name] + 100, 60), 140) + 0.5)
            for name in ("theta", "theta_lower", "theta_upper")
        ]
        assert [row["scale_score"], row["scale_lower"], row["scale_upper"]] == reported
        assert (
            row["level"] == ["Low", "Middle", "High"][(reported[0] >= 100) + (reported[0] >= 120)]
        )
        true_score = NormalDist(16 * row["theta"] + 100, row["csem_personal"])
        assert row["p_High"] == pytest.approx(1 - true_score.cdf(119.5), abs=1e-6)
    assert_allclose(ran.cuts["csem"], 16 / np.sqrt(study.truth.information([-0.5 / 16, 19.5 / 16])))
    assert ran.classification["level"].to_list() == [None, "Middle", "High"] * 2


def test_a_half_at_a_cut_rounds_up_to_it(study):
    study.bank = study.bank.with_columns(a=1.0, b=0.0)
    study.responses = study.frame(np.random.default_rng(0).permuted(study.x, axis=1))
    scale = "[scale]\nslope = 10\nintercept = 100.5\nlevels = { Pass = 101 }"
    scores = study.run(scale, bank=True).scores
    for raw, expected in ((6, (101, "Pass")), (5, (97, "Below Pass"))):
        assert (
            scores.filter(raw_score=raw).select("scale_score", "level").unique().row(0) == expected
        )


def test_number_correct_scores_follow_the_table_that_is_published(study):
    ran = study.run(f'[scoring]\nmethod = "number_correct"\ntheta = "ml"\n{SCALE}', bank=True)
    table = ran.raw_to_scale
    assert table["n"].to_list() == np.bincount(study.x.sum(axis=1), minlength=13).tolist()
    expected_raw = study.truth.probabilities(table["theta"].to_numpy())[1].sum(axis=0)
    assert_allclose(expected_raw, np.arange(13).clip(0.3, 11.7), atol=1e-6)
    columns = ["raw_score", "theta", "scale_score", "level"]
    assert_frame_equal(
        ran.scores.select(columns),
        table.select(columns)[ran.scores["raw_score"]],
        check_dtypes=False,
    )


def test_a_supplied_table_is_used_as_it_stands(study):
    table = pl.DataFrame({"raw_score": range(13), "scale_score": [60, 60, *range(85, 140, 5)]})
    table.write_csv(study.folder / "table.csv")
    study.set(0, "q1", None)
    settings = {"responses": 'blank = "not_administered"', "bank": True}
    more = f'[scoring]\ntable = "table.csv"\n{SCALE}'
    scores = study.run(more, **settings).scores
    assert scores.select("status", "raw_score", "scale_score").row(0) == ("incomplete", None, None)
    assert scores["scale_score"][1:].equals(table["scale_score"][study.x[1:].sum(axis=1)])
    table[:-1].write_csv(study.folder / "table.csv")
    assert "none for 12" in study.refusal(more, **settings)
    table.with_columns(pl.col("scale_score").reverse()).write_csv(study.folder / "table.csv")
    assert "fall as raw scores rise" in study.refusal(more, **settings)


def test_norms_from_a_table_and_from_the_cohort(study):
    study.responses = study.responses.with_columns(grade=pl.Series(["3", "4"] * 300))
    norms = study.folder / "norms.csv"
    norms.write_text("grade,scale_score,percentile_rank\n3,60,10\n3,100,80\n4,60,2\n4,110,50\n")
    more = f'{SCALE}[norms]\ntable = "norms.csv"\nlocal = true\nby = "grade"'
    scores = study.run(more, responses='keep = ["grade"]', bank=True).scores
    assert scores["person_id"].equals(study.responses["person_id"])
    for grade, step, ranks in (("3", 100, [(10, 2), (80, 7)]), ("4", 110, [(2, 1), (50, 5)])):
        own = scores.filter(grade=grade)
        score = own["scale_score"].to_numpy()
        assert own.select("percentile_rank", "stanine").rows() == [
            ranks[int(s >= step)] for s in score
        ]
        share = (score[:, None] > score).mean(axis=1) + (score[:, None] == score).mean(axis=1) / 2
        assert_allclose(own["local_percentile_rank"], (100 * share).clip(1, 99), atol=0.5001)
    norms.write_text("grade,scale_score,percentile_rank\n3,60,10\n")
    assert "no rank for 300 examinees" in study.refusal(
        more, responses='keep = ["grade"]', bank=True
    )


@pytest.fixture
def batteries(study):
    """Three batteries with the same 12 items each."""
    random = np.random.default_rng(4)
    theta, names = random.normal(size=600), ["verbal", "quantitative", "nonverbal"]
    x = np.hstack([study.truth.draw(theta, random) for _ in names])
    x[0] = np.r_[np.arange(12) != 11, np.arange(12) < 2, np.arange(12) < 2]
    tables = [
        pl.concat(
            table.with_columns(item_id=name + pl.col("item_id"), battery=pl.lit(name))
            for name in names
        )
        for table in (study.items, study.bank)
    ]
    study.items, study.bank = tables
    study.responses = study.frame(x, study.items["item_id"].to_list())
    for item in study.items["item_id"][24:]:
        study.set(1, item, None)
    return study


def test_batteries_give_a_composite_and_a_profile(batteries):
    ran = batteries.run(
        f"{SCALE}[composite]\nweights = {{ verbal = 2 }}", responses='blank = "omitted"', bank=True
    )
    each = {
        name: ran.battery_scores[name].to_numpy().reshape(3, 600) for name in ("theta", "se_theta")
    }
    weights = np.array([0.5, 0.25, 0.25])
    assert_allclose(ran.scores["theta"], weights @ each["theta"])
    assert_allclose(ran.scores["se_theta"], np.sqrt(weights**2 @ each["se_theta"] ** 2))
    uneven = ran.scores.row(0, named=True)
    assert uneven["profile"].startswith("strength: verbal")
    assert uneven["se_personal"] > 1.5 * uneven["se_theta"]
    assert ran.scores.select("status", "scale_score").row(1) == ("incomplete", None)
    assert (ran.scores["profile"] == "even").mean() > 0.94
    assert ran.sems["battery"].unique(maintain_order=True).to_list() == [
        "verbal",
        "quantitative",
        "nonverbal",
    ]


def test_each_battery_is_calibrated_by_itself(batteries):
    together = batteries.run(responses='blank = "omitted"')
    assert list(together.outcome.manifest["calibration"]["batteries"])[2] == "nonverbal"
    batteries.items, batteries.responses = batteries.items[:12], batteries.responses[:, :13]
    assert_frame_equal(batteries.run().bank, together.bank[:12], check_exact=True)


def test_one_examinee_alone_gets_the_same_composite(batteries):
    settings = {"responses": 'blank = "omitted"', "bank": True}
    everyone = batteries.run(SCALE, **settings).scores
    batteries.responses = batteries.responses[5]
    assert_frame_equal(batteries.run(SCALE, **settings).scores, everyone[5], check_exact=True)
    assert "name only these" in batteries.refusal(
        "[composite]\nweights = { verbl = 2 }", **settings
    )
