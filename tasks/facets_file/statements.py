"""Splitting a FACETS specification into lines, fields and statements, and reading its settings."""

import math
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ...schemas import limits
from ...schemas.errors import Place, raise_if_any, refusal
from ...schemas.study.source import TableSource
from ..files.delimited import open_lines
from ..files.names import Faults
from ..files.rows import source_files

UNSUPPORTED = "It would change the estimates, so it cannot be skipped. See docs/facets-files.md."
WHOLE = re.compile("[0-9]{1,15}")
NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
SPAN = re.compile("([0-9]{1,15})(?:[-_\u2013]([0-9]{1,15})[a-zA-Z]?)?")
_BEFORE_COMMENT = re.compile(r'(?:"[^"]*"|[^;])*')  # a line up to its comment
_FIELD = re.compile(r' *(?:"([^"]*)" *|([^,=\t]*))([,=\t]|$)')

# The keywords, by how they are treated. Those in LISTS are followed by lines of entries.
LISTS = ("Models", "Labels", "Rating scale", "Dvalues", "Glabel")
SETTINGS = (
    *("Title", "Facets", "Entered", "Positive", "Negative", "Noncentered", "Center", "Umean"),
    *("Uscale", "Inter-rater", "Xtreme", "Fair", "Missing", "Delements", "Data", "Keepasnull"),
    *("Null", "Standard errors"),
)
PRINTOUT = (
    *("Anchorfile", "Arrange", "ASCII", "Barcharts", "Batch", "Beep", "Bias", "Boxplot", "CSV"),
    *("Glabel", "Graphfile", "Gstat", "Hardware", "Heading lines", "Juxtapose", "Left-hand"),
    *("Lines", "Omit-unobserved", "Output", "Pt-biserial", "QM quotation marks", "Query"),
    *("Residuals", "Scorefile", "Simulated", "Subset detection", "T3onscreen", "T4maximum"),
    *("T8NBC", "Tables", "Total score", "Udecimals", "Unexpected", "Usort", "Vertical"),
    *("Whexact", "Winsteps", "Write", "Yardstick", "Zscore"),
)
ESTIMATION_CONTROL = ("Convergence", "Iterations", "Newton")
REFUSED = ("Replication", "Estimation", "PMLE")

_KEYWORD_LINE = re.compile(r"(?![xX]\s*[,\t])[^\W\d_]|%")

# Either of a pair says the same thing, and FACETS heeds the first that it meets.
_PAIRS = {"Negative": "Positive", "Center": "Noncentered"}


class SpecLine(NamedTuple):
    """A line without its comment. `file` is None in the specification itself."""

    text: str
    number: int
    file: str | None = None

    @property
    def place(self) -> Place:
        """The line's place and text, for a message."""
        return Place(self.number, value=self.text, file=self.file)


class LineError(Exception):
    """A fault in one line. `what` is worded to follow "3 lines", as in "with too few fields"."""

    def __init__(self, what: str, remedy: str = UNSUPPORTED) -> None:
        super().__init__(what, remedy)
        self.what, self.remedy = what, remedy


class LineFaults(Faults):
    """The faulty lines of a specification, counted by kind."""

    def note(self, line: SpecLine, error: LineError) -> None:
        """Count `error` against `line`."""
        self.count(1, "line", error.what, error.remedy, [line.place])

    @contextmanager
    def at(self, line: SpecLine) -> Iterator[None]:
        """Record any LineError in the block against `line`, and go on."""
        try:
            yield
        except LineError as error:
            self.note(line, error)

    def check(self) -> None:
        """Raise InputError if any fault has been recorded."""
        raise_if_any(self.problems())


def read_lines(
    path: Path, encoding: str | None, shown_as: str | None = None
) -> Generator[SpecLine, None, None]:
    """Yield the lines that hold more than a comment. `shown_as` names a data file in messages."""
    try:
        if not path.is_file():
            raise refusal(path.name, f"there is no file {path}", "Check the path.")
        (file,) = source_files(TableSource(file=(path,), encoding=encoding))
        with open_lines(file) as lines:
            number = 0
            while block := lines.block():
                for text in block.removesuffix("\n").split("\n"):
                    number += 1
                    end = _BEFORE_COMMENT.match(text) if '"' in text else None
                    code = end[0] if end else text.partition(";")[0]
                    if (code := code.replace("\xa0", " ").replace("\x1a", "")).strip():
                        yield SpecLine(code.strip(" "), number, shown_as)
    except OSError as error:
        what = f"it cannot be read: {error.strerror}"
        raise refusal(path.name, what, "Check the path.") from None


def split_fields(text: str, least: int = 0) -> list[str]:
    """Split at commas, equals signs and tabs outside quotes; pad with blanks to `least`."""
    parts = []
    for match in _FIELD.finditer(text.strip()):
        parts.append(match[1] if match[1] is not None else match[2].strip())
        if not match[3]:
            break
    return parts + [""] * (least - len(parts))


def split_words(text: str) -> list[str]:
    """Split into fields, and then at spaces."""
    return [word for field in split_fields(text) for word in field.split()]


