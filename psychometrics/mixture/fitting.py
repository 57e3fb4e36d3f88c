"""Estimating a mixture: which examinees to use, and the climb to the likeliest values."""

from collections.abc import Callable, Collection

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Ints

SAMPLE = 8_000  # examinees; more would change a band's width by well under 1%
NUDGE = 0.004
ENOUGH_GAIN = 0.1  # in log-likelihood, where one standard error costs 0.5
MOST_STEPS = 40

Values = dict[str, float]


def odds(share: float) -> float:
    """Shares are estimated as odds, which have no upper bound."""
    return share / (1 - share)


def share_of(odds: float) -> float:
    return odds / (1 + odds)


def scrambled(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """A 64-bit hash of each word: xor-shifts and odd multipliers."""
    words = (words ^ (words >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return words ^ (words >> np.uint64(32))


def evenly(keys: NDArray[np.uint64], size: int) -> Ints:
    """Up to `size` rows, evenly spaced in the order of their keys.

    With a hash of each examinee's data as the key, the rows' own order cannot matter.
    """
    size = min(size, len(keys))
    return np.argsort(keys)[(2 * np.arange(size) + 1) * len(keys) // (2 * max(size, 1))]


def likeliest(
    log_likelihoods: Callable[[Values], Floats],
    start: Values,
    firmness: Values,
    fixed: Collection[str] = (),
) -> Values:
    """The posterior mode of positive values, by Berndt, Hall, Hall and Hausman's method.

    `log_likelihoods` gives one per examinee. Each value has a gamma prior with its mode at
    `start`, worth `firmness` observed cases, so that no disturbance is ever ruled out.
    """
    names = [name for name in start if name not in fixed]
    cases = np.array([firmness[name] for name in names])

    def values(logs: Floats) -> Values:
        return start | {n: start[n] * float(np.exp(x)) for n, x in zip(names, logs, strict=True)}

    def height(logs: Floats, each: Floats) -> float:
        return float(each.sum() + cases @ (logs - np.exp(logs)))

    logs = np.zeros(len(names))
    each = log_likelihoods(start)
    for _ in range(MOST_STEPS):
        nudged = [log_likelihoods(values(logs + nudge)) for nudge in NUDGE * np.eye(len(names))]
        scores = (np.array(nudged) - each) / NUDGE
        pull = scores.sum(axis=1)
        # The diagonal is the curvature that comes from working in logs.
        curvature = scores @ scores.T + np.diag(np.maximum(-pull, 0) + cases * np.exp(logs) + 1e-6)
        step = np.linalg.solve(curvature, pull + cases * (1 - np.exp(logs)))
        step /= max(np.abs(step).max() / 1.5, 1)
        for _ in range(5):
            tried = log_likelihoods(values(logs + step))
            if (gain := height(logs + step, tried) - height(logs, each)) > 0:
                logs, each = logs + step, tried
                break
            step /= 3
        else:
            break
        if gain < ENOUGH_GAIN:
            break
    return values(logs)
