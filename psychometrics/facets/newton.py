"""The joint log-likelihood, and Newton's method on all its parameters at once.

Parameters come in two vectors. `main` holds the effects of the largest facet, whose information is
diagonal. `rest` holds the other facets' effects and then the negated offsets of the middle
categories. Ratings meet `rest` through cells, the distinct combinations of the other facets.

The largest facet is eliminated exactly, and the rest is solved by conjugate gradients, so a step
costs a few passes over the ratings however sparse the design is.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import scipy

from ..arrays import Bools, Floats, Ints, ratio, within
from ..irt.curves import deviations
from ..long import example_rows
from ..solvers import Operator, conjugate_gradients
from .ratings import Ratings, category_probabilities

LONGEST_OWN_STEP = 2.0  # logits; damps a parameter that starts on a flat part of its curve
LONGEST_STEP = 8.0
PLAIN_PASSES = 40  # of conjugate gradients, before looking for a chain
NO_CURVATURE = 1e-9  # information along a step below which the maximum lies at infinity


def _sparse_rows(values: Floats, columns: Ints, width: int) -> Any:
    """A sparse matrix with the same number of entries in every row."""
    starts = np.arange(len(columns) + 1) * columns.shape[1]
    return scipy.sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(columns), width))


class RatingLayout:
    """Index arrays that sum the used ratings by element, cell and scale.

    A run is one main element's ratings on one scale. `middle` is the number of categories between
    the lowest and the highest, and a slot is one of their offsets.
    """

    def __init__(self, ratings: Ratings, used: Bools, step: Ints, offsets: Floats) -> None:
        self.step, self.scale, self.cell = step[used], ratings.scale[used], ratings.cell[used]
        self.main = ratings.codes[ratings.largest][used]
        self.main_size = len(ratings.labels[ratings.largest])
        self.offsets, self.middle = offsets, len(offsets) - 2
        self.others = [facet for facet in ratings.codes if facet != ratings.largest]
        self.bounds = np.cumsum([0, *(len(ratings.labels[facet]) for facet in self.others)])

        example = example_rows(ratings.cell)
        columns = np.empty((len(example), len(self.others)), dtype=np.intp)
        for index, facet in enumerate(self.others):
            columns[:, index] = ratings.codes[facet][example] + self.bounds[index]
        self.cells = _sparse_rows(np.ones(columns.shape), columns, self.bounds[-1])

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
        """Sum one value per rating within each element of the largest facet."""
        return self.runs_by_main(np.add.reduceat(values, self.runs))

    def split(self, rest: Floats) -> tuple[Floats, Floats]:
        """Split `rest` into the other facets' effects and the negated offsets."""
        return rest[: self.bounds[-1]], rest[self.bounds[-1] :]

    def offsets_at(self, rest: Floats) -> Floats:
        """Return the steps x scales offsets that `rest` holds."""
        offsets = self.offsets.copy()
        offsets[1:-1] = -self.split(rest)[1].reshape(offsets.shape[1], self.middle).T
        return offsets


@dataclass(frozen=True)
class JointLikelihood:
    """The log-likelihood at one point, with its first two derivatives."""

    layout: RatingLayout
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
        return self.run_cell.T, self.run_offset.T, self.cell_offset.T, self.layout.cells.T

    def to_main(self, rest: Floats) -> Floats:
        """The main x rest block of the information, times a vector."""
        effects, offsets = self.layout.split(rest)
        by_run = self.run_cell @ (self.layout.cells @ effects) + self.run_offset @ offsets
        return self.layout.runs_by_main(by_run)

    def to_rest(self, main: Floats, rest: Floats) -> Floats:
        """The information's rows for `rest`, times the vector (main, rest)."""
        effects, offsets = self.layout.split(rest)
        cell_run, offset_run, offset_cell, effect_cell = self._transposed
        by_run, by_cell = main[self.layout.run_main], self.layout.cells @ effects
        cells = cell_run @ by_run + self.cell_cell * by_cell + self.cell_offset @ offsets
        within_scale = np.einsum(
            "sij,sj->si", self.offset_offset, offsets.reshape(self.layout.counts.shape)
        )
        middle = offset_run @ by_run + offset_cell @ by_cell + within_scale.ravel()
        return np.concatenate([effect_cell @ cells, middle])


