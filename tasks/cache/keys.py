"""What a task's result depends on besides its arguments: our code, libraries and users' files."""

import hashlib
import json
import os
import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from stat import S_ISREG
from typing import Any, Self

from ...schemas.errors import refusal
from ..files.disk import file_sha256

PACKAGE = Path(__file__).parents[2]
SOURCE_FOLDERS = ("cli", "flows", "tasks", "schemas", "psychometrics")


def digest(value: Any) -> str:
    """The SHA-256 of a value that JSON can hold."""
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


@dataclass(frozen=True)
class InputFile:
    """A user's file as a run first saw it. `sha256` is None if it cannot be read as a file."""

    path: Path
    status: os.stat_result | None
    sha256: str | None

    @classmethod
    def at(cls, path: Path) -> Self:
        """Hash the file now. If it is missing, the task that reads it says so."""
        status = _status(path)
        try:
            sha256 = file_sha256(path) if status and S_ISREG(status.st_mode) else None
        except OSError:
            sha256 = None
        return cls(path, status, sha256)

    @property
    def is_known(self) -> bool:
        """False for a folder or a pipe, whose contents no key covers."""
        return self.status is None or self.sha256 is not None

    def require_unchanged(self) -> None:
        """Raise InputError if the file has changed since it was hashed."""
        if self.is_known and self._has_changed():
            remedy = "Run again once it has been saved."
            raise refusal(self.path.name, "the file changed during the run.", remedy)

    def _has_changed(self) -> bool:
        then, now = self.status, _status(self.path)
        if then is None or now is None:
            return then is not now
        if (then.st_size, then.st_mtime_ns) != (now.st_size, now.st_mtime_ns):
            return True
        # A copy can keep size and date, but backup tools move ctime too: the contents decide.
        touched = then.st_ctime_ns != now.st_ctime_ns
        return touched and self.at(self.path).sha256 != self.sha256


class FilesRead(dict[Path, InputFile]):
    """The files that a run has read. Each is hashed when it is first looked up."""

    def __missing__(self, path: Path) -> InputFile:
        return self.setdefault(path, InputFile.at(path))


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except (OSError, ValueError):
        return None
