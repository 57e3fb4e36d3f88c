"""The calibration, from responses to a fitted record, and the data that it refuses."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ...arrays import Bools, Floats, Ints, one_blas_thread
from ..items import Items, Population
from ..quadrature import REACH
from ..responses import Block, Booklets, Responses, add_by_category
from .lbfgs import Convergence, maximise_lbfgs
from .likelihood import ModelState, ResponseBlock
from .parameters import MODELS, RIGHT_WRONG, FreeParameters, Priors
from .standard_errors import StandardErrors, standard_errors

Fault = Literal["empty category", "too few items", "unlinked groups"]


class CannotCalibrate(ValueError):
    """The data cannot be calibrated. `which` numbers the items or groups at fault."""

    def __init__(self, message: str, fault: Fault, which: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.fault, self.which = fault, tuple(which)


@dataclass(frozen=True)
class Calibration:
    """Items and populations fitted by marginal maximum likelihood (Bock & Aitkin, 1981)."""

    items: Items
    D: float
    groups: tuple[Population, ...]  # in the order of their sorted labels
    group_sizes: Floats
    loglik: float  # without the priors
    n_parameters: int
    convergence: Convergence
    _state: ModelState = field(repr=False)

    @property
    def converged(self) -> bool:
        """Whether the estimates settled; `convergence` says why not."""
        return self.convergence.converged

    @property
    def a(self) -> Floats:
        """Each item's discrimination: its slope divided by D."""
        return self.items.slope / self.D

    @property
    def b(self) -> Floats:
        """Difficulties in theta units: one per item, or items x steps if any is polytomous."""
        steps = self.items.difficulties
        return steps[0] if len(steps) == 1 else steps.T

    @property
    def c(self) -> Floats:
        """Each item's lower asymptote."""
        return self.items.floor

    @property
    def population(self) -> Population:
        """All groups together, so that nobody's prior depends on their group."""
        means, sds = np.array([(group.mean, group.sd) for group in self.groups]).T
        mean = np.average(means, weights=self.group_sizes)
        variance = np.average(sds**2 + (means - mean) ** 2, weights=self.group_sizes)
        return Population(float(mean), float(np.sqrt(variance)))

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, with the number of examinees as the sample size."""
        return self.n_parameters * float(np.log(self.group_sizes.sum())) - 2 * self.loglik

    def standard_errors(self) -> StandardErrors:
        """Compute the parameters' standard errors, which takes another pass over the data."""
        return standard_errors(self._state, self.D)


