"""Loading a workbook's sheets, in a process of its own.

The library sets memory aside for every cell up to the last, and for every repeat of a cell, before
anything can be counted. Only a process can be stopped while it does so. This file is run as a
script, and imports nothing of scoreband's, so that it starts quickly.

In: the path, and as JSON the sheet's name or number, or null for all that are visible.
Out: a zip with `book.json`, and each sheet's text (and numbers, where needed) as Arrow streams.
The text's last column, `row`, counts the sheet's rows from 0.
"""

import json
import re
import sys
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from io import BytesIO
from pathlib import Path
from typing import Any

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_ERRORS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?", "Null": "#NULL!", "Num": "#NUM!"}
_ERRORS |= {"Ref": "#REF!", "Value": "#VALUE!", "GettingData": "#N/A"}


def write_sheets(path: Path, wanted: str | int | None, out: zipfile.ZipFile) -> dict[str, Any]:
    """Write the cells to `out`. Return the names of all sheets, and facts on those written."""
    data = path.read_bytes()
    with ThreadPoolExecutor(1) as executor:  # few workbooks need mending, so loading does not wait
        mended = executor.submit(_mend_formulas, data)
        facts, tables = _load_sheets(data, wanted)
    if mended.result() is not data:
        tables.clear()
        facts, tables = _load_sheets(mended.result(), wanted)
    for name, cells in tables.items():
        member = out.open(name, "w", force_zip64=True)
        with member, pa.ipc.new_stream(member, cells.schema) as stream:
            stream.write_batch(cells)
    return facts


