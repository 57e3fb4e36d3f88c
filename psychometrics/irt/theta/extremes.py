"""A finite theta for responses whose likelihood has no maximum."""

from dataclasses import replace

import numpy as np

from ...arrays import Bools, Floats, over_items, ratio
from ..items import Items, Population
from ..responses import equal_rows
from .polynomials import knots

ADJUSTMENT = 0.3  # score points, as in Winsteps and FACETS


def adjusted_theta(items: Items, answered: Bools, side: Floats) -> tuple[Floats, Floats]:
    """Theta and its SE for a zero (side -1) or perfect (side 1) score on the answered items.

    The score moves inward by 0.3 of a point on the least discriminating of them, which keeps it
    beyond every other pattern. Guessing is left out, so that the equation always has one root.
    """
    order, sizes = equal_rows(answered, side.astype(np.intp))
    # The first is solved twice, so that there is never a lone column to add up.
    examples = order[np.append(0, np.cumsum(sizes) - 1)]
    counts, side = answered[examples].T & (items.slope != 0)[:, None], side[examples]
    shift = side * ADJUSTMENT * np.where(counts, np.abs(items.slope)[:, None], np.inf).min(axis=0)
    pattern = np.where(items.slope[:, None] * side > 0, items.categories[:, None] - 1, 0)
    plain = replace(items, floor=np.zeros(len(items)))
    low, high = knots(items, Population())[[0, -1], None] * np.ones(len(side))
    for _ in range(40):
        middle = (low + high) / 2
        gradient = np.take_along_axis(plain.curves(middle).gradient, pattern[None], axis=0)[0]
        rising = over_items(gradient * counts) > shift
        low, high = np.where(rising, middle, low), np.where(rising, high, middle)
    se = np.sqrt(ratio(1.0, over_items(items.curves(low).information * counts)))
    result = np.empty((2, len(order)))
    result[:, order] = np.repeat([np.where(counts.any(axis=0), low, np.nan)[1:], se[1:]], sizes, 1)
    return result[0], result[1]
