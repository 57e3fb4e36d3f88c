"""REML variance components for unbalanced, sparse data.

The covariance is V = R + Z G Z'. R holds the effects that involve persons, so it has one small
block per person and is inverted once per pattern. What remains is one system in the levels that
persons share (raters, tasks and so on), which `systems.py` solves.
"""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Ints, within
from .newton import Surface, minimise
from .observations import Observations
from .strata import strata
from .systems import DirectSystem, IterativeSystem, System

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
