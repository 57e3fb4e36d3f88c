"""Number-correct scoring: the distribution of the raw score, and a theta for each raw score."""

from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ..arrays import Bools, Floats, Ints, ratio
from .characteristic import Characteristic, solve_for_theta, sum_answered
from .items import Items, Population
from .polynomials import value_and_slope
from .quadrature import subdivide
from .responses import Responses, group_equal_rows
from .theta import ADJUSTMENT, Z_95, Method, check_method, posterior_nodes

NEGLIGIBLE = 1e-150  # products of anything smaller underflow, which is many times slower
SMALLEST_STEP = 1e-6  # in theta, between neighbouring raw scores
PEAK_STEP = 0.17  # logits between the nodes that place a posterior's mode
SHARED_PARTS = 512  # distributions of parts of the test that are kept for the next set of items

_AROUND = np.arange(-3, 4)
_TO_SLOPE = np.polynomial.polynomial.polyder(np.linalg.inv(np.vander(_AROUND, increasing=True)))


def item_distributions(items: Items, theta: Floats) -> list[Floats]:
    """Return each item's score distribution, as its own categories x thetas."""
    p = items.probabilities(theta)
    return [p[:size, item] for item, size in enumerate(items.categories)]


def convolve(first: Floats, second: Floats) -> Floats:
    """The distribution of the sum of two independent scores, each scores x thetas."""
    short, long = sorted((first, second), key=len)
    if len(short) > 100:
        total = np.stack([np.convolve(a, b) for a, b in zip(long.T, short.T, strict=True)], axis=1)
    else:
        total = np.zeros((len(short) + len(long) - 1, long.shape[1]))
        for score, chance in enumerate(short):
            total[score : score + len(long)] += chance * long
    total[total < NEGLIGIBLE] = 0
    return total


def raw_score_probabilities(items: Items, theta: ArrayLike) -> Floats:
    """Return each raw score's probability, scores x thetas (Lord & Wingersky, 1984)."""
    return reduce(convolve, item_distributions(items, np.atleast_1d(np.asarray(theta, float))))


def number_correct_csem(items: Items, theta: ArrayLike) -> Floats:
    """Return the CSEM of number-correct scoring at each theta, in theta units (Lord, 1980)."""
    return Characteristic.of(items, np.atleast_1d(np.asarray(theta, dtype=float))).csem


@dataclass(frozen=True)
class RawScoreTable:
    """One value for each raw score from 0."""

    theta: Floats  # finite, and strictly increasing unless it was given
    se: Floats
    extreme: Ints  # -1 or 1 where the score bounds theta on one side only, else 0


class NoTable(ValueError):
    """The raw score says nothing of theta."""


def raw_score_table(
    items: Items, method: Method = "wle", prior: Population | None = None
) -> RawScoreTable:
    """Estimate theta and its SE for each raw score on the whole test.

    Under Rasch or partial credit it equals pattern scoring. EAP and MAP use `prior`, by default
    N(0, 1). Raises NoTable if raw scores do not rise with theta.
    """
    raw = np.arange((items.categories - 1).sum() + 1)
    everything = np.ones((len(raw), len(items)), dtype=bool)
    theta, se, side = _estimate_from_raw(items, everything, raw, method, prior or Population())
    if np.isnan(theta).any():
        raise NoTable("raw scores on these items do not rise with theta")
    return RawScoreTable(theta, se, side.astype(np.int8))


def complete_raw_score_table(items: Items, theta: ArrayLike) -> RawScoreTable:
    """Complete a table whose theta for each raw score is given, by adding the SEs.

    Given thetas may tie, or lie far out at the ends. There the test characteristic curve is flat
    and the CSEM vast, so it is cut back until no 95% band reaches further inward than that of a
    less extreme score.
    """
    theta = np.asarray(theta, dtype=float)
    se = number_correct_csem(items, theta)
    upper = np.fmin.accumulate((theta + Z_95 * se)[::-1])[::-1]
    lower = np.fmax.accumulate(theta - Z_95 * se)
    raw = np.arange(len(theta))
    extreme = np.where(raw < items.floor.sum() + ADJUSTMENT, -1, 0).astype(np.int8)
    extreme[-1] = 1
    return RawScoreTable(theta, np.fmin(upper - theta, theta - lower) / Z_95, extreme)


