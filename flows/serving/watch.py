"""Noticing that a bank or key has changed, once it has finished being written.

Half a bank is a valid bank, whose missing items would be calibrated afresh, so this errs late,
and takes a bank that has lost items of the test to be still arriving.
Files are polled, as network drives send no events.
"""

import hashlib
import json
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...schemas.errors import InputError, listed
from ...schemas.study.load import files_of, load_study
from ...tasks.disk import draft_in, file_sha256, file_stamp
from .served import Served, say


@dataclass(frozen=True)
class Change:
    year: int | None
    hashes: dict[str, str]
    names: list[str]  # of the files that differ


class Watch:
    """What was last seen is kept in `folder`, so a change made between two serves counts too."""

    def __init__(self, study: Path, folder: Path) -> None:
        self.memory = folder / f"{hashlib.sha256(bytes(study)).hexdigest()[:16]}.json"
        self.known: dict[str, Any] = {}  # by year, each file's hash; by bank, its items
        with suppress(OSError, ValueError):
            self.known = json.loads(self.memory.read_bytes())
        self.signature: object = None
        self.quiet_since = 0.0
        self.change: Change | None = None  # seen, but not yet acted on
        self.lost: list[str] = []  # items of the test that have gone from the bank
        self.awaited = ""  # as last said

    def poll(self, served: Served) -> Change | None:
        """A change that is ready for its rerun. It is offered until `accept` is called."""
        year, files = served.watched() or (None, [])
        files = [file for file in files if not file.is_fifo()]  # reading one would wait for ever
        try:
            signature = [year, *((file, *file_stamp(file)) for file in [served.path, *files])]
            if signature != self.signature:
                self.change = self._compare(year, {str(file): file_sha256(file) for file in files})
                self.lost = self._lost_items(served, year)
                self.signature, self.quiet_since = signature, time.monotonic()
        except OSError:  # an editor may remove the file before it writes the new one
            self.signature = self.change = None
        if not self.change or time.monotonic() - self.quiet_since < served.schedule.settle_seconds:
            return None
        return None if self._is_unfinished(served, files) else self.change

    def is_arriving(self, served: Served, year: int | None) -> bool:
        """Whether any file that a run would read is still being written."""
        try:
            files = files_of(load_study(served.path, year))
            ages = [time.time() - file.stat().st_mtime for file in files]
        except (InputError, OSError):
            return False  # the run will say what is wrong
        fresh = any(abs(age) < served.schedule.settle_seconds for age in ages)
        return fresh or self._is_unfinished(served, files)

    def accept(self, change: Change) -> None:
        self.change = None
        self._remember(str(change.year), change.hashes)

    def _remember(self, key: str, value: object) -> None:
        self.known[key] = value
        with draft_in(self.memory.parent) as draft:
            draft.write_text(json.dumps(self.known), "ascii")
            draft.replace(self.memory)

    def _lost_items(self, served: Served, year: int | None) -> list[str]:
        if (bank := served.bank(year)) is None:
            return []
        if not (lost := [item for item in self.known.get(bank.place, ()) if item in bank.lacking]):
            self._remember(bank.place, bank.items)
        return lost

    def _is_unfinished(self, served: Served, files: list[Path]) -> bool:
        awaited = ""
        if names := [file.name for file in files if _is_open_for_writing(file)]:
            awaited = f"{listed(names)} to be closed"
        elif self.lost:
            awaited = (
                f"the rest of the bank, which no longer has {listed(self.lost)}. "
                "To calibrate them afresh, list them under `recalibrate` in [model]."
            )
        if awaited and awaited != self.awaited:
            say(f"{served.deployment_name}: waiting for {awaited}")
        self.awaited = awaited
        return bool(awaited)

    def _compare(self, year: int | None, hashes: dict[str, str]) -> Change | None:
        before = self.known.get(str(year))
        if not hashes or before == hashes:
            return None
        if before is None:  # a year's files arriving is no change: its schedule says when to run
            self.accept(Change(year, hashes, []))
            return None
        differ = [file for file in hashes if hashes[file] != before.get(file)]
        return Change(year, hashes, [Path(file).name for file in differ or before.keys() - hashes])


def _is_open_for_writing(file: Path) -> bool:
    """Linux refuses a read lease on such a file. Other systems and users' files give no answer."""
    if sys.platform != "linux" or not file.is_file():
        return False
    import fcntl

    try:
        with file.open("rb") as opened:
            fcntl.fcntl(opened, fcntl.F_SETSIG, signal.SIGURG)  # the default signal would end us
            fcntl.fcntl(opened, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
