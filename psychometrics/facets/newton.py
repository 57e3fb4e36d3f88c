"""Newton's method on all parameters at once.

The largest facet is eliminated exactly, and the rest is solved by conjugate gradients, so a step
costs a few passes over the ratings however sparse the design is.
"""

from dataclasses import dataclass

import numpy as np

from ..arrays import Bools, Floats, Ints, ratio
from .chains import Operator, chain_inverse
from .likelihood import Design, Likelihood, evaluate

LONGEST_OWN_STEP = 2.0  # logits; damps a parameter that starts on a flat part of its curve
LONGEST_STEP = 8.0
PLAIN_PASSES = 40  # of conjugate gradients, before looking for a chain
NO_CURVATURE = 1e-9  # information along a step below which the maximum lies at infinity


@dataclass(frozen=True)
class Constraints:
    """Which parameters may move, and the groups (numbered from 1) that must keep their sum."""

    free: Bools
    group: Ints


@dataclass(frozen=True)
class Solution:
    main: Floats
    rest: Floats
    iterations: int
    converged: bool
    largest_step: float
    escape: tuple[Floats, Floats] | None  # a direction in which the likelihood rises for ever


class _Diagonal:
    """A diagonal information matrix that is inverted within the constraints."""

    def __init__(self, information: Floats, gradient: Floats, constraints: Constraints) -> None:
        self.group, self.free = constraints.group, constraints.free
        self._weigh(np.maximum(information, 1e-30))
        damped = np.maximum(information, np.abs(self.feasible(gradient)) / LONGEST_OWN_STEP)
        self.damping = damped - information
        self._weigh(np.maximum(damped, 1e-30))

    def _weigh(self, information: Floats) -> None:
        self.weight = self.free / information
        totals = np.bincount(self.group, self.weight, 1).astype(float)
        self.share = np.nan_to_num(ratio(1.0, totals))
        self.share[0] = 0

    def feasible(self, gradient: Floats) -> Floats:
        """The gradient less the part that the constraints absorb."""
        multiplier = np.bincount(self.group, gradient * self.weight, 1) * self.share
        return (gradient - multiplier[self.group]) * self.free

    def norm(self, gradient: Floats) -> float:
        return float((np.square(gradient) * self.weight).sum())

    def project(self, step: Floats) -> Floats:
        """The nearest step that keeps every group's sum."""
        return step - (np.bincount(self.group, step, 1) * self.share)[self.group] * self.weight

    def solve(self, gradient: Floats) -> Floats:
        return self.feasible(gradient) * self.weight


def _conjugate_gradients(
    times: Operator,
    precondition: Operator,
    rest: _Diagonal,
    residual: Floats,
    goal: float,
    most: int,
) -> tuple[Floats, Floats]:
    """A step towards solving `times(step) = residual`, and the residual that it leaves."""
    step, search, size = np.zeros(len(residual)), np.zeros(len(residual)), 1.0
    for _ in range(most):
        if rest.norm(residual) <= goal:
            break
        scaled = precondition(residual)
        size, before = (residual * scaled).sum(), size
        search = scaled + size / before * search
        image = times(search)
        curvature = (search * image).sum()
        if curvature <= 0 or size <= 0:
            break
        step += size / curvature * search
        residual = rest.feasible(residual - size / curvature * image)
    return step, residual


def _direction(
    at: Likelihood, on_main: Constraints, on_rest: Constraints, accuracy: float
) -> tuple[Floats, Floats, bool]:
    """The Newton step, and whether conjugate gradients reached the relative `accuracy`."""
    main = _Diagonal(at.main_information, at.main_gradient, on_main)
    rest = _Diagonal(at.rest_information, at.rest_gradient, on_rest)

    def times(step: Floats) -> Floats:
        return at.to_rest(-main.solve(at.to_main(step)), step) + rest.damping * step

    def scaled(residual: Floats) -> Floats:
        return residual * rest.weight

    absorbed = at.to_rest(main.solve(at.main_gradient), np.zeros(len(rest.weight)))
    residual = rest.feasible(at.rest_gradient - absorbed)
    goal = max(rest.norm(residual) * accuracy**2, 1e-26)
    step, residual = _conjugate_gradients(times, scaled, rest, residual, goal, PLAIN_PASSES)
    if rest.norm(residual) > goal:
        chain = chain_inverse(at, main.weight, rest.weight)
        better = (lambda residual: rest.project(chain(residual))) if chain else scaled
        more, residual = _conjugate_gradients(
            times, better, rest, residual, goal, 2 * len(step) + 50
        )
        step += more
    return main.solve(at.main_gradient - at.to_main(step)), step, rest.norm(residual) <= goal


def maximise(
    design: Design,
    start: tuple[Floats, Floats],
    constraints: tuple[Constraints, Constraints],
    tolerance: float,
    max_iterations: int,
) -> Solution:
    """Climb from a start that meets the constraints until the Newton step is below tolerance."""
    main, rest = start
    at, longest = evaluate(design, main, rest), np.inf
    for iteration in range(1, max_iterations + 1):
        accuracy = 1e-2 if longest > 0.3 and iteration < 5 else 1e-4
        by_main, by_rest, exact = _direction(at, *constraints, accuracy)
        longest = float(max(np.abs(by_main).max(), np.abs(by_rest).max(initial=0)))
        if longest < tolerance and exact and accuracy < 1e-2:
            return Solution(main + by_main, rest + by_rest, iteration, True, longest, None)
        gain = (at.main_gradient * by_main).sum() + (at.rest_gradient * by_rest).sum()
        if longest > 0.01 and gain < NO_CURVATURE * longest**2:
            return Solution(main, rest, iteration, False, longest, (by_main, by_rest))
        length, before = LONGEST_STEP / max(longest, LONGEST_STEP), at.loglik
        for _ in range(40):
            at = evaluate(design, main + length * by_main, rest + length * by_rest)
            if at.loglik >= before + 0.01 * length * gain - 1e-12 * (1 + abs(before)):
                break
            length /= 2
        main, rest = main + length * by_main, rest + length * by_rest
    return Solution(main, rest, max_iterations, False, longest, None)
