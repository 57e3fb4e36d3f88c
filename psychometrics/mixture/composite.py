"""A band for the weighted mean of several batteries, from their calibrated bands."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ..arrays import Floats, over_items
from ..residuals import z_of


@dataclass(frozen=True)
class CompositeBand:
    """Theta is taken to be normal about `centre`, with SD `sd`."""

    lower: Floats
    upper: Floats
    centre: Floats
    sd: Floats

    def above(self, cut: float) -> Floats:
        return scipy.special.ndtr((self.centre - cut) / self.sd)


def composite_band(
    reported: Floats,
    theta: Floats,
    lower: Floats,
    upper: Floats,
    se: Floats,
    weights: ArrayLike,
    level: float = 0.95,
) -> CompositeBand:
    """`reported` is the composite; the other arrays are persons x batteries, with weights above 0.

    Each battery's band is read as a normal curve with the same limits, and the batteries as
    independent. Where a band is open, theta and `se` stand in for its missing limit.
    """
    z, share = z_of(level), np.divide(weights, np.sum(weights))
    low = np.where(np.isinf(lower), theta - z * se, lower)
    high = np.where(np.isinf(upper), theta + z * se, upper)
    centre = over_items((share * (low + high) / 2).T)
    half = np.sqrt(over_items(np.square(share * (high - low) / 2).T))
    scored = ~np.isnan(centre)
    open_below, open_above = (scored & np.isinf(end).any(axis=1) for end in (lower, upper))
    return CompositeBand(
        np.where(open_below, -np.inf, np.minimum(centre - half, reported)),
        np.where(open_above, np.inf, np.maximum(centre + half, reported)),
        centre,
        half / z,
    )
