"""The one item model, and the graded model with the same methods.

Each class holds items with the same number of categories. `theta` is a vector shared by the
items, or one row per item. Results are categories x items x thetas.
"""

from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import scipy

from ..arrays import Floats

LARGEST_LOGIT = 700.0  # exp overflows just above this
LOWEST_LOG_P = -690.0  # below this, a log probability may have been clipped


class Curves(NamedTuple):
    """Each category's probability, its log, and the log's derivatives with respect to theta."""

    p: Floats
    log_p: Floats
    gradient: Floats
    curvature: Floats

    @property
    def information(self) -> Floats:
        """Fisher information per item, in 1 / theta squared."""
        return (self.p * self.gradient**2).sum(axis=0)

    @property
    def skew(self) -> Floats:
        """Warm's (1989) J per item: the sum over categories of P' P'' / P."""
        return (self.p * self.gradient * (self.curvature + self.gradient**2)).sum(axis=0)


def _scores(categories: int) -> Floats:
    return np.arange(categories, dtype=float)[:, None, None]


@dataclass(frozen=True)
class LogitItems:
    """The log-odds of category k against 0 is `slope * k * theta - offsets[k - 1]`.

    With probability `floor` the examinee guesses the top category instead, which for two
    categories is Lohman & Al-Mahrazi's Eq. 1 with slope = D a and offset = D a b.
    """

    slope: Floats  # items
    offsets: Floats  # (categories - 1) x items
    floor: Floats | None = None

    def _logits(self, theta: Floats) -> Floats:
        logits = (_scores(len(self.offsets) + 1)[1:] * self.slope[:, None]) * theta
        logits -= self.offsets[:, :, None]
        return logits

    def _softmax(self, theta: Floats) -> Floats:
        logits = self._logits(theta)
        p = np.empty((len(logits) + 1, *logits.shape[1:]))
        if len(logits) == 1:  # the same sum with half the exponentials
            odds = np.exp(np.minimum(logits[0], LARGEST_LOGIT, out=logits[0]), out=logits[0])
            np.reciprocal(np.add(odds, 1, out=p[0]), out=p[0])
            np.multiply(odds, p[0], out=p[1])
            return p
        p[0], p[1:] = 0, logits
        p -= p.max(axis=0)
        np.exp(p, out=p)
        p /= p.sum(axis=0)
        return p

    def _with_guessing(self, known: Floats) -> Floats:
        if self.floor is None:
            return known
        p = known * (1 - self.floor[:, None])
        p[-1] += self.floor[:, None]
        return p

    def _share_known(self, known: Floats, p: Floats) -> Floats:
        """The chance that a response in each category was not a guess."""
        share = np.ones_like(p)
        if self.floor is not None:
            floor = self.floor[:, None]
            np.divide(known[-1] * (1 - floor), p[-1], out=share[-1], where=floor > 0)
        return share

    def probabilities(self, theta: Floats) -> Floats:
        """Return each category's probability, categories x items x thetas."""
        return self._with_guessing(self._softmax(theta))

    def curves(self, theta: Floats) -> Curves:
        """Return the probabilities with their logs and the logs' derivatives by theta."""
        known = self._softmax(theta)
        p = self._with_guessing(known)
        gradient = self.slope[:, None] * deviations(known)
        information = (known * gradient**2).sum(axis=0)
        log_p = np.log(np.maximum(p, np.finfo(float).tiny))
        if self.floor is None:
            return Curves(
                p=p,
                log_p=log_p,
                gradient=gradient,
                curvature=np.broadcast_to(-information, p.shape),
            )
        share = self._share_known(known, p)
        curvature = share * ((1 - share) * gradient**2 - information)
        return Curves(p=p, log_p=log_p, gradient=share * gradient, curvature=curvature)

    def parameter_gradients(self, theta: Floats) -> Floats:
        """Derivatives of log P by slope, each offset and logit(floor), on a new first axis."""
        known = self._softmax(theta)
        p = self._with_guessing(known)
        share, by_floor = self._share_known(known, p), np.zeros_like(p)
        by_offset = known[1:, None] - np.eye(len(known))[1:, :, None, None]
        if self.floor is not None:
            floor = self.floor[:, None]
            np.divide(floor, p[-1], out=by_floor[-1], where=floor > 0)
            by_floor -= floor
        return np.concatenate([[share * theta * deviations(known)], share * by_offset, [by_floor]])


@dataclass(frozen=True)
class GradedItems:
    """Samejima's (1969) model: the log-odds of k or more is `slope * theta - offsets[k - 1]`."""

    slope: Floats
    offsets: Floats

    def _edges(self) -> Floats:
        return np.pad(self.offsets, [(1, 1), (0, 0)], constant_values=(-np.inf, np.inf))[..., None]

    def _at_least(self, theta: Floats) -> Floats:
        return scipy.special.expit(self.slope[:, None] * theta - self._edges())

    def probabilities(self, theta: Floats) -> Floats:
        """Return each category's probability, categories x items x thetas."""
        edges = self._edges()
        logits = self.slope[:, None] * theta - edges
        # A product, because the difference of two cumulative curves cancels in the tails.
        width = -np.expm1(edges[:-1] - edges[1:])
        return scipy.special.expit(logits[:-1]) * scipy.special.expit(-logits[1:]) * width

    def curves(self, theta: Floats) -> Curves:
        """Return the probabilities with their logs and the logs' derivatives by theta."""
        p, at_least, slope = self.probabilities(theta), self._at_least(theta), self.slope[:, None]
        spread = at_least * (1 - at_least)
        return Curves(
            p=p,
            log_p=np.log(np.maximum(p, np.finfo(float).tiny)),
            gradient=slope * (1 - at_least[:-1] - at_least[1:]),
            curvature=-(slope**2) * (spread[:-1] + spread[1:]),
        )

    def parameter_gradients(self, theta: Floats) -> Floats:
        """As `LogitItems.parameter_gradients`; there is no floor, so its row is zero."""
        at_least = self._at_least(theta)
        squeeze = 1 / np.expm1(np.diff(self._edges(), axis=0))
        steps = np.arange(1, len(self.offsets) + 1)
        gradients = np.zeros((len(steps) + 2, *at_least[1:].shape))
        gradients[0] = theta * (1 - at_least[:-1] - at_least[1:])
        gradients[steps, steps] = at_least[steps] - 1 - squeeze[steps]
        gradients[steps, steps - 1] = at_least[steps] + squeeze[steps - 1]
        return gradients


def mean_score(p: Floats) -> Floats:
    """The expected category, from probabilities with categories on the first axis."""
    mean = p[1]
    for category in range(2, len(p)):
        mean = mean + category * p[category]
    return mean


def deviations(p: Floats) -> Floats:
    """Return each category less the expected score, shaped like the probabilities `p`.

    It is computed as the sum over j of (k - j) p_j. Subtracting the mean from k would lose every
    digit where category k is almost certain.
    """
    deviation = np.zeros_like(p)
    for category, below in enumerate(accumulate(accumulate(p[:-1])), start=1):
        deviation[category] = below
    for back, above in enumerate(accumulate(accumulate(p[:0:-1])), start=2):
        deviation[-back] -= above
    return deviation


def central_moment(p: Floats, order: int) -> Floats:
    """The score's variance (order 2) or fourth central moment (order 4)."""
    if order == 2 and len(p) == 2:
        return p[0] * p[1]
    squares = np.square(deviations(p))
    return (p * (squares if order == 2 else np.square(squares))).sum(axis=0)
