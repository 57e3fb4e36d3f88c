"""Many-facet Rasch measurement by joint maximum likelihood (docs/methods/many-facet.md)."""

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
from .elements import Elements, RatingScale, Separation, separation
from .estimate import JointConvergence
from .fit import FacetsFit, fit_facets
from .options import COMMON_SCALE, FacetsOptions
from .subsets import DisconnectedError, NoFiniteSolutionError, Subset

__all__ = [
    "COMMON_SCALE",
    "Bias",
    "DisconnectedError",
    "Elements",
    "FacetsFit",
    "FacetsOptions",
    "JointConvergence",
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
