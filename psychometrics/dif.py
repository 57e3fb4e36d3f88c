"""Differential item functioning, among examinees matched on their raw score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from .arrays import Bools, Floats, Ints, ratio, slices
from .irt.responses import Responses

REFERENCE, FOCAL = 0, 1
DELTA = -2.35  # ETS delta units per logit
ALPHA = 0.05
SMALLEST_GROUP = 100


@dataclass(frozen=True)
class Dif:
    """One value per item. A negative delta or SMD means harder for the focal group."""

    n_reference: Ints  # at raw scores that both groups have
    n_focal: Ints
    odds_ratio: Floats  # this and the next two are NaN for polytomous items
    delta: Floats
    se_delta: Floats
    chi2: Floats  # Mantel-Haenszel's with the continuity correction, or Mantel's if polytomous
    p: Floats
    smd: Floats  # in score points
    effect_size: Floats  # SMD in standard deviations of the item's score
    ets_class: NDArray[np.str_]  # A, B, C; AA, BB, CC if polytomous; empty if a group is too small


def dif_sums(
    responses: Responses, groups: ArrayLike, categories: Ints, matching: ArrayLike = True
) -> Ints:
    """Count one form's examinees: groups x categories x items x matching scores.

    `groups` holds REFERENCE, FOCAL, or anything else to leave a person out. The matching score is
    the sum of the `matching` items and the studied one; whoever lacks any of them is left out.
    Counts of separate chunks of examinees add up.
    """
    responses.check_fit(categories)
    group = np.asarray(groups)
    if group.shape != (len(responses),) or group.dtype.kind not in "biuf":
        raise ValueError(f"groups needs a number for each of the {len(responses)} persons")
    items = len(categories)
    matched = np.broadcast_to(np.asarray(matching, dtype=bool), items)
    shape = (2, int(categories.max()), items, int((categories - 1).sum()) + 1)
    counts = np.zeros(np.prod(shape), dtype=np.int64)
    for rows in slices(*responses.codes.shape, cells=2**21):
        codes = responses.codes[rows]
        kept = np.isin(group[rows], (REFERENCE, FOCAL)) & (codes[:, matched] >= 0).all(axis=1)
        codes, focal = codes[kept].astype(np.intp), group[rows][kept, None] == FOCAL
        stratum = codes[:, matched].sum(axis=1, keepdims=True) + codes * ~matched
        cells = ((focal * shape[1] + codes) * items + np.arange(items)) * shape[3] + stratum
        counts += np.bincount(cells[codes >= 0], minlength=len(counts))
    return counts.reshape(shape)


def pool_forms(sums: Sequence[Ints], columns: Sequence[ArrayLike], items: int) -> Ints:
    """Join several forms' `dif_sums`, with each form's raw scores as separate strata.

    `columns` gives, for each form, its items' places among all `items`.
    """
    categories = max(form.shape[1] for form in sums)
    parts = [np.zeros((2, categories, items, form.shape[3]), dtype=np.int64) for form in sums]
    for part, form, places in zip(parts, sums, columns, strict=True):
        part[:, : form.shape[1], np.asarray(places)] = form
    return np.concatenate(parts, axis=3)


def dif(sums: Ints, categories: Ints, smallest_group: int = SMALLEST_GROUP) -> Dif:
    """Compute each item's DIF statistics and ETS class from `dif_sums`.

    Right/wrong items follow Holland & Thayer (1988), and others Zwick, Donoghue & Grima (1993).
    Statistics are NaN where either group has fewer than `smallest_group` matched examinees.
    """
    counts = sums * (sums.sum(axis=1) > 0).all(axis=0).astype(float)
    score = np.arange(counts.shape[1])[:, None, None]
    sizes, points = counts.sum(axis=1), (counts * score).sum(axis=1)
    n, total, squares = sizes.sum(axis=0), points.sum(axis=0), (counts * score**2).sum(axis=(0, 1))
    inverse_n, (n_reference, n_focal) = 1 / np.maximum(n, 1), sizes.sum(axis=2)
    right_wrong = categories == 2

    excess = np.abs((points[FOCAL] - sizes[FOCAL] * total * inverse_n).sum(axis=1))
    variance = sizes.prod(axis=0) * (n * squares - total**2) * inverse_n**2 / np.maximum(n - 1, 1)
    chi2 = ratio((excess - 0.5 * (right_wrong & (excess >= 0.5))) ** 2, variance.sum(axis=1))
    p = scipy.special.chdtrc(1, chi2)

    means = points / np.maximum(sizes, 1)
    smd = ratio((sizes[FOCAL] * (means[FOCAL] - means[REFERENCE])).sum(axis=1), n_focal)
    n_both = n_reference + n_focal
    spread = n_both * squares.sum(axis=1) - total.sum(axis=1) ** 2
    effect = ratio(smd, np.sqrt(ratio(np.maximum(spread, 0), n_both * (n_both - 1))))

    odds, se = np.where(right_wrong, _common_odds_ratio(counts[:, :2], inverse_n), np.nan)
    delta, se_delta = DELTA * np.log(odds), abs(DELTA) * se
    above_one = np.abs(delta) - 1 > -scipy.special.ndtri(ALPHA) * se_delta
    moderate = (p < ALPHA) & np.where(right_wrong, np.abs(delta) >= 1, np.abs(effect) > 0.17)
    large = np.where(right_wrong, (np.abs(delta) >= 1.5) & above_one, np.abs(effect) > 0.25)
    grade = moderate * (1 + large) + 3 * ~right_wrong
    enough = np.minimum(n_reference, n_focal) >= max(smallest_group, 1)
    statistics = {
        "odds_ratio": odds,
        "delta": delta,
        "se_delta": se_delta,
        "chi2": chi2,
        "p": p,
        "smd": smd,
        "effect_size": effect,
    }
    return Dif(
        n_reference=n_reference.astype(np.int64),
        n_focal=n_focal.astype(np.int64),
        **{name: np.where(enough, values, np.nan) for name, values in statistics.items()},
        ets_class=np.where(enough, np.array(["A", "B", "C", "AA", "BB", "CC"])[grade], ""),
    )


def purified(first_pass: Dif, matching: ArrayLike = True) -> Bools:
    """Mark the matching items for a second pass: those without large DIF, if there are any."""
    matched = np.broadcast_to(np.asarray(matching, dtype=bool), first_pass.ets_class.shape)
    kept = matched & ~np.isin(first_pass.ets_class, ("C", "CC"))
    return kept if kept.any() else matched.copy()


def _common_odds_ratio(counts: Floats, inverse_n: Floats) -> tuple[Floats, Floats]:
    """Mantel & Haenszel's estimate, and the SE of its log (Robins, Breslow & Greenland, 1986)."""
    (reference_wrong, reference_right), (focal_wrong, focal_right) = counts
    r, s = reference_right * focal_wrong * inverse_n, reference_wrong * focal_right * inverse_n
    p, q = (reference_right + focal_wrong) * inverse_n, (reference_wrong + focal_right) * inverse_n
    numerator, denominator = r.sum(axis=1), s.sum(axis=1)
    variance = (
        ratio((p * r).sum(axis=1), numerator**2)
        + ratio((p * s + q * r).sum(axis=1), numerator * denominator)
        + ratio((q * s).sum(axis=1), denominator**2)
    ) / 2
    # One empty sum would give the worst DIF of all an infinite ratio, no SE, and so no class C.
    one_empty = (numerator == 0) != (denominator == 0)
    numerator, denominator = numerator + one_empty / 2, denominator + one_empty / 2
    variance = np.where(
        one_empty, ratio(numerator + denominator, numerator * denominator), variance
    )
    return ratio(numerator, denominator), np.sqrt(variance)
