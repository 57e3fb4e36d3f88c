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
from .source import NoFileMatches

Study = ItemStudy | RatingStudy
Key = tuple[str, ...]  # a key with the tables that it is in, such as ("model", "type")
AnySettings = TypeVar("AnySettings", bound=BaseModel)

_MOST_FAULTS = 200  # finding each fault's line takes a search of the text
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\."""
# The parser's memory grows with the square of the parts in a key such as a.b.c.
_LONG_KEY = re.compile(rf"(?m)(?:^|[\[{{,])(?:{_KEY_PART}){{{limits.STUDY_DEPTH}}}")


def load_study(path: Path | str, year: int | None = None) -> Study:
    """Read and check a study file, or raise an InputError that lists every fault.

    `year`, by default this year, takes the place of each {year} in the file. If that year's files
    are absent, the error is MissingFiles.
    """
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
        return _validate_study(path, text, settings)
    year = year or date.today().year
    settings = _parse_toml(path, text.replace(YEAR, str(year))) | {"year": year}
    study = _validate_study(path, text, settings)
    if absent := [file for file in list_files(study) if not file.exists()]:
        raise _missing_files(path, year, absent)
    return study


def _refuse_open_questions(file: str, to_do: Any) -> None:
    """Refuse a study that still has any of the `to_do` lines that `scoreband init` wrote."""
    questions = to_do if isinstance(to_do, dict) else {} if to_do is None else {"": to_do}
    raise_if_any(
        Problem(file, f"TO DO: {text}", f"Once that is settled, delete the line to_do.{name}.")
        for name, text in questions.items()
    )


def list_files(settings: Any) -> list[Path]:
    """Every file that a study, or one of its tables, names."""
    if isinstance(settings, BaseModel):
        settings = [value for _, value in settings]
    if isinstance(settings, list | tuple):
        return list(dict.fromkeys(file for member in settings for file in list_files(member)))
    return [settings] if isinstance(settings, Path) else []


def _missing_files(path: Path, year: int, absent: list[Any]) -> MissingFiles:
    what = f"the files for {year} are not there: {listed(absent)}"
    return MissingFiles(Problem(path.name, what, "Put them in place, or run another year."))


def read_settings(path: Path) -> tuple[str, dict[str, Any]]:
    """Return a study file's text and its unchecked settings, or raise InputError."""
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
    return text, _parse_toml(path, text)


def _parse_toml(path: Path, text: str) -> dict[str, Any]:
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


def _validate_study(path: Path, text: str, settings: dict[str, Any]) -> Study:
    model = _choose_model(path.name, text, settings)
    try:
        return model.model_validate({"name": path.stem} | settings, context={"folder": path.parent})
    except ValidationError as error:
        causes = [fault.get("ctx", {}).get("error") for fault in error.errors()]
        if "year" in settings and all(isinstance(cause, NoFileMatches) for cause in causes):
            raise _missing_files(path, settings["year"], causes) from None
        raise _explain_errors(error, model, settings, path.name, text) from None


def parse_keywords(model: type[AnySettings], keywords: dict[str, Any]) -> AnySettings:
    """One table of the study file, from a task's keywords. Raises InputError as a file would."""
    try:
        return model.model_validate(keywords)
    except ValidationError as error:
        raise _explain_errors(error, model, keywords, "the keywords", "") from None


def _explain_errors(
    error: ValidationError, model: type[BaseModel], settings: dict[str, Any], file: str, text: str
) -> InputError:
    """Reword pydantic's errors as problems with a line and a remedy."""
    known = [key for key in _known_keys(model) if key != ("year",)]
    # One wrong value fails each member of a union: report the first.
    errors = error.errors()[:_MOST_FAULTS]
    faults = {_key_of_fault(fault, settings): fault for fault in reversed(errors)}
    return InputError(
        *(_describe_fault(file, text, key, fault, known) for key, fault in reversed(faults.items()))
    )


def _choose_model(file: str, text: str, settings: dict[str, Any]) -> type[Study]:
    """The model for this study: an item test or a rated assessment."""
    if "ratings" in settings and "responses" in settings:
        lines = sorted(filter(None, (_find_line(text, (key,)) for key in ("responses", "ratings"))))
        remedy = "A study is an item test or a rated assessment. Write a study file for each."
        what = "it has both [responses] and [ratings]"
        raise InputError(Problem(file, what, remedy, tuple(map(Place, lines))))
    # A misspelt [ratings] should be told so, not that [responses] is missing.
    rated = difflib.get_close_matches("ratings", [key.lower() for key in settings], cutoff=0.75)
    return RatingStudy if rated and "responses" not in settings else ItemStudy


def _known_keys(kind: Any, above: Key = ()) -> Iterator[Key]:
    """Every key that a model knows, with the tables that it is in."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            yield (*above, name)
            yield from _known_keys(field.annotation, (*above, name))
    for member in get_args(kind):
        yield from _known_keys(member, above)


def _key_of_fault(fault: ErrorDetails, settings: Any) -> Key:
    """The part of an error's location that is in the file, without pydantic's names for types."""
    key: list[str] = []
    for part in fault["loc"]:
        if isinstance(settings, dict) and part in settings:
            key.append(str(part))
            settings = settings[part]
    return (*key, str(fault["loc"][-1])) if fault["type"] == "missing" else tuple(key)


def _format_key(key: Key) -> str:
    """A key as messages show it, such as "[model] type"."""
    return f"[{'.'.join(key[:-1])}] {key[-1]}" if len(key) > 1 else "".join(key)


def _describe_fault(
    file: str, text: str, key: Key, fault: ErrorDetails, known: list[Key]
) -> Problem:
    if fault["type"] == "missing":
        return Problem(file, f"{_format_key(key)} is missing", "Add it.")
    line = _find_line(text, key)
    if fault["type"] != "extra_forbidden":
        value = None if isinstance(fault["input"], dict) else str(fault["input"])
        message = fault["msg"].removeprefix("Value error, ").replace("Input should", "It should")
        remedy = f"{message[0].upper()}{message[1:]}."
        places = (Place(line, value=value),) if line else ()
        return Problem(file, f"{_format_key(key) or 'the study'} cannot be used", remedy, places)
    siblings = {other[-1].lower(): other[-1] for other in known if other[:-1] == key[:-1]}
    nearest = difflib.get_close_matches(key[-1].lower(), siblings, n=1, cutoff=0)
    remedy = f"The nearest known key is {siblings[nearest[0]]!r}."
    if elsewhere := [_format_key(other) for other in known if other[-1] == key[-1]]:
        remedy += f" There is also {listed(elsewhere)}."
    places = (Place(line),) if line else ()
    return Problem(file, f"{_format_key(key)} is not a known key", remedy, places)


def _find_line(text: str, key: Key) -> int | None:
    """Where a key is written, found by looking for each of its parts in turn."""
    position = None
    for part in key:
        pattern = re.compile(rf"""(?m)^[^#\n]*?(?<![\w-])["']?{re.escape(part)}["']?\s*[=\].]""")
        if match := pattern.search(text, position or 0):
            position = match.start()
    return None if position is None else text.count("\n", 0, position) + 1
