"""What one examinee's page says and draws, from their row of the listing."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from ...schemas.study.wording import Wording
from ...schemas.tables.shared import NORM_COLUMNS
from ..formats import number, words
from .listing import MUCH_WIDER, WIDER, Ruler, prefixed

Row = Mapping[str, Any]
LIKELY = 50  # percent; a page names no pattern that is less likely than not
REASONS = ("not_attempted", "not_administered", "incomplete")


@dataclass(frozen=True)
class Page:
    """Places along a scale or a bar are shares of its length."""

    row: Row
    ruler: Ruler
    wording: Wording

    @cached_property
    def name(self) -> str:
        return _breakable((self.row.get("name") or "").strip() or self.row["person_id"])

    def say(self, key: str, **fields: object) -> str:
        # The isolates keep a right-to-left name from reordering the words around it.
        name = self.name if self.name.isascii() else f"\u2068{self.name}\u2069"
        return getattr(self.wording, key).format(name=name, **fields)

    def content(self) -> dict[str, Any]:
        row, is_scored = self.row, self.row["score"] is not None
        who = [(self.say("id"), row["person_id"])] if (row.get("name") or "").strip() else []
        who += [(words(key), value) for key, value in prefixed(row, "who:").items() if value]
        areas = {name: area for name, area in prefixed(row, "area:").items() if area}
        if all(area["score"] is None for area in areas.values()):
            areas = {}
        ends = self._ends([row, *areas.values()])
        reason = row["status"] if row["status"] in REASONS else "not_scored"
        parts = self._parts()
        labels = ["subtitle", "introduction", "closing", "key", "meaning_heading"]
        if areas:
            labels += ["profile_heading", "profile_key"]
        if parts:
            labels += ["parts_heading", "parts_key", "observed", "expected"]
        return {key: self.say(key) for key in labels} | {
            "name": self.name,
            "who": "   \N{MIDDLE DOT}   ".join(
                f"{label}: {_breakable(value, 40)}" for label, value in who
            ),
            "facts": self._facts() if is_scored else [("", self.say("no_score"))],
            "ruler": self._ruler(ends),
            "band": self._band(row, ends),
            "sentences": self._sentences() if is_scored else [self.say(reason)],
            "areas": [self._area(name, area, ends) for name, area in areas.items()],
            "parts": parts,
        }

    def _number(self, value: float) -> str:
        return number(value, self.ruler.decimals).replace(",", "")

    def _range(self, result: Row) -> str:
        ends = {end: self._number(result[end]) for end in ("lower", "upper")}
        is_open = (math.isinf(result["lower"]), math.isinf(result["upper"]))
        key = {(True, True): "anywhere", (True, False): "at_most", (False, True): "at_least"}
        return self.say(key.get(is_open, "between"), **ends)

    def _facts(self) -> list[tuple[str, str]]:
        row = self.row
        facts = {"score": self._number(row["score"]), "band": self._range(row)}
        facts["level"] = row.get("level") or ""
        if row.get("max_raw_score") is not None:
            points = {"points": row["raw_score"], "maximum": row["max_raw_score"]}
            facts["raw_score"] = self.say("out_of", **points)
        facts |= {key: f"{row[key]:g}" for key in NORM_COLUMNS if row.get(key) is not None}
        return [(self.say(key), value) for key, value in facts.items() if value and self.say(key)]

    def _sentences(self) -> list[str]:
        row, cuts = self.row, self.ruler.cuts
        coverage = f"{100 * self.ruler.coverage:g}"
        crossed = [level for level, cut in cuts.items() if row["lower"] < cut <= row["upper"]]
        levels = []
        for level in crossed:
            levels.append(self.say("crosses_cut", level=level, cut=self._number(cuts[level])))
            if (chance := row.get(f"chance:{level}")) is not None:
                levels.append(self.say("chance", level=level, chance=min(max(chance, 1), 99)))
        if cuts and not crossed:
            levels.append(self.say("within_level", level=row["level"]))
        meaning = self.say("meaning", range=self._range(row), percent=coverage)
        return list(filter(None, [meaning, " ".join(filter(None, levels)), self._width()]))

    def _width(self) -> str:
        row, widening = self.row, self.row.get("widening") or 1
        if row.get("extreme"):
            return self.say("highest" if row["extreme"] > 0 else "lowest")
        if (row.get("pattern_chance") or 0) >= LIKELY:
            part = row["pattern_part"] or self.say("whole_test")
            return self.say(f"pattern_{row['pattern']}", part=part, chance=row["pattern_chance"])
        if widening < WIDER:
            return ""
        if row.get("best") is None:
            return self.say("wider")
        key = "much_wider_by_parts" if widening >= MUCH_WIDER else "wider_by_parts"
        return self.say(key, best=row["best"], worst=row["worst"])

    def _ends(self, results: list[Row]) -> tuple[float, float]:
        """The ruler's, stretched for a result beyond them."""
        values = [result[key] for result in results for key in ("score", "lower", "upper")]
        finite = [value for value in values if value is not None and math.isfinite(value)]
        return min([self.ruler.lowest, *finite]), max([self.ruler.highest, *finite])

    def _ruler(self, ends: tuple[float, float]) -> dict[str, Any]:
        ruler = self.ruler
        marks = [ends[0], *ruler.cuts.values(), ends[1]]
        spans = pairwise(_place(mark, ends) for mark in marks)
        names = [ruler.first_level or "", *ruler.cuts]
        if not ruler.cuts:
            marks = [ends[0] + quarter * (ends[1] - ends[0]) / 4 for quarter in range(5)]
        return {
            "levels": [(name, *span) for name, span in zip(names, spans, strict=True)],
            "ticks": [(self._number(mark), _place(mark, ends)) for mark in marks],
        }

    def _band(self, result: Row, ends: tuple[float, float]) -> list[float] | None:
        if result["score"] is None:
            return None
        return [_place(result[key], ends) for key in ("lower", "score", "upper")]

    def _area(self, name: str, area: Row, ends: tuple[float, float]) -> dict[str, Any]:
        band = self._band(area, ends)
        result = f"{self._number(area['score'])} ({self._range(area)})" if band else None
        return {
            "name": _breakable(name, 18),
            "band": band,
            "result": result or self.say("no_score"),
            "standing": self.say(area["standing"]) if area["standing"] else "",
        }

    def _parts(self) -> list[list[Any]]:
        parts = prefixed(self.row, "part:").items()
        taken = {name: part for name, part in parts if part and part["expected"] is not None}
        values = [part[key] or 0 for part in taken.values() for key in part]
        shown = []
        for name, part in taken.items():
            observed, expected, maximum = part["observed"], part["expected"], part["maximum"]
            earned = f"{observed:g}"
            if maximum:
                earned = self.say("out_of", points=earned, maximum=f"{maximum:g}")
            ends = (min(0, *values), maximum or max(1, *values))
            places = [_place(observed, ends), _place(expected, ends)]
            shown.append([_breakable(name), earned, number(expected, 1), *places])
        return shown


def _breakable(text: str, run: int = 30) -> str:
    """Lets a line break within a word that could otherwise run off the page."""
    return re.sub(rf"([!-~]{{{run}}})(?=[!-~])", "\\1\N{ZERO WIDTH SPACE}", text)


def _place(value: float, ends: tuple[float, float]) -> float:
    return round(min(max((value - ends[0]) / (ends[1] - ends[0]), 0), 1), 4)