def parse_whole(text: str) -> int:
    """Parse a whole number, or raise LineError."""
    if not WHOLE.fullmatch(text):
        raise LineError("with something else where a whole number belongs", "Correct it.")
    return int(text)


def parse_number(text: str) -> float:
    """Parse a finite number, or raise LineError."""
    if not NUMBER.fullmatch(text) or not math.isfinite(value := float(text)):
        remedy = "Correct it. A label that holds a comma needs double quotes."
        raise LineError("with something else where a number belongs", remedy)
    return value


def parse_range(text: str) -> range:
    """Parse one element number, or a range such as 1-561. Raises LineError."""
    if not (match := SPAN.fullmatch(re.sub(" ?([-_]) ?", r"\1", text))):
        remedy = "Give a number or a range such as 1-6. Start a comment with a semicolon."
        raise LineError("with something else where an element number belongs", remedy)
    numbers = range(int(match[1]), int(match[2] or match[1]) + 1)
    if not 0 < len(numbers) <= limits.FACETS_RANGE:
        what = f"with a range that runs backwards or exceeds {limits.FACETS_RANGE:,} elements"
        raise LineError(what, "Correct the range.")
    return numbers


def _letters(text: str) -> str:
    return re.sub("[^a-z0-9]", "", text.lower())


_KEYWORDS = {_letters(k): k for k in LISTS + SETTINGS + PRINTOUT + ESTIMATION_CONTROL + REFUSED}


@dataclass(frozen=True)
class Statement:
    """A keyword and its value. `more` holds the following lines, if it takes a list."""

    keyword: str
    line: SpecLine
    value: str
    more: list[SpecLine] = field(default_factory=list)

    @property
    def entries(self) -> list[SpecLine]:
        """The list, whose first entry may stand on the keyword's own line."""
        return [self.line._replace(text=self.value), *self.more] if self.value else self.more

    @property
    def starts_data(self) -> bool:
        """Whether the rest of the file is data."""
        inline = re.match(r"\s*$|[0-9][0-9_ -]*[,\t]", self.value)
        return self.keyword == "Data" and inline is not None


def _common_prefix_length(one: str, other: str) -> int:
    """The length of the two texts' common prefix."""
    return sum(takewhile(bool, map(str.__eq__, one, other)))


def _match_keyword(written: str) -> str:
    """The keyword that the leading letters single out. The first three must match."""
    letters = _letters(written)
    shared = {name: _common_prefix_length(key, letters) for key, name in _KEYWORDS.items()}
    most = max(shared.values())
    best = [name for name, length in shared.items() if length == most]
    if len(best) > 1 or most < min(len(letters), 3):
        raise LineError(
            f"with the unknown or ambiguous keyword {written.strip()[:30]!r}",
            "Spell it out or remove it. Every line of a comment must start with a semicolon.",
        )
    if best[0] in REFUSED:
        raise LineError(f"with the unsupported keyword {best[0]}=")
    return best[0]


def read_statements(lines: Iterator[SpecLine], faults: LineFaults) -> list[Statement]:
    """Read the statements up to any inline data, which stay in `lines`."""
    statements: list[Statement] = []
    open_list: list[SpecLine] | None = None
    for line in lines:
        text = line.text.strip()
        with faults.at(line):
            if text.strip("*, \t") == "" and "*" in text:
                if open_list is not None and statements and statements[-1].keyword == "Labels":
                    open_list.append(line._replace(text="*"))  # ends one facet only
                else:
                    open_list = None
            elif text.startswith("%"):
                raise LineError("with an unsupported %include", "Paste that file's text here.")
            elif _KEYWORD_LINE.match(text):
                written, value = [*re.split("[=,\t]", line.text.lstrip(), maxsplit=1), ""][:2]
                open_list = []  # if the keyword is refused, so is its list, without more faults
                if written == line.text.lstrip():
                    remedy = "Write keyword = value, or start a comment with a semicolon."
                    raise LineError("with neither a keyword nor a semicolon", remedy)
                keyword = _match_keyword(written)
                statement = Statement(keyword, line, value.strip().removeprefix("=").strip())
                statements.append(statement)
                open_list = statement.more if keyword in LISTS else None
                if statement.starts_data:
                    break
            elif open_list is not None:
                open_list.append(line)
            elif text.strip(", \t"):
                remedy = "Put it under its keyword, or start it with a semicolon."
                raise LineError("outside any list", remedy)
    return statements


@dataclass
class SpecSettings:
    """What the single-valued keywords say, with FACETS' defaults."""

    title: str = ""
    entered: list[int] = field(default_factory=lambda: [1, 2])  # the facet at each data position
    positive: list[int] = field(default_factory=lambda: [1])
    noncentered: list[int] = field(default_factory=lambda: [1])
    rater: int = 0
    origin: float = 0.0
    units: float = 1.0
    extreme_adjustment: float = 0.3
    bias_adjustment: float = 0.5
    fair: str = "mean"
    missing: frozenset[str] = frozenset()
    elements_by: str = "N"  # N numbers, L labels, or both in order of preference
    notes: list[str] = field(default_factory=list)

    @property
    def facets(self) -> list[int]:
        """The numbers of the facets that the data hold."""
        return sorted(facet for facet in self.entered if facet)


