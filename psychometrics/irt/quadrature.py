"""Integration over theta on equally spaced nodes, as close together as the test needs."""

import numpy as np

from ..arrays import Floats

REACH = 6.0  # population SDs each side of the mean


def node_spacing(information: float, steepest: float, sd: float) -> float:
    """A step at which the trapezoid rule is good to about 1e-7 for each examinee.

    Its error is 2 exp(-2 pi^2 (posterior SD / step)^2) for a normal posterior, and about
    exp(-2 pi^2 / (slope step)) for a logistic curve.
    """
    return min(1.08 / np.sqrt(information + 1 / sd**2), 1.2 / max(steepest, 1e-9))


def space_nodes(low: float, high: float, step: float) -> Floats:
    """Return equally spaced nodes from `low` to `high`, at most `step` apart."""
    return np.linspace(low, high, int(np.ceil((high - low) / step)) + 1)


def subdivide(nodes: Floats, times: int) -> Floats:
    """Cut each interval between nodes into `times` equal parts."""
    return np.interp(np.arange((len(nodes) - 1) * times + 1) / times, np.arange(len(nodes)), nodes)


def normal_log_weights(nodes: Floats, mean: Floats | float, sd: Floats | float) -> Floats:
    """Log normal weights that sum to 1 along the last axis."""
    density = -0.5 * ((nodes - mean) / sd) ** 2
    return density - np.log(np.exp(density).sum(axis=-1, keepdims=True))


def posterior(log_joint: Floats) -> tuple[Floats, Floats]:
    """Return each row's posterior over the nodes, and its log marginal likelihood.

    `log_joint` is rows x nodes, and is overwritten.
    """
    peak = log_joint.max(axis=1, keepdims=True)
    log_joint -= peak
    # Clipped, because arithmetic on numbers near underflow is many times slower.
    floor = np.log(np.finfo(log_joint.dtype).tiny) / 3
    weights = np.exp(log_joint.clip(floor, 0, out=log_joint), out=log_joint)
    total = weights.sum(axis=1, keepdims=True)
    weights *= 1 / total
    return weights, (peak + np.log(total))[:, 0]
