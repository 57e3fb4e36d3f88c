"""From a data file to a study file beside it."""

import re
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ...schemas.errors import InputError, Problem, listed
from ...schemas.study.source import TableSource
from ..disk import SetupError, writing_to
from ..reading import ROW_NUMBERS
from ..reading.names import Spellings
from ..spreadsheet import write_csv
from . import names, plain_text
from .columns import Identity, find_id
from .draft import Draft
from .ratings import write_facets_specification, write_ratings
from .responses import write_long, write_row_per_examinee
from .sample import Sample, read_sample
from .shape import LongResponses, Rated, shape_of

_SETTING = re.compile(r"`(sheet|header_line|delimiter|encoding|positions)(?: = ([^`]+))?`")


def write_study(data: Path, study: Path, id_column: str | None = None, **reading: Any) -> Draft:
    """`reading` has those settings of a `TableSource` that the user gave."""
    if study.exists() or study.is_symlink():
        raise SetupError(f"{study} exists, and is left as it is. Name a new file with --out.")
    draft = Draft(study, _free_items_path(study))
    draft.comment(f"Written by `scoreband init` from {data.name}. Check each guess.")
    draft.set("name", data.name.partition(".")[0] or "study")
    try:
        _guess(draft, data, id_column, reading)
    except InputError as error:
        raise InputError(*map(_in_options, error.problems)) from None
    _save(draft)
    return draft


def _free_items_path(study: Path) -> Path:
    numbered = (f"{study.stem}-items-{number}.csv" for number in count(2))
    paths = map(study.with_name, chain(["items.csv", f"{study.stem}-items.csv"], numbered))
    return next(path for path in paths if not (path.exists() or path.is_symlink()))


def _in_options(problem: Problem) -> Problem:
    """There is no study file yet, so a remedy names the command's options."""

    def option(found: re.Match[str]) -> str:
        return f"--{found[1].replace('_', '-')} {found[2] or ''}".strip()

    remedy = _SETTING.sub(option, problem.remedy)
    return replace(problem, remedy=remedy.replace(", which is relative to the study file", ""))


def _source(data: Path, reading: dict[str, Any]) -> TableSource:
    try:
        return TableSource(file=(data,), **reading)
    except ValidationError as error:
        fault = error.errors()[0]
        option, why = str(fault["loc"][0]), fault["msg"].removeprefix("Value error, ")
        raise InputError(Problem(f"--{option.replace('_', '-')}", why, "Correct it.")) from None


def _guess(draft: Draft, data: Path, id_column: str | None, reading: dict[str, Any]) -> None:
    if "layout" not in reading:
        file, lines = plain_text.first_lines(_source(data, reading))
        if plain_text.is_facets_specification(lines):
            return write_facets_specification(draft, data, reading.get("encoding"))
        if "delimiter" not in reading and plain_text.is_space_delimited(lines):
            reading = reading | {"delimiter": "space"}
        elif "delimiter" not in reading and plain_text.is_fixed_width(lines):
            raise plain_text.layout_needed(file, lines)
    source = _source(data, reading)
    sample = read_sample(source)
    who = _identity(sample, id_column)
    shape = shape_of(sample, who)
    if shape and not sample.is_whole and who.column in sample.frame:
        sample = read_sample(source, whole_groups_of=who.column)

    draft.table("ratings" if isinstance(shape, Rated) else "responses")
    draft.set("file", data, f"It has {sample.extent}.")
    for name, value in reading.items():
        draft.set(name, value)
    draft.guess(f"The examinee's id is {who.column}. {who.why}")
    draft.set("id", who.column)
    if isinstance(shape, Rated):
        keep = write_ratings(draft, sample, who, shape)
    elif isinstance(shape, LongResponses):
        keep = write_long(draft, sample, who, shape.item, shape.response)
    else:
        keep = write_row_per_examinee(draft, sample, who)
    _offer_reporting(draft, keep)
    for problem in sample.problems:
        where = listed(f"line {place.line}" for place in problem.places)
        draft.questions.append(f"Correct {problem.file}: {problem.what} ({where}).")
    return None


def _identity(sample: Sample, given: str | None) -> Identity:
    column = given and Spellings([*sample.columns, ROW_NUMBERS]).find(given)
    if given and not column:
        remedy = f"Give one of {listed(sample.columns, 20)}, or {ROW_NUMBERS}."
        raise sample.file.refusal(f"there is no column {given!r}", remedy)
    return find_id(sample.frame, column)


def _offer_reporting(draft: Draft, keep: list[str]) -> None:
    draft.lines += ["", "# To report slope * theta + intercept, and levels:", "# [scale]"]
    draft.offer("slope", 15)
    draft.offer("intercept", 100)
    draft.offer("levels", {"Developing": 0, "Proficient": 100, "Advanced": 120})
    draft.table("report")
    draft.offer("students", True, "For one PDF page per examinee:")
    if groups := [name for name in keep if names.names_only(name, names.GROUP)]:
        draft.offer("group_by", groups[:1], "For results by group:")


def _save(draft: Draft) -> None:
    """Both files or neither, and never over one that has appeared meanwhile."""
    try:
        text = draft.text.encode()
    except UnicodeEncodeError:
        raise SetupError("The file's path is not valid Unicode. Rename it.") from None
    with writing_to(draft.path.parent), ExitStack() as undo:
        for path in [draft.path] if draft.items is None else [draft.path, draft.items_path]:
            path.touch(exist_ok=False)
            undo.callback(path.unlink)
        draft.path.write_bytes(text)
        if draft.items is not None:
            write_csv(draft.items.lazy(), draft.items_path)
        undo.pop_all()
