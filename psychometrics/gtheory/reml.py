"""REML variance components for unbalanced, sparse data.

The covariance is V = R + Z G Z'. R holds the effects that involve persons, so it has one small
block per person and is inverted once per pattern. What remains is one system in the levels that
persons share (raters, tasks and so on), which `systems.py` solves.
"""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Ints, within
from .blocks import Model
from .newton import Surface, minimise
from .observations import Observations
from .systems import DirectSystem, IterativeSystem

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
    model = Model(data)
    exact = model.shared.shape[1] <= direct_limit
    system = DirectSystem(model) if exact else IterativeSystem(model)
    constant = (len(scores) - 1) * np.log(2 * np.pi * spread**2)
    information = np.eye(len(model.groups))

    def surface(points: Floats, _: Ints) -> Surface:
        nonlocal information
        log_determinant, traces = system.update(points[0])
        projected = system.project(scores[:, None])[:, 0]
        spread_out = np.column_stack([within(g, 0)(projected)[g] for g in model.groups])
        squares = projected @ spread_out
        information = spread_out.T @ system.project(spread_out)
        # Average information is far from the expected one for a facet with few levels, until the
        # optimum. This factor, which is 1 there, makes the step exact for such a facet.
        factor = np.sqrt(np.maximum(traces, 1e-12) / np.maximum(squares, 1e-12))
        information = information * np.outer(factor, factor) + 1e-12 * np.eye(len(factor))
        criterion = log_determinant + scores @ projected + constant
        return Surface(np.array([criterion]), (traces - squares)[None], information[None])

    start = np.maximum(data.partitions.components(scores[None]), 1e-3)
    floor = np.append(np.full(len(model.groups) - 1, 1e-10), 1e-6)
    tolerance, steps = (1e-8, 300) if exact else (1e-3, 30)
    found = minimise(surface, start, floor, tolerance, steps)
    variances = found.variances[0] * spread**2
    se, inside = np.full(len(variances), np.nan), variances > 0
    se[inside] = np.sqrt(2 * np.abs(np.linalg.inv(information[inside][:, inside]).diagonal()))
    return RemlFit(
        variances, se * spread**2, float(found.criterion[0]), bool(found.converged[0]), exact
    )
