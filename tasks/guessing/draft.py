"""A study file in the making: each setting under the evidence for it."""

import json
import os
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

Value = str | bool | int | float | Path | Sequence["Value"] | Mapping[str, "Value"]


@dataclass
class Draft:
    path: Path
    items_path: Path  # a free name, for `items`
    items: pl.DataFrame | None = None
    lines: list[str] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)  # those that scores depend on
    questions: list[str] = field(default_factory=list)  # `run` stops until they are answered

    @property
    def text(self) -> str:
        return "\n".join(self.lines) + "\n"

    def table(self, name: str) -> None:
        self.lines += ["", f"[{name}]"]

    def comment(self, text: str) -> None:
        self.lines += [f"# {line}" for line in textwrap.wrap(_printable(text), 96)]

    def guess(self, text: str) -> None:
        self.guesses.append(_printable(text))
        self.comment(text)

    def ask(self, text: str) -> None:
        self.questions.append(_printable(text))
        self.comment(f"TO DO: {text}")

    def set(self, key: str, value: Value, why: str = "") -> None:
        self.comment(why)
        self.lines.append(f"{key} = {self._toml(value)}")

    def offer(self, key: str, value: Value, why: str = "") -> None:
        """A setting that is left for the user to turn on."""
        self.comment(why)
        self.lines.append(f"# {key} = {self._toml(value)}")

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
