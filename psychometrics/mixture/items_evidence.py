"""The likelihood of each subtest's responses under each thing that can happen on it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from ..arrays import Floats, Ints
from ..irt.items import Items, Population
from ..irt.quadrature import finer
from ..irt.responses import Block
from ..irt.theta.polynomials import knots
from .grid import Grid, whole

CARELESS_SHARE = 0.25  # of a careless examinee's answers, which are guesses
CARELESS_GUESS = 0.1  # and mostly wrong
ITEMS_PER_STOP, MOST_STOPS = 6, 8  # places in a subtest at which guessing can begin
STEP = 1.0  # standard errors between nodes
NO_INFORMATION = 0.01  # in squared slopes: where the grid ends
CHUNK = 2048  # examinees; fewer make the threads wait on each other, and more overflow the cache


def item_grid(items: Items) -> Grid:
    """Nodes a fixed number of standard errors apart, wherever the test has information."""
    fine = finer(knots(items, Population()), 8)
    information, slope = items.information(fine), np.median(np.abs(items.slope))
    inside = np.flatnonzero(information >= min(NO_INFORMATION * slope**2, information.max() / 20))
    span = slice(inside[0], inside[-1] + 1)
    fine, rate = fine[span], np.sqrt(information[span] + slope**2 + 1e-6)
    distance = np.append(0, np.cumsum(np.diff(fine) * (rate[1:] + rate[:-1]) / 2))
    steps = np.linspace(0, distance[-1], max(int(distance[-1] / STEP), 24) + 1)
    return Grid(np.interp(steps, distance, fine))


def _jeffreys(grid: Grid, slopes: Floats, p: Floats) -> Floats:
    """The root of the information, from each category's probability and its derivative."""
    weights = np.sqrt((slopes**2 / np.maximum(p, 1e-200)).sum(axis=(0, 1)) + 1e-30) * grid.widths
    return (weights / weights.sum())[:, None]


def _summable_in_float32(table: Floats) -> Floats:
    """As `responses.summable`, with a unit that keeps any sum of its terms within 24 bits."""
    table = np.maximum(table, -60)
    bits = 24 - np.ceil(np.log2(3 * np.abs(table).max(axis=0).sum(axis=0).max() + 1))
    return (np.rint(table * 2**bits) / 2**bits).astype(np.float32)


@dataclass(frozen=True)
class Evidence:
    """One subtest. A stop is a place from which the rest is guessed; the first is its start."""

    curves: Floats  # (all answers, careless, the answers before each later stop) x nodes x persons
    peaks: Floats  # their logs
    tails: Floats  # (points won, points lost, log of ways) x stops x persons

    def guessed(self, chance: float) -> Floats:
        """The log-likelihood of guessing from each stop on: a binomial for each item."""
        won, lost, ways = self.tails
        return won * np.log(chance) + lost * np.log1p(-chance) + ways


@dataclass(frozen=True)
class Tables:
    """What each response adds to `Evidence`: categories x items x its rows, for each subtest."""

    grid: Grid
    prior: Floats  # nodes x 1
    careless_prior: Floats
    members: list[Ints]
    tables: list[Floats]

    @classmethod
    def of(cls, items: Items, subtests: Ints) -> Self:
        """Items are in the order in which they were presented."""
        grid = item_grid(items)
        curves = items.curves(grid.nodes)
        won = np.arange(len(curves.p))[:, None] + np.zeros(len(items))
        lost = np.maximum(items.categories - 1 - won, 0)
        ways = scipy.special.binom(won + lost, won)
        guess = (ways * CARELESS_GUESS**won * (1 - CARELESS_GUESS) ** lost)[..., None]
        careless = (1 - CARELESS_SHARE) * curves.p + CARELESS_SHARE * guess
        slopes = curves.p * curves.gradient
        priors = [_jeffreys(grid, slopes, p) for p in (curves.p, careless)]
        members: list[Ints] = [np.flatnonzero(subtests == n) for n in range(subtests.max() + 1)]
        tables = []
        for own in members:
            later = min(max(round(len(own) / ITEMS_PER_STOP), 1), MOST_STOPS)
            stops = np.arange(later + 1) * len(own) / (later + 1)
            guessed = np.arange(len(own))[:, None] >= stops
            log_p = curves.log_p[:, own]
            before = [log_p * ~guessed[:, [stop]] for stop in range(1, later + 1)]
            tails = [values[:, own, None] * guessed for values in (won, lost, np.log(ways))]
            rows = np.concatenate([log_p, np.log(careless[:, own]), *before, *tails], axis=2)
            tables.append(_summable_in_float32(rows))
        return cls(grid, priors[0], priors[1], members, tables)


class Reader:
    """Gives the evidence of some of a block's examinees."""

    def __init__(self, tables: Tables, block: Block) -> None:
        self.nodes = len(tables.grid.nodes)
        self.parts: list[tuple[Ints, Floats]] = []
        for own, table in zip(tables.members, tables.tables, strict=True):
            places = np.flatnonzero(np.isin(block.items, own))
            design, weights = block.codes[:, :0], np.zeros((1, table.shape[2]))
            if len(places):
                local = np.searchsorted(own, block.items[places])
                part = Block(block.rows, local, block.codes[:, places], block.categories[places])
                design, weights = part.design, np.vstack(part.linear(table))
            self.parts.append((design, np.ascontiguousarray(weights.T, np.float32)))

    def __call__(self, rows: Ints | slice) -> list[Evidence]:
        found = []
        for design, weights in self.parts:
            own = design[rows]
            with_base = np.ones((weights.shape[1], len(own)), np.float32)
            with_base[1:] = own.T
            sums = weights @ with_base
            stops = (len(sums) - self.nodes) // (self.nodes + 3)
            curves, peaks = whole(sums[: -3 * stops].reshape(stops + 1, self.nodes, -1))
            tails = sums[-3 * stops :].reshape(3, stops, -1).astype(float)
            found.append(Evidence(curves, peaks, tails))
        return found
