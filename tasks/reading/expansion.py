"""Stopping a small file that unpacks to a vast table, before the time and memory are spent."""

from collections.abc import Collection, Iterator

import polars as pl

from ...schemas import limits
from .header import ROW_NUMBERS
from .names import unnamed
from .rows import InputFile, Rows

ROW_BYTES = 30  # what it costs to hold a row, however empty
READ_AHEAD = 2**18  # bytes that may be taken from a file before they are unpacked
_REMEDY = (
    "Look for rows or long cells that are repeated a great many times. "
    "If the table really is so large, give it as plain CSV."
)


class Expansion:
    """What one packed file has unpacked to, against what its own bytes could honestly hold."""

    def __init__(self, file: InputFile, ratio: int) -> None:
        self._file, self._ratio = file, ratio
        self._excess = 0

    def add(self, size: int, rows: int, packed: int) -> None:
        """Count `rows` rows of `size` bytes in all, which came from `packed` bytes of the file."""
        # Little is carried forward, so that an ordinary start cannot pay for a vast end.
        excess = self._excess + size + ROW_BYTES * rows - self._ratio * packed
        self._excess = max(excess, -self._ratio * READ_AHEAD)
        if self._excess > limits.FREE_EXPANSION:
            what = f"it unpacks to more than the limit of {self._ratio:,} times its own size"
            raise self._file.refusal(what, _REMEDY)


def check_unpacked(file: InputFile, size: int, rows: int, ratio: int) -> None:
    """As `Expansion`, for the totals of a whole file."""
    Expansion(file, ratio).add(size, rows, file.path.stat().st_size)


def within_memory(
    file: InputFile, blocks: Iterator[Rows], held: Collection[str], *, may_repeat: bool = False
) -> Iterator[Rows]:
    """The blocks, for a reader that holds these columns to the end and only then seeks repeats."""
    room = limits.FREE_LONG_CELLS + limits.LONG_CELL_EXPANSION * file.path.stat().st_size
    for number, rows in enumerate(blocks):
        for sizes in (unnamed(cells).str.len_bytes() for cells in rows.frame if cells.name in held):
            room -= int(sizes.filter(sizes > limits.LONG_CELL).cast(pl.Int64).sum())
        if room < 0:
            raise file.refusal("its long cells unpack to far more than its own size", _REMEDY)
        # A file of one block gets the usual message about its repeats.
        is_suspect = number and not may_repeat and ROW_NUMBERS not in rows.frame
        if is_suspect and _is_much_copied(rows.frame, 0) and _is_much_copied(rows.frame, -1):
            raise file.refusal(
                f"the same row is there more than the limit of {limits.ROW_COPIES} times",
                "Check that this is the right file, and remove the copies.",
                *rows.places([0]),
            )
        yield rows


def _is_much_copied(frame: pl.DataFrame, row: int) -> bool:
    same = None
    for cells in map(unnamed, frame):
        equal = cells.eq_missing(cells[row])
        same = equal if same is None else same & equal
        if same.sum() <= limits.ROW_COPIES:
            return False
    return True
