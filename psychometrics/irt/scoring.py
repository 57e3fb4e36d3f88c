"""Each examinee's theta, with the personal SEMs of Lohman & Al-Mahrazi."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints, Total, over_items
from ..residuals import PersonalErrors, residual_variance
from .calibration import Calibration
from .items import Items, Population
from .responses import Block, Responses, per_person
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
    blocks = responses.blocks(items.categories)
    estimates = estimate_theta(responses, blocks, items, theta, prior)
    return errors_at(blocks, items, subtest_numbers(subtests, len(items)), *estimates)


def subtest_numbers(labels: ArrayLike | None, items: int) -> Ints:
    if labels is None:
        return np.zeros(items, dtype=np.intp)
    if np.shape(labels) != (items,):
        raise ValueError(f"subtests needs one label for each of the {items} items")
    return np.unique(np.asarray(labels), return_inverse=True)[1]


def subtest_total(subtests: Ints, count: int | None = None) -> Total:
    """Adds items x persons values into subtests x persons: those present, or all `count`."""
    numbers = np.unique(subtests) if count is None else range(count)
    members = [np.flatnonzero(subtests == subtest) for subtest in numbers]
    runs = [slice(m[0], m[-1] + 1) if len(m) and np.ptp(m) < len(m) else m for m in members]
    return lambda values: np.stack([over_items(values[run]) for run in runs])


def errors_at(
    blocks: list[Block], items: Items, subtests: Ints, theta: Floats, se: Floats, side: Floats
) -> Scores:
    """The model's and the personal SEMs at thetas that are already estimated."""
    count = int(subtests.max()) + 1

    def prepare(block: Block) -> Callable[[Ints | slice], list[Floats | Ints]]:
        own, by_subtest = items.take(block.items), subtest_total(subtests[block.items], count)
        top, falling = own.categories - 1, own.slope < 0
        taken_by_all = np.isin(np.arange(count), subtests[block.items])[:, None]

        def sums(rows: Ints | slice) -> list[Floats | Ints]:
            scores = block.codes[rows].T.astype(float, order="C")
            mean, variance = own.mean_and_variance(theta[block.rows[rows]])
            possible, taken = top.sum(), taken_by_all
            if len(block.gaps):
                answered = (scores >= 0) * 1.0
                scores, mean, variance = scores * answered, mean * answered, variance * answered
                possible, taken = top @ answered, by_subtest(answered) > 0
            observed, expected = by_subtest(scores), by_subtest(mean)
            between = residual_variance(observed - expected, over_items)
            raw = over_items(observed)
            at_end = (raw == possible) * 1 - (raw == 0)
            if falling.any():  # on such an item, the lowest score is the best news
                lost = (top[falling, None] - 2 * scores[falling]) * (block.codes[rows].T >= 0)[
                    falling
                ]
                signed = raw + over_items(lost.astype(float))
                unbounded = (signed == possible) * 1 - (signed == 0)
                at_end = np.where(unbounded, unbounded, at_end)
            return [
                raw,
                at_end,
                over_items(expected),
                over_items(variance),
                residual_variance(np.subtract(scores, mean, out=scores), over_items),
                np.where(taken.sum(axis=0) > 1, between, np.nan),
                *np.where(taken, observed, np.nan),
                *np.where(taken, expected, np.nan),
            ]

        return sums

    results = per_person(blocks, len(theta), prepare, 6 + 2 * count)
    raw, at_end, true_score = results[:3]
    extreme = np.where(side != 0, side, np.nan_to_num(at_end)).astype(np.int8)
    sem_irt, psem_item, psem_subtest = np.sqrt(results[3:6])
    observed, expected = np.split(results[6:], 2)
    return Scores(
        theta, se, extreme, sem_irt, psem_item, psem_subtest, raw, true_score, observed, expected
    )
