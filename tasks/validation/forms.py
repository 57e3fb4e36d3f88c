"""A test's forms, and the step from what was marked on them to scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from ...psychometrics.irt.responses import MISSING, Responses
from ...schemas.study.items import Missing
from ..cache import Stored

# A mark is an option's index from 0, or one of these.
NOT_ADMINISTERED, OMITTED, NOT_REACHED, MULTIPLE = -1, -2, -3, -4
STATES = {
    "not_administered": NOT_ADMINISTERED,
    "omitted": OMITTED,
    "not_reached": NOT_REACHED,
    "multiple": MULTIPLE,
}
CREDIT_TO_ALL = ("ALL",)
OTHER = "(other)"  # the option that stands for any response not listed

Marks = NDArray[np.int8]
"""Items x persons."""

Purpose = Literal["calibration", "scoring"]


@dataclass(frozen=True)
class Item:
    """One item as it stands on one form."""

    id: str
    column: int  # in the form's marks
    subtest: str | None
    battery: str | None
    role: str
    model: str
    min_score: int
    max_score: int
    key: tuple[str, ...]  # empty when the responses are already scores
    options: tuple[str, ...]
    reverse: bool = False  # the lowest response earns the most points

    @property
    def points(self) -> int:
        return self.max_score - self.min_score

    @property
    def counts(self) -> bool:
        """Whether it is in the raw score."""
        return self.role in ("operational", "anchor")

    @property
    def measures(self) -> bool:
        """Whether its responses say anything about the examinee."""
        return self.role != "dropped" and self.key != CREDIT_TO_ALL

    @property
    def option_scores(self) -> list[int]:
        if self.key:
            return [int(option in self.key) for option in self.options]
        scores = list(range(len(self.options)))
        return scores[::-1] if self.reverse else scores


@dataclass(frozen=True)
class Form:
    name: str | None
    items: tuple[Item, ...]


@dataclass(frozen=True)
class Booklet:
    """One battery of one form, with the rules for scoring it."""

    form: str | None
    items: tuple[Item, ...]
    missing: Missing

    @property
    def battery(self) -> str | None:
        return self.items[0].battery

    @property
    def place(self) -> dict[str, str | None]:
        """How tables and task names refer to it."""
        return {"form": self.form, "battery": self.battery}

    @property
    def lowest_raw_score(self) -> int:
        """That of one who takes every item and gets none right."""
        return sum(i.min_score if i.measures else i.max_score for i in self.items if i.counts)

    @property
    def operational(self) -> tuple[Item, ...]:
        """The items that theta rests on."""
        return tuple(item for item in self.items if item.counts and item.measures)

    @property
    def field_test(self) -> tuple[Item, ...]:
        return tuple(item for item in self.items if item.measures and not item.counts)

    @property
    def subtests(self) -> list[str]:
        """A label for each operational item; all empty where there are no subtests."""
        return [item.subtest or "" for item in self.operational]

    def subject(self, item: Item) -> str:
        """How a release check names one of its items."""
        return item.id if self.form is None else f"{item.id}, form {self.form}"

    def counted(self) -> Self:
        """Without the items that move no score, so that a change to those rescores nobody."""
        return replace(self, items=tuple(item for item in self.items if item.counts))

    def attempts(self, marks: Marks) -> NDArray[np.int32]:
        count = np.full(marks.shape[1], len(self.operational), dtype=np.int32)
        for item in self.operational:
            if (own := marks[item.column]).min(initial=0) < 0:
                count -= (own < 0) & (own != MULTIPLE)
        return count

    def scored(
        self, marks: Marks, purpose: Purpose, items: Sequence[Item] | None = None
    ) -> Responses:
        """Scores on the operational items, or on `items`. A test not attempted has none."""
        items = self.operational if items is None else items
        lookup = np.full(256, MISSING, dtype=np.int8)
        for state in ("omitted", "not_reached", "multiple"):
            if getattr(getattr(self.missing, state), purpose) == "wrong":
                lookup[STATES[state]] = 0
        scores = np.empty((len(items), marks.shape[1]), dtype=np.int8)
        for row, item in zip(scores, items, strict=True):
            row[:] = marks[item.column]
            if item.key or item.reverse or row.min(initial=0) < 0:
                lookup[: len(item.options)] = item.option_scores
                lookup.take(marks[item.column].view(np.uint8), out=row, mode="clip")
        codes = np.ascontiguousarray(scores.T)
        codes[self.attempts(marks) < self.missing.min_attempted] = MISSING
        return Responses(codes)


@dataclass(frozen=True)
class Sitting:
    """A booklet, and the marks of everyone who took it, in chunks."""

    booklet: Booklet
    chunks: tuple[Stored, ...]

    @property
    def examinees(self) -> int:
        return sum(chunk.rows or 0 for chunk in self.chunks)

    def counted(self) -> Self:
        return replace(self, booklet=self.booklet.counted())

    def under(self, model: str) -> Self:
        items = tuple(replace(item, model=model) for item in self.booklet.items)
        return replace(self, booklet=replace(self.booklet, items=items))


def read_marks(chunk: Stored) -> Marks:
    return chunk.read().to_numpy(order="fortran").T
