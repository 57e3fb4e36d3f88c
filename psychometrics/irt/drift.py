"""Which anchors no longer behave as the bank says."""

from dataclasses import dataclass, replace

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ..arrays import Bools, Floats
from .characteristic import Characteristic
from .items import Items, Population
from .linking import Link, LinkWeights, link, shift_items

SIZE = 0.3  # theta units
ALPHA = 0.05  # for all anchors together
OUTLIER = 1.96  # robust z
FARTHEST = 6.0  # cohort SDs; no shift reproduces a mean score below the bank's guessing floor
LEAST_INFORMATION = 1e-200  # about the link; the inverse of much less would overflow


@dataclass(frozen=True)
class Drift:
    """One value per anchor, in the bank's theta units."""

    link: Link  # from the free calibration to the bank, without the drifting anchors
    displacement: Floats  # positive where the item has become harder
    se: Floats  # from this cohort's responses and the link; the bank is taken as exact
    p: Floats
    robust_z: Floats  # NaN with fewer than three anchors
    drifting: Bools


def anchor_drift(
    bank: Items,
    free: Items,
    population: Population,
    n: ArrayLike,
    *,
    size: float = SIZE,
    shift_only: bool = False,
) -> Drift:
    """Compare the bank's anchors with the same items in a free calibration of `population`.

    `n` is how many answered each. Most anchors are taken to be sound, so with one or two none is
    marked. `shift_only` is for a Rasch or partial credit bank.

    `size` is the least displacement that counts, in the bank's theta units. Raises ValueError if
    the two calibrations cannot be linked.
    """
    counts = np.broadcast_to(np.asarray(n, dtype=float), len(bank))
    if not ((counts > 0).all() and size > 0):
        raise ValueError("size and each anchor's n must be above 0")
    cohort, alpha = LinkWeights.normal(population, 61), ALPHA / max(len(bank), 1)

    def link_without(suspect: Bools) -> Drift:
        return _displacements(bank, free, cohort, population.sd, counts, ~suspect, shift_only)

    # Suspects leave one at a time, and on less evidence than a mark needs: while one is in the
    # link it hides part of its own displacement and of the others'.
    suspect = np.zeros(len(bank), dtype=bool)
    drift = link_without(suspect)
    while suspect.sum() < (len(bank) - 1) // 2:
        apart = np.abs(drift.displacement - np.median(drift.displacement[~suspect]))
        evidence = np.where(~suspect & (apart > size / 2), apart / drift.se, 0)
        if evidence.max() < 2:
            break
        suspect[evidence.argmax()] = True
        drift = link_without(suspect)
    while True:
        large = np.abs(drift.displacement) >= size
        cleared = suspect & ~(large & (drift.p < alpha) & (np.abs(drift.robust_z) > OUTLIER))
        if not cleared.any():
            return replace(drift, drifting=suspect)
        suspect = suspect & ~cleared
        drift = link_without(suspect)


def _displacements(
    bank: Items,
    free: Items,
    cohort: LinkWeights,
    sd: float,
    n: Floats,
    kept: Bools,
    shift_only: bool,
) -> Drift:
    """Compute displacements under the kept anchors' Stocking-Lord link, weighted by the cohort."""
    to_free = link(bank.take(kept), free.take(kept), weights=cohort, shift_only=shift_only)
    banked, nodes, weights = to_free.items(bank), cohort.nodes, cohort.weights
    mean, variance = free.mean_and_variance(nodes)
    target = mean @ weights

    def surplus(shift: Floats) -> Floats:
        return shift_items(banked, shift).mean_and_variance(nodes)[0] @ weights - target

    shift = np.zeros(len(bank))
    gap, slopes = surplus(shift), Characteristic.by_item(banked, nodes).slope
    for halving in range(1, 36):
        shift = shift + np.sign(surplus(shift) * bank.slope) * FARTHEST * sd / 2**halving
    se_gap = np.sqrt(_gap_variance(slopes, variance / n[:, None], cohort, kept, shift_only))
    # Dividing by the curve's chord, not its tangent, makes displacement / SE equal to the z test
    # of the item's mean score.
    shifted = np.abs(shift) > 1e-6
    rate = np.abs(np.where(shifted, gap / np.where(shifted, shift, 1), slopes @ weights))
    displacement = shift / to_free.slope
    se = se_gap / np.maximum(rate, 1e-12) / to_free.slope
    if len(bank) == 1:  # the link absorbs whatever a lone anchor does
        displacement, se = np.zeros(1), np.full(1, np.nan)
    p = 2 * scipy.special.ndtr(-np.abs(displacement) / se)
    return Drift(
        link=to_free.inverse,
        displacement=displacement,
        se=se,
        p=p,
        robust_z=_robust_z(displacement),
        drifting=~kept,
    )


def _gap_variance(
    slopes: Floats, noise: Floats, cohort: LinkWeights, kept: Bools, shift_only: bool
) -> Floats:
    """Return the delta-method variance of each anchor's mean score less the linked bank's.

    `slopes` and `noise` are items x nodes: the expected score's derivative, and its variance / n.
    """
    basis = cohort.nodes ** np.arange(2 - shift_only)[:, None]
    design = basis * slopes[kept].sum(axis=0)
    information = (design * cohort.weights) @ design.T
    if not information.max() > LEAST_INFORMATION:
        raise ValueError("the anchors' curves are flat where the cohort is, so they cannot link it")
    influence = np.linalg.pinv(information) @ design
    absorbed = (slopes * cohort.weights) @ basis.T @ influence
    variance = noise * (1 - 2 * kept[:, None] * absorbed) + absorbed**2 * noise[kept].sum(axis=0)
    return np.maximum(variance @ cohort.weights, 1e-24)


def _robust_z(displacement: Floats) -> Floats:
    """Huynh & Meyer's (2010) (d - median) / (0.74 IQR)."""
    if len(displacement) < 3:
        return np.full(len(displacement), np.nan)
    low, median, high = np.percentile(displacement, [25, 50, 75])
    return (displacement - median) / max(0.74 * (high - low), 1e-3)
