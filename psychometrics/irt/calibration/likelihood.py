"""The marginal log posterior and its gradient, from the E-step of Bock & Aitkin (1981)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from ...arrays import Floats, Ints, slices, threaded
from ..curves import LOWEST_LOG_P, Curves
from ..items import Items
from ..quadrature import REACH, node_spacing, normal_log_weights, posterior, spaced
from ..responses import Block, add_by_category
from .parameters import FIXED, FreeParameters

BIN_WIDTH = 0.15  # of the weighted score times the SD; cubic error is about 1e-7 a person
ROWS_PER_BIN = 4  # with fewer, a posterior for every row is as quick
SPREAD_CELLS = 2**19

RIDGE = 1e-9  # information that every parameter is given, so that a flat one can be inverted


@dataclass(frozen=True)
class ResponseBlock:
    """A block's design. Examinees whom the model cannot tell apart share one averaged row."""

    block: Block
    design: Ints | Floats
    weights: Floats | None = None

    @classmethod
    def of(cls, block: Block, *, by_raw_score: bool) -> "ResponseBlock":
        category, place = block.columns
        patterns = np.cumprod(block.categories, dtype=float)
        if len(block.gaps) or not (by_raw_score or patterns[-1] < len(block.rows) / 2):
            return cls(block, block.design)
        worth = np.ones(len(block.items)) if by_raw_score else patterns / block.categories
        size = int(worth @ (block.categories - 1)) + 1

        def add_up(rows: slice) -> Floats:
            design = block.design[rows].astype(float)
            key = (design @ (category * worth[place])).astype(np.int32)[:, None]
            return _spread(design, key, np.ones(key.shape), size)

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


def _spread(design: Floats, bins: Ints, shares: Floats, size: int) -> Floats:
    """Add each row into its bins by the given shares; a last column counts the rows."""
    starts = np.arange(0, bins.size + 1, bins.shape[1], dtype=np.int32)
    matrix = scipy.sparse.csc_array((shares.ravel(), bins.ravel(), starts), (size, len(design)))
    return np.column_stack([matrix @ design, matrix @ np.ones(len(design))])


@dataclass(frozen=True)
class Expectation:
    loglik: float
    counts: Floats  # categories x items x nodes
    mass: Floats  # groups x nodes


def expectation(
    samples: Sequence[ResponseBlock],
    items: Items,
    nodes: Floats,
    log_p: Floats,
    log_weights: Floats,
) -> Expectation:
    """`log_p` is the items' at the nodes, and `log_weights` is groups x nodes."""
    loglik, counts, mass = 0.0, np.zeros_like(log_p), np.zeros_like(log_weights)
    weights = np.exp(log_weights)
    widest = np.sqrt(max((weights @ nodes**2 - (weights @ nodes) ** 2).max(), 1e-12))
    steps = [
        _Binned.of(sample, items, nodes, log_p, log_weights, BIN_WIDTH / widest)
        or _Direct(sample, log_p, log_weights)
        for sample in samples
    ]
    jobs = [(number, rows) for number, step in enumerate(steps) for rows in step.chunks]
    sums: dict[int, Floats] = {}
    for (number, _), part in zip(
        jobs, threaded(lambda job: steps[job[0]].add_up(job[1]), jobs), strict=True
    ):
        sums[number] = sums.get(number, 0) + part
    for number, (step, sample) in enumerate(zip(steps, samples, strict=True)):
        own_loglik, by_column, everyone = step.finish(sums[number])
        loglik += own_loglik
        mass[sample.block.group] += everyone
        add_by_category(counts, sample.block, by_column, everyone)
    return Expectation(loglik, counts, mass)


class _Direct:
    """A posterior for every row."""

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
        everyone = np.ones(len(design)) @ shares
        return np.concatenate([[log_marginal.sum()], everyone, (design.T @ shares).ravel()])

    def finish(self, sums: Floats) -> tuple[float, Floats, Floats]:
        table = sums[1:].reshape(-1, len(self.prior))
        return float(sums[0]), table[1:], table[0]


@dataclass(frozen=True)
class _Binned:
    """Where the weighted score is sufficient, the posterior is a smooth function of it alone.

    So each examinee is shared among four bins by cubic interpolation, and only bins need one.
    """

    design: Ints | Floats
    worth: Floats  # of each design column, in bin widths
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
    ) -> "_Binned | None":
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
            block.design,
            category * items.slope[item] / width,
            bins[0],
            items.offsets[category - 1, item],
            np.outer(bins * width, nodes) + base,
            slices(*block.design.shape, cells=max(SPREAD_CELLS, 2 * len(bins) * len(item))),
        )

    def add_up(self, rows: slice) -> Floats:
        design = self.design[rows].astype(float)
        position = design @ self.worth - self.first
        below = position.astype(np.int32)
        t = position - below
        inner, outer = t * (t - 1) / 6, (t + 1) * (t - 2) / 2
        shares = np.stack([inner * (2 - t), outer * (t - 1), outer * -t, inner * (t + 1)], axis=1)
        bins = below[:, None] + np.arange(-1, 3, dtype=np.int32)
        return _spread(design, bins, shares, len(self.log_joint))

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


