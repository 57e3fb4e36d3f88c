"""From theta to what is reported: scale scores, levels, norms, composites and profiles."""

from .batteries import Composite, Profile, composite, profile
from .classification import Classification, classification, classification_sums
from .norms import percentile_ranks, stanines
from .scale import Scale

__all__ = [
    "Classification",
    "Composite",
    "Profile",
    "Scale",
    "classification",
    "classification_sums",
    "composite",
    "percentile_ranks",
    "profile",
    "stanines",
]
