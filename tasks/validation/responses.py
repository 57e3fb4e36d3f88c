"""The `validate` task of an item test: checking responses against the items, form by form."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from ...schemas.errors import STUDY, InputError, Problem, listed, raise_if_any
from ...schemas.study.items import ItemSettings, Missing, ResponseSettings
from ...schemas.tables.items import ITEM_MAP, MOST_POINTS, RESERVED_COLUMNS, ROLES, marks_schema
from ...schemas.tables.rules import check_table
from ..cache.store import Frame, store
from ..cache.task import cached_task
from ..files.codes import SPREADSHEET_ERRORS, ResponseBatch, response_code
from ..files.names import Faults
from ..files.responses import read_responses
from ..files.table import convert_with_problems
from ..tables import as_source, lazy_like
from .bank import build_bank
from .forms import (
    MULTIPLE,
    NEEDS_ITEMS,
    NOT_ADMINISTERED,
    NOT_REACHED,
    OMITTED,
    OTHER,
    STATES,
    AnswerSheet,
    Booklet,
    Form,
    Marks,
    Sitting,
    frame_marks,
    response_type,
)
from .items_file import find_misspelt_columns, read_items_text
from .plan import Blueprint, build_forms, fill_item_defaults, list_options, plan_frames
from .plan_checks import MOST_OPTIONS

CHUNK_ROWS = 100_000
UNKNOWN, UNEXPLAINED_BLANK = -5, -6  # marks that are reported as faults, and never stored

_CODES = "list it under `omitted`, `not_reached`, `not_administered` or `multiple` in [responses]."
_REMEDIES = {  # by whether the item has a key
    True: f"If it is an option, list all options under `options` in [items]. If not, {_CODES}",
    False: "Give the item a `key`, or its `min_score` and `max_score`, in the items file; "
    f"scores are whole numbers. If it stands for a missing response, {_CODES}",
}
_BLANK_REMEDY = (
    'Say what a blank means in [responses]: `blank = "omitted"` counts it as wrong, and '
    '`blank = "not_administered"` leaves it out.'
)

_SCORING_COLUMNS = ("key", "min_score", "max_score", "role")


@dataclass(frozen=True)
class Cohort:
    """Checked responses in chunks. A chunk has `person_id`, then its form's items in order."""

    people: pl.LazyFrame  # person_id, form where the items file has forms, and the kept columns
    chunks: list[tuple[pl.LazyFrame, ...]]  # for each form of the blueprint
    files: dict[str, int]  # how many examinees each file has, if there are several wide files

    def by_battery(self, blueprint: Blueprint, missing: Missing) -> list[list[Sitting]]:
        """For each battery that someone took, a sitting for each form that they took."""
        batteries = []
        for battery in blueprint.batteries:
            sittings = []
            for form, chunks in zip(blueprint.forms, self.chunks, strict=True):
                items = tuple(item for item in form.items if item.battery == battery)
                booklet = Booklet(form=form.name, items=items, missing=missing)
                if chunks and booklet.operational:
                    sittings.append(Sitting(booklet, chunks))
            batteries += [sittings] if sittings else []
        return batteries


@cached_task("validate")
def validate_responses(
    responses: Frame | ResponseSettings,
    *,
    items: Frame | list[AnswerSheet] | None = None,
    bank: Frame | None = None,
    options: str | Sequence[str] | None = None,
    full_output: bool = False,
    **settings: Any,
) -> Any:
    """Check every response against its item, and raise InputError with all that is wrong.

    `responses` and `items` are tables as their files would be. `bank` supplies the score ranges
    that `items` leaves out. `options` is that of [items], and `settings` are those of [responses].

    Returns the examinees' own columns, then a column for each item that holds an option or a
    missing state. With `full_output`, it returns a `Cohort`, which need not fit in memory.
    """
    source = as_source(ResponseSettings, responses, "responses", **settings)
    if isinstance(items, list):
        sheets, forms = items, []
    else:
        blueprint = plan_frames(source if items is None else items, bank, options=options)
        raise_if_any(find_keys_among_codes(source, blueprint.forms))
        sheets, forms = blueprint.sheets, blueprint.forms
    states = _map_missing_codes(source)
    raise_if_any(_find_setting_problems(source, sheets, states))
    # A form's chunks are filled in order, so late records change only its last.
    with ThreadPoolExecutor(1) as storer:
        writers = [_ChunkWriter(sheet, storer) for sheet in sheets]
        people, files = _read_into_chunks(source, sheets, states, writers)
        cohort = Cohort(store(people), [writer.close() for writer in writers], files)
    return cohort if full_output else lazy_like(responses, _join_forms(cohort, forms))


