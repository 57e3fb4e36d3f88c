"""Tables as an Excel workbook in which text stays text."""

import io
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import polars as pl

LONGEST_NAME = 31  # characters, Excel's limit
WIDEST_COLUMN = 45
UNDATED = datetime(2000, 1, 1)  # so that the same roster has the same bytes


@dataclass(frozen=True)
class Worksheet:
    """A table and the name of its tab."""

    name: str
    table: pl.DataFrame


def write_workbook(
    sheets: Sequence[Worksheet], title: str, decimals: Mapping[str, int], default: int
) -> bytes:
    """The bytes of an .xlsx file. Numbers show their column's `decimals`, or else `default`."""
    from xlsxwriter import Workbook

    file, taken = io.BytesIO(), {"history"}  # Excel keeps that name for itself
    with Workbook(file, {"in_memory": True}) as book:
        book.set_properties({"title": title, "created": UNDATED})
        bold = book.add_format({"bold": True, "bg_color": "#E6EDF3", "bottom": 1})
        for sheet in sheets:
            page, table = book.add_worksheet(_name_sheet(sheet.name, taken)), sheet.table
            for place, values in enumerate(table):
                # Never `write`, which makes a formula of "=1+1" and a link of an address.
                page.write_string(0, place, values.name, bold)
                if values.dtype.is_numeric():
                    shown = f"{0:.{decimals.get(values.name, default)}f}"
                    style, widest = book.add_format({"num_format": shown}), 0
                    for row, value in enumerate(values.to_list(), start=1):
                        if value is not None and math.isfinite(value):
                            page.write_number(row, place, value)
                else:
                    texts = values.to_list()
                    style, widest = None, max(map(len, filter(None, texts)), default=0)
                    for row, value in enumerate(texts, start=1):
                        if value:
                            page.write_string(row, place, value)
                width = max(widest, len(values.name) + 3)
                page.set_column(place, place, min(width + 1, WIDEST_COLUMN), style)
            page.autofilter(0, 0, table.height, table.width - 1)
            page.freeze_panes(1, 1)
            page.repeat_rows(0)
            page.set_landscape()
            page.fit_to_pages(1, 0)
    return file.getvalue()


def _name_sheet(name: str, taken: set[str]) -> str:
    """A form of `name` that Excel allows and that is not in `taken`, to which it is added."""
    stem = " ".join(re.sub(r"[\[\]:*?/\\'\x00-\x1f]", " ", name).split()) or "Group"
    stem = stem.encode("utf-16-le")[: 2 * LONGEST_NAME].decode("utf-16-le", "ignore")
    name, number = stem, 1
    while name.lower() in taken:
        number += 1
        name = f"{stem[: LONGEST_NAME - 6]} ({number})"
    taken.add(name.lower())
    return name
