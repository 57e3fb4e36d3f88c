"""Typst, set up with a programme's fonts and logo. Data goes in as JSON, so is never markup."""

import json
import shutil
import unicodedata
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, Self

from ....schemas.errors import STUDY, InputError, Problem, listed, raise_if_any
from ....schemas.study.reporting import ReportSettings
from ....schemas.study.wording import Wording
from ...disk import file_sha256
from ...documents.document import TEMPLATES
from ...documents.heading import Heading

FONT = "DejaVu Sans"  # comes with Matplotlib, so pages look the same on every machine
PROBE = b"#text(font: json(bytes(sys.inputs.fonts)), sys.inputs.text)"
NOTO = {"CJK": "CJK", "HIRAGANA": "CJK", "KATAKANA": "CJK", "HANGUL": "CJK"}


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
        heading = Heading.of(study_name, settings)
        return cls(heading, settings.paper, settings.font, settings.fonts, settings.wording)


class _Shelf:
    """Every font in reach. Typst looks in folders, so the programme's files get one."""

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
        # Not its whole folder: that has a last-resort font, which draws a box for any character.
        for name in ("DejaVuSans.ttf", "DejaVuSans-Bold.ttf"):
            shutil.copyfile(bundled / name, folder / name)
        # Nor Typst's own: its mathematics font has Devanagari letters, but cannot join them.
        self.fonts = typst.Fonts(include_embedded_fonts=False, font_paths=[folder])


_shelf = lru_cache(maxsize=1)(_Shelf)  # the search takes as long as thirty pages
forget_fonts = _shelf.cache_clear


class Typesetter:
    def __init__(self, style: Style, folder: Path) -> None:
        self.style, self.folder = style, folder
        self.shelf = _shelf(tuple((font, file_sha256(font)) for font in style.fonts))
        self.fonts = self.shelf.fonts
        self.families = [*filter(None, [style.font]), FONT, *self.shelf.supplied]
        if style.font and style.font.lower() not in map(str.lower, self.fonts.families()):
            remedy = "Install it, or list its files under `fonts` in [report]."
            raise InputError(Problem(STUDY, f"the font {style.font!r} is missing", remedy))
        self.logo = style.heading.logo and f"logo{style.heading.logo.suffix.lower()}"
        if style.heading.logo:
            shutil.copyfile(style.heading.logo, folder / str(self.logo))
        shutil.copyfile(TEMPLATES / "student.typ", folder / "student.typ")

    def pdf(self, pages: list[dict[str, Any]], size: float) -> bytes:
        """`size` is that of the body text, in points."""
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
        """Otherwise Typst would print an empty box for each one that no font has."""
        scripts: dict[str, list[str]] = defaultdict(list)
        for char in sorted(set(characters)):
            if not char.isascii() and unicodedata.category(char) != "Cf":
                scripts[unicodedata.name(char, "UNNAMED").split()[0]].append(char)
        problems = []
        for script, own in scripts.items():
            if missing := self._missing(own):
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

    def _missing(self, characters: list[str]) -> list[str]:
        """The first few. PDF/A forbids a missing glyph, so Typst itself does the checking."""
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
        found = self._missing(characters[:half])
        return found if len(found) > 3 else found + self._missing(characters[half:])


@contextmanager
def typesetter(style: Style) -> Iterator[Typesetter]:
    """Typst can read only its own folder, which holds no examinee's data."""
    with TemporaryDirectory(prefix="scoreband-") as folder:
        yield Typesetter(style, Path(folder))