def _join_forms(cohort: Cohort, forms: list[Form]) -> pl.DataFrame:
    """One row for each examinee. An item that is not on their form is not administered."""
    options = defaultdict[str, dict[str, None]](dict)
    for form in forms:
        for item in form.items:
            options[item.id] |= dict.fromkeys(item.options)
    for form in forms:
        for item in form.items:
            if form.name or not item.is_plain:
                options[item.id][NEEDS_ITEMS] = None
    types = {item: response_type(known) for item, known in options.items()}
    parts = [
        pl.DataFrame([column.cast(types.get(column.name, pl.String)) for column in chunk.collect()])
        for chunks in cohort.chunks
        for chunk in chunks
    ]
    marks = pl.concat(parts, how="diagonal")
    joined = cohort.people.collect().join(marks, on="person_id", maintain_order="left")
    absent = pl.repeat("not_administered", joined.height, eager=True)
    items = [
        joined[item].fill_null("not_administered")
        if item in joined
        else absent.cast(kind).alias(item)
        for item, kind in types.items()
    ]
    return cohort.people.collect().hstack(items)


def _read_into_chunks(
    source: ResponseSettings,
    sheets: list[AnswerSheet],
    states: dict[str | None, int],
    writers: list["_ChunkWriter"],
) -> tuple[pl.DataFrame, dict[str, int]]:
    """Hand each form's marks to its writer. Returns the people, and how many each file has."""
    faults = Faults(source.file[0].name if len(source.file) == 1 else "the response files")
    people: list[pl.DataFrame] = []
    files = Counter[str]()
    try:
        for batch in read_responses(source, {sheet.form: sheet.ids for sheet in sheets}):
            people.append(batch.people)
            # In long files, one examinee's responses can be in several.
            if source.item is None and (file := batch.locate(0, batch.items[0], None).file):
                files[file] += batch.people.height
            for sheet, writer in zip(sheets, writers, strict=True):
                rows = np.arange(batch.people.height)
                if len(sheets) > 1:
                    rows = (batch.people["form"] == sheet.form).arg_true().to_numpy()
                if len(rows):
                    marks = _decode_marks(batch, rows, sheet, states, faults)
                    _mark_not_reached(marks, sheet, source.trailing_omits)
                    if not faults.problems():
                        writer.add(batch.people["person_id"].gather(rows), marks)
    except InputError as error:
        faults.add(*error.problems)
    raise_if_any(faults.problems())
    return pl.concat(people), dict(files)


def _map_missing_codes(source: ResponseSettings) -> dict[str | None, int]:
    """The missing state of each special code. None is a blank."""
    states: dict[str | None, int] = {None: STATES.get(source.blank or "", UNEXPLAINED_BLANK)}
    for name, state in STATES.items():
        states |= dict.fromkeys(map(response_code, getattr(source, name)), state)
    return states


def find_keys_among_codes(source: ResponseSettings, forms: Iterable[Form]) -> Iterator[Problem]:
    """A problem if a key is also a missing code, which would lose right answers."""
    states, items = _map_missing_codes(source), (item for form in forms for item in form.items)
    if lost := [i.id for i in items if i.measures and any(key in states for key in i.key)]:
        what = f"a missing code in [responses] is also the key of {listed(dict.fromkeys(lost))}"
        yield Problem(STUDY, what, "Correct the key, or recode the missing responses.")


