"""A test's items, forms and booklets, and how the marks on them become item scores."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self, TypeVar

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import NDArray

from ...psychometrics.irt.responses import MISSING, Responses
from ...schemas.study.items import Missing
from ..cache.records import OpaqueTuple
from ..cache.store import count_rows

# A mark is an option's index from 0, or one of these.
NOT_ADMINISTERED, OMITTED, NOT_REACHED, MULTIPLE = -1, -2, -3, -4
STATES = {
    "not_administered": NOT_ADMINISTERED,
    "omitted": OMITTED,
    "not_reached": NOT_REACHED,
    "multiple": MULTIPLE,
}
STATE_NAMES = sorted(STATES, key=STATES.__getitem__)
CREDIT_TO_ALL = ("ALL",)
OTHER = "(other)"  # the option that stands for any response not listed
# Ends the options of a checked column that would be scored wrongly without its items table.
NEEDS_ITEMS = "(needs items)"

Marks = NDArray[np.int8]
"""What each examinee marked on each item, before any key is applied: items x persons."""

T = TypeVar("T")
Purpose = Literal["calibration", "scoring"]


@dataclass(frozen=True)
class Item:
    """One item as it stands on one form."""

    id: str
    column: int  # its position on the form, from 0, which is its row in `Marks`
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
        """The highest score minus the lowest: 1 for a right/wrong item."""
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
    def is_plain(self) -> bool:
        """Whether its responses are scores that count as they stand, in a test of one part."""
        return self.counts and not (self.key or self.reverse or self.battery or self.subtest)

    @property
    def option_scores(self) -> list[int]:
        """The points above `min_score` that each option earns."""
        if self.key:
            return [int(option in self.key) for option in self.options]
        scores = list(range(len(self.options)))
        return scores[::-1] if self.reverse else scores


@dataclass(frozen=True)
class Form:
    """The items of one form, in order. A test without forms has one, whose name is None."""

    name: str | None
    items: Sequence[Item]

    def __post_init__(self) -> None:
        object.__setattr__(self, "items", OpaqueTuple.of(self.items))


@dataclass(frozen=True)
class AnswerSheet:
    """A form's items and options, without keys, so that a new key does not reread responses."""

    form: str | None
    ids: tuple[str, ...]
    options: tuple[tuple[str, ...], ...]
    keyed: tuple[bool, ...]
    sections: tuple[tuple[str | None, str | None], ...]  # battery and subtest

    @classmethod
    def of(cls, form: Form) -> Self:
        """The answer sheet of a form."""
        fields = ((i.id, i.options, bool(i.key), (i.battery, i.subtest)) for i in form.items)
        return cls(form.name, *zip(*fields, strict=True))


