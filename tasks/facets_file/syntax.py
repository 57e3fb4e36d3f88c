"""Lines, fields and numbers as FACETS writes them."""

import math
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ...schemas import limits
from ...schemas.errors import Place, raise_if_any, refusal
from ...schemas.study.source import TableSource
from ..reading.faults import Faults
from ..reading.files import Input
from ..reading.text import open_lines

UNSUPPORTED = "It would change the estimates, so it cannot be skipped. See docs/facets-files.md."
WHOLE = re.compile("[0-9]{1,15}")
NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
SPAN = re.compile("([0-9]{1,15})(?:[-_\u2013]([0-9]{1,15})[a-zA-Z]?)?")
_CODE = re.compile(r'(?:"[^"]*"|[^;])*')
_FIELD = re.compile(r' *(?:"([^"]*)" *|([^,=\t]*))([,=\t]|$)')


class Line(NamedTuple):
    """A line without its comment. `file` is None in the specification itself."""

    text: str
    number: int
    file: str | None = None

    @property
    def place(self) -> Place:
        return Place(self.number, value=self.text, file=self.file)


class LineError(Exception):
    """What is wrong with the line in hand, worded to follow "3 lines"; and the remedy."""

    def __init__(self, what: str, remedy: str = UNSUPPORTED) -> None:
        super().__init__(what, remedy)
        self.what, self.remedy = what, remedy


class LineFaults(Faults):
    def note(self, line: Line, error: LineError) -> None:
        self.count(1, "line", error.what, error.remedy, [line.place])

    @contextmanager
    def at(self, line: Line) -> Iterator[None]:
        try:
            yield
        except LineError as error:
            self.note(line, error)

    def check(self) -> None:
        raise_if_any(self.problems())


def read_lines(
    path: Path, encoding: str | None, shown_as: str | None = None
) -> Generator[Line, None, None]:
    """The lines that hold more than a comment."""
    try:
        if not path.is_file():
            raise refusal(path.name, f"there is no file {path}", "Check the path.")
        file = Input(TableSource(file=(path,), encoding=encoding), ()).files[0]
        with open_lines(file) as lines:
            number = 0
            while block := lines.block():
                for text in block.removesuffix("\n").split("\n"):
                    number += 1
                    end = _CODE.match(text) if '"' in text else None
                    code = end[0] if end else text.partition(";")[0]
                    if (code := code.replace("\xa0", " ").replace("\x1a", "")).strip():
                        yield Line(code.strip(" "), number, shown_as)
    except OSError as error:
        what = f"it cannot be read: {error.strerror}"
        raise refusal(path.name, what, "Check the path.") from None


def fields(text: str, least: int = 0) -> list[str]:
    """Split at commas, equals signs and tabs outside quotes; pad with blanks to `least`."""
    found = []
    for match in _FIELD.finditer(text.strip()):
        found.append(match[1] if match[1] is not None else match[2].strip())
        if not match[3]:
            break
    return found + [""] * (least - len(found))


def words(text: str) -> list[str]:
    return [word for field in fields(text) for word in field.split()]


def whole(text: str) -> int:
    if not WHOLE.fullmatch(text):
        raise LineError("with something else where a whole number belongs", "Correct it.")
    return int(text)


def number(text: str) -> float:
    if not NUMBER.fullmatch(text) or not math.isfinite(value := float(text)):
        remedy = "Correct it. A label that holds a comma needs double quotes."
        raise LineError("with something else where a number belongs", remedy)
    return value


def span(text: str) -> range:
    """One element number, or a range of them such as 1-561. A range is never expanded."""
    if not (match := SPAN.fullmatch(re.sub(" ?([-_]) ?", r"\1", text))):
        remedy = "Give a number or a range such as 1-6. Start a comment with a semicolon."
        raise LineError("with something else where an element number belongs", remedy)
    found = range(int(match[1]), int(match[2] or match[1]) + 1)
    if not 0 < len(found) <= limits.FACETS_RANGE:
        what = f"with a range that runs backwards or exceeds {limits.FACETS_RANGE:,} elements"
        raise LineError(what, "Correct the range.")
    return found
