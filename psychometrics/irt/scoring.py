"""Each examinee's theta, with the personal SEMs of Lohman & Al-Mahrazi."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints, over_items
from ..residuals import PersonalErrors, residual_variance
from .at_theta import AtTheta, at_own_theta
from .calibration import Calibration
from .curves import central_moment, deviations, mean_score
from .items import Items, Population
from .responses import Responses
from .theta import Method, estimate_theta


@dataclass(frozen=True)
class Scores(PersonalErrors):
    """One value per examinee, over the items that they answered; NaN if there were none."""

    raw_score: Floats
    true_score: Floats  # the raw score expected at theta
    subtest_scores: Floats  # subtests x persons, in the order of the sorted labels
    subtest_true_scores: Floats


def score(
    x: ArrayLike | Responses,
    fit: Calibration | Items,
    theta: Method = "wle",
    subtests: ArrayLike | None = None,
    *,
    prior: Population | None = None,
) -> Scores:
    """Score persons x items responses (NaN = missing). `subtests` has a label for each item.

    EAP and MAP use `prior`: by default the calibration's cohort, or N(0, 1) with bare items.
    No examinee's result depends on who else is scored, down to the last digit.
    """
    items = fit.items if isinstance(fit, Calibration) else fit
    prior = prior or (fit.population if isinstance(fit, Calibration) else Population())
    responses = Responses.of(x)
    if few := responses.patterns(items.categories):
        each = score(few[0], items, theta, subtests, prior=prior)
        return Scores(**{name: values.take(few[1], axis=-1) for name, values in vars(each).items()})
    estimates = estimate_theta(responses, items, theta, prior)
    return errors_at(responses, items, subtest_numbers(subtests, len(items)), *estimates)


def subtest_numbers(labels: ArrayLike | None, items: int) -> Ints:
    if labels is None:
        return np.zeros(items, dtype=np.intp)
    if np.shape(labels) != (items,):
        raise ValueError(f"subtests needs one label for each of the {items} items")
    return np.unique(np.asarray(labels), return_inverse=True)[1]


def subtest_members(subtests: Ints) -> Floats:
    """An items x subtests indicator."""
    return np.eye(int(subtests.max()) + 1)[subtests]


def errors_at(
    responses: Responses, items: Items, subtests: Ints, theta: Floats, se: Floats, side: Floats
) -> Scores:
    """The model's and the personal SEMs at thetas that are already estimated."""
    members, top = subtest_members(subtests), items.categories - 1
    points = np.arange(len(items.offsets) + 1.0)[:, None, None]
    # On an item with a falling curve, the lowest score is the best news.
    good_news = np.where(items.slope[:, None] < 0, top[:, None] - points, points)
    counted = np.dstack([good_news, points * members])

    def sums(chunk: AtTheta) -> list[Floats]:
        p = items.probabilities(chunk.points)
        signed, *observed = chunk.counted(counted)
        possible = chunk.counted(top[:, None] * members)
        expected, raw = chunk.by_part(mean_score(p), members), np.sum(observed, axis=0)
        between = residual_variance(observed - expected, over_items)
        taken, most = possible > 0, possible.sum(axis=0)
        unbounded, at_end = ((own == most) * 1.0 - (own == 0) for own in (signed, raw))
        return [
            np.where(unbounded, unbounded, at_end),
            chunk.by_person(central_moment(p, 2)),
            residual_variance(deviations(p), chunk.by_person),
            np.where(taken.sum(axis=0) > 1, between, np.nan),
            raw,
            over_items(expected),
            *np.where(taken, observed, np.nan),
            *np.where(taken, expected, np.nan),
        ]

    results = at_own_theta(responses, items, theta, sums, 6 + 2 * members.shape[1])
    extreme = np.where(side != 0, side, np.nan_to_num(results[0])).astype(np.int8)
    sems = np.sqrt(np.maximum(results[1:4], 0))
    return Scores(theta, se, extreme, *sems, *results[4:6], *np.split(results[6:], 2))
