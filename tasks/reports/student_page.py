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
from .listing import MUCH_WIDER, WIDER, Ruler, pick_prefixed

Row = Mapping[str, Any]
LIKELY = 50  # percent; a page names no pattern that is less likely than not
REASONS = ("not_attempted", "not_administered", "incomplete")


@dataclass(frozen=True)
class Page:
    """One examinee's page. A place on a scale or a bar is a share of its length, from 0 to 1."""

    row: Row
    ruler: Ruler
    wording: Wording

    @cached_property
    def name(self) -> str:
        """The examinee's name, or their id if they have none."""
        return _allow_breaks((self.row.get("name") or "").strip() or self.row["person_id"])

    def say(self, key: str, **fields: object) -> str:
        """The wording for `key`, with the examinee's name and `fields` filled in."""
        # Unicode isolates keep a right-to-left name from reordering the words around it.
        name = self.name if self.name.isascii() else f"\u2068{self.name}\u2069"
        return getattr(self.wording, key).format(name=name, **fields)

    def content(self) -> dict[str, Any]:
        """Everything on the page, as the plain values that student.typ reads."""
        row, is_scored = self.row, self.row["score"] is not None
        who = [(self.say("id"), row["person_id"])] if (row.get("name") or "").strip() else []
        who += [(words(key), value) for key, value in pick_prefixed(row, "who:").items() if value]
        areas = {name: area for name, area in pick_prefixed(row, "area:").items() if area}
        if all(area["score"] is None for area in areas.values()):
            areas = {}
        ends = self._find_ends([row, *areas.values()])
        reason = row["status"] if row["status"] in REASONS else "not_scored"
        parts = self._lay_out_parts()
        labels = ["subtitle", "introduction", "closing", "key", "meaning_heading"]
        if areas:
            labels += ["profile_heading", "profile_key"]
        if parts:
            labels += ["parts_heading", "parts_key", "observed", "expected"]
        return {key: self.say(key) for key in labels} | {
            "name": self.name,
            "who": "   \N{MIDDLE DOT}   ".join(
                f"{label}: {_allow_breaks(value, 40)}" for label, value in who
            ),
            "facts": self._list_facts() if is_scored else [("", self.say("no_score"))],
            "ruler": self._lay_out_ruler(ends),
            "band": self._lay_out_band(row, ends),
            "sentences": self._explain_result() if is_scored else [self.say(reason)],
            "areas": [self._lay_out_area(name, area, ends) for name, area in areas.items()],
            "parts": parts,
        }

    def _format_score(self, value: float) -> str:
        return number(value, self.ruler.decimals).replace(",", "")

    def _word_band(self, result: Row) -> str:
        ends = {end: self._format_score(result[end]) for end in ("lower", "upper")}
        is_open = (math.isinf(result["lower"]), math.isinf(result["upper"]))
        key = {(True, True): "anywhere", (True, False): "at_most", (False, True): "at_least"}
        return self.say(key.get(is_open, "between"), **ends)

    def _list_facts(self) -> list[tuple[str, str]]:
        row = self.row
        facts = {"score": self._format_score(row["score"]), "band": self._word_band(row)}
        facts["level"] = row.get("level") or ""
        if row.get("max_raw_score") is not None:
            points = {"points": row["raw_score"], "maximum": row["max_raw_score"]}
            facts["raw_score"] = self.say("out_of", **points)
        facts |= {key: f"{row[key]:g}" for key in NORM_COLUMNS if row.get(key) is not None}
        return [(self.say(key), value) for key, value in facts.items() if value and self.say(key)]

    def _explain_result(self) -> list[str]:
        row, cuts = self.row, self.ruler.cuts
        coverage = f"{100 * self.ruler.coverage:g}"
        crossed = [level for level, cut in cuts.items() if row["lower"] < cut <= row["upper"]]
        levels = []
        for level in crossed:
            levels.append(self.say("crosses_cut", level=level, cut=self._format_score(cuts[level])))
            if (chance := row.get(f"chance:{level}")) is not None:
                levels.append(self.say("chance", level=level, chance=min(max(chance, 1), 99)))
        if cuts and not crossed:
            levels.append(self.say("within_level", level=row["level"]))
        meaning = self.say("meaning", range=self._word_band(row), percent=coverage)
        return list(filter(None, [meaning, " ".join(filter(None, levels)), self._explain_width()]))

    def _explain_width(self) -> str:
        """The sentence on why the band is open or wider than usual; empty if it is neither."""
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

    def _find_ends(self, results: list[Row]) -> tuple[float, float]:
        """The ends of the ruler, stretched to hold any result beyond them."""
        values = [result[key] for result in results for key in ("score", "lower", "upper")]
        finite = [value for value in values if value is not None and math.isfinite(value)]
        return min([self.ruler.lowest, *finite]), max([self.ruler.highest, *finite])

    def _lay_out_ruler(self, ends: tuple[float, float]) -> dict[str, Any]:
        ruler = self.ruler
        marks = [ends[0], *ruler.cuts.values(), ends[1]]
        spans = pairwise(_find_place(mark, ends) for mark in marks)
        names = [ruler.first_level or "", *ruler.cuts]
        if not ruler.cuts:
            marks = [ends[0] + quarter * (ends[1] - ends[0]) / 4 for quarter in range(5)]
        return {
            "levels": [(name, *span) for name, span in zip(names, spans, strict=True)],
            "ticks": [(self._format_score(mark), _find_place(mark, ends)) for mark in marks],
        }

    def _lay_out_band(self, result: Row, ends: tuple[float, float]) -> list[float] | None:
        if result["score"] is None:
            return None
        return [_find_place(result[key], ends) for key in ("lower", "score", "upper")]

    def _lay_out_area(self, name: str, area: Row, ends: tuple[float, float]) -> dict[str, Any]:
        band = self._lay_out_band(area, ends)
        result = f"{self._format_score(area['score'])} ({self._word_band(area)})" if band else None
        return {
            "name": _allow_breaks(name, 18),
            "band": band,
            "result": result or self.say("no_score"),
            "standing": self.say(area["standing"]) if area["standing"] else "",
        }

    def _lay_out_parts(self) -> list[list[Any]]:
        """For each part taken: its name, the points earned and expected, and their two places."""
        parts = pick_prefixed(self.row, "part:").items()
        taken = {name: part for name, part in parts if part and part["expected"] is not None}
        values = [part[key] or 0 for part in taken.values() for key in part]
        shown = []
        for name, part in taken.items():
            observed, expected, maximum = part["observed"], part["expected"], part["maximum"]
            earned = f"{observed:g}"
            if maximum:
                earned = self.say("out_of", points=earned, maximum=f"{maximum:g}")
            ends = (min(0, *values), maximum or max(1, *values))
            places = [_find_place(observed, ends), _find_place(expected, ends)]
            shown.append([_allow_breaks(name), earned, number(expected, 1), *places])
        return shown


def _allow_breaks(text: str, run: int = 30) -> str:
    """Let a line break after every `run` characters of a word that could run off the page."""
    return re.sub(rf"([!-~]{{{run}}})(?=[!-~])", "\\1\N{ZERO WIDTH SPACE}", text)


def _find_place(value: float, ends: tuple[float, float]) -> float:
    return round(min(max((value - ends[0]) / (ends[1] - ends[0]), 0), 1), 4)
