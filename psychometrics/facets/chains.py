"""A preconditioner for raters who are linked in a long chain or ring.

Conjugate gradients need about as many passes as such a chain has links. But a chain's information
matrix is a narrow band once reordered, and a band can be factored directly.
"""

from collections.abc import Callable

import numpy as np
import scipy

from ..arrays import Floats
from .likelihood import Likelihood

Operator = Callable[[Floats], Floats]

MOST_ENTRIES = 10_000_000  # in the band, and in the products that form it
RIDGE = 1e-10  # the facet's origin is not fixed within this block


def chain_inverse(at: Likelihood, main_weight: Floats, rest_weight: Floats) -> Operator | None:
    """Invert the second-largest facet's block exactly and the rest by the diagonal, if cheap.

    The weights are reciprocals of the information, and zero for parameters that are held.
    """
    design, sparse = at.design, scipy.sparse
    if not design.others:
        return None
    facet = np.diff(design.bounds).argmax()
    block = np.arange(design.bounds[facet], design.bounds[facet + 1])
    block = block[rest_weight[block] > 0]
    runs = np.arange(len(design.runs))
    entries = (np.sqrt(main_weight)[design.run_main], (design.run_main, runs))
    by_main = sparse.csr_array(entries, (design.main_size, len(runs)))
    links = by_main @ (at.run_cell @ design.cells[:, block])
    if not len(block) or np.square(np.diff(links.indptr).astype(float)).sum() > MOST_ENTRIES:
        return None
    own = sparse.diags_array((1 + RIDGE) / rest_weight[block])
    information = sparse.csr_array(own - links.T @ links)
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
