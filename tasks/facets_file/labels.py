"""Labels=: the facets' names, and their elements with anchor values and groups."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from ...psychometrics.arrays import Ints
from .settings import Settings
from .statements import Statement
from .syntax import Line, LineError, LineFaults, fields, number, span, whole

ESCAPED = "(labels are percent-encoded)"  # ends the title of a file that we wrote


class Element(NamedTuple):
    label: str | None = None
    value: float | None = None
    group: int | None = None
    target: int | None = None  # the element that this one is merged into


@dataclass
class Facet:
    name: str
    anchoring: str  # A, D, G, X or blank
    line: Line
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
