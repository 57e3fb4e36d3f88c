"""Theta by ML, WLE, EAP or MAP."""

from functools import partial
from typing import Literal, get_args

import numpy as np

from ...arrays import Floats
from ..items import Items, Population
from ..responses import Responses, per_person, summable
from .extremes import adjusted_theta, se_at_chance
from .modes import ModeFinder, Tables
from .posterior_mean import PosteriorMeans, posterior_nodes

Method = Literal["ml", "wle", "eap", "map"]
# Larger chunks than usual: much of the work is per person, not per cell.
MODE_CELLS, MEAN_CELLS = 2**19, 2**18


def estimate_theta(
    responses: Responses, items: Items, method: str, prior: Population
) -> tuple[Floats, Floats, Floats]:
    """Theta, its SE, and the side (-1, 1) on which the likelihood has no maximum, or 0."""
    if method not in get_args(Method):
        raise ValueError(f"theta must be one of {get_args(Method)}, not {method!r}")
    blocks = responses.blocks(items.categories)
    if method == "eap":
        nodes = posterior_nodes(items, prior)
        means = partial(PosteriorMeans, items, nodes, summable(items.curves(nodes).log_p), prior)
        theta, se, side = per_person(blocks, len(responses), means, 3, MEAN_CELLS)
    else:
        finder = partial(ModeFinder, Tables.of(items, method, prior), method, prior)
        theta, se, side = per_person(blocks, len(responses), finder, 3, MODE_CELLS)
    unbounded = np.flatnonzero(np.abs(side) == 1)
    if len(unbounded):
        answered = responses.codes[unbounded] >= 0
        theta[unbounded], se[unbounded] = adjusted_theta(items, answered, side[unbounded])
    if method in ("ml", "wle") and items.floor.any():
        low = np.flatnonzero((side == -1) | (responses.codes.max(axis=1) == 0))
        if len(low):
            at_chance = se_at_chance(items, Responses(responses.codes[low]), theta[low])
            se[low] = np.fmin(se[low], at_chance)
    return theta, se, np.nan_to_num(side)
