"""When a study runs, and which year's files it reads."""

from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from pydantic import Field, field_validator

from ..errors import InputError
from .release import Release
from .rescoring import Rescoring
from .section import Section

YEAR = "{year}"
YEARS = range(1000, 10_000)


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


class Schedule(Section):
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


class Operated(Section):
    """What every kind of study has."""

    schedule: Schedule = Schedule()
    rescoring: Rescoring = Rescoring()
    release: Release = Release()
    year: int | None = None  # set by the loader, where the file has {year}
