"""Simulated examinees who are rated as a real study's were."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints
from ..facets.ratings import category_probabilities
from ..long import combine
from ..mixture import Rated
from .coverage import FITS

SMALLEST_SD = 0.5  # logits, for a cohort too small or too even to show a spread


def draw_ratings(logit: Floats, thresholds: ArrayLike, random: np.random.Generator) -> Ints:
    """Draw a category from 0 for each logit: the examinee's measure less the other facets'."""
    offsets = np.append(0, np.cumsum(thresholds))[:, None]
    chance, drawn = random.random(len(logit)), np.empty(len(logit), dtype=np.intp)
    for part, p in category_probabilities(logit, np.zeros(len(logit), np.intp), offsets):
        drawn[part] = (p.cumsum(axis=0)[:-1] < chance[part]).sum(axis=0)
    return drawn


@dataclass(frozen=True)
class Unevenness:
    """How simulated ratings depart from the many-facet model. SDs are in logits."""

    task_sd: float = 0.0
    rater_sd: float = 0.0  # of one rater's view of one performance
    erratic: float = 0.0  # share of examinees, one of whose raters marks them at random


@dataclass(frozen=True)
class RatedCohort:
    """Simulated ratings, and the truth about their examinees."""

    copied: Ints  # for each rating, the real one whose conditions it has
    person: Ints
    step: Ints
    location: Floats  # this and the rest by examinee; true, and as in `Rated`
    standing: Floats  # in SDs from the mean
    kind: np.ndarray


def _effects(keys: list[Ints], sd: float, random: np.random.Generator) -> Floats:
    group = combine(keys)
    return random.normal(0, sd, group.max() + 1)[group]


def simulate_rated(
    real: Rated, examinees: int, unevenness: Unevenness, random: np.random.Generator
) -> RatedCohort:
    """Simulate examinees who each meet the raters and tasks of a randomly chosen real one.

    Measures are normal, with the real cohort's mean and its SD less error.
    """
    order = np.argsort(real.person, kind="stable")
    people, starts, sizes = np.unique(real.person[order], return_index=True, return_counts=True)
    originals = random.integers(len(people), size=examinees)
    person = np.repeat(np.arange(examinees), sizes[originals])
    first = np.cumsum(sizes[originals]) - sizes[originals]
    copied = order[(starts[originals] - first)[person] + np.arange(len(person))]
    copies = real.take(copied)

    measured, standing = real.location[people], random.normal(size=examinees)
    sd = np.sqrt(max(measured.var() - np.mean(real.se[people] ** 2), SMALLEST_SD**2))
    location = measured.mean() + sd * standing
    shift = location[person] - real.location[copies.person]
    shift += _effects([person, copies.task], unevenness.task_sd, random)
    shift += _effects([person, copies.task, copies.rater], unevenness.rater_sd, random)
    p = copies.probabilities(shift[:, None])[..., 0]

    erratic = random.random(examinees) < unevenness.erratic
    culprit = copies.rater[first + random.integers(sizes[originals])]
    at_random = erratic[person] & (copies.rater == culprit[person])
    p[:, at_random] = np.isfinite(copies.offsets)[:, copies.scale[at_random]]
    below = p.cumsum(axis=0)
    step = (below[:-1] < random.random(len(person)) * below[-1]).sum(axis=0)
    usual = "raters differ" if unevenness.rater_sd else FITS
    usual = "uneven across tasks" if unevenness.task_sd else usual
    kind = np.where(erratic, "erratic rater", usual)
    return RatedCohort(
        copied=copied, person=person, step=step, location=location, standing=standing, kind=kind
    )


CONDITIONS = 400  # ratings whose conditions stand for all the study's


def universe_scores(
    real: Rated, points: Floats, location: Floats, unevenness: Unevenness
) -> Floats:
    """The mean rating expected at each location, over the study's conditions and all effects.

    `points` is categories x scales. This is the true score of the classical and G-theory bands.
    """
    at_zero = replace(real, logit=real.logit - real.location[real.person])
    order = np.lexsort((at_zero.logit, at_zero.scale))
    sample = at_zero.take(order[(2 * np.arange(CONDITIONS) + 1) * len(order) // (2 * CONDITIONS)])
    grid = np.linspace(-15, 15, 301) - np.median(at_zero.logit)
    curve = (sample.probabilities(grid) * points[:, sample.scale, None]).sum(axis=0).mean(axis=0)
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    spread = np.hypot(unevenness.task_sd, unevenness.rater_sd) * nodes
    averaged = np.interp(grid[:, None] + spread, grid, curve) @ (weights / weights.sum())
    return np.where(np.isinf(location), location, np.interp(location, grid, averaged))
