"""Counting each form's responses, for the item statistics and the key check."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from ...psychometrics.arrays import Floats, Ints
from ...psychometrics.classical import item_sums
from ...psychometrics.irt.item_fit import item_fit_sums
from ...psychometrics.keys import option_sums
from ..cache.store import StoredFile
from ..cache.task import cached_task
from ..tables import read_arrays, store_arrays
from ..validation.forms import STATES, Booklet, read_marks


@dataclass(frozen=True)
class Tally:
    """Sums over those who attempted the test, with missing responses treated as for scoring."""

    attempted: Ints
    states: Ints  # missing states x all items
    operational: Floats  # `item_sums` of the operational items
    field_test: Floats  # the same for field-test items, with operational ones in the rest score
    options: Floats  # `option_sums` of the operational, then the field-test items
    by_raw_score: Ints  # `item_fit_sums` of the operational items

    @classmethod
    def of(cls, chunks: Sequence[StoredFile]) -> Self:
        """The sum of what `tally_chunk` gave for each chunk of a form."""
        total = read_arrays(chunks[0])
        for chunk in chunks[1:]:
            total = {name: total[name] + sums for name, sums in read_arrays(chunk).items()}
        return cls(**total)


@cached_task("tally")
def tally_chunk(chunk: pl.LazyFrame, booklet: Booklet) -> StoredFile:
    """One chunk's `Tally`, as a file of arrays that `Tally.of` adds up."""
    marks = read_marks(chunk)
    attempted = booklet.attempts(marks) >= booklet.missing.min_attempted
    booklet_marks = marks[[item.column for item in booklet.items]]
    responses = booklet.scored(marks, "scoring")
    items = [*booklet.operational, *booklet.field_test]
    with_field_test = booklet.scored(marks, "scoring", items) if booklet.field_test else responses
    operational = item_sums(responses)
    options = np.zeros(0)
    if any(item.key or item.points > 1 for item in items):
        chosen = np.ascontiguousarray(marks[[item.column for item in items]].T)
        most = max(len(item.options) for item in items)
        options = option_sums(chosen, with_field_test, most, [item.counts for item in items])
    tally = Tally(
        attempted=attempted.sum(),
        states=np.array(
            [
                [np.count_nonzero((row == s) & attempted) for row in booklet_marks]
                for s in STATES.values()
            ]
        ),
        operational=operational,
        field_test=(item_sums(with_field_test) if booklet.field_test else operational)[
            ..., responses.n_items :
        ],
        options=options,
        by_raw_score=item_fit_sums(
            responses, np.array([item.points + 1 for item in booklet.operational])
        ),
    )
    return store_arrays(vars(tally))
