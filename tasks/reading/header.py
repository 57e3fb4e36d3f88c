"""Finding the header under title rows, and naming the columns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ...schemas import limits
from ...schemas.errors import InputError, listed
from .names import SPACES
from .rows import Grid, InputFile

ROW_NAMES = "row_name"
"""The name given to a first column that has none, as R and pandas write it."""

ROW_NUMBERS = "row_number"
"""A column that counts the rows from 1, added where a caller expects it and the file has none."""

HEAD_LINES = 100

Record = tuple[int, Sequence[str]]
"""A line number and its cells."""


@dataclass(frozen=True)
class Header:
    line: int
    cells: Sequence[str]
    matches: int  # expected names among the cells
    agreement: int  # following rows with as many cells, where there is more than one
    above: Sequence[Record]

    @property
    def merit(self) -> tuple[int, int, int]:
        return self.matches, self.agreement, filled(self.cells)


def filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip(SPACES))


def head_length(file: InputFile) -> int:
    return (file.source.header_line or 0) + HEAD_LINES


def find_header(file: InputFile, head: Sequence[Record]) -> Header | None:
    """The row with the most expected names or, with none, the first that is about full."""
    for line, cells in head:
        check_width(file, len(cells), line)
    rows = [(line, cells) for line, cells in head if filled(cells)]
    if file.source.header_line is not None:
        rows = [(line, cells) for line, cells in rows if line >= file.source.header_line]
        if rows and rows[0][0] != file.source.header_line:
            return None
    if not rows:
        return None
    candidates = rows if file.source.header_line is None else rows[:1]
    matches = [len({file.expected.find(c) for c in set(cells)} - {None}) for _, cells in candidates]
    at = matches.index(max(matches))
    if not any(matches) and len(candidates) > 1:
        # The first heading may be blank, above row names.
        counts = [filled(cells[1:]) + 1 for _, cells in rows]
        usual = sorted(counts)[len(counts) * 3 // 4]
        at = next(i for i, count in enumerate(counts) if count >= min(usual, max(2, 0.7 * usual)))
    line, cells = rows[at]
    agreement = sum(len(other) == len(cells) > 1 for _, other in rows[at + 1 :])
    return Header(line, cells, matches[at], agreement, rows[:at])


def settled(file: InputFile, header: Header | None) -> Header:
    """The header, unless there is none or taking it would drop rows that may be data."""
    if header is None and file.source.header_line is not None:
        what = f"line {file.source.header_line} holds no column names"
        raise file.refusal(what, "Correct `header_line`, or leave it out.")
    if header is None:
        raise file.refusal("the file is empty", "Check that it was saved or exported in full.")
    named = filled(header.cells)
    for line, cells in header.above:
        if filled(cells) >= max(3, 0.8 * named) and not cells[0].startswith("#"):
            raise file.refusal(
                f"the column names seem to be on line {header.line}, below what looks like data",
                f"Move the names to the top, or set `header_line = {header.line}` to skip "
                "everything above them.",
                file.place(line, value=", ".join(cells)),
            )
    return header


def check_width(file: InputFile, width: int, line: int | None = None) -> None:
    if width > limits.COLUMNS:
        raise file.refusal(
            f"{width:,} columns is more than the limit of {limits.COLUMNS:,}",
            "Check that this is the right file, and remove the columns that are not needed.",
            *([] if line is None else [file.place(line)]),
        )


def no_column_names(file: InputFile) -> InputError:
    what = "there seem to be no column names: the first line holds responses"
    return file.refusal(what, "Add a first line that names every column.")


def column_names(file: InputFile, grid: Grid) -> list[str]:
    """Each column's name, in the caller's spelling if it is expected, or "" if it has none."""
    check_width(file, len(grid.headings))
    texts = [grid.heading(position) for position in range(len(grid.headings))]
    names = [text and (file.expected.find(text) or text) for text in texts]
    if names and not names[0] and ROW_NAMES not in names:
        names[0] = ROW_NAMES
    repeated = [name for name, n in Counter(names).items() if name and n > 1]
    if len(set(names)) < len(names) * 0.6 and repeated and max(map(len, repeated)) <= 2:
        raise no_column_names(file)
    if repeated:
        raise file.refusal(
            f"more than one column is called {listed(map(repr, repeated))}",
            "Give each column its own name, or remove the copy.",
            *(file.place(grid.header_line, name) for name in repeated),
        )
    return names
