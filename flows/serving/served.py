"""A study as `scoreband serve` knows it, whether or not this year's files have arrived."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from ...schemas.errors import InputError
from ...schemas.study import ItemStudy
from ...schemas.study.load import files_of, load_study, read_settings
from ...schemas.study.operations import YEAR, MissingFiles, Schedule
from ...tasks.items.forms import CREDIT_TO_ALL
from ...tasks.items.inputs.item_map import key_options
from ...tasks.items.inputs.plan import read_items_and_bank
from ...tasks.reported.mixtures import mixture_path
from ..runner import run_name


@dataclass(frozen=True)
class Bank:
    place: str
    items: list[str]
    lacking: set[str]  # items that a run would calibrate without being asked to


@dataclass(frozen=True)
class Served:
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
        name = self.name.replace(YEAR, "").strip(" -_.,") or self.path.stem
        return re.sub("[/%&<>]", "-", name)  # Prefect refuses these

    def run_name(self, year: int | None, reason: str) -> str:
        return f"{run_name(self.name.replace(YEAR, str(year)), year)}, {reason}"

    def year_at(self, moment: datetime) -> int | None:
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
                unwatched = [*files_of(getattr(data, "file", None)), *files_of(study.report)]
                files, saved = files_of(study), mixture_path(study)
                files += [saved] if saved and saved.exists() else []
                return year, [file for file in files if file not in unwatched]
        return None

    def bank(self, year: int | None) -> Bank | None:
        """None if the study has none, or has a fault that would refuse a run anyway."""
        with suppress(InputError):
            study = load_study(self.path, year)
            if isinstance(study, ItemStudy) and (source := study.model.bank):
                items = study.items or study.responses
                if any(file.is_fifo() for file in files_of([items, source])):
                    return None
                item_map, bank = read_items_and_bank(items, source, study.model.type)
                rows = item_map.frame.select("item_id", "role", "key").iter_rows()
                used = {
                    item
                    for item, role, key in rows
                    if role != "dropped" and key_options(key) != CREDIT_TO_ALL
                }
                # As written, so that a pattern is the same bank when one of its files is gone.
                place = repr(read_settings(self.path)[1]["model"]["bank"]).replace(YEAR, str(year))
                ids = bank["item_id"].to_list()
                return Bank(place, ids, used.difference(ids, study.model.recalibrate))
        return None


def say(text: str) -> None:
    print(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {text}", flush=True)
