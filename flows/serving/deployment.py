"""One served study's deployment in Prefect: its schedule, its reruns and the runs that are due."""

import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled
from pydantic import ValidationError

from ...schemas.errors import InputError, Problem, listed
from ...schemas.study.shared import YEARS
from ...tasks.cache.keys import digest
from ..server.local import HORIZON_DAYS
from .served import Served, Watch, say

TAG = "scoreband-serve"
CHANGED = "changed"
TOP_UP_SECONDS = 3600
CLOCK_SKEW = timedelta(minutes=1)  # a run that the server holds to be due must not be deleted
YEAR_FIELD = {
    "title": "Year",
    "description": "Which year's files to score. By default, the year in which the run is due.",
    "type": "integer",
    "minimum": YEARS[0],
    "maximum": YEARS[-1],
}


class Deployment:
    """It names no code or path to run, so the API can start the served studies and nothing else."""

    def __init__(
        self, client: SyncPrefectClient, flow_id: UUID, served: Served, memory: Path
    ) -> None:
        self.client = client
        self.flow_id = flow_id
        self.name = served.deployment_name
        self.watch = Watch(served.path, memory)
        self.fault = ""
        self._register(served)

    def refresh(self) -> None:
        """Follow the study file and the files that it names."""
        try:
            if (served := Served.at(self.served.path)) != self.served:
                self._register(served)
            self.fault = ""
        except InputError as error:
            if str(error) != self.fault:
                say(f"{self.name} keeps its schedule, but cannot run as it is. {error}")
            self.fault = str(error)
        change = self.watch.poll(self.served)
        if change or time.monotonic() - self.topped_up > TOP_UP_SECONDS:
            try:
                self._top_up()
            except ObjectNotFound:  # deleted in the UI, while the study is still served
                self._register(self.served)
        if change:
            if self.served.schedule.rerun_on_change:
                self.client.create_flow_run_from_deployment(
                    self.id,
                    parameters={"year": change.year} if change.year else {},
                    name=self.served.run_name(change.year, f"{listed(change.names, 3)} {CHANGED}"),
                    tags=[CHANGED],
                    # The same change gives the same run, if this request has to be repeated.
                    idempotency_key=digest([str(self.id), repr(self.watch.signature)]),
                )
            self.watch.accept(change)

    def due(self) -> Any | None:
        """The run to start now. Of several that wait to score the same files, one is enough."""
        now = datetime.now(UTC)
        runs = self._scheduled()
        due = [run for run in runs if _time(run) <= now]
        if not due or self.watch.change or self.watch.is_arriving(self.served, self.year(due[0])):
            return None
        *repeats, last = [run for run in due if self.year(run) == self.year(due[0])]
        for run in repeats:
            skipped = Cancelled(name="Skipped", message=f"{last.name} scores the same files.")
            self.client.set_flow_run_state(run.id, skipped)
        return last

    def year(self, run: Any) -> int | None:
        asked = run.parameters.get("year")
        if self.served.yearly and isinstance(asked, int) and asked in YEARS:
            return asked
        return self.served.year_at(run.expected_start_time or _time(run))

    def describe(self) -> str:
        runs = self._scheduled()
        if not runs:
            return f"{self.name}: no run is scheduled"
        zone = self.served.schedule.zone
        return f"{self.name}: next run {_time(runs[0]).astimezone(zone):%Y-%m-%d %H:%M} {zone}"

    def _register(self, served: Served) -> None:
        cron, zone = served.schedule.cron, served.schedule.zone.key
        try:
            crons = [CronSchedule(cron=cron, timezone=zone)] if cron else []
        except ValidationError:
            what = f"Prefect cannot use the cron {cron!r} in the time zone {zone}"
            raise InputError(Problem(served.path.name, what, "Correct [schedule].")) from None
        self.id = self.client.create_deployment(
            self.flow_id,
            self.name,
            # By its slug Prefect knows the schedule again, and one paused in the UI stays paused.
            schedules=[DeploymentScheduleCreate(schedule=each, slug="study") for each in crons],
            description=f"Scores `{served.path}` while `scoreband serve` is running.",
            tags=[TAG],
            parameter_openapi_schema={
                "type": "object",
                "properties": {"year": YEAR_FIELD} if served.yearly else {},
            },
        )
        self._top_up()
        self.served = served

    def _top_up(self) -> None:
        """A server looks 100 days ahead by default, which would hide an annual run."""
        end = datetime.now(UTC) + timedelta(days=HORIZON_DAYS)
        if not self.client.read_deployment(self.id).paused:
            self.client.request(
                "POST",
                "/deployments/{id}/schedule",
                path_params={"id": self.id},
                json={"end_time": end.isoformat(), "min_runs": 3, "min_time": 1.0},
            )
        self.topped_up = time.monotonic()

    def _scheduled(self) -> list[Any]:
        """Soonest first, each with a name in place of the random one that Prefect gave it."""
        runs = without_strays(self.client, self.id)
        for run in runs:
            moment = (run.expected_start_time or _time(run)).astimezone(self.served.schedule.zone)
            reason = f"scheduled {moment:%Y-%m-%d %H:%M}" if run.auto_scheduled else "on request"
            name = self.served.run_name(self.year(run), reason)
            if name != run.name and (run.auto_scheduled or _is_random(run.name)):
                self.client.set_flow_run_name(run.id, name)
                run.name = name
        return runs


def without_strays(client: SyncPrefectClient, deployment_id: UUID) -> list[Any]:
    """The scheduled runs, after deleting those still to come from a schedule that is gone.

    Prefect's scheduler can add one just after the schedule is replaced or removed.
    """
    runs = client.get_scheduled_flow_runs_for_deployments([deployment_id])
    soon = datetime.now(UTC) + CLOCK_SKEW
    ahead = [run for run in runs if run.auto_scheduled and not run.run_count and _time(run) > soon]
    current = {own.id for own in client.read_deployment(deployment_id).schedules} if ahead else ()
    for run in ahead:
        if run.created_by and run.created_by.id not in current:
            client.delete_flow_run(run.id)
            runs.remove(run)
    return runs


def _time(run: Any) -> datetime:
    return run.next_scheduled_start_time or run.created


def _is_random(name: str) -> bool:
    """Such as "amber-otter"."""
    first, _, second = name.partition("-")
    return name.islower() and first.isalpha() and second.isalpha()
