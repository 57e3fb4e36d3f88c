"""The restricted likelihood of a sparse mixed model, split into small independent blocks.

The scores' covariance is R + W L L W'. R holds the effects within a block (usually a person), so it
is block diagonal. W is the indicator of the levels that blocks share, and the diagonal L holds each
level's standard deviation. K is an effect's kernel: 1 where two scores share a level.

With C = I + L W' R^-1 W L, REML's projection is P = R^-1 - R^-1 W L C^-1 L W' R^-1. A fixed mean
has no prior, so its entry of I is 0.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from ..arrays import Floats, Ints
from ..long import first_rows, renumber
from ..solvers import column_dots, conjugate_gradients
from .anova import Partitions, contrasts, group_by_arrangement
from .design import Design, Effect
from .observations import Observations, check_observations

_CHUNK = 2_000_000  # array entries handled at a time
_PROBES = 16  # per effect; one with no more levels than this is probed exactly


@dataclass(frozen=True)
class BlockPattern:
    """Blocks whose scores are arranged alike, and so have the same block of R."""

    rows: Ints  # blocks x scores
    levels: Ints  # local effects x scores: each score's level
    columns: Ints  # blocks x the shared levels that a block meets
    local: Ints  # shared terms x scores: each score's place in `columns`

    def kernels(self) -> Floats:
        """Return K for each local effect: effects x scores x scores."""
        return (self.levels[:, :, None] == self.levels[:, None, :]).astype(float)

    def indicator(self) -> Floats:
        """Return the indicator of scores x the block's shared levels."""
        matrix = np.zeros((self.rows.shape[1], self.columns.shape[1]))
        matrix[np.arange(len(matrix)), self.local] = 1
        return matrix


class MixedModel:
    """The structure of R and W for these effects.

    `local_effects` and `shared_effects` number the effects within and across blocks.

    `shared` is the scores x shared levels indicator, and `term` gives each column's term: 0 for the
    grand mean, then the shared effects in turn. An empty effect makes the mean random instead.
    `kinds` sorts each shared effect's levels by all but its largest facet: rater x task by task.
    """

    def __init__(self, parts: Partitions, design: Design, effects: Sequence[Effect]) -> None:
        facets = [design.effect(facet) for facet in design.facets]
        # Usually persons, but a few persons who meet thousands of items are blocked by item.
        block = min(facets, key=lambda f: sum(parts.levels(e) for e in effects if not e >= f))
        self.groups = [parts.groups(effect) for effect in effects]
        self.local_effects = [k for k, effect in enumerate(effects) if effect >= block]
        self.shared_effects = [k for k, effect in enumerate(effects) if not effect >= block]
        fixed_mean = frozenset() not in effects
        terms = [frozenset[str]()] * fixed_mean + [effects[k] for k in self.shared_effects]
        sizes = np.array([parts.levels(term) for term in terms])
        self.term = np.repeat(np.arange(len(sizes)) + (not fixed_mean), sizes)
        columns = np.column_stack([parts.groups(term) for term in terms]) + (sizes.cumsum() - sizes)
        starts = np.arange(parts.size + 1) * len(sizes)
        self.shared = scipy.sparse.csr_array((np.ones(columns.size), columns.ravel(), starts))
        self.kinds = []
        for effect in (effects[k] for k in self.shared_effects):
            largest = [facet for facet in parts.codes if facet in effect][-1:]
            self.kinds.append(parts.groups(effect - {*largest})[first_rows(parts.groups(effect))])
        self.patterns = []
        for rows in group_by_arrangement(parts, block, facets):
            local = renumber(columns[rows[0]].ravel())[1]
            score, term = np.divmod(first_rows(local), len(sizes))
            levels = np.array([self.groups[k][rows[0]] for k in self.local_effects])
            met = columns[rows[:, score], term]
            self.patterns.append(
                BlockPattern(
                    rows=rows, levels=levels, columns=met, local=local.reshape(-1, len(sizes)).T
                )
            )


