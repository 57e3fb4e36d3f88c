"""Reading the data lines as observations. Each is kept, or dropped for a reason that is counted.

A "position" is a facet's place on a data line, from 0. An element is known by its number.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from ...schemas.errors import PLACES_SHOWN, Place
from .models import MISSING, Facet, ModelLine
from .statements import (
    NUMBER,
    SPAN,
    LineError,
    LineFaults,
    SpecLine,
    SpecSettings,
    Statement,
    parse_range,
    parse_whole,
    split_fields,
)

UNLISTED = "\0"  # stands for an element that no Labels= can list
_SEPARATOR = re.compile(" *[,=\t] *| +")
_NOT_COMMA = re.compile("[ =\t]")
_REPLICATION = re.compile("[rR][0-9.]+")

Dvalue = Callable[[dict[int, range], SpecLine, int], str]
"""Gives an element that the data leave out, as Dvalues= says.

It takes the line's other elements by position, the line, and the number of lines in earlier files.
"""


@dataclass
class KeptObservations:
    """The kept observations, as four parallel lists, and a tally of the dropped ones."""

    elements: list[tuple[Any, ...]] = field(default_factory=list)  # by data position
    scores: list[int] = field(default_factory=list)
    models: list[int] = field(default_factory=list)  # indexes of the models that matched
    lines: list[SpecLine] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)
    dropped_at: dict[str, list[Place]] = field(default_factory=dict)
    listed_in_dropped: set[tuple[int, int]] = field(default_factory=set)  # (position, element)

    def drop(self, reason: str, line: SpecLine, count: int = 1) -> None:
        """Count `count` observations on `line` as dropped for `reason`."""
        self.dropped[reason] = self.dropped.get(reason, 0) + count
        places = self.dropped_at.setdefault(reason, [])
        if len(places) < PLACES_SHOWN and line.place not in places:
            places.append(line.place)


def _parse_dvalue(given: list[str], facets: list[Facet | None]) -> Dvalue:
    """Parse one entry of Dvalues=: a line number, a constant, or part of another element."""
    first, kind = given[0], given[0].lower()
    if len(given) == 1 and kind in ("$line", "$cumulative"):

        def line_number(_: dict[int, range], line: SpecLine, lines_before: int) -> str:
            if line.file is None:
                raise LineError("of inline data under Dvalues= $Line", "Use a separate data file.")
            return str(line.number + lines_before * (kind == "$cumulative"))

        return line_number
    if len(given) == 1:
        parse_range(first)
        return lambda *_: first
    source = parse_whole(first) - 1
    if not 0 <= source < len(facets) or not (facet := facets[source]) or len(given) > 3:
        raise LineError("with an unsupported form of Dvalues=")
    by_group = given[1].lower() == "$group"
    start = 0 if by_group else parse_whole(given[1]) - 1
    width = 0 if by_group else parse_whole([*given, "1"][2])

    def from_element(known: dict[int, range], *_: object) -> str:
        if len(known.get(source, ())) != 1:
            raise LineError("where Dvalues= refers to a range, or to a facet that comes later")
        if (element := facet.element(known[source][0])) is None:
            return UNLISTED
        label = element.label or ""
        return str(element.group or 0) if by_group else label[start:][:width].strip()

    return from_element


def read_dvalues(
    statements: list[Statement], facets: list[Facet | None], faults: LineFaults
) -> dict[int, Dvalue]:
    """Return the rule that fills each position which the data lines leave out."""
    dvalues = {}
    for line in (line for s in statements if s.keyword == "Dvalues" for line in s.entries):
        with faults.at(line):
            first, *given = [text for text in split_fields(line.text) if text] or [""]
            position = parse_whole(first) - 1 if given else -1
            if not 0 <= position < len(facets) or position in dvalues:
                raise LineError("with a faulty Dvalues=", "Give a position once, then its value.")
            dvalues[position] = _parse_dvalue(given, facets)
    return dvalues


class DataReader:
    """Turns data lines into `observations`. `facets` has the facet at each position, or None."""

    def __init__(
        self,
        settings: SpecSettings,
        facets: list[Facet | None],
        models: list[ModelLine],
        dvalues: dict[int, Dvalue],
    ) -> None:
        self.settings, self.facets, self.models, self.dvalues = settings, facets, models, dvalues
        self.observations, self.lines_before = KeptObservations(), 0
        self.positions = range(len(facets))
        self.in_data = [position for position in self.positions if position not in dvalues]
        # The positions whose elements decide which model applies.
        self.selective = sorted({position for model in models for position in model.matches})
        self.missing = {self._parse_code(text) for text in settings.missing}
        # The same fields recur on many lines, so each is worked out once.
        self.elements, self.listed = cache(self._parse_elements), cache(self._find_listed)
        self.model, self.score = cache(self._match_model), cache(self._parse_score)

    @staticmethod
    def _parse_code(text: str) -> float | str:
        return float(text) if NUMBER.fullmatch(text) else text

    def _parse_elements(self, position: int, text: str) -> range:
        """The element numbers that a field names, by number, range or label."""
        facet, order = self.facets[position], self.settings.elements_by
        if facet is None or all(position in model.ignored for model in self.models):
            return parse_range(text) if SPAN.fullmatch(text) else range(1)
        if position in self.dvalues:
            order = "LN" if "L" in order else "NL"
        if "L" in order and not (order[0] == "N" and SPAN.fullmatch(text)):
            if (number := facet.by_label.get(text.lower(), -1)) is None:
                raise LineError("with a label that several elements have", "Use their numbers.")
            if text and (number >= 0 or order == "L" or not SPAN.fullmatch(text)):
                return range(number, number + 1)  # -1 is never listed
        return parse_range(text)

    def _find_listed(self, position: int, number: int) -> int | None:
        """The element's number after any merge, or None if Labels= does not list it."""
        facet = self.facets[position]
        if facet is None or number == 0:
            return number
        element = facet.element(number)
        if element and element.target not in (None, number):
            number, element = element.target, facet.element(element.target)
            if not element or element.target not in (None, number):
                raise LineError("with an element merged into an unlisted or merged one", "Fix it.")
        return number if element else None

    def _match_model(self, chosen: tuple[Any, ...]) -> int | None:
        """The index of the first model that matches the elements at the `selective` positions."""
        by_position = dict(zip(self.selective, chosen, strict=True))
        for index, model in enumerate(self.models):
            if all(by_position[position] in numbers for position, numbers in model.matches.items()):
                return index
        return None

    def _parse_score(self, model: int | None, text: str) -> int | str:
        """The score's category under this model, or the reason for dropping it."""
        if model is None:
            return "no model matches it"
        if (scale := self.models[model].scale) is None:
            return "its model is M (missing)"
        if self._parse_code(text.lower()) in self.missing:
            return "Missing= lists the score"
        return scale.score(text.lower())

    def _observe(self, given: list[int], text: str, line: SpecLine) -> None:
        """Keep or drop one observation, with element numbers `given` and the score `text`."""
        elements = merged = tuple(map(self.listed, self.positions, given))
        if None in merged:
            elements = tuple(given[i] if n is None else n for i, n in enumerate(merged))
        model = self.model(tuple(map(elements.__getitem__, self.selective)))
        score = self.score(model, text)
        if model is not None and isinstance(score, int) and not all(merged):
            for position, facet in enumerate(self.facets):
                if facet and position not in self.models[model].ignored:
                    if merged[position] is None:
                        score = f"Labels= does not list its element of {facet.name}"
                        break
                    if merged[position] == 0:
                        raise LineError("with the unsupported element 0 (facet does not apply)")
        if model is None or isinstance(score, str):
            self.observations.drop(str(score), line)
            self.observations.listed_in_dropped.update((i, n) for i, n in enumerate(merged) if n)
        else:
            self.observations.elements.append(elements)
            self.observations.scores.append(score)
            self.observations.models.append(model)
            self.observations.lines.append(line)

    def _read_line(self, line: SpecLine) -> None:
        text = line.text.strip() if "," in line.text else line.text
        if self.settings.elements_by == "N" and '"' not in text:
            given = _SEPARATOR.split(text) if _NOT_COMMA.search(text) else text.split(",")
        else:
            given = ["", *split_fields(text)] if text.startswith("\t") else split_fields(text)
        if not any(given) or given[0] == "*":
            return
        replicated = self.settings.elements_by == "N" and _REPLICATION.fullmatch(given[0])
        if replicated and given.pop(0)[1:] != "1":
            raise LineError("with an unsupported replication or weight (prefix R)")
        if len(given) < len(self.in_data):
            remedy = "Give an element of each facet, then the scores."
            raise LineError("with too few fields", remedy)
        known = dict(zip(self.in_data, map(self.elements, self.in_data, given), strict=True))
        for position, fill in self.dvalues.items():
            known[position] = self.elements(position, fill(known, line, self.lines_before))
        ranged = [position for position, numbers in known.items() if len(numbers) > 1]
        position, scores = ranged[0] if ranged else 0, given[len(self.in_data) :]
        numbers = known[position]
        if len(ranged) > 1 or any(scores[len(numbers) :]):
            remedy = "Give one score, or one for each element of one range such as 1-6."
            raise LineError("whose scores do not match its elements", remedy)
        elements = [known[i][0] for i in range(len(known))]
        scores = scores or [""]
        for number, score in zip(numbers, scores, strict=False):
            elements[position] = number
            self._observe(elements, score, line)
        if len(scores) < len(numbers):
            self.observations.drop(MISSING, line, len(numbers) - len(scores))

    def read(self, lines: Iterable[SpecLine], faults: LineFaults) -> None:
        """Add one file's lines to `observations`, and record the faulty ones in `faults`."""
        line = SpecLine("", 0)
        for line in lines:
            try:
                self._read_line(line)
            except LineError as error:
                faults.note(line, error)
        self.lines_before += line.number
