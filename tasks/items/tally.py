"""Counting each form's responses, for the item statistics and the key check."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from ...psychometrics.classical import ItemStatistics, item_statistics, item_sums
from ..cache import Stored, stage
from .forms import STATES, Booklet, read_marks

Table = list[list[float]]


@dataclass(frozen=True)
class Tally:
    """Sums over a chunk, or a whole form, scored as for scoring. Chunks add up."""

    attempted: int  # examinees
    states: Table  # missing states x every item, among those examinees
    classical: list[Table]  # `item_sums` of the operational items

    @classmethod
    def total(cls, parts: list[Self]) -> Self:
        sums = (np.sum([getattr(part, field.name) for part in parts], 0) for field in fields(cls))
        return cls(*(values.tolist() for values in sums))

    @property
    def statistics(self) -> ItemStatistics:
        return item_statistics(np.array(self.classical))


@stage("tally")
def tally_chunk(chunk: Stored, booklet: Booklet) -> Tally:
    marks = read_marks(chunk)
    attempted = booklet.attempts(marks) >= booklet.missing.min_attempted
    own = marks[[item.column for item in booklet.items]]
    return Tally(
        int(attempted.sum()),
        [
            np.count_nonzero((own == state) & attempted, axis=1).tolist()
            for state in STATES.values()
        ],
        item_sums(booklet.scored(marks, "scoring")).tolist(),
    )
