"""REML variance components: for one large study, or for thousands of tiny ones at once.

The covariance is V = R + Z G Z'. R holds the effects that involve persons, so it has one small
block per person and is inverted once per pattern. What remains is one system in the levels that
persons share (raters, tasks and so on), which `mixed_model` solves.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints, within
from .anova import Partitions, contrasts
from .mixed_model import DirectSystem, IterativeSystem, MixedModelSystem, split_into_strata
from .observations import Observations

_MAX_STEPS = 300


class Criterion(NamedTuple):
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
    evaluate: Callable[[Floats, Ints], Criterion],
    start: Floats,
    floor: Floats,
    tolerance: float,
    max_steps: int = _MAX_STEPS,
) -> Minimum:
    """Minimise many criteria at once by Newton's method, with each variance above its `floor`.

    `start` is problems x variances, and `evaluate` gets trial points and their problems' numbers.

    A search ends when a full step would lower the criterion by about `tolerance` or less. A
    lowering of t is a move of about sqrt(t) standard errors.
    """
    count = len(start)
    point, step = np.maximum(start, floor), np.zeros_like(start)
    criterion, converged = np.full(count, np.inf), np.zeros(count, bool)
    active = np.arange(count)
    for _ in range(max_steps):
        trial = np.maximum(point[active] + step[active], floor)
        current = evaluate(trial, active)
        worse = current.criterion > criterion[active] + 1e-9 + 1e-13 * np.abs(criterion[active])
        proposal = _bounded_step(current, trial - floor)
        gain = -np.sum(proposal * current.gradient, axis=1)
        better = active[~worse]
        point[better], criterion[better] = trial[~worse], current.criterion[~worse]
        step[active] = np.where(worse[:, None], step[active] / 3, proposal)
        lost_in_rounding = (np.abs(step[active]) <= 1e-9 * point[active]).all(axis=1)
        converged[active] = (~worse & (gain < tolerance)) | lost_in_rounding
        active = active[~converged[active]]
        if not len(active):
            break
    point = np.where(converged[:, None], point + step, point)
    return Minimum(np.where(point > floor * 1.001, point, 0.0), criterion, converged)


def _bounded_step(current: Criterion, room: Floats) -> Floats:
    """Go down the quadratic model, stopping each variance that reaches its floor."""
    count, size = room.shape
    identity = np.eye(size)
    scale = np.sqrt(np.maximum(np.einsum("nkk->nk", current.information), 1e-300))
    outer = scale[:, :, None] * scale[:, None, :]
    gradient, room = current.gradient / scale, room * scale
    free = (room > 1e-12) | (gradient < 0)

    def among(matrix: Floats, chosen: Bools) -> Floats:
        return np.where(chosen[:, :, None] & chosen[:, None, :], matrix, identity)

    curvature = current.information / outer + 1e-10 * identity
    if current.hessian is not None:
        exact = current.hessian / outer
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


DIRECT_LIMIT = 5000  # shared levels; a dense matrix of this order takes 200 MB


@dataclass(frozen=True)
class RemlFit:
    """Variances of the kept effects, and -2 restricted log-likelihood (NaN unless `exact`)."""

    variances: Floats
    se: Floats
    criterion: float
    converged: bool
    exact: bool


def fit_reml(data: Observations, direct_limit: int = DIRECT_LIMIT) -> RemlFit:
    """Estimate the components, in squared score points, by average-information REML.

    The method is Gilmour, Thompson & Cullis's, from Henderson's estimates. With more than
    `direct_limit` shared levels, the equations are solved iteratively and their traces estimated.
    """
    spread = data.scores.std()
    scores = (data.scores - data.scores.mean()) / spread
    strata = split_into_strata(scores, data.partitions, data.design)
    exact = strata[0].model.shared.shape[1] <= direct_limit
    systems = [(DirectSystem if exact else IterativeSystem)(stratum.model) for stratum in strata]
    constant = (len(scores) - 1) * np.log(2 * np.pi * spread**2)
    size = len(data.partitions.kept)
    information = np.eye(size)

    def evaluate(points: Floats, _: Ints) -> Criterion:
        nonlocal information
        criterion, gradient, information = constant, np.zeros(size), 1e-12 * np.eye(size)
        for stratum, system in zip(strata, systems, strict=True):
            value, slope, curvature = _evaluate(system, stratum.scores, stratum.mixing @ points[0])
            criterion += value + stratum.constant
            gradient += slope @ stratum.mixing
            information += stratum.mixing.T @ curvature @ stratum.mixing
        return Criterion(
            criterion=np.array([criterion]), gradient=gradient[None], information=information[None]
        )

    start = np.maximum(data.partitions.components(scores[None]), 1e-3)
    floor = np.append(np.full(size - 1, 1e-10), 1e-6)
    tolerance, steps = (1e-8, 300) if exact else (1e-3, 30)
    minimum = minimise(evaluate, start, floor, tolerance, steps)
    variances = minimum.variances[0] * spread**2
    se, inside = np.full(len(variances), np.nan), variances > 0
    se[inside] = np.sqrt(2 * np.abs(np.linalg.inv(information[inside][:, inside]).diagonal()))
    return RemlFit(
        variances=variances,
        se=se * spread**2,
        criterion=float(minimum.criterion[0]),
        converged=bool(minimum.converged[0]),
        exact=exact,
    )


def _evaluate(
    system: MixedModelSystem, scores: Floats, variances: Floats
) -> tuple[float, Floats, Floats]:
    """-2 log-likelihood of independent columns of scores, its gradient and its information."""
    columns = scores.shape[1]
    log_determinant, traces = system.update(variances)
    projected = system.project(scores)
    squares, information = np.zeros(len(variances)), np.zeros((len(variances),) * 2)
    for column in projected.T:
        totals = np.column_stack([within(g, 0)(column)[g] for g in system.model.groups])
        squares += column @ totals
        information += totals.T @ system.project(totals, digits=5)
    # Average information is far from the expected one for a facet with few levels, until the
    # optimum. This factor, which is 1 there, makes the step exact for such a facet.
    factor = np.sqrt(np.maximum(columns * traces, 1e-12) / np.maximum(squares, 1e-12))
    criterion = columns * log_determinant + float(np.vdot(scores, projected))
    return criterion, columns * traces - squares, information * np.outer(factor, factor)


_FLOOR = 1e-7  # the least residual variance, as a share of a person's own score variance
_TOLERANCE = 1e-9
_CHUNK = 2_000_000  # array entries handled at a time


def balanced_reml(parts: Partitions, scores: Floats) -> Floats:
    """Estimate components, persons x kept effects, for persons with one balanced arrangement.

    `scores` is persons x scores. Mean squares are independent scaled chi-squares, so the likelihood
    depends on them alone.
    """
    squares, expected = parts.mean_squares(scores), parts.expected_mean_squares
    above = [[k for k, b in enumerate(parts.kept) if a < b] for a in parts.kept]
    if all(parts.contains[i, j] or parts.contains[j, i] for s in above for i in s for j in s):
        parents = [min(s, key=lambda k: len(parts.kept[k])) for s in above[:-1]]
        pooled = _pool_mean_squares(squares, parts.df, parents)
        pooled[:, :-1] -= pooled[:, parents]
        return pooled / expected.diagonal()
    # With three crossed facets, "no negative component" is more than an order on mean squares.
    components = parts.components(scores)
    rows = np.flatnonzero((components < 0).any(axis=1))
    scale = scores[rows].var(axis=1, ddof=1)[:, None]
    squares = squares[rows] / scale
    outer = np.einsum("mk,ml->mkl", expected, expected)

    def evaluate(variances: Floats, which: Ints) -> Criterion:
        means = variances @ expected.T
        fit = squares[which] / means
        return Criterion(
            criterion=(np.log(means) + fit) @ parts.df,
            gradient=(parts.df * (1 - fit) / means) @ expected,
            information=np.einsum("nm,mkl->nkl", parts.df / means**2, outer),
            hessian=np.einsum("nm,mkl->nkl", parts.df * (2 * fit - 1) / means**2, outer),
        )

    if len(rows):
        start = np.maximum(components[rows] / scale, 0.01)
        minimum = minimise(evaluate, start, _floor(len(parts.kept)), _TOLERANCE)
        components[rows] = np.where(minimum.converged[:, None], minimum.variances * scale, np.nan)
    return components


def unbalanced_reml(groups: Ints, scores: Floats) -> Floats:
    """Estimate components, persons x effects, from persons x scores; NaN if the search fails.

    `groups` is persons x effects x scores, and gives each score's level.

    Such small likelihoods can have two peaks, so the search starts from equal components and from a
    large residual, and keeps the better end.
    """
    count, effects, size = groups.shape
    components = np.zeros((count, effects))
    varied = np.flatnonzero(np.ptp(scores, axis=1) > 0)
    step = max(1, _CHUNK // (2 * effects * size**2))
    for start in range(0, len(varied), step):
        rows = varied[start : start + step]
        components[rows] = _search_from_two_starts(groups[rows], scores[rows])
    return components


def _search_from_two_starts(groups: Ints, scores: Floats) -> Floats:
    count, effects, size = groups.shape
    basis = contrasts(size)
    kernels = basis.T @ (groups[..., :, None] == groups[..., None, :]) @ basis
    scale = scores.var(axis=1, ddof=1)[:, None]
    values = (scores @ basis / np.sqrt(scale))[..., None]

    def evaluate(variances: Floats, which: Ints) -> Criterion:
        kernel, y = kernels[which % count], values[which % count]
        covariance = np.einsum("nk,nkij->nij", variances, kernel)
        inverse = np.linalg.inv(covariance)
        projected = inverse @ y
        kernel_projected = (kernel @ projected[:, None])[..., 0]
        inverse_kernel = inverse[:, None] @ kernel
        flat = len(which), effects, -1
        information = inverse_kernel.reshape(flat) @ inverse_kernel.mT.reshape(flat).mT
        return Criterion(
            criterion=np.linalg.slogdet(covariance)[1] + np.sum(y * projected, axis=(1, 2)),
            gradient=np.einsum("nkii->nk", inverse_kernel) - (kernel_projected @ projected)[..., 0],
            information=information,
            hessian=2 * kernel_projected @ inverse @ kernel_projected.mT - information,
        )

    starts = np.repeat([np.full(effects, 1 / effects), np.eye(effects)[-1]], count, axis=0)
    minimum = minimise(evaluate, starts, _floor(effects), _TOLERANCE)
    criteria = np.where(minimum.converged, minimum.criterion, np.inf).reshape(2, count)
    best = np.arange(count) + count * (criteria[1] < criteria[0] - 1e-6)
    return np.where(minimum.converged[best, None], minimum.variances[best] * scale, np.nan)


def _floor(effects: int) -> Floats:
    return np.append(np.zeros(effects - 1), _FLOOR)


def _pool_mean_squares(squares: Floats, df: Floats, parents: list[int]) -> Floats:
    """Pool mean squares so that none is below its parent's: isotonic regression on a tree.

    An effect's pooled value is the least average over the subtrees that grow from it, or its
    parent's value if that is larger.
    """

    def subtrees(root: int) -> list[list[int]]:
        choices = [[[], *subtrees(k)] for k, parent in enumerate(parents) if parent == root]
        return [[root, *(k for part in picked for k in part)] for picked in product(*choices)]

    lowest = np.column_stack(
        [
            np.min([squares[:, tree] @ df[tree] / df[tree].sum() for tree in subtrees(k)], axis=0)
            for k in range(len(df))
        ]
    )
    for _ in parents:
        lowest[:, :-1] = np.maximum(lowest[:, :-1], lowest[:, parents])
    return lowest
