"""The one shape that every response file is read into."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from ...schemas.errors import Place
from .codes import Cells
from .rows import RowNumbers, first_few

Locate = Callable[[int, str, str | None], Place]
"""From a person's row, an item and the response there, to its place in the file."""


@dataclass(frozen=True)
class ResponseBatch:
    """Some examinees' responses, in the order of the input."""

    people: pl.DataFrame  # person_id, form if there is one, then the kept columns; all text
    items: list[str]
    cells: Cells  # items x persons, indexes into `values`
    values: list[str | None]  # index 0 is None, a blank; later batches only add to the end
    locate: Locate

    def places(self, person_rows: RowNumbers, item: str) -> tuple[Place, ...]:
        """Where the first few of these people (rows of this batch) answered the item."""
        cells = self.cells[self.items.index(item)]
        return tuple(
            self.locate(row, item, self.values[cells[row]]) for row in first_few(person_rows)
        )
