"""A mixed model split into small independent blocks and the levels that blocks share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from ..arrays import Floats, Ints
from ..codes import first_rows, renumber
from .anova import Partitions
from .design import Design, Effect
from .patterns import patterns


@dataclass(frozen=True)
class Pattern:
    """Blocks arranged alike."""

    rows: Ints  # blocks x scores
    own: Ints  # the block's own effects x scores: each score's level
    columns: Ints  # blocks x the shared levels that a block meets
    local: Ints  # shared terms x scores: each score's place in `columns`

    def kernels(self) -> Floats:
        """For each of the block's own effects, 1 where two scores share a level."""
        return (self.own[:, :, None] == self.own[:, None, :]).astype(float)

    def indicator(self) -> Floats:
        """Scores x the block's shared levels."""
        matrix = np.zeros((self.rows.shape[1], self.columns.shape[1]))
        matrix[np.arange(len(matrix)), self.local] = 1
        return matrix


class Model:
    """`own` and `common` number the effects inside and across blocks.

    `shared` is the scores x shared levels indicator, and `term` gives each column's term: 0 for
    the grand mean, then the common effects in turn. An empty effect makes the mean random instead.
    `kinds` sorts each common effect's levels by all but its largest facet: rater x task by task.
    """

    def __init__(self, parts: Partitions, design: Design, effects: Sequence[Effect]) -> None:
        facets = [design.effect(facet) for facet in design.facets]
        # Usually persons, but a few persons who meet thousands of items are blocked by item.
        block = min(facets, key=lambda f: sum(parts.levels(e) for e in effects if not e >= f))
        self.groups = [parts.groups(effect) for effect in effects]
        self.own = [k for k, effect in enumerate(effects) if effect >= block]
        self.common = [k for k, effect in enumerate(effects) if not effect >= block]
        fixed_mean = frozenset() not in effects
        terms = [frozenset[str]()] * fixed_mean + [effects[k] for k in self.common]
        sizes = np.array([parts.levels(term) for term in terms])
        self.term = np.repeat(np.arange(len(sizes)) + (not fixed_mean), sizes)
        columns = np.column_stack([parts.groups(term) for term in terms]) + (sizes.cumsum() - sizes)
        starts = np.arange(parts.size + 1) * len(sizes)
        self.shared = scipy.sparse.csr_array((np.ones(columns.size), columns.ravel(), starts))
        self.kinds = []
        for effect in (effects[k] for k in self.common):
            largest = [facet for facet in parts.codes if facet in effect][-1:]
            self.kinds.append(parts.groups(effect - {*largest})[first_rows(parts.groups(effect))])
        self.patterns = []
        for rows in patterns(parts, block, facets):
            local = renumber(columns[rows[0]].ravel())[1]
            score, term = np.divmod(first_rows(local), len(sizes))
            own = np.array([self.groups[k][rows[0]] for k in self.own])
            met = columns[rows[:, score], term]
            self.patterns.append(Pattern(rows, own, met, local.reshape(-1, len(sizes)).T))


class Blocks:
    """R at given variances: its inverse, log-determinant and tr(R^-1 K) for each own effect."""

    def __init__(self, model: Model, variances: Floats) -> None:
        self.patterns = model.patterns
        self.inverses: list[Floats] = []
        self.log_determinant = 0.0
        self.traces = np.zeros(len(model.own))
        for pattern in model.patterns:
            kernels = pattern.kernels()
            covariance = np.tensordot(variances[model.own], kernels, 1)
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
