"""The joint log-likelihood with its gradient and information, in time linear in the ratings.

Parameters come in two vectors. `main` holds the effects of the largest facet, whose information
is diagonal. `rest` holds the other facets' effects and then the negated offsets of the middle
categories. Ratings meet `rest` through cells, the distinct combinations of the other facets.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import scipy

from ..arrays import Bools, Floats, Ints, within
from ..codes import one_of_each
from ..irt.curves import deviations
from .ratings import Ratings
from .scales import probabilities


def _rows_of(values: Floats, columns: Ints, width: int) -> Any:
    """A sparse matrix with the same number of entries in every row."""
    starts = np.arange(len(columns) + 1) * columns.shape[1]
    return scipy.sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(columns), width))


class Design:
    """Where the used ratings sit. A run is one main element's ratings on one scale."""

    def __init__(self, ratings: Ratings, used: Bools, step: Ints, offsets: Floats) -> None:
        self.step, self.scale, self.cell = step[used], ratings.scale[used], ratings.cell[used]
        self.main = ratings.codes[ratings.largest][used]
        self.main_size = len(ratings.labels[ratings.largest])
        self.offsets, self.middle = offsets, len(offsets) - 2
        self.others = [facet for facet in ratings.codes if facet != ratings.largest]
        self.bounds = np.cumsum([0, *(len(ratings.labels[facet]) for facet in self.others)])

        example = one_of_each(ratings.cell)
        columns = np.empty((len(example), len(self.others)), dtype=np.intp)
        for index, facet in enumerate(self.others):
            columns[:, index] = ratings.codes[facet][example] + self.bounds[index]
        self.cells = _rows_of(np.ones(columns.shape), columns, self.bounds[-1])

        changes = (np.diff(self.main) != 0) | (np.diff(self.scale) != 0)
        self.runs = np.concatenate([[0], np.flatnonzero(changes) + 1])
        self.run_main = self.main[self.runs]
        self.runs_by_main = within(self.run_main, self.main_size)
        self.by_cell = within(self.cell, len(example))
        bounds = np.append(self.runs, len(self.cell))
        self.sparse_index = self.cell.astype(np.int32), bounds.astype(np.int32)
        scales = offsets.shape[1]
        self.scale_bounds = np.searchsorted(self.scale, np.arange(scales + 1))
        slots = np.arange(scales * self.middle).reshape(scales, self.middle)
        self.run_slots = slots[self.scale[self.runs]]
        self.cell_slots = slots[ratings.scale[example]]
        counts = np.bincount(self.scale * len(offsets) + self.step, minlength=offsets.size)
        self.counts = counts.reshape(scales, -1)[:, 1:-1].astype(float)

    def by_main(self, values: Floats) -> Floats:
        return self.runs_by_main(np.add.reduceat(values, self.runs))

    def split(self, rest: Floats) -> tuple[Floats, Floats]:
        return rest[: self.bounds[-1]], rest[self.bounds[-1] :]

    def offsets_at(self, rest: Floats) -> Floats:
        offsets = self.offsets.copy()
        offsets[1:-1] = -self.split(rest)[1].reshape(offsets.shape[1], self.middle).T
        return offsets


@dataclass(frozen=True)
class Likelihood:
    """The log-likelihood at one point, with its first two derivatives."""

    design: Design
    loglik: float
    main_gradient: Floats
    rest_gradient: Floats
    main_information: Floats
    rest_information: Floats  # the diagonal only
    run_cell: Any  # the other blocks of the information matrix
    run_offset: Any
    cell_cell: Floats
    cell_offset: Any
    offset_offset: Floats  # scales x middle x middle

    @cached_property
    def _transposed(self) -> tuple[Any, ...]:
        return self.run_cell.T, self.run_offset.T, self.cell_offset.T, self.design.cells.T

    def to_main(self, rest: Floats) -> Floats:
        """The main x rest block of the information, times a vector."""
        effects, offsets = self.design.split(rest)
        by_run = self.run_cell @ (self.design.cells @ effects) + self.run_offset @ offsets
        return self.design.runs_by_main(by_run)

    def to_rest(self, main: Floats, rest: Floats) -> Floats:
        """The information's rows for `rest`, times the vector (main, rest)."""
        effects, offsets = self.design.split(rest)
        cell_run, offset_run, offset_cell, effect_cell = self._transposed
        by_run, by_cell = main[self.design.run_main], self.design.cells @ effects
        cells = cell_run @ by_run + self.cell_cell * by_cell + self.cell_offset @ offsets
        own = np.einsum("sij,sj->si", self.offset_offset, offsets.reshape(self.design.counts.shape))
        middle = offset_run @ by_run + offset_cell @ by_cell + own.ravel()
        return np.concatenate([effect_cell @ cells, middle])


def evaluate(design: Design, main: Floats, rest: Floats) -> Likelihood:
    """The model is an exponential family: gradients are residuals, information is covariance."""
    logit = main[design.main] + (design.cells @ design.split(rest)[0])[design.cell]
    residual, variance = np.empty((2, len(logit)))
    middle, covariance = np.empty((2, design.middle, len(logit)))
    loglik = 0.0
    for part, p in probabilities(logit, design.scale, design.offsets_at(rest)):
        deviation = deviations(p)
        weighted = p * deviation
        chosen = design.step[part] * p.shape[1] + np.arange(p.shape[1])
        loglik += float(np.log(np.maximum(p.take(chosen), 1e-300)).sum())
        residual[part] = deviation.take(chosen)
        variance[part] = np.einsum("kn,kn->n", weighted, deviation)
        middle[:, part], covariance[:, part] = p[1:-1], weighted[1:-1]

    blocks = [middle[:, start:stop] for start, stop in pairwise(design.scale_bounds)]
    expected = np.array([block.sum(axis=1) for block in blocks])
    offset_offset = expected[:, None] * np.eye(design.middle) - [b @ b.T for b in blocks]
    cell_cell, cells, slots = design.by_cell(variance), design.cells, expected.size
    by_cell = np.array([design.by_cell(row) for row in covariance])
    return Likelihood(
        design,
        loglik,
        design.by_main(residual),
        np.concatenate([cells.T @ design.by_cell(residual), (design.counts - expected).ravel()]),
        design.by_main(variance),
        np.concatenate([cells.T @ cell_cell, np.einsum("sii->si", offset_offset).ravel()]),
        scipy.sparse.csr_array(
            (variance, *design.sparse_index), (len(design.runs), len(cell_cell))
        ),
        _rows_of(np.add.reduceat(covariance, design.runs, axis=1).T, design.run_slots, slots),
        cell_cell,
        _rows_of(by_cell.T, design.cell_slots, slots),
        offset_offset,
    )
