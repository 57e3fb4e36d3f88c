"""What both mixtures share: posteriors on a grid of theta, sampling, and the optimiser."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from numpy.typing import NDArray

from ..arrays import Floats, Ints
from ..residuals import check_level

# Whole numbers up to PEAK times multiples of 1 / KERNEL_UNITS add up exactly in a float64, in
# whatever order BLAS takes them.
PEAK, KERNEL_UNITS = 2.0**30, 2.0**22
FLOOR = 1e-12  # of a likelihood relative to its peak, so that rounding rules nothing out
TINY = 1e-300  # keeps a logarithm finite
LOG_PEAK = np.float32(np.log(PEAK))


@dataclass(frozen=True)
class Grid:
    """Quadrature nodes for theta, which need not be equally spaced."""

    nodes: Floats  # rising, with spacing that changes smoothly

    @cached_property
    def widths(self) -> Floats:
        """The length of the scale that each node stands for."""
        return np.gradient(self.nodes)

    @cached_property
    def _diffusion(self) -> tuple[Floats, Floats]:
        """Eigenvalues and vectors of half the second derivative, made symmetric."""
        differences = np.diff(np.eye(len(self.nodes)), axis=0) / np.sqrt(self.widths)
        return np.linalg.eigh(-0.5 * (differences.T / np.diff(self.nodes)) @ differences)

    def kernel(self, sd: float) -> Floats:
        """Return nodes x nodes, where row g is the distribution of node g plus N(0, sd^2).

        It solves the heat equation on the nodes, so its mean and variance are right even where the
        SD is less than their spacing.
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


def quantise_likelihoods(log_likelihood: Floats) -> tuple[Floats, Floats]:
    """Convert log-likelihoods (... x nodes x columns) to whole numbers from 0 to PEAK.

    Each column is scaled to its own maximum, whose log is returned too. Products of the whole
    numbers with a `Grid.kernel` are exact.
    """
    peak = log_likelihood.max(axis=-2, keepdims=True)
    scaled = (log_likelihood - (peak - LOG_PEAK)).astype(np.float32, copy=False)
    np.maximum(scaled, -5, out=scaled)  # arithmetic near underflow is slow
    return np.rint(np.exp(scaled, out=scaled), out=scaled), peak[..., 0, :].astype(float)


class GridPosterior:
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
        """Return each column's theta below which this share of its posterior lies."""
        cell = (self.below[1:-1] < share * self.below[-1]).sum(axis=0)
        left, right = self._deviates(cell)
        along = np.clip((scipy.special.ndtri(share) - left) / np.maximum(right - left, FLOOR), 0, 1)
        return self.nodes[cell] + along * np.diff(self.nodes)[cell]

    def interval(self, level: float) -> list[Floats]:
        """Return each column's lower and upper limit of the equal-tailed interval."""
        check_level(level)
        return [self.quantile(0.5 - level / 2), self.quantile(0.5 + level / 2)]

    def above(self, cut: Floats | float) -> Floats:
        """Return each column's probability that theta is at or above `cut`."""
        cuts = np.broadcast_to(cut, len(self.below[0]))
        cell = np.searchsorted(self.nodes[1:-1], cuts)
        left, right = self._deviates(cell)
        along = np.clip((cuts - self.nodes[cell]) / np.diff(self.nodes)[cell], 0, 1)
        return scipy.special.ndtr(-left - along * (right - left))


def to_odds(share: float) -> float:
    """Convert a share to odds. Shares are estimated as odds, which have no upper bound."""
    return share / (1 - share)


def to_share(odds: float) -> float:
    """Convert odds to a share."""
    return odds / (1 + odds)


SAMPLE = 8_000  # examinees; more would change a band's width by well under 1%


def hash_words(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """A 64-bit hash of each word: xor-shifts and odd multipliers."""
    words = (words ^ (words >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return words ^ (words >> np.uint64(32))


def sample_evenly(keys: NDArray[np.uint64], size: int) -> Ints:
    """Up to `size` rows, evenly spaced in the order of their keys.

    With a hash of each examinee's data as the key, the rows' own order cannot matter.
    """
    size = min(size, len(keys))
    return np.argsort(keys)[(2 * np.arange(size) + 1) * len(keys) // (2 * max(size, 1))]


DIFFERENCE_STEP = 0.004  # in the log of a parameter, for its numerical derivative
ENOUGH_GAIN = 0.1  # in log-likelihood, where one standard error costs 0.5
MOST_STEPS = 40
Parameters = dict[str, float]


def maximise_bhhh(
    log_likelihoods: Callable[[Parameters], Floats],
    start: Parameters,
    prior_cases: Parameters,
    fixed: Collection[str] = (),
) -> Parameters:
    """Find the posterior mode of positive parameters by Berndt, Hall, Hall and Hausman's method.

    `log_likelihoods` returns one value per examinee. Each parameter has a gamma prior with its mode
    at `start`, worth `prior_cases` observed cases, so that no disturbance is ever ruled out. Those
    named in `fixed` keep their starting values.
    """
    names = [name for name in start if name not in fixed]
    cases = np.array([prior_cases[name] for name in names])

    def parameters_at(logs: Floats) -> Parameters:
        return start | {n: start[n] * float(np.exp(x)) for n, x in zip(names, logs, strict=True)}

    def log_posterior(logs: Floats, by_person: Floats) -> float:
        return float(by_person.sum() + cases @ (logs - np.exp(logs)))

    logs = np.zeros(len(names))
    by_person = log_likelihoods(start)
    for _ in range(MOST_STEPS):
        nudged = [
            log_likelihoods(parameters_at(logs + nudge))
            for nudge in DIFFERENCE_STEP * np.eye(len(names))
        ]
        scores = (np.array(nudged) - by_person) / DIFFERENCE_STEP
        gradient = scores.sum(axis=1)
        # The diagonal is the curvature that comes from working in logs.
        curvature = scores @ scores.T + np.diag(
            np.maximum(-gradient, 0) + cases * np.exp(logs) + 1e-6
        )
        step = np.linalg.solve(curvature, gradient + cases * (1 - np.exp(logs)))
        step /= max(np.abs(step).max() / 1.5, 1)
        for _ in range(5):
            trial = log_likelihoods(parameters_at(logs + step))
            if (gain := log_posterior(logs + step, trial) - log_posterior(logs, by_person)) > 0:
                logs, by_person = logs + step, trial
                break
            step /= 3
        else:
            break
        if gain < ENOUGH_GAIN:
            break
    return parameters_at(logs)
