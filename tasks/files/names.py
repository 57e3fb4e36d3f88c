"""Matching names as people type them, and counting the faults of one input."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

import polars as pl

from ...schemas.errors import PLACES_SHOWN, Place, Problem, counted, listed

# With the invisible marks that pasting and joining files leave behind, and DOS's end-of-file.
SPACES = " \t\r\n\x0b\x0c\xa0\u2007\u2009\u202f\u3000\u200b\ufeff\x1a"


def stripped(text: pl.Expr) -> pl.Expr:
    text = text.str.strip_chars(SPACES)
    return pl.when(text != "").then(text)


def unnamed(column: pl.Series) -> pl.Series:
    """A Series' methods look it up by its name, and take a name such as ^a$ for a pattern."""
    return column.alias("")


def folded(name: str) -> str:
    """A name without what people vary: case, spaces for underscores, and 1.0 for 1."""
    name = unicodedata.normalize("NFKC", name).strip(SPACES).casefold()
    return re.sub(r"[\s_]+", "_", re.sub(r"^(\d+)[.,]0$", r"\1", name))


class Spellings:
    """Finds the known name that a piece of text stands for."""

    def __init__(self, known: Iterable[str]) -> None:
        self._exact = dict.fromkeys(known)
        folds = {name: folded(name) for name in self._exact}
        shared = Counter(folds.values())
        self._by_fold = {fold: name for name, fold in folds.items() if shared[fold] == 1}

    def find(self, text: str) -> str | None:
        return text if text in self._exact else self._by_fold.get(folded(text))

    def respell(self, texts: pl.Series) -> pl.Series:
        """Known names in their own spelling, and the rest as they were."""
        found = {text: self.find(text) or text for text in texts.drop_nulls().unique()}
        return texts.replace(found) if found else texts


def one_spelling(cells: pl.Series) -> pl.Series:
    """Each name as it is first spelt."""
    texts = cells.drop_nulls().unique(maintain_order=True).reverse()
    return Spellings({folded(text): text for text in texts}.values()).respell(cells)


def nearest_hint(name: str, candidates: Iterable[str]) -> str:
    by_fold = {folded(candidate): candidate for candidate in candidates}
    close = difflib.get_close_matches(folded(name), by_fold, n=1, cutoff=0.5)
    return f" (the nearest is {by_fold[close[0]]!r})" if close else ""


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
