"""Reading a study file, with every fault in it reported at once."""

import difflib
import re
import tomllib
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from .. import limits
from ..errors import InputError, Place, Problem, listed, raise_if_any, refusal
from .items import ItemStudy
from .ratings import RatingStudy
from .shared import YEAR, MissingFiles
from .source import NoMatch

Study = ItemStudy | RatingStudy
Key = tuple[str, ...]
AnySettings = TypeVar("AnySettings", bound=BaseModel)

_MOST_FAULTS = 200  # each is looked for in the text
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\."""
# The parser's memory grows with the square of the parts in a key such as a.b.c.
_LONG_KEY = re.compile(rf"(?m)(?:^|[\[{{,])(?:{_KEY_PART}){{{limits.STUDY_DEPTH}}}")


def load_study(path: Path | str, year: int | None = None) -> Study:
    """`year` takes the place of each {year} in the file. By default it is this year."""
    path = Path(path)
    text, settings = read_settings(path)
    _refuse_open_questions(path.name, settings.get("to_do"))
    if "year" in settings:
        remedy = f"Write {YEAR} in the paths, and choose the year with --year."
        raise InputError(Problem(path.name, "year is not a known key", remedy))
    if YEAR not in repr(settings):
        if year is not None:
            remedy = f"Write {YEAR} in the paths that differ by year, or leave out --year."
            raise InputError(Problem(path.name, f"has no {YEAR} to stand for {year}", remedy))
        return _validated(path, text, settings)
    year = year or date.today().year
    study = _validated(path, text, _parsed(path, text.replace(YEAR, str(year))) | {"year": year})
    if absent := [file for file in files_of(study) if not file.exists()]:
        raise _missing(path, year, absent)
    return study


def _refuse_open_questions(file: str, to_do: Any) -> None:
    """`init` writes a `to_do` line for each doubt that nothing else would stop a run for."""
    questions = to_do if isinstance(to_do, dict) else {} if to_do is None else {"": to_do}
    raise_if_any(
        Problem(file, f"TO DO: {text}", f"Once that is settled, delete the line to_do.{name}.")
        for name, text in questions.items()
    )


def files_of(settings: Any) -> list[Path]:
    """Every file that a study, or one of its tables, names."""
    if isinstance(settings, BaseModel):
        settings = [value for _, value in settings]
    if isinstance(settings, list | tuple):
        return list(dict.fromkeys(file for member in settings for file in files_of(member)))
    return [settings] if isinstance(settings, Path) else []


def _missing(path: Path, year: int, absent: list[Any]) -> MissingFiles:
    what = f"the files for {year} are not there: {listed(absent)}"
    return MissingFiles(Problem(path.name, what, "Put them in place, or run another year."))


def read_settings(path: Path) -> tuple[str, dict[str, Any]]:
    """A study file's text, and its settings as written."""
    try:
        with path.open(encoding="utf-8-sig") as stream:
            text = stream.read(limits.STUDY_CHARACTERS + 1)
    except OSError as error:
        what, remedy = f"cannot be read: {error.strerror}", "Give the path of a study file."
        raise InputError(Problem(path.name, what, remedy)) from None
    except UnicodeDecodeError:
        raise InputError(Problem(path.name, "is not UTF-8 text", "Save it as UTF-8.")) from None
    if len(text) > limits.STUDY_CHARACTERS:
        what = f"is longer than a study file's limit of {limits.STUDY_CHARACTERS:,} characters"
        raise refusal(path.name, what, "Give the path of a study file.")
    return text, _parsed(path, text)


def _parsed(path: Path, text: str) -> dict[str, Any]:
    try:
        if not _LONG_KEY.search(text):
            settings = tomllib.loads(text)
            if _depth(settings) <= limits.STUDY_DEPTH:
                return settings
    except RecursionError:
        pass
    except ValueError as error:
        remedy = "Put text in straight quotes, and write paths with / in place of \\."
        raise refusal(path.name, f"is not a TOML study file: {error}", remedy) from None
    what = f"nests tables or lists deeper than the limit of {limits.STUDY_DEPTH}"
    raise refusal(path.name, what, "Check that this is a study file.")


def _depth(value: Any) -> int:
    members = list(value.values()) if isinstance(value, dict) else value
    return 1 + max(map(_depth, members), default=0) if isinstance(members, list) else 0