def evaluate_likelihood(layout: RatingLayout, main: Floats, rest: Floats) -> JointLikelihood:
    """Compute the joint log-likelihood, its gradient and its information.

    The model is an exponential family, so gradients are residuals and information is covariance.
    """
    logit = main[layout.main] + (layout.cells @ layout.split(rest)[0])[layout.cell]
    residual, variance = np.empty((2, len(logit)))
    middle, covariance = np.empty((2, layout.middle, len(logit)))
    loglik = 0.0
    for part, p in category_probabilities(logit, layout.scale, layout.offsets_at(rest)):
        deviation = deviations(p)
        weighted = p * deviation
        chosen = layout.step[part] * p.shape[1] + np.arange(p.shape[1])
        loglik += float(np.log(np.maximum(p.take(chosen), 1e-300)).sum())
        residual[part] = deviation.take(chosen)
        variance[part] = np.einsum("kn,kn->n", weighted, deviation)
        middle[:, part], covariance[:, part] = p[1:-1], weighted[1:-1]

    blocks = [middle[:, start:stop] for start, stop in pairwise(layout.scale_bounds)]
    expected = np.array([block.sum(axis=1) for block in blocks])
    offset_offset = expected[:, None] * np.eye(layout.middle) - [b @ b.T for b in blocks]
    cell_cell, cells, slots = layout.by_cell(variance), layout.cells, expected.size
    by_cell = np.array([layout.by_cell(row) for row in covariance])
    return JointLikelihood(
        layout=layout,
        loglik=loglik,
        main_gradient=layout.by_main(residual),
        rest_gradient=np.concatenate(
            [cells.T @ layout.by_cell(residual), (layout.counts - expected).ravel()]
        ),
        main_information=layout.by_main(variance),
        rest_information=np.concatenate(
            [cells.T @ cell_cell, np.einsum("sii->si", offset_offset).ravel()]
        ),
        run_cell=scipy.sparse.csr_array(
            (variance, *layout.sparse_index), (len(layout.runs), len(cell_cell))
        ),
        run_offset=_sparse_rows(
            np.add.reduceat(covariance, layout.runs, axis=1).T, layout.run_slots, slots
        ),
        cell_cell=cell_cell,
        cell_offset=_sparse_rows(by_cell.T, layout.cell_slots, slots),
        offset_offset=offset_offset,
    )


MOST_ENTRIES = 10_000_000  # in the band, and in the products that form it
RIDGE = 1e-10  # the facet's origin is not fixed within this block


def chain_preconditioner(
    likelihood: JointLikelihood, main_weight: Floats, rest_weight: Floats
) -> Operator | None:
    """Return a preconditioner for raters linked in a long chain, or None if it would be costly.

    Conjugate gradients need about as many passes as a chain has links. But its information matrix
    is a narrow band once reordered, so the second-largest facet's block is factored exactly, and
    the rest is inverted by its diagonal.

    The weights are reciprocals of the information, and zero for parameters that are held.
    """
    layout, sparse = likelihood.layout, scipy.sparse
    if not layout.others:
        return None
    facet = np.diff(layout.bounds).argmax()
    block = np.arange(layout.bounds[facet], layout.bounds[facet + 1])
    block = block[rest_weight[block] > 0]
    runs = np.arange(len(layout.runs))
    entries = (np.sqrt(main_weight)[layout.run_main], (layout.run_main, runs))
    by_main = sparse.csr_array(entries, (layout.main_size, len(runs)))
    links = by_main @ (likelihood.run_cell @ layout.cells[:, block])
    if not len(block) or np.square(np.diff(links.indptr).astype(float)).sum() > MOST_ENTRIES:
        return None
    diagonal = sparse.diags_array((1 + RIDGE) / rest_weight[block])
    information = sparse.csr_array(diagonal - links.T @ links)
    order = sparse.csgraph.reverse_cuthill_mckee(information, symmetric_mode=True)
    lower, block = sparse.tril(information[order][:, order], format="coo"), block[order]
    width = int((lower.row - lower.col).max()) + 1
    if width * len(block) > MOST_ENTRIES:
        return None
    band = np.zeros((width, len(block)))
    band[lower.row - lower.col, lower.col] = lower.data
    try:
        factor = scipy.linalg.cholesky_banded(band, lower=True), True
    except np.linalg.LinAlgError:
        return None

    def inverse(residual: Floats) -> Floats:
        step = residual * rest_weight
        step[block] = scipy.linalg.cho_solve_banded(factor, residual[block], check_finite=False)
        return step

    return inverse


@dataclass(frozen=True)
class Constraints:
    """Which parameters may move, and the groups (numbered from 1) that must keep their sum."""

    free: Bools
    group: Ints


@dataclass(frozen=True)
class Solution:
    """Where Newton's method ended, in logits."""

    main: Floats
    rest: Floats
    iterations: int
    converged: bool
    largest_step: float
    divergence: tuple[Floats, Floats] | None  # a direction in which the likelihood rises for ever


