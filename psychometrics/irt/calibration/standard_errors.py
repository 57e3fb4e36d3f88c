"""Standard errors from the log posterior's observed information, by Louis's (1982) identity."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ...arrays import Floats, Ints, slices, threaded
from ..quadrature import posterior
from ..responses import Block
from .likelihood import ModelState, group_gradients
from .parameters import FIXED, ParameterTable

# Terms after the first are a few per cent of the whole, so a sample of this size estimates them.
SMALL_TERMS_FROM = 8000
MOST_TERMS = 12


@dataclass(frozen=True)
class StandardErrors:
    """NaN for a fixed parameter, and throughout if the information is not positive definite."""

    a: Floats
    b: Floats  # items, or items x steps
    c: Floats
    offsets: Floats  # steps x items
    mean: Floats  # groups
    sd: Floats


def standard_errors(state: ModelState, D: float) -> StandardErrors:
    """Compute standard errors at the maximum; those of b, c and the SD by the delta method."""
    information = _complete_information(state)
    for sample in state.samples:
        _subtract_missing_information(information, state, sample.block)
    covariance = np.full_like(information, np.nan)
    try:
        root = np.linalg.inv(np.linalg.cholesky(information[:-1, :-1]))
        covariance[:-1, :-1] = root.T @ root
    except np.linalg.LinAlgError:
        pass
    index, items = state.parameters.items.index, state.items
    se = np.sqrt(covariance.diagonal())
    covariance[-1], covariance[:, -1] = 0, 0
    steps = len(items.offsets)
    by_offset = np.eye(steps)[:, :, None] - np.eye(steps, k=-1)[:, :, None] * ~items.graded
    jacobian = np.concatenate([-items.difficulties[:, None], by_offset], axis=1) / items.slope
    blocks = covariance[index[:-1, None], index[None, :-1]]
    se_b = np.sqrt(np.einsum("kri,rsi,ksi->ki", jacobian, blocks, jacobian))
    se_b[index[1:-1] == FIXED] = np.nan
    se_mean, se_log_sd = se[state.parameters.groups.index]
    return StandardErrors(
        a=se[index[0]] / D,
        b=se_b[0] if steps == 1 else se_b.T,
        c=se[index[-1]] * items.floor * (1 - items.floor),
        offsets=se[index[1:-1]],
        mean=se_mean,
        sd=se_log_sd * np.exp(state.group_table[1]),
    )


def _complete_information(state: ModelState) -> Floats:
    """The information with the expected counts fixed. A last row and column absorb FIXED."""
    layout, expected = state.parameters, state.expected
    information = np.zeros((layout.size + 1, layout.size + 1))

    def by_item(table: Floats) -> Floats:
        gradients = layout.as_items(table).parameter_gradients(state.nodes)
        return np.einsum("rkiq,kiq->ri", gradients, expected.counts) + layout.prior_terms(table)[1]

    def by_group(table: Floats) -> Floats:
        return (group_gradients(state.nodes, table) * expected.mass).sum(axis=-1)

    def differentiate(gradient: Callable[[Floats], Floats], table: ParameterTable) -> None:
        values = table.fill(state.free)
        for row, nudge in enumerate(1e-5 * np.eye(len(values))[:, :, None]):
            change = (gradient(values - nudge) - gradient(values + nudge)) / 2e-5
            np.add.at(information, (table.index[row], table.index), change)

    differentiate(by_item, layout.items)
    differentiate(by_group, layout.groups)
    return information


def _subtract_missing_information(information: Floats, state: ModelState, block: Block) -> None:
    """Subtract each examinee's posterior covariance of the complete-data score.

    That covariance is the sum of the score's squared projections on the posterior's orthonormal
    polynomials. The first, linear, term is nearly all of it.
    """
    index = state.parameters.items.index[:, block.items]
    row, place = np.nonzero(index != FIXED)
    free = np.append(index[row, place], state.parameters.groups.index[:, block.group])
    by_category = np.ascontiguousarray(
        state.item_gradients[row, :, block.items[place]].transpose(1, 2, 0)
    )
    by_group = group_gradients(state.nodes, state.group_table)[:, block.group].T
    base, weights = block.linear(state.curves.log_p)
    base = base + state.log_weights[block.group]
    # Single precision is twice as fast, and changes an SE by about 1e-6 of itself.
    steps = (by_category[1:] - by_category[0]).astype(np.float32)
    lowest = np.hstack([by_category[0], by_group]).astype(np.float32)

    def covariance(job: tuple[Ints, range]) -> Floats:
        rows, terms = job
        codes = block.codes.take(rows, axis=0).take(place, axis=1)
        dtype = np.float32 if terms.stop == 1 else np.float64  # higher powers need the range
        log_joint = block.design.take(rows, axis=0).astype(dtype) @ weights.astype(dtype)
        shares = posterior(np.add(log_joint, base.astype(dtype), out=log_joint))[0]
        total, scale = np.zeros((len(free), len(free))), 0.0
        for kernel in islice(_kernels(shares, state.nodes), terms.start, terms.stop):
            projection = kernel @ lowest
            for category, step in enumerate(steps, start=1):
                projection[:, :-2] += (kernel @ step) * (codes == category)
            if len(block.gaps):
                projection[:, :-2] *= codes >= 0
            added = projection.T @ projection
            total += added
            scale = scale or added.trace()
            if added.trace() < 1e-4 * scale:
                break
        return total

    everyone = np.arange(len(block.rows))
    sample = everyone[:: -(-len(everyone) // SMALL_TERMS_FROM)]
    for rows, terms in ((everyone, range(1)), (sample, range(1, MOST_TERMS))):
        jobs = [(rows[run], terms) for run in slices(len(rows), min(len(free), 64))]
        total = sum(threaded(covariance, jobs)) * (len(everyone) / len(rows))
        np.subtract.at(information, (free[:, None], free), total)


def _kernels(shares: Floats, nodes: Floats) -> Iterator[Floats]:
    """Each posterior times its orthonormal polynomials from degree 1, by Lanczos' recurrence."""
    nodes = nodes.astype(shares.dtype)
    raised, before = nodes - (shares @ nodes)[:, None], 1.0
    while True:
        weighted = shares * raised
        norm = np.sqrt(np.maximum(np.vecdot(weighted, raised), 1e-24))[:, None]
        weighted /= norm
        yield weighted.astype(np.float32, copy=False)
        polynomial = raised / norm
        centre = (weighted * polynomial) @ nodes
        raised, before = (nodes - centre[:, None]) * polynomial - norm * before, polynomial
