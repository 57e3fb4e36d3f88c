"""G theory against base R, lme4 and the gtheory package."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scoreband.psychometrics.gtheory import (
    composite_study,
    conditional_sems,
    d_study,
    g_study,
    person_study,
)

DESIGNS = {
    "brennan_nested": "person x (rater:task)",
    "brennan_pxt": "person x task",
    "brennan_pxtxr": "person x task x rater",
    "rajaratnam": "person x (item:subtest)",
    "writing_crossed": "person x rater x criterion",
    "writing_sparse": "person x rater x criterion",
}
TOLERANCE = {"anova": 1e-6, "reml": 1e-3}


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def column(table, name):
    return [float(row[name] or "nan") for row in table]


def ratings(reference, case):
    table = rows(reference / case / "ratings.csv")
    facets = {name.removesuffix("_id"): [row[name] for row in table] for name in table[0]}
    return np.array(facets.pop("score"), dtype=float), facets, DESIGNS[case]


def sizes_of(row):
    return {name[2:]: int(value) for name, value in row.items() if name.startswith("n_")}


@pytest.mark.parametrize("method", TOLERANCE)
@pytest.mark.parametrize("case", DESIGNS)
def test_components(reference, case, method):
    study = g_study(*ratings(reference, case), method=method)
    expected = rows(reference / case / "expected_components.csv")
    fit = json.loads((reference / case / "expected_fit.json").read_text())
    assert study.effects == tuple(row["effect"] for row in expected)
    assert_allclose(study.variance, column(expected, method), atol=TOLERANCE[method], rtol=0)
    assert study.grand_mean == pytest.approx(fit["grand_mean"])
    assert study.converged
    assert study.balanced == ("df" in expected[0])
    if study.balanced:
        assert study.df.tolist() == column(expected, "df")
        assert_allclose(study.mean_square, column(expected, "mean_square"), atol=1e-6)
    if method == "reml":
        assert study.reml_criterion == pytest.approx(fit["reml_criterion"], abs=1e-5)


@pytest.mark.parametrize("case", [case for case in DESIGNS if case != "rajaratnam"])
def test_d_studies(reference, case):
    for row in rows(reference / case / "expected_d_study.csv"):
        method, fixed = row["components"], row["fixed_facet"].split()
        study = g_study(*ratings(reference, case), method=method, fixed=fixed)
        result = d_study(study, sizes_of(row))
        for name in list(row)[-5:]:
            assert getattr(result, name) == pytest.approx([float(row[name])], abs=TOLERANCE[method])


@pytest.mark.parametrize("method", TOLERANCE)
@pytest.mark.parametrize("case", ["brennan_nested", "brennan_pxtxr", "writing_crossed"])
def test_each_persons_components_and_csem(reference, case, method):
    study = person_study(*ratings(reference, case), method=method)
    table = rows(reference / case / "expected_csem.csv")
    for expected in table[::2], table[1::2]:
        assert study.persons.tolist() == [row["person_id"] for row in expected]
        assert_allclose(study.mean_score, column(expected, "mean_score"), atol=1e-6)
        for effect, variance in study.components.items():
            assert_allclose(
                variance, column(expected, f"{method}_{effect}"), atol=TOLERANCE[method]
            )
        sems = conditional_sems(study, sizes_of(expected[0]))
        assert_allclose(sems.absolute, column(expected, f"csem_{method}"), atol=TOLERANCE[method])
        assert all(sems.reason[np.isnan(sems.absolute)])
    as_run = conditional_sems(study).absolute
    assert_allclose(as_run, column(table[::2], f"csem_{method}"), atol=TOLERANCE[method])


def test_one_facet_csem_counts_twelve_tasks_not_appendix_b_ten(reference):
    study = person_study(*ratings(reference, "brennan_pxt"))
    expected = rows(reference / "brennan_pxt" / "expected_csem.csv")
    assert_allclose(conditional_sems(study).absolute, column(expected, "csem_12_tasks"), atol=1e-6)
    eight = conditional_sems(study, {"task": 8}).absolute
    assert_allclose(eight, column(expected, "csem_8_tasks"), atol=1e-6)


def test_sparse_persons_get_the_csem_of_their_own_data_or_a_reason(reference):
    sems = conditional_sems(person_study(*ratings(reference, "writing_sparse")))
    assert (sems.reason == "only one rater").sum() == np.isnan(sems.absolute).sum() == 89
    expected = rows(reference / "writing_crossed" / "expected_csem.csv")[::2]
    crossed = np.isin(sems.persons, [row["person_id"] for row in expected])
    assert_allclose(sems.absolute[crossed], column(expected, "csem_reml"), atol=1e-3)


def test_nested_raters_are_not_taken_for_crossed(reference):
    scores, facets, _ = ratings(reference, "brennan_nested")
    with pytest.raises(ValueError, match=r"rater is nested in task.*'person x \(rater:task\)'"):
        g_study(scores, facets)


def test_composite_over_fixed_subtests(reference):
    expected = json.loads((reference / "rajaratnam" / "expected_subtests_fixed.json").read_text())
    study = composite_study(*ratings(reference, "rajaratnam"), over="subtest")
    assert_allclose(study.weights, expected["weights"])
    assert_allclose(study.universe_covariance, expected["universe_covariance"], atol=1e-6)
    for effect in "item", "residual":
        found = [part.components[effect] for part in study.studies]
        assert_allclose(found, expected[f"{effect}_variance"], atol=1e-6)
    for name, value in expected["composite"].items():
        assert getattr(study.composite, name) == pytest.approx([value], abs=1e-6)


def test_huebner_skar_g_theory_rows(reference):
    """Tables 6, 7 and 9 from the printed figures that each row of recomputed.csv starts from."""
    table_6 = rows(reference / "papers" / "huebner_table6.csv")
    axes = [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)]
    shape, scores = (25, 2, 8), np.zeros((25, 2, 8))
    for varied, row in zip(axes, table_6, strict=True):
        part = np.ones(shape)
        for axis in varied:
            part = part * (np.indices(shape)[axis] - (shape[axis] - 1) / 2)
        scores += part * np.sqrt(float(row["mean_square"]) * int(row["df"]) / np.sum(part**2))
    facets = dict(zip(["person", "genre", "rater"], np.indices(shape).reshape(3, -1), strict=True))
    study = g_study(scores.ravel(), facets)
    printed = replace(study, variance=np.array(column(table_6, "variance_component")))
    found = {}
    for row, variance, percent in zip(table_6, study.variance, printed.percent, strict=True):
        found |= {f"component {row['source']}": variance, f"percent {row['source']}": percent}
    for genres, raters in (map(int, sizes) for sizes in ["12", "14", "18", "22", "24", "28"]):
        result = d_study(printed, {"genre": genres, "rater": raters})
        found[f"absolute error variance g={genres} r={raters}"] = result.absolute_error_variance[0]
        found[f"dependability g={genres} r={raters}"] = result.dependability[0]
    (student,) = rows(reference / "papers" / "huebner_table9.csv")
    own = [float(student[f"variance_{effect}"]) for effect in ("genre", "rater", "rater_genre")]
    persons = replace(person_study(scores.ravel(), facets), variance=np.tile(own, (25, 1)))
    found["CSEM"] = conditional_sems(persons).absolute[0]
    expected = {row["quantity"]: row for row in rows(reference / "papers" / "recomputed.csv")}
    for quantity, value in found.items():
        row = expected[quantity]
        assert value == pytest.approx(float(row["recomputed"]), rel=1e-5), quantity
        assert value == pytest.approx(float(row["printed"]), abs=float(row["tolerance"])), quantity
