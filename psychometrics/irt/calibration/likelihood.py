"""The marginal log posterior and its gradient, from the E-step of Bock & Aitkin (1981)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from ...arrays import Floats, Ints, slices, threaded
from ..curves import LOWEST_LOG_P, Curves
from ..items import Items
from ..quadrature import REACH, node_spacing, normal_log_weights, posterior, space_nodes
from ..responses import Block, add_by_category
from .parameters import FIXED, FreeParameters

BIN_WIDTH = 0.15  # of the weighted score times the SD; cubic error is about 1e-7 a person
ROWS_PER_BIN = 4  # with fewer, a posterior for every row is as quick
SPREAD_CELLS = 2**19


@dataclass(frozen=True)
class ResponseBlock:
    """A block's design. Examinees whom the model cannot tell apart share one averaged row."""

    block: Block
    design: Ints | Floats
    weights: Floats | None = None

    @classmethod
    def of(cls, block: Block, *, by_raw_score: bool) -> "ResponseBlock":
        """Collapse a complete block by raw score, or by pattern if the patterns are few."""
        category, place = block.columns
        patterns = np.cumprod(block.categories, dtype=float)
        if len(block.gaps) or not (by_raw_score or patterns[-1] < len(block.rows) / 2):
            return cls(block, block.design)
        place_values = np.ones(len(block.items)) if by_raw_score else patterns / block.categories
        size = int(place_values @ (block.categories - 1)) + 1

        def add_up(rows: slice) -> Floats:
            design = block.design[rows].astype(float)
            key = (design @ (category * place_values[place])).astype(np.int32)[:, None]
            return _add_into_bins(design, key, np.ones(key.shape), size)

        sums = np.sum(
            list(threaded(add_up, slices(*block.design.shape, cells=SPREAD_CELLS))), axis=0
        )
        sums = sums[sums[:, -1] > 0]
        return cls(block, sums[:, :-1] / sums[:, -1:], sums[:, -1])

    @property
    def totals(self) -> Floats:
        """How many examinees have a 1 in each design column."""
        if self.weights is None:
            return self.design.sum(axis=0, dtype=np.int32).astype(float)
        return np.rint(self.weights @ self.design)


def _add_into_bins(design: Floats, bins: Ints, shares: Floats, size: int) -> Floats:
    """Add each row into its bins by the given shares; a last column counts the rows."""
    starts = np.arange(0, bins.size + 1, bins.shape[1], dtype=np.int32)
    matrix = scipy.sparse.csc_array((shares.ravel(), bins.ravel(), starts), (size, len(design)))
    return np.column_stack([matrix @ design, matrix @ np.ones(len(design))])


@dataclass(frozen=True)
class Expectation:
    """The E-step's marginal log-likelihood, and its expected numbers of examinees at each node."""

    loglik: float
    counts: Floats  # categories x items x nodes
    mass: Floats  # groups x nodes


def run_e_step(
    samples: Sequence[ResponseBlock],
    items: Items,
    nodes: Floats,
    log_p: Floats,
    log_weights: Floats,
) -> Expectation:
    """Compute the marginal log-likelihood and the expected counts (Bock & Aitkin, 1981).

    `log_p` is categories x items x nodes, and `log_weights` is groups x nodes.
    """
    loglik, counts, mass = 0.0, np.zeros_like(log_p), np.zeros_like(log_weights)
    weights = np.exp(log_weights)
    widest = np.sqrt(max((weights @ nodes**2 - (weights @ nodes) ** 2).max(), 1e-12))
    steps = [
        _BinnedPosteriors.of(sample, items, nodes, log_p, log_weights, BIN_WIDTH / widest)
        or _RowPosteriors(sample, log_p, log_weights)
        for sample in samples
    ]
    jobs = [(number, rows) for number, step in enumerate(steps) for rows in step.chunks]
    sums: dict[int, Floats] = {}
    for (number, _), part in zip(
        jobs, threaded(lambda job: steps[job[0]].add_up(job[1]), jobs), strict=True
    ):
        sums[number] = sums.get(number, 0) + part
    for number, (step, sample) in enumerate(zip(steps, samples, strict=True)):
        block_loglik, by_column, block_mass = step.finish(sums[number])
        loglik += block_loglik
        mass[sample.block.group] += block_mass
        add_by_category(counts, sample.block, by_column, block_mass)
    return Expectation(loglik, counts, mass)


