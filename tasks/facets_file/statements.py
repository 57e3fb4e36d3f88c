"""A specification as statements: a keyword, its value, and the lines of its list."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from .syntax import Line, LineError, LineFaults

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


def _letters(text: str) -> str:
    return re.sub("[^a-z0-9]", "", text.lower())


_KEYWORDS = {_letters(k): k for k in LISTS + SETTINGS + PRINTOUT + ESTIMATION_CONTROL + REFUSED}


@dataclass(frozen=True)
class Statement:
    keyword: str
    line: Line
    value: str
    more: list[Line] = field(default_factory=list)

    @property
    def entries(self) -> list[Line]:
        """The list, whose first entry may stand on the keyword's own line."""
        return [self.line._replace(text=self.value), *self.more] if self.value else self.more

    @property
    def starts_data(self) -> bool:
        """Whether the rest of the file is data."""
        inline = re.match(r"\s*$|[0-9][0-9_ -]*[,\t]", self.value)
        return self.keyword == "Data" and inline is not None


def _agreeing(one: str, other: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, one, other)))


def _keyword(written: str) -> str:
    """The keyword that the leading letters single out. Three must agree, if there are three."""
    letters = _letters(written)
    shared = {name: _agreeing(key, letters) for key, name in _KEYWORDS.items()}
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


def read_statements(lines: Iterator[Line], faults: LineFaults) -> list[Statement]:
    """Read up to the inline data, which stay in `lines`."""
    statements: list[Statement] = []
    open_list: list[Line] | None = None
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
                keyword = _keyword(written)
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
