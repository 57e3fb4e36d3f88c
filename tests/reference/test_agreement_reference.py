"""Rater agreement against psych and irr."""

import csv
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scoreband.psychometrics.agreement import general_sem, rater_agreement, rater_pairs


def columns(path):
    with path.open() as file:
        return {name: np.array(values) for name, *values in zip(*csv.reader(file), strict=True)}


def agreement(reference, case):
    facets = columns(reference / case / "ratings.csv")
    facets["person"], scores = facets.pop("person_id"), facets.pop("score").astype(float)
    return rater_agreement(scores, facets, average_over=list(facets.keys() & {"criterion"}))


def test_rater_pairs(reference):
    result = agreement(reference, "writing_crossed")
    expected = columns(reference / "writing_crossed" / "expected_rater_pairs.csv")
    for name in "rater_1", "rater_2":
        assert getattr(result.pairs, name).tolist() == expected.pop(name).tolist()
    for name, values in expected.items():
        assert_allclose(getattr(result.pairs, name), values.astype(float), atol=1e-6)
    assert result.reliability() == pytest.approx(expected["spearman"].astype(float).mean())


@pytest.mark.parametrize("case", ["shrout_fleiss", "writing_crossed"])
def test_iccs_alpha_and_w(reference, case):
    result = agreement(reference, case)
    expected = columns(reference / case / "expected_icc.csv")
    assert result.icc.mcgraw_wong == tuple(expected["mcgraw_wong"])
    assert result.icc.shrout_fleiss == tuple(expected["shrout_fleiss"])
    for name in "icc", "f", "df1", "df2", "p", "lower", "upper":
        assert_allclose(getattr(result.icc, name), expected[name].astype(float), atol=1e-6)
    consistency = json.loads((reference / case / "expected_consistency.json").read_text())
    found = result.alpha, result.standardized_alpha, result.kendall_w
    assert found == pytest.approx(tuple(consistency.values()), abs=1e-6)


def test_vision_kappas(reference):
    table = columns(reference / "vision_kappa" / "table.csv")
    eyes = [table[eye].astype(float).repeat(table["count"].astype(int)) for eye in list(table)[:2]]
    rater, person = np.divmod(np.arange(2 * len(eyes[0])), len(eyes[0]))
    pairs = rater_pairs(np.concatenate(eyes), {"person": person, "rater": rater})
    expected = json.loads((reference / "vision_kappa" / "expected.json").read_text())
    for name, value in expected.items():
        assert getattr(pairs, name) == pytest.approx([value], abs=1e-6)


def test_huebner_skar_classical_results(reference):
    spearman = columns(reference / "papers" / "huebner_table1.csv")["spearman"].astype(float)
    average = columns(reference / "papers" / "huebner_table2.csv")["observed_average"].astype(float)
    recomputed = columns(reference / "papers" / "recomputed.csv")
    sem = general_sem(0.86, spearman.mean())
    found = {
        "mean Spearman": spearman.mean(),
        "SEM": sem,
        "students overlapping the cut": np.sum(np.abs(average - 2.79) <= sem),
    }
    for quantity, value in found.items():
        (row,) = np.flatnonzero(recomputed["quantity"] == quantity)
        printed, tolerance = (float(recomputed[name][row]) for name in ("printed", "tolerance"))
        assert value == pytest.approx(printed, abs=tolerance)
