"""Fixed-width records, cut into fields by a layout."""

import re
from collections.abc import Iterator, Mapping

import polars as pl

from ...schemas import limits
from ...schemas.errors import Place, refusal
from .delimited import Lines
from .names import SPACES
from .rows import Block, CellGrid, SourceFile, split_blocks

Field = tuple[str, int, int]
"""A name, and the first and last character of the field, counted from 1."""


def read_fixed_width(file: SourceFile, lines: Lines, fields: list[Field]) -> CellGrid:
    """Return the cells of `lines`, with a column for each of `fields`."""
    return CellGrid([name for name, _, _ in fields], None, _read_blocks(file, lines, fields))


def parse_layout(layout: Mapping[str, str | int]) -> list[Field]:
    """Turn a layout such as {"person_id": "1-8"} into fields, or raise InputError."""
    fields: list[Field] = []
    bad: list[Place] = []
    for name, span in layout.items():
        ends = re.fullmatch(r"(\d{1,9})(?:\s*[-\u2013:]\s*(\d{1,9}))?", str(span).strip())
        start, end = (int(ends[1]), int(ends[2] or ends[1])) if ends else (0, 0)
        fields.append((name, start, end))
        if not (name.strip(SPACES) and 1 <= start <= end <= limits.LINE_CHARACTERS):
            bad.append(Place(column=name, value=str(span)))
    if bad or not fields:
        remedy = 'Give each field\'s first and last character, counted from 1: person_id = "1-8".'
        raise refusal("layout", "it is not a list of names and positions", remedy, *bad)
    return fields


def _read_blocks(file: SourceFile, lines: Lines, fields: list[Field]) -> Iterator[Block]:
    length = max(end for _, _, end in fields)
    # A wide field takes the memory of several cells.
    cells_per_row = sum(1 + (end - start) // 16 for _, start, end in fields)
    lines_read, skip = 0, file.source.header_line or 0
    for text in iter(lines.block, ""):
        records = pl.Series(text.removesuffix("\n").split("\n"))
        skipped = min(max(0, skip - lines_read), len(records))
        records, lines_read = records[skipped:], lines_read + skipped
        if not text.endswith("\n") and len(records):
            _check_last_line(file, records[-1], lines_read + len(records), length)
        if file.source.positions is None:
            _check_counted_in_characters(file, records, lines_read + 1, length)
        for part, numbers in split_blocks(records.to_frame(), lines_read + 1, cells_per_row):
            yield _cut_fields(file, part, fields), numbers
        lines_read += len(records)


def _cut_fields(file: SourceFile, records: pl.DataFrame, fields: list[Field]) -> pl.DataFrame:
    def field(offset: int, width: int) -> pl.Expr:
        if file.source.positions == "bytes":
            return pl.first().cast(pl.Binary).bin.slice(offset, width).cast(pl.String)
        return pl.first().str.slice(offset, width)

    try:
        return records.select(
            field(start - 1, end - start + 1).str.pad_end(end - start + 1).alias(str(i))
            for i, (_, start, end) in enumerate(fields)
        )
    except pl.exceptions.PolarsError:
        what = "counted in bytes, a field ends in the middle of a letter"
        raise file.refusal(what, "Check the layout, or leave out `positions`.") from None


def _check_last_line(file: SourceFile, record: str, line: int, length: int) -> None:
    """Record a fault if the last line, which has no line break, is short.

    Other lines may be short, since editors trim trailing blanks.
    """
    size = len(record.encode() if file.source.positions == "bytes" else record)
    file.faults.count(
        int(size < length and bool(record.strip(SPACES))),
        "line",
        f"at the end of the file, unfinished and short of the layout's {length} characters",
        "The file may have been cut short. If the line is whole, end it with a line break.",
        [file.place(line, value=record)],
    )


def _check_counted_in_characters(
    file: SourceFile, records: pl.Series, line: int, length: int
) -> None:
    """Record lines that seem padded by bytes, where one accent would shift every response."""
    characters, sizes = records.str.len_chars(), records.str.len_bytes()
    usual = max(sizes.filter((sizes == characters) & (sizes > 0)).mode(), default=length)
    rows = ((characters < sizes) & (sizes == usual)).arg_true()
    file.faults.count(
        len(rows),
        "line",
        "with accents, as long as the others in bytes but shorter in characters",
        'Say what the layout counts: `positions = "bytes"` or `positions = "characters"`.',
        (file.place(line + row, value=records[row]) for row in rows),
    )
