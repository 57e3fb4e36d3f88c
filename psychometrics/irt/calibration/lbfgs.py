"""Maximise the marginal log posterior by L-BFGS, preconditioned by EM's step.

SciPy's L-BFGS takes no preconditioner, and needs several times as many passes over the data.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...arrays import Floats, Ints
from .likelihood import ModelState
from .parameters import FIXED

MEMORY = 30  # pairs of s and y that are kept
LONGEST_STEP = 1.0
NEARBY = 0.3  # after a longer step, what was learnt about the curvature no longer holds
STEEPEST = 20.0  # logits per population SD; an item that gets there has no finite slope
FLATTEST = 0.02  # if no item gets further, the responses share no variance
MOST_NODES = 4000
SMALLEST_ROOT = 1e-6  # of the odds of guessing; this stands for 0


@dataclass(frozen=True)
class Convergence:
    """How the search ended. `nodes` is the number of quadrature nodes that it ended with."""

    converged: bool
    reason: str
    iterations: int
    max_gradient: float
    nodes: int
    unsettled: Ints  # the items to look at when it did not converge


@dataclass(frozen=True)
class _Iterate:
    """A state in the optimiser's coordinates, where guessing is twice the root of its odds.

    Without a prior the best guessing can be 0, where the logit is infinite. In these coordinates
    that is an ordinary maximum.
    """

    state: ModelState
    guessing: Ints  # which of the free parameters
    free: Floats
    jacobian: Floats  # the derivative of `free` by the state's own parameters

    @classmethod
    def of(cls, state: ModelState) -> Self:
        index = state.parameters.items.index[-1]
        guessing, free, jacobian = (
            index[index != FIXED],
            state.free.copy(),
            np.ones_like(state.free),
        )
        jacobian[guessing] = np.exp(free[guessing] / 2)
        free[guessing] = 2 * jacobian[guessing]
        return cls(state=state, guessing=guessing, free=free, jacobian=jacobian)

    @property
    def gradient(self) -> Floats:
        return self.state.gradient / self.jacobian

    @property
    def is_leaving_zero(self) -> bool:
        """Whether a guessing parameter at 0 should rise. The gradient vanishes there too."""
        return bool(((self.jacobian < 100 * SMALLEST_ROOT) & (self.gradient > 0)).any())

    def advance(self, step: Floats) -> ModelState:
        free = self.free + step
        free[self.guessing] = 2 * np.log(np.maximum(np.abs(free[self.guessing]) / 2, SMALLEST_ROOT))
        return replace(self.state, free=free)


def maximise_lbfgs(
    state: ModelState, tolerance: float, max_iterations: int
) -> tuple[ModelState, Convergence]:
    """Maximise the log posterior from `state`; return the last state and how the search ended.

    It has converged when the next step would move no parameter by as much as `tolerance`.
    """
    history: list[tuple[Floats, Floats]] = []
    iterations, reason = 0, ""
    while True:
        nodes = state.better_nodes()
        if nodes is not None and len(nodes) <= MOST_NODES:
            state = replace(state, nodes=nodes)
        current = _Iterate.of(state)
        step = _lbfgs_direction(current, history)
        at_zero = current.guessing[current.jacobian[current.guessing] < 2 * SMALLEST_ROOT]
        step[at_zero] = np.maximum(step[at_zero], 0)
        longest = float(np.abs(step).max(initial=0))
        steepness = np.abs(state.items.slope) * np.exp(state.group_table[1]).max()
        moves = np.abs(np.append(step, 0)[state.parameters.items.index]).max(axis=0)
        unsettled = np.flatnonzero(moves > max(tolerance, moves.max() / 4))
        if steepness.max() > STEEPEST:
            reason, unsettled = "a slope grows without limit", np.flatnonzero(steepness > STEEPEST)
        elif steepness.max() < FLATTEST or (nodes is not None and len(nodes) > MOST_NODES):
            reason, unsettled = "a group's responses show no variance in ability", unsettled[:0]
        elif longest < tolerance and not current.is_leaving_zero:
            break
        elif iterations == max_iterations:
            reason = f"parameters were still moving after {iterations} iterations"
        elif (improved := _line_search(current, _limit_step(state, step, moves))) is None:
            reason = "" if history else "no step improves the fit, though parameters are unsettled"
            history.clear()
        else:
            following = _Iterate.of(improved)
            # L-BFGS's pair: the change in the parameters, and in the negated gradient.
            s, y = following.free - current.free, current.gradient - following.gradient
            if longest > NEARBY:
                history.clear()
            elif s @ y > 0:
                history = [*history[1 - MEMORY :], (s, y)]
            state, iterations = improved, iterations + 1
        if reason:
            break
    gradient = float(np.abs(state.gradient).max(initial=0))
    return state, Convergence(
        converged=not reason,
        reason=reason or "converged",
        iterations=iterations,
        max_gradient=gradient,
        nodes=len(state.nodes),
        unsettled=unsettled,
    )


def _lbfgs_direction(current: _Iterate, history: list[tuple[Floats, Floats]]) -> Floats:
    """The two-loop recursion (Nocedal, 1980)."""
    q, alphas = current.gradient, []
    for s, y in reversed(history):
        alphas.append(s @ q / (s @ y))
        q = q - alphas[-1] * y
    step = current.jacobian * current.state.em_step(current.jacobian * q)
    for (s, y), alpha in zip(history, reversed(alphas), strict=True):
        step = step + (alpha - y @ step / (s @ y)) * s
    return step


def _limit_step(state: ModelState, step: Floats, moves: Floats) -> Floats:
    """Shorten each item's step separately, so that one wild item does not hold the others back."""
    longest = np.append(np.abs(step), 0)
    index = state.parameters.items.index
    np.maximum.at(longest, index, np.broadcast_to(moves, index.shape))
    return step / np.maximum(1, longest[:-1] / LONGEST_STEP)


def _line_search(current: _Iterate, step: Floats) -> ModelState | None:
    """Backtrack along `step` until the log posterior does not fall; None if it always does."""
    state = current.state
    noise = 1e-10 * abs(state.value)
    for shrink in 0.4 ** np.arange(12):
        trial = current.advance(shrink * step)
        if trial.value >= state.value - noise:
            return trial
    return None
