"""Key check, raw-score tables, S-X2, DIF and linking against R's mirt, equateIRT and plink."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scoreband.psychometrics.classical import item_statistics, item_sums
from scoreband.psychometrics.dif import dif, dif_sums
from scoreband.psychometrics.irt.item_fit import item_fit, item_fit_sums
from scoreband.psychometrics.irt.items import Items, Population
from scoreband.psychometrics.irt.linking import LinkWeights, link
from scoreband.psychometrics.irt.responses import Responses
from scoreband.psychometrics.irt.sum_scores import raw_score_probabilities, raw_score_table
from scoreband.psychometrics.keys import (
    likely_miskeys,
    likely_reversed,
    option_statistics,
    option_sums,
)


def table(reference, name):
    return pl.read_csv(reference / f"{name}.csv", infer_schema_length=None)


def items_of(frame):
    return Items.from_abc(*(frame[name].to_numpy() for name in "abc"))


def answers(reference, case):
    return table(reference, f"{case}/responses").drop("person_id").to_numpy()


@pytest.fixture
def sat12(reference):
    options, key = answers(reference, "sat12"), table(reference, "sat12/items")["key"].to_numpy()
    return options, key, Responses.of(options == key)


def test_option_statistics_match_r(reference, sat12):
    options, _, scored = sat12
    expected = table(reference, "sat12/expected_options")
    cells = expected["item_id"].str.slice(4).cast(int).to_numpy() - 1, expected["option"].to_numpy()
    found = option_statistics(option_sums(options, scored, 9))
    assert_array_equal(found.n[cells], expected["n"])
    assert_allclose(found.r_option_rest[cells], expected["r_option_rest"], atol=1e-5)


def test_sat12_item_32_alone_is_miskeyed(sat12):
    options, key, scored = sat12
    chosen = np.where(options == 8, -1, options)
    found = likely_miskeys(option_statistics(option_sums(chosen, scored, 6)), np.eye(6)[key])
    assert np.flatnonzero(found.likely).tolist() == [31]
    assert found.option[31] == 3
    fixed = np.append(key[:31], 3)
    sums = option_sums(chosen, Responses.of(options == fixed), 6)
    assert not likely_miskeys(option_statistics(sums), np.eye(6)[fixed]).likely.any()


@pytest.mark.parametrize("country", ["AUS", "JPN"])
def test_a_flat_item_is_not_taken_for_a_reversed_one(reference, country):
    own = table(reference, "fims/persons")["country"].to_numpy() == country
    x = answers(reference, "fims")[own].copy()
    assert not likely_reversed(item_statistics(item_sums(Responses.of(x)))).any()
    x[:, 1] = 1 - x[:, 1]
    found = likely_reversed(item_statistics(item_sums(Responses.of(x))))
    assert np.flatnonzero(found).tolist() == [1]


@pytest.mark.parametrize("model", ["2pl", "3pl"])
def test_sum_score_eap_matches_mirt(reference, model):
    """mirt's grid stops at -6, which cuts the lowest scores' posteriors short by up to 3e-5."""
    items = items_of(table(reference, f"sat12/expected_items_{model}"))
    expected = table(reference, f"sat12/expected_sum_score_eap_{model}")
    found = raw_score_table(items, "eap")

    def moments(nodes):
        joint = raw_score_probabilities(items, nodes) * np.exp(-(nodes**2) / 2)
        mean, square = (joint @ nodes**power / joint.sum(axis=1) for power in (1, 2))
        return mean, np.sqrt(square - mean**2)

    mirt = expected.select("theta", "se").to_numpy().T
    assert_allclose(moments(np.linspace(-6, 6, 61)), mirt, atol=1e-5, rtol=0)
    assert_allclose((found.theta, found.se), moments(np.linspace(-12, 12, 999)), atol=1e-5, rtol=0)


@pytest.mark.parametrize(("model", "estimated"), [("2pl", 2), ("3pl", 3)])
@pytest.mark.parametrize(("minimum", "suffix"), [(0, "_uncollapsed"), (1, "")])
def test_s_x2_matches_mirt(reference, sat12, model, estimated, minimum, suffix):
    items = items_of(table(reference, f"sat12/expected_items_{model}"))
    expected = table(reference, f"sat12/expected_item_fit_{model}")
    sums = item_fit_sums(sat12[2], items.categories)
    found = item_fit(sums, items, Population(), estimated, minimum)
    assert_array_equal(found.df, expected[f"df{suffix}"])
    assert_allclose(found.s_x2, expected[f"s_x2{suffix}"], atol=1e-4, rtol=0)
    if minimum:
        assert_allclose(found.p, expected["p"], atol=1e-4)


@pytest.mark.parametrize(("column", "first"), [("country", "AUS"), ("sex", "M")])
def test_mantel_haenszel_matches_r(reference, column, first):
    focal = table(reference, "fims/persons")[column].to_numpy() != first
    categories, expected = np.full(14, 2), table(reference, f"fims/expected_mh_{column}")
    found = dif(dif_sums(Responses.of(answers(reference, "fims")), focal, categories), categories)
    for name in ("odds_ratio", "delta", "se_delta", "chi2", "p"):
        assert_allclose(getattr(found, name), expected[name], atol=1e-5, rtol=0)
    assert found.ets_class.tolist() == expected["ets_class"].to_list()


def test_links_match_equateirt_and_plink(reference):
    anchors = table(reference, "fims/anchors")
    japan = table(reference, "fims/expected_items_2pl_jpn")
    japan = anchors.select("item_id").join(japan, on="item_id", maintain_order="left")
    weights = {"uniform_40": LinkWeights.uniform(), "gauss_hermite_30": LinkWeights.normal()}
    rows = table(reference, "fims/expected_linking").rows()
    assert len(rows) == 8
    for method, at, symmetric, slope, intercept, _ in rows:
        found = link(
            items_of(japan), items_of(anchors), method, weights=weights.get(at), symmetric=symmetric
        )
        assert (found.slope, found.intercept) == pytest.approx((slope, intercept), abs=1e-4)
