"""Reliability under the model."""

import numpy as np

from .items import Items, Population
from .quadrature import REACH, normal_log_weights


def marginal_reliability(items: Items, population: Population) -> float:
    """The population's mean of `I / (I + 1 / sd^2)`, where I is test information at theta."""
    nodes = population.mean + population.sd * np.linspace(-REACH, REACH, 121)
    information = items.information(nodes)
    weights = np.exp(normal_log_weights(nodes, population.mean, population.sd))
    return float(weights @ (information / (information + population.sd**-2)))
