"""The many-facet model against base R, TAM, the FACETS program and the paper's tables."""

import json

import numpy as np
import polars as pl
import pytest
from scoreband.psychometrics.facets import fit_facets, separation

FIT = ["infit", "outfit", "infit_z", "outfit_z"]


def fit_case(folder, **options):
    ratings = pl.read_csv(folder / "ratings.csv").rename({"person_id": "person"})
    return fit_facets(ratings["score"], ratings.drop("score").to_dict(), **options)


def values(elements, labels, name):
    place = {label: index for index, label in enumerate(elements.labels)}
    return getattr(elements, name)[[place[label] for label in labels]]


@pytest.mark.parametrize("case", ["guilford", "writing_sparse"])
def test_elements_thresholds_and_separation(reference, case):
    folder = reference / case
    fit = fit_case(folder)
    expected = json.loads((folder / "expected_mfrm_fit.json").read_text())
    assert fit.converged
    assert fit.loglik == pytest.approx(expected["loglik"], abs=1e-3)
    assert fit.n_used == expected["n_ratings_used"]
    for z in (2, 3):
        assert fit.share_beyond(z) * fit.n_used == pytest.approx(expected[f"n_abs_z_over_{z}"])
    extreme = fit.persons.labels[fit.persons.extreme != 0]
    assert extreme.tolist() == expected["extreme_persons_left_out"]

    table = pl.read_csv(folder / "expected_mfrm_elements.csv").rename({"n": "n_used"})
    for (facet,), rows in table.group_by("facet"):
        for name in ["n_used", "total_score", "measure", "se", *FIT]:
            found = values(fit.elements[facet], rows["element"], name)
            np.testing.assert_allclose(found, rows[name], atol=1e-3, rtol=0)
    tau = pl.read_csv(folder / "expected_mfrm_thresholds.csv")["tau"]
    np.testing.assert_allclose(fit.scales["all"].threshold[1:], tau, atol=1e-3, rtol=0)
    for row in pl.read_csv(folder / "expected_mfrm_separation.csv").iter_rows(named=True):
        population = row["variance"] == "population"
        found = fit.elements[row["facet"]].separation(population=population, extremes=False)
        for name in ["sd", "mse", "reliability", "separation", "strata"]:
            assert getattr(found, name) == pytest.approx(row[name], abs=1e-3)


def test_guilford_agrees_with_the_facets_program(reference):
    fit = fit_case(reference / "guilford", noncentered="rater")
    table = pl.read_csv(reference / "guilford" / "expected_facets_program.csv")
    for facet, element, program, converged in table.iter_rows():
        if facet == "threshold":
            found = fit.scales["all"].as_anchors()[int(element)]
        else:
            found = values(fit.elements[facet], [element], "measure")[0]
        assert found == pytest.approx(program, abs=0.06)
        assert found == pytest.approx(converged, abs=1e-3)


@pytest.mark.parametrize("case", ["read", "timss_subtests"])
def test_two_facets_are_the_rasch_model(reference, case):
    folder = reference / case
    long = pl.read_csv(folder / "responses.csv").unpivot(index="person_id")
    fit = fit_facets(long["value"], {"person": long["person_id"], "item": long["variable"]})
    expected = json.loads((folder / "expected_fit.json").read_text())["jml"]
    assert fit.loglik == pytest.approx(expected["loglik"], abs=1e-4)
    assert (fit.persons.extreme == 0).sum() == expected["n_persons_used"]
    for facet, measure, names in [("item", "b", FIT), ("person", "theta", FIT[:2])]:
        table = pl.read_csv(folder / f"expected_jml_{facet}s.csv").rename({measure: "measure"})
        for name in ["measure", "se", *names]:
            found = values(fit.elements[facet], table[f"{facet}_id"], name)
            np.testing.assert_allclose(found, table[name], atol=1e-4, rtol=0)


@pytest.mark.parametrize("number", [2, 3, 4, 5])
def test_separation_of_the_papers_tables(reference, number):
    table = pl.read_csv(reference / "papers" / f"huebner_table{number}.csv")
    found = separation(table["scaled_score"], table["sem"])
    figures = {
        "mean scaled_score": found.mean,
        "SD scaled_score": found.sd,
        "MSE": found.mse,
        "SA": found.adjusted_variance,
        "R": found.reliability,
        "G": found.separation,
        "H": found.strata,
    }
    rows = pl.read_csv(reference / "papers" / "recomputed.csv").filter(
        pl.col("paper") == "Huebner & Skar",
        pl.col("where") == f"Table {number}",
        pl.col("quantity").is_in(list(figures)),
    )
    assert len(rows) == len(figures)
    for row in rows.iter_rows(named=True):
        assert figures[row["quantity"]] == pytest.approx(row["recomputed"], rel=1e-5)
        if row["status"] != "MISMATCH":
            assert figures[row["quantity"]] == pytest.approx(row["printed"], abs=row["tolerance"])
