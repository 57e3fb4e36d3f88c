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
from .source import Names, TableSource, plain_names
from .wording import Wording

Share = Annotated[float, Field(gt=0, lt=1)]
Band = Literal["personal", "model", "calibrated"]
FalseAlarmRate = Annotated[float, Field(ge=0.0005, le=0.25)]

RUN_ID = re.compile(r"\d{8}T\d{6}\.\d{6}Z")

YEAR = "{year}"
YEARS = range(1000, 10_000)


class ScaleSettings(Settings):
    """Scale score = slope * theta + intercept. `levels` gives the lowest score of each level."""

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
        return self.lowest, self.highest


class Norms(Settings):
    table: TableSource | None = None
    local: bool = False
    # Kept columns, such as grade, each of whose groups has its own norms.
    by: Annotated[Names, AfterValidator(plain_names)] = ()


class ReportSettings(Settings):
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
        """Those of the data that the reports need."""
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
        return logo and _file_of_kind(logo, (".png", ".jpg", ".jpeg", ".svg"))

    @field_validator("fonts")
    @classmethod
    def _are_fonts(cls, fonts: tuple[Path, ...]) -> tuple[Path, ...]:
        return tuple(_file_of_kind(font, (".ttf", ".otf", ".ttc", ".otc")) for font in fonts)


def check_reporting(
    section: str,
    kept: Sequence[str],
    groups: Iterable[str],
    scale: ScaleSettings | None,
    *tables: TableSource | None,
) -> None:
    """What the scale, supplied tables and groups need of each other, and of the data's section."""
    if unread := [name for name in groups if name not in kept]:
        raise ValueError(f"list {unread} under `keep` in [{section}], to show or group by them")
    chances = [f"p_{level}" for level in scale.levels] if scale else []
    if clashes := [name for name in kept if name in chances]:
        raise ValueError(f"`keep` names {clashes}, which the scores table has as well")
    if scale is None and any(tables):
        raise ValueError("a supplied `table` is in scale scores, so the study needs a [scale]")


def _file_of_kind(path: Path, suffixes: tuple[str, ...]) -> Path:
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"give a file that ends in {', '.join(suffixes)}")
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


class Release(Settings):
    accept: Names = ()  # ids from the checks table
    reason: str | None = None

    @model_validator(mode="after")
    def _acceptance_has_a_reason(self) -> Self:
        if self.accept and not (self.reason or "").strip():
            raise ValueError("`accept` needs a `reason`: who decided, and why")
        return self


def _id_or_folder(text: str, info: ValidationInfo) -> str:
    folder = (info.context or {}).get("folder", Path())
    return text if RUN_ID.fullmatch(text) else str(folder / Path(text).expanduser())


RunName = Annotated[str, Field(min_length=1), AfterValidator(_id_or_folder)]
"""The id of a run in the out folder, or the path of a run's folder from the study file."""


class Rescoring(Settings):
    compare_with: RunName | None = None
    hold_harmless: RunName | None = None
    responses_replaced: bool = False  # the named runs are of this sitting, however unlike it
    reason: str | None = None
    approved_by: str | None = None


class MissingFiles(InputError):
    """A year's files are absent. The text names paths alone, so Prefect may have it."""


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
    """What `scoreband serve` does with the study. No score depends on it."""

    cron: str | None = None
    timezone: str | None = None  # by default the serving machine's
    rerun_on_change: bool = True
    settle_seconds: float = Field(default=10, ge=1, le=86_400)

    @property
    def zone(self) -> ZoneInfo:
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


class Operated(Settings):
    """What every kind of study has."""

    schedule: Schedule = Schedule()
    rescoring: Rescoring = Rescoring()
    release: Release = Release()
    year: int | None = None  # set by the loader, where the file has {year}
