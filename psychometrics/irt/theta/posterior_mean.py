"""EAP (Bock & Mislevy, 1982): the posterior's mean, with its SD as the standard error."""

import numpy as np

from ...arrays import Floats, Ints
from ..curves import LOWEST_LOG_P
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

    def __init__(
        self, items: Items, nodes: Floats, log_p: Floats, prior: Population, block: Block
    ) -> None:
        self.design, self.powers = block.design, nodes ** np.arange(3)[:, None]
        if items.has_sufficient_score.all() and log_p[0].min() > LOWEST_LOG_P:
            # Up to a constant, the log-likelihood is that of no points plus weighted score x theta.
            self.worth = block.linear(summable(items.weighted_scores))[1]
            base, self.weights = block.linear_in_gaps(log_p[0])
        else:
            self.worth, (base, self.weights) = None, block.linear(log_p)
        self.base = (base + summable(normal_log_weights(nodes, prior.mean, prior.sd)))[:, None]

    def __call__(self, rows: Ints | slice) -> tuple[Floats, Floats, Floats]:
        design = self.design[rows].astype(float)
        log_joint = self.base  # nodes x persons
        if len(self.weights):
            log_joint = self.weights.T @ design[:, -len(self.weights) :].T
            log_joint += self.base
        if self.worth is not None:
            linear = self.powers[1][:, None] * (design @ self.worth)
            log_joint = np.add(linear, log_joint, out=linear)
        # Single precision is four times as fast, and its error is below the quadrature's.
        density = np.empty(log_joint.shape, dtype=np.float32)
        np.subtract(log_joint, log_joint.max(axis=0), out=density)
        density.clip(-80, 0, out=density)  # numbers near underflow are slow
        np.copyto(log_joint, np.exp(density, out=density))
        mass, first, second = np.einsum("kq,qn->kn", self.powers, log_joint)
        mean = first / mass
        return mean, np.sqrt(second / mass - mean**2), np.zeros_like(mean)
