"""One group's student pages as one PDF, typeset with a programme's fonts and logo."""

import io
import json
import shutil
import unicodedata
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import TYPE_CHECKING, Any, Self

import polars as pl

from ...schemas.errors import STUDY, InputError, Problem, listed, raise_if_any
from ...schemas.study.shared import ReportSettings
from ...schemas.study.wording import Wording
from ..cache.store import StoredFile, store_bytes
from ..cache.task import cached_task
from ..files.disk import file_sha256
from ..release.publish import RUN_ID_MARK
from .documents.charts import iterate_batches
from .documents.document import TEMPLATES, Heading
from .listing import Ruler
from .student_page import Page

if TYPE_CHECKING:
    from pikepdf import Pdf

FONT = "DejaVu Sans"  # comes with Matplotlib, so pages look the same on every machine
PROBE = b"#text(font: json(bytes(sys.inputs.fonts)), sys.inputs.text)"
NOTO = {"CJK": "CJK", "HIRAGANA": "CJK", "KATAKANA": "CJK", "HANGUL": "CJK"}

PAGES_AT_ONCE = 250  # Typst's memory grows with the document
SIZES = (10.5, 9.5, 9, 8, 7, 6)  # points, tried in turn until each examinee fits on one page
STAMP_INSET = (160, 30)  # points from the right and bottom edges, beside student.typ's label
TEXT = pl.selectors.string()


@dataclass(frozen=True)
class Style:
    """The settings that a student's page reads."""

    heading: Heading
    paper: str
    font: str | None
    fonts: tuple[Path, ...]
    wording: Wording

    @classmethod
    def of(cls, study_name: str, settings: ReportSettings) -> Self:
        """The style that [report] sets."""
        heading = Heading.of(study_name, settings)
        return cls(
            heading=heading,
            paper=settings.paper,
            font=settings.font,
            fonts=settings.fonts,
            wording=settings.wording,
        )


