"""Excel and OpenDocument workbooks, as the text that saving a sheet as CSV would give."""

import json
import subprocess
import sys
import zipfile
from collections import defaultdict
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import psutil

from ...schemas import limits
from ...schemas.errors import listed
from .disk import file_sha256
from .names import Spellings
from .rows import (
    Block,
    CellGrid,
    Header,
    SourceFile,
    check_unpacked,
    confirm_header,
    count_filled,
    find_header,
    head_length,
    split_blocks,
)
from .typed_formats import reading_as

_MEMORY_PER_BYTE = 16  # of the unzipped workbook; .xls, the most compact kind, needs the most
_WATCH_SECONDS = 0.02

# The last workbook is kept, as a study with no items file reads its responses twice.
_last_workbook: dict[tuple[str, str | int | None], dict[str, Block]] = {}


def read_workbook(file: SourceFile) -> CellGrid:
    """Return the cells of the named sheet, or of the visible one with most expected names.

    Raises InputError if no sheet, or more than one, could hold the table.
    """
    sheets: dict[str, tuple[Header, Block]] = {}
    with reading_as(file, "a workbook"):
        for name, (cells, lines) in _read_sheets(file).items():
            top = int(np.searchsorted(lines, head_length(file), "right"))
            head = zip(lines[:top].tolist(), cells.head(top).fill_null("").rows(), strict=True)
            if header := find_header(file, list(head)):
                sheets[name] = header, (cells, lines)
    most = max((header.matches for header, _ in sheets.values()), default=0)
    best = [name for name, (header, _) in sheets.items() if header.matches == most]
    # A sheet of notes has a single column.
    best = [name for name in best if count_filled(sheets[name][0].cells) > 1] or best
    if len(best) > 1:
        raise file.refusal(
            f"the table could be on any of the sheets {listed(map(repr, best))}",
            f'Name one, as in `sheet = "{best[0]}"`.',
        )
    header = confirm_header(file, sheets[best[0]][0] if best else None)
    cells, lines = sheets[best[0]][1]
    first = int(np.searchsorted(lines, header.line, "right"))
    blocks = ((part, lines[rows]) for part, rows in split_blocks(cells[first:], first))
    return CellGrid(header.cells, header.line, blocks)


def _read_sheets(file: SourceFile) -> dict[str, Block]:
    """The cells of the wanted sheet, or of all visible ones, by name."""
    wanted = file.source.sheet
    key = file_sha256(file.path), wanted
    if (sheets := _last_workbook.get(key)) is not None:
        return sheets
    book, parts = _run_sheet_process(file, wanted)
    if wanted is not None and wanted not in (*book["names"], *range(1, len(book["names"]) + 1)):
        if not (name := Spellings(book["names"]).find(str(wanted))):
            remedy = f"Set `sheet` to one of {listed(map(repr, book['names']))}."
            raise file.refusal(f"there is no sheet {wanted!r}", remedy)
        book, parts = _run_sheet_process(file, name)
    check_unpacked(file, sum(sheet["bytes"] for sheet in book["sheets"]), 0, limits.EXPANSION)
    sheets = {sheet["name"]: _sheet_cells(parts, sheet) for sheet in book["sheets"]}
    _last_workbook.clear()
    _last_workbook[key] = sheets
    return sheets


def _run_sheet_process(
    file: SourceFile, wanted: str | int | None
) -> tuple[dict[str, Any], zipfile.ZipFile]:
    """Run `sheet_process` on the file, and stop it if it takes too much memory."""
    allowed = _memory_allowed(file)
    script = Path(__file__).with_name("sheet_process.py")
    command = [sys.executable, "-P", script, file.path.absolute(), json.dumps(wanted)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet) as process:
        output = None
        try:
            while output is None and _memory_used(process.pid) <= allowed:
                with suppress(subprocess.TimeoutExpired):
                    output, _ = process.communicate(timeout=_WATCH_SECONDS)
        finally:
            process.kill()
    if output is None or process.returncode:
        raise file.refusal(
            f"opening it takes more memory than is free, or than the limit of {allowed:,} bytes",
            "Clear any stray or repeated cells far from the table, or save the sheet as CSV.",
        )
    parts = zipfile.ZipFile(BytesIO(output))
    book = json.loads(parts.read("book.json"))
    if "error" in book:
        raise ValueError(book["error"])
    return book, parts


def _memory_allowed(file: SourceFile) -> int:
    """The bytes that opening the workbook may take. Refuses one that unpacks to too much."""
    size = unzipped = file.path.stat().st_size
    if zipfile.is_zipfile(file.path):
        with zipfile.ZipFile(file.path) as archive:
            unzipped = sum(member.file_size for member in archive.infolist())
    if unzipped > limits.WORKBOOK_BYTES:
        what = f"it unpacks to more than the limit of {limits.WORKBOOK_BYTES:,} bytes"
        raise file.refusal(what, "Save the sheet as CSV.")
    check_unpacked(file, unzipped, 0, limits.EXPANSION)
    return limits.WORKBOOK_MEMORY + min(_MEMORY_PER_BYTE * unzipped, limits.EXPANSION * size)


def _memory_used(pid: int) -> int:
    """A process's memory in bytes. On Windows, a virtual environment runs Python as its child."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        children = process.children() if sys.platform == "win32" else []
        return sum(member.memory_info().rss for member in (process, *children))
    return 0


def _sheet_cells(parts: zipfile.ZipFile, sheet: dict[str, Any]) -> Block:
    """One sheet's cells and their line numbers, from the output of `sheet_process`."""
    cells = pl.read_ipc_stream(parts.read(f"{sheet['number']}.text"))
    rows = cells.drop_in_place("row").to_numpy()
    columns = cells.select(pl.all().str.replace(r"^([\d-]{10})[ T]00:00:00$", "$1")).get_columns()
    if (exact := f"{sheet['number']}.numbers") in parts.namelist():
        numbers = pl.read_ipc_stream(parts.read(exact))
        columns = [_restore_decimals(*pair) for pair in zip(columns, numbers, strict=True)]
    # An error cell comes as a blank, which would be scored as omitted.
    failed = defaultdict[int, dict[int, str]](dict)
    for row, position, text in sheet["failed"]:
        failed[position][row] = text
    for position, texts in failed.items():
        indexes = np.searchsorted(rows, list(texts))
        columns[position] = columns[position].scatter(indexes, list(texts.values()))
    return pl.DataFrame(columns), rows + 1


def _restore_decimals(text: pl.Series, number: pl.Series) -> pl.Series:
    """Replace each text that was rounded with its `number` in full."""
    rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
    return text.zip_with(~rounded, number.cast(pl.String))
