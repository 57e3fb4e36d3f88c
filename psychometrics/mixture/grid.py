"""Functions of theta on a grid, as nodes x columns. No column's digits depend on another's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from ..arrays import Floats

# Whole numbers up to PEAK times multiples of 1 / KERNEL_UNITS add up exactly in a float64, in
# whatever order BLAS takes them.
PEAK, KERNEL_UNITS = 2.0**30, 2.0**22
FLOOR = 1e-12  # of a likelihood relative to its peak, so that rounding rules nothing out
TINY = 1e-300  # keeps a logarithm finite
LOG_PEAK = np.float32(np.log(PEAK))


@dataclass(frozen=True)
class Grid:
    nodes: Floats  # rising, with spacing that changes smoothly

    @cached_property
    def widths(self) -> Floats:
        return np.gradient(self.nodes)

    @cached_property
    def _diffusion(self) -> tuple[Floats, Floats]:
        """Eigenvalues and vectors of half the second derivative, made symmetric."""
        differences = np.diff(np.eye(len(self.nodes)), axis=0) / np.sqrt(self.widths)
        return np.linalg.eigh(-0.5 * (differences.T / np.diff(self.nodes)) @ differences)

    def kernel(self, sd: float) -> Floats:
        """Row g is the distribution of node g plus a normal effect.

        It solves the heat equation on the nodes, so its mean and variance are right even where
        the SD is less than their spacing.
        """
        rates, vectors = self._diffusion
        root = np.sqrt(self.widths)
        kernel = (vectors * np.exp(rates * sd**2)) @ vectors.T * (root / root[:, None])
        return np.rint(np.maximum(kernel, 0) * KERNEL_UNITS) / KERNEL_UNITS

    def normal(self, mean: Floats | float, sd: float) -> Floats:
        """Weights of normal distributions, a column for each mean."""
        density = np.exp(-0.5 * np.minimum(((self.nodes[:, None] - mean) / sd) ** 2, 400))
        density *= self.widths[:, None]
        return density / density.sum(axis=0)


def whole(log_likelihood: Floats) -> tuple[Floats, Floats]:
    """Likelihoods (... x nodes x columns) as whole numbers up to PEAK, and their peaks' logs."""
    peak = log_likelihood.max(axis=-2, keepdims=True)
    scaled = (log_likelihood - (peak - LOG_PEAK)).astype(np.float32, copy=False)
    np.maximum(scaled, -5, out=scaled)  # arithmetic near underflow is slow
    return np.rint(np.exp(scaled, out=scaled), out=scaled), peak[..., 0, :].astype(float)


class Distribution:
    """Each column's distribution function, from weights that are proportional to its masses.

    Simpson's rule, with midpoints by cubic interpolation of the log; between nodes it is linear
    in normal deviates. Both interpolations are exact for a normal curve, so the grid can be coarse.
    """

    def __init__(self, grid: Grid, weights: Floats) -> None:
        at_nodes = np.maximum(weights / weights.max(axis=0), 1e-30).astype(np.float32)
        logs = np.log(at_nodes)
        middle = (logs[:-1] + logs[1:]) / 2
        middle[1:-1] += np.clip(middle[1:-1] / 8 - (logs[:-3] + logs[3:]) / 16, -0.5, 0.5)
        cells = at_nodes[:-1] + 4 * np.exp(middle) + at_nodes[1:]
        self.nodes, self.below = grid.nodes, np.zeros(weights.shape)
        for node, cell in enumerate(cells):
            np.add(self.below[node], cell, out=self.below[node + 1])

    def _deviates(self, cell: np.ndarray) -> Floats:
        ends = self.below[np.stack([cell, cell + 1]), np.arange(len(cell))] / self.below[-1]
        return scipy.special.ndtri(np.clip(ends, FLOOR, 1 - FLOOR))

    def quantile(self, share: float) -> Floats:
        cell = (self.below[1:-1] < share * self.below[-1]).sum(axis=0)
        left, right = self._deviates(cell)
        along = np.clip((scipy.special.ndtri(share) - left) / np.maximum(right - left, FLOOR), 0, 1)
        return self.nodes[cell] + along * np.diff(self.nodes)[cell]

    def interval(self, level: float) -> list[Floats]:
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, not {level}")
        return [self.quantile(0.5 - level / 2), self.quantile(0.5 + level / 2)]

    def above(self, cut: Floats | float) -> Floats:
        at = np.broadcast_to(cut, len(self.below[0]))
        cell = np.searchsorted(self.nodes[1:-1], at)
        left, right = self._deviates(cell)
        along = np.clip((at - self.nodes[cell]) / np.diff(self.nodes)[cell], 0, 1)
        return scipy.special.ndtr(-left - along * (right - left))