def _facet_numbers(settings: SpecSettings, given: list[str]) -> list[int]:
    numbers = [parse_whole(word) for word in given if word != "0"]
    if not set(numbers) <= set(settings.facets):
        raise LineError("naming a facet that the data do not have", "Check Facets= and Entered=.")
    return numbers


def _apply_layout(settings: SpecSettings, keyword: str, given: list[str]) -> None:
    numbers = [parse_whole(word) for word in given]
    if keyword == "Facets":
        if len(numbers) != 1 or not 1 <= numbers[0] <= limits.FACETS:
            raise LineError(f"with Facets= outside 1 to {limits.FACETS}", "Correct it.")
        settings.entered = list(range(1, numbers[0] + 1))
    elif len(numbers) != len(settings.entered) or not any(numbers):
        raise LineError("where Entered= disagrees with Facets=", "List one facet per position.")
    elif len({n for n in numbers if n}) < len([n for n in numbers if n]):
        raise LineError("with an unsupported Entered= that repeats a facet")
    else:
        settings.entered = numbers


def _apply_scaling(settings: SpecSettings, keyword: str, given: list[str]) -> None:
    values = [parse_number(word) for word in given]
    if keyword == "Xtreme":
        if not all(0 < value < 1 for value in values):
            raise LineError("with Xtreme= outside 0 to 1", "Give a fraction of a score point.")
        both = [*values, *[settings.extreme_adjustment, settings.bias_adjustment][len(values) :]]
        settings.extreme_adjustment, settings.bias_adjustment = both[:2]
        return
    if keyword == "Umean":
        settings.origin, values = values[0], values[1:]
    if values:
        if values[0] <= 0:
            raise LineError("with unsupported user units of zero or less per logit")
        settings.units = values[0]


def _states_the_default(keyword: str, given: list[str]) -> bool:
    """Whether the value is the only one supported: model SEs, or 0 as the null element."""
    if keyword == "Standard errors":
        return given[0][0].upper() == "M"
    return keyword in ("Keepasnull", "Null") and given == ["0"]


def _apply_statement(settings: SpecSettings, statement: Statement) -> None:
    keyword, given = statement.keyword, split_words(statement.value)
    if keyword == "Title":
        settings.title = statement.value.strip('"')
    elif not given:
        return
    elif keyword in ("Facets", "Entered"):
        _apply_layout(settings, keyword, given)
    elif keyword in ("Positive", "Negative", "Noncentered", "Center"):
        if any(word.upper().endswith("Z") for word in given):
            raise LineError(f"with the unsupported suffix Z in {keyword}=")
        named = _facet_numbers(settings, given)
        if keyword in _PAIRS:
            named = [facet for facet in settings.facets if facet not in named]
        setattr(settings, _PAIRS.get(keyword, keyword).lower(), named)
    elif keyword == "Inter-rater":
        settings.rater = next(iter(_facet_numbers(settings, given[:1])), 0)
    elif keyword in ("Umean", "Uscale", "Xtreme"):
        _apply_scaling(settings, keyword, given)
    elif keyword == "Fair" and given[0][0].upper() in "MZ":
        settings.fair = "zero" if given[0][0].upper() == "Z" else "mean"
    elif keyword == "Missing":
        settings.missing = frozenset(word.lower() for word in given)
    elif keyword == "Delements" and "".join(given).upper() in ("N", "L", "NL", "LN"):
        settings.elements_by = "".join(given).upper()
    elif not _states_the_default(keyword, given):
        raise LineError(f"with an unsupported value of {keyword}=")


def read_settings(statements: list[Statement], faults: LineFaults) -> SpecSettings:
    """Return the settings that `statements` make, with a note for each that is skipped."""
    settings, seen = SpecSettings(), {}
    layout_first = sorted(statements, key=lambda s: (s.keyword != "Facets", s.keyword != "Entered"))
    for statement in layout_first:
        keyword, where = statement.keyword, f"Line {statement.line.number}: {statement.keyword}="
        first = seen.setdefault(_PAIRS.get(keyword, keyword), statement)
        with faults.at(statement.line):
            if keyword in PRINTOUT:
                settings.notes.append(f"{where} only shapes FACETS' printout and was skipped.")
            elif keyword in ESTIMATION_CONTROL:
                settings.notes.append(f"{where} was skipped: estimation runs to full convergence.")
            elif keyword in LISTS or keyword == "Data":
                continue
            elif first is statement:
                _apply_statement(settings, statement)
            elif keyword in ("Title", "Positive", "Negative", "Noncentered", "Center"):
                settings.notes.append(f"{where} yields to line {first.line.number}.")
            elif split_words(first.value) != split_words(statement.value):
                raise LineError(f"giving {keyword}= a second, different value", "Keep one.")
    return settings