def calibrate(
    x: ArrayLike | Responses | Booklets,
    model: str | Sequence[str] = "2pl",
    *,
    D: float = 1.0,
    categories: ArrayLike | None = None,
    anchors: tuple[ArrayLike, Items] | None = None,
    groups: ArrayLike | None = None,
    priors: Priors | None = None,
    tolerance: float = 1e-5,
    max_iterations: int = 500,
) -> Calibration:
    """Fit persons x items scores (from 0, NaN = missing) by marginal maximum likelihood.

    `model` is one for all items or one for each. `categories` declares how many scores each
    polytomous item has; by default they run to the highest seen. `anchors` gives some columns and
    their fixed items, and frees the cohort's mean and SD. `groups` labels the examinees, and gives
    each group its own mean and SD. Without anchors the first group has mean 0, and SD 1 unless a
    Rasch or partial credit item (a = 1) sets the unit.
    """
    responses = x if isinstance(x, Booklets) else Responses.of(x)
    models = _models_by_item(model, responses.n_items)
    fixed = None if anchors is None else (np.asarray(anchors[0], dtype=np.intp), anchors[1])
    anchored = np.isin(np.arange(len(models)), fixed[0] if fixed else [])
    sizes = _count_categories(responses, models, categories, fixed)
    if groups is not None and np.shape(groups) != (len(responses),):
        raise ValueError(f"groups needs one label for each of the {len(responses)} persons")
    numbers = None if groups is None else np.unique(np.asarray(groups), return_inverse=True)[1]
    n_groups = 1 if numbers is None else int(numbers.max()) + 1
    blocks = responses.blocks(sizes, numbers)
    if not blocks:
        raise CannotCalibrate("every response is missing", "empty category", range(len(models)))
    samples = [
        ResponseBlock.of(block, by_raw_score=_has_equal_slopes(block, models, fixed, D))
        for block in blocks
    ]
    counts = np.zeros((max(sizes.max(), len(fixed[1].offsets) + 1 if fixed else 0), len(models)))
    for sample in samples:
        add_by_category(counts, sample.block, sample.totals, np.array(len(sample.block.rows)))
    check_categories(counts, sizes, ~anchored)
    check_linked(((block.group, block.items) for block in blocks), anchored, n_groups)
    parameters = FreeParameters.of(models, counts, fixed, n_groups, D, priors or Priors())
    check_enough_items(sizes, parameters.size // n_groups)

    mean, log_sd = parameters.groups.start[:, 0]
    nodes = mean + np.exp(log_sd) * np.linspace(-REACH, REACH, 41)
    start = ModelState(samples=samples, parameters=parameters, free=parameters.start, nodes=nodes)
    with one_blas_thread():
        state, convergence = maximise_lbfgs(start, tolerance, max_iterations)
    return Calibration(
        items=state.items,
        D=D,
        groups=tuple(Population(float(m), float(np.exp(s))) for m, s in state.group_table.T),
        group_sizes=np.rint(state.expected.mass.sum(axis=1)),
        loglik=state.expected.loglik,
        n_parameters=parameters.size,
        convergence=convergence,
        _state=state,
    )


def check_categories(counts: Floats, categories: Ints, estimated: Bools) -> None:
    """Refuse an estimated item with a score that nobody got: its step is not finite.

    `counts` is categories x items. Scores are never renumbered to hide an empty category.
    """
    empty = (counts == 0) & (np.arange(len(counts))[:, None] < categories) & estimated
    if empty.any():
        examples = "; ".join(f"item {item}: {score}" for item, score in np.argwhere(empty.T)[:8])
        raise CannotCalibrate(
            f"nobody has these scores, so they cannot be calibrated ({examples}). Scores count "
            "from 0; leave out a constant item, or merge an empty category with its neighbour",
            "empty category",
            np.flatnonzero(empty.any(axis=0)).tolist(),
        )


def check_enough_items(categories: Ints, free_parameters: int) -> None:
    """Refuse more free parameters than the possible response patterns can identify."""
    if np.log(categories).sum() < np.log(free_parameters + 1) - 1e-9:
        raise CannotCalibrate(
            f"{len(categories)} items cannot identify {free_parameters} parameters", "too few items"
        )


def check_linked(taken: Iterable[tuple[int, Ints]], anchored: Bools, groups: int) -> None:
    """Refuse groups that no chain of items links to the anchors, or else to the first group.

    `taken` pairs a group's number with the indices of items that it took.
    """
    if groups == 1 and not anchored.any():
        return
    origin = groups + len(anchored)
    edges = [(group, groups + item) for group, items in taken for item in items.tolist()]
    edges += [(origin, groups + item) for item in np.flatnonzero(anchored)] or [(origin, 0)]
    graph = scipy.sparse.coo_array((np.ones(len(edges)), np.transpose(edges)), (origin + 1,) * 2)
    subset = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    if unlinked := np.flatnonzero(subset[:groups] != subset[origin]).tolist():
        raise CannotCalibrate(
            f"groups {unlinked} share no item with the anchors or the first group",
            "unlinked groups",
            unlinked,
        )


def _models_by_item(model: str | Sequence[str], items: int) -> np.ndarray:
    models = np.char.lower(np.asarray(model, dtype=str))
    if models.shape not in ((), (items,)) or not np.isin(models, MODELS).all():
        raise ValueError(f"model must be one of {MODELS}, for all {items} items or for each")
    return np.broadcast_to(models, items)


def _count_categories(
    responses: Responses | Booklets,
    models: np.ndarray,
    declared: ArrayLike | None,
    anchors: tuple[Ints, Items] | None,
) -> Ints:
    right_wrong = np.isin(models, RIGHT_WRONG)
    if declared is None:
        declared = 2 if right_wrong.all() else np.maximum(responses.highest + 1, 2)
    sizes = np.where(right_wrong, 2, declared).astype(np.intp)
    if anchors:
        if len(np.unique(anchors[0])) != len(anchors[1]):
            raise ValueError("anchors needs one distinct column for each fixed item")
        sizes[anchors[0]] = anchors[1].categories
    return sizes


def _has_equal_slopes(
    block: Block, models: np.ndarray, anchors: tuple[Ints, Items] | None, D: float
) -> bool:
    """Whether the raw score is sufficient for the block, whatever the free parameters."""
    common = -np.inf  # stands for the 1PL's one slope
    slopes = np.select([np.isin(models, ("rasch", "pcm")), models == "1pl"], [D, common], np.nan)
    if anchors:
        slopes[anchors[0]] = np.where(anchors[1].has_sufficient_score, anchors[1].slope, np.nan)
    return bool((slopes[block.items] == slopes[block.items[0]]).all())
