"""Climb the marginal log posterior by L-BFGS, with EM's step as the first guess at the curvature.

SciPy's L-BFGS takes no such guess, and needs several times as many passes over the data.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...arrays import Floats, Ints
from .objective import Point

MEMORY = 30
LONGEST_STEP = 1.0
NEARBY = 0.3  # after a longer step, what was learnt about the curvature no longer holds
STEEPEST = 20.0  # logits per population SD; an item that gets there has no finite slope
FLATTEST = 0.02  # if no item gets further, the responses share no variance
MOST_NODES = 4000


@dataclass(frozen=True)
class Convergence:
    converged: bool
    reason: str
    iterations: int
    max_gradient: float
    nodes: int
    unsettled: Ints  # the items to look at when it did not converge


def climb(point: Point, tolerance: float, max_iterations: int) -> tuple[Point, Convergence]:
    """Stop when the next step would move no parameter by as much as `tolerance`."""
    history: list[tuple[Floats, Floats]] = []
    iterations, reason = 0, ""
    while True:
        nodes = point.better_nodes()
        if nodes is not None and len(nodes) <= MOST_NODES:
            point = replace(point, nodes=nodes)
        step = _direction(point, history)
        longest = float(np.abs(step).max(initial=0))
        steepness = np.abs(point.items.slope) * np.exp(point.group_table[1]).max()
        moves = np.abs(np.append(step, 0)[point.parameters.items.index]).max(axis=0)
        unsettled = np.flatnonzero(moves > max(tolerance, moves.max() / 4))
        if steepness.max() > STEEPEST:
            reason, unsettled = "a slope grows without limit", np.flatnonzero(steepness > STEEPEST)
        elif steepness.max() < FLATTEST or (nodes is not None and len(nodes) > MOST_NODES):
            reason, unsettled = "a group's responses show no variance in ability", unsettled[:0]
        elif longest < tolerance:
            break
        elif iterations == max_iterations:
            reason = f"parameters were still moving after {iterations} iterations"
        elif (higher := _higher(point, _shortened(point, step, moves))) is None:
            reason = "" if history else "no step improves the fit, though parameters are unsettled"
            history.clear()
        else:
            moved, bent = higher.free - point.free, point.gradient - higher.gradient
            if longest > NEARBY:
                history.clear()
            elif moved @ bent > 0:
                history = [*history[1 - MEMORY :], (moved, bent)]
            point, iterations = higher, iterations + 1
        if reason:
            break
    gradient = float(np.abs(point.gradient).max(initial=0))
    return point, Convergence(
        not reason,
        reason or "converged",
        iterations,
        gradient,
        len(point.nodes),
        unsettled,
    )


def _direction(point: Point, history: list[tuple[Floats, Floats]]) -> Floats:
    """The two-loop recursion (Nocedal, 1980)."""
    remainder, amounts = point.gradient, []
    for moved, bent in reversed(history):
        amounts.append(moved @ remainder / (moved @ bent))
        remainder = remainder - amounts[-1] * bent
    step = point.em_step(remainder)
    for (moved, bent), amount in zip(history, reversed(amounts), strict=True):
        step = step + (amount - bent @ step / (moved @ bent)) * moved
    return step


def _shortened(point: Point, step: Floats, moves: Floats) -> Floats:
    """Rein in each item by itself, so that one wild item does not hold the others back."""
    longest = np.append(np.abs(step), 0)
    index = point.parameters.items.index
    np.maximum.at(longest, index, np.broadcast_to(moves, index.shape))
    return step / np.maximum(1, longest[:-1] / LONGEST_STEP)


def _higher(point: Point, step: Floats) -> Point | None:
    noise = 1e-10 * abs(point.value)
    for shrink in 0.4 ** np.arange(12):
        trial = replace(point, free=point.free + shrink * step)
        if trial.value >= point.value - noise:
            return trial
    return None
