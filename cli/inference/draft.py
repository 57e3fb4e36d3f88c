"""A study file in the making: each setting under the evidence for it."""

import json
import os
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count
from pathlib import Path

import polars as pl

from ...schemas.errors import SetupError
from ...tasks.files.disk import writing_to
from ...tasks.spreadsheet import write_csv

Value = str | bool | int | float | Path | Sequence["Value"] | Mapping[str, "Value"]


@dataclass
class Draft:
    path: Path
    items: pl.DataFrame | None = None
    lines: list[str] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)  # those that scores depend on
    questions: list[str] = field(default_factory=list)  # `run` stops until they are answered
    doubts: list[str] = field(default_factory=list)  # the questions that need a `to_do` line

    @cached_property
    def items_path(self) -> Path:
        """A free name. A later init must not take a doubtful reading for the user's items file."""
        name, stem = "unconfirmed" if self.doubts else "items", self.path.stem
        stems = chain([name, f"{stem}-{name}"], (f"{stem}-{name}-{n}" for n in count(2)))
        return next(p for s in stems if not os.path.lexists(p := self.path.with_name(f"{s}.csv")))

    @property
    def text(self) -> str:
        head = "# TO DO: settle each of these and delete its line. Until then, nothing is scored."
        doubts = [f"to_do.{n} = {self._toml(text)}" for n, text in enumerate(self.doubts, start=1)]
        return "\n".join([*([head, *doubts, ""] if doubts else []), *self.lines, ""])

    def table(self, name: str) -> None:
        self.lines += ["", f"[{name}]"]

    def comment(self, text: str) -> None:
        self.lines += [f"# {line}" for line in textwrap.wrap(_printable(text), 96)]

    def guess(self, text: str, **settings: Value) -> None:
        self.guesses.append(_printable(text))
        self.comment(text)
        for key, value in settings.items():
            self.set(key, value)

    def ask(self, text: str, **offers: Value) -> None:
        """A question about something that `check` refuses anyway, with settings to turn on."""
        self.questions.append(_printable(text))
        self.comment(f"TO DO: {text}")
        for key, value in offers.items():
            self.set(f"# {key}", value)

    def doubt(self, text: str) -> None:
        """A question about a study that would run as it stands, so a `to_do` line stops it."""
        self.questions.append(_printable(text))
        self.doubts.append(_printable(text))

    def set(self, key: str, value: Value, why: str = "") -> None:
        self.comment(why)
        self.lines.append(f"{key} = {self._toml(value)}")

    def save(self) -> None:
        """Both files or neither, and never over one that has appeared meanwhile."""
        try:
            text = self.text.encode()
        except UnicodeEncodeError:
            raise SetupError("The file's path is not valid Unicode. Rename it.") from None
        with writing_to(self.path.parent), ExitStack() as undo:
            for path in [self.path] if self.items is None else [self.path, self.items_path]:
                path.touch(exist_ok=False)
                undo.callback(path.unlink)
            self.path.write_bytes(text)
            if self.items is not None:
                write_csv(self.items.lazy(), self.items_path)
            undo.pop_all()

    def _toml(self, value: Value) -> str:
        if isinstance(value, Path):
            return self._toml(_as_seen_from(self.path.parent, value))
        if isinstance(value, str | int | float):
            # JSON's escapes are TOML's too, but JSON leaves DEL as it is.
            return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
        if isinstance(value, Mapping):
            pairs = (f"{self._toml(key)} = {self._toml(each)}" for key, each in value.items())
            return f"{{ {', '.join(pairs)} }}"
        return f"[{', '.join(map(self._toml, value))}]"


def _as_seen_from(folder: Path, path: Path) -> str:
    folder, path = folder.resolve(), path.parent.resolve() / path.name
    relative = Path(os.path.relpath(path, folder)) if path.drive == folder.drive else path
    # A study file reads a leading ~ as the home folder.
    return (path if str(relative).startswith("~") else relative).as_posix()


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)