@dataclass(frozen=True)
class Booklet:
    """One battery of one form, with the rules for scoring it."""

    form: str | None
    items: Sequence[Item]
    missing: Missing
    supplied: tuple[float, ...] | None = None  # a theta for each raw score, from the user's table
    part: int | None = field(default=None, compare=False)  # which chunk a task is working on

    def __post_init__(self) -> None:
        object.__setattr__(self, "items", OpaqueTuple.of(self.items))

    @property
    def labels(self) -> dict[str, object]:
        """The form, battery and chunk, for the name of a task run."""
        return {**self.place, "part": self.part}

    @property
    def battery(self) -> str | None:
        """The battery's name, or None in a test without batteries."""
        return self.items[0].battery

    @property
    def place(self) -> dict[str, str | None]:
        """The `form` and `battery` columns of its rows in a table."""
        return {"form": self.form, "battery": self.battery}

    @property
    def lowest_raw_score(self) -> int:
        """The raw score of an examinee who takes every item and gets none right."""
        return sum(i.min_score if i.measures else i.max_score for i in self.items if i.counts)

    @property
    def operational(self) -> tuple[Item, ...]:
        """The items that theta rests on."""
        return tuple(item for item in self.items if item.counts and item.measures)

    @property
    def field_test(self) -> tuple[Item, ...]:
        """The items that are calibrated but are not in the raw score."""
        return tuple(item for item in self.items if item.measures and not item.counts)

    @property
    def subtests(self) -> list[str]:
        """A label for each operational item; all empty where there are no subtests."""
        return [item.subtest or "" for item in self.operational]

    def subject(self, item: Item) -> str:
        """How a release check names one of its items."""
        return item.id if self.form is None else f"{item.id}, form {self.form}"

    def counted(self) -> Self:
        """With only the items in the raw score, so that editing others rescores nobody."""
        return replace(self, items=tuple(item for item in self.items if item.counts))

    def attempts(self, marks: Marks) -> NDArray[np.int32]:
        """How many operational items each examinee answered. A multiple mark counts."""
        count = np.full(marks.shape[1], len(self.operational), dtype=np.int32)
        for item in self.operational:
            if (item_marks := marks[item.column]).min(initial=0) < 0:
                count -= (item_marks < 0) & (item_marks != MULTIPLE)
        return count

    def scored(
        self, marks: Marks, purpose: Purpose, items: Sequence[Item] | None = None
    ) -> Responses:
        """Item scores from 0, persons x items, on the operational items or on `items`.

        Missing responses follow the rule for `purpose`. An examinee with fewer than `min_attempted`
        answers has every score missing.
        """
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
    chunks: tuple[pl.LazyFrame, ...]

    @property
    def labels(self) -> dict[str, object]:
        """The form and battery, for the name of a task run."""
        return self.booklet.labels

    @property
    def examinees(self) -> int:
        """How many took it."""
        return sum(count_rows(chunk) for chunk in self.chunks)

    def counted(self) -> Self:
        """With only the items that are in the raw score."""
        return replace(self, booklet=self.booklet.counted())

    def with_model(self, model: str) -> Self:
        """A copy in which every item has this model."""
        items = tuple(replace(item, model=model) for item in self.booklet.items)
        return replace(self, booklet=replace(self.booklet, items=items))


def list_operational_ids(sittings: Iterable[Sitting]) -> list[str]:
    """The items that theta rests on, over all these forms, in the order first met."""
    return list(dict.fromkeys(item.id for s in sittings for item in s.booklet.operational))


def split_into_chunks(
    sittings: Iterable[Sitting], booklets: Iterable[Booklet]
) -> tuple[list[pl.LazyFrame], list[Booklet]]:
    """Two parallel lists to map a task over: every chunk, and the booklet of each."""
    pairs = [
        (chunk, replace(booklet, part=number if len(sitting.chunks) > 1 else None))
        for sitting, booklet in zip(sittings, booklets, strict=True)
        for number, chunk in enumerate(sitting.chunks, start=1)
    ]
    return [chunk for chunk, _ in pairs], [booklet for _, booklet in pairs]


def group_by_sitting(sittings: Iterable[Sitting], by_chunk: Iterable[T]) -> list[list[T]]:
    """The results of a task that was mapped over `split_into_chunks`, as a list for each form."""
    results = iter(by_chunk)
    return [[next(results) for _ in sitting.chunks] for sitting in sittings]


def for_each_chunk(sittings: Iterable[Sitting], by_form: Iterable[T]) -> list[T]:
    """Each form's value once for each of its chunks, to map beside `split_into_chunks`."""
    return [value for s, value in zip(sittings, by_form, strict=True) for _ in s.chunks]


def response_type(options: Iterable[str]) -> pl.Enum:
    """The type of an item's column in checked responses: the missing states, then its options."""
    return pl.Enum([*STATE_NAMES, *options])


def frame_marks(marks: Marks) -> pl.DataFrame:
    """Marks as a frame of `response_type` codes, with a column for each item by position."""
    codes = (marks + len(STATES)).view(np.uint8)
    return pl.DataFrame({str(column): row for column, row in enumerate(codes)})


def scan_codes(chunk: pl.LazyFrame) -> pl.LazyFrame:
    """The `response_type` codes in a chunk of checked responses, without `person_id`."""
    return chunk.select((~cs.string()).to_physical())


def read_marks(chunk: pl.LazyFrame) -> Marks:
    """The marks in a chunk of one form's checked responses."""
    marks = scan_codes(chunk).collect().to_numpy(order="fortran", writable=True).T.view(np.int8)
    marks -= len(STATES)
    return marks
