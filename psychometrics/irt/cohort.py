"""Where a cohort stands on a scale that is already fixed."""

import numpy as np

from ..arrays import Floats
from .items import Items, Population
from .quadrature import normal_log_weights
from .sum_scores import raw_score_probabilities
from .theta.posterior_mean import posterior_nodes


def population_from_raw_scores(items: Items, counts: Floats, start: Population) -> Population:
    """The normal distribution under which these counts of each raw score are likeliest, by EM."""
    nodes = posterior_nodes(items, start)
    likelihood = raw_score_probabilities(items, nodes)[counts > 0]
    mean, sd, shares = start.mean, start.sd, counts[counts > 0] / counts.sum()
    for _ in range(200):
        joint = likelihood * np.exp(normal_log_weights(nodes, mean, sd)) + 1e-300
        mass = shares @ (joint / joint.sum(axis=1, keepdims=True))
        before, mean = (mean, sd), float(mass @ nodes)
        sd = max(float(np.sqrt(mass @ (nodes - mean) ** 2)), float(nodes[1] - nodes[0]))
        if np.allclose(before, (mean, sd), rtol=0, atol=1e-6):
            break
    return Population(mean, sd)
