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
    Settings,
    SpecLine,
    Statement,
    fields,
    number,
    span,
    whole,
)

ESCAPED = "(labels are percent-encoded)"  # ends the title of a file that we wrote

MISSING = "the score is blank, negative or not a number"
TOO_HIGH = "the score is above the highest category of its scale"
RECODED = "Rating scale= recodes the score as missing"
_TERM = re.compile(r"([?$]?)([0-9][0-9_-]*)?(#?)(B?)(#?)")


class Element(NamedTuple):
    label: str | None = None
    value: float | None = None
    group: int | None = None
    target: int | None = None  # the element that this one is merged into


@dataclass
class Facet:
    name: str
    anchoring: str  # A, D, G, X or blank
    line: SpecLine
    entries: list[tuple[range, Element]] = field(default_factory=list)

    @cached_property
    def _ends(self) -> tuple[Ints, Ints, Ints]:
        wide = [(n.start, n.stop, i) for i, (n, _) in enumerate(self.entries) if len(n) > 1]
        start, stop, index = np.array(wide, dtype=np.int64).reshape(-1, 3).T
        return start, stop, index

    @cached_property
    def singles(self) -> dict[int, list[int]]:
        """The entries of each element that is listed on a line of its own."""
        found: dict[int, list[int]] = {}
        for index, (numbers, _) in enumerate(self.entries):
            if len(numbers) == 1:
                found.setdefault(numbers[0], []).append(index)
        return found

    @cached_property
    def by_label(self) -> dict[str, int | None]:
        """Element numbers by lower-case label; None where a label is not unique."""
        found: dict[str, int | None] = {}
        for own in self.singles:
            if (element := self.element(own)) and element.label:
                found[element.label.lower()] = None if element.label.lower() in found else own
        return found

    def element(self, own: int) -> Element | None:
        """None if unlisted. Where entries overlap, later ones fill in or override."""
        start, stop, index = self._ends
        wide = index[(start <= own) & (own < stop)].tolist() if len(index) else []
        entries = [self.entries[i][1] for i in sorted(wide + self.singles.get(own, []))]
        if len(entries) < 2:
            return entries[0] if entries else None
        columns = zip(*reversed(entries), strict=True)
        return Element._make(next((v for v in c if v is not None), None) for c in columns)

    def named(self, observed: set[int]) -> dict[int, tuple[str, Element]]:
        """A distinct name for each element that is observed or listed singly.

        Labels serve where they are distinct. Otherwise each is prefixed with its number.
        """
        found = {
            own: self.element(own) or Element() for own in sorted(observed | set(self.singles))
        }
        found = {own: element for own, element in found.items() if element.target in (None, own)}
        names = {own: element.label or str(own) for own, element in found.items()}
        shared = any(len(numbers) > 1 and element.label for numbers, element in self.entries)
        if shared or max(Counter(names.values()).values(), default=0) > 1:
            names = {own: f"{own} {e.label}" if e.label else str(own) for own, e in found.items()}
        return {own: (names[own], element) for own, element in found.items()}


def _element(facet: Facet, given: list[str]) -> Element:
    label, value, group, weight, target = given[:5]
    if any(given[5:]):
        raise LineError("with too many fields", "A label that holds a comma needs double quotes.")
    if weight and number(weight) != 1:
        raise LineError("with an unsupported element weight")
    element = Element(
        label or None,
        number(value) if value else None,
        whole(group) if group else None,
        whole(target) if target else None,
    )
    if facet.anchoring in ("G", "X") and bool(element.group) != (element.value is not None):
        raise LineError("with half a group anchor", "Give both a value and a group, or neither.")
    return element


def read_labels(
    statements: list[Statement], settings: Settings, faults: LineFaults
) -> dict[int, Facet]:
    facets: dict[int, Facet] = {}
    decoded = unquote if settings.title.endswith(ESCAPED) else str
    for statement in statements:
        facet = None
        flag = statement.value.lower() in ("build", "nobuild")
        for line in statement.more if flag else statement.entries:
            with faults.at(line):
                given = fields(line.text, 6)
                given[1] = decoded(given[1])
                if line.text == "*":
                    facet = None
                elif facet is not None:
                    facet.entries.append((span(given[0]), _element(facet, given[1:])))
                else:
                    anchoring = given[2].upper().replace("N", "")  # N only shapes the printout
                    facet = Facet(given[1] or f"Facet {given[0]}", anchoring, line)
                    if anchoring not in ("", "A", "D", "G", "X"):
                        raise LineError("with an unsupported anchoring code")
                    if facets.setdefault(whole(given[0]), facet) is not facet:
                        raise LineError("labelling a facet again", "List each facet once.")
    return facets


