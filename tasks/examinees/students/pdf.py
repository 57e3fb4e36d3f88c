"""One group's pages as one PDF, with a place on each page for the run's id."""

import io
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import polars as pl

from ....schemas.errors import STUDY, InputError, Problem
from ...cache import Stored, stage, store_bytes
from ...documents.summaries import batches
from ...runs.stamp import RUN_ID_MARK
from ..listing import Ruler
from .content import Page
from .typesetting import Style, Typesetter, forget_fonts, typesetter

if TYPE_CHECKING:
    from pikepdf import Pdf

PAGES_AT_ONCE = 250  # Typst's memory grows with the document
SIZES = (10.5, 9.5, 9, 8, 7, 6)  # points, tried in turn until each examinee fits on one page
STAMP_INSET = (160, 30)  # points from the right and bottom edges, beside student.typ's label
TEXT = pl.selectors.string()


@stage("fonts")
def check_fonts(listing: Stored, style: Style) -> None:
    """For every examinee at once, so that one message names each font that is missing."""
    characters: set[str] = set()
    for rows in batches([listing.scan().select(TEXT)]):
        characters |= set(_characters(_printable(rows), style))
    forget_fonts()  # one may have been installed since an earlier run in this process
    with typesetter(style) as typst:
        typst.require_glyphs("".join(characters))


@stage("students")
def student_pages(listing: Stored, ruler: Ruler, style: Style) -> Stored:
    """`listing` is one group's rows, as `groups.split` gives them."""
    import pikepdf

    rows, file = _printable(listing.read()), io.BytesIO()
    with typesetter(style) as typst, ExitStack() as stack:
        typst.require_glyphs(_characters(rows, style))  # a font may have gone since the check
        parts = [
            stack.enter_context(_one_page_each(typst, ruler, some))
            for some in rows.iter_slices(PAGES_AT_ONCE)
        ]
        for part in parts[1:]:
            parts[0].pages.extend(part.pages)
        _mark(parts[0])
        # Streams stay as they are: the pages compressed, and the mark plain for stamping.
        as_they_are = pikepdf.StreamDecodeLevel.none
        parts[0].save(
            file, compress_streams=False, stream_decode_level=as_they_are, deterministic_id=True
        )
    return store_bytes(file.getvalue(), ".pdf")


def _printable(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(TEXT.str.replace_all(r"[\p{Cc}\p{Zl}\p{Zp}]+", " "))


def _characters(rows: pl.DataFrame, style: Style) -> str:
    texts = [values.unique().str.join().item() for values in rows.select(TEXT)]
    return "".join([*texts, *rows.columns, style.heading.title, *dict(style.wording).values()])


def _one_page_each(typst: Typesetter, ruler: Ruler, rows: pl.DataFrame) -> "Pdf":
    import pikepdf

    wording = typst.style.wording
    pages = [Page(row, ruler, wording).content() for row in rows.iter_rows(named=True)]
    for size in SIZES:
        pdf = pikepdf.open(io.BytesIO(typst.pdf(pages, size)))
        if len(pdf.pages) == len(pages):
            return pdf
        pdf.close()
    remedy = "Shorten [report.wording], or use fewer subtests."
    raise InputError(Problem(STUDY, "a student's report does not fit on one page", remedy))


def _mark(pdf: "Pdf") -> None:
    """Every page draws one shared stream, so that publishing has a few bytes to replace."""
    from pikepdf import Dictionary, Name

    first: Any = pdf.pages[0]
    x, y = float(first.mediabox[2]) - STAMP_INSET[0], STAMP_INSET[1]
    text = f"Q BT /RunId 8 Tf 0.35 g {x:.1f} {y} Td (".encode() + RUN_ID_MARK + b") Tj ET"
    before, after = pdf.make_stream(b"q"), pdf.make_stream(text)
    font = pdf.make_indirect(Dictionary(Type=Name.Font, Subtype=Name.Type1, BaseFont=Name.Courier))
    for page in pdf.pages:
        page.obj.Contents = [before, page.obj.Contents, after]
        page.obj.Resources.Font.RunId = font