class _Diagonal:
    """A diagonal information matrix that is inverted within the constraints."""

    def __init__(self, information: Floats, gradient: Floats, constraints: Constraints) -> None:
        self.group, self.free = constraints.group, constraints.free
        self._weigh(np.maximum(information, 1e-30))
        damped = np.maximum(information, np.abs(self.feasible(gradient)) / LONGEST_OWN_STEP)
        self.damping = damped - information
        self._weigh(np.maximum(damped, 1e-30))

    def _weigh(self, information: Floats) -> None:
        self.weight = self.free / information
        totals = np.bincount(self.group, self.weight, 1).astype(float)
        self.share = np.nan_to_num(ratio(1.0, totals))
        self.share[0] = 0

    def feasible(self, gradient: Floats) -> Floats:
        """The gradient less the part that the constraints absorb."""
        multiplier = np.bincount(self.group, gradient * self.weight, 1) * self.share
        return (gradient - multiplier[self.group]) * self.free

    def norm(self, gradient: Floats) -> float:
        return float((np.square(gradient) * self.weight).sum())

    def project(self, step: Floats) -> Floats:
        """The nearest step that keeps every group's sum."""
        return step - (np.bincount(self.group, step, 1) * self.share)[self.group] * self.weight

    def solve(self, gradient: Floats) -> Floats:
        return self.feasible(gradient) * self.weight


def _newton_direction(
    likelihood: JointLikelihood,
    main_constraints: Constraints,
    rest_constraints: Constraints,
    accuracy: float,
) -> tuple[Floats, Floats, bool]:
    """The Newton step, and whether conjugate gradients reached the relative `accuracy`."""
    main = _Diagonal(likelihood.main_information, likelihood.main_gradient, main_constraints)
    rest = _Diagonal(likelihood.rest_information, likelihood.rest_gradient, rest_constraints)

    def multiply(step: Floats) -> Floats:
        return likelihood.to_rest(-main.solve(likelihood.to_main(step)), step) + rest.damping * step

    def by_diagonal(residual: Floats) -> Floats:
        return residual * rest.weight

    absorbed = likelihood.to_rest(main.solve(likelihood.main_gradient), np.zeros(len(rest.weight)))
    residual = rest.feasible(likelihood.rest_gradient - absorbed)
    goal = max(rest.norm(residual) * accuracy**2, 1e-26)
    step = np.zeros(len(residual))

    def is_solved(residual: Floats) -> bool:
        return rest.norm(residual) <= goal

    improve = partial(conjugate_gradients, multiply, is_solved=is_solved, project=rest.feasible)
    residual = improve(by_diagonal, step, residual, max_steps=PLAIN_PASSES)
    if not is_solved(residual):
        chain = chain_preconditioner(likelihood, main.weight, rest.weight)
        precondition = (lambda residual: rest.project(chain(residual))) if chain else by_diagonal
        correction = np.zeros(len(step))
        residual = improve(precondition, correction, residual, max_steps=2 * len(step) + 50)
        step += correction
    return (
        main.solve(likelihood.main_gradient - likelihood.to_main(step)),
        step,
        is_solved(residual),
    )


def maximise_likelihood(
    layout: RatingLayout,
    start: tuple[Floats, Floats],
    constraints: tuple[Constraints, Constraints],
    tolerance: float,
    max_iterations: int,
) -> Solution:
    """Run Newton's method with a line search, until a step is below `tolerance` logits.

    `start` and `constraints` are for `main` and `rest`, and the start must meet the constraints.
    """
    main, rest = start
    likelihood, longest = evaluate_likelihood(layout, main, rest), np.inf
    for iteration in range(1, max_iterations + 1):
        accuracy = 1e-2 if longest > 0.3 and iteration < 5 else 1e-4
        main_step, rest_step, exact = _newton_direction(likelihood, *constraints, accuracy)
        longest = float(max(np.abs(main_step).max(), np.abs(rest_step).max(initial=0)))
        if longest < tolerance and exact and accuracy < 1e-2:
            return Solution(
                main=main + main_step,
                rest=rest + rest_step,
                iterations=iteration,
                converged=True,
                largest_step=longest,
                divergence=None,
            )
        gain = (likelihood.main_gradient * main_step).sum() + (
            likelihood.rest_gradient * rest_step
        ).sum()
        if longest > 0.01 and gain < NO_CURVATURE * longest**2:
            return Solution(
                main=main,
                rest=rest,
                iterations=iteration,
                converged=False,
                largest_step=longest,
                divergence=(main_step, rest_step),
            )
        length, before = LONGEST_STEP / max(longest, LONGEST_STEP), likelihood.loglik
        for _ in range(40):
            likelihood = evaluate_likelihood(
                layout, main + length * main_step, rest + length * rest_step
            )
            if likelihood.loglik >= before + 0.01 * length * gain - 1e-12 * (1 + abs(before)):
                break
            length /= 2
        main, rest = main + length * main_step, rest + length * rest_step
    return Solution(
        main=main,
        rest=rest,
        iterations=max_iterations,
        converged=False,
        largest_step=longest,
        divergence=None,
    )
