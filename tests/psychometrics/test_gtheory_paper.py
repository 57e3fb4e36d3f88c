"""G and D studies of scores with the mean squares that Huebner & Skar print."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scoreband.psychometrics.gtheory import (
    cheapest_design,
    conditional_sems,
    d_study,
    g_study,
    person_study,
)


def grid(**sizes):
    return {f: i.ravel() for f, i in zip(sizes, np.indices(sizes.values()), strict=True)}


def with_mean_squares(shape, mean_squares):
    """A crossed table whose effects, named by their axes, have exactly these mean squares."""
    table = np.zeros(shape)
    for axes, mean_square in mean_squares.items():
        part = np.random.default_rng(0).normal(size=shape)
        for axis in range(len(shape)):
            mean = part.mean(axis, keepdims=True)
            part = part - mean if axis in axes else mean + 0 * part
        table += part * np.sqrt(mean_square * np.prod(np.take(shape, axes) - 1) / np.sum(part**2))
    return table


@pytest.fixture(scope="module")
def paper():
    """Simulated scores with the mean squares of Table 6."""
    printed = {(0,): 318.9, (1,): 171.6, (2,): 53.6, (0, 1): 27, (0, 2): 5.7, (1, 2): 13}
    table = with_mean_squares((25, 2, 8), printed | {(0, 1, 2): 4.8})
    return table.ravel() + 16.76, grid(person=25, genre=2, rater=8)


@pytest.mark.parametrize("method", ["anova", "reml"])
def test_table_6(paper, method):
    study = g_study(*paper, "person x genre x rater", method=method)
    assert study.df.tolist() == [24, 1, 7, 24, 168, 7, 168]
    assert_allclose(study.mean_square, [318.9, 171.6, 53.6, 27, 5.7, 13, 4.8])
    assert_allclose(study.variance, [18.1875, 0.682, 0.794, 2.775, 0.45, 0.328, 4.8], rtol=1e-5)
    assert_allclose(study.percent, [64.9, 2.4, 2.8, 9.9, 1.6, 1.2, 17.1], atol=0.07)
    se_person = np.sqrt(2 * (318.9**2 / 24 + 27**2 / 24 + 5.7**2 / 168 + 4.8**2 / 168)) / 16
    assert study.se[[0, -1]] == pytest.approx([se_person, 4.8 * np.sqrt(2 / 168)], rel=1e-4)


def test_the_papers_sd_is_that_of_one_raters_mean_for_one_text(paper):
    assert np.std(paper[0] / 6, ddof=1) == pytest.approx(0.86, abs=0.005)


def test_table_7(paper):
    """Tolerances allow for the rounding of Table 6."""
    result = d_study(g_study(*paper), {"genre": [1, 2], "rater": [2, 4, 8]})
    assert result.sizes["rater"].tolist() == [2, 4, 8, 2, 4, 8]
    assert_allclose(
        result.absolute_error_variance, [6.65, 5.06, 4.26, 3.64, 2.68, 2.21], atol=0.012
    )
    assert_allclose(result.dependability, [0.73, 0.78, 0.81, 0.83, 0.87, 0.89], atol=0.005)
    assert_array_equal(result.generalizability_as_assigned, result.generalizability)


def test_table_9_and_figure_2():
    student = (
        with_mean_squares((2, 8), {(0,): 8 * 23.98 + 4, (1,): 2 * 8.21 + 4, (0, 1): 4}) + 21.25
    )
    study = person_study([*student.ravel(), *range(16)], grid(person=2, genre=2, rater=8))
    assert study.effects == ("genre", "rater", "residual")
    assert study.variance[0] == pytest.approx([23.98, 8.21, 4])
    assert study.mean_score[0] == pytest.approx(21.25)
    assert conditional_sems(study).absolute[0] == pytest.approx(3.64, abs=0.005)
    one_rater = conditional_sems(study, {"rater": 1}).absolute[0]
    assert one_rater == pytest.approx(np.sqrt(23.98 / 2 + 8.21 + 4 / 2))


def test_a_d_study_can_nest_what_was_crossed(paper):
    result = d_study(g_study(*paper), {"rater": 2}, design="(rater:person) x genre")
    relative = 2.775 / 2 + (0.794 + 0.45) / 2 + (0.328 + 4.8) / 4
    assert result.relative_error_variance == pytest.approx([relative])
    assert result.absolute_error_variance == pytest.approx([relative + 0.682 / 2])


def test_a_fixed_facet_is_the_study_of_means_over_it(paper):
    scores, facets = paper
    fixed = g_study(scores, facets, fixed=["genre"])
    means = g_study(scores.reshape(25, 2, 8).mean(axis=1).ravel(), grid(person=25, rater=8))
    one, other = d_study(fixed, {"rater": [1, 3]}), d_study(means, {"rater": [1, 3]})
    assert_allclose(one.generalizability, other.generalizability)
    assert_allclose(one.dependability_at(19), other.dependability_at(19))
    with pytest.raises(ValueError, match="'genre' is fixed"):
        d_study(fixed, {"genre": 3})


@pytest.mark.parametrize("target", [0.7, 0.8, 0.9])
def test_cheapest_design_is_the_cheapest(paper, target):
    def phi(genres, raters):
        return 18.1875 / (18.1875 + 3.457 / genres + 1.244 / raters + 5.128 / genres / raters)

    enough = [sizes for sizes in product(range(1, 21), repeat=2) if phi(*sizes) >= target]
    best = cheapest_design(g_study(*paper), target, {"genre": 10, "score": 1.5})
    assert best.reached
    assert best.cost == min(10 * genres + 1.5 * genres * raters for genres, raters in enough)
    assert best.coefficient == pytest.approx(phi(*best.sizes.values()))


def test_an_unreachable_target_gives_the_best_design_and_says_so(paper):
    best = cheapest_design(g_study(*paper), 0.95, limits={"genre": 2, "rater": 8})
    assert (best.reached, best.sizes) == (False, {"genre": 2, "rater": 8})


@pytest.mark.parametrize("sizes", [{"rater": 0}, {"rater": []}, {"rater": np.nan}, {"person": 9}])
def test_impossible_sizes_are_refused(paper, sizes):
    with pytest.raises(ValueError, match=next(iter(sizes))):
        d_study(g_study(*paper), sizes)
