"""The calibrated band: a posterior interval under a mixture (docs/methods/calibrated-band.md)."""

from .items import calibrated_band
from .items_estimate import Taken, estimate_mixture
from .ratings import calibrated_rating_band, estimate_rating_mixture
from .ratings_evidence import Rated
from .records import PATTERNS, CalibratedBand, Estimate, ItemMixture, RatingMixture, Reported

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
