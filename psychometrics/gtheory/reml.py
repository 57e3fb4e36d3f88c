"""REML variance components: for one large study, or for thousands of tiny ones at once.

The covariance is V = R + Z G Z'. R holds the effects that involve persons, so it has one small
block per person and is inverted once per pattern. What remains is one system in the levels that
persons share (raters, tasks and so on), which `systems.py` solves.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints, within
from .anova import Partitions, contrasts
from .mixed_model import DirectSystem, IterativeSystem, System, strata
from .observations import Observations

_MAX_STEPS = 300

DIRECT_LIMIT = 5000  # shared levels; a dense matrix of this order takes 200 MB

_FLOOR = 1e-7  # of a person's own variance
_TOLERANCE = 1e-9
_CHUNK = 2_000_000  # array entries handled at a time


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


@dataclass(frozen=True)
class RemlFit:
    """Variances of the kept effects, and -2 restricted log-likelihood (NaN unless `exact`)."""

    variances: Floats
    se: Floats
    criterion: float
    converged: bool
    exact: bool


def fit_reml(data: Observations, direct_limit: int = DIRECT_LIMIT) -> RemlFit:
    """Average-information REML (Gilmour, Thompson & Cullis) from Henderson's estimates."""
    spread = data.scores.std()
    scores = (data.scores - data.scores.mean()) / spread
    layers = strata(scores, data.partitions, data.design)
    exact = layers[0].model.shared.shape[1] <= direct_limit
    systems = [(DirectSystem if exact else IterativeSystem)(layer.model) for layer in layers]
    constant = (len(scores) - 1) * np.log(2 * np.pi * spread**2)
    size = len(data.partitions.kept)
    information = np.eye(size)

    def surface(points: Floats, _: Ints) -> Surface:
        nonlocal information
        criterion, gradient, information = constant, np.zeros(size), 1e-12 * np.eye(size)
        for layer, system in zip(layers, systems, strict=True):
            value, slope, curvature = _evaluate(system, layer.scores, layer.mixing @ points[0])
            criterion += value + layer.constant
            gradient += slope @ layer.mixing
            information += layer.mixing.T @ curvature @ layer.mixing
        return Surface(np.array([criterion]), gradient[None], information[None])

    start = np.maximum(data.partitions.components(scores[None]), 1e-3)
    floor = np.append(np.full(size - 1, 1e-10), 1e-6)
    tolerance, steps = (1e-8, 300) if exact else (1e-3, 30)
    found = minimise(surface, start, floor, tolerance, steps)
    variances = found.variances[0] * spread**2
    se, inside = np.full(len(variances), np.nan), variances > 0
    se[inside] = np.sqrt(2 * np.abs(np.linalg.inv(information[inside][:, inside]).diagonal()))
    return RemlFit(
        variances, se * spread**2, float(found.criterion[0]), bool(found.converged[0]), exact
    )


def _evaluate(system: System, scores: Floats, variances: Floats) -> tuple[float, Floats, Floats]:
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


def balanced_reml(parts: Partitions, scores: Floats) -> Floats:
    """Components, persons x kept effects, for persons who share one balanced arrangement.

    Mean squares are independent scaled chi-squares, so the likelihood depends on them alone.
    """
    squares, expected = parts.mean_squares(scores), parts.expected_mean_squares
    above = [[k for k, b in enumerate(parts.kept) if a < b] for a in parts.kept]
    if all(parts.contains[i, j] or parts.contains[j, i] for s in above for i in s for j in s):
        parents = [min(s, key=lambda k: len(parts.kept[k])) for s in above[:-1]]
        pooled = _pool(squares, parts.df, parents)
        pooled[:, :-1] -= pooled[:, parents]
        return pooled / expected.diagonal()
    # With three crossed facets, "no negative component" is more than an order on mean squares.
    components = parts.components(scores)
    rows = np.flatnonzero((components < 0).any(axis=1))
    scale = scores[rows].var(axis=1, ddof=1)[:, None]
    squares = squares[rows] / scale
    outer = np.einsum("mk,ml->mkl", expected, expected)

    def surface(variances: Floats, which: Ints) -> Surface:
        means = variances @ expected.T
        fit = squares[which] / means
        return Surface(
            (np.log(means) + fit) @ parts.df,
            (parts.df * (1 - fit) / means) @ expected,
            np.einsum("nm,mkl->nkl", parts.df / means**2, outer),
            np.einsum("nm,mkl->nkl", parts.df * (2 * fit - 1) / means**2, outer),
        )

    if len(rows):
        start = np.maximum(components[rows] / scale, 0.01)
        found = minimise(surface, start, _floor(len(parts.kept)), _TOLERANCE)
        components[rows] = np.where(found.converged[:, None], found.variances * scale, np.nan)
    return components


def unbalanced_reml(groups: Ints, scores: Floats) -> Floats:
    """Components, persons x effects, where `groups` is persons x effects x scores.

    Such small likelihoods can have two peaks, so the search starts from equal components and from
    a large residual, and keeps the better end.
    """
    count, effects, size = groups.shape
    components = np.zeros((count, effects))
    varied = np.flatnonzero(np.ptp(scores, axis=1) > 0)
    step = max(1, _CHUNK // (2 * effects * size**2))
    for start in range(0, len(varied), step):
        rows = varied[start : start + step]
        components[rows] = _search(groups[rows], scores[rows])
    return components


def _search(groups: Ints, scores: Floats) -> Floats:
    count, effects, size = groups.shape
    basis = contrasts(size)
    kernels = basis.T @ (groups[..., :, None] == groups[..., None, :]) @ basis
    scale = scores.var(axis=1, ddof=1)[:, None]
    values = (scores @ basis / np.sqrt(scale))[..., None]

    def surface(variances: Floats, which: Ints) -> Surface:
        own, y = kernels[which % count], values[which % count]
        covariance = np.einsum("nk,nkij->nij", variances, own)
        inverse = np.linalg.inv(covariance)
        projected = inverse @ y
        spread = (own @ projected[:, None])[..., 0]
        turned = inverse[:, None] @ own
        flat = len(which), effects, -1
        information = turned.reshape(flat) @ turned.mT.reshape(flat).mT
        return Surface(
            np.linalg.slogdet(covariance)[1] + np.sum(y * projected, axis=(1, 2)),
            np.einsum("nkii->nk", turned) - (spread @ projected)[..., 0],
            information,
            2 * spread @ inverse @ spread.mT - information,
        )

    starts = np.repeat([np.full(effects, 1 / effects), np.eye(effects)[-1]], count, axis=0)
    found = minimise(surface, starts, _floor(effects), _TOLERANCE)
    criteria = np.where(found.converged, found.criterion, np.inf).reshape(2, count)
    best = np.arange(count) + count * (criteria[1] < criteria[0] - 1e-6)
    return np.where(found.converged[best, None], found.variances[best] * scale, np.nan)


def _floor(effects: int) -> Floats:
    return np.append(np.zeros(effects - 1), _FLOOR)


def _pool(squares: Floats, df: Floats, parents: list[int]) -> Floats:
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
