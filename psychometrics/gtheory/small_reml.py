"""REML for thousands of tiny studies at once: one per person."""

from itertools import product

import numpy as np

from ..arrays import Floats, Ints
from .anova import Partitions, contrasts
from .newton import Surface, minimise

_FLOOR = 1e-7  # of a person's own variance
_TOLERANCE = 1e-9
_CHUNK = 2_000_000  # array entries handled at a time


def balanced_reml(parts: Partitions, scores: Floats) -> Floats:
    """Components, persons x kept effects, for persons who share one balanced arrangement.

    Mean squares are independent scaled chi-squares, so the likelihood depends on them alone.
    """
    squares, expected = parts.mean_squares(scores), parts.expected_mean_squares
    above = [[k for k, b in enumerate(parts.kept) if a < b] for a in parts.kept]
    if all(parts.contains[i, j] or parts.contains[j, i] for s in above for i in s for j in s):
        parents = [min(s, key=lambda k: len(parts.kept[k])) for s in above[:-1]]
        pooled = _pool(squares, parts.df, parents)
        pooled[:, :-1] -= pooled[:, parents]
        return pooled / expected.diagonal()
    # With three crossed facets, "no negative component" is more than an order on mean squares.
    components = parts.components(scores)
    rows = np.flatnonzero((components < 0).any(axis=1))
    scale = scores[rows].var(axis=1, ddof=1)[:, None]
    squares = squares[rows] / scale
    outer = np.einsum("mk,ml->mkl", expected, expected)

    def surface(variances: Floats, which: Ints) -> Surface:
        means = variances @ expected.T
        fit = squares[which] / means
        return Surface(
            (np.log(means) + fit) @ parts.df,
            (parts.df * (1 - fit) / means) @ expected,
            np.einsum("nm,mkl->nkl", parts.df / means**2, outer),
            np.einsum("nm,mkl->nkl", parts.df * (2 * fit - 1) / means**2, outer),
        )

    if len(rows):
        start = np.maximum(components[rows] / scale, 0.01)
        found = minimise(surface, start, _floor(len(parts.kept)), _TOLERANCE)
        components[rows] = np.where(found.converged[:, None], found.variances * scale, np.nan)
    return components


def unbalanced_reml(groups: Ints, scores: Floats) -> Floats:
    """Components, persons x effects, where `groups` is persons x effects x scores.

    Such small likelihoods can have two peaks, so the search starts from equal components and from
    a large residual, and keeps the better end.
    """
    count, effects, size = groups.shape
    components = np.zeros((count, effects))
    varied = np.flatnonzero(np.ptp(scores, axis=1) > 0)
    step = max(1, _CHUNK // (2 * effects * size**2))
    for start in range(0, len(varied), step):
        rows = varied[start : start + step]
        components[rows] = _search(groups[rows], scores[rows])
    return components


def _search(groups: Ints, scores: Floats) -> Floats:
    count, effects, size = groups.shape
    basis = contrasts(size)
    kernels = basis.T @ (groups[..., :, None] == groups[..., None, :]) @ basis
    scale = scores.var(axis=1, ddof=1)[:, None]
    values = (scores @ basis / np.sqrt(scale))[..., None]

    def surface(variances: Floats, which: Ints) -> Surface:
        own, y = kernels[which % count], values[which % count]
        covariance = np.einsum("nk,nkij->nij", variances, own)
        inverse = np.linalg.inv(covariance)
        projected = inverse @ y
        spread = (own @ projected[:, None])[..., 0]
        turned = inverse[:, None] @ own
        flat = len(which), effects, -1
        information = turned.reshape(flat) @ turned.mT.reshape(flat).mT
        return Surface(
            np.linalg.slogdet(covariance)[1] + np.sum(y * projected, axis=(1, 2)),
            np.einsum("nkii->nk", turned) - (spread @ projected)[..., 0],
            information,
            2 * spread @ inverse @ spread.mT - information,
        )

    starts = np.repeat([np.full(effects, 1 / effects), np.eye(effects)[-1]], count, axis=0)
    found = minimise(surface, starts, _floor(effects), _TOLERANCE)
    criteria = np.where(found.converged, found.criterion, np.inf).reshape(2, count)
    best = np.arange(count) + count * (criteria[1] < criteria[0] - 1e-6)
    return np.where(found.converged[best, None], found.variances[best] * scale, np.nan)


def _floor(effects: int) -> Floats:
    return np.append(np.zeros(effects - 1), _FLOOR)


def _pool(squares: Floats, df: Floats, parents: list[int]) -> Floats:
    """Pool mean squares so that none is below its parent's: isotonic regression on a tree.

    An effect's pooled value is the least average over the subtrees that grow from it, or its
    parent's value if that is larger.
    """

    def subtrees(root: int) -> list[list[int]]:
        choices = [[[], *subtrees(k)] for k, parent in enumerate(parents) if parent == root]
        return [[root, *(k for part in picked for k in part)] for picked in product(*choices)]

    lowest = np.column_stack(
        [
            np.min([squares[:, tree] @ df[tree] / df[tree].sum() for tree in subtrees(k)], axis=0)
            for k in range(len(df))
        ]
    )
    for _ in parents:
        lowest[:, :-1] = np.maximum(lowest[:, :-1], lowest[:, parents])
    return lowest
