"""Rudner's (2005) classification accuracy, and the consistency that the same chances imply."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, ratio
from .scale import chances_at_or_above


@dataclass(frozen=True)
class Agreement:
    """Shares of all examinees, except kappa. One value for each cut, or a single one overall."""

    accuracy: Floats  # reported as they truly are
    false_positive: Floats  # reported higher
    false_negative: Floats  # reported lower
    consistency: Floats  # classified alike by two parallel tests
    kappa: Floats  # of the consistency


@dataclass(frozen=True)
class Classification:
    n: int
    overall: Agreement
    by_cut: Agreement


def classification_sums(theta: ArrayLike, se: ArrayLike, cut_thetas: ArrayLike) -> Floats:
    """Reported x true levels, and first x second test's. Those of separate chunks add up.

    `cut_thetas` are `Scale.cut_thetas`. Anyone without a theta or an SE is left out.
    """
    estimates, errors = np.broadcast_arrays(np.asarray(theta, float), np.asarray(se, float))
    cuts, scored = np.asarray(cut_thetas, dtype=float), ~np.isnan(estimates + errors)
    if not (cuts[1:] >= cuts[:-1]).all():
        raise ValueError(f"cuts must be ascending, not {cuts.tolist()}")
    above = chances_at_or_above(estimates[scored], errors[scored], cuts)
    chance = -np.diff(above, axis=1, prepend=1, append=0)
    reported = np.eye(len(cuts) + 1)[np.searchsorted(cuts, estimates[scored], "right")]
    return np.stack([reported.T @ chance, chance.T @ chance])


def classification(sums: Floats) -> Classification:
    """Accuracy and consistency from `classification_sums`."""
    n, levels = sums[0].sum(), sums.shape[-1]
    shares = ratio(sums, n)
    above = np.arange(levels) > np.arange(levels - 1)[:, None]
    sides = np.stack([~above, above], axis=1).astype(float)  # cuts x 2 x levels
    split = sides @ shares[:, None] @ sides.transpose(0, 2, 1)
    return Classification(round(n), _agreement(*shares), _agreement(*split))


def _agreement(truth: Floats, retest: Floats) -> Agreement:
    """From tables with levels x levels on their last two axes."""
    consistency = np.trace(retest, axis1=-2, axis2=-1)
    by_chance = np.square(retest.sum(axis=-1)).sum(axis=-1)
    return Agreement(
        np.trace(truth, axis1=-2, axis2=-1),
        np.tril(truth, -1).sum(axis=(-2, -1)),
        np.triu(truth, 1).sum(axis=(-2, -1)),
        consistency,
        ratio(consistency - by_chance, np.where(by_chance < 1 - 1e-9, 1 - by_chance, 0)),
    )