def _find_setting_problems(
    source: ResponseSettings, sheets: list[AnswerSheet], states: dict[str | None, int]
) -> Iterator[Problem]:
    """Problems with ambiguous missing codes, and with names that the outputs use."""
    codes = [code for name in STATES for code in set(map(response_code, getattr(source, name)))]
    if twice := {code or "a blank" for code in codes if codes.count(code) > 1}:
        yield Problem(STUDY, f"{listed(twice)} has two meanings in [responses]", "Keep one.")
    if source.blank and states[None] != STATES[source.blank]:
        what = "NA and a full stop are read as blanks, which `blank` gives another meaning"
        yield Problem(STUDY, what, "Take them out of the lists of codes in [responses].")
    scores = {
        code
        for sheet in sheets
        for options, keyed in zip(sheet.options, sheet.keyed, strict=True)
        for code in options
        if not keyed and code in states
    }
    if scores:
        what = f"the missing code {listed(sorted(scores))} is also a score that an item can have"
        yield Problem(STUDY, what, "Recode the missing responses, or correct max_score.")
    if any("person_id" in sheet.ids for sheet in sheets):
        yield Problem(STUDY, "an item is called person_id", "Give it another id.")
    if clashes := [name for name in source.keep if name in RESERVED_COLUMNS]:
        what = f"`keep` names {listed(clashes)}, which the scores table has as well"
        yield Problem(STUDY, what, "Rename the column in the file, or list it under `ignore`.")


def _decode_marks(
    batch: ResponseBatch,
    rows: np.ndarray,
    sheet: AnswerSheet,
    states: dict[str | None, int],
    faults: Faults,
) -> Marks:
    """The marks in these `rows` of a batch. Responses that do not fit go to `faults`."""
    cells = batch.cells if len(rows) == batch.people.height else batch.cells.take(rows, axis=1)
    place = {item: row for row, item in enumerate(batch.items)}
    lookups = {}
    for options in set(sheet.options):
        known = {option: index for index, option in enumerate(options)} | states
        other = known.get(OTHER, UNKNOWN)
        marks_of = [
            known.get(value, UNKNOWN if value in SPREADSHEET_ERRORS else other)
            for value in batch.values
        ]
        lookups[options] = np.array(marks_of, dtype=np.int8)
    marks = np.empty((len(sheet.ids), len(rows)), dtype=np.int8)
    for row, item, options in zip(marks, sheet.ids, sheet.options, strict=True):
        lookups[options].take(cells[place[item]], out=row, mode="clip")

    def report(bad: np.ndarray, item: str, what: str, remedy: str) -> None:
        if bad.any():
            faults.count(int(bad.sum()), "response", what, remedy, batch.places(rows[bad], item))

    if marks.min() <= UNKNOWN:
        # A wholly blank test is not scored, whatever its blanks mean.
        marks[:, (marks == UNEXPLAINED_BLANK).all(axis=0)] = OMITTED
        for row, item, options, keyed in zip(
            marks, sheet.ids, sheet.options, sheet.keyed, strict=True
        ):
            allowed = [option for option in options if option not in states]
            report(row == UNKNOWN, item, f"other than {listed(allowed, 12)}", _REMEDIES[keyed])
            report(row == UNEXPLAINED_BLANK, item, "left blank", _BLANK_REMEDY)
    answers = np.array([value not in states for value in batch.values])
    on_form = set(sheet.ids)
    for used in np.flatnonzero(cells.any(axis=1)):
        if (item := batch.items[used]) not in on_form:
            remedy = "Correct the examinee's form, or add the item to that form in the items file."
            report(answers[cells[used]], item, "to an item not on the examinee's form", remedy)
    return marks


def _mark_not_reached(marks: Marks, sheet: AnswerSheet, rule: str) -> None:
    """Omits after the last response of a timed section become not reached."""
    if rule == "omitted":
        return
    timed = [section if rule.endswith("subtest") else section[:1] for section in sheet.sections]
    unreached = {section: np.ones(marks.shape[1], dtype=bool) for section in timed}
    for row, section in zip(marks[::-1], timed[::-1], strict=True):
        unreached[section] &= (row <= NOT_ADMINISTERED) & (row != MULTIPLE)
        row[unreached[section] & (row == OMITTED)] = NOT_REACHED