@dataclass(frozen=True)
class RatingScale:
    """Models whose scales have the same `name` share their thresholds."""

    name: str
    highest: int = 1
    keep: bool = False  # unused middle categories keep their place
    binary: bool = False
    split: int | None = None  # Dn: this score and above count as 1
    general: bool = False
    thresholds: dict[int, float] = field(default_factory=dict)
    recodes: list[tuple[range | str, int]] = field(default_factory=list)

    def score(self, text: str) -> int | str:
        """The category of an observation, or why it has none."""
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
    line: SpecLine
    matches: dict[int, range]  # data position -> its elements, where not all match
    ignored: frozenset[int]  # positions that take no part
    own_scale: tuple[int, ...]  # positions marked #
    bias: tuple[int, ...]  # positions marked B
    scale: RatingScale | None  # None discards the observation


def _coded_scale(code: str, name: str) -> RatingScale:
    if match := re.fullmatch("D([0-9]{0,3})", code):
        return RatingScale(
            "D", binary=True, general=True, split=int(match[1]) if match[1] else None
        )
    if match := re.fullmatch("R([0-9]{0,3})(K?)", code):
        return RatingScale(name, int(match[1] or 9), keep=bool(match[2]))
    if re.fullmatch("(B[0-9]*|P[0-9]*)K?", code):
        raise LineError(f"with the unsupported {'binomial' if code[0] == 'B' else 'Poisson'} scale")
    raise LineError("with an unknown scale", "Give a code such as R5, or a Rating scale= name.")


def _named_scale(statement: Statement, faults: LineFaults) -> RatingScale:
    name, code, *more = fields(statement.value, 2)
    flags = {flag[0].upper() for flag in more if flag}
    if not name or flags - set("GSOK"):
        raise LineError("with an unsupported option of Rating scale=")
    scale = _coded_scale(code.upper() or "R", name)
    scale = replace(scale, name=name, general="G" in flags, keep=scale.keep or "K" in flags)
    listed = set()
    for line in statement.more:
        with faults.at(line):
            given, _, value, anchor, *codes = fields(line.text, 5)
            category = -1 if given == "-1" else whole(given)
            if category > min(scale.highest, MOST_CATEGORIES - 1):
                raise LineError("with a category above its scale", "Raise the scale's code.")
            if anchor.upper() not in ("", "A"):
                raise LineError("with an unsupported threshold code")
            if anchor and category >= 0:
                scale.thresholds[category] = number(value or "0")
            listed.add(category)
            for code in filter(None, map(str.strip, "+".join(codes).lower().split("+"))):
                scale.recodes.append((span(code) if SPAN.fullmatch(code) else code, category))
    if scale.thresholds:
        listed.discard(-1)
        scale.thresholds.setdefault(min(listed), 0.0)
        gapped = scale.keep and max(listed) - min(listed) >= len(listed)
        if gapped or len(scale.thresholds) < max(len(listed), 2) or scale.thresholds[min(listed)]:
            remedy = "Anchor every category, the lowest at 0, or none."
            raise LineError("with a scale whose thresholds are only partly anchored", remedy)
    return scale


def _model(line: SpecLine, positions: int, named: dict[str, RatingScale]) -> ModelLine:
    given = [field.upper() for field in fields(line.text)]
    while len(given) > positions + 1 and not given[-1]:
        given.pop()
    if not positions < len(given) <= positions + 2:
        remedy = f"Give {positions} facet terms, as Facets= says, and then the scale."
        raise LineError("with a model of the wrong length", remedy)
    if any(number(weight) != 1 for weight in given[positions + 1 :]):
        raise LineError("with an unsupported model weight")
    matches, ignored, own_scale, bias = {}, set(), [], []
    for position, term in enumerate(text.replace(" ", "") for text in given[:positions]):
        match = _TERM.fullmatch(term)
        if term in ("", "X", "0"):
            ignored.add(position)
        elif not match or term == "B":
            raise LineError(f"with the unsupported model term {term[:20]!r}")
        if match and match[2]:
            matches[position] = span(match[2])
        if "#" in term:
            own_scale.append(position)
        if "B" in term:
            bias.append(position)
    code, own = given[positions], f"line {line.number}"
    scale = named.get(code) or (None if code == "M" else _coded_scale(code or "D", own))
    if scale and not scale.general:
        scale = replace(scale, name=own)
    return ModelLine(line, matches, frozenset(ignored), tuple(own_scale), tuple(bias), scale)


def read_models(
    statements: list[Statement], settings: Settings, faults: LineFaults
) -> list[ModelLine]:
    """In order, since the first model that matches an observation wins."""
    named: dict[str, RatingScale] = {}
    for statement in statements:
        if statement.keyword == "Rating scale":
            with faults.at(statement.line):
                scale = _named_scale(statement, faults)
                if named.setdefault(scale.name.upper(), scale) is not scale:
                    raise LineError("defining a scale again", "Give each scale its own name.")
    faults.check()  # or a faulty scale would be reported again as an unknown one
    positions, models = len(settings.entered), []
    lines = [line for s in statements if s.keyword == "Models" for line in s.entries]
    for line in lines or [SpecLine("?," * positions + "D", 0)]:
        with faults.at(line):
            models.append(_model(line, positions, named))
    return models
