"""Whether numbers behave as scores do: those who get more on one item do better on the others."""

import numpy as np

CONVINCING = 3.0  # standard errors
MOST_CATEGORIES = 12  # the ends of a longer scale are too seldom used to be judged


def find_scores(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which rows of `x` (items x examinees, NaN for no number) are 0/1 scores, and which graded."""
    given, zeros, above = np.isfinite(x).sum(axis=1), (x == 0).sum(axis=1), (x > 1).sum(axis=1)
    # A stray 2 is more likely a slip than a score, and `run` will point to it.
    plain = above <= (zeros > 0) * np.minimum(0.05 * given, np.maximum(2, 0.002 * given))
    graded = ~plain & (zeros > 0)
    # With two codes, 1 may as well mean right as wrong.
    if not plain.all() and np.nanmax(x) - np.nanmin(x) > 1:
        z = _trends(x)[~plain]
        agreed = (z[:, 0] > 1).mean() >= 0.85 and (z[:, 1:] > -1).mean() >= 0.85
        if agreed and z.sum(axis=0).min() > CONVINCING * np.sqrt(len(z)):
            graded[~plain] |= z[:, 0] > 1
            return plain, graded
    # A few items that start at 0 are scores, unless a scanner wrote 0 for the odd omitted option.
    is_few = 0 < 2 * graded.sum() <= len(x)
    return plain, graded & (is_few and np.median(zeros[graded] / given[graded]) >= 0.08)


def unrelated(x: np.ndarray) -> np.ndarray:
    """Which rows of `x` fail to rise with the others, where most of them clearly do."""
    z = _trends(x)[:, 0]
    return (z < np.median(z) / 3) & (np.median(z) > 2 * CONVINCING) & (np.isfinite(x).mean(1) > 0.5)


def doubtful_end(person: np.ndarray, item: np.ndarray, score: np.ndarray) -> float | None:
    """The highest or lowest of these scores, if it behaves like a code for no answer.

    Those with a true top score do better elsewhere than those with the next two. Those with a
    code are about average. The line is drawn two thirds of the way up, as a miss costs more.
    """
    values = np.unique(score)
    if not 2 < len(values) <= MOST_CATEGORIES or np.bincount(person).max() < 2:
        return None
    for sign, (end, *inner) in ((1, values[::-1][:3]), (-1, values[:3])):
        rest = sign * _rest(person, item, score, score != end)
        known = np.isfinite(rest)
        own, *others = (rest[known & (score == value)] for value in (end, *inner))
        best = max((each.mean() for each in others if len(each)), default=np.inf)
        if not len(own) or own.mean() < (2 * best + rest[known].mean()) / 3:
            return float(end)
    return None


def _rest(person: np.ndarray, item: np.ndarray, score: np.ndarray, used: np.ndarray) -> np.ndarray:
    """For each score, the mean of the examinee's other `used` ones, each less its item's mean."""
    centred = used * (
        score - (np.bincount(item, score * used) / np.bincount(item, used).clip(1))[item]
    )
    others = np.bincount(person, used)[person] - used
    return (np.bincount(person, centred)[person] - centred) / np.where(others, others, np.nan)


def _trends(x: np.ndarray) -> np.ndarray:
    """Each item's r with the rest, times the root of n: in all, less its top, and less its bottom.

    Leaving out an end removes the pull of keys that all happen to be the first or last option.
    The n is capped, so that a slight trend in a huge file is not enough.
    """
    item, person = np.nonzero(np.isfinite(x))
    rest, z = np.zeros_like(x), np.zeros((len(x), 3))
    rest[item, person] = np.nan_to_num(_rest(person, item, x[item, person], item >= 0))
    for at in np.unique(item):
        own = x[at]
        for k, part in enumerate((np.isfinite(own), own < np.nanmax(own), own > np.nanmin(own))):
            if part.sum() > 2 and np.ptp(own[part]) and np.ptp(rest[at, part]):
                z[at, k] = (
                    np.corrcoef(own[part], rest[at, part])[0, 1] * min(part.sum(), 1000) ** 0.5
                )
    return z
