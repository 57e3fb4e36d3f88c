"""Handles to files in the cache, each named by the hash of its contents."""

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_jsonable_python

from ...schemas.errors import SetupError
from ..files.disk import draft_in, file_sha256, file_stamp
from .folder import cache_folder
from .prune import no_pruning

ROW_GROUP = 65_536
TICK_NS = 20_000_000  # a second write this soon after the first may get the same date

_checked: dict[Path, tuple[int, ...] | None] = {}


class Stored(BaseModel):
    """A file in the cache in force. `rows` is set for tables."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    suffix: str = Field(pattern=r"^(\.\w+)*$")
    rows: int | None = None

    @property
    def path(self) -> Path:
        return cache_folder() / "data" / f"{self.sha256}{self.suffix}"

    def read(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        table = self.scan()
        if columns is not None:
            # By position, as Polars reads names such as "*" and "^a$" as patterns.
            position = {name: index for index, name in enumerate(table.collect_schema())}
            table = table.select(pl.nth([position[name] for name in columns]))
        return table.collect()

    def scan(self) -> pl.LazyFrame:
        return pl.scan_parquet(self.path, glob=False, hive_partitioning=False)

    def read_json(self) -> Any:
        return json.loads(self.read_bytes())

    def read_bytes(self) -> bytes:
        return self.path.read_bytes()

    def is_intact(self) -> bool:
        """Reads the whole file."""
        try:
            stamp = file_stamp(self.path)
            intact = file_sha256(self.path) == self.sha256
        except OSError:
            return False
        _remember(self.path, stamp if intact else None)
        return intact

    def is_untouched(self) -> bool:
        """Whether this process wrote or checked the file, and nothing has changed it since."""
        try:
            return _checked.get(self.path) == file_stamp(self.path)
        except OSError:
            return False

    def require_intact(self) -> None:
        if not self.is_intact():
            raise SetupError(f"{self.path} was changed or removed during the run. Run again.")


def _remember(path: Path, stamp: tuple[int, ...] | None) -> None:
    _checked[path] = stamp if stamp and time.time_ns() - stamp[0] > TICK_NS else None


def store(frame: pl.DataFrame | pl.LazyFrame) -> Stored:
    """Keep a table as Parquet. A lazy one is streamed, so it need not fit in memory."""

    def write(draft: Path) -> int:
        try:
            # Row groups of a fixed size make the bytes the same however the frame is chunked.
            frame.lazy().sink_parquet(draft, compression="snappy", row_group_size=ROW_GROUP)
        except pl.exceptions.ComputeError as error:
            _, is_disk, reason = str(error).partition("underlying IO error: ")
            if is_disk:
                raise OSError(reason) from error
            raise
        return pl.scan_parquet(draft, glob=False).select(pl.len()).collect().item()

    return _keep(write, ".parquet")


def store_json(value: Any) -> Stored:
    return store_bytes(exact_json(value).encode(), ".json")


def store_bytes(data: bytes, suffix: str) -> Stored:
    def write(draft: Path) -> None:
        draft.write_bytes(data)

    return _keep(write, f".{suffix.removeprefix('.')}")


def exact_json(value: Any) -> str:
    """JSON that keeps NaN and infinities, which pydantic's own would turn into null."""
    return json.dumps(value, default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump()
    return value.tolist() if hasattr(value, "tolist") else to_jsonable_python(value)


def _keep(write: Callable[[Path], int | None], suffix: str) -> Stored:
    with draft_in(cache_folder() / "data") as draft:
        rows = write(draft)
        stored = Stored(sha256=file_sha256(draft), suffix=suffix, rows=rows)
        with no_pruning(cache_folder()):
            draft.replace(stored.path)
            _remember(stored.path, file_stamp(stored.path))
    return stored