def _validated(path: Path, text: str, settings: dict[str, Any]) -> Study:
    model = _kind(path.name, text, settings)
    try:
        return model.model_validate({"name": path.stem} | settings, context={"folder": path.parent})
    except ValidationError as error:
        causes = [fault.get("ctx", {}).get("error") for fault in error.errors()]
        if "year" in settings and all(isinstance(cause, NoMatch) for cause in causes):
            raise _missing(path, settings["year"], causes) from None
        raise _explained(error, model, settings, path.name, text) from None


def parse_keywords(model: type[AnySettings], keywords: dict[str, Any]) -> AnySettings:
    """One table of the study file, from a task's keywords. Raises InputError as a file would."""
    try:
        return model.model_validate(keywords)
    except ValidationError as error:
        raise _explained(error, model, keywords, "the keywords", "") from None


def _explained(
    error: ValidationError, model: type[BaseModel], settings: dict[str, Any], file: str, text: str
) -> InputError:
    known = [key for key in _keys(model) if key != ("year",)]
    # One wrong value fails each member of a union: report the first.
    faults = {_key(fault, settings): fault for fault in reversed(error.errors()[:_MOST_FAULTS])}
    return InputError(*(_problem(file, text, *each, known) for each in reversed(faults.items())))


def _kind(file: str, text: str, settings: dict[str, Any]) -> type[Study]:
    if "ratings" in settings and "responses" in settings:
        lines = sorted(filter(None, (_line(text, (name,)) for name in ("responses", "ratings"))))
        remedy = "A study is an item test or a rated assessment. Write a study file for each."
        what = "it has both [responses] and [ratings]"
        raise InputError(Problem(file, what, remedy, tuple(map(Place, lines))))
    # A misspelt [ratings] should be told so, not that [responses] is missing.
    rated = difflib.get_close_matches("ratings", [key.lower() for key in settings], cutoff=0.75)
    return RatingStudy if rated and "responses" not in settings else ItemStudy


def _keys(kind: Any, above: Key = ()) -> Iterator[Key]:
    """Every key that a model knows, with the tables that it is in."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            yield (*above, name)
            yield from _keys(field.annotation, (*above, name))
    for member in get_args(kind):
        yield from _keys(member, above)


def _key(fault: ErrorDetails, settings: Any) -> Key:
    """The part of an error's location that is in the file, without pydantic's names for types."""
    key: list[str] = []
    for part in fault["loc"]:
        if isinstance(settings, dict) and part in settings:
            key.append(str(part))
            settings = settings[part]
    return (*key, str(fault["loc"][-1])) if fault["type"] == "missing" else tuple(key)


def _written(key: Key) -> str:
    return f"[{'.'.join(key[:-1])}] {key[-1]}" if len(key) > 1 else "".join(key)


def _problem(file: str, text: str, key: Key, fault: ErrorDetails, known: list[Key]) -> Problem:
    if fault["type"] == "missing":
        return Problem(file, f"{_written(key)} is missing", "Add it.")
    line = _line(text, key)
    if fault["type"] != "extra_forbidden":
        value = None if isinstance(fault["input"], dict) else str(fault["input"])
        message = fault["msg"].removeprefix("Value error, ").replace("Input should", "It should")
        remedy = f"{message[0].upper()}{message[1:]}."
        places = (Place(line, value=value),) if line else ()
        return Problem(file, f"{_written(key) or 'the study'} cannot be used", remedy, places)
    siblings = {each[-1].lower(): each[-1] for each in known if each[:-1] == key[:-1]}
    nearest = difflib.get_close_matches(key[-1].lower(), siblings, n=1, cutoff=0)
    remedy = f"The nearest known key is {siblings[nearest[0]]!r}."
    if elsewhere := [_written(each) for each in known if each[-1] == key[-1]]:
        remedy += f" There is also {listed(elsewhere)}."
    return Problem(
        file, f"{_written(key)} is not a known key", remedy, (Place(line),) if line else ()
    )


def _line(text: str, key: Key) -> int | None:
    """Where a key is written, found by looking for each of its parts in turn."""
    position = None
    for part in key:
        pattern = re.compile(rf"""(?m)^[^#\n]*?(?<![\w-])["']?{re.escape(part)}["']?\s*[=\].]""")
        if found := pattern.search(text, position or 0):
            position = found.start()
    return None if position is None else text.count("\n", 0, position) + 1
