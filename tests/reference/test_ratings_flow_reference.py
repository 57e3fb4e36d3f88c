"""The reference cases, from a study file to the published tables."""

import json

import polars as pl
import pytest
from scoreband.flows.study import run_tasks
from scoreband.schemas.study import load_study
from scoreband.tasks import using_cache


@pytest.fixture
def run(reference, tmp_path, monkeypatch):
    monkeypatch.setattr("scoreband.flows.ending.write_reports", lambda *_, **__: {})

    def tables(case, more=""):
        file = reference / case / "ratings.csv"
        facets = pl.read_csv(file).columns[1:-1]
        (tmp_path / "study.toml").write_text(
            f"[ratings]\nfile = '{file}'\nfacets = {facets}\n{more}"
        )
        with using_cache(tmp_path / "cache"):
            outcome = run_tasks(load_study(tmp_path / "study.toml"), tmp_path / "runs")
            assert not outcome.holds
            return {
                name: table.collect() for name, table in outcome.tables.items()
            } | outcome.manifest

    return tables


def assert_agree(ours, theirs, keys, tolerance, names=None, **renamed):
    """Every row of theirs, in the columns `names` or `ours=theirs`."""
    keys = [keys] if isinstance(keys, str) else keys
    theirs = theirs.cast({key: ours[key].dtype for key in keys})
    ours = theirs.select(keys).join(ours, on=keys, how="left", maintain_order="left")
    assert theirs.height
    for mine, other in ({name: name for name in names or ()} | renamed).items():
        assert ours[mine].to_list() == pytest.approx(theirs[other].to_list(), abs=tolerance), mine


@pytest.mark.parametrize("case", ["guilford", "writing_sparse"])
def test_many_facet_results(run, reference, case):
    found, folder = run(case), reference / case
    elements = pl.read_csv(folder / "expected_mfrm_elements.csv").drop_nulls("measure")
    names = ["measure", "se", "infit", "outfit", "infit_z", "outfit_z"]
    assert_agree(found["elements"], elements, ["facet", "element"], 1e-3, names, n_used="n")
    persons = elements.filter(facet="person").rename({"element": "person_id"})
    assert_agree(found["scores"], persons, "person_id", 1e-3, ["measure"], se_measure="se")
    steps = pl.read_csv(folder / "expected_mfrm_thresholds.csv")
    assert_agree(found["thresholds"], steps, "category", 1e-3, threshold="tau")
    separation = pl.read_csv(folder / "expected_mfrm_separation.csv")
    ours = found["separation"].filter(with_extremes=False)
    assert_agree(ours, separation, ["facet", "variance"], 1e-3, separation.columns[2:])
    loglik = json.loads((folder / "expected_mfrm_fit.json").read_text())["loglik"]
    assert found["calibration"]["loglik"] == pytest.approx(loglik, abs=1e-3)


@pytest.mark.parametrize(
    ("case", "method"),
    [
        ("brennan_nested", "anova"),
        ("brennan_pxt", "anova"),
        ("brennan_pxtxr", "anova"),
        ("writing_crossed", "anova"),
        ("writing_sparse", "reml"),
    ],
)
def test_components_and_d_studies_under_the_default_design(run, reference, case, method):
    designs = pl.read_csv(reference / case / "expected_d_study.csv")
    designs = designs.filter(components=method, fixed_facet="")
    sizes = [name for name in designs.columns if name.startswith("n_")]
    grid = ", ".join(f"{name[2:]} = {designs[name].unique().to_list()}" for name in sizes)
    found = run(case, f"[gstudy]\nd_study = {{ {grid} }}")
    tolerance = {"anova": 1e-6, "reml": 1e-3}[method]
    components = pl.read_csv(reference / case / "expected_components.csv")
    assert_agree(found["components"], components, "effect", tolerance, variance=method)
    assert_agree(found["d_study"], designs, sizes, tolerance, designs.columns[-5:])


@pytest.mark.parametrize("case", ["brennan_nested", "brennan_pxtxr", "writing_crossed"])
def test_conditional_sems_as_run_and_projected(run, reference, case):
    expected = pl.read_csv(reference / case / "expected_csem.csv")
    sizes = [name for name in expected.columns if name.startswith("n_")]
    grid = ", ".join(f"{name[2:]} = {expected[name].unique().to_list()}" for name in sizes)
    found = run(case, f"[gstudy]\nd_study = {{ {grid} }}")
    keys = ["person_id", *sizes]
    assert_agree(found["projected_csems"], expected, keys, 1e-3, csem_absolute="csem_reml")
    as_run = expected.unique("person_id", keep="first")
    assert_agree(
        found["scores"], as_run, "person_id", 1e-3, ["mean_score"], csem_absolute="csem_reml"
    )


def test_rater_pairs_and_iccs(run, reference):
    found, folder = run("writing_crossed"), reference / "writing_crossed"
    pairs = pl.read_csv(folder / "expected_rater_pairs.csv")
    assert_agree(found["rater_pairs"], pairs, pairs.columns[:2], 1e-6, pairs.columns[2:])
    icc = pl.read_csv(folder / "expected_icc.csv")
    assert_agree(found["icc"], icc, "mcgraw_wong", 1e-6, ["icc", "lower", "upper"])
