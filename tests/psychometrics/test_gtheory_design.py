"""Design formulas, and data that do or do not fit them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scoreband.psychometrics.gtheory import d_study, g_study, parse_design, sum_over


def crossed(**sizes):
    facets = {f: i.ravel() for f, i in zip(sizes, np.indices(sizes.values()), strict=True)}
    return np.random.default_rng(0).normal(size=len(facets["person"])) + facets["person"], facets


@pytest.mark.parametrize(
    ("formula", "effects"),
    [
        ("person x task", "person, task"),
        ("person*rater:task", "person, task, rater:task, person x task"),
        ("(rater:person) x task", "person, task, rater:person, person x task"),
        ("rater:(person x task)", "person, task, person x task"),
        ("(item x rater):person", "person, item:person, rater:person"),
        ("a:b:c:person", "person, c:person, b:c:person"),
        ("person x (a:b:c)", "person, c, b:c, a:b:c, person x c, (person x b):c"),
        ('person X rating  scale:"x"', 'person, "x", rating scale:"x", person x "x"'),
    ],
)
def test_effects(formula, effects):
    assert list(parse_design(formula).effects) == [*effects.split(", "), "residual"]


@pytest.mark.parametrize(
    "formula",
    ["", "person", "a x b", "person x", "(person x a", "person x a)", "person x a:a", "(" * 9999],
    ids=lambda formula: formula[:20],
)
def test_malformed_formulas_are_refused(formula):
    with pytest.raises(ValueError, match="design"):
        parse_design(formula)


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*'():*" ', " x ", "a", "b", "person"]) | st.text(max_size=2)))
def test_any_text_gives_a_design_or_a_value_error(pieces):
    for formula in "".join(pieces), "person x " + "".join(pieces):
        try:
            design = parse_design(formula)
        except ValueError:
            continue
        assert list(design.effects)[-1] == "residual"
        assert parse_design(str(design)).nested_in == design.nested_in


@given(st.permutations(["person", *"abcde"]), st.data())
def test_any_well_formed_design_is_written_back_as_itself(names, data):
    def formula(names):
        if len(names) == 1:
            return names[0]
        cut, sign = data.draw(st.integers(1, len(names) - 1)), data.draw(st.sampled_from("x:"))
        return f"({formula(names[:cut])} {sign} {formula(names[cut:])})"

    design = parse_design(formula(names))
    assert parse_design(str(design)).nested_in == design.nested_in


@pytest.mark.parametrize(
    ("nests", "right"),
    [
        (["task"], "person x (rater:task)"),
        (["person"], "(rater:person) x task"),
        (["person", "task"], "rater:(person x task)"),
    ],
)
def test_nested_raters_get_a_message_with_the_right_design(nests, right):
    scores, numbered = crossed(person=5, task=3, rater=2)
    named = numbered | {"rater": numbered["rater"] + sum(numbered[f] * 10 ** len(f) for f in nests)}
    with pytest.raises(ValueError, match=f"rater is nested in {' and '.join(nests)}") as error:
        g_study(scores, named)
    assert repr(right) in str(error.value)
    unique, reused = g_study(scores, named, right), g_study(scores, numbered, right)
    assert_allclose(unique.variance, reused.variance)
    assert (unique.relabelled, reused.relabelled) == ((), ("rater",))


def test_a_facet_with_one_level_is_refused_unless_fixed():
    scores, facets = crossed(person=6, task=1, rater=3)
    with pytest.raises(ValueError, match="'task' has only one level"):
        g_study(scores, facets)
    without = g_study(scores, facets, "person x rater")
    assert g_study(scores, facets, fixed=["task"]).components == without.components


def test_one_rater_per_script_confounds_effects_and_limits_the_projections():
    scores, facets = crossed(person=40, task=3)
    facets["rater"] = np.random.default_rng(1).random((40, 6)).argsort()[:, :3].ravel()
    study = g_study(scores, facets)
    assert study.confounded == {"person x task": "residual", "person x rater": "residual"}
    assert study.sizes == {"task": 3, "rater": 1}
    error = d_study(study, {"task": [3, 6]}).absolute_error_variance
    assert error == pytest.approx(d_study(study).absolute_error_variance / [1, 2])
    with pytest.raises(ValueError, match="cannot separate 'person x task' from 'residual'"):
        d_study(study, {"rater": 2})


SCORES, FACETS = crossed(person=4, task=2, rater=3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"design": "person x task"}, "repeated.*person 0, task 0. They differ in rater"),
        ({"facets": FACETS | {"rater": FACETS["rater"] % 2}}, "repeated.*Remove the repeats"),
        ({"facets": FACETS | {"day": FACETS["task"]}}, "task goes with one day"),
        ({"design": "person x tsak"}, "'tsak' is not a facet"),
        ({"design": "(person:task) x rater"}, "persons appear with more than one"),
        ({"fixed": ["task", "rater"]}, "every facet fixed"),
        ({"fixed": ["person"]}, "cannot be fixed"),
        ({"method": "ml"}, "method must be"),
        ({"scores": SCORES[1:]}, "24 labels for 23 scores"),
        ({"scores": SCORES * np.inf}, "infinite"),
        ({"scores": SCORES * np.nan}, "no scores"),
        ({"scores": SCORES * 0 + 3}, "Every score is 3"),
        ({"facets": FACETS | {"task": [None, *FACETS["task"][1:]]}}, "label of 'task' is missing"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        g_study(**{"scores": SCORES, "facets": FACETS} | change)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([-128, 0, 5, 127], np.int8),
        np.array([0, 1, 2, 3], np.uint64) + 2**63,
        np.array([-(2**62), 0, 1, 2**62]),
        np.array(["1", "01", "a b", "é"], object),
    ],
)
def test_any_labels_serve(labels):
    relabelled = g_study(SCORES, FACETS | {"person": labels[FACETS["person"]]})
    assert_allclose(relabelled.variance, g_study(SCORES, FACETS).variance)


def test_a_sum_that_lacks_a_rating_is_missing_not_low():
    facets = {"person": list("aaabb"), "task": list("sstst"), "criterion": list("jkljl")}
    sums = sum_over([1, 2, 3, 4, 5], facets, ["criterion"], within=["task"])
    assert_array_equal(sums.scores, [3, 3, np.nan, 5])
    assert sums.facets["person"].tolist() == list("aabb")
    assert sums.n_incomplete == 1
