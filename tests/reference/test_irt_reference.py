"""Calibration, theta, SEMs and fit against R's mirt, TAM and PerFit, at the cases' tolerances."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scoreband.psychometrics import (
    Items,
    Normal,
    Population,
    Priors,
    calibrate,
    classical_sems,
    person_fit,
    score,
)
from scoreband.psychometrics.classical import item_statistics, item_sums
from scoreband.psychometrics.irt.responses import Responses
from scoreband.psychometrics.residuals import mean_squares

PRIORS = {
    "3pl": Priors(slope=None, offset=None, guessing=Normal(-1.4, 0.5)),
    "3pl_beta": Priors(offset=None),
}


class Case:
    def __init__(self, reference, name):
        self.folder = reference / name
        self.fit = json.loads((self.folder / "expected_fit.json").read_text())
        self.item_table = pl.read_csv(self.folder / "items.csv")
        frame = pl.read_csv(self.folder / "responses.csv", infer_schema_length=None)
        self.ids = frame["person_id"].to_list()
        self.options = frame.select(self.item_table["item_id"].to_list()).to_numpy().astype(float)
        self.x = self.options - (name == "science")
        if name == "sat12":
            self.x = (self.options == self.item_table["key"].to_numpy()) * 1.0

    def expected(self, name):
        frame = pl.read_csv(self.folder / f"expected_{name}.csv", infer_schema=False)
        return {
            column.name: column.to_list()
            if column.name.endswith("_id")
            else column.cast(pl.Float64, strict=False).to_numpy()
            for column in frame
        }

    def rows(self, expected):
        return [self.ids.index(person) for person in expected["person_id"]]

    def items(self, model):
        given, n = self.expected(f"items_{model}"), self.x.shape[1]
        a, b = given["a"].reshape(n, -1)[:, 0], given["b"].reshape(n, -1)
        return Items.from_abc(a, b, given.get("c", 0), graded=model == "grm")

    def population(self, model):
        return Population(0, self.fit[model].get("theta_variance", 1) ** 0.5)


FITS = [
    *[(case, model) for case in ("lsat6", "lsat7") for model in ("rasch", "1pl", "2pl")],
    *[(case, model) for case in ("read", "timss_subtests") for model in ("1pl", "2pl")],
    *[("science", model) for model in ("pcm", "gpcm", "grm")],
    ("timss_booklets", "rasch"),
    ("timss_booklets", "2pl"),
    ("sat12", "2pl"),
]


@pytest.mark.parametrize(("name", "model"), FITS)
def test_calibration_matches_mirt(reference, name, model):
    case = Case(reference, name)
    fit, expected = calibrate(case.x, model), case.expected(f"items_{model}")
    errors, steps = fit.standard_errors(), len(fit.items.offsets)
    assert fit.converged
    assert fit.loglik == pytest.approx(case.fit[model]["loglik"], abs=0.01)
    assert fit.n_parameters == case.fit[model]["n_parameters"]
    assert fit.bic == pytest.approx(case.fit[model]["bic"], abs=0.02)
    assert fit.population.sd == pytest.approx(case.population(model).sd, abs=0.002)
    assert_allclose(fit.a.repeat(steps), expected["a"], atol=0.002, rtol=0)
    allowed = np.where(np.abs(expected["a"]) < 0.3, 0.01 * np.abs(expected["b"]), 0.005)
    assert (np.abs(fit.b.ravel() - expected["b"]) <= allowed).all()
    assert_allclose(errors.a.repeat(steps), expected["se_a"], rtol=0.01)
    # mirt's SE of a GPCM item's first step disagrees with a numerical Hessian, which is our
    # check for it (test_standard_errors_match_a_numerical_hessian).
    sound = expected["step"] > 1 if model == "gpcm" else slice(None)
    assert_allclose(errors.b.ravel()[sound], expected["se_b"][sound], rtol=0.01)
    if "se_theta_variance" in case.fit[model]:
        se_variance = 2 * fit.population.sd * errors.sd[0]
        assert se_variance == pytest.approx(case.fit[model]["se_theta_variance"], rel=0.01)


@pytest.mark.parametrize("variant", PRIORS)
def test_3pl_posterior_mode(reference, variant):
    case = Case(reference, "sat12")
    fit, expected = (
        calibrate(case.x, "3pl", priors=PRIORS[variant]),
        case.expected(f"items_{variant}"),
    )
    errors = fit.standard_errors()
    assert fit.converged
    assert fit.loglik == pytest.approx(case.fit[variant]["loglik"], abs=0.01)
    for ours, name, allowed in ((fit.a, "a", 0.02), (fit.b, "b", 0.02), (fit.c, "c", 0.002)):
        assert_allclose(ours, expected[name], atol=allowed, rtol=0)
    for ours, name in ((errors.a, "se_a"), (errors.c, "se_c"), (errors.offsets[0], "se_d")):
        assert_allclose(ours, expected[name], rtol=0.05)


def test_omits_as_missing(reference):
    case = Case(reference, "sat12")
    fit = calibrate(np.where(case.options == 8, np.nan, case.x))
    assert fit.loglik == pytest.approx(case.fit["2pl_omits_missing"]["loglik"], abs=0.01)
    assert_allclose(fit.a, case.expected("items_2pl_omits_missing")["a"], atol=0.002, rtol=0)


def test_anchored_calibration_frees_the_cohort(reference):
    case = Case(reference, "fims")
    japan = pl.read_csv(case.folder / "persons.csv")["country"].to_numpy() == "JPN"
    anchors = pl.read_csv(case.folder / "anchors.csv")
    columns = [case.item_table["item_id"].index_of(item) for item in anchors["item_id"]]
    fit = calibrate(case.x[japan], anchors=(columns, Items.from_abc(anchors["a"], anchors["b"])))
    expected, summary = case.expected("items_2pl_jpn_anchored"), case.fit["jpn_anchored"]
    assert fit.loglik == pytest.approx(summary["loglik"], abs=0.01)
    assert fit.population.mean == pytest.approx(summary["theta_mean"], abs=0.002)
    assert fit.population.sd**2 == pytest.approx(summary["theta_variance"], abs=0.002)
    assert_allclose(fit.a, expected["a"], atol=0.002, rtol=0)
    assert_allclose(-fit.items.offsets[0], expected["d"], atol=0.002, rtol=0)


THETAS = [(name, model) for name, model in FITS if name.startswith(("lsat", "science"))]


@pytest.mark.parametrize("method", ["ml", "wle", "eap", "map"])
@pytest.mark.parametrize(
    ("name", "model"), [*THETAS, ("sat12", "2pl"), ("sat12", "3pl"), ("timss_booklets", "2pl")]
)
def test_thetas_from_given_items(reference, name, model, method):
    case = Case(reference, name)
    expected = case.expected(f"thetas_{model}")
    if f"theta_{method}" not in expected:
        pytest.skip("the case has no such answer")
    people = score(
        case.x[case.rows(expected)], case.items(model), method, prior=case.population(model)
    )
    finite = ~np.isnan(expected[f"theta_{method}"])
    assert np.isfinite(people.theta).all()
    assert (people.extreme[~finite] != 0).all()
    assert_allclose(people.theta[finite], expected[f"theta_{method}"][finite], atol=1e-4, rtol=0)
    tolerance = {"rtol": 1e-3} if method == "ml" else {"atol": 1e-4, "rtol": 0}
    assert_allclose(people.se_theta[finite], expected[f"se_{method}"][finite], **tolerance)


@pytest.mark.parametrize("model", ["1pl", "2pl"])
@pytest.mark.parametrize("name", ["read", "timss_subtests"])
def test_the_nine_sems(reference, name, model):
    case = Case(reference, name)
    expected, subtests = case.expected(f"sems_{model}"), case.item_table["subtest"]
    people = score(case.x, case.items(model), "ml", subtests)
    ours = vars(people) | vars(classical_sems(case.x, subtests))
    for column in expected:
        if "sem_" in column or column.endswith("_score"):
            assert_allclose(ours[column][case.rows(expected)], expected[column], atol=2e-5, rtol=0)
    assert (people.extreme != 0).sum() == case.fit["identities"]["n_extreme"]


@pytest.mark.parametrize("name", ["sat12", "read", "timss_subtests", "science"])
def test_alpha(reference, name):
    case = Case(reference, name)
    alpha = item_statistics(item_sums(Responses.of(case.x))).alpha
    assert alpha == pytest.approx(case.fit["coefficient_alpha"], abs=1e-5)


def test_classical_item_statistics(reference):
    case = Case(reference, "sat12")
    ours, expected = item_statistics(item_sums(Responses.of(case.x))), case.expected("classical")
    assert_allclose(ours.mean, expected["p_correct"], atol=1e-5)
    assert_allclose(ours.r_item_rest, expected["r_item_rest"], atol=1e-5)


@pytest.mark.parametrize("model", ["2pl", "3pl"])
def test_person_and_item_fit(reference, model):
    case = Case(reference, "sat12")
    items, expected = case.items(model), case.expected(f"person_fit_{model}")
    fits = {
        m: person_fit(case.x, items, score(case.x, items, m).theta) for m in ("ml", "wle", "map")
    }
    for method, fit in fits.items():
        given = ~np.isnan(expected[f"lz_star_{method}"])
        assert_allclose(fit.lz_star[given], expected[f"lz_star_{method}"][given], atol=2e-4, rtol=0)
    assert_allclose(fits["wle"].lz, expected["lz_wle"], atol=2e-4, rtol=0)
    assert_allclose(fits["wle"].infit, expected["infit_wle"], atol=1e-4, rtol=0)
    assert_allclose(fits["wle"].outfit, expected["outfit_wle"], atol=1e-4, rtol=0)
    by_item, expected = mean_squares(fits["wle"].item_sums), case.expected(f"item_fit_{model}")
    assert_allclose(by_item.infit, expected["infit"], atol=1e-4, rtol=0)
    assert_allclose(by_item.outfit, expected["outfit"], atol=1e-4, rtol=0)
