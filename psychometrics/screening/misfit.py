"""Item residuals summed within a set of examinees: a form, a school, or a run of rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from ..arrays import Floats, Ints
from ..irt.items import Items, Population
from ..irt.quadrature import normal_log_weights, posterior

NODES = np.linspace(-8, 8, 41)  # logits from the middle item
SKEW_GUARD = 0.5  # added to a sum's variance, which is too small where one answer is a rarity
EM_STEPS = 12


@dataclass(frozen=True)
class ItemCurves:
    """Items' curves at nodes that span them, in single precision for speed."""

    nodes: Floats
    log_p: Floats  # categories x items x nodes
    mean: Floats  # items x nodes
    variance: Floats
    slope: Floats  # items

    @classmethod
    def of(cls, items: Items) -> Self:
        """Tabulate the items' curves at nodes about their median difficulty."""
        steps = items.difficulties[np.isfinite(items.difficulties)]
        nodes = np.median(steps) + NODES / max(np.median(np.abs(items.slope)), 1e-6)
        log_p = np.log(np.maximum(items.probabilities(nodes), 1e-12))
        mean, variance = items.mean_and_variance(nodes)
        tables = {"log_p": log_p, "mean": mean, "variance": variance, "slope": items.slope}
        return cls(nodes, **{name: table.astype(np.float32) for name, table in tables.items()})

    def log_likelihood(self, codes: Ints) -> Floats:
        """Return persons x nodes, from persons x items scores that are negative if missing."""
        total = (codes == 0).astype(np.float32) @ self.log_p[0]
        for score in range(1, len(self.log_p)):
            total += (codes == score).astype(np.float32) @ self.log_p[score]
        return total

    def log_prior(self, population: Population) -> Floats:
        """Return the population's log weight at each node."""
        return normal_log_weights(self.nodes, population.mean, population.sd).astype(np.float32)

    def fit_population(self, log_likelihood: Floats) -> Population:
        """Estimate the mean and SD of theta by EM, from persons x nodes log-likelihoods.

        With its own mean and SD, a weak or a uniform set of examinees does not count as misfit.
        """
        likelihood = posterior(log_likelihood.copy())[0]
        weights, step = np.ones(len(self.nodes)), float(self.nodes[1] - self.nodes[0])
        population = Population()
        for _ in range(EM_STEPS):
            mass = weights * ((1 / (likelihood @ weights)) @ likelihood) / len(likelihood)
            mean = float(mass @ self.nodes)
            population = Population(
                mean, max(float(mass @ (self.nodes - mean) ** 2) ** 0.5, step / 2)
            )
            weights = np.exp(normal_log_weights(self.nodes, population.mean, population.sd)) + 1e-30
        return population

    def expected_counts(self, codes: Ints) -> Floats:
        """Categories x items: the expected count of each score, at the set's own mean and SD."""
        log_joint = self.log_likelihood(codes)
        weights = posterior(log_joint + self.log_prior(self.fit_population(log_joint)))[0]
        return (np.exp(self.log_p) * ((codes >= 0).T @ weights)).sum(axis=-1)

    def residuals(self, codes: Ints, population: Population | None = None) -> "Residuals":
        """Scores less their posterior expectations, under `population` or the examinees' own."""
        log_joint = self.log_likelihood(codes)
        log_joint += self.log_prior(population or self.fit_population(log_joint))
        weights, log_marginal = posterior(log_joint)
        cells = np.empty((3, *codes.shape), dtype=np.float32)
        cells[2] = codes >= 0
        np.subtract(codes, weights @ self.mean.T, out=cells[0])
        np.matmul(weights, self.variance.T, out=cells[1])
        if codes.min(initial=0) < 0:
            cells[:2] *= cells[2]
        return Residuals(cells, log_marginal)


@dataclass(frozen=True)
class Residuals:
    """Examinees' residuals about their posterior expected scores, in score points."""

    cells: Floats  # residual, model variance, and 1 if answered; each persons x items
    log_marginal: Floats  # each person's log-likelihood


@dataclass(frozen=True)
class Misfit:
    """The evidence and the size of the misfit of one or more sets. Those of separate forms add.

    For item j, R is the set's residual sum, V its model variance and n its number of answers.
    """

    chi2: Floats  # the sum of R^2 / V
    df: Floats
    excess: Floats  # the sum of (R^2 - V) / n, in squared shares of an item's points
    answers: Floats

    @classmethod
    def of(cls, sums: Floats, points: Ints | Floats) -> Self:
        """Compute the misfit from `Residuals.cells` summed within sets (3 x ... x items).

        `points` is each item's highest score.
        """
        residual, variance, n = sums
        squares, guarded = np.square(residual), variance + SKEW_GUARD
        excess = (squares - variance) / np.maximum(n, 1) / np.square(points, dtype=np.float32)
        parts = {
            "chi2": squares / guarded,
            "df": variance / guarded,
            "excess": excess,
            "answers": n,
        }
        return cls(**{name: part.sum(axis=-1, dtype=float) for name, part in parts.items()})

    def __add__(self, other: "Misfit") -> "Misfit":
        return Misfit(**{name: sums + vars(other)[name] for name, sums in vars(self).items()})

    @property
    def z(self) -> Floats:
        """The chi-square as a normal deviate, by Wilson and Hilferty's cube root."""
        spread = 2 / (9 * np.maximum(self.df, 1))
        return (np.cbrt(self.chi2 / np.maximum(self.df, 1)) - 1 + spread) / np.sqrt(spread)

    @property
    def size(self) -> Floats:
        """The RMS gap in the items' means, less sampling error, in shares of their points."""
        return np.sqrt(np.maximum(self.excess, 0) / np.maximum(self.answers, 1))


def sum_by_unit(values: Floats, unit: Ints, units: int) -> Floats:
    """Add persons x columns values into units x columns; `unit` numbers each person's from 0."""
    ones, column_starts = np.ones(len(unit), dtype=values.dtype), np.arange(len(unit) + 1)
    return scipy.sparse.csc_array((ones, unit, column_starts), (units, len(unit))) @ values


def remove_ability_shift(sums: Floats, slope: Floats) -> Floats:
    """Remove from residual sums the part that a higher or lower mean theta would explain.

    `sums` is as in `Misfit.of`, and `slope` has one value per item.
    """
    residual, variance, n = sums
    direction = variance * slope
    shift = (residual @ slope) / np.maximum(direction @ slope, 1e-9)
    return np.stack([residual - np.expand_dims(shift, -1) * direction, variance, n])


def item_gaps(sums: Floats, points: Ints) -> tuple[Floats, Floats]:
    """Return each item's observed less expected mean, as a share of its points and as a z value."""
    residual, variance, n = sums
    return residual / np.maximum(n, 1) / points, residual / np.sqrt(variance + SKEW_GUARD)