class BlockCovariance:
    """R at given variances: its inverse, log-determinant and tr(R^-1 K) for each local effect."""

    def __init__(self, model: MixedModel, variances: Floats) -> None:
        self.patterns = model.patterns
        self.inverses: list[Floats] = []
        self.log_determinant = 0.0
        self.traces = np.zeros(len(model.local_effects))
        for pattern in model.patterns:
            kernels = pattern.kernels()
            covariance = np.tensordot(variances[model.local_effects], kernels, 1)
            self.inverses.append(np.linalg.inv(covariance))
            self.log_determinant += len(pattern.rows) * np.linalg.slogdet(covariance)[1]
            self.traces += len(pattern.rows) * np.tensordot(kernels, self.inverses[-1], 2)

    def solve(self, columns: Floats) -> Floats:
        """R^-1 times each column."""
        solved = np.empty_like(columns)
        for pattern, inverse in zip(self.patterns, self.inverses, strict=True):
            rows = pattern.rows.T
            product = inverse @ columns[rows].reshape(len(rows), -1)
            solved[rows] = product.reshape(*rows.shape, -1)
        return solved


class MixedModelSystem(ABC):
    """The mixed-model equations at one set of variances. Subclasses differ in how they solve C."""

    blocks: BlockCovariance
    scale: Floats

    def __init__(self, model: MixedModel) -> None:
        self.model = model

    def update(self, variances: Floats) -> tuple[float, Floats]:
        """Move to these variances; give log|R| + log|C|, and tr(P K) for each effect."""
        model = self.model
        self.blocks = BlockCovariance(model, variances)
        self.scale = np.sqrt(np.append(1.0, variances[model.shared_effects]))[model.term, None]
        log_determinant, absorbed, shared = self._factor(variances[model.shared_effects])
        traces = np.empty(len(variances))
        traces[model.local_effects], traces[model.shared_effects] = (
            self.blocks.traces - absorbed,
            shared,
        )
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
    def _factor(self, shared: Floats) -> tuple[float, Floats, Floats]:
        """log|C|, tr((R^-1 - P) K) for the local effects, and tr(P K) for the shared ones."""

    @abstractmethod
    def _solve(self, right: Floats, digits: int) -> Floats:
        """C^-1 times each column."""


