"""Tables and files in the cache, each named by the hash of its contents.

A cache folder holds `data/` (these contents) and `records/` (the results of tasks). With no cache
in force, everything here stays in memory.
"""

import hashlib
import io
import json
import os
import re
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
from pydantic_core import to_jsonable_python

from ...schemas.errors import SetupError
from ..files.disk import draft_in, file_sha256, file_stamp, private_folder, writing_to
from .prune import no_pruning

Frame = pl.DataFrame | pl.LazyFrame

ROW_GROUP = 65_536
TICK_NS = 20_000_000  # a second write this soon after the first may get the same date

_folder: ContextVar[Path | None] = ContextVar("cache folder", default=None)
_verified: dict[Path, tuple[int, ...] | None] = {}  # each file's stamp when it was last sound
_scanned: dict[int, "StoredFile"] = {}  # by the id of a live frame, the file that it reads


@contextmanager
def using_cache(folder: Path | str) -> Iterator[Path]:
    """Within the block, tasks keep their results in `folder` and reuse what is there."""
    folder = Path(folder).absolute()
    with writing_to(folder):
        private_folder(folder)
    token = _folder.set(folder)
    try:
        yield folder
    finally:
        _folder.reset(token)


def cache_folder() -> Path | None:
    """The cache in force, if there is one."""
    return _folder.get()


@dataclass(frozen=True)
class StoredFile:
    """A file that a task made, such as a report. `rows` is set for a table."""

    sha256: str
    suffix: str
    rows: int | None = None
    source: Path | bytes = field(default=b"", compare=False, repr=False)  # a cache, or the bytes

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[0-9a-f]{64}(\.\w+)*", self.sha256 + self.suffix):
            raise ValueError("A hash and a suffix must not lead out of the cache.")

    @property
    def path(self) -> Path:
        """Where it is in its cache."""
        assert isinstance(self.source, Path), "it was made with no cache in force"
        return self.source / "data" / f"{self.sha256}{self.suffix}"

    def read_bytes(self) -> bytes:
        """Its contents."""
        return self.source if isinstance(self.source, bytes) else self.path.read_bytes()

    def read_json(self) -> Any:
        """The value that `store_json` was given."""
        return json.loads(self.read_bytes())

    def scan(self) -> pl.LazyFrame:
        """A table's file as a frame. `file_of` finds the file again without reading it."""
        frame = pl.scan_parquet(self.path, glob=False, hive_partitioning=False)
        _scanned[id(frame)] = self
        weakref.finalize(frame, _scanned.pop, id(frame), None)
        return frame

    def is_intact(self) -> bool:
        """Whether it still has its hash. This reads the whole file."""
        try:
            stamp = file_stamp(self.path)
            intact = file_sha256(self.path) == self.sha256
        except OSError:
            return False
        _remember(self.path, stamp if intact else None)
        return intact

    def _is_untouched(self) -> bool:
        """Whether this process wrote or checked the file, and nothing has changed it since."""
        try:
            return _verified.get(self.path) == file_stamp(self.path)
        except OSError:
            return False

    def require_intact(self) -> None:
        """Raise SetupError unless it still has its hash."""
        if not (self._is_untouched() or self.is_intact()):
            raise SetupError(f"{self.path} was changed or removed during the run. Run again.")


def store(frame: Frame) -> pl.LazyFrame:
    """The same table, read from the cache from now on so that it takes no memory."""
    if cache_folder() is None:
        return frame.lazy().collect().lazy()
    return frame if isinstance(frame, pl.LazyFrame) and _file_in(frame) else file_of(frame).scan()


def file_of(frame: Frame) -> StoredFile:
    """The cache's file with this table. A new lazy one is streamed, so it need not fit memory."""

    def write(draft: Path) -> int:
        try:
            _write_parquet(frame, draft)
        except pl.exceptions.ComputeError as error:
            _, is_disk, reason = str(error).partition("underlying IO error: ")
            if is_disk:
                raise OSError(reason) from error
            raise
        return pl.scan_parquet(draft, glob=False).select(pl.len()).collect().item()

    return _file_in(frame) or _keep(write, ".parquet")


def hash_of(frame: Frame) -> str:
    """The SHA-256 of the table as a Parquet file."""
    if isinstance(frame, pl.LazyFrame) and cache_folder():
        return file_of(frame).sha256
    _write_parquet(frame, buffer := io.BytesIO())
    return hashlib.sha256(buffer.getbuffer()).hexdigest()


def count_rows(frame: Frame) -> int:
    """The height of a table, without reading it."""
    if isinstance(frame, pl.DataFrame):
        return frame.height
    file = _scanned.get(id(frame))
    return (file and file.rows) or frame.select(pl.len()).collect().item()


def store_bytes(data: bytes, suffix: str) -> StoredFile:
    """Keep a file's contents. `suffix` is such as ".html"."""

    def write(draft: Path) -> None:
        draft.write_bytes(data)

    if cache_folder() is None:
        return StoredFile(hashlib.sha256(data).hexdigest(), suffix, source=data)
    return _keep(write, suffix)


def store_json(value: Any) -> StoredFile:
    """Keep a value as JSON, with its NaN and infinities."""

    def plain(member: Any) -> Any:
        return member.tolist() if hasattr(member, "tolist") else to_jsonable_python(member)

    return store_bytes(json.dumps(value, default=plain).encode(), ".json")


def _file_in(frame: Frame) -> StoredFile | None:
    file = _scanned.get(id(frame))
    return file if file and file.source == cache_folder() else None


def _write_parquet(frame: Frame, target: Path | io.BytesIO) -> None:
    # Row groups of a fixed size make the bytes the same however the frame is chunked.
    frame.lazy().sink_parquet(target, compression="snappy", row_group_size=ROW_GROUP)


def _keep(write: Callable[[Path], int | None], suffix: str) -> StoredFile:
    folder = cache_folder()
    assert folder is not None, "no cache is in force"
    with draft_in(folder / "data") as draft:
        rows = write(draft)
        # Dated a tick back, any later write shows in its date, and it need not be hashed again.
        os.utime(draft, ns=(written := time.time_ns() - TICK_NS, written))
        file = StoredFile(sha256=file_sha256(draft), suffix=suffix, rows=rows, source=folder)
        with no_pruning(folder):
            draft.replace(file.path)
            _remember(file.path, file_stamp(file.path))
    return file


def _remember(path: Path, stamp: tuple[int, ...] | None) -> None:
    _verified[path] = stamp if stamp and time.time_ns() - stamp[0] > TICK_NS else None
