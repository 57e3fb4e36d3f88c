"""A first look at a file: its opening lines, and as many rows as are needed from all over it."""

import re
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, Self

import numpy as np
import polars as pl

from ...schemas.errors import raise_if_any
from ...schemas.study.source import TableSource
from ..reading import ROW_NAMES
from ..reading.files import Input, is_text
from ..reading.names import unnamed
from ..reading.rows import InputFile
from ..reading.text import open_lines
from ..reading.wide import check_item_count
from .names import ID_HEADINGS, family

SAMPLE_CELLS = 3_000_000
RUN = 256  # rows taken together, so that a long file still shows its repeated ids


@dataclass(frozen=True)
class Sample:
    file: InputFile
    written: pl.DataFrame  # as in the file, spaces and all
    frame: pl.DataFrame  # stripped, with blanks as null
    share: float  # of the file's rows

    def ids(self, column: str) -> pl.Series:
        """The column's labels, or else the rows' numbers."""
        numbers = pl.int_range(1, self.frame.height + 1, eager=True).cast(pl.String)
        return unnamed(self.frame.get_column(column, default=numbers))

    def where(self, rows: pl.Series) -> Self:
        return replace(self, written=self.written.filter(rows), frame=self.frame.filter(rows))


def read_sample(source: TableSource, whole_groups_of: str | None = None) -> Sample:
    """Files are often sorted by form or school, so their first rows would not do."""
    files = Input(source, ID_HEADINGS)
    parts: list[tuple[pl.DataFrame, np.ndarray]] = []
    rows, stride = 0, 1
    with files.open(files.files[0]) as opened:
        check_item_count(opened.file.name, sum(1 for name in opened.columns if family(name)))
        headings = map(opened.grid.heading, range(len(opened.grid.headings)))
        own = {opened.file.expected.find(text) or text: text for text in headings}
        for block in opened.blocks:
            frame = pl.DataFrame({own.get(cells.name, cells.name): cells for cells in block.frame})
            lots = (rows + np.arange(frame.height)) // RUN
            lots[-3:] = 0  # the last rows may be totals
            if whole_groups_of is not None:
                lots = frame[whole_groups_of].hash().to_numpy()
            rows += frame.height
            parts.append((frame.filter(lots % stride == 0), lots[lots % stride == 0]))
            while stride < rows // RUN and sum(p.height * p.width for p, _ in parts) > SAMPLE_CELLS:
                stride *= 2
                parts = [(p.filter(lot % stride == 0), lot[lot % stride == 0]) for p, lot in parts]
    raise_if_any(files.faults.problems())
    written = pl.concat(part for part, _ in parts)
    frame = opened.grid.tidy(written)
    if ROW_NAMES in frame and frame[ROW_NAMES].null_count() == frame.height:
        frame = frame.drop(ROW_NAMES)
    return Sample(opened.file, written, frame, frame.height / rows)


def text_format(source: TableSource) -> Literal["facets", "space"] | None:
    """Text that is no ordinary table. Fixed-width records are refused until they have a layout."""
    file = Input(source, ()).files[0]
    if source.layout or not is_text(file):
        return None
    with open_lines(file) as text:
        lines = [line.rstrip("\n") for line in islice(iter(text.line, ""), 300) if line.strip()]
    if all(re.search(rf"(?im)^\s*{word}\w*\s*=", "\n".join(lines)) for word in ("fa", "mod")):
        return "facets"
    if source.delimiter or len(lines) < 2 or re.search(r"[;\t|]|,\S", "\n".join(lines[:3])):
        return None
    records = [bool(re.search(r"[0-9A-Ea-e*.-]{5}[0-9A-Ea-e*. -]*$", line)) for line in lines]
    if not records[0] or sum(records) <= 0.7 * len(lines):
        widths = [len(re.findall(r'"[^"]*"|\S+', line)) for line in lines]
        is_table = "," not in lines[0] and widths[0] > 3
        return "space" if is_table and widths.count(widths[0]) > 0.9 * len(lines) else None
    used = "".join(max(line[at : at + 1] for line in lines) for at in range(max(map(len, lines))))
    spans = [f"{run.start() + 1}-{run.end()}" for run in re.finditer(r"\S+", used)]
    first, last = (spans[0], spans[-1]) if len(spans) > 1 else ("1-8", f"9-{len(used)}")
    raise file.refusal(
        f"it looks like fixed-width records, with text at {', '.join(spans[:12])}",
        f'Give the fields, counted from 1, as in --layout "person_id={first},answers={last}", or '
        "name a table with the columns name, start and end, as in --layout layout.csv.",
    )
