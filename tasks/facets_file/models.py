"""Labels=, Models= and Rating scale=: the facets, which observations count, and on which scale."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from ...psychometrics.arrays import Ints
from ...psychometrics.facets.ratings import MOST_CATEGORIES
from .statements import (
    NUMBER,
    SPAN,
    LineError,
    LineFaults,
    SpecLine,
    SpecSettings,
    Statement,
    parse_number,
    parse_range,
    parse_whole,
    split_fields,
)

ESCAPED = "(labels are percent-encoded)"  # ends the title of a file that we wrote

MISSING = "the score is blank, negative or not a number"
TOO_HIGH = "the score is above the highest category of its scale"
RECODED = "Rating scale= recodes the score as missing"
_TERM = re.compile(r"([?$]?)([0-9][0-9_-]*)?(#?)(B?)(#?)")


class Element(NamedTuple):
    """What Labels= says of one element. `value` is its anchor value."""

    label: str | None = None
    value: float | None = None
    group: int | None = None
    target: int | None = None  # the element that this one is merged into


@dataclass
class Facet:
    """One facet of Labels=. Each entry describes one element number, or a range of them."""

    name: str
    anchoring: str  # A, D, G, X or blank
    line: SpecLine
    entries: list[tuple[range, Element]] = field(default_factory=list)

    @cached_property
    def _ranges(self) -> tuple[Ints, Ints, Ints]:
        """The start, stop and index of each entry that covers a range."""
        ranges = [(n.start, n.stop, i) for i, (n, _) in enumerate(self.entries) if len(n) > 1]
        start, stop, index = np.array(ranges, dtype=np.int64).reshape(-1, 3).T
        return start, stop, index

    @cached_property
    def singles(self) -> dict[int, list[int]]:
        """The indexes in `entries` of each element that is listed on a line of its own."""
        indexes: dict[int, list[int]] = {}
        for index, (numbers, _) in enumerate(self.entries):
            if len(numbers) == 1:
                indexes.setdefault(numbers[0], []).append(index)
        return indexes

    @cached_property
    def by_label(self) -> dict[str, int | None]:
        """Element numbers by lower-case label; None where a label is not unique."""
        numbers: dict[str, int | None] = {}
        for number in self.singles:
            if (element := self.element(number)) and element.label:
                label = element.label.lower()
                numbers[label] = None if label in numbers else number
        return numbers

    def element(self, number: int) -> Element | None:
        """The element with this number, or None. Later entries fill in or override earlier ones."""
        start, stop, index = self._ranges
        in_ranges = index[(start <= number) & (number < stop)].tolist() if len(index) else []
        entries = [self.entries[i][1] for i in sorted(in_ranges + self.singles.get(number, []))]
        if len(entries) < 2:
            return entries[0] if entries else None
        columns = zip(*reversed(entries), strict=True)
        return Element._make(
            next((value for value in column if value is not None), None) for column in columns
        )

    def name_elements(self, observed: set[int]) -> dict[int, tuple[str, Element]]:
        """A distinct name for each element that is observed or listed singly, by its number.

        Labels serve where they are distinct. Otherwise each is prefixed with its number.
        """
        listed = {n: self.element(n) or Element() for n in sorted(observed | set(self.singles))}
        unmerged = {n: element for n, element in listed.items() if element.target in (None, n)}
        names = {n: element.label or str(n) for n, element in unmerged.items()}
        shared = any(len(numbers) > 1 and element.label for numbers, element in self.entries)
        if shared or max(Counter(names.values()).values(), default=0) > 1:
            names = {n: f"{n} {e.label}" if e.label else str(n) for n, e in unmerged.items()}
        return {n: (names[n], element) for n, element in unmerged.items()}


def _parse_element(facet: Facet, given: list[str]) -> Element:
    label, value, group, weight, target = given[:5]
    if any(given[5:]):
        raise LineError("with too many fields", "A label that holds a comma needs double quotes.")
    if weight and parse_number(weight) != 1:
        raise LineError("with an unsupported element weight")
    element = Element(
        label=label or None,
        value=parse_number(value) if value else None,
        group=parse_whole(group) if group else None,
        target=parse_whole(target) if target else None,
    )
    if facet.anchoring in ("G", "X") and bool(element.group) != (element.value is not None):
        raise LineError("with half a group anchor", "Give both a value and a group, or neither.")
    return element


def read_labels(
    statements: list[Statement], settings: SpecSettings, faults: LineFaults
) -> dict[int, Facet]:
    """Return the facets that the Labels= statements list, by facet number."""
    facets: dict[int, Facet] = {}
    decode = unquote if settings.title.endswith(ESCAPED) else str
    for statement in statements:
        facet = None
        is_option = statement.value.lower() in ("build", "nobuild")
        for line in statement.more if is_option else statement.entries:
            with faults.at(line):
                given = split_fields(line.text, 6)
                given[1] = decode(given[1])
                if line.text == "*":
                    facet = None
                elif facet is not None:
                    facet.entries.append((parse_range(given[0]), _parse_element(facet, given[1:])))
                else:
                    anchoring = given[2].upper().replace("N", "")  # N only shapes the printout
                    name = given[1] or f"Facet {given[0]}"
                    facet = Facet(name=name, anchoring=anchoring, line=line)
                    if anchoring not in ("", "A", "D", "G", "X"):
                        raise LineError("with an unsupported anchoring code")
                    if facets.setdefault(parse_whole(given[0]), facet) is not facet:
                        raise LineError("labelling a facet again", "List each facet once.")
    return facets


@dataclass(frozen=True)
class ScaleDefinition:
    """A scale code such as R5, or a Rating scale=. Those of the same `name` share thresholds."""

    name: str
    highest: int = 1
    keep: bool = False  # unused middle categories keep their place
    binary: bool = False
    split: int | None = None  # Dn: this score and above count as 1
    general: bool = False  # shared by every model that names it
    thresholds: dict[int, float] = field(default_factory=dict)
    recodes: list[tuple[range | str, int]] = field(default_factory=list)

    def score(self, text: str) -> int | str:
        """The category of a score as written, or the reason that it has none."""
        value = float(text) if NUMBER.fullmatch(text) else -1.0
        for codes, category in self.recodes:
            in_range = isinstance(codes, range) and value.is_integer() and int(value) in codes
            if in_range or codes == text:
                return RECODED if category < 0 else category
        if value < 0:
            return MISSING
        if value >= MOST_CATEGORIES:
            return TOO_HIGH
        if not value.is_integer():
            remedy = "If half points are categories, double the scores or recode them."
            raise LineError("with a score that is not a whole number", remedy)
        if self.split is not None:
            return int(value >= self.split)
        return int(value) if value <= self.highest else TOO_HIGH


@dataclass(frozen=True)
class ModelLine:
    """One line of Models=: the observations that it matches, and their scale."""

    line: SpecLine
    matches: dict[int, range]  # data position -> its elements, where not all match
    ignored: frozenset[int]  # positions that take no part
    scale_positions: tuple[int, ...]  # positions marked #, whose elements each have a scale
    bias: tuple[int, ...]  # positions marked B
    scale: ScaleDefinition | None  # None discards the observation


def _parse_scale_code(code: str, name: str) -> ScaleDefinition:
    """The scale for a code such as D, D3, R5 or R5K."""
    if match := re.fullmatch("D([0-9]{0,3})", code):
        return ScaleDefinition(
            name="D", binary=True, general=True, split=int(match[1]) if match[1] else None
        )
    if match := re.fullmatch("R([0-9]{0,3})(K?)", code):
        return ScaleDefinition(name=name, highest=int(match[1] or 9), keep=bool(match[2]))
    if re.fullmatch("(B[0-9]*|P[0-9]*)K?", code):
        raise LineError(f"with the unsupported {'binomial' if code[0] == 'B' else 'Poisson'} scale")
    raise LineError("with an unknown scale", "Give a code such as R5, or a Rating scale= name.")


def _parse_rating_scale(statement: Statement, faults: LineFaults) -> ScaleDefinition:
    """The scale that a Rating scale= statement defines, with its anchors and recodes."""
    name, code, *more = split_fields(statement.value, 2)
    flags = {flag[0].upper() for flag in more if flag}
    if not name or flags - set("GSOK"):
        raise LineError("with an unsupported option of Rating scale=")
    scale = _parse_scale_code(code.upper() or "R", name)
    scale = replace(scale, name=name, general="G" in flags, keep=scale.keep or "K" in flags)
    listed = set()
    for line in statement.more:
        with faults.at(line):
            given, _, value, anchor, *codes = split_fields(line.text, 5)
            category = -1 if given == "-1" else parse_whole(given)
            if category > min(scale.highest, MOST_CATEGORIES - 1):
                raise LineError("with a category above its scale", "Raise the scale's code.")
            if anchor.upper() not in ("", "A"):
                raise LineError("with an unsupported threshold code")
            if anchor and category >= 0:
                scale.thresholds[category] = parse_number(value or "0")
            listed.add(category)
            for code in filter(None, map(str.strip, "+".join(codes).lower().split("+"))):
                recoded = parse_range(code) if SPAN.fullmatch(code) else code
                scale.recodes.append((recoded, category))
    if scale.thresholds:
        listed.discard(-1)
        scale.thresholds.setdefault(min(listed), 0.0)
        gapped = scale.keep and max(listed) - min(listed) >= len(listed)
        if gapped or len(scale.thresholds) < max(len(listed), 2) or scale.thresholds[min(listed)]:
            remedy = "Anchor every category, the lowest at 0, or none."
            raise LineError("with a scale whose thresholds are only partly anchored", remedy)
    return scale


def _parse_model(line: SpecLine, positions: int, named: dict[str, ScaleDefinition]) -> ModelLine:
    given = [field.upper() for field in split_fields(line.text)]
    while len(given) > positions + 1 and not given[-1]:
        given.pop()
    if not positions < len(given) <= positions + 2:
        remedy = f"Give {positions} facet terms, as Facets= says, and then the scale."
        raise LineError("with a model of the wrong length", remedy)
    if any(parse_number(weight) != 1 for weight in given[positions + 1 :]):
        raise LineError("with an unsupported model weight")
    matches, ignored, scale_positions, bias = {}, set(), [], []
    for position, term in enumerate(text.replace(" ", "") for text in given[:positions]):
        match = _TERM.fullmatch(term)
        if term in ("", "X", "0"):
            ignored.add(position)
        elif not match or term == "B":
            raise LineError(f"with the unsupported model term {term[:20]!r}")
        if match and match[2]:
            matches[position] = parse_range(match[2])
        if "#" in term:
            scale_positions.append(position)
        if "B" in term:
            bias.append(position)
    code, private_name = given[positions], f"line {line.number}"
    scale = named.get(code)
    if scale is None and code != "M":
        scale = _parse_scale_code(code or "D", private_name)
    if scale and not scale.general:
        scale = replace(scale, name=private_name)
    return ModelLine(
        line=line,
        matches=matches,
        ignored=frozenset(ignored),
        scale_positions=tuple(scale_positions),
        bias=tuple(bias),
        scale=scale,
    )


def read_models(
    statements: list[Statement], settings: SpecSettings, faults: LineFaults
) -> list[ModelLine]:
    """Return the lines of Models= in order, since the first that matches an observation wins."""
    named: dict[str, ScaleDefinition] = {}
    for statement in statements:
        if statement.keyword == "Rating scale":
            with faults.at(statement.line):
                scale = _parse_rating_scale(statement, faults)
                if named.setdefault(scale.name.upper(), scale) is not scale:
                    raise LineError("defining a scale again", "Give each scale its own name.")
    faults.check()  # or a faulty scale would be reported again as an unknown one
    positions, models = len(settings.entered), []
    lines = [line for s in statements if s.keyword == "Models" for line in s.entries]
    for line in lines or [SpecLine("?," * positions + "D", 0)]:
        with faults.at(line):
            models.append(_parse_model(line, positions, named))
    return models
