"""The root-finder and the linear solver that the estimators share.

Each solves many independent problems at once. SciPy's `cg` takes one right-hand side and no
constraints, and its vectorised `find_root` cannot use derivatives.
"""

from collections.abc import Callable

import numpy as np

from .arrays import Floats, Ints

Operator = Callable[[Floats], Floats]
"""A linear map, as the function that applies it."""

MAX_ROOT_STEPS = 200
RESOLUTION = 1e-11  # a step or a bracket this small ends the search for a root


def find_roots(
    evaluate: Callable[[Floats, Ints | slice], tuple[Floats, Floats]],
    start: Floats,
    low: Floats | float = -np.inf,
    high: Floats | float = np.inf,
    *,
    last_step: float = 0.0,
    max_step: float = np.inf,
) -> Floats:
    """Find where each of many functions falls through zero, between `low` and `high`.

    `evaluate(x, which)` returns the values and slopes of the functions `which` at the points `x`.
    The method is Newton's, with bisection wherever a step would cross more than half the bracket.
    An open bracket needs a `max_step`, which grows by half at each iteration.

    A Newton step below `last_step` ends a search without another evaluation, and leaves an error
    of about its square. Each search ends by itself, so no root depends on the other functions,
    down to the last digit.
    """
    roots, x = start.copy(), start
    which: Ints | slice = slice(None)
    moving = np.ones(len(x), dtype=bool)
    for _ in range(MAX_ROOT_STEPS):
        value, slope = evaluate(x, which)
        below_root = value > 0
        low, high = np.where(below_root, x, low), np.where(below_root, high, x)
        step = value / np.maximum(-slope, 1e-200)
        if max_step < np.inf:
            step, max_step = np.clip(step, -max_step, max_step), 1.5 * max_step
        size, width = np.abs(step), high - low
        moving &= np.minimum(size, width) > RESOLUTION
        bisect = size > width / 2
        x = np.where(moving, np.where(bisect, (low + high) / 2, x + step), x)
        moving &= bisect | (size > last_step)
        remaining = np.count_nonzero(moving)
        if not remaining:
            break
        if remaining < len(x) / 4:  # dropping the finished ones is then worth the copying
            # Two always stay: NumPy sums one column in another order than several.
            roots[which], kept = x, np.append([0, 1], 2 + np.flatnonzero(moving[2:]))
            which = kept if isinstance(which, slice) else which[kept]
            x, low, high, moving = x[kept], low[kept], high[kept], moving[kept]
    roots[which] = x
    return roots


def column_dots(left: Floats, right: Floats) -> Floats:
    """Return the inner product of two vectors, or of each pair of columns of two matrices."""
    return (left * right).sum() if left.ndim == 1 else np.einsum("ij,ij->j", left, right)


def conjugate_gradients(
    multiply: Operator,
    precondition: Operator,
    solution: Floats,
    residual: Floats,
    *,
    is_solved: Callable[[Floats], bool],
    max_steps: int,
    project: Operator | None = None,
) -> Floats:
    """Improve `solution` of A x = b in place, and return the residual that is left.

    `multiply` applies the positive definite A, and `precondition` an approximate inverse of it.
    `residual` is b - A x at the start: a vector, or a column for each right-hand side. `project`
    removes the part of a residual that constraints absorb. The search ends once
    `is_solved(residual)`, or when rounding leaves no direction of descent.
    """
    direction, size = np.zeros_like(residual), np.ones(residual.shape[1:])
    for _ in range(max_steps):
        if is_solved(residual):
            break
        scaled = precondition(residual)
        size, previous = column_dots(residual, scaled), size
        direction = scaled + size / np.maximum(previous, 1e-300) * direction
        product = multiply(direction)
        curvature = column_dots(direction, product)
        descends = (size > 0) & (curvature > 0)
        if not descends.any():
            break
        length = size / np.where(descends, curvature, np.inf)
        solution += length * direction
        residual = residual - length * product
        if project:
            residual = project(residual)
    return residual
