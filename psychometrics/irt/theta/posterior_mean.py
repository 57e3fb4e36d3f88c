"""EAP (Bock & Mislevy, 1982): the posterior's mean, with its SD as the standard error."""

import numpy as np

from ...arrays import Floats, Ints, within
from ..items import Items, Population
from ..quadrature import node_spacing, normal_log_weights, spaced
from ..responses import Block, summable

NEGLIGIBLE = 18.0  # log-posterior below its peak


def posterior_nodes(items: Items, prior: Population) -> Floats:
    """Nodes that hold the posterior of every response pattern, the most extreme included."""
    wide = prior.mean + prior.sd * np.linspace(-40, 40, 321)
    curves = items.curves(wide)
    bottom, top = curves.log_p[0], curves.log_p[items.categories - 1, np.arange(len(items))]
    rising = items.slope[:, None] > 0
    extremes = np.stack([np.where(rising, bottom, top), np.where(rising, top, bottom)]).sum(axis=1)
    log_posterior = np.vstack([extremes, np.zeros_like(wide)])
    log_posterior += normal_log_weights(wide, prior.mean, prior.sd)
    held = wide[(log_posterior > log_posterior.max(axis=1)[:, None] - NEGLIGIBLE).any(axis=0)]
    information = curves.information.sum(axis=0).max()
    step = node_spacing(information, np.abs(items.slope).max(), prior.sd)
    return spaced(held[0], held[-1], 0.85 * step)  # a mean needs more nodes than a total


class PosteriorMeans:
    """Gives theta, its standard error, and 0: there is no side on which it is unbounded."""

    def __init__(self, nodes: Floats, log_p: Floats, prior: Population, block: Block) -> None:
        self.nodes, self.design = nodes, block.design
        base, self.weights = block.linear(summable(log_p))
        self.base = base + summable(normal_log_weights(nodes, prior.mean, prior.sd))

    def __call__(self, rows: Ints | slice) -> tuple[Floats, Floats, Floats]:
        log_joint = self.weights.T @ self.design[rows].astype(float).T  # nodes x persons
        log_joint += self.base[:, None]
        log_joint -= log_joint.max(axis=0)
        # Most nodes are far from any one examinee, and the exponential is the costly step.
        kept = np.flatnonzero(log_joint > -1.5 * NEGLIGIBLE)
        node, person = np.divmod(kept, log_joint.shape[1])
        total, theta = within(person, log_joint.shape[1]), self.nodes[node]
        density = np.exp(log_joint.ravel()[kept])
        mass = total(density)
        mean = total(density * theta) / mass
        return mean, np.sqrt(total(density * theta**2) / mass - mean**2), np.zeros_like(mean)
