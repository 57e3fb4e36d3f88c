"""A report as a heading and sections of blocks, and the one page that they make.

All text is plain: the template escapes it. Figures and tables are numbered as they come.
"""

import mimetypes
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ....schemas.study.shared import ReportSettings
from ...formats import ABSENT
from .charts import Chart

if TYPE_CHECKING:
    from jinja2 import Environment

TEMPLATES = Path(__file__).parent / "templates"
FOLDED_FROM = 30  # rows; a longer table scrolls in its own frame, and prints whole


@dataclass(frozen=True)
class Heading:
    """The title and logo at the top of every page."""

    title: str
    logo: Path | None = None

    @classmethod
    def of(cls, study_name: str, settings: ReportSettings) -> Self:
        """The heading that [report] sets. The title defaults to the study's name."""
        return cls(settings.title or study_name, settings.logo)

    @property
    def logo_uri(self) -> str | None:
        """The logo as a data URI. Shown in an <img>, an SVG can run no script and fetch nothing."""
        if self.logo is None:
            return None
        media_type = mimetypes.guess_type(self.logo.name)[0]
        return f"data:{media_type};base64,{b64encode(self.logo.read_bytes()).decode()}"


@dataclass(frozen=True)
class Text:
    """A paragraph."""

    text: str


@dataclass(frozen=True)
class Subheading:
    """A heading within a section."""

    text: str


@dataclass(frozen=True)
class Notice:
    """A boxed list. `tone` is "stop", "warn" or "calm"."""

    title: str
    lines: Sequence[str]
    tone: str = "warn"


@dataclass(frozen=True)
class Fact:
    """A headline figure."""

    label: str
    value: str
    detail: str = ""


@dataclass(frozen=True)
class Facts:
    """A row of headline figures."""

    facts: Sequence[Fact]


@dataclass(frozen=True)
class Terms:
    """Names, each with its value or meaning."""

    terms: Mapping[str, str]


@dataclass(frozen=True)
class Marked:
    """A cell that needs attention."""

    text: str


@dataclass(frozen=True)
class Spark:
    """A cell that holds a small curve: evenly spaced heights from 0 to 1."""

    heights: Sequence[float]


Cell = str | Marked | Spark


@dataclass(frozen=True)
class Column:
    """How `Table.of` shows one key of its records.

    `show` formats a number, such as `formats.percent`; without it the column is text. `marked`
    picks out the numbers that need attention.
    """

    key: str
    heading: str
    show: Callable[[Any], Cell] | None = None
    marked: Callable[[Any], bool] | None = None

    def cell(self, value: Any) -> Cell:
        """Format `value` for this column. None becomes a dash, and a cell stays as it is."""
        if value is None:
            return ABSENT
        if isinstance(value, Cell):
            return value
        cell = self.show(value) if self.show else str(value)
        is_marked = isinstance(cell, str) and self.marked and self.marked(value)
        return Marked(str(cell)) if is_marked else cell


@dataclass(frozen=True)
class Table:
    """A titled table of formatted cells. One with no rows is left out."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    text_columns: Sequence[int] = (0,)  # the others are aligned as numbers

    @classmethod
    def of(
        cls,
        title: str,
        rows: Iterable[Mapping[str, Any]],
        columns: Sequence[Column],
        note: str = "",
    ) -> Self:
        """From records such as `frame.to_dicts()`. A column without any value is left out."""
        rows = list(rows)
        used = [c for c in columns if any(row.get(c.key) not in (None, "") for row in rows)]
        cells = [[column.cell(row.get(column.key)) for column in used] for row in rows]
        texts = [place for place, column in enumerate(used) if not column.show]
        return cls(title, [column.heading for column in used], cells, note=note, text_columns=texts)


@dataclass(frozen=True)
class Figure:
    """Charts side by side under one title. `reading` says in one line what to take from them."""

    title: str
    reading: str
    charts: Sequence[Chart]


Block = Text | Subheading | Notice | Facts | Terms | Table | Figure


@dataclass(frozen=True)
class Section:
    """A titled run of blocks. A section with no blocks is left out."""

    title: str
    blocks: Sequence[Block]


def render_page(heading: Heading, kind: str, sections: Iterable[Section]) -> bytes:
    """Render `sections` as one HTML page. `kind` is its label, such as "Technical report"."""
    from .drawing import draw_svg

    shown = [section for section in sections if section.blocks]
    values = {"heading": heading, "kind": kind, "sections": shown, "folded_from": FOLDED_FROM}
    return load_templates().get_template("document.html").render(values, svg=draw_svg).encode()


@cache
def load_templates() -> "Environment":
    """The Jinja environment of the HTML templates, which escapes all text."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda value: type(value).__name__
    return environment
