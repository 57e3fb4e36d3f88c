"""Classical item statistics, and the classical SEMs of Lohman & Al-Mahrazi's comparison."""

from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Floats, Ints, Total, over_items, ratio, slices, threaded
from .irt.responses import Block, Responses, map_blocks, score_counts
from .irt.scoring import subtest_numbers
from .residuals import residual_variance


@dataclass(frozen=True)
class ClassicalSems:
    """One SEM per examinee by each classical method, in raw-score points.

    Equation numbers are Lohman & Al-Mahrazi's, and so are the (biased) variance estimators.
    """

    sem_jarjoura: Floats  # Eq. 8
    sem_lord: Floats
    sem_lord_adjusted: Floats  # Eq. 9; NaN where that variance is negative
    sem_thorndike: Floats  # Eq. 11; this and the next two need two subtests
    sem_mod_thorndike: Floats  # Eq. 12
    sem_rel_mod_thorndike: Floats  # Eq. 13


def classical_sems(
    x: ArrayLike | Responses,
    subtests: ArrayLike | None = None,
    *,
    item_means: ArrayLike | None = None,
    max_scores: ArrayLike = 1,
) -> ClassicalSems:
    """Compute each examinee's classical SEMs, over the items that they answered.

    `x` is persons x items scores (NaN = missing). `subtests`, `item_means` and `max_scores` have
    one value per item; the means default to those of `x`. A polytomous item weighs as much as its
    points.
    """
    responses = Responses.of(x)
    points = np.broadcast_to(max_scores, responses.codes.shape[1]).astype(np.intp)
    parts = subtest_numbers(subtests, len(points))
    means = item_statistics(item_sums(responses)).mean if item_means is None else item_means
    means = np.asarray(means, dtype=float)

    def prepare(block: Block) -> Callable[[Ints | slice], list[Floats]]:
        by_subtest = _subtest_total(parts[block.items])

        def variances(rows: Ints | slice) -> list[Floats]:
            scores = np.ascontiguousarray(block.codes[rows].T)
            answered = np.where(scores >= 0 if len(block.gaps) else [[True, True]], 1.0, 0.0)
            item_points = answered * points[block.items, None].astype(float)
            mean = answered * means[block.items, None]
            possible = over_items(item_points)
            difficulty = mean - item_points * (over_items(mean) / possible)
            spread, present = over_items(np.square(difficulty)), by_subtest(item_points) > 0
            # Without gaps everyone has the same items, so one column serves for all.
            columns = slice(None) if len(block.gaps) else slice(1)
            observed = np.maximum(scores, 0).astype(float)
            raw, n_parts = over_items(observed), present.sum(axis=0)[columns]
            absolute = observed - item_points[:, columns] * (raw / possible[columns])
            relative = absolute - difficulty[:, columns]
            lord = residual_variance(absolute, over_items)
            equal_parts = by_subtest(observed) - present[:, columns] * (raw / n_parts)
            between = [
                residual_variance(equal_parts, over_items),
                residual_variance(absolute, over_items, by_subtest),
                residual_variance(relative, over_items, by_subtest),
            ]
            return [
                residual_variance(relative, over_items),
                lord,
                np.where(lord >= spread[columns], lord - spread[columns], np.nan),
                *(np.where(n_parts > 1, variance, np.nan) for variance in between),
            ]

        return variances

    blocks = responses.blocks(points + 1)
    results = map_blocks(blocks, len(responses), prepare, len(fields(ClassicalSems)), cells=2**16)
    return ClassicalSems(*np.sqrt(results))


def _subtest_total(subtests: Ints) -> Total:
    """Return a `Total` that adds items x persons values into subtests x persons."""
    members = [np.flatnonzero(subtests == subtest) for subtest in np.unique(subtests)]
    runs = [
        slice(items[0], items[-1] + 1) if np.ptp(items) < len(items) else items for items in members
    ]
    return lambda values: np.stack([over_items(values[run]) for run in runs])


@dataclass(frozen=True)
class ItemStatistics:
    """One value per item, over those who answered it, and the test's Cronbach's alpha."""

    n: Floats
    mean: Floats  # the p-value, for a right/wrong item
    r_item_rest: Floats
    alpha: float


def item_sums(responses: Responses) -> Floats:
    """Return the 3 x 10 x items sums behind `item_statistics`. Those of separate chunks add up.

    The first axis is the power of the item's score (0 to 2), and the second a weight.

    An item's rest score is the mean of the person's other items, so that those who answered fewer
    do not seem weaker. Alpha's sums are over those who answered every item.
    """

    def add_up(rows: slice) -> Floats:
        codes = responses.codes[rows]
        count = (codes >= 0).sum(axis=1, dtype=np.int32)
        raw = codes.sum(axis=1, dtype=np.int32) + (codes.shape[1] - count)  # MISSING is -1
        # Those with the same count and raw score have the same weights.
        kinds, kind = np.unique(raw * (codes.shape[1] + 1.0) + count, return_inverse=True)
        raw, count = np.divmod(kinds, codes.shape[1] + 1)
        share, full = (count > 1) / np.maximum(count - 1, 1), count == codes.shape[1]
        weights = np.stack([np.ones(len(raw)), count > 1, full, full * raw, full * raw**2])
        weights = np.vstack([weights, share, share * raw, share**2 * raw ** np.arange(3)[:, None]])
        counts = score_counts(codes, kind, len(kinds), max(int(codes.max()), 0) + 1)
        return weights @ np.tensordot(np.arange(len(counts)) ** np.arange(3)[:, None], counts, 1)

    chunks = slices(*responses.codes.shape, cells=2**21)
    return np.sum(list(threaded(add_up, chunks)), axis=0)


def item_statistics(sums: Floats) -> ItemStatistics:
    """Compute Cronbach's alpha, item means and item-rest correlations from `item_sums`."""
    (
        everyone,
        paired,
        full,
        full_raw,
        full_raw2,
        share,
        share_raw,
        share2,
        share2_raw,
        share2_raw2,
    ) = sums.transpose(1, 0, 2)  # each is one weight's sums with 1, x and x squared
    n, x, x2 = paired
    rest, x_rest = share_raw[0] - share[1], share_raw[1] - share[2]
    rest2 = share2_raw2[0] - 2 * share2_raw[1] + share2[2]
    spread = np.sqrt(np.maximum((n * x2 - x**2) * (n * rest2 - rest**2), 0))
    item_variance = (full[0] * full[2] - full[1] ** 2).sum()
    total_variance = full[0, 0] * full_raw2[0, 0] - full_raw[0, 0] ** 2
    items = sums.shape[-1]
    alpha = ratio(items * (total_variance - item_variance), np.array((items - 1) * total_variance))
    return ItemStatistics(
        n=everyone[0],
        mean=ratio(everyone[1], everyone[0]),
        r_item_rest=ratio(n * x_rest - x * rest, spread),
        alpha=float(alpha),
    )
