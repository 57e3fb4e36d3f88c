"""Counting faults over the blocks and files of one input."""

from collections.abc import Iterable, Sequence
from itertools import islice

from ...schemas.errors import PLACES_SHOWN, Place, Problem, counted, listed
from .names import nearest_hint


def missing_column(file: str, name: str, others: Sequence[str], remedy: str) -> Problem:
    found = f" Columns not recognised: {listed(repr(o[:40]) for o in others)}." if others else ""
    return Problem(file, f"there is no column {name!r}{nearest_hint(name, others)}", remedy + found)


class Faults:
    """One count, and the first few places, for each kind of fault."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._single: list[Problem] = []
        self._kinds: dict[tuple[str, str, str], tuple[int, tuple[Place, ...]]] = {}

    def add(self, *problems: Problem) -> None:
        self._single += problems

    def count(self, count: int, noun: str, what: str, remedy: str, places: Iterable[Place]) -> None:
        """Record `count` more of a kind, worded as in "3 lines with too few cells"."""
        if count:
            total, shown = self._kinds.get((noun, what, remedy), (0, ()))
            shown += tuple(islice(places, PLACES_SHOWN - len(shown)))
            self._kinds[noun, what, remedy] = (total + count, shown)

    def problems(self) -> list[Problem]:
        """Whole files first, then the rest in the order of their first lines."""
        tallied = [
            Problem(self.name, f"{counted(total, noun)} {what}", remedy, places)
            for (noun, what, remedy), (total, places) in self._kinds.items()
        ]
        tallied.sort(key=lambda found: ([at.line or 0 for at in found.places], found.what))
        return self._single + tallied