@dataclass(frozen=True)
class Point:
    """The model at one value of the free parameters. Each part is computed when first needed."""

    samples: Sequence[ResponseBlock]
    parameters: FreeParameters
    free: Floats
    nodes: Floats

    @cached_property
    def item_table(self) -> Floats:
        return self.parameters.items.filled(self.free)

    @cached_property
    def group_table(self) -> Floats:
        return self.parameters.groups.filled(self.free)

    @cached_property
    def items(self) -> Items:
        return self.parameters.as_items(self.item_table)

    @cached_property
    def curves(self) -> Curves:
        return self.items.curves(self.nodes)

    @cached_property
    def log_weights(self) -> Floats:
        mean, log_sd = self.group_table[:, :, None]
        return normal_log_weights(self.nodes, mean, np.exp(log_sd))

    @cached_property
    def expected(self) -> Expectation:
        return expectation(
            self.samples, self.items, self.nodes, self.curves.log_p, self.log_weights
        )

    @cached_property
    def prior(self) -> Floats:
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.parameters.prior_terms(self.item_table)

    @cached_property
    def value(self) -> float:
        """Minus infinity where the parameters are impossible."""
        disordered = (np.diff(self.items.offsets, axis=0) <= 0) & self.items.graded
        if disordered.any() or not np.isfinite(self.prior).all():
            return -np.inf
        return self.expected.loglik + float(self.prior[0].sum())

    @cached_property
    def item_gradients(self) -> Floats:
        return self.items.parameter_gradients(self.nodes)

    @cached_property
    def gradient(self) -> Floats:
        by_item = np.einsum("rkiq,kiq->ri", self.item_gradients, self.expected.counts)
        by_group = (group_gradients(self.nodes, self.group_table) * self.expected.mass).sum(axis=-1)
        return self._gathered(by_item + self.prior[1], by_group)

    def _gathered(self, by_item: Floats, by_group: Floats) -> Floats:
        layout, size = self.parameters, len(self.free)
        return layout.items.gathered(by_item, size) + layout.groups.gathered(by_group, size)

    @cached_property
    def _group_information(self) -> Floats:
        sizes = self.expected.mass.sum(axis=1)
        return np.stack([sizes * np.exp(-2 * self.group_table[1]), 2 * sizes])

    @cached_property
    def _inverse_blocks(self) -> Floats:
        """Each item's complete-data information, inverted. A shared slope stands by itself."""
        weighted = self.item_gradients * (self.curves.p * self.expected.counts.sum(axis=0))
        blocks = np.einsum("rkiq,skiq->irs", weighted, self.item_gradients)
        index, diagonal = self.parameters.items.index.T, np.arange(blocks.shape[1])
        own = np.maximum(blocks[:, diagonal, diagonal], 0) + self.prior[2].T
        # Near 0, this is nearly all of guessing's curvature on the scale that `climb` uses.
        pull = np.append(self.gradient, 0)[index[:, -1]]
        own[:, -1] += np.where(pull > 0, pull / 2, RIDGE - pull / 2)
        own[:, :-1] += RIDGE
        alone = (index != FIXED) & (np.bincount(index.ravel() + 1)[index + 1] == 1)
        blocks *= alone[:, :, None] & alone[:, None, :]
        pooled = np.bincount(index.ravel() + 1, own.ravel())[index + 1]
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
        uses = self._gathered(np.ones_like(shift), np.ones_like(self.group_table))
        pinned = self.parameters.groups.index[:, 0] == FIXED
        return [
            self._gathered(by_item, np.asarray(by_group)) / uses / np.sqrt(information)
            for (by_item, by_group), information, sets_scale in zip(
                moves, self._group_information[:, 0], pinned, strict=True
            )
            if sets_scale
        ]

    def em_step(self, gradient: Floats) -> Floats:
        """The gradient divided by the complete-data information."""
        padded = np.append(gradient, 0)
        by_item = np.einsum("irs,si->ri", self._inverse_blocks, padded[self.parameters.items.index])
        by_group = padded[self.parameters.groups.index] / self._group_information
        step = self._gathered(by_item, by_group)
        return step + sum(move * (move @ gradient) for move in self._scale_moves)

    def better_nodes(self) -> Floats | None:
        """New nodes, with room to spare, if these are too few for the model as it now stands."""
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
        return spaced(low - margin, high + margin, 0.85 * step)
