"""Fixed-width records, cut up by a layout."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import pandera.polars as pa
import polars as pl

from ...schemas import limits
from ...schemas.errors import Place, refusal
from ...schemas.study.source import TableSource
from .delimited import Lines
from .names import SPACES
from .rows import Block, CellGrid, SourceFile, in_blocks

Field = tuple[str, int, int]
"""A name, and the first and last character of the field, counted from 1."""

_POSITION = pa.Check.in_range(1, limits.LINE_CHARACTERS)
_COUNTING = "Count characters from 1, and give each field a start and either an end or a width."
_LAYOUT = pa.DataFrameSchema(
    {
        "name": pa.Column(pl.String, unique=True, description="Give each field its own name."),
        "start": pa.Column(pl.Int64, _POSITION, description=_COUNTING),
        **{
            name: pa.Column(
                pl.Int64, _POSITION, nullable=True, required=False, description=_COUNTING
            )
            for name in ("end", "width", "length")
        },
    }
)


def read_fixed_width(
    file: SourceFile, lines: Lines, layout: Mapping[str, str | int] | Path
) -> CellGrid:
    fields = _layout_file(layout) if isinstance(layout, Path) else _inline_layout(layout)
    return CellGrid([name for name, _, _ in fields], None, _blocks(file, lines, fields))


def _inline_layout(layout: Mapping[str, str | int]) -> list[Field]:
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


def _layout_file(path: Path) -> list[Field]:
    # A layout is itself a table, read by the reader that this module is part of.
    from .table import read_table, typed

    table = read_table(TableSource(file=(path,)), _LAYOUT.columns)
    by_width = pl.col("start") + pl.coalesce("width", "length") - 1
    frame = typed(table, _LAYOUT).select(
        "name", "start", last=pl.coalesce("end", by_width), by_width=by_width
    )
    sound = (frame["last"] >= frame["start"]) & (frame["last"] == frame["by_width"]).fill_null(True)
    bad = (~sound.fill_null(False)).arg_true()
    what = "a field's end is missing, before its start, or at odds with its width"
    if len(bad):
        raise refusal(table.name, what, _COUNTING, *table.places(bad, "name"))
    return frame.drop("by_width").rows()


def _blocks(file: SourceFile, lines: Lines, fields: list[Field]) -> Iterator[Block]:
    length = max(end for _, _, end in fields)
    size = sum(1 + (end - start) // 16 for _, start, end in fields)
    done, skip = 0, file.source.header_line or 0
    for text in iter(lines.block, ""):
        records = pl.Series(text.removesuffix("\n").split("\n"))
        skipped = min(max(0, skip - done), len(records))
        records, done = records[skipped:], done + skipped
        if not text.endswith("\n") and len(records):
            _check_last_line(file, records[-1], done + len(records), length)
        if file.source.positions is None:
            _check_counted_in_characters(file, records, done + 1, length)
        for part, numbers in in_blocks(records.to_frame(), done + 1, size):
            yield _cut(file, part, fields), numbers
        done += len(records)


def _cut(file: SourceFile, records: pl.DataFrame, fields: list[Field]) -> pl.DataFrame:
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
    """Editors trim trailing blanks, so a short line is whole provided that it was ended."""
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
    """Some programs pad names by bytes, so that one accent would shift every response."""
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