class DirectSystem(MixedModelSystem):
    """A dense Cholesky factor: exact, in time cubic in the number of shared levels."""

    def _places(self, pattern: BlockPattern) -> Iterator[Ints]:
        """Where each block's entries lie in the flattened matrix."""
        step = max(1, _CHUNK // pattern.columns.shape[1] ** 2)
        for start in range(0, len(pattern.columns), step):
            columns = pattern.columns[start : start + step]
            yield columns[:, :, None] * len(self.scale) + columns[:, None, :]

    def _factor(self, shared: Floats) -> tuple[float, Floats, Floats]:
        model, size = self.model, len(self.scale)
        pairs = list(zip(model.patterns, self.blocks.inverses, strict=True))
        self._inverse = cross = np.zeros((size, size))  # frees the previous inverse's memory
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
        absorbed = np.zeros(len(model.local_effects))
        for pattern, inverse in pairs:
            met = sum(covariance.take(places).sum(axis=0) for places in self._places(pattern))
            weighted = inverse @ pattern.indicator()
            absorbed += np.tensordot(pattern.kernels(), weighted @ met @ weighted.T, 2)
        return log_determinant, absorbed, explained[1:] / shared

    def _solve(self, right: Floats, digits: int) -> Floats:
        return self._inverse @ right


class IterativeSystem(MixedModelSystem):
    """Conjugate gradients, with Hutchinson's trace estimates: linear in the number of scores.

    Each effect has its own fixed sign vectors, so only the small off-diagonal entries of Z' P Z
    add noise, and the same data always give the same answer.
    """

    def __init__(self, model: MixedModel) -> None:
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
            in_probe = kinds[:, None] % colours == np.arange(colours * repeats) % colours
            self._probes.append(signs * in_probe / np.sqrt(repeats))
        self._starts: dict[int, Floats] = {}
        self._calls = 0

    def _factor(self, shared: Floats) -> tuple[float, Floats, Floats]:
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
        absorbed = self._local_products(np.ones_like(mean_weights), mean_weights)
        traces = np.empty(len(shared))
        for k, probes in enumerate(self._probes):
            columns = probes[model.groups[model.shared_effects[k]]]
            projected = self.project(columns, 5 if len(probes) > _PROBES else 7)
            traces[k] = np.vdot(columns, projected)
            absorbed += shared[k] * self._local_products(columns, projected)
        return np.nan, absorbed, traces

    def _local_products(self, left: Floats, right: Floats) -> Floats:
        """The sum over columns of left' R^-1 K right, for each local effect."""
        weighted, products = self.blocks.solve(left), np.zeros(len(self.model.local_effects))
        for pattern in self.model.patterns:
            rows = pattern.rows.T
            moments = weighted[rows].reshape(len(rows), -1) @ right[rows].reshape(len(rows), -1).T
            products += np.einsum("kij,ij->k", pattern.kernels(), moments)
        return products

    def _solve(self, right: Floats, digits: int) -> Floats:
        def multiply(levels: Floats) -> Floats:
            return self._to_levels(self._to_scores(levels)) + self._prior * levels

        def precondition(residual: Floats) -> Floats:
            return residual / self._diagonal

        goal = 100.0**-digits * column_dots(right, precondition(right)) + 1e-299

        def is_solved(residual: Floats) -> bool:
            return bool((column_dots(residual, precondition(residual)) <= goal).all())

        # Every Newton step solves the same series of systems, so the last answers are close.
        self._calls += 1
        solution = self._starts.setdefault(self._calls, np.zeros_like(right))
        residual = right - multiply(solution)
        residual = conjugate_gradients(
            multiply, precondition, solution, residual, is_solved=is_solved, max_steps=5000
        )
        if is_solved(residual):
            return solution
        raise ValueError(
            "REML's equations could not be solved: the scores have almost no residual variance. "
            "Use the ANOVA method."
        )


@dataclass(frozen=True)
class Stratum:
    """Independent columns of scores under one model, with variances `mixing @ components`."""

    model: MixedModel
    scores: Floats
    mixing: Floats
    constant: float = 0.0  # what rescaling the mean adds to -2 log-likelihood


def _crossed_facets(design: Design) -> list[str]:
    """The facets that are neither nested nor a nest."""
    nests = frozenset[str]().union(*design.nested_in.values())
    return [f for f in design.conditions if not design.nested_in[f] and f not in nests]


MIN_COMPLETE_SHARE = 0.7  # of the scores, for the incomplete scripts to be left out


def keep_complete_scripts(data: Observations) -> Observations:
    """Leave out the few scripts that lack a level of a facet that most have in full.

    One blank criterion would otherwise rule out `split_into_strata`, and cost many times the work.
    """
    parts, design = data.partitions, data.design
    if len(design.conditions) < 3:  # such a model is quick as it is
        return data
    for facet in sorted(_crossed_facets(design), key=lambda f: -parts.levels(frozenset([f]))):
        script = frozenset(design.facets) - {facet}
        full = (parts.counts(script) == parts.levels(frozenset([facet])))[parts.groups(script)]
        if full.all():
            break
        if full.mean() >= MIN_COMPLETE_SHARE:
            codes = {name: code[full] for name, code in parts.codes.items()}
            rest = check_observations(data.scores[full], codes, design, (), checked=False)
            if rest.partitions.kept == parts.kept and rest.partitions.separable:
                return rest
    return data


def split_into_strata(scores: Floats, parts: Partitions, design: Design) -> list[Stratum]:
    """Split the model by the largest facet that is complete everywhere, if there is one.

    When every script has all of its criteria, a script's mean and its contrasts between criteria
    are independent, and each follows the model without criteria. That model is many times smaller.
    """
    everything, kept = frozenset(design.facets), parts.kept
    complete = [
        facet
        for facet in _crossed_facets(design)
        if parts.levels(everything - {facet}) * parts.levels(frozenset([facet])) == parts.size
    ]
    if not complete or len(design.conditions) == 1:
        return [
            Stratum(
                model=MixedModel(parts, design, kept),
                scores=scores[:, None],
                mixing=np.eye(len(kept)),
            )
        ]
    facet = max(complete, key=lambda f: parts.levels(frozenset([f])))
    split, inner = frozenset([facet]), design.without(facet)
    units, size = parts.groups(everything - split), parts.levels(split)
    table = np.empty((parts.size // size, size))
    table[units, parts.groups(split)] = scores
    rows = first_rows(units)
    codes = {f: code[rows] for f, code in parts.codes.items() if f != facet}
    reduced = Partitions(codes, list(inner.effects.values()))
    effects, with_mean = reduced.kept, (frozenset[str](), *reduced.kept)
    return [
        Stratum(
            model=MixedModel(reduced, inner, effects),
            scores=table.sum(axis=1, keepdims=True) / np.sqrt(size),
            mixing=np.array(
                [[size * (k == e) + (k == e | split) for k in kept] for e in effects], float
            ),
            constant=np.log(size),
        ),
        Stratum(
            model=MixedModel(reduced, inner, with_mean),
            scores=table @ contrasts(size),
            mixing=np.array([[k == e | split for k in kept] for e in with_mean], float),
        ),
    ]
