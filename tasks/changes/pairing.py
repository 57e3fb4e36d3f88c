"""Matching the examinees of two runs by their ids."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from ...psychometrics.arrays import Bools, Ints
from ..reading.names import unnamed
from ..runs.past import PEOPLE, Run


@dataclass(frozen=True)
class Side:
    """One run's examinees, and the rows of those who are in both runs, in the new run's order."""

    run: Run
    people: pl.DataFrame
    rows: Ints
    in_place: bool  # the rows are simply the first ones

    def shared(self, table: pl.DataFrame) -> pl.DataFrame:
        """From a table with a row for each of this run's examinees."""
        return table.head(len(self.rows)) if self.in_place else table[self.rows]

    @property
    def alone(self) -> Bools:
        """Who is not in the other run."""
        alone = np.ones(self.people.height, dtype=bool)
        alone[self.rows] = False
        return alone


@dataclass(frozen=True)
class Pairing:
    old: Side
    new: Side

    @classmethod
    def of(cls, old: Run, new: Run) -> Self:
        now = new.read(PEOPLE)
        then = now if old.tables[PEOPLE] == new.tables[PEOPLE] else old.read(PEOPLE)
        both = min(then.height, now.height)
        in_place = then is now or then["person_id"][:both].equals(now["person_id"][:both])
        old_rows = new_rows = np.arange(both)
        if not in_place:
            ids = [people.select("person_id").with_row_index() for people in (now, then)]
            rows = ids[0].join(ids[1], on="person_id", maintain_order="left")
            new_rows, old_rows = rows.select("index", "index_right").cast(pl.Int64).to_numpy().T
        return cls(Side(old, then, old_rows, in_place), Side(new, now, new_rows, in_place))

    def __len__(self) -> int:
        return len(self.new.rows)

    def details_changed(self) -> dict[str, Bools]:
        """By kept column, which of the shared examinees have another value in it."""
        if self.old.people is self.new.people:
            return {}
        then, now = (side.shared(side.people) for side in (self.old, self.new))
        columns = [name for name in now.columns[1:] if name in then.columns]
        differing = {
            name: unnamed(then.get_column(name))
            .ne_missing(unnamed(now.get_column(name)))
            .to_numpy()
            for name in columns
        }
        return {name: differs for name, differs in differing.items() if differs.any()}
