"""The equations for the shared levels, C = L W' R^-1 W L + I, solved directly or iteratively.

W is the shared indicator and L holds each level's standard deviation. A fixed mean has no
prior, so its entry of I is 0. REML's projection is P = R^-1 - R^-1 W L C^-1 L W' R^-1.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import scipy

from ..arrays import Floats, Ints
from .blocks import Blocks, Model, Pattern

_CHUNK = 2_000_000  # array entries handled at a time
_PROBES = 16  # per effect; one with no more levels than this is probed exactly


class System(ABC):
    """What REML needs at one set of variances."""

    blocks: Blocks
    scale: Floats

    def __init__(self, model: Model) -> None:
        self.model = model

    def update(self, variances: Floats) -> tuple[float, Floats]:
        """Move to these variances; give log|R| + log|C|, and tr(P K) for each effect."""
        model = self.model
        self.blocks = Blocks(model, variances)
        self.scale = np.sqrt(np.append(1.0, variances[model.common]))[model.term, None]
        log_determinant, absorbed, common = self._factor(variances[model.common])
        traces = np.empty(len(variances))
        traces[model.own], traces[model.common] = self.blocks.traces - absorbed, common
        return self.blocks.log_determinant + log_determinant, traces

    def project(self, columns: Floats, digits: int = 7) -> Floats:
        """P times each column, to at least about this many digits."""
        weighted = self.blocks.solve(columns)
        return weighted - self._to_scores(self._solve(self._to_levels(weighted), digits))

    def _to_levels(self, weighted: Floats) -> Floats:
        return self.scale * (self.model.shared.T @ weighted)

    def _to_scores(self, levels: Floats) -> Floats:
        return self.blocks.solve(self.model.shared @ (self.scale * levels))

    @abstractmethod
    def _factor(self, common: Floats) -> tuple[float, Floats, Floats]:
        """log|C|, tr((R^-1 - P) K) for the own effects, and tr(P K) for the common ones."""

    @abstractmethod
    def _solve(self, right: Floats, digits: int) -> Floats:
        """C^-1 times each column."""


class DirectSystem(System):
    """A dense Cholesky factor: exact, in time cubic in the number of shared levels."""

    def _places(self, pattern: Pattern) -> Iterator[Ints]:
        """Where each block's entries lie in the flattened matrix."""
        step = max(1, _CHUNK // pattern.columns.shape[1] ** 2)
        for start in range(0, len(pattern.columns), step):
            columns = pattern.columns[start : start + step]
            yield columns[:, :, None] * len(self.scale) + columns[:, None, :]

    def _factor(self, common: Floats) -> tuple[float, Floats, Floats]:
        model, size = self.model, len(self.scale)
        pairs = list(zip(model.patterns, self.blocks.inverses, strict=True))
        self._inverse = cross = np.zeros((size, size))  # lets go of the last inverse
        for pattern, inverse in pairs:
            indicator = pattern.indicator()
            local = (indicator.T @ inverse @ indicator).ravel()
            for places in self._places(pattern):
                np.add.at(cross.ravel(), places.ravel(), np.tile(local, len(places)))
        cross *= self.scale
        cross *= self.scale.T
        matrix = cross.copy()
        matrix.ravel()[:: size + 1] += model.term > 0
        factor = scipy.linalg.cholesky(matrix.T, overwrite_a=True, check_finite=False)
        log_determinant = 2 * np.log(factor.diagonal()).sum()
        self._inverse = scipy.linalg.lapack.dpotri(factor, overwrite_c=True)[0].T
        self._inverse += np.tril(self._inverse, -1).T
        explained = np.bincount(model.term, np.einsum("ij,ij->i", self._inverse, cross))
        covariance = np.multiply(self._inverse, self.scale, out=cross)
        covariance *= self.scale.T
        absorbed = np.zeros(len(model.own))
        for pattern, inverse in pairs:
            met = sum(covariance.take(places).sum(axis=0) for places in self._places(pattern))
            weighted = inverse @ pattern.indicator()
            absorbed += np.tensordot(pattern.kernels(), weighted @ met @ weighted.T, 2)
        return log_determinant, absorbed, explained[1:] / common

    def _solve(self, right: Floats, digits: int) -> Floats:
        return self._inverse @ right


class IterativeSystem(System):
    """Conjugate gradients, with Hutchinson's trace estimates: linear in the number of scores.

    Each effect has its own fixed sign vectors, so only the small off-diagonal entries of Z' P Z
    add noise, and the same data always give the same answer.
    """

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        generator = np.random.default_rng(0)
        self._probes = []
        for kinds in model.kinds:
            if len(kinds) <= _PROBES:
                self._probes.append(np.eye(len(kinds)))
                continue
            # One rater's levels overlap most, so they go in separate probes.
            colours = min(int(kinds.max()) + 1, _PROBES)
            repeats = _PROBES // colours
            signs = generator.choice([-1.0, 1.0], (len(kinds), colours * repeats))
            mine = kinds[:, None] % colours == np.arange(colours * repeats) % colours
            self._probes.append(signs * mine / np.sqrt(repeats))
        self._starts: dict[int, Floats] = {}
        self._calls = 0

    def _factor(self, common: Floats) -> tuple[float, Floats, Floats]:
        model, self._calls = self.model, 0
        diagonal = np.zeros(len(self.scale))
        for pattern, inverse in zip(model.patterns, self.blocks.inverses, strict=True):
            indicator = pattern.indicator()
            local = np.sum(indicator * (inverse @ indicator), axis=0)
            np.add.at(diagonal, pattern.columns.ravel(), np.tile(local, len(pattern.rows)))
        self._prior = (model.term > 0).astype(float)[:, None]
        self._diagonal = diagonal[:, None] * self.scale**2 + self._prior

        # R^-1 - P = R^-1 1 g' + the sum of variance * R^-1 Z Z' P, where g gives the GLS mean.
        mean_weights = self._to_scores(self._solve(1 - self._prior, 7))
        absorbed = self._own_products(np.ones_like(mean_weights), mean_weights)
        traces = np.empty(len(common))
        for k, probes in enumerate(self._probes):
            columns = probes[model.groups[model.common[k]]]
            projected = self.project(columns, 5 if len(probes) > _PROBES else 7)
            traces[k] = np.vdot(columns, projected)
            absorbed += common[k] * self._own_products(columns, projected)
        return np.nan, absorbed, traces

    def _own_products(self, left: Floats, right: Floats) -> Floats:
        """The sum over columns of left' R^-1 K right, for each own effect."""
        weighted, products = self.blocks.solve(left), np.zeros(len(self.model.own))
        for pattern in self.model.patterns:
            rows = pattern.rows.T
            moments = weighted[rows].reshape(len(rows), -1) @ right[rows].reshape(len(rows), -1).T
            products += np.einsum("kij,ij->k", pattern.kernels(), moments)
        return products

    def _solve(self, right: Floats, digits: int) -> Floats:
        def times(levels: Floats) -> Floats:
            return self._to_levels(self._to_scores(levels)) + self._prior * levels

        def dots(one: Floats, other: Floats) -> Floats:
            return np.einsum("ij,ij->j", one, other) + 1e-300

        # Every Newton step solves the same series of systems, so the last answers are close.
        self._calls += 1
        solution = self._starts.setdefault(self._calls, np.zeros_like(right))
        residual = right - times(solution)
        direction = residual / self._diagonal
        size = dots(residual, direction)
        goal = 100.0**-digits * dots(right, right / self._diagonal) + 1e-299
        for _ in range(5000):
            if (size <= goal).all():
                return solution
            product = times(direction)
            length = size / dots(direction, product)
            solution += length * direction
            residual -= length * product
            scaled = residual / self._diagonal
            size, previous = dots(residual, scaled), size
            direction = scaled + size / previous * direction
        raise ValueError(
            "REML's equations could not be solved: the scores have almost no residual variance. "
            "Use the ANOVA method."
        )
