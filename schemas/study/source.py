"""The study-file settings that name an input and say how to read it, and patterns of columns.

In a pattern, `*` stands for any text and `?` for one character. `{rater}` stands for text that is
kept, as the column's label in the facet of that name.
"""

import glob
import re
import unicodedata
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveInt,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ..errors import listed
from .section import Settings, StudyPath

Labels = dict[str, dict[str, str]]
"""For each facet, the label of each column."""

_FACET = re.compile(r"\{([^{}]+)\}")
MOST_WILDCARDS = 6  # matching takes time to the power of their number


def facets_in(patterns: Sequence[str]) -> tuple[str, ...]:
    """The facet names in braces in `patterns`, in order of first use."""
    return tuple(dict.fromkeys(name for pattern in patterns for name in _FACET.findall(pattern)))


def check_patterns(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """Return `patterns`, or raise a ValueError that says what is wrong with them."""
    for pattern in patterns:
        facets = _FACET.findall(pattern)
        if sorted(facets) != sorted(facets_in(patterns)):
            raise ValueError("name the same facets in every pattern, once each")
        if "}{" in pattern:
            raise ValueError("put the text that parts two facets between them, as in {a}_{b}")
        if len(facets) + pattern.count("*") > MOST_WILDCARDS:
            raise ValueError(f"a pattern may have up to {MOST_WILDCARDS} of * and {{facet}}")
    return patterns


def match_headings(patterns: Sequence[str], headings: Sequence[str]) -> list[str]:
    """The headings that match, in their own order. A pattern that equals one picks it alone."""
    exact = set(patterns) & set(headings)
    wild = [pattern for pattern in patterns if pattern not in exact]
    return [name for name in headings if name in exact or _match_heading(wild, name) is not None]


def unmatched_patterns(patterns: Sequence[str], headings: Sequence[str]) -> list[str]:
    """The patterns that match no heading."""
    return [p for p in patterns if p not in headings and not match_headings([p], headings)]


def split_headings(patterns: Sequence[str], headings: Sequence[str]) -> Labels:
    """Split matching headings into their facets' labels. Raises ValueError if that is ambiguous.

    `Ann_word_choice` can be split in two ways. The way that makes the facets fully crossed is
    taken.
    """
    readings: list[Labels] = []
    for greedy in (False, True):
        parts = {name: _match_heading(patterns, name, greedy=greedy) or {} for name in headings}
        readings.append({f: {name: parts[name][f] for name in parts} for f in facets_in(patterns)})
    first, last = readings
    if first == last:
        return first
    crossed = [labels for labels in readings if _is_crossed(labels, len(headings))]
    if len(crossed) == 1:
        return crossed[0]
    unclear = [name for name in headings if any(first[f][name] != last[f][name] for f in first)]
    raise ValueError(f"{listed(map(repr, unclear), 3)} can be split in more than one way")


def _is_crossed(labels: Labels, columns: int) -> bool:
    sizes = [len(set(by_column.values())) for by_column in labels.values()]
    return min(sizes) > 1 and prod(sizes) == columns


def _match_heading(
    patterns: Sequence[str], heading: str, *, greedy: bool = False
) -> dict[str, str] | None:
    """The labels in `heading` by facet, or None if no pattern matches it.

    Spaces and underscores are interchangeable, unless a pattern matches as it is written.
    """
    text = unicodedata.normalize("NFKC", heading)
    for loose in (False, True):
        for pattern in patterns:
            if match := re.fullmatch(_pattern_regex(pattern, greedy, loose), text, re.I | re.S):
                labels = map(str.strip, match.groups())
                return dict(zip(_FACET.findall(pattern), labels, strict=True))
    return None


def _pattern_regex(pattern: str, greedy: bool, loose: bool) -> str:
    def translate(token: str) -> str:
        if _FACET.fullmatch(token):
            return "(.+)" if greedy else "(.+?)"
        if loose and not token.strip(" _"):
            return r"[\s_]+"
        return {"*": ".*" if greedy else ".*?", "?": "."}.get(token, re.escape(token))

    tokens = re.findall(r"\{[^{}]+\}|[ _]+|.", unicodedata.normalize("NFKC", pattern), re.S)
    return "".join(map(translate, tokens))


def _one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str | Path) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_one_or_many)]
"""One column name or a list of them."""

Patterns = Annotated[Names, AfterValidator(check_patterns)]


def check_plain_names(names: Sequence[str]) -> Sequence[str]:
    """Return `names`, or raise ValueError for one that Polars would take for a pattern."""
    if odd := [name for name in names if re.fullmatch(r"\*|\^.*\$", name)]:
        raise ValueError(f"a column cannot be called {odd[0]!r}: rename it in the file")
    return names


def as_list(value: Any) -> Any:
    """Wrap a single value in a list."""
    return value if isinstance(value, list | tuple) else [value]