def score_by_raw(
    responses: Responses, items: Items, method: Method = "wle", prior: Population | None = None
) -> tuple[Floats, Floats, Floats]:
    """Estimate theta from each examinee's raw score on the items that they answered.

    Returns theta, its SE and the extreme side (-1, 0 or 1). Theta is NaN for anyone who answered
    nothing, or only items whose raw score does not rise with theta.
    """
    responses.check_fit(items.categories)
    answered, raw = responses.codes >= 0, np.maximum(responses.codes, 0).sum(axis=1)
    theta, se, side = _estimate_from_raw(items, answered, raw, method, prior or Population())
    return theta, se, side


def _estimate_from_raw(
    items: Items, answered: Bools, raw: Ints, method: str, prior: Population
) -> Floats:
    """Theta, SE and side for each row. Grids come from all the items, so rows are independent."""
    check_method(method)
    estimates = np.full((3, len(raw)), np.nan)
    rising = sum_answered(answered, items.slope * (items.categories - 1)) > 0
    if len(rows := np.flatnonzero(rising)):
        if method in ("eap", "map"):
            estimates[:, rows] = _from_posteriors(items, answered[rows], raw[rows], method, prior)
        else:
            estimates[:, rows] = solve_for_theta(items, answered[rows], raw[rows], method == "wle")
    estimates[2, raw == 0], estimates[2, raw == sum_answered(answered, items.categories - 1)] = (
        -1,
        1,
    )
    return np.where(np.isfinite(estimates).all(axis=0), estimates, [[np.nan], [np.nan], [0]])


def _from_posteriors(
    items: Items, answered: Bools, raw: Ints, method: str, prior: Population
) -> Floats:
    """The mean (Thissen et al., 1995) or the mode of theta given the raw score."""
    nodes = posterior_nodes(items, prior)
    if method == "map":
        steepest = np.abs(items.slope * (items.categories - 1)).max()
        nodes = subdivide(nodes, int(np.ceil((nodes[1] - nodes[0]) * steepest / PEAK_STEP)))
    density = np.exp(-0.5 * ((nodes - prior.mean) / prior.sd) ** 2)
    distributions = item_distributions(items, nodes)

    @lru_cache(SHARED_PARTS)
    def distribution(first: int, taken: bytes) -> Floats:
        """The score distribution on a run of items. Similar sets share most of their halves."""
        if len(taken) == 1:
            return distributions[first] if taken[0] else np.ones((1, len(nodes)))
        half = len(taken) // 2
        return convolve(distribution(first, taken[:half]), distribution(first + half, taken[half:]))

    estimates = np.zeros((3, len(raw)))
    order, sizes = group_equal_rows(answered, np.zeros(len(raw), dtype=np.intp))
    for rows in np.split(order, np.cumsum(sizes)[:-1]):
        joint = distribution.__wrapped__(0, answered[rows[0]].tobytes()) * density
        estimates[:2, rows] = _posterior_table(nodes, joint, method)[:, raw[rows]]
    return estimates


def _posterior_table(nodes: Floats, joint: Floats, method: str) -> Floats:
    mass = joint.sum(axis=1)
    if method == "eap":
        theta = ratio((joint * nodes).sum(axis=1), mass)
        se = np.sqrt(ratio((joint * (nodes - theta[:, None]) ** 2).sum(axis=1), mass))
    else:
        theta, se = _posterior_modes(nodes, joint)
    if (np.diff(theta) < SMALLEST_STEP).any():
        # Polytomous items of very unequal slopes can make theta fall as the raw score rises.
        ramp = SMALLEST_STEP * np.arange(len(theta))
        ordered = scipy.optimize.isotonic_regression(theta - ramp, weights=mass).x + ramp
        theta, se = ordered, np.hypot(se, ordered - theta)
    return np.array([theta, se])


def _posterior_modes(nodes: Floats, joint: Floats) -> tuple[Floats, Floats]:
    """Each row's maximum and 1 / sqrt(-curvature) of its log, from a polynomial on seven nodes."""
    top = np.clip(joint.argmax(axis=1), 3, len(nodes) - 4)
    near = joint[np.arange(len(top)), top + _AROUND[:, None]]
    slope = _TO_SLOPE @ np.log(np.maximum(near, np.finfo(float).tiny))
    t, precision = np.zeros((2, len(top)))
    for _ in range(6):
        gradient, curvature = value_and_slope(slope, t)
        precision = np.maximum(-curvature, 1e-12)
        t = np.clip(t + gradient / precision, -1, 1)
    step = nodes[1] - nodes[0]
    return nodes[top] + step * t, step / np.sqrt(precision)
