"""Data lines as observations: each is kept, or dropped for a reason that is counted."""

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
    Settings,
    SpecLine,
    Statement,
    fields,
    span,
    whole,
)

UNLISTED = "\0"  # stands for an element that no Labels= can list
_SEPARATOR = re.compile(" *[,=\t] *| +")
_NOT_COMMA = re.compile("[ =\t]")
_REPLICATION = re.compile("[rR][0-9.]+")

# From the elements so far (by position), the line and the lines of earlier files.
Dvalue = Callable[[dict[int, range], SpecLine, int], str]


@dataclass
class DataLines:
    elements: list[tuple[Any, ...]] = field(default_factory=list)  # by data position
    scores: list[int] = field(default_factory=list)
    models: list[int] = field(default_factory=list)
    lines: list[SpecLine] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)
    dropped_at: dict[str, list[Place]] = field(default_factory=dict)
    listed_in_dropped: set[tuple[int, int]] = field(default_factory=set)  # (position, element)

    def drop(self, reason: str, line: SpecLine, count: int = 1) -> None:
        self.dropped[reason] = self.dropped.get(reason, 0) + count
        places = self.dropped_at.setdefault(reason, [])
        if len(places) < PLACES_SHOWN and line.place not in places:
            places.append(line.place)


def _dvalue(given: list[str], facets: list[Facet | None]) -> Dvalue:
    first, kind = given[0], given[0].lower()
    if len(given) == 1 and kind in ("$line", "$cumulative"):

        def line_number(_: dict[int, range], line: SpecLine, before: int) -> str:
            if line.file is None:
                raise LineError("of inline data under Dvalues= $Line", "Use a separate data file.")
            return str(line.number + before * (kind == "$cumulative"))

        return line_number
    if len(given) == 1:
        span(first)
        return lambda *_: first
    source = whole(first) - 1
    if not 0 <= source < len(facets) or not (facet := facets[source]) or len(given) > 3:
        raise LineError("with an unsupported form of Dvalues=")
    by_group = given[1].lower() == "$group"
    start, width = (0, 0) if by_group else (whole(given[1]) - 1, whole([*given, "1"][2]))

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
    """How to fill each position that the data lines leave out."""
    found = {}
    for line in (line for s in statements if s.keyword == "Dvalues" for line in s.entries):
        with faults.at(line):
            position, *given = [text for text in fields(line.text) if text] or [""]
            if not given or not 1 <= whole(position) <= len(facets) or int(position) - 1 in found:
                raise LineError("with a faulty Dvalues=", "Give a position once, then its value.")
            found[int(position) - 1] = _dvalue(given, facets)
    return found


class DataReader:
    def __init__(
        self,
        settings: Settings,
        facets: list[Facet | None],
        models: list[ModelLine],
        dvalues: dict[int, Dvalue],
    ) -> None:
        self.settings, self.facets, self.models, self.dvalues = settings, facets, models, dvalues
        self.found, self.lines_before = DataLines(), 0
        self.positions = range(len(facets))
        self.in_data = [position for position in self.positions if position not in dvalues]
        self.selective = sorted({position for model in models for position in model.matches})
        self.missing = {self._code(text) for text in settings.missing}
        # Tokens repeat endlessly, so each is worked out once.
        self.elements, self.listed = cache(self._elements), cache(self._listed)
        self.model, self.score = cache(self._model), cache(self._score)

    @staticmethod
    def _code(text: str) -> float | str:
        return float(text) if NUMBER.fullmatch(text) else text

    def _elements(self, position: int, text: str) -> range:
        facet, order = self.facets[position], self.settings.elements_by
        if facet is None or all(position in model.ignored for model in self.models):
            return span(text) if SPAN.fullmatch(text) else range(1)
        if position in self.dvalues:
            order = "LN" if "L" in order else "NL"
        if "L" in order and not (order[0] == "N" and SPAN.fullmatch(text)):
            if (own := facet.by_label.get(text.lower(), -1)) is None:
                raise LineError("with a label that several elements have", "Use their numbers.")
            if text and (own >= 0 or order == "L" or not SPAN.fullmatch(text)):
                return range(own, own + 1)  # -1 is never listed
        return span(text)

    def _listed(self, position: int, own: int) -> int | None:
        """The element after merging, or None if Labels= does not list it."""
        facet = self.facets[position]
        if facet is None or own == 0:
            return own
        element = facet.element(own)
        if element and element.target not in (None, own):
            own, element = element.target, facet.element(element.target)
            if not element or element.target not in (None, own):
                raise LineError("with an element merged into an unlisted or merged one", "Fix it.")
        return own if element else None

    def _model(self, chosen: tuple[Any, ...]) -> int | None:
        at = dict(zip(self.selective, chosen, strict=True))
        for index, model in enumerate(self.models):
            if all(at[position] in numbers for position, numbers in model.matches.items()):
                return index
        return None

    def _score(self, model: int | None, text: str) -> int | str:
        if model is None:
            return "no model matches it"
        if (scale := self.models[model].scale) is None:
            return "its model is M (missing)"
        if self._code(text.lower()) in self.missing:
            return "Missing= lists the score"
        return scale.score(text.lower())

    def _observe(self, given: list[int], text: str, line: SpecLine) -> None:
        elements = merged = tuple(map(self.listed, self.positions, given))
        if None in merged:
            elements = tuple(given[at] if own is None else own for at, own in enumerate(merged))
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
            self.found.drop(str(score), line)
            self.found.listed_in_dropped.update((at, own) for at, own in enumerate(merged) if own)
        else:
            self.found.elements.append(elements)
            self.found.scores.append(score)
            self.found.models.append(model)
            self.found.lines.append(line)

    def _read_line(self, line: SpecLine) -> None:
        text = line.text.strip() if "," in line.text else line.text
        if self.settings.elements_by == "N" and '"' not in text:
            given = _SEPARATOR.split(text) if _NOT_COMMA.search(text) else text.split(",")
        else:
            given = ["", *fields(text)] if text.startswith("\t") else fields(text)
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
        wide = [position for position, numbers in known.items() if len(numbers) > 1]
        position, scores = wide[0] if wide else 0, given[len(self.in_data) :]
        numbers = known[position]
        if len(wide) > 1 or any(scores[len(numbers) :]):
            remedy = "Give one score, or one for each element of one range such as 1-6."
            raise LineError("whose scores do not match its elements", remedy)
        elements = [known[at][0] for at in range(len(known))]
        scores = scores or [""]
        for own, score in zip(numbers, scores, strict=False):
            elements[position] = own
            self._observe(elements, score, line)
        if len(scores) < len(numbers):
            self.found.drop(MISSING, line, len(numbers) - len(scores))

    def read(self, lines: Iterable[SpecLine], faults: LineFaults) -> None:
        """Add one file's observations to `found`."""
        line = SpecLine("", 0)
        for line in lines:
            try:
                self._read_line(line)
            except LineError as error:
                faults.note(line, error)
        self.lines_before += line.number
