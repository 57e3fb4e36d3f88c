"""The sets of examinees that a mistake can strike together: groups, and input files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from ...psychometrics.arrays import Floats, Ints
from ...psychometrics.screening.misfit import sum_by_unit
from ...psychometrics.screening.runs import Run, joined_runs
from ...schemas.errors import counted
from ..cache import Stored
from .checks import Check, not_run, passed

FEWEST_IN_A_UNIT = 10  # examinees
NO_GROUP = "(blank)"


@dataclass(frozen=True)
class Suspect:
    """Examinees who stand out together, and so get a closer look."""

    check: str
    subject: str
    title: str  # such as "school 07"
    rows: Ints  # in the input, from 0
    strength: float  # the strongest suspect is looked at first, and takes the blame


def in_order_of_blame(units: list[Suspect], runs: Iterable[Run]) -> list[Suspect]:
    """The strongest first. A run that is also a group or a file goes by that name."""
    found = list(units)
    for start, stop, strength in joined_runs(runs):
        if stop - start >= FEWEST_IN_A_UNIT and not any(_is_run(u, start, stop) for u in units):
            title = f"the batch from about examinee {start + 1:,} to {stop:,} in the input"
            found.append(
                Suspect("rows_fit", f"{start + 1}-{stop}", title, np.arange(start, stop), strength)
            )
    return sorted(found, key=lambda suspect: -suspect.strength)


def _is_run(unit: Suspect, start: int, stop: int) -> bool:
    shared = np.searchsorted(unit.rows, stop) - np.searchsorted(unit.rows, start)
    return bool(shared >= 0.75 * max(len(unit.rows), stop - start))


@dataclass(frozen=True)
class Partition:
    """One way to divide the rows. `codes` has each row's place in `names`."""

    check: str
    noun: str
    names: list[str]
    codes: Ints

    @property
    def sizes(self) -> Ints:
        return np.bincount(self.codes, minlength=len(self.names))[: len(self.names)]

    def add_up(self, values: Floats) -> Floats:
        """Rows x columns values as units x columns."""
        return sum_by_unit(values, self.codes, len(self.names) + 1)[:-1]

    def suspects(self, strength: Floats) -> list[Suspect]:
        """The units whose strength is above 0, if they are large enough to judge."""
        chosen = np.flatnonzero((strength > 0) & (self.sizes >= FEWEST_IN_A_UNIT))
        return [
            Suspect(self.check, self.names[unit], self.title(unit), rows, float(strength[unit]))
            for unit, rows in self.rows_of(chosen)
        ]

    def title(self, unit: int) -> str:
        """Such as "school 07". A name that has the noun in it stands alone."""
        name = self.names[unit]
        return name if self.noun.lower() in name.lower() else f"{self.noun} {name}"

    def rows_of(self, units: Ints) -> Iterator[tuple[int, Ints]]:
        """Each of these units, with its rows in rising order."""
        rows = np.flatnonzero(np.isin(self.codes, units))
        rows = rows[np.argsort(self.codes[rows], kind="stable")]
        ends = np.cumsum(self.sizes[units])
        return zip(units.tolist(), np.split(rows, ends)[:-1], strict=True)


def group_partitions(people: Stored, group_by: Sequence[str]) -> list[Partition]:
    """One for each depth of `group_by`: districts, then the schools within them."""
    partitions = []
    columns = people.read(group_by).get_columns() if group_by else []
    for depth in range(1, len(columns) + 1):
        values = [
            pl.lit(column.alias("")).cast(pl.String).fill_null(NO_GROUP)
            for column in columns[:depth]
        ]
        labels = pl.select(pl.concat_str(values, separator=" / ")).to_series()
        partitions.append(partition_by(labels, "group_fit", group_by[depth - 1]))
    return partitions


def partition_by(labels: pl.Series, check: str, noun: str) -> Partition:
    """From each row's label. A row with none is in no unit: its code is past the last."""
    names = labels.drop_nulls().unique().sort()
    codes = (
        labels.cast(pl.Enum(names)).to_physical().cast(pl.Int32).fill_null(len(names)).to_numpy()
    )
    return Partition(check, noun, names.to_list(), codes)


def unit_checks(partitions: Sequence[Partition]) -> list[Check]:
    """The rows that say how many units were checked, and how many were too small."""
    checks = []
    for partition in partitions:
        own = partition.sizes
        large, check, noun = own >= FEWEST_IN_A_UNIT, partition.check, partition.noun
        if large.any():
            finding = f"By {noun}: {int(large.sum()):,} checked, and none stands out."
            checks.append(passed(check, finding, int(own[large].sum())))
        if not large.all():
            few = counted(FEWEST_IN_A_UNIT, "examinee")
            why = f"By {noun}: {int((~large).sum()):,} had under {few}, which is too few to check."
            checks.append(not_run(check, why, f"small, by {noun}"))
    return checks
