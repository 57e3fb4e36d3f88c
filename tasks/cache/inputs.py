"""The user's files as a run first saw them."""

import os
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISREG
from typing import Self

from ...schemas.errors import InputError, Problem
from ..files.disk import file_sha256


@dataclass(frozen=True)
class InputFile:
    """`sha256` is None for what cannot be read as a file; the stage's reader says why."""

    path: Path
    status: os.stat_result | None
    sha256: str | None

    @classmethod
    def at(cls, path: Path) -> Self:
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
        if self.is_known and self._has_changed():
            raise InputError(
                Problem(
                    self.path.name,
                    "the file changed during the run.",
                    "Run again once it has been saved.",
                )
            )

    def _has_changed(self) -> bool:
        then, now = self.status, _status(self.path)
        if then is None or now is None:
            return then is not now
        if (then.st_size, then.st_mtime_ns) != (now.st_size, now.st_mtime_ns):
            return True
        # A copy can keep size and date, but backup tools move ctime too: the contents decide.
        touched = then.st_ctime_ns != now.st_ctime_ns
        return touched and self.at(self.path).sha256 != self.sha256


class Inputs:
    """Hashes each file once in a run."""

    def __init__(self) -> None:
        self.seen: dict[Path, InputFile] = {}

    def __getitem__(self, path: Path) -> InputFile:
        if path not in self.seen:
            self.seen[path] = InputFile.at(path)
        return self.seen[path]


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except (OSError, ValueError):
        return None
