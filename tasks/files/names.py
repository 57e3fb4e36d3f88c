"""Matching names as people type them, and counting the faults of one input."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

import polars as pl

from ...schemas.errors import PLACES_SHOWN, Place, Problem, counted, listed

# White space, the invisible marks that pasting and joining files leave, and DOS's end-of-file.
SPACES = " \t\r\n\x0b\x0c\xa0\u2007\u2009\u202f\u3000\u200b\ufeff\x1a"


def strip_cells(text: pl.Expr) -> pl.Expr:
    """Strip `SPACES` from the ends of each text, and make empty text null."""
    text = text.str.strip_chars(SPACES)
    return pl.when(text != "").then(text)


def drop_name(column: pl.Series) -> pl.Series:
    """Return `column` without its name, since Polars takes a name such as ^a$ for a pattern."""
    return column.alias("")


def fold_name(name: str) -> str:
    """Reduce a name for matching: lower case, underscores for spaces, and 1 for 1.0."""
    name = unicodedata.normalize("NFKC", name).strip(SPACES).casefold()
    return re.sub(r"[\s_]+", "_", re.sub(r"^(\d+)[.,]0$", r"\1", name))


class Spellings:
    """Finds the known name that a piece of text stands for."""

    def __init__(self, known: Iterable[str]) -> None:
        self._exact = dict.fromkeys(known)
        folds = {name: fold_name(name) for name in self._exact}
        shared = Counter(folds.values())
        self._by_fold = {fold: name for name, fold in folds.items() if shared[fold] == 1}

    def find(self, text: str) -> str | None:
        """The known name that `text` matches exactly, or alone once folded; otherwise None."""
        return text if text in self._exact else self._by_fold.get(fold_name(text))

    def respell(self, texts: pl.Series) -> pl.Series:
        """Replace each text that stands for a known name with that name, and leave the rest."""
        spellings = {text: self.find(text) or text for text in texts.drop_nulls().unique()}
        return texts.replace(spellings) if spellings else texts


def unify_spellings(cells: pl.Series) -> pl.Series:
    """Respell the variants of each name, such as "a" and "A", as the first of them."""
    texts = cells.drop_nulls().unique(maintain_order=True).reverse()
    return Spellings({fold_name(text): text for text in texts}.values()).respell(cells)


def nearest_hint(name: str, candidates: Iterable[str]) -> str:
    """Text such as " (the nearest is 'x')" for a message, or "" if no candidate is close."""
    by_fold = {fold_name(candidate): candidate for candidate in candidates}
    close = difflib.get_close_matches(fold_name(name), by_fold, n=1, cutoff=0.5)
    return f" (the nearest is {by_fold[close[0]]!r})" if close else ""


def missing_column(file: str, name: str, others: Sequence[str], remedy: str) -> Problem:
    """The problem that `file` lacks column `name`. `others` are its unrecognised columns."""
    if others:
        remedy += f" Columns not recognised: {listed(repr(other[:40]) for other in others)}."
    return Problem(file, f"there is no column {name!r}{nearest_hint(name, others)}", remedy)


class Faults:
    """The problems of one input: a count and the first few places for each kind of fault."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._single: list[Problem] = []
        self._kinds: dict[tuple[str, str, str], tuple[int, tuple[Place, ...]]] = {}

    def add(self, *problems: Problem) -> None:
        """Record problems that are already worded in full."""
        self._single += problems

    def count(self, count: int, noun: str, what: str, remedy: str, places: Iterable[Place]) -> None:
        """Record `count` more of a kind, worded as in "3 lines with too few cells"."""
        if count:
            total, shown = self._kinds.get((noun, what, remedy), (0, ()))
            shown += tuple(islice(places, PLACES_SHOWN - len(shown)))
            self._kinds[noun, what, remedy] = (total + count, shown)

    def problems(self) -> list[Problem]:
        """Every problem: those from `add`, then the counted ones in order of their first lines."""
        tallied = [
            Problem(self.name, f"{counted(total, noun)} {what}", remedy, places)
            for (noun, what, remedy), (total, places) in self._kinds.items()
        ]
        tallied.sort(
            key=lambda problem: ([place.line or 0 for place in problem.places], problem.what)
        )
        return self._single + tallied
