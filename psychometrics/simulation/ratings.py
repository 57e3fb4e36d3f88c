"""Ratings drawn from the many-facet model."""

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints
from ..facets.scales import probabilities


def draw_ratings(logit: Floats, thresholds: ArrayLike, random: np.random.Generator) -> Ints:
    """A category from 0 for each logit: the examinee's measure less all the other facets'."""
    offsets = np.append(0, np.cumsum(thresholds))[:, None]
    chance, drawn = random.random(len(logit)), np.empty(len(logit), dtype=np.intp)
    for part, p in probabilities(logit, np.zeros(len(logit), np.intp), offsets):
        drawn[part] = (p.cumsum(axis=0)[:-1] < chance[part]).sum(axis=0)
    return drawn
