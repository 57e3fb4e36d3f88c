"""Excel and OpenDocument workbooks, as the text that saving a sheet as CSV would give."""

import html
import re
import zipfile
from collections.abc import Iterator
from functools import lru_cache
from io import BytesIO
from typing import TYPE_CHECKING, Literal
from xml.etree import ElementTree

import polars as pl

from ...schemas import limits
from ...schemas.errors import listed, refusal
from .binary import reading_as
from .header import Header, filled, find_header, head_length, settled
from .names import Spellings
from .rows import Grid, InputFile, in_blocks

if TYPE_CHECKING:
    from fastexcel import ExcelReader, ExcelSheet

_CELL = rb'<c r="([A-Z]+)(\d+)"'
_ERROR = _CELL + rb'[^>]* t="e"[^>]*>(?:<f[^>]*/>|<f[^>]*>[^<]*</f>)?<v>([^<]*)'
_UNCALCULATED = _CELL + rb'(?![^>]* t="str")[^>]*><f[^>]*>([^<]*)</f>(?:<v ?/>|<v></v>)?</c>'


def read_workbook(file: InputFile) -> Grid:
    """The named sheet, or else the visible one that has the most expected column names."""
    sheets: dict[str, tuple[Header, pl.DataFrame]] = {}
    with reading_as(file, "a workbook"):
        _check_unzipped_size(file)
        for name, cells in _sheets(file.path.read_bytes(), file.name, file.source.sheet).items():
            head = cells.head(head_length(file)).fill_null("").rows()
            if header := find_header(file, list(enumerate(head, start=1))):
                sheets[name] = header, cells
    most = max((header.matches for header, _ in sheets.values()), default=0)
    best = [name for name, (header, _) in sheets.items() if header.matches == most]
    # A sheet of notes has a single column.
    best = [name for name in best if filled(sheets[name][0].cells) > 1] or best
    if len(best) > 1:
        raise file.refusal(
            f"the table could be on any of the sheets {listed(map(repr, best))}",
            f'Name one, as in `sheet = "{best[0]}"`.',
        )
    header = settled(file, sheets[best[0]][0] if best else None)
    body = sheets[best[0]][1][header.line :]
    return Grid(header.cells, header.line, in_blocks(body, header.line + 1))


@lru_cache(maxsize=1)
def _sheets(data: bytes, file: str, wanted: str | int | None) -> dict[str, pl.DataFrame]:
    """Kept, as a study with no items file reads its responses twice, and a sheet is read whole."""
    import fastexcel

    book, sheets = fastexcel.read_excel(data), {}
    for name in _sheet_names(file, wanted, book.sheet_names):
        markup = _sheet_markup(BytesIO(data), name)
        _check_extent(file, name, markup)
        sheet = _load(book, name, "string")
        if sheet.width and (sheet.visible == "visible" or wanted is not None):
            sheets[name] = _cells(book, sheet, markup)
    return sheets


def _sheet_names(file: str, wanted: str | int | None, names: list[str]) -> list[str]:
    if wanted is None:
        return names
    if isinstance(wanted, int) and wanted <= len(names):
        return [names[wanted - 1]]
    if name := Spellings(names).find(str(wanted)):
        return [name]
    remedy = f"Set `sheet` to one of {listed(map(repr, names))}."
    raise refusal(file, f"there is no sheet {wanted!r}", remedy)


def _load(book: "ExcelReader", name: str, dtype: Literal["string", "float"]) -> "ExcelSheet":
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)


def _cells(book: "ExcelReader", sheet: "ExcelSheet", markup: bytes) -> pl.DataFrame:
    cells = sheet.to_polars().select(pl.all().str.replace(r"^([\d-]{10})[ T]00:00:00$", "$1"))
    if any(column.str.contains(r"^-?\d+\.\d{5,}$").any() for column in cells):
        # fastexcel's text stops at nine decimals, less any zeros at their end.
        numbers = _load(book, sheet.name, "float").to_polars()
        cells = pl.DataFrame([_in_full(*pair) for pair in zip(cells, numbers, strict=True)])
    return _with_failed_formulas(cells, markup, sheet.available_columns()[0].absolute_index)


def _in_full(text: pl.Series, number: pl.Series) -> pl.Series:
    rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
    return text.zip_with(~rounded, number.cast(pl.String))


def _with_failed_formulas(cells: pl.DataFrame, markup: bytes, first_column: int) -> pl.DataFrame:
    """fastexcel reads #REF! and its like as blank, which would be scored as omitted."""
    found: dict[int, dict[int, str]] = {}
    for sign, pattern, prefix in ((b't="e"', _ERROR, ""), (b"</f>", _UNCALCULATED, "=")):
        for letters, row, text in re.findall(pattern, markup) if sign in markup else ():
            rows = found.setdefault(_column_number(letters) - 1 - first_column, {})
            rows[int(row) - 1] = prefix + html.unescape(text.decode())
    height = max([cells.height, *(max(rows) + 1 for rows in found.values())])
    columns = dict(enumerate(c.extend_constant(None, height - len(c)) for c in cells))
    for position, rows in found.items():
        column = columns.get(position, pl.repeat(None, height, dtype=pl.String, eager=True))
        columns[position] = column.scatter(list(rows), list(rows.values()))
    return pl.DataFrame({str(position): columns[position] for position in sorted(columns)})


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))


def _check_unzipped_size(file: InputFile) -> None:
    if zipfile.is_zipfile(file.path):
        with zipfile.ZipFile(file.path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > limits.WORKBOOK_BYTES:
            what = f"it unpacks to more than the limit of {limits.WORKBOOK_BYTES:,} bytes"
            raise file.refusal(what, "Save the sheet as CSV.")


def _last_cells(markup: bytes) -> Iterator[tuple[bytes, ...]]:
    """The column and row of the last filled cell of each row."""
    start, cell = 0, re.compile(_CELL)
    while (end := markup.find(b"</row>", start)) >= 0:
        closed = markup.rfind(b"</c>", start, end)
        if closed >= 0 and (found := cell.match(markup, markup.rfind(b"<c ", start, closed))):
            yield found.groups()
        start = end + 1


def _check_extent(file: str, name: str, markup: bytes) -> None:
    """fastexcel sets memory aside for every cell up to the last, however few are filled."""
    ends = list(_last_cells(markup))
    height = max((int(row) for _, row in ends), default=0)
    width = max(map(_column_number, {letters for letters, _ in ends}), default=0)
    if height * width > limits.SHEET_CELLS:
        raise refusal(
            file,
            f"sheet {name!r} spans {height:,} rows and {width:,} columns, "
            f"more than the limit of {limits.SHEET_CELLS:,} cells",
            "Clear any stray cells far from the table, or save the sheet as CSV.",
        )


def _sheet_markup(book: BytesIO, name: str) -> bytes:
    """The XML of a sheet in an .xlsx file; nothing for the other kinds of workbook."""
    if not zipfile.is_zipfile(book):
        return b""
    with zipfile.ZipFile(book) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return b""
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        sheet = next(sheet for sheet in sheets if sheet.get("name") == name)
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(entry.attrib["Target"] for entry in links if entry.get("Id") == link)
        return archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
