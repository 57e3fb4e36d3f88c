"""The loop of `scoreband serve`: follow the files, and start due runs one at a time."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NoReturn
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter
from prefect.client.schemas.responses import SetStateStatus
from prefect.exceptions import ObjectNotFound
from prefect.states import Pending

from ...schemas.errors import SetupError
from ..runner import flow_parameters, results_folder
from ..server.connection import Server
from ..server.runs import close_record, crash_dead_runs, lease
from .deployment import TAG, Deployment, without_strays
from .served import Served, say

FLOW_NAME = "scoreband"
POLL_SECONDS = 1.0
STOP_SECONDS = 30


class Dispatcher:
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
