"""Elements with the lowest or highest possible score, which have no finite estimate."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..codes import renumber
from .ratings import Ratings
from .scales import Declared, Steps, matching_shift


@dataclass(frozen=True)
class Screened:
    """What is left for joint estimation once the extreme elements are set aside."""

    used: Bools  # for each rating
    extreme: dict[str, Ints]  # for each element: -1 minimum, 1 maximum, else 0
    detached: dict[str, Ints]  # those of them that escapes.py found
    present: Bools  # scales x scores: anchored, or seen among the used ratings


def screen(
    ratings: Ratings, declared: Declared, anchored: dict[str, Bools], detached: dict[str, Ints]
) -> Screened:
    """Set extreme elements aside until none is left: losing one's ratings can expose another."""
    extreme: dict[str, Ints] = {facet: side.copy() for facet, side in detached.items()}
    used = np.ones(len(ratings.score), dtype=bool)
    for facet, side in detached.items():
        if side.any():
            used &= (side == 0)[ratings.codes[facet]]
    while True:
        seen = declared.counts(ratings.scale, used) > 0
        present = np.where(declared.anchored[:, None], np.isfinite(declared.thresholds), seen)
        lowest = present.argmax(axis=1)
        highest = present.shape[1] - 1 - present[:, ::-1].argmax(axis=1)
        used &= (present.sum(axis=1) > 1)[ratings.scale]
        above = (used & (declared.column > lowest[ratings.scale])).astype(float)
        below = (used & (declared.column < highest[ratings.scale])).astype(float)
        found = False
        for facet, codes in ratings.codes.items():
            size = len(extreme[facet])
            ups, downs = np.bincount(codes, above, size), np.bincount(codes, below, size)
            side = np.sign(ups) - np.sign(downs)
            side[anchored[facet]] = 0
            if side.any():
                extreme[facet] += side.astype(np.int8)
                used &= (side == 0)[codes]
                found = True
        if not found:
            return Screened(used, extreme, detached, present)


def inward(observed: Floats, highest: Floats, adjustment: float) -> Floats:
    """Total scores, with the lowest and highest possible moved towards the middle."""
    return observed + adjustment * ((observed == 0).astype(float) - (observed == highest))


def measure_extremes(
    ratings: Ratings,
    screened: Screened,
    steps: Steps,
    effects: dict[str, Floats],
    offsets: Floats,
    adjustment: float,
) -> tuple[dict[str, Floats], Bools]:
    """Fill in extreme elements' effects, which are NaN on entry; also say which ratings served.

    Each is measured from the ratings in which every other element has an estimate. An element
    without such a rating stays NaN.
    """
    rows = np.flatnonzero(~screened.used)
    rows = rows[steps.top[ratings.scale[rows]] > 0]
    parts = np.stack([effects[facet][codes[rows]] for facet, codes in ratings.codes.items()])
    alone, logit = np.isnan(parts).sum(axis=0) == 1, np.nansum(parts, axis=0)
    completed, served = {}, np.zeros(len(screened.used), dtype=bool)
    for facet, codes in ratings.codes.items():
        completed[facet] = effects[facet].copy()
        own = alone & (screened.extreme[facet][codes[rows]] != 0)
        if own.any():
            elements, group = renumber(codes[rows[own]])
            scale = ratings.scale[rows[own]]
            highest = np.bincount(group, steps.top[scale]).astype(float)
            target = inward(highest * (screened.extreme[facet][elements] > 0), highest, adjustment)
            shift, _ = matching_shift(group, target, logit[own], scale, offsets)
            completed[facet][elements] = shift
            served[rows[own]] = True
    return completed, served
