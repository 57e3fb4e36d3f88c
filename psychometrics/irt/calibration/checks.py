"""Data from which no calibration can come."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import scipy

from ...arrays import Bools, Floats, Ints

Fault = Literal["empty category", "too few items", "unlinked groups"]


class CannotCalibrate(ValueError):
    """`which` numbers the items or groups at fault, so that a caller can name them."""

    def __init__(self, message: str, fault: Fault, which: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.fault, self.which = fault, tuple(which)


def check_categories(counts: Floats, categories: Ints, estimated: Bools) -> None:
    """A score that nobody got has no finite step. Scores are never renumbered to hide that."""
    empty = (counts == 0) & (np.arange(len(counts))[:, None] < categories) & estimated
    if empty.any():
        found = "; ".join(f"item {item}: {score}" for item, score in np.argwhere(empty.T)[:8])
        raise CannotCalibrate(
            f"nobody has these scores, so they cannot be calibrated ({found}). Scores count from "
            "0; leave out a constant item, or merge an empty category with its neighbour",
            "empty category",
            np.flatnonzero(empty.any(axis=0)).tolist(),
        )


def check_enough_items(categories: Ints, free_parameters: int) -> None:
    if np.log(categories).sum() < np.log(free_parameters + 1) - 1e-9:
        raise CannotCalibrate(
            f"{len(categories)} items cannot identify {free_parameters} parameters", "too few items"
        )


def check_linked(taken: Iterable[tuple[int, Ints]], anchored: Bools, groups: int) -> None:
    """Every group must reach the anchors, or else the first group, through the items it took."""
    if groups == 1 and not anchored.any():
        return
    origin = groups + len(anchored)
    edges = [(group, groups + item) for group, items in taken for item in items.tolist()]
    edges += [(origin, groups + item) for item in np.flatnonzero(anchored)] or [(origin, 0)]
    graph = scipy.sparse.coo_array((np.ones(len(edges)), np.transpose(edges)), (origin + 1,) * 2)
    subset = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    if unlinked := np.flatnonzero(subset[:groups] != subset[origin]).tolist():
        raise CannotCalibrate(
            f"groups {unlinked} share no item with the anchors or the first group",
            "unlinked groups",
            unlinked,
        )
