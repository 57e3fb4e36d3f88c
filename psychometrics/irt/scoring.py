"""The personal SEMs of Lohman & Al-Mahrazi, at thetas that `theta.py` estimates."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints, over_items
from ..residuals import PersonalErrors, residual_variance
from .at_theta import AtTheta, evaluate_at_theta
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
    """Estimate each examinee's theta, with its standard error and the personal SEMs.

    `x` is persons x items scores (NaN = missing), `theta` names the estimator, and `subtests` has a
    label for each item. This is the entry for plain arrays: a run calls its two halves,
    `estimate_theta` and `compute_sems_at`, in separate tasks.

    EAP and MAP use `prior`: by default the calibration's cohort, or N(0, 1) with bare items. No
    examinee's result depends on who else is scored, down to the last digit.
    """
    items = fit.items if isinstance(fit, Calibration) else fit
    prior = prior or (fit.population if isinstance(fit, Calibration) else Population())
    responses = Responses.of(x)
    if patterns := responses.patterns(items.categories):
        distinct, index = patterns
        by_pattern = vars(score(distinct, items, theta, subtests, prior=prior))
        return Scores(**{name: values.take(index, axis=-1) for name, values in by_pattern.items()})
    estimates = estimate_theta(responses, items, theta, prior)
    return compute_sems_at(responses, items, subtest_numbers(subtests, len(items)), *estimates)


def subtest_numbers(labels: ArrayLike | None, items: int) -> Ints:
    """Number each item's subtest from 0, in the order of the sorted labels; all 0 if None."""
    if labels is None:
        return np.zeros(items, dtype=np.intp)
    if np.shape(labels) != (items,):
        raise ValueError(f"subtests needs one label for each of the {items} items")
    return np.unique(np.asarray(labels), return_inverse=True)[1]


def subtest_members(subtests: Ints) -> Floats:
    """An items x subtests indicator."""
    return np.eye(int(subtests.max()) + 1)[subtests]


def compute_sems_at(
    responses: Responses, items: Items, subtests: Ints, theta: Floats, se: Floats, side: Floats
) -> Scores:
    """Compute the model and personal SEMs (Eqs. 2, 4 and 6) at thetas already estimated.

    `subtests` comes from `subtest_numbers`, and `theta`, `se` and `side` from `estimate_theta`.
    """
    members, top = subtest_members(subtests), items.categories - 1
    points = np.arange(len(items.offsets) + 1.0)[:, None, None]
    # On an item with a falling curve, the lowest score points to the highest theta.
    oriented = np.where(items.slope[:, None] < 0, top[:, None] - points, points)
    counted = np.dstack([oriented, points * members])

    def sums(chunk: AtTheta) -> list[Floats]:
        p = items.probabilities(chunk.points)
        signed, *observed = chunk.counted(counted)
        possible = chunk.counted(top[:, None] * members)
        expected, raw = chunk.by_part(mean_score(p), members), np.sum(observed, axis=0)
        between = residual_variance(observed - expected, over_items)
        taken, most = possible > 0, possible.sum(axis=0)
        unbounded, at_end = ((total == most) * 1.0 - (total == 0) for total in (signed, raw))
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

    results = evaluate_at_theta(responses, items, theta, sums, 6 + 2 * members.shape[1])
    sem_irt, psem_item, psem_subtest = np.sqrt(np.maximum(results[1:4], 0))
    subtest_scores, subtest_true_scores = np.split(results[6:], 2)
    return Scores(
        theta=theta,
        se_theta=se,
        extreme=np.where(side != 0, side, np.nan_to_num(results[0])).astype(np.int8),
        sem_irt=sem_irt,
        psem_item=psem_item,
        psem_subtest=psem_subtest,
        raw_score=results[4],
        true_score=results[5],
        subtest_scores=subtest_scores,
        subtest_true_scores=subtest_true_scores,
    )
