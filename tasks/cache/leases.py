"""How runs tell pruning what to leave alone.

A run holds a lease, and pruning keeps whatever was used since the oldest live lease began. Each
use dates its file under the lock that pruning holds, so none can slip between look and removal.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from ..disk import PRIVATE_FILE, is_locked, private_folder, writing_to


@contextmanager
def no_pruning(cache: Path) -> Iterator[None]:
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
