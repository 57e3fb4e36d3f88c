"""The likelihood of each judgement: one rater's ratings of one examinee on one task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..arrays import Floats, Ints
from ..codes import combine, one_of_each
from ..facets import FacetsFit
from ..irt.curves import LogitItems, central_moment
from ..irt.responses import summable
from .grid import Grid, whole

REACH = 9.0  # logits each side of the reported measure
STEP, WIDEST_STEP = 0.7, 0.5  # between nodes: in standard errors, and in logits
EVEN_NODES = 12  # each side, before the spacing begins to grow
CHUNK = 4096  # ratings at a time


@dataclass(frozen=True)
class Rated:
    """The ratings that measure examinees, with everything but the examinee held fixed."""

    row: Ints  # in the input; this and the next six have one value per rating
    person: Ints
    task: Ints
    rater: Ints
    scale: Ints
    step: Ints  # the category, from 0
    logit: Floats  # at the examinee's reported measure
    offsets: Floats  # categories x scales, as in `LogitItems`, after a row of zeros
    location: Floats  # each examinee's reported measure, as logits that raise their ratings
    se: Floats  # in logits
    units: float = 1.0  # reported units per logit; negative if a higher measure lowers ratings
    task_names: tuple[str, ...] = ()

    @classmethod
    def of(cls, fit: FacetsFit, tasks: Sequence[str] = (), rater: str | None = None) -> Self:
        """`tasks` are the facets whose levels are separate performances."""
        facet, codes, fitted = fit.person_facet, fit.ratings.codes, fit.fitted
        rows = np.flatnonzero(fit.counts_for_person)
        units = fit.options.units * fit.options.sign(facet)
        none = np.zeros(len(rows), dtype=np.intp)
        task = combine([codes[name][rows] for name in tasks]) if tasks else none
        labels = [fit.ratings.labels[name][codes[name][rows[one_of_each(task)]]] for name in tasks]
        return cls(
            fit.ratings.row[rows],
            codes[facet][rows],
            task,
            codes[rater][rows] if rater else none,
            fit.ratings.scale[rows],
            fitted.step[rows],
            fitted.logit[rows],
            fitted.offsets,
            fit.persons.measure / units,
            fit.persons.se / abs(units),
            units,
            tuple(" / ".join(map(str, own)) for own in zip(*labels, strict=True)),
        )

    def take(self, rows: Ints) -> Self:
        each = ("row", "person", "task", "rater", "scale", "step", "logit")
        return replace(self, **{name: getattr(self, name)[rows] for name in each})

    def probabilities(self, shift: Floats) -> Floats:
        """Categories x ratings x shifts of the examinee's measure."""
        items = LogitItems(np.ones(len(self.scale)), self.offsets[1:, self.scale])
        return items.probabilities(self.logit[:, None] + shift)


@dataclass(frozen=True)
class Runs:
    """Runs of neighbouring columns that belong together."""

    starts: Ints
    owner: Ints  # each column's run

    @classmethod
    def of(cls, *keys: Ints) -> Self:
        first = np.append(True, np.diff(keys, axis=1).any(axis=0))
        return cls(np.flatnonzero(first), np.cumsum(first) - 1)

    def total(self, values: Floats) -> Floats:
        """Exact, so the order within a run does not matter."""
        return np.add.reduceat(summable(values), self.starts, axis=-1)


@dataclass(frozen=True)
class Judgements:
    """Some examinees who share a grid, which is in logits from each one's reported measure."""

    grid: Grid
    persons: Ints
    prior: Floats  # Jeffreys', nodes x persons
    curves: Floats  # nodes x judgements, from `whole`
    peaks: Floats
    random: Floats  # each judgement's log-likelihood if every category is as likely
    rater: Ints
    by_task: Runs  # judgements into performances
    task: Ints  # of each performance
    by_person: Runs  # performances into examinees

    @classmethod
    def of(cls, rated: Rated, grid: Grid) -> Self:
        """`rated` is sorted by person, task and rater."""
        p, each = rated.probabilities(grid.nodes), np.arange(len(rated.step))
        judged, people = Runs.of(rated.person, rated.task, rated.rater), Runs.of(rated.person)
        curves, peaks = whole(judged.total(np.log(np.maximum(p[rated.step, each], 1e-100)).T))
        information = people.total(central_moment(p, 2).T)
        categories = np.isfinite(rated.offsets).sum(axis=0)[rated.scale]
        person, task = rated.person[judged.starts], rated.task[judged.starts]
        by_task = Runs.of(person, task)
        return cls(
            grid,
            rated.person[people.starts],
            np.sqrt(information + 1e-30) * grid.widths[:, None],
            curves.astype(float),
            peaks,
            judged.total(-np.log(categories)),
            rated.rater[judged.starts],
            by_task,
            task[by_task.starts],
            Runs.of(person[by_task.starts]),
        )


def batches(rated: Rated) -> Iterator[tuple[Rated, Grid]]:
    """Whole examinees, in batches that share a grid. An examinee's own SE chooses theirs."""
    rated = rated.take(np.flatnonzero(np.isfinite(rated.location + rated.se)[rated.person]))
    fineness = np.ceil(2 * np.log2(np.maximum(WIDEST_STEP / (STEP * rated.se[rated.person]), 1)))
    order = np.lexsort((rated.rater, rated.task, rated.person, fineness))
    for level in np.unique(fineness):
        rows, unit = order[fineness[order] == level], EVEN_NODES * WIDEST_STEP / 2 ** (level / 2)
        side = int(np.ceil(EVEN_NODES * np.arcsinh(REACH / unit)))
        grid = Grid(unit * np.sinh(np.arange(-side, side + 1) / EVEN_NODES))
        starts = Runs.of(rated.person[rows]).starts
        for part in np.split(rows, starts[1:][np.diff(starts // CHUNK) > 0]):
            yield rated.take(part), grid
