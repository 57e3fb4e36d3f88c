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
    """The lines of a study file to be saved at `path`, and any items file to go with it."""

    path: Path
    items: pl.DataFrame | None = None
    lines: list[str] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)  # those that scores depend on
    questions: list[str] = field(default_factory=list)  # `run` stops until they are answered
    doubts: list[str] = field(default_factory=list)  # the questions that need a `to_do` line

    @cached_property
    def items_path(self) -> Path:
        """An unused name for the items file.

        While there are doubts it is not "items", which a later init would take for the user's own.
        """
        name, stem = "unconfirmed" if self.doubts else "items", self.path.stem
        stems = chain([name, f"{stem}-{name}"], (f"{stem}-{name}-{n}" for n in count(2)))
        return next(p for s in stems if not os.path.lexists(p := self.path.with_name(f"{s}.csv")))

    @property
    def text(self) -> str:
        """The study file, with a `to_do` line for each doubt at the top."""
        head = "# TO DO: settle each of these and delete its line. Until then, nothing is scored."
        doubts = [f"to_do.{n} = {self._toml(text)}" for n, text in enumerate(self.doubts, start=1)]
        return "\n".join([*([head, *doubts, ""] if doubts else []), *self.lines, ""])

    def table(self, name: str) -> None:
        """Start the table [name]."""
        self.lines += ["", f"[{name}]"]

    def comment(self, text: str) -> None:
        """Add `text` as comment lines."""
        self.lines += [f"# {line}" for line in textwrap.wrap(_blank_controls(text), 96)]

    def guess(self, text: str, **settings: Value) -> None:
        """Add `settings` under the comment `text`, and list it as a guess to be checked."""
        self.guesses.append(_blank_controls(text))
        self.comment(text)
        for key, value in settings.items():
            self.set(key, value)

    def ask(self, text: str, **offers: Value) -> None:
        """Ask about something that `check` refuses anyway. `offers` are written as comments."""
        self.questions.append(_blank_controls(text))
        self.comment(f"TO DO: {text}")
        for key, value in offers.items():
            self.set(f"# {key}", value)

    def doubt(self, text: str) -> None:
        """Ask about a study that would run as it stands, and stop it with a `to_do` line."""
        self.questions.append(_blank_controls(text))
        self.doubts.append(_blank_controls(text))

    def set(self, key: str, value: Value, why: str = "") -> None:
        """Add one setting, under the comment `why`."""
        self.comment(why)
        self.lines.append(f"{key} = {self._toml(value)}")

    def save(self) -> None:
        """Write both files or neither, and never over one that has appeared meanwhile."""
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
            return self._toml(_relative_path(self.path.parent, value))
        if isinstance(value, str | int | float):
            # JSON's escapes are TOML's too, but JSON leaves DEL as it is.
            return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
        if isinstance(value, Mapping):
            pairs = (f"{self._toml(key)} = {self._toml(member)}" for key, member in value.items())
            return f"{{ {', '.join(pairs)} }}"
        return f"[{', '.join(map(self._toml, value))}]"


def _relative_path(folder: Path, path: Path) -> str:
    folder, path = folder.resolve(), path.parent.resolve() / path.name
    relative = Path(os.path.relpath(path, folder)) if path.drive == folder.drive else path
    # A study file reads a leading ~ as the home folder.
    return (path if str(relative).startswith("~") else relative).as_posix()


def _blank_controls(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)