class _ChunkWriter:
    """Stores each full chunk of one form on another thread, while the next is read."""

    def __init__(self, sheet: AnswerSheet, storer: Executor) -> None:
        self.sheet = sheet
        self.storer = storer
        self.schema = marks_schema([len(STATES) + len(options) for options in sheet.options])
        self.ids = pl.Series("person_id", dtype=pl.String)
        self.waiting: list[Marks] = []
        self.chunks: list[Future[pl.LazyFrame]] = []

    def add(self, ids: pl.Series, marks: Marks) -> None:
        """Take more examinees' marks, and store any chunk that is now full."""
        self.ids.append(ids)
        self.waiting.append(marks)
        if len(self.ids) >= CHUNK_ROWS:
            rest = np.hstack(self.waiting)
            while rest.shape[1] >= CHUNK_ROWS:
                self._store(rest[:, :CHUNK_ROWS])
                rest = rest[:, CHUNK_ROWS:]
            self.waiting = [rest] if rest.size else []

    def close(self) -> tuple[pl.LazyFrame, ...]:
        """Store the last chunk, and return all of them in order."""
        if self.waiting:
            self._store(np.hstack(self.waiting))
        return tuple(chunk.result() for chunk in self.chunks)

    def _store(self, marks: Marks) -> None:
        ids, self.ids = self.ids[: marks.shape[1]], self.ids[marks.shape[1] :]
        wait(self.chunks)  # so that unwritten chunks do not pile up in memory
        self.chunks.append(self.storer.submit(copy_context().run, self._write, ids, marks))

    def _write(self, ids: pl.Series, marks: Marks) -> pl.LazyFrame:
        types = {options: response_type(options) for options in set(self.sheet.options)}
        frame = check_table(frame_marks(marks), self.schema).select(
            pl.nth(place).cat.to(types[options]) for place, options in enumerate(self.sheet.options)
        )
        frame.columns = list(self.sheet.ids)
        return store(frame.insert_column(0, ids))


def find_response_problems(
    responses: ResponseSettings, items: ItemSettings | None, *, has_bank: bool
) -> tuple[Problem, ...]:
    """The responses' own problems, to report beside those of the items or bank."""
    sheets: list[AnswerSheet] = []
    with suppress(InputError):
        sheets = (
            _build_lenient_sheets(items, has_bank, packed=bool(responses.packed)) if items else []
        )
    try:
        if sheets:
            validate_responses(responses, items=sheets, full_output=True)
    except InputError as error:
        return error.problems
    return ()


def _build_lenient_sheets(
    items: ItemSettings, has_bank: bool, *, packed: bool
) -> list[AnswerSheet]:
    """Answer sheets from a faulty items file. An item in doubt takes any response."""
    table = read_items_text(items)
    frame, _ = convert_with_problems(table, ITEM_MAP)
    unread = [
        frame[n].is_null() & table.frame[n].is_not_null()
        for n in _SCORING_COLUMNS
        if n in table.frame
    ]
    doubtful = pl.any_horizontal(pl.lit(any(find_misspelt_columns(table))), *unread)
    doubtful |= pl.lit(has_bank) & pl.col("key").is_null() & pl.col("max_score").is_null()
    doubtful |= pl.col("role").is_not_null() & ~pl.col("role").is_in(ROLES)
    in_doubt = set(frame.filter(doubtful)["item_id"])
    once = frame.unique(["form", "item_id"], keep="first", maintain_order=True)
    unplaced = once["item_id"].has_nulls() or 0 < once["form"].count() < once.height
    if unplaced or (packed and once.height < frame.height):
        return []
    if items.options and not frame["key"].count():
        in_doubt = set(frame["item_id"])
    frame = fill_item_defaults(once, build_bank([]), "2pl")
    in_doubt |= set(frame.filter(~pl.col("points").is_between(1, MOST_POINTS))["item_id"])
    options = list_options(frame["accepted"].to_list(), items.options)
    frame = frame.with_columns(pl.col("max_score").clip(None, pl.col("min_score") + MOST_POINTS))
    sheets = []
    for sheet in map(AnswerSheet.of, build_forms(frame, options)):
        by_item = zip(sheet.ids, sheet.options, strict=True)
        loose = ((OTHER,) if i in in_doubt or len(o) > MOST_OPTIONS else o for i, o in by_item)
        sheets.append(replace(sheet, options=tuple(loose)))
    return sheets