class _FontLibrary:
    """The system's, the programme's and the default fonts. Typst needs their files in a folder."""

    def __init__(self, files: tuple[tuple[Path, str], ...]) -> None:
        import typst

        folder = Path(mkdtemp(prefix="scoreband-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        for font, sha256 in files:
            shutil.copyfile(font, folder / f"{sha256}{font.suffix}")
        matplotlib = find_spec("matplotlib")
        assert matplotlib is not None
        bundled = Path(matplotlib.origin or "").parent / "mpl-data" / "fonts" / "ttf"
        self.supplied = typst.Fonts(False, False, [folder]).families()
        # Copy just these two: Matplotlib's last-resort font would draw a box for any character.
        for name in ("DejaVuSans.ttf", "DejaVuSans-Bold.ttf"):
            shutil.copyfile(bundled / name, folder / name)
        # Leave out Typst's fonts: its mathematics font has Devanagari letters but cannot join them.
        self.fonts = typst.Fonts(include_embedded_fonts=False, font_paths=[folder])


_load_fonts = lru_cache(maxsize=1)(_FontLibrary)  # the search takes as long as thirty pages


class Typesetter:
    """Typst, set up in `folder` with one style's template, fonts and logo."""

    def __init__(self, style: Style, folder: Path) -> None:
        self.style, self.folder = style, folder
        self.library = _load_fonts(tuple((font, file_sha256(font)) for font in style.fonts))
        self.fonts = self.library.fonts
        self.families = [*filter(None, [style.font]), FONT, *self.library.supplied]
        if style.font and style.font.lower() not in map(str.lower, self.fonts.families()):
            remedy = "Install it, or list its files under `fonts` in [report]."
            raise InputError(Problem(STUDY, f"the font {style.font!r} is missing", remedy))
        self.logo = style.heading.logo and f"logo{style.heading.logo.suffix.lower()}"
        if style.heading.logo:
            shutil.copyfile(style.heading.logo, folder / str(self.logo))
        shutil.copyfile(TEMPLATES / "student.typ", folder / "student.typ")

    def typeset(self, pages: list[dict[str, Any]], size: float) -> bytes:
        """Make a PDF of `pages`, each from `Page.content`, with body text of `size` points."""
        import typst

        data = {
            "title": self.style.heading.title,
            "logo": self.logo,
            "paper": {"letter": "us-letter"}.get(self.style.paper, self.style.paper),
            "fonts": self.families,
            "size": size,
            "run": self.style.wording.run,
            "pages": pages,
        }
        source, inputs = self.folder / "student.typ", {"data": json.dumps(data)}
        try:
            return typst.compile(
                source, font_paths=self.fonts, sys_inputs=inputs, timestamp=0, pdf_tags=False
            )
        except typst.TypstError as error:
            if "logo" not in error.diagnostic:
                raise
            what = f"the logo cannot be printed: {error.message}"
            raise InputError(Problem(STUDY, what, "Save it again as PNG, JPEG or SVG.")) from None

    def require_glyphs(self, characters: str) -> None:
        """Raise an `InputError` for `characters` that no font has: they would print as boxes."""
        scripts: dict[str, list[str]] = defaultdict(list)
        for char in sorted(set(characters)):
            if not char.isascii() and unicodedata.category(char) != "Cf":
                scripts[unicodedata.name(char, "UNNAMED").split()[0]].append(char)
        problems = []
        for script, letters in scripts.items():
            if missing := self._find_missing(letters):
                family = f"Noto Sans {NOTO.get(script, script.title())}"
                is_letter = unicodedata.category(missing[0])[0] in "LM"
                codes = listed((f"{char} (U+{ord(char):04X})" for char in missing), 4)
                example = f", such as {family}" if is_letter else ""
                remedy = (
                    f"Install one that has them{example}, or list its file under `fonts` in "
                    "[report]; or correct the text."
                )
                problems.append(Problem("student reports", f"no font can print {codes}", remedy))
        raise_if_any(problems)

    def _find_missing(self, characters: list[str]) -> list[str]:
        """The first few characters that no font has. Typst refuses them when it writes PDF/A."""
        import typst

        inputs = {"fonts": json.dumps(self.families), "text": " ".join(characters)}
        try:
            probe = typst.compile(
                PROBE, font_paths=self.fonts, sys_inputs=inputs, pdf_standards="a-2b", timestamp=0
            )
        except typst.TypstError as error:
            # Our pages need not keep PDF/A's other rules.
            has_gaps = "could not be displayed" in error.diagnostic
        else:
            has_gaps = b"LastResort" in probe  # macOS has such a font too
        if not has_gaps or len(characters) == 1:
            return characters if has_gaps else []
        half = len(characters) // 2
        missing = self._find_missing(characters[:half])
        return missing if len(missing) > 3 else missing + self._find_missing(characters[half:])


@contextmanager
def open_typesetter(style: Style) -> Iterator[Typesetter]:
    """Yield a typesetter in a temporary folder, the only one that Typst can read."""
    with TemporaryDirectory(prefix="scoreband-") as folder:
        yield Typesetter(style, Path(folder))


@cached_task("fonts")
def check_fonts(listing: pl.LazyFrame, style: Style) -> None:
    """Raise one `InputError` that names every script in the listing that no font can print."""
    characters: set[str] = set()
    for rows in iterate_batches([listing.select(TEXT)]):
        characters |= set(_collect_text(_blank_control_characters(rows), style))
    _load_fonts.cache_clear()  # a font may have been installed since an earlier run in this process
    with open_typesetter(style) as typesetter:
        typesetter.require_glyphs("".join(characters))


@cached_task("students")
def write_student_pages(listing: pl.LazyFrame, ruler: Ruler, style: Style) -> StoredFile:
    """Write a PDF with a page for each examinee in one group from `split_into_groups`."""
    import pikepdf

    rows, file = _blank_control_characters(listing.collect()), io.BytesIO()
    with open_typesetter(style) as typesetter, ExitStack() as stack:
        typesetter.require_glyphs(
            _collect_text(rows, style)
        )  # a font may have gone since the check
        parts = [
            stack.enter_context(_fit_pages(typesetter, ruler, batch))
            for batch in rows.iter_slices(PAGES_AT_ONCE)
        ]
        for part in parts[1:]:
            parts[0].pages.extend(part.pages)
        _add_run_id_mark(parts[0])
        # Streams stay as they are: the pages compressed, and the mark plain for stamping.
        as_they_are = pikepdf.StreamDecodeLevel.none
        parts[0].save(
            file, compress_streams=False, stream_decode_level=as_they_are, deterministic_id=True
        )
    return store_bytes(file.getvalue(), ".pdf")


def _blank_control_characters(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(TEXT.str.replace_all(r"[\p{Cc}\p{Zl}\p{Zp}]+", " "))


def _collect_text(rows: pl.DataFrame, style: Style) -> str:
    texts = [values.unique().str.join().item() for values in rows.select(TEXT)]
    return "".join([*texts, *rows.columns, style.heading.title, *dict(style.wording).values()])


def _fit_pages(typesetter: Typesetter, ruler: Ruler, rows: pl.DataFrame) -> "Pdf":
    """Typeset `rows` at the largest size at which each examinee takes one page."""
    import pikepdf

    wording = typesetter.style.wording
    pages = [Page(row, ruler, wording).content() for row in rows.iter_rows(named=True)]
    for size in SIZES:
        pdf = pikepdf.open(io.BytesIO(typesetter.typeset(pages, size)))
        if len(pdf.pages) == len(pages):
            return pdf
        pdf.close()
    remedy = "Shorten [report.wording], or use fewer subtests."
    raise InputError(Problem(STUDY, "a student's report does not fit on one page", remedy))


def _add_run_id_mark(pdf: "Pdf") -> None:
    """Put a placeholder for the run's id on each page, in one stream that publishing fills in."""
    from pikepdf import Dictionary, Name

    first: Any = pdf.pages[0]
    x, y = float(first.mediabox[2]) - STAMP_INSET[0], STAMP_INSET[1]
    text = f"Q BT /RunId 8 Tf 0.35 g {x:.1f} {y} Td (".encode() + RUN_ID_MARK + b") Tj ET"
    before, after = pdf.make_stream(b"q"), pdf.make_stream(text)
    font = pdf.make_indirect(Dictionary(Type=Name.Font, Subtype=Name.Type1, BaseFont=Name.Courier))
    for page in pdf.pages:
        page.obj.Contents = [before, page.obj.Contents, after]
        page.obj.Resources.Font.RunId = font
