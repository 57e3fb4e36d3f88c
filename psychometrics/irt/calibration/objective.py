"""The marginal log posterior at a point: its value, its gradient, and EM's step from there."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...arrays import Floats
from ..curves import Curves
from ..items import Items
from ..quadrature import REACH, node_spacing, normal_log_weights, spaced
from .expectation import Expectation, Sample, expectation
from .parameters import FIXED, Parameters

RIDGE = 1e-9  # information that every parameter is given, so that a flat one can be inverted


def group_gradients(nodes: Floats, table: Floats) -> Floats:
    """Derivatives of each group's log weights by its mean and log SD: 2 x groups x nodes."""
    mean, sd = table[0, :, None], np.exp(table[1, :, None])
    z = (nodes - mean) / sd
    raw = np.stack([z / sd, z**2])
    return raw - (raw * np.exp(normal_log_weights(nodes, mean, sd))).sum(axis=-1, keepdims=True)


@dataclass(frozen=True)
class Point:
    """The model at one value of the free parameters. Each part is computed when first needed."""

    samples: Sequence[Sample]
    parameters: Parameters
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
