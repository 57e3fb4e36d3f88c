"""Finding one examinee in a run's tables, reading little of the others."""

from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from ...schemas.errors import InputError, Problem, counted, listed
from ..runs.past import PEOPLE, Run


@dataclass(frozen=True)
class Examinee:
    people: pl.DataFrame
    place: int  # their row, from 0
    scores: dict[str, Any]  # empty in a held run

    @classmethod
    def of(cls, run: Run, person_id: str) -> Self:
        people = run.read(PEOPLE)
        place = people["person_id"].index_of(person_id.strip())
        if place is None:
            raise InputError(_unknown(run, people["person_id"], person_id))
        return cls(people, place, _row(run.scan("scores"), place) if run.released else {})

    @property
    def details(self) -> dict[str, Any]:
        return self.people.row(self.place, named=True)

    def rows(self, run: Run, table: str) -> list[dict[str, Any]]:
        """From a table that lists everyone in order, once for each battery."""
        if table not in run.tables:
            return []
        rows = run.scan(table)
        places = range(self.place, rows.select(pl.len()).collect().item(), self.people.height)
        return [_row(rows, place) for place in places]


def _row(table: pl.LazyFrame, place: int) -> dict[str, Any]:
    return table.slice(place, 1).collect().row(0, named=True)


def _unknown(run: Run, ids: pl.Series, wanted: str) -> Problem:
    def loosely(texts: pl.Series) -> pl.Series:
        return texts.str.to_lowercase().str.replace_all(r"[\W_]", "").str.strip_chars_start("0")

    close = ids.filter(loosely(ids) == loosely(pl.Series([wanted]))[0])
    remedy = f"Ids are text, so capitals and leading zeros count. The first is {ids[0]!r}."
    if len(close):
        remedy = f"Did you mean {listed(map(repr, close.head(3)))}?"
    what = f"none of its {counted(len(ids), 'examinee')} has the id {wanted!r}"
    return Problem(f"run {run.id}", what, remedy)
