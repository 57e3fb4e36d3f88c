"""Validated ratings, as every later stage receives them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from ...psychometrics.arrays import Ints
from ...schemas.errors import STUDY, listed, refusal
from ..files.names import Spellings, nearest_hint

ID = "person_id"
PERSON = "person"  # what designs, the study file and the `facet` column call the examinees
OFF_STEP = 1e-6  # of a step; a score that is further from a category lies between two


@dataclass(frozen=True)
class RatingPanel:
    ratings: pl.LazyFrame  # person_id, a text column for each facet, and score in the user's points
    facets: tuple[str, ...]  # without the examinees
    rater: str | None
    step: float  # score points between neighbouring categories

    def named(self, names: Iterable[str], setting: str, *also: str) -> list[str]:
        """The facets that a setting names, spelt as in the data."""
        return match_facets(names, [*self.facets, *also], setting)

    def columns(self, names: Iterable[str], setting: str) -> list[str]:
        """The same, where the setting may name the examinees too."""
        return [ID if name == PERSON else name for name in self.named(names, setting, PERSON, ID)]


def match_facets(names: Iterable[str], known: list[str], setting: str) -> list[str]:
    spellings, found = Spellings(known), []
    for name in names:
        if (own := spellings.find(name)) is None:
            what = f"{setting} names {name!r}, which is not a facet{nearest_hint(name, known)}"
            raise refusal(STUDY, what, f"Choose from {listed(known, 20)}.")
        found.append(own)
    return list(dict.fromkeys(found))


def name_facet(facet: str) -> str:
    return PERSON if facet == ID else facet


def encode_facets(ratings: pl.DataFrame) -> dict[str, Ints]:
    """Each facet as places among its sorted labels, so that the order of rows changes no digit."""

    def codes(column: pl.Series) -> Ints:
        return column.cast(pl.Enum(sort_labels(column))).to_physical().to_numpy().astype(np.intp)

    return {name_facet(column.name): codes(column) for column in ratings.drop("score")}


def sort_labels(column: pl.Series) -> pl.Series:
    """The labels that `coded` numbers."""
    return column.unique().sort()


def convert_to_steps(scores: pl.Series, step: float) -> pl.Series:
    """Scores as the whole category numbers that the model takes."""
    return (scores / step).round()


def is_between_steps(scores: pl.Series, step: float) -> pl.Series:
    return (scores / step - convert_to_steps(scores, step)).abs() > OFF_STEP
