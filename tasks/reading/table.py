"""A whole input as a table of text."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import polars as pl

from ...schemas import limits
from ...schemas.errors import Place, listed, raise_if_any
from ...schemas.study.ratings import RatingSource
from ...schemas.study.source import TableSource
from ..spreadsheet import unescape_formulas
from .codes import without_declared
from .expansion import within_memory
from .files import Input, OpenFile
from .header import ROW_NAMES
from .names import Spellings
from .rows import Origins, RowNumbers, Rows


@dataclass(frozen=True)
class TextTable:
    """Stripped text, with blanks as null, in the order of the files."""

    name: str
    frame: pl.DataFrame
    origins: Origins
    decimal: str | None  # as set in the study file
    delimiter: str | None  # of the first file, if it is delimited text

    def places(self, rows: RowNumbers, column: str | None = None) -> tuple[Place, ...]:
        """The first few of these rows (numbered from 0), with the column's value in each."""
        return Rows(self.frame, self.origins).places(rows, column)


def read_table(
    source: TableSource, expected: Iterable[str] = (), most_rows: int = limits.TABLE_ROWS
) -> TextTable:
    """Read items, a bank, ratings or norms. Ratings are limited by their cells, not `most_rows`.

    `expected` names locate the header, and columns that match them take their spelling.
    """
    expected = list(expected)
    files = Input(source, expected)
    parts: list[Rows] = []
    first: OpenFile | None = None
    height = 0
    is_ratings = isinstance(source, RatingSource)
    for file in files.files:
        if first is not None:
            file = replace(file, expected=Spellings([*expected, *first.columns]))
        with files.noting_refusals(), files.open(file) as opened:
            first = first or opened
            check_same_columns(opened, first.file.name, first.columns, opened.columns)
            may_repeat = is_ratings and source.allow_repeats
            held = set(opened.columns)
            for rows in within_memory(file, opened.blocks, held, may_repeat=may_repeat):
                height += rows.frame.height
                if height * rows.frame.width > limits.TABLE_CELLS:
                    what = f"the table has more than the limit of {limits.TABLE_CELLS:,} cells"
                    raise file.refusal(what, "Remove the columns that are not needed.")
                if height > most_rows and not is_ratings:
                    what = f"the table has more than the limit of {most_rows:,} rows"
                    raise file.refusal(what, "Check that this is the right file.")
                frame = opened.grid.tidy(rows.frame)
                if opened.grid.declares_missing:
                    frame = without_declared(frame, held)
                if source.may_be_our_output and opened.grid.header_line:
                    frame = frame.select(unescape_formulas(pl.all()))
                parts.append(Rows(frame, rows.origins))
    raise_if_any(files.faults.problems())
    assert first is not None
    rows = Rows.joined(parts)
    frame = rows.frame
    if ROW_NAMES in frame and frame[ROW_NAMES].null_count() == frame.height:
        frame = frame.drop(ROW_NAMES)
    return TextTable(files.faults.name, frame, rows.origins, source.decimal, first.grid.delimiter)


def check_same_columns(
    opened: OpenFile, first_file: str, theirs: Iterable[str], ours: Iterable[str]
) -> None:
    if differing := sorted((set(theirs) ^ set(ours)) - {ROW_NAMES}):
        raise opened.file.refusal(
            f"its columns differ from those of {first_file}: {listed(map(repr, differing))}",
            "Give every file the same columns, in any order.",
        )
