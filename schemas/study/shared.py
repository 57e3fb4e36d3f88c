"""The study-file tables that item tests and rated assessments share."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ..errors import InputError
from .section import Settings, StudyPath
from .source import Names, TableSource, check_plain_names
from .wording import Wording

Share = Annotated[float, Field(gt=0, lt=1)]
Band = Literal["personal", "model", "calibrated"]
FalseAlarmRate = Annotated[float, Field(ge=0.0005, le=0.25)]

RUN_ID = re.compile(r"\d{8}T\d{6}\.\d{6}Z")

YEAR = "{year}"  # stands for the year in a study file
YEARS = range(1000, 10_000)


class MissingFiles(InputError):
    """A year's files are absent. The message names only paths, so Prefect may record it."""


class ScaleSettings(Settings):
    """[scale]: scale score = slope * theta + intercept. `levels` has each level's lowest score."""

    slope: PositiveFloat
    intercept: float
    lowest: float | None = None
    highest: float | None = None
    decimals: int = Field(default=0, ge=0, le=4)
    levels: dict[str, float] = {}

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        lowest = float("-inf") if self.lowest is None else self.lowest
        highest = float("inf") if self.highest is None else self.highest
        if lowest >= highest:
            raise ValueError("`lowest` must be below `highest`")
        if any(end is not None and round(end, self.decimals) != end for end in self.ends):
            raise ValueError("`lowest` and `highest` cannot have more places than `decimals`")
        cuts = sorted(self.levels.values())
        if any(low == high for low, high in pairwise(cuts)) or any(cut > highest for cut in cuts):
            raise ValueError("each level needs a cut of its own, no higher than `highest`")
        return self

    @property
    def ends(self) -> tuple[float | None, float | None]:
        """The lowest and highest scale scores, with None for an open end."""
        return self.lowest, self.highest


class Norms(Settings):
    """[norms]: percentile ranks from a supplied `table`, or `local` ones from this cohort."""

    table: TableSource | None = None
    local: bool = False
    # Kept columns, such as grade, each of whose groups has its own norms.
    by: Annotated[Names, AfterValidator(check_plain_names)] = ()


class ReportSettings(Settings):
    """[report]: the groups, roster and student pages."""

    group_by: Names = ()
    min_group_size: PositiveInt = 10
    title: str | None = Field(default=None, min_length=1, max_length=150)
    logo: StudyPath | None = None
    name: Names | None = None  # kept columns; by default those called name, first_name and the like
    show: Names = ()  # further kept columns for the roster and the student pages
    roster: bool | Literal["by_group"] = True
    students: bool = False
    paper: Literal["a4", "letter"] = "a4"
    font: str | None = None
    fonts: tuple[StudyPath, ...] = ()
    wording: Wording = Wording()

    @property
    def columns(self) -> tuple[str, ...]:
        """The kept columns that the reports need."""
        return (*self.group_by, *(self.name or ()), *self.show)

    @field_validator("students")
    @classmethod
    def _can_print(cls, students: bool) -> bool:
        if students and not (find_spec("typst") and find_spec("pikepdf")):
            raise ValueError(
                'student reports need the pdf extra: in a clone of scoreband, pip install ".[pdf]"'
            )
        return students

    @field_validator("logo")
    @classmethod
    def _is_picture(cls, logo: Path | None) -> Path | None:
        return logo and _check_file(logo, (".png", ".jpg", ".jpeg", ".svg"))

    @field_validator("fonts")
    @classmethod
    def _are_fonts(cls, fonts: tuple[Path, ...]) -> tuple[Path, ...]:
        return tuple(_check_file(font, (".ttf", ".otf", ".ttc", ".otc")) for font in fonts)


def check_reporting(
    section: str,
    kept: Sequence[str],
    groups: Iterable[str],
    scale: ScaleSettings | None,
    *tables: TableSource | None,
) -> None:
    """Raise ValueError unless the reporting settings agree with each other.

    `groups` must be among the columns `kept` in `section`, no kept column may be named like a
    level's probability, and supplied `tables` need a `scale`.
    """
    if unread := [name for name in groups if name not in kept]:
        raise ValueError(f"list {unread} under `keep` in [{section}], to show or group by them")
    chances = [f"p_{level}" for level in scale.levels] if scale else []
    if clashes := [name for name in kept if name in chances]:
        raise ValueError(f"`keep` names {clashes}, which the scores table has as well")
    if scale is None and any(tables):
        raise ValueError("a supplied `table` is in scale scores, so the study needs a [scale]")


def _check_file(path: Path, suffixes: tuple[str, ...]) -> Path:
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"give a file that ends in {', '.join(suffixes)}")
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


class Release(Settings):
    """[release]: the failed checks that someone has accepted, and why."""

    accept: Names = ()  # ids from the checks table
    reason: str | None = None

    @model_validator(mode="after")
    def _acceptance_has_a_reason(self) -> Self:
        if self.accept and not (self.reason or "").strip():
            raise ValueError("`accept` needs a `reason`: who decided, and why")
        return self


def _resolve_run(text: str, info: ValidationInfo) -> str:
    folder = (info.context or {}).get("folder", Path())
    return text if RUN_ID.fullmatch(text) else str(folder / Path(text).expanduser())


RunName = Annotated[str, Field(min_length=1), AfterValidator(_resolve_run)]
"""The id of a run in the out folder, or the path of a run's folder from the study file."""


class Rescoring(Settings):
    """[rescoring]: earlier runs to compare with, or that no result may fall below."""

    compare_with: RunName | None = None
    hold_harmless: RunName | None = None
    responses_replaced: bool = False  # the runs are of this sitting, though the responses differ
    reason: str | None = None
    approved_by: str | None = None


@cache
def _timezones() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones()}


def _local_timezone() -> str:
    from tzlocal import get_localzone_name

    try:
        name = get_localzone_name()
    except LookupError:
        name = None
    return name or "UTC"


class Schedule(Settings):
    """[schedule]: what `scoreband serve` does with the study. No score depends on it."""

    cron: str | None = None
    timezone: str | None = None  # by default the serving machine's
    rerun_on_change: bool = True
    settle_seconds: float = Field(default=10, ge=1, le=86_400)

    @property
    def zone(self) -> ZoneInfo:
        """The time zone that `cron` is read in."""
        return ZoneInfo(self.timezone or _local_timezone())

    @field_validator("cron")
    @classmethod
    def _five_fields(cls, cron: str) -> str:
        from cronsim import CronSim, CronSimError

        advice = 'give minute, hour, day, month and weekday: "0 6 15 6 *" is 06:00 on 15 June'
        if len(cron.split()) != 5:  # programs disagree about the place of a sixth
            raise ValueError(advice)
        try:
            CronSim(cron, datetime.now())
        except CronSimError as error:
            raise ValueError(f"{error}: {advice}") from None
        return " ".join(cron.split())

    @field_validator("timezone")
    @classmethod
    def _known_timezone(cls, name: str) -> str:
        if name.lower() not in _timezones():
            raise ValueError('give a time zone\'s name, such as "America/Chicago" or "UTC"')
        return _timezones()[name.lower()]


class BaseStudy(Settings):
    """The tables that every kind of study has: its schedule, rescoring and release."""

    schedule: Schedule = Schedule()
    rescoring: Rescoring = Rescoring()
    release: Release = Release()
    year: int | None = None  # set by the loader, where the file has {year}
