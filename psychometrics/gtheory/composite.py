"""A weighted composite over the levels of a fixed facet, each level with a G study of its own."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats
from ..codes import renumber
from ..long import Labels, read_long
from .design import PERSON, Design, as_design
from .dstudy import DStudy, d_study
from .gstudy import GStudy, g_study


@dataclass(frozen=True)
class CompositeStudy:
    """The fixed facet's sorted `levels`, their studies and weights, and the composite."""

    levels: Labels
    studies: tuple[GStudy, ...]
    weights: Floats
    universe_covariance: Floats
    composite: DStudy


def composite_study(
    scores: ArrayLike,
    facets: Mapping[str, ArrayLike],
    design: Design | str,
    over: str,
    weights: ArrayLike | None = None,
) -> CompositeStudy:
    """Multivariate G theory for a table of specifications, as in `person x (item:subtest)`.

    Every other facet must be nested in `over`, so that the levels' errors are independent and
    their observed covariances are universe covariances. `weights` follow the sorted levels and are
    scaled to sum to 1; the default is each level's share of the scores.
    """
    design, data = as_design(design), read_long(scores, facets)
    data.require(design.facets)
    others = [facet for facet in design.conditions if facet != over]
    nested = all(over in design.nested_in[facet] for facet in others)
    if over not in design.conditions or not nested or design.nested_in[PERSON]:
        raise ValueError(
            f"A composite over {over!r} needs every other facet nested in it and persons crossed "
            f"with it, unlike {str(design)!r}. Fix the facet in a G study instead."
        )
    used, level = renumber(data.codes[over])
    person = renumber(data.codes[PERSON])[1]
    shape = int(person.max()) + 1, len(used)
    cell = person * len(used) + level
    counts = np.bincount(cell, minlength=shape[0] * shape[1]).reshape(shape)
    if not counts.all():
        raise ValueError(f"A composite needs a score for every person in every {over}.")
    shares = counts.sum(axis=0) if weights is None else np.asarray(weights, dtype=float)
    if shares.shape != used.shape or not ((shares >= 0).all() and 0 < shares.sum() < np.inf):
        raise ValueError(f"Give {len(used)} weights of 0 or more, one for each {over}.")
    shares = shares / shares.sum()

    inner = design.without(over)
    studies = tuple(
        g_study(data.scores[rows], {f: data.codes[f][rows] for f in inner.facets}, inner)
        for rows in (level == k for k in range(len(used)))
    )
    parts = [d_study(study) for study in studies]
    means = np.bincount(cell, data.scores).reshape(shape) / counts
    covariance = np.atleast_2d(np.cov(means, rowvar=False))
    np.fill_diagonal(covariance, [part.universe_variance[0] for part in parts])

    def error(name: str) -> Floats:
        return shares**2 @ np.array([getattr(part, name) for part in parts])

    between = (shares @ covariance @ shares - shares**2 @ covariance.diagonal()) / shape[0]
    composite = DStudy(
        design=design,
        sizes={over: np.array([float(len(used))])},
        universe_variance=np.maximum([shares @ covariance @ shares], 0),
        relative_error_variance=error("relative_error_variance"),
        absolute_error_variance=error("absolute_error_variance"),
        relative_error_variance_as_assigned=error("relative_error_variance_as_assigned"),
        grand_mean=float(means.mean(axis=0) @ shares),
        mean_error_variance=float(error("mean_error_variance") + between),
    )
    return CompositeStudy(data.labels[over][used], studies, shares, covariance, composite)
