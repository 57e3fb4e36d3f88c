"""A cohort on a scale that is already fixed: where it stands, and its reliability."""

import numpy as np

from ..arrays import Floats
from .items import Items, Population
from .quadrature import REACH, normal_log_weights
from .sum_scores import raw_score_probabilities
from .theta import posterior_nodes

USUAL_CENTRE, USUAL_SLOPES = 4.0, (0.2, 5.0)  # of the median item, on a scale near 0 and 1


def marginal_reliability(items: Items, population: Population) -> float:
    """Return the population's mean of `I / (I + 1 / sd^2)`, where I is test information."""
    nodes = population.mean + population.sd * np.linspace(-REACH, REACH, 121)
    information = items.information(nodes)
    weights = np.exp(normal_log_weights(nodes, population.mean, population.sd))
    return float(weights @ (information / (information + population.sd**-2)))


def presumed_population(items: Items) -> Population:
    """Guess the population that a bank was scaled for.

    It is N(0, 1), unless the items show another scale: then their centre, with an SD of one logit.
    """
    sloped = items.take(items.slope != 0)
    centre, slope = np.nanmedian(sloped.difficulties), np.median(np.abs(sloped.slope))
    if abs(centre) <= USUAL_CENTRE and USUAL_SLOPES[0] <= slope <= USUAL_SLOPES[1]:
        return Population()
    return Population(float(centre), float(1 / slope))


def population_from_raw_scores(items: Items, counts: Floats, start: Population) -> Population:
    """Estimate a normal population by EM, from the count of each raw score from 0."""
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
