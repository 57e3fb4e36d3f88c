"""The calibrated band: a posterior interval under a mixture (docs/methods/calibrated-band.md)."""

from .band import PATTERNS, CalibratedBand, Estimate, ItemMixture, RatingMixture, Reported
from .items import Taken, calibrated_band, estimate_mixture
from .ratings import Rated, calibrated_rating_band, estimate_rating_mixture

__all__ = [
    "PATTERNS",
    "CalibratedBand",
    "Estimate",
    "ItemMixture",
    "Rated",
    "RatingMixture",
    "Reported",
    "Taken",
    "calibrated_band",
    "calibrated_rating_band",
    "estimate_mixture",
    "estimate_rating_mixture",
]