class _RowPosteriors:
    """The E-step of one block, with a posterior for every row.

    `add_up` returns sums for a chunk of rows. `finish` turns their total into the log-likelihood,
    the expected counts by design column, and the posterior mass at each node.
    """

    def __init__(self, sample: ResponseBlock, log_p: Floats, log_weights: Floats) -> None:
        self.sample, self.log_p, self.prior = sample, log_p, log_weights[sample.block.group]
        self.chunks = slices(len(sample.design), max(log_p.shape[-1], sample.design.shape[1] // 4))
        self.base, self.weights = sample.block.linear(log_p)

    def add_up(self, rows: slice) -> Floats:
        design = self.sample.design[rows].astype(float)
        log_joint = (self.weights.T @ design.T).T  # by columns, which are quicker to add across
        log_joint += self.base + self.prior
        shares, log_marginal = posterior(log_joint)
        if self.sample.weights is not None:
            shares *= self.sample.weights[rows, None]
            log_marginal *= self.sample.weights[rows]
        block_mass = np.ones(len(design)) @ shares
        return np.concatenate([[log_marginal.sum()], block_mass, (design.T @ shares).ravel()])

    def finish(self, sums: Floats) -> tuple[float, Floats, Floats]:
        table = sums[1:].reshape(-1, len(self.prior))
        return float(sums[0]), table[1:], table[0]


@dataclass(frozen=True)
class _BinnedPosteriors:
    """The same where the weighted score is sufficient, with a posterior for each bin of it.

    The posterior is a smooth function of that score, so each examinee is shared among four bins by
    cubic interpolation.
    """

    design: Ints | Floats
    column_scores: Floats  # of each design column, in bin widths
    first: float  # the first bin's score, in bin widths
    offsets: Floats  # of each design column
    log_joint: Floats  # bins x nodes, less the offsets
    chunks: list[slice]

    @classmethod
    def of(
        cls,
        sample: ResponseBlock,
        items: Items,
        nodes: Floats,
        log_p: Floats,
        log_weights: Floats,
        width: float,
    ) -> "_BinnedPosteriors | None":
        block = sample.block
        if sample.weights is not None or len(block.gaps) or log_p[0].min() <= LOWEST_LOG_P:
            return None
        # A narrower posterior is smoother in the score.
        width *= max(1, len(block.items) / 64) ** 0.5
        most = items.slope[block.items] * (block.categories - 1) / width
        bins = np.arange(np.floor(most[most < 0].sum()) - 2, most[most > 0].sum() + 3)
        if (
            len(block.rows) < ROWS_PER_BIN * len(bins)
            or not items.has_sufficient_score[block.items].all()
        ):
            return None
        category, place = block.columns
        item = block.items[place]
        base = log_p[0, block.items].sum(axis=0) + log_weights[block.group]
        return cls(
            design=block.design,
            column_scores=category * items.slope[item] / width,
            first=bins[0],
            offsets=items.offsets[category - 1, item],
            log_joint=np.outer(bins * width, nodes) + base,
            chunks=slices(*block.design.shape, cells=max(SPREAD_CELLS, 2 * len(bins) * len(item))),
        )

    def add_up(self, rows: slice) -> Floats:
        design = self.design[rows].astype(float)
        position = design @ self.column_scores - self.first
        below = position.astype(np.int32)
        t = position - below
        inner, outer = t * (t - 1) / 6, (t + 1) * (t - 2) / 2
        shares = np.stack([inner * (2 - t), outer * (t - 1), outer * -t, inner * (t + 1)], axis=1)
        bins = below[:, None] + np.arange(-1, 3, dtype=np.int32)
        return _add_into_bins(design, bins, shares, len(self.log_joint))

    def finish(self, sums: Floats) -> tuple[float, Floats, Floats]:
        shares, log_marginal = posterior(self.log_joint)
        table = sums.T @ shares
        loglik = sums[:, -1] @ log_marginal - sums[:, :-1].sum(axis=0) @ self.offsets
        return float(loglik), table[:-1], table[-1]


def group_gradients(nodes: Floats, table: Floats) -> Floats:
    """Derivatives of each group's log weights by its mean and log SD: 2 x groups x nodes."""
    mean, sd = table[0, :, None], np.exp(table[1, :, None])
    z = (nodes - mean) / sd
    raw = np.stack([z / sd, z**2])
    return raw - (raw * np.exp(normal_log_weights(nodes, mean, sd))).sum(axis=-1, keepdims=True)


RIDGE = 1e-9  # information that every parameter is given, so that a flat one can be inverted


@dataclass(frozen=True)
class ModelState:
    """The model at one value of the free parameters. Each part is computed when first needed."""

    samples: Sequence[ResponseBlock]
    parameters: FreeParameters
    free: Floats
    nodes: Floats

    @cached_property
    def item_table(self) -> Floats:
        """The item parameters: a column per item, with rows for slope, offsets and logit(c)."""
        return self.parameters.items.fill(self.free)

    @cached_property
    def group_table(self) -> Floats:
        """The populations: a column per group, with rows for the mean and log SD."""
        return self.parameters.groups.fill(self.free)

    @cached_property
    def items(self) -> Items:
        """The items at these parameters."""
        return self.parameters.as_items(self.item_table)

    @cached_property
    def curves(self) -> Curves:
        """The items' curves at the nodes."""
        return self.items.curves(self.nodes)

    @cached_property
    def log_weights(self) -> Floats:
        """Each group's log quadrature weights, groups x nodes."""
        mean, log_sd = self.group_table[:, :, None]
        return normal_log_weights(self.nodes, mean, np.exp(log_sd))

    @cached_property
    def expected(self) -> Expectation:
        """The E-step at these parameters."""
        return run_e_step(self.samples, self.items, self.nodes, self.curves.log_p, self.log_weights)

    @cached_property
    def prior(self) -> Floats:
        """The priors' log density, gradient and information, each shaped like `item_table`."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.parameters.prior_terms(self.item_table)

    @cached_property
    def value(self) -> float:
        """The log posterior; minus infinity where the parameters are impossible."""
        disordered = (np.diff(self.items.offsets, axis=0) <= 0) & self.items.graded
        if disordered.any() or not np.isfinite(self.prior).all():
            return -np.inf
        return self.expected.loglik + float(self.prior[0].sum())

    @cached_property
    def item_gradients(self) -> Floats:
        """Derivatives of log P: rows of `item_table` x categories x items x nodes."""
        return self.items.parameter_gradients(self.nodes)

    @cached_property
    def gradient(self) -> Floats:
        """The log posterior's gradient by the free parameters."""
        by_item = np.einsum("rkiq,kiq->ri", self.item_gradients, self.expected.counts)
        by_group = (group_gradients(self.nodes, self.group_table) * self.expected.mass).sum(axis=-1)
        return self._gather(by_item + self.prior[1], by_group)

    def _gather(self, by_item: Floats, by_group: Floats) -> Floats:
        layout, size = self.parameters, len(self.free)
        return layout.items.gather(by_item, size) + layout.groups.gather(by_group, size)

    @cached_property
    def _group_information(self) -> Floats:
        sizes = self.expected.mass.sum(axis=1)
        return np.stack([sizes * np.exp(-2 * self.group_table[1]), 2 * sizes])

    @cached_property
    def _inverse_blocks(self) -> Floats:
        """Each item's complete-data information, inverted. A shared slope gets a diagonal entry."""
        weighted = self.item_gradients * (self.curves.p * self.expected.counts.sum(axis=0))
        blocks = np.einsum("rkiq,skiq->irs", weighted, self.item_gradients)
        index, diagonal = self.parameters.items.index.T, np.arange(blocks.shape[1])
        information = np.maximum(blocks[:, diagonal, diagonal], 0) + self.prior[2].T
        # Near 0, this is nearly all of guessing's curvature in the coordinates of `lbfgs`.
        by_guessing = np.append(self.gradient, 0)[index[:, -1]]
        information[:, -1] += np.where(by_guessing > 0, by_guessing / 2, RIDGE - by_guessing / 2)
        information[:, :-1] += RIDGE
        unshared = (index != FIXED) & (np.bincount(index.ravel() + 1)[index + 1] == 1)
        blocks *= unshared[:, :, None] & unshared[:, None, :]
        pooled = np.bincount(index.ravel() + 1, information.ravel())[index + 1]
        blocks[:, diagonal, diagonal] = pooled * np.bincount(index.ravel() + 1)[index + 1]
        return np.linalg.inv(blocks)

    @cached_property
    def _scale_moves(self) -> list[Floats]:
        """Shifting or stretching the whole scale, each by one standard error.

        EM crawls along these two directions; adding them is PX-EM (Liu, Rubin & Wu, 1998).
        """
        items, (mean, _) = self.items, self.group_table
        shift, stretch = np.zeros_like(self.item_table), np.zeros_like(self.item_table)
        shift[1:-1] = items.slope * np.where(items.graded, 1, np.arange(1, len(shift) - 1)[:, None])
        stretch[0] = -items.slope
        moves = [(shift, np.outer([1, 0], np.ones_like(mean))), (stretch, [mean, mean * 0 + 1])]
        uses = self._gather(np.ones_like(shift), np.ones_like(self.group_table))
        pinned = self.parameters.groups.index[:, 0] == FIXED
        return [
            self._gather(by_item, np.asarray(by_group)) / uses / np.sqrt(information)
            for (by_item, by_group), information, sets_scale in zip(
                moves, self._group_information[:, 0], pinned, strict=True
            )
            if sets_scale
        ]

    def em_step(self, gradient: Floats) -> Floats:
        """Approximate EM's step: the gradient divided by the complete-data information."""
        padded = np.append(gradient, 0)
        by_item = np.einsum("irs,si->ri", self._inverse_blocks, padded[self.parameters.items.index])
        by_group = padded[self.parameters.groups.index] / self._group_information
        step = self._gather(by_item, by_group)
        return step + sum(move * (move @ gradient) for move in self._scale_moves)

    def better_nodes(self) -> Floats | None:
        """Return new nodes if the present ones are too coarse or too narrow, else None."""
        mean, sd = self.group_table[0], np.exp(self.group_table[1])
        information = self.curves.information
        most = max(information[sample.block.items].sum(axis=0).max() for sample in self.samples)
        step = node_spacing(most, np.abs(self.items.slope).max(), sd.min())
        low, high = (mean - REACH * sd).min(), (mean + REACH * sd).max()
        covered = self.nodes[0] <= low + 1e-9 and high - 1e-9 <= self.nodes[-1]
        if covered and self.nodes[1] - self.nodes[0] <= step:
            return None
        moves = (self.parameters.groups.index != FIXED).any()
        margin = 0.1 * (high - low) * moves
        return space_nodes(low - margin, high + margin, 0.85 * step)
