"""Newton's method for variances that cannot be negative, on many problems at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints

_MAX_STEPS = 300


class Surface(NamedTuple):
    """-2 log-likelihood at one point per problem, with its slope and curvature.

    `information` is positive semi-definite. `hessian`, if given, is used where it is positive
    definite. A NaN criterion accepts every step.
    """

    criterion: Floats
    gradient: Floats
    information: Floats
    hessian: Floats | None = None


class Minimum(NamedTuple):
    """Variances (exactly 0 at the floor), the criterion there, and whether the search ended."""

    variances: Floats
    criterion: Floats
    converged: Bools


def minimise(
    surface: Callable[[Floats, Ints], Surface],
    start: Floats,
    floor: Floats,
    tolerance: float,
    max_steps: int = _MAX_STEPS,
) -> Minimum:
    """Search from each row of `start`; `surface` gets trial points and their problems' numbers.

    A search ends when a full step would lower the criterion by about `tolerance` or less. A
    lowering of t is a move of about sqrt(t) standard errors.
    """
    count = len(start)
    point, step = np.maximum(start, floor), np.zeros_like(start)
    criterion, converged = np.full(count, np.inf), np.zeros(count, bool)
    live = np.arange(count)
    for _ in range(max_steps):
        trial = np.maximum(point[live] + step[live], floor)
        here = surface(trial, live)
        worse = here.criterion > criterion[live] + 1e-9 + 1e-13 * np.abs(criterion[live])
        proposal = _bounded_step(here, trial - floor)
        gain = -np.sum(proposal * here.gradient, axis=1)
        better = live[~worse]
        point[better], criterion[better] = trial[~worse], here.criterion[~worse]
        step[live] = np.where(worse[:, None], step[live] / 3, proposal)
        lost_in_rounding = (np.abs(step[live]) <= 1e-9 * point[live]).all(axis=1)
        converged[live] = (~worse & (gain < tolerance)) | lost_in_rounding
        live = live[~converged[live]]
        if not len(live):
            break
    point = np.where(converged[:, None], point + step, point)
    return Minimum(np.where(point > floor * 1.001, point, 0.0), criterion, converged)


def _bounded_step(here: Surface, room: Floats) -> Floats:
    """Go down the quadratic model, stopping each variance that reaches its floor."""
    count, size = room.shape
    identity = np.eye(size)
    scale = np.sqrt(np.maximum(np.einsum("nkk->nk", here.information), 1e-300))
    outer = scale[:, :, None] * scale[:, None, :]
    gradient, room = here.gradient / scale, room * scale
    free = (room > 1e-12) | (gradient < 0)

    def among(matrix: Floats, chosen: Bools) -> Floats:
        return np.where(chosen[:, :, None] & chosen[:, None, :], matrix, identity)

    curvature = here.information / outer + 1e-10 * identity
    if here.hessian is not None:
        exact = here.hessian / outer
        usable = np.linalg.eigvalsh(among(exact, free))[:, 0] > 1e-3
        curvature = np.where(usable[:, None, None], exact, curvature)
    step, rows = np.zeros_like(room), np.arange(count)
    while len(rows):
        slope = gradient[rows] + np.einsum("nkl,nl->nk", curvature[rows], step[rows])
        system = among(curvature[rows], free[rows])
        move = -np.linalg.solve(system, (slope * free[rows])[..., None])[..., 0]
        left = np.maximum(room[rows] + step[rows], 0)
        reach = np.divide(left, -move, out=np.ones_like(move), where=-move > left)
        length = reach.min(axis=1)
        step[rows] += length[:, None] * move
        stopped = length < 1
        rows = rows[stopped]
        free[rows, reach.argmin(axis=1)[stopped]] = False
    return step / scale
