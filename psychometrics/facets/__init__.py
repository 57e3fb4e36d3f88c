"""Many-facet Rasch measurement by joint maximum likelihood (docs/methods/many-facet.md)."""

from .categories import RatingScale
from .diagnostics import (
    Bias,
    PartScores,
    UnexpectedRatings,
    bias,
    fair_curve,
    part_scores,
    personal_errors,
    unexpected_ratings,
)
from .elements import Elements
from .escapes import NoFiniteSolutionError
from .estimate import Convergence
from .fit import FacetsFit, fit_facets
from .options import COMMON_SCALE, FacetsOptions
from .separation import Separation, separation
from .subsets import DisconnectedError, Subset

__all__ = [
    "COMMON_SCALE",
    "Bias",
    "Convergence",
    "DisconnectedError",
    "Elements",
    "FacetsFit",
    "FacetsOptions",
    "NoFiniteSolutionError",
    "PartScores",
    "RatingScale",
    "Separation",
    "Subset",
    "UnexpectedRatings",
    "bias",
    "fair_curve",
    "fit_facets",
    "part_scores",
    "personal_errors",
    "separation",
    "unexpected_ratings",
]
