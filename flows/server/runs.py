"""Keeping Prefect's record of a run true: complete at the end, and Crashed if the process died."""

import hashlib
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from uuid import UUID

import httpx
from filelock import FileLock
from prefect import Flow, State
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import TaskRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.context import SyncClientContext
from prefect.events.worker import EventsWorker
from prefect.exceptions import ObjectNotFound
from prefect.flow_engine import run_flow_sync
from prefect.logging.handlers import APILogWorker
from prefect.states import Cancelled, Crashed, Pending

from ...schemas.errors import SetupError
from ...tasks.files.disk import PRIVATE_FILE, is_locked, private_folder, writing_to
from .connection import Server

DRAIN_SECONDS = 60
DIED = "The process ended without reporting back."


def run_recorded(
    server: Server, flow: Flow[..., Any], name: str, parameters: dict[str, Any]
) -> State:
    """Run a flow to its final state, and return once every record of it has been sent."""
    with connected(server) as client:
        crash_dead_runs(server, client)
        run = client.create_flow_run(flow, name, parameters, state=Pending())
        with lease(server, run.id):
            return run_to_its_end(flow, run, parameters)


def run_to_its_end(flow: Flow[..., Any], run: FlowRun, parameters: dict[str, Any]) -> State:
    """Run a flow run that already exists, and send its last events and logs."""
    try:
        state: Any = run_flow_sync(flow, run, parameters, return_type="state")
        return state
    finally:
        # In a thread, as under a notebook's event loop these calls would not block.
        with ThreadPoolExecutor() as threads:
            for worker in (EventsWorker, APILogWorker):
                threads.submit(worker.drain_all, DRAIN_SECONDS)


@contextmanager
def lease(server: Server, flow_run_id: UUID) -> Iterator[None]:
    """Hold a lock that the system frees when this process dies, which tells the next run."""
    with ExitStack() as stack:
        with _leases(server) as folder:
            path = folder / f"{flow_run_id}.run"
            stack.enter_context(FileLock(path.with_suffix(".lock"), mode=PRIVATE_FILE))
            path.touch()
        yield
        path.unlink()
    path.with_suffix(".lock").unlink(missing_ok=True)


def crash_dead_runs(server: Server, client: SyncPrefectClient) -> None:
    """Close the records of runs whose process ended without reporting back."""
    with _leases(server) as folder:
        for path in folder.glob("*.run"):
            lock = path.with_suffix(".lock")
            if not is_locked(lock):
                with suppress(ObjectNotFound):
                    close_record(client, UUID(path.stem))
                path.unlink(missing_ok=True)
                lock.unlink(missing_ok=True)


def close_record(client: SyncPrefectClient, flow_run_id: UUID) -> str | None:
    """For a run whose process has ended. Returns the name of its final state."""
    state = client.read_flow_run(flow_run_id).state
    unfinished = TaskRunFilter.model_validate(
        {
            "flow_run_id": {"any_": [flow_run_id]},
            "state": {"type": {"any_": ["PENDING", "RUNNING"]}},
        }
    )
    if state and (state.is_completed() or state.is_failed() or state.is_scheduled()):
        return state.name  # it reported back, and its last task records may still be queued
    cancelled = state and (state.is_cancelling() or state.is_cancelled())
    end = Cancelled if cancelled else partial(Crashed, message=DIED)
    for task_run in client.read_task_runs(task_run_filter=unfinished):
        client.set_task_run_state(task_run.id, end(), force=True)
    if not (state and state.is_final()):
        client.set_flow_run_state(flow_run_id, end(), force=True)
    return end().name


@contextmanager
def _leases(server: Server) -> Iterator[Path]:
    """The folder of leases on this server, which one process looks at at a time."""
    name = "local" if server.local else hashlib.sha256(server.url.encode()).hexdigest()[:16]
    folder = server.home / "running" / name
    with writing_to(server.home):
        for level in (server.home, folder.parent, folder):
            private_folder(level)
        with FileLock(folder / "lock"):
            yield folder


@contextmanager
def connected(server: Server) -> Iterator[SyncPrefectClient]:
    """A client of the server. Raises SetupError if it cannot be used."""
    if server.local:
        server.local.wait()
    with ExitStack() as stack:
        try:
            context = stack.enter_context(SyncClientContext.get_or_create())
        except (RuntimeError, ValueError, httpx.InvalidURL) as error:  # down, or another version
            raise _unusable(server, error.__cause__ or error) from error
        try:
            yield context.client
        except httpx.HTTPError as error:
            raise _unusable(server, error) from error


def _unusable(server: Server, error: BaseException) -> SetupError:
    reason = str(error).partition("\n")[0] or type(error).__name__
    remedy = (
        f"Its log is {server.local.log}."
        if server.local
        else "Check the server, or set PREFECT_API_URL to nothing and scoreband will run its own."
    )
    message = f"Cannot use the Prefect server at {server.url}: {reason}\n{remedy}"
    return SetupError(re.sub(r"//[^/\s]*@", "//", message))  # without any password
