"""A finite theta for responses whose likelihood has no maximum."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...arrays import Bools, Floats, Ints, over_items, ratio
from ...residuals import z_of
from ..items import Items, Population
from ..responses import Block, Responses, equal_rows, per_person, summable
from .polynomials import knots

ADJUSTMENT = 0.3  # score points, as in Winsteps and FACETS
HALVINGS, NEWTON_STEPS = 12, 4  # the same for everyone, so that company changes no digit
Z_95 = z_of(0.95)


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
    theta, given = (low + high) / 2, (pattern, *np.indices(pattern.shape))
    for step in range(HALVINGS + NEWTON_STEPS):
        curves = plain.curves(theta)
        excess = over_items(curves.gradient[given] * counts) - shift
        low, high = np.where(excess > 0, (theta, high), (low, theta))
        if step < HALVINGS:
            theta = (low + high) / 2
        else:
            fall = np.maximum(-over_items(curves.curvature[given] * counts), 1e-200)
            theta = np.clip(theta + excess / fall, low, high)
    se = np.sqrt(ratio(1.0, over_items(items.curves(theta).information * counts)))
    result = np.empty((2, len(order)))
    result[:, order] = np.repeat(
        [np.where(counts.any(axis=0), theta, np.nan)[1:], se[1:]], sizes, 1
    )
    return result[0], result[1]


def se_at_chance(items: Items, responses: Responses, theta: Floats) -> Floats:
    """An SE for a score at or below chance, where guessing leaves almost no Fisher information.

    By that information an examinee who got nothing right could be of any ability. This SE puts the
    95% limit where the likelihood has fallen by 1.92, and is no less than without guessing.
    """
    grid = knots(items, Population())
    log_p = summable(items.curves(grid).log_p)

    def prepare(block: Block) -> Callable[[Ints | slice], list[Floats]]:
        base, weights = block.linear(log_p)
        plain = replace(items.take(block.items), floor=np.zeros(len(block.items)))

        def se(rows: Ints | slice) -> list[Floats]:
            own, loglik = theta[block.rows[rows]], block.design[rows] @ weights + base
            above = loglik - loglik.max(axis=1, keepdims=True) + Z_95**2 / 2
            last = np.minimum(len(grid) - 1 - (above[:, ::-1] > 0).argmax(axis=1), len(grid) - 2)
            inside, outside = np.take_along_axis(above, last[:, None] + np.arange(2), axis=1).T
            limit = grid[last] + np.diff(grid)[last] * ratio(inside, inside - outside)
            information = over_items(plain.curves(own).information * (block.codes[rows].T >= 0))
            return [np.fmax((limit - own) / Z_95, np.sqrt(ratio(1.0, information)))]

        return se

    return per_person(responses.blocks(items.categories), len(responses), prepare, 1)[0]
