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
    blocks = responses.blocks(items.categories)
    estimates = estimate_theta(responses, blocks, items, theta, prior)
    return errors_at(blocks, items, subtest_numbers(subtests, len(items)), *estimates)


def subtest_numbers(labels: ArrayLike | None, items: int) -> Ints:
    if labels is None:
        return np.zeros(items, dtype=np.intp)
    if np.shape(labels) != (items,):
        raise ValueError(f"subtests needs one label for each of the {items} items")
    return np.unique(np.asarray(labels), return_inverse=True)[1]


def subtest_total(subtests: Ints) -> Total:
    """Adds items x persons values into subtests x persons."""
    members = [np.flatnonzero(subtests == subtest) for subtest in np.unique(subtests)]
    runs = [slice(m[0], m[-1] + 1) if m[-1] - m[0] == len(m) - 1 else m for m in members]
    return lambda values: np.stack([over_items(values[run]) for run in runs])


def errors_at(
    blocks: list[Block], items: Items, subtests: Ints, theta: Floats, se: Floats, side: Floats
) -> Scores:
    """The model's and the personal SEMs at thetas that are already estimated."""

    def prepare(block: Block) -> Callable[[Ints | slice], list[Floats | Ints]]:
        own, by_subtest = items.take(block.items), subtest_total(subtests[block.items])
        top, all_parts = own.categories - 1, len(np.unique(subtests[block.items]))

        def sums(rows: Ints | slice) -> list[Floats | Ints]:
            scores = np.ascontiguousarray(block.codes[rows].T)
            mean, variance = own.mean_and_variance(theta[block.rows[rows]])
            possible, parts = np.full(1, top.sum()), np.full(1, all_parts)
            if len(block.gaps):
                answered = scores >= 0
                scores, mean, variance = scores * answered, mean * answered, variance * answered
                possible, parts = top @ answered, (by_subtest(answered * 1.0) > 0).sum(axis=0)
            raw, residuals = scores.sum(axis=0, dtype=np.int32), scores - mean
            between = residual_variance(residuals, over_items, by_subtest)
            return [
                raw,
                (raw == possible) * 1 - (raw == 0),
                over_items(mean),
                over_items(variance),
                residual_variance(residuals, over_items),
                np.where(parts > 1, between, np.nan),
            ]

        return sums

    raw, at_end, true_score, *variances = per_person(blocks, len(theta), prepare, 6)
    extreme = np.where(side != 0, side, np.nan_to_num(at_end)).astype(np.int8)
    sem_irt, psem_item, psem_subtest = map(np.sqrt, variances)
    return Scores(theta, se, extreme, sem_irt, psem_item, psem_subtest, raw, true_score)
