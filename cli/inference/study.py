"""From a data file to a study file beside it."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ...schemas.errors import InputError, Problem, SetupError, refusal
from ...schemas.study.source import TableSource, unmatched_patterns
from ...tasks.files.wide import no_column_matches
from .columns import (
    InitOptions,
    LongResponses,
    RatingColumns,
    detect_text_format,
    find_id,
    infer_shape,
    read_sample,
)
from .draft import Draft
from .ratings import write_ratings
from .responses import write_long, write_row_per_examinee

_SETTING = re.compile(r"`(sheet|header_line|delimiter|encoding|positions)(?: = ([^`]+))?`")


def write_study(data: Path, study: Path, told: InitOptions, **reading: Any) -> Draft:
    """Infer a study from the file `data`, save it as `study` with any items file, and return it.

    `reading` has the user's settings of a `TableSource`. Raises SetupError if `study` exists, and
    InputError if the data cannot be understood.
    """
    if study.exists() or study.is_symlink():
        raise SetupError(f"{study} exists, and is left as it is. Name a new file with --out.")
    try:
        source = TableSource(file=(data,), **reading)
    except ValidationError as error:
        fault = error.errors()[0]
        option, why = str(fault["loc"][0]), fault["msg"].removeprefix("Value error, ")
        raise refusal(f"--{option.replace('_', '-')}", why, "Correct it.") from None
    draft = Draft(study)
    draft.comment(f"Written by `scoreband init` from {data.name}. Check each guess.")
    draft.set("name", data.name.partition(".")[0] or "study")
    try:
        if (kind := detect_text_format(source)) == "facets":
            draft.table("ratings")
            draft.guess("A FACETS specification, which names its own data.", facets_spec=data)
            if source.encoding:
                draft.set("encoding", source.encoding)
        else:
            reading |= {"delimiter": kind} if kind else {}
            _write_tables(draft, TableSource(file=(data,), **reading), told, reading)
    except InputError as error:
        raise InputError(*map(_reword_as_options, error.problems)) from None
    draft.save()
    return draft


def _reword_as_options(problem: Problem) -> Problem:
    """Reword a remedy in the command's options, since there is no study file yet."""
    remedy = _SETTING.sub(
        lambda m: f"--{m[1].replace('_', '-')} {m[2] or ''}".strip(), problem.remedy
    )
    return replace(problem, remedy=remedy.replace(", which is relative to the study file", ""))


def _write_tables(
    draft: Draft, source: TableSource, told: InitOptions, reading: dict[str, Any]
) -> None:
    sample = read_sample(source)
    if idle := unmatched_patterns(told.columns, sample.frame.columns):
        raise no_column_matches(sample.file.name, idle, sample.frame.columns)
    id_column, why = find_id(sample, told.id)
    shape = infer_shape(sample, id_column, told)
    if shape and sample.share < 1 and id_column in sample.frame:
        sample = read_sample(source, whole_groups_of=id_column)
    draft.table("ratings" if isinstance(shape, RatingColumns) else "responses")
    draft.set("file", source.file[0], f"{sample.frame.height:,} rows were looked at.")
    for name, value in reading.items():
        draft.set(name, value)
    draft.guess(f"The examinee's id is {id_column}. {why}", id=id_column)
    if isinstance(shape, RatingColumns):
        write_ratings(draft, sample, id_column, shape, told)
    elif isinstance(shape, LongResponses):
        write_long(draft, sample, id_column, shape, told)
    else:
        write_row_per_examinee(draft, sample, id_column, told)
