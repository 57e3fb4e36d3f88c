"""Checked ratings as the later tasks receive them, and their facets and score steps."""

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
    """Checked ratings, one to a row, with the names of their facets."""

    ratings: pl.LazyFrame  # person_id, a text column for each facet, and score in the user's points
    facets: tuple[str, ...]  # without the examinees
    rater: str | None
    step: float  # score points between neighbouring categories

    def resolve_facets(self, names: Iterable[str], setting: str, *also: str) -> list[str]:
        """The facets that a setting names, spelt as in the data. `also` allows more names."""
        return match_facets(names, [*self.facets, *also], setting)

    def columns(self, names: Iterable[str], setting: str) -> list[str]:
        """The columns of the facets that a setting names, which may include `person`."""
        return [
            ID if name == PERSON else name
            for name in self.resolve_facets(names, setting, PERSON, ID)
        ]


def match_facets(names: Iterable[str], known: list[str], setting: str) -> list[str]:
    """The `names` as `known` spells them, once each. Raises InputError if one is unknown."""
    spellings, matched = Spellings(known), []
    for name in names:
        if (facet := spellings.find(name)) is None:
            what = f"{setting} names {name!r}, which is not a facet{nearest_hint(name, known)}"
            raise refusal(STUDY, what, f"Choose from {listed(known, 20)}.")
        matched.append(facet)
    return list(dict.fromkeys(matched))


def name_facet(facet: str) -> str:
    """A facet's name in tables and messages: `person` for the column `person_id`."""
    return PERSON if facet == ID else facet


def encode_facets(ratings: pl.DataFrame) -> dict[str, Ints]:
    """Each facet's labels as codes. They follow sorted order, so row order is irrelevant."""

    def encode(column: pl.Series) -> Ints:
        return column.cast(pl.Enum(sort_labels(column))).to_physical().to_numpy().astype(np.intp)

    return {name_facet(column.name): encode(column) for column in ratings.drop("score")}


def sort_labels(column: pl.Series) -> pl.Series:
    """A facet's distinct labels, in the order of the codes from `encode_facets`."""
    return column.unique().sort()


def convert_to_steps(scores: pl.Series, step: float) -> pl.Series:
    """Scores as the whole category numbers that the model takes."""
    return (scores / step).round()


def is_between_steps(scores: pl.Series, step: float) -> pl.Series:
    """Whether each score falls between two categories."""
    return (scores / step - convert_to_steps(scores, step)).abs() > OFF_STEP