def _load_sheets(data: bytes, wanted: str | int | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Load the wanted sheets. Return the contents of book.json, and Arrow tables by name."""
    book, tables = fastexcel.read_excel(data), {}
    sheets = []
    for number, name in enumerate(book.sheet_names, start=1):
        if wanted not in (None, number, name):
            continue
        sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        if not sheet.width or (wanted is None and sheet.visible != "visible"):
            continue
        text, errors = sheet.to_arrow_with_errors()
        del sheet
        failures = errors.errors if errors else ()
        failed = [(*error.position, _error_text(error.detail)) for error in failures]
        # Empty rows are left out: one stray cell may lie a million rows down.
        used = reduce(np.logical_or, (np.array(column.is_valid()) for column in text))
        used[[row for row, _, _ in failed]] = True
        text = text.filter(used)
        tables[f"{number}.text"] = text.append_column("row", pa.array(np.flatnonzero(used)))
        # The library rounds text to nine decimals, so long decimals are read as numbers too.
        long_decimals = pc.MatchSubstringOptions(r"^-?\d+\.\d{5,}$")
        matches = (
            pc.call_function("match_substring_regex", [cells], long_decimals) for cells in text
        )
        if any(matched.true_count for matched in matches):
            numbers = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float")
            tables[f"{number}.numbers"] = numbers.to_arrow().filter(used)
        sheets.append({"name": name, "number": number, "failed": failed, "bytes": text.nbytes})
    return {"names": book.sheet_names, "sheets": sheets}, tables


def _error_text(detail: str) -> str:
    kind = re.search(r"Error\((\w+)\)", detail)
    return _ERRORS.get(kind[1] if kind else "", "#VALUE!")


def _mend_formulas(data: bytes) -> bytes:
    """Rewrite the formulas with no result, which the library would read as blanks.

    Returns `data` itself if there are none.
    """
    if not data.startswith(b"PK"):
        return data
    with zipfile.ZipFile(BytesIO(data)) as book:
        mended = {}
        for name in book.namelist():
            if mend := next((m for part, m in _MENDS if re.search(part, name, re.I)), None):
                part = book.read(name)
                if (better := mend(part)) != part:
                    mended[name] = better
        if not mended:
            return data
        with zipfile.ZipFile(copy := BytesIO(), "w") as out:
            for name in book.namelist():
                out.writestr(name, mended.pop(name, None) or book.read(name))
    return copy.getvalue()


_ATTRIBUTES = rb"""(?:[^>"']++|"[^"]*+"|'[^']*+')*+"""
_NO_RESULT = re.compile(
    rb"<(?P<prefix>(?:[\w.-]++:)?)c\b(?P<cell>[^>]*+)>\s*+<(?:[\w.-]++:)?f\b[^>]*+>"
    rb"(?:(?<=/>)|(?P<formula>[^<]*+)</[^>]*+>)\s*+"
    rb"(?P<value><(?:[\w.-]++:)?v\b[^>]*+>\s*+(?:</(?:[\w.-]++:)?v\s*+>\s*+)?)?</(?P=prefix)c\s*+>"
)
_ODS_FORMULA = re.compile(
    rb"<table:table-cell(?P<cell>" + _ATTRIBUTES + rb")(?:(?<=/)>|>\s*+</table:table-cell>|"
    rb">\s*+<text:p[^>]*+>(?P<error>#[A-Z][^<]*+|Err:\d++)</text:p>\s*+</table:table-cell>)"
)


def _mend_xlsx(xml: bytes) -> bytes:
    """A formula that was never calculated becomes its own text, such as =B2."""

    def as_text(match: re.Match[bytes]) -> bytes:
        if match["value"] and re.search(rb"""\st\s*=\s*["']str""", match["cell"]):
            return match[0]  # calculated, and its result is ""
        cell = re.sub(rb"""\st\s*=\s*["']\w*["']""", b"", match["cell"])
        prefix, formula = match["prefix"], match["formula"] or b""
        return b'<%bc%b t="str"><%bv>=%b</%bv></%bc>' % (
            (prefix, cell, prefix, formula, prefix, prefix)
        )

    return _NO_RESULT.sub(as_text, xml) if re.search(rb"f[\s/>]", xml) else xml


def _mend_ods(xml: bytes) -> bytes:
    """Some programs store a failed formula's value as 0, and the error only as its display."""

    def as_text(match: re.Match[bytes]) -> bytes:
        cell, error = match["cell"], match["error"]
        if b"table:formula" not in cell or (not error and b"office:value-type" in cell):
            return match[0]
        repeats = re.search(rb"""\stable:number-columns-repeated\s*=\s*["']\d+["']""", cell)
        start = b'<table:table-cell%b office:value-type="string">' % (repeats or [b""])[0]
        return start + b"<text:p>%b</text:p></table:table-cell>" % (error or b"=formula")

    return _ODS_FORMULA.sub(as_text, xml) if b"table:formula" in xml else xml


def _mend_xlsb(records: bytes) -> bytes:
    """Relabel failed formulas (record 11), which the library skips, as error cells (record 3)."""
    if not re.search(rb"(?s)\x0b(?:[\x13-\x7f]|[\x80-\xff].)..\0\0....[\0-\x2b]", records):
        return records
    mended, offset = bytearray(records), 0
    while offset < len(records):
        if records[offset] == 11:
            mended[offset] = 3
        offset += 1 + (records[offset] >> 7)
        size = shift = 0
        while records[offset] & 0x80:  # the length has seven bits to a byte
            size, shift, offset = size | (records[offset] & 0x7F) << shift, shift + 7, offset + 1
        offset += 1 + (size | records[offset] << shift)
    return bytes(mended)


_MENDS: list[tuple[str, Callable[[bytes], bytes]]] = [
    (r"^content\.xml$", _mend_ods),
    (r"sheets/[^/]+\.bin$", _mend_xlsb),
    (r"sheet[^/]*(/[^/]+)?\.xml$", _mend_xlsx),
]


if __name__ == "__main__":
    pa.set_memory_pool(pa.system_memory_pool())  # the usual pool reserves a gigabyte
    with zipfile.ZipFile(sys.stdout.buffer, "w") as archive:
        try:
            facts = write_sheets(Path(sys.argv[1]), json.loads(sys.argv[2]), archive)
        except MemoryError:
            raise
        except BaseException as error:  # a damaged file can make the library panic
            facts = {"error": str(error)}
        archive.writestr("book.json", json.dumps(facts))
