"""The calibrated band of ratings, against direct integration and simulated truth."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from scoreband.psychometrics import fit_facets
from scoreband.psychometrics.facets import personal_errors
from scoreband.psychometrics.mixture import (
    PATTERNS,
    Rated,
    RatingMixture,
    calibrated_rating_band,
    estimate_rating_mixture,
)
from scoreband.psychometrics.simulation.ratings import draw_ratings

THRESHOLDS = np.array([-2.0, -0.6, 0.7, 1.9])
EFFECTS = {"task": [0.2, -0.2], "rater": [0.3, 0.0, -0.3], "criterion": [0.4, 0.1, -0.2, -0.3]}
ANCHORED = {
    "anchors": {facet: dict(enumerate(own)) for facet, own in EFFECTS.items()},
    "thresholds": dict(enumerate([0, *THRESHOLDS])),
}


def simulated(n):
    """Task SD 0.5 and rater SD 0.4; rater 1 marks one in ten of the first task at random."""
    random = np.random.default_rng(n)
    facets = dict(zip(["person", *EFFECTS], np.indices((n, 2, 3, 4)).reshape(4, -1), strict=True))
    person, task, rater, _ = facets.values()
    theta = random.normal(0, 1.2, n)
    logit = theta[person] - sum(np.array(EFFECTS[f])[facets[f]] for f in EFFECTS)
    logit += random.normal(0, 0.5, (n, 2))[person, task]
    logit += random.normal(0, 0.4, (n, 2, 3))[person, task, rater]
    erratic = (person % 10 == 0) & (task == 0) & (rater == 1)
    drawn = draw_ratings(logit, THRESHOLDS, random)
    return np.where(erratic, random.integers(5, size=len(drawn)), drawn), facets, theta


def band_of(scores, facets, mixture, cuts=(), **options):
    fit = fit_facets(scores, facets, **ANCHORED | options)
    rated, people = Rated.of(fit, ["task"], "rater"), personal_errors(fit)
    return people, calibrated_rating_band(rated, people, mixture, cuts=cuts)


def by_direct_integration(scores, mixture):
    """One examinee's tasks x raters x criteria. Gives the limits and each judgement's doubt."""
    t = np.linspace(-11, 11, 551)
    shift = np.add.outer(np.add.outer(EFFECTS["task"], EFFECTS["rater"]), EFFECTS["criterion"])
    steps = np.arange(5)
    p = softmax((t - shift[..., None])[..., None] * steps - np.cumsum([0, *THRESHOLDS]), axis=-1)
    prior = np.sqrt((p @ steps**2 - (p @ steps) ** 2).sum(axis=(0, 1, 2)))
    judged = np.take_along_axis(p, scores[..., None, None], axis=-1)[..., 0].prod(axis=2)

    def spread(sd):
        return softmax(-0.5 * np.minimum(((t[:, None] - t) / sd) ** 2, 200), axis=0)

    across = (1 - mixture.uneven) * spread(mixture.task_sd)
    across += mixture.uneven * spread(mixture.uneven_sd)

    def joint(cells):
        return prior * (cells.prod(axis=1) @ across).prod(axis=0)

    noise = mixture.erratic_rater * 0.2**4
    cells = (1 - mixture.erratic_rater) * judged @ spread(mixture.rater_sd) + noise
    posterior, doubts = joint(cells), np.zeros((2, 3))
    for cell in np.ndindex(2, 3):
        forced = cells.copy()
        forced[cell] = noise
        doubts[cell] = joint(forced).sum() / posterior.sum()
    below = (posterior.cumsum() - posterior / 2) / posterior.sum()
    return np.interp([0.025, 0.975], below, t), doubts


def test_limits_and_patterns_match_direct_integration():
    scores, facets, _ = simulated(6)
    table, mixture = scores.reshape(6, 2, 3, 4), RatingMixture(0.5, 0.4, 3.0, 0.02, 0.03)
    table[1], table[1, 1, 2] = 3, [0, 4, 0, 1]
    _, band = band_of(scores, facets, mixture)
    for person, own in enumerate(table):
        limits, doubts = by_direct_integration(own, mixture)
        assert (band.lower[person], band.upper[person]) == pytest.approx(limits, abs=0.02)
        if person == 1:
            assert (PATTERNS[band.pattern[1]], band.part[1]) == ("erratic_rater", 2)
            assert band.probability[1] == pytest.approx(doubts[1, 2], abs=0.01)


def test_an_uneven_cohort_is_covered_and_its_mixture_recovered():
    scores, facets, theta = simulated(1200)
    rated = Rated.of(fit_facets(scores, facets, **ANCHORED), ["task"], "rater")
    found = estimate_rating_mixture(rated).mixture
    assert (found.task_sd, found.rater_sd) == pytest.approx((0.5, 0.4), abs=0.06)
    assert found.erratic_rater == pytest.approx(0.1 / 6, abs=0.008)
    _, band = band_of(scores, facets, found)
    assert 0.93 <= np.mean((band.lower <= theta) & (theta <= band.upper)) <= 0.97


def test_the_band_is_the_same_alone_or_in_company_and_holds_the_score():
    scores, facets, _ = simulated(300)
    scores[facets["person"] == 1], scores[facets["person"] == 2] = 0, 4
    kept = (np.random.default_rng(0).random(len(scores)) < 0.7) | (facets["person"] > 150)
    kept &= (facets["person"] != 3) | (facets["task"] + facets["rater"] == 0)
    scores, facets = scores[kept], {name: own[kept] for name, own in facets.items()}
    fit = fit_facets(scores, facets, **ANCHORED)
    rated, people = Rated.of(fit, ["task"], "rater"), personal_errors(fit)
    band = calibrated_rating_band(rated, people, RatingMixture(), cuts=[0.0])
    for person in (0, 1, 2, 3, 10, 299):
        own = rated.take(np.flatnonzero(rated.person == person)[::-1])
        alone = calibrated_rating_band(own, people, RatingMixture(), cuts=[0.0])
        for name, values in vars(alone).items():
            np.testing.assert_array_equal(values[person], getattr(band, name)[person], name)
    assert ((band.lower <= people.theta) & (people.theta <= band.upper)).all()
    assert (band.lower[1], band.upper[2]) == (-np.inf, np.inf)


def test_a_reversed_and_stretched_scale_mirrors_the_band():
    scores, facets, _ = simulated(40)
    options = {"anchors": {}, "thresholds": {}}
    _, plain = band_of(scores, facets, RatingMixture(), [0.5], **options)
    options |= {"positive": [], "origin": 50, "units": 10}
    _, mirrored = band_of(scores, facets, RatingMixture(), [45.0], **options)
    assert mirrored.lower == pytest.approx(50 - 10 * plain.upper, abs=1e-3)
    assert mirrored.above == pytest.approx(1 - plain.above, abs=1e-4)


def test_defaults_are_stated_and_the_order_of_rows_does_not_matter():
    scores, facets, _ = simulated(80)
    rated = Rated.of(fit_facets(scores, facets, **ANCHORED), ["task"], "rater")
    few = estimate_rating_mixture(rated.take(np.flatnonzero(rated.person < 29)))
    assert (few.mixture, few.examinees) == (RatingMixture(), 0)
    assert "defaults" in few.notes[0]

    one_task = estimate_rating_mixture(rated.take(np.flatnonzero(rated.task == 0)))
    assert one_task.mixture.task_sd == pytest.approx(0.4)
    assert "two tasks" in one_task.notes[0]

    no_tasks = estimate_rating_mixture(replace(rated, task=0 * rated.task), has_tasks=False)
    assert (no_tasks.mixture.task_sd, no_tasks.mixture.uneven) == (0, 0)

    backwards = rated.take(np.arange(len(scores))[::-1])
    assert estimate_rating_mixture(backwards, sample=40) == estimate_rating_mixture(
        rated, sample=40
    )
