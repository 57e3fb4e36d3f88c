"""A report's sections as plain text, for a terminal. Nothing in them is read as markup."""

import textwrap
import unicodedata
from collections.abc import Iterable, Iterator

from rich.cells import cell_len

from ..tasks.formats import ABSENT, MINUS
from ..tasks.reports.documents.document import (
    Block,
    Marked,
    Notice,
    Section,
    Subheading,
    Table,
    Terms,
    Text,
)

WIDTH = 100
_ASCII = str.maketrans({MINUS: "-", ABSENT: "-"})
_REORDERING = ("LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI")


def plain_text(sections: Iterable[Section]) -> str:
    """Lay out the sections that have any content, `WIDTH` characters wide."""
    parts = []
    for section in sections:
        if section.blocks:
            parts.append(_underline(section.title, "="))
            parts += ["\n".join(_block_lines(block)) for block in section.blocks]
    return "\n\n".join(parts)


def printable(text: str) -> str:
    """Spell out control characters, which could move the cursor or recolour the screen."""

    def spelt(char: str) -> str:
        controls = unicodedata.category(char) in ("Cc", "Zl", "Zp")
        reorders = unicodedata.bidirectional(char) in _REORDERING
        return ascii(char)[1:-1] if controls or reorders else char

    return text if text.isprintable() else "".join(map(spelt, text))


def _for_terminal(text: str) -> str:
    return printable(text).translate(_ASCII)


def _underline(title: str, mark: str) -> str:
    return f"{_for_terminal(title)}\n{mark * cell_len(_for_terminal(title))}"


def _wrap(text: str, first: str = "", later: str = "") -> list[str]:
    return textwrap.wrap(
        _for_terminal(text),
        WIDTH,
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _block_lines(block: Block) -> Iterator[str]:
    match block:
        case Text():
            yield from _wrap(block.text)
        case Subheading():
            yield _underline(block.text, "-")
        case Notice():
            yield f"{_for_terminal(block.title)}:"
            for line in block.lines:
                yield from _wrap(line, "  - ", "    ")
        case Terms():
            for name, value in block.terms.items():
                yield from _wrap(f"{name}: {value}", later="  ")
        case Table():
            yield from _table_lines(block)
        case _:
            raise TypeError(f"A {type(block).__name__} has no plain form.")


def _table_lines(table: Table) -> Iterator[str]:
    rows = [
        [_for_terminal(cell.text if isinstance(cell, Marked) else str(cell)) for cell in row]
        for row in (table.headings, *table.rows)
    ]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    yield from _wrap(f"{table.title}:")
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [
            cell + gap if place in table.text_columns else gap + cell
            for place, (cell, gap) in enumerate(zip(row, gaps, strict=True))
        ]
        yield "  ".join(["", *cells]).rstrip()
    yield from _wrap(table.note, "  ", "  ")
