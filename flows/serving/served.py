"""A study as `scoreband serve` knows it, and noticing that its bank or key has changed.

Half a bank is a valid bank, whose missing items would be calibrated afresh, so this errs late,
and takes a bank that has lost items of the test to be still arriving.
Files are polled, as network drives send no events.
"""

import hashlib
import json
import re
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from ...schemas.errors import InputError, listed
from ...schemas.study import ItemStudy
from ...schemas.study.load import list_files, load_study, read_settings
from ...schemas.study.shared import YEAR, MissingFiles, Schedule
from ...tasks.files.disk import draft_in, file_sha256, file_stamp
from ...tasks.sems.calibrated_band import locate_mixtures
from ...tasks.validation.forms import CREDIT_TO_ALL
from ...tasks.validation.items_file import split_key
from ...tasks.validation.plan import read_items_and_bank
from ..runner import run_name


@dataclass(frozen=True)
class Bank:
    """The items that a study's bank has, to tell when some have gone."""

    place: str
    items: list[str]
    lacking: set[str]  # items that a run would calibrate without being asked to


@dataclass(frozen=True)
class Served:
    """A served study's file, name and schedule."""

    path: Path
    name: str  # as written, with any {year}
    schedule: Schedule
    yearly: bool

    @classmethod
    def at(cls, path: Path) -> Self:
        """A fault in the study is raised now, not on the day that it is due."""
        _, settings = read_settings(path)
        with suppress(MissingFiles):
            load_study(path)
        schedule = Schedule.model_validate(settings.get("schedule", {}))
        return cls(path, settings.get("name", path.stem), schedule, YEAR in repr(settings))

    @property
    def deployment_name(self) -> str:
        """Its name in Prefect, which is the same in every year."""
        name = self.name.replace(YEAR, "").strip(" -_.,") or self.path.stem
        return re.sub("[/%&<>]", "-", name)  # Prefect refuses these

    def run_name(self, year: int | None, reason: str) -> str:
        """The name of one of its runs, with the year and why it was started."""
        return f"{run_name(self.name.replace(YEAR, str(year)), year)}, {reason}"

    def year_at(self, moment: datetime) -> int | None:
        """The year to score at this moment. None if the study has no {year}."""
        return moment.astimezone(self.schedule.zone).year if self.yearly else None

    def watched(self) -> tuple[int | None, list[Path]] | None:
        """The latest year whose files are there, and those that say how it is scored.

        That is the bank, the key and any other supplied table, but not the examinees' data.
        """
        this_year = self.year_at(datetime.now(UTC))
        for year in [this_year, this_year - 1] if this_year else [None]:
            with suppress(InputError):
                study = load_study(self.path, year)
                data = getattr(study, "responses" if study.kind == "items" else "ratings")
                unwatched = [*list_files(getattr(data, "file", None)), *list_files(study.report)]
                files, saved = list_files(study), locate_mixtures(study)
                files += [saved] if saved and saved.exists() else []
                return year, [file for file in files if file not in unwatched]
        return None

    def bank(self, year: int | None) -> Bank | None:
        """None if the study has none, or has a fault that would refuse a run anyway."""
        with suppress(InputError):
            study = load_study(self.path, year)
            if isinstance(study, ItemStudy) and (source := study.model.bank):
                items = study.items or study.responses
                if any(file.is_fifo() for file in list_files([items, source])):
                    return None
                item_map, bank = read_items_and_bank(items, source, study.model.type)
                rows = item_map.frame.select("item_id", "role", "key").iter_rows()
                used = {
                    item
                    for item, role, key in rows
                    if role != "dropped" and split_key(key) != CREDIT_TO_ALL
                }
                # As written, so that a pattern is the same bank when one of its files is gone.
                place = repr(read_settings(self.path)[1]["model"]["bank"]).replace(YEAR, str(year))
                ids = bank["item_id"].to_list()
                return Bank(place, ids, used.difference(ids, study.model.recalibrate))
        return None


def say(text: str) -> None:
    """Print a line with the time."""
    print(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {text}", flush=True)


@dataclass(frozen=True)
class Change:
    """Watched files that have changed and settled."""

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
            files = list_files(load_study(served.path, year))
            ages = [time.time() - file.stat().st_mtime for file in files]
        except (InputError, OSError):
            return False  # the run will say what is wrong
        fresh = any(abs(age) < served.schedule.settle_seconds for age in ages)
        return fresh or self._is_unfinished(served, files)

    def accept(self, change: Change) -> None:
        """Remember the change, so that it starts no second run."""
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
