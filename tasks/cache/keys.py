"""What a stage's result depends on: the code, the libraries and the arguments."""

import hashlib
import json
import platform
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date, time
from enum import Enum
from functools import cache
from importlib import metadata
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from ..files.disk import file_sha256

T = TypeVar("T")

PACKAGE = Path(__file__).parents[2]
SOURCE_FOLDERS = ("cli", "flows", "tasks", "schemas", "psychometrics")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


@cache
def versions() -> dict[str, str]:
    """Python, scoreband and each installed library that it depends on."""
    found = {"python": platform.python_version()}
    for requirement in ["scoreband", *(metadata.requires("scoreband") or [])]:
        name = re.split(r"[^\w.-]", requirement, maxsplit=1)[0]
        if re.search(r"extra == .(test|dask)", requirement):  # no result depends on these
            continue
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


@cache
def code_hash() -> str:
    """Covers every source file and template of the package, and the library versions."""
    sources = {
        path.relative_to(PACKAGE).as_posix(): file_sha256(path)
        for folder in SOURCE_FOLDERS
        for path in (PACKAGE / folder).rglob("[!.]*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    return digest([sorted(sources.items()), versions()])


def describe(value: Any, describe_path: Callable[[Path], Any]) -> Any:
    """JSON that differs whenever a stage could tell two values apart, order of keys included."""

    def each(values: Any) -> list[Any]:
        return [describe(item, describe_path) for item in values]

    match value:
        case Enum():
            return {type(value).__qualname__: value.name}
        case None | bool() | int() | float() | str():
            return value
        case Integral():  # NumPy's
            return int(value)
        case Path():
            return {"file": describe_path(value)}
        case date() | time():
            return {"time": value.isoformat()}
        case list() | tuple():
            return each(value)
        case set() | frozenset():
            return {"set": sorted(each(value), key=json.dumps)}
        case Mapping():
            return {"dict": each(value.items())}
        case BaseModel():
            given = sorted(value.model_fields_set)
            return {type(value).__qualname__: each(_members(value)), "given": given}
        case _ if is_dataclass(value):
            return {type(value).__qualname__: each(_members(value))}
    raise TypeError(f"A stage cannot be keyed on a {type(value).__name__}: store it first.")


def find(kind: type[T], value: Any) -> Iterator[T]:
    """Every instance of `kind` in a value, however deep."""
    if isinstance(value, kind):
        yield value
    elif not isinstance(value, str | int | float):
        for member in _members(value):
            yield from find(kind, member)


def _members(value: Any) -> list[Any]:
    match value:
        case BaseModel():
            return [member for _, member in value]
        case Mapping():
            return list(value.items())
        case list() | tuple() | set() | frozenset():
            return list(value)
        case _ if is_dataclass(value):
            return [getattr(value, field.name) for field in fields(value)]
    return []
