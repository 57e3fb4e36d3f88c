"""The E-step (Bock & Aitkin, 1981): the marginal log-likelihood, and the expected counts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from ...arrays import Floats, Ints
from ...parallel import slices, threaded
from ..curves import LOWEST_LOG_P
from ..items import Items
from ..quadrature import posterior
from ..responses import Block, add_by_category

BIN_WIDTH = 0.15  # of the weighted score times the SD; cubic error is about 1e-7 a person
ROWS_PER_BIN = 4  # with fewer, a posterior for every row is as quick
SPREAD_CELLS = 2**19


@dataclass(frozen=True)
class Sample:
    """A block's design. Examinees whom the model cannot tell apart share one averaged row."""

    block: Block
    design: Ints | Floats
    weights: Floats | None = None

    @classmethod
    def of(cls, block: Block, *, by_raw_score: bool) -> "Sample":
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
    samples: Sequence[Sample], items: Items, nodes: Floats, log_p: Floats, log_weights: Floats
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

    def __init__(self, sample: Sample, log_p: Floats, log_weights: Floats) -> None:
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
        sample: Sample,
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
