"""Climb the marginal log posterior by L-BFGS, with EM's step as the first guess at the curvature.

SciPy's L-BFGS takes no such guess, and needs several times as many passes over the data.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...arrays import Floats, Ints
from .likelihood import Point
from .parameters import FIXED

MEMORY = 30
LONGEST_STEP = 1.0
NEARBY = 0.3  # after a longer step, what was learnt about the curvature no longer holds
STEEPEST = 20.0  # logits per population SD; an item that gets there has no finite slope
FLATTEST = 0.02  # if no item gets further, the responses share no variance
MOST_NODES = 4000
SMALLEST_ROOT = 1e-6


@dataclass(frozen=True)
class Convergence:
    converged: bool
    reason: str
    iterations: int
    max_gradient: float
    nodes: int
    unsettled: Ints  # the items to look at when it did not converge


@dataclass(frozen=True)
class _Place:
    """A point with the root of guessing's odds in place of its logit.

    Without a prior the best guessing can be 0. On this scale that is an ordinary maximum.
    """

    point: Point
    guessing: Ints  # which of the free parameters
    free: Floats
    stretch: Floats  # the derivative of `free` by the point's own

    @classmethod
    def of(cls, point: Point) -> Self:
        index = point.parameters.items.index[-1]
        guessing, free, stretch = index[index != FIXED], point.free.copy(), np.ones_like(point.free)
        stretch[guessing] = np.exp(free[guessing] / 2)
        free[guessing] = 2 * stretch[guessing]
        return cls(point, guessing, free, stretch)

    @property
    def gradient(self) -> Floats:
        return self.point.gradient / self.stretch

    @property
    def is_leaving_zero(self) -> bool:
        """Where the data want more guessing, 0 is flat too, but is no maximum."""
        return bool(((self.stretch < 100 * SMALLEST_ROOT) & (self.gradient > 0)).any())

    def moved(self, step: Floats) -> Point:
        free = self.free + step
        free[self.guessing] = 2 * np.log(np.maximum(np.abs(free[self.guessing]) / 2, SMALLEST_ROOT))
        return replace(self.point, free=free)


def climb(point: Point, tolerance: float, max_iterations: int) -> tuple[Point, Convergence]:
    """Stop when the next step would move no parameter by as much as `tolerance`."""
    history: list[tuple[Floats, Floats]] = []
    iterations, reason = 0, ""
    while True:
        nodes = point.better_nodes()
        if nodes is not None and len(nodes) <= MOST_NODES:
            point = replace(point, nodes=nodes)
        place = _Place.of(point)
        step = _direction(place, history)
        at_zero = place.guessing[place.stretch[place.guessing] < 2 * SMALLEST_ROOT]
        step[at_zero] = np.maximum(step[at_zero], 0)
        longest = float(np.abs(step).max(initial=0))
        steepness = np.abs(point.items.slope) * np.exp(point.group_table[1]).max()
        moves = np.abs(np.append(step, 0)[point.parameters.items.index]).max(axis=0)
        unsettled = np.flatnonzero(moves > max(tolerance, moves.max() / 4))
        if steepness.max() > STEEPEST:
            reason, unsettled = "a slope grows without limit", np.flatnonzero(steepness > STEEPEST)
        elif steepness.max() < FLATTEST or (nodes is not None and len(nodes) > MOST_NODES):
            reason, unsettled = "a group's responses show no variance in ability", unsettled[:0]
        elif longest < tolerance and not place.is_leaving_zero:
            break
        elif iterations == max_iterations:
            reason = f"parameters were still moving after {iterations} iterations"
        elif (higher := _higher(place, _shortened(point, step, moves))) is None:
            reason = "" if history else "no step improves the fit, though parameters are unsettled"
            history.clear()
        else:
            there = _Place.of(higher)
            moved, bent = there.free - place.free, place.gradient - there.gradient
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


def _direction(place: _Place, history: list[tuple[Floats, Floats]]) -> Floats:
    """The two-loop recursion (Nocedal, 1980)."""
    remainder, amounts = place.gradient, []
    for moved, bent in reversed(history):
        amounts.append(moved @ remainder / (moved @ bent))
        remainder = remainder - amounts[-1] * bent
    step = place.stretch * place.point.em_step(place.stretch * remainder)
    for (moved, bent), amount in zip(history, reversed(amounts), strict=True):
        step = step + (amount - bent @ step / (moved @ bent)) * moved
    return step


def _shortened(point: Point, step: Floats, moves: Floats) -> Floats:
    """Rein in each item by itself, so that one wild item does not hold the others back."""
    longest = np.append(np.abs(step), 0)
    index = point.parameters.items.index
    np.maximum.at(longest, index, np.broadcast_to(moves, index.shape))
    return step / np.maximum(1, longest[:-1] / LONGEST_STEP)


def _higher(place: _Place, step: Floats) -> Point | None:
    point = place.point
    noise = 1e-10 * abs(point.value)
    for shrink in 0.4 ** np.arange(12):
        trial = place.moved(shrink * step)
        if trial.value >= point.value - noise:
            return trial
    return None
