"""The cache's size, and making it smaller while runs are in progress.

A run holds a lease, and pruning keeps whatever was used since the oldest live lease began. Each
use dates its file under the lock that pruning holds, so none can slip between look and removal.
"""

import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from ..files.disk import PRIVATE_FILE, is_locked, private_folder, writing_to

SHA256 = re.compile(r"[0-9a-f]{64}")
Files = dict[Path, os.stat_result]


@contextmanager
def no_pruning(cache: Path) -> Iterator[None]:
    """Hold off pruning for the length of the block."""
    lock = FileLock(cache / "prune.lock", mode=PRIVATE_FILE)
    with lock.acquire(poll_interval=0.002):
        yield


@contextmanager
def leased(cache: Path) -> Iterator[Path]:
    """For the length of a run. The system frees the lock however the process ends."""
    lease = cache / "leases" / f"{uuid4().hex}.run"
    lock = FileLock(lease.with_suffix(".lock"), mode=PRIVATE_FILE)
    with writing_to(cache), no_pruning(cache):
        private_folder(lease.parent)
        lock.acquire()
        lease.touch(PRIVATE_FILE)
    try:
        yield lease
    finally:
        lock.release()
        remove_lease(lease)


def remove_lease(lease: Path) -> None:
    """Delete a lease and its lock file."""
    lease.unlink(missing_ok=True)
    lease.with_suffix(".lock").unlink(missing_ok=True)


def live_leases(cache: Path) -> list[float]:
    """When each run in progress began, by the disk's clock. Dead runs' leases are removed."""
    began = []
    for lease in cache.glob("leases/*.run"):
        try:
            time = lease.stat().st_mtime
        except FileNotFoundError:
            continue
        if is_locked(lease.with_suffix(".lock")):
            began.append(time)
        else:
            remove_lease(lease)
    return began


@dataclass(frozen=True)
class Usage:
    """A cache's size in bytes and results, and when they were last used."""

    bytes: int
    results: int
    oldest_use: float | None  # seconds since 1970
    newest_use: float | None
    runs_in_progress: int


def usage(cache: Path) -> Usage:
    """Measure a cache folder, which need not exist."""
    if not cache.is_dir():
        return Usage(0, 0, None, None, 0)
    with writing_to(cache), no_pruning(cache):
        files, running = _files(cache), live_leases(cache)
    uses = [files[record].st_mtime for record in _records(files)]
    oldest, newest = min(uses, default=None), max(uses, default=None)
    return Usage(_size(files, files), len(uses), oldest, newest, len(running))


def prune(cache: Path, used_since: float = -math.inf, max_bytes: float = math.inf) -> int:
    """Keep the results used since a time, newest first, as far as they fit. Returns bytes freed.

    What a run in progress has used is kept regardless.
    """
    if not cache.is_dir():
        return 0
    with writing_to(cache), no_pruning(cache):
        running_since = min(live_leases(cache), default=math.inf)
        files = _files(cache)
        kept = {path for path, status in files.items() if status.st_mtime >= running_since}
        size = _size(kept, files)
        data: dict[str, set[Path]] = {}
        for path in files:
            if path.parent.name == "data":
                data.setdefault(path.name.partition(".")[0], set()).add(path)
        for record in sorted(_records(files), key=lambda path: -files[path].st_mtime):
            named = SHA256.findall(record.read_text("ascii", errors="replace"))
            needed = {record}.union(*(data.get(name, ()) for name in named)) - kept
            size += _size(needed, files)
            used = files[record].st_mtime
            if used < running_since and (used < used_since or size > max_bytes):
                break
            kept |= needed
        for path in files.keys() - kept:
            path.unlink(missing_ok=True)
    return _size(files.keys() - kept, files)


def _files(cache: Path) -> Files:
    """Only the files that the cache itself writes, whatever else has been put there."""
    found = {}
    for path in [*cache.glob("data/*"), *cache.glob("records/*")]:
        if SHA256.match(path.name) or path.suffix == ".draft":
            with suppress(FileNotFoundError):  # a draft that was given up just now
                found[path] = path.stat()
    return found


def _records(files: Files) -> list[Path]:
    return [path for path in files if path.parent.name == "records" and path.suffix == ".json"]


def _size(paths: Iterable[Path], files: Files) -> int:
    return sum(files[path].st_size for path in paths)