def as_codes(value: Any) -> Any:
    """Make a list of codes as text, since TOML lets 9 be written for "9"."""
    return [str(code) if isinstance(code, int | float) else code for code in as_list(value)]


Codes = Annotated[tuple[str, ...], BeforeValidator(as_codes)]
"""One response code or a list of them."""


class NoFileMatches(ValueError):
    """A file pattern, such as schools/*.csv, matches no file."""


def _expand_glob(entry: Any, folder: Path) -> list[Any]:
    """The files that a pattern matches, in name order. Anything else stands for itself."""
    if not isinstance(entry, str) or not set(entry) & set("*?[") or (folder / entry).exists():
        return [entry]
    matches = glob.glob(str(Path(entry).expanduser()), root_dir=folder, recursive=True)  # noqa: PTH207
    # Excel keeps a "~$" lock file beside each open workbook.
    files = [m for m in matches if (folder / m).is_file() and not Path(m).name.startswith("~$")]
    if not files:
        raise NoFileMatches(f"no file matches {entry!r}")
    return sorted(files)


class TableSource(Settings):
    """One input, in one file or several. Every setting but `file` is detected unless given."""

    # Our CSV files guard text from spreadsheets with an apostrophe, which reading then takes off.
    may_be_our_output: ClassVar[bool] = True

    file: tuple[StudyPath, ...] = Field(min_length=1)
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | PositiveInt | None = None
    header_line: int | None = Field(default=None, ge=1, le=1000)
    layout: dict[str, str | int] | StudyPath | None = None
    positions: Literal["characters", "bytes"] | None = None  # what a layout counts

    _frame: Any = PrivateAttr(default=None)

    @property
    def frame(self) -> Any:
        """The Polars frame that is read in place of a file, if one was given from Python."""
        return self._frame

    def holding(self, frame: Any) -> Self:
        """These settings for a frame. `file` is then only its name in messages."""
        source = self.model_copy()
        source._frame = frame
        return source

    @model_validator(mode="before")
    @classmethod
    def _bare_file(cls, value: Any) -> Any:
        return {"file": value} if isinstance(value, str | Path | list | tuple) else value

    @field_validator("file", mode="before")
    @classmethod
    def _expand_patterns(cls, value: Any, info: ValidationInfo) -> Any:
        entries = _one_or_many(value)
        if not isinstance(entries, list | tuple):
            raise ValueError("give a path, a pattern such as 'schools/*.csv', or a list of them")
        folder = (info.context or {}).get("folder", Path())
        return [file for entry in entries for file in _expand_glob(entry, folder)]

    @field_validator("file")
    @classmethod
    def _each_file_once(cls, files: tuple[Path, ...]) -> tuple[Path, ...]:
        if len({file.resolve() for file in files}) < len(files):
            raise ValueError("the same file is named twice")
        return files

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding such as 'utf-8' or 'cp1250'") from None
        return name

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, mark: str | None) -> str | None:
        if mark is None:
            return None
        mark = {"tab": "\t", "\\t": "\t", "space": " "}.get(mark.lower(), mark)
        if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n\0':
            raise ValueError("give one punctuation mark, 'tab' or 'space'")
        return mark


class ResponseSource(TableSource):
    """A response file: wide by default, long with `item` and `response`, or `packed` strings."""

    may_be_our_output: ClassVar[bool] = False

    id: str = "person_id"
    skip: Names = ()  # the ids of rows that are not examinees, such as a key
    keep: Names = ()
    form: str | None = None
    ignore: Names = ()  # with `columns`, these may be patterns too
    columns: Patterns = ()  # which of a wide file's columns are the items
    item: str | None = None
    response: str | None = None
    packed: Names = ()
    pad_packed: bool = False  # a short string has lost blanks from its end, not its start

    @model_validator(mode="after")
    def _one_job_for_each_column(self) -> Self:
        if (self.item is None) != (self.response is None):
            raise ValueError("a long file needs both `item` and `response`")
        if self.item and self.packed:
            raise ValueError("give either `item` and `response`, or `packed`")
        if self.columns and (self.item or self.packed):
            raise ValueError("`columns` is for a file with a column for each item")
        if facets_in(self.columns):
            raise ValueError("items have no facets: in `columns`, write * for any text")
        if self.pad_packed and len(self.packed) != 1:
            raise ValueError("`pad_packed` needs exactly one `packed` column")
        kept = [name for name in self.keep if name not in (self.id, self.form)]
        names = [self.id, self.form, self.item, self.response, *self.packed, *kept, *self.ignore]
        for name in names:
            if name is not None and names.count(name) > 1:
                raise ValueError(f"column {name!r} is named twice")
        if "person_id" in kept or (self.form and "form" in kept):
            raise ValueError("`keep` cannot hold a second column called 'person_id' or 'form'")
        return self
