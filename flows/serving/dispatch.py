"""The loop of `scoreband serve`: each study's deployment, and its due runs, one at a time."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NoReturn
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.filters import DeploymentFilter
from prefect.client.schemas.responses import SetStateStatus
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Pending
from pydantic import ValidationError

from ...schemas.errors import InputError, Problem, SetupError, listed
from ...schemas.study.shared import YEARS
from ...tasks.cache.keys import digest
from ..runner import flow_parameters, results_folder
from ..server.connection import Server
from ..server.local import HORIZON_DAYS
from ..server.runs import close_record, crash_dead_runs, lease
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

FLOW_NAME = "scoreband"
POLL_SECONDS = 1.0
STOP_SECONDS = 30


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
        """The year that a run was asked for, or else the one in which it is due."""
        asked = run.parameters.get("year")
        if self.served.yearly and isinstance(asked, int) and asked in YEARS:
            return asked
        return self.served.year_at(run.expected_start_time or _time(run))

    def describe(self) -> str:
        """A line for the terminal on its next run."""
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


class Dispatcher:
    """Starts each due run of the served studies in a process of its own."""

    def __init__(
        self,
        server: Server,
        client: SyncPrefectClient,
        studies: list[Served],
        out: Path | None,
        dask: str | None,
    ) -> None:
        self.server, self.client, self.out, self.dask = server, client, out, dask
        flow_id = client.create_flow_from_name(FLOW_NAME)
        memory = server.home / "watched"
        self.deployments = [Deployment(client, flow_id, study, memory) for study in studies]
        self.running: tuple[Any, subprocess.Popen[bytes]] | None = None
        self.leases = ExitStack()
        self.retired = self._unschedule_the_rest() if server.local else set()

    def run_for_ever(self) -> NoReturn:
        """Follow the files and start runs until the process is stopped."""
        trouble = ""
        try:
            while True:
                try:
                    self._step()
                    trouble = ""
                except (httpx.HTTPError, ObjectNotFound, SetupError) as error:
                    # A server that restarts or a disk that fills must not end next year's run.
                    text = str(error).partition("\n")[0] or type(error).__name__
                    if text != trouble:
                        say(f"Will keep trying: {text}")
                    trouble = text
                if self.server.local:
                    self.server.local.require_alive()
                time.sleep(POLL_SECONDS)
        finally:
            self._stop()

    def _step(self) -> None:
        crash_dead_runs(self.server, self.client)
        if self.running:
            self._follow(*self.running)
        for deployment in self.deployments:
            deployment.refresh()
        for deployment_id in self.retired:
            without_strays(self.client, deployment_id)
        for deployment in list(self.deployments):
            if (run := deployment.due()) and not self.running:
                self._start(deployment, run)
                self.deployments.remove(deployment)  # to the back of the queue
                self.deployments.append(deployment)

    def _start(self, deployment: Deployment, run: Any) -> None:
        path = deployment.served.path
        out = results_folder(path, self.out)
        parameters = flow_parameters(path, out, deployment.year(run), self.dask)
        with ExitStack() as stack:
            # Only one of those who ask for Pending gets it, however many serve this study.
            if self.client.set_flow_run_state(run.id, Pending()).status != SetStateStatus.ACCEPT:
                return
            stack.enter_context(lease(self.server, run.id))
            self.client.update_flow_run(run.id, parameters=parameters)
            say(f"Starting {run.name}")
            module = "scoreband.cli.served_run"
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(run.id), json.dumps(parameters)],
                env=self.server.local.client_environment() if self.server.local else os.environ,
                stdin=subprocess.PIPE,
                start_new_session=True,  # a Ctrl-C reaches it once, through `_stop`
            )
            self.running, self.leases = (run, process), stack.pop_all()

    def _follow(self, run: Any, process: "subprocess.Popen[bytes]") -> None:
        if process.poll() is None:
            try:
                state = self.client.read_flow_run(run.id).state
                unwanted = state is not None and (state.is_cancelling() or state.is_cancelled())
            except ObjectNotFound:
                unwanted = True
            if not unwanted:
                return
            process.kill()  # as safe as any other end, and it leaves the state to us
        process.communicate()
        with suppress(ObjectNotFound):
            say(f"{run.name}: {close_record(self.client, run.id)}")
        self.running = None
        self.leases.close()

    def _stop(self) -> None:
        if self.running is None:
            return
        run, process = self.running
        process.terminate()
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_SECONDS)
        finally:
            process.kill()
            process.wait()
        with suppress(httpx.HTTPError):
            self._follow(run, process)

    def _unschedule_the_rest(self) -> set[UUID]:
        """A study that is no longer served keeps its history, but must not look upcoming."""
        served, retired = {deployment.id for deployment in self.deployments}, set()
        ours = DeploymentFilter.model_validate({"tags": {"all_": [TAG]}})
        for deployment in self.client.read_deployments(deployment_filter=ours):
            for schedule in deployment.schedules if deployment.id not in served else ():
                self.client.delete_deployment_schedule(deployment.id, schedule.id)
                retired.add(deployment.id)
        return retired
