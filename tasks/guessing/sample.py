"""A file's rows: all of them, or as many as are needed from every part of it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from ...schemas.errors import Problem, counted, raise_if_any
from ...schemas.study.source import TableSource
from ..reading import ROW_NAMES
from ..reading.files import Input
from ..reading.rows import InputFile
from ..reading.wide import check_item_count
from .names import ID_HEADINGS, family

SAMPLE_CELLS = 3_000_000
RUN = 256  # rows taken together, so that a long file still shows its repeated ids


@dataclass(frozen=True)
class Sample:
    file: InputFile
    written: pl.DataFrame  # as in the file, spaces and all
    frame: pl.DataFrame  # stripped, with blanks as null
    rows: int  # in the file
    is_whole: bool
    problems: list[Problem]

    @property
    def columns(self) -> list[str]:
        return self.frame.columns

    @property
    def extent(self) -> str:
        part = "" if self.is_whole else f", of which {self.frame.height:,} were looked at"
        return counted(self.rows, "row") + part

    def where(self, rows: pl.Series) -> Self:
        return replace(self, written=self.written.filter(rows), frame=self.frame.filter(rows))


def read_sample(source: TableSource, whole_groups_of: str | None = None) -> Sample:
    """Files are often sorted by form or school, so their first rows would not do."""
    files = Input(source, ID_HEADINGS)
    parts: list[tuple[pl.DataFrame, np.ndarray]] = []
    rows, stride = 0, 1
    with files.open(files.files[0]) as opened:
        check_item_count(opened.file.name, sum(1 for name in opened.columns if family(name)))
        grid = opened.grid
        headings = map(grid.heading, range(len(grid.headings)))
        own = {opened.file.expected.find(text) or text: text for text in headings}
        for block in opened.blocks:
            frame = pl.DataFrame({own.get(cells.name, cells.name): cells for cells in block.frame})
            lots = (rows + np.arange(frame.height)) // RUN
            if whole_groups_of is not None:
                lots = frame[whole_groups_of].hash().to_numpy()
            rows += frame.height
            parts.append((frame.filter(lots % stride == 0), lots[lots % stride == 0]))
            while stride < rows // RUN and sum(p.height * p.width for p, _ in parts) > SAMPLE_CELLS:
                stride *= 2
                parts = [(p.filter(lot % stride == 0), lot[lot % stride == 0]) for p, lot in parts]
    if not parts:
        raise_if_any(files.faults.problems())
    written = pl.concat(part for part, _ in parts)
    frame = grid.tidy(written)
    if ROW_NAMES in frame and frame[ROW_NAMES].null_count() == frame.height:
        frame = frame.drop(ROW_NAMES)
    return Sample(opened.file, written, frame, rows, stride == 1, files.faults.problems())
