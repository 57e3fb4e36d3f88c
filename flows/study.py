"""The Prefect flow `scoreband`: one study's tasks, and then its run folder.

Item tests and rated assessments share it, so that every study is a deployment of the same flow.
"""

import os
from contextlib import ExitStack
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from polars.exceptions import PanicException
from prefect import Flow, State, flow, get_run_logger
from prefect.context import FlowRunContext
from prefect.results import ResultRecord  # pyright: ignore[reportPrivateImportUsage]
from prefect.states import Completed, Failed
from prefect.task_runners import ThreadPoolTaskRunner

from ..schemas.errors import InputError, SetupError, WithheldError, counted
from ..schemas.study import ItemStudy, Study, load_study
from ..schemas.study.shared import MissingFiles, Schedule
from ..tasks.cache.keys import code_hash, digest, versions
from ..tasks.cache.prune import leased
from ..tasks.cache.records import encode
from ..tasks.cache.store import using_cache
from ..tasks.cache.task import RunLog, TaskRecord, logging_to
from ..tasks.files.disk import require_writable
from ..tasks.release.publish import Publication, publish
from .artifacts import publish_artifacts
from .cluster import dask_cluster
from .item_test import run_item_test
from .progress import Progress
from .rated_assessment import run_rated_assessment

WORKERS = 2  # each holds a chunk in memory, and Polars and BLAS have threads of their own
CLUSTER_WORKERS = 256  # each only waits for a Dask worker

# Not a parameter of the flow, as Prefect stores those.
listener: ContextVar[Progress | None] = ContextVar("listener", default=None)


@flow(name="scoreband", persist_result=False, log_prints=False, retries=0)
def study_flow(study: str, out: str, year: int | None = None, dask: str | None = None) -> State:
    """Score the study file `study`, and publish the results under the folder `out`.

    `year` takes the place of {year} in the study, and `dask` is a Dask scheduler's address.
    """
    try:
        return _final_state(_score_and_publish(Path(study), Path(out), year, dask))
    except (Exception, PanicException) as error:
        detail = error.detail if isinstance(error, WithheldError) else None
        return _failed_state(detail or error)
    except BaseException as interruption:
        raise interruption from None  # without any error that was being handled


def run_tasks(study: Study, runs: Path) -> Publication:
    """The tasks of the study's kind. `runs` holds the earlier runs."""
    if isinstance(study, ItemStudy):
        return run_item_test(study, runs)
    return run_rated_assessment(study, runs)


def configure_flow(name: str, dask: str | None) -> Flow[..., Any]:
    """The flow, with the name of its run and enough threads for where its tasks will work."""
    threads: Any = ThreadPoolTaskRunner(max_workers=CLUSTER_WORKERS if dask else WORKERS)
    return study_flow.with_options(task_runner=threads, flow_run_name=lambda: name)


def _score_and_publish(
    study_path: Path, out: Path, year: int | None, dask: str | None
) -> dict[str, Any]:
    started, progress = datetime.now(UTC), listener.get() or Progress()
    log = RunLog(listen=partial(_report_progress, progress))
    study_file = log.files[study_path]
    # Without its schedule, so that a new date is not taken for a change of settings.
    study = load_study(study_path, year).model_copy(update={"schedule": Schedule()})
    study_file.require_unchanged()
    require_writable(out)
    with using_cache(out / "cache") as cache, leased(cache) as lease:
        with logging_to(log), ExitStack() as stack:
            if dask:
                progress.waiting("connecting to Dask")
                log.send = stack.enter_context(dask_cluster(dask, lease)).run
            publication = run_tasks(study, out / "runs")
        progress.waiting("writing the results")
        context = FlowRunContext.get()
        run_id = context and context.flow_run and context.flow_run.id
        return publish(publication, out, describe_run(study, study_path, started, run_id, log))


def describe_run(
    study: Study, study_path: Path, started: datetime, flow_run_id: object, log: RunLog
) -> dict[str, Any]:
    """The manifest's entries on what was run, from which files, and which tasks were cached."""

    def beside_study(path: Any) -> str:
        inside = path.is_relative_to(study_path.parent)
        return (path.relative_to(study_path.parent) if inside else path).as_posix()

    return {
        "name": study.name,
        "kind": study.kind,
        "year": study.year,
        "study": os.fspath(study_path),
        "started": started,
        "flow_run_id": flow_run_id,
        "hashes": {
            "inputs": {beside_study(path): file.sha256 for path, file in log.files.items()},
            "settings": digest(encode(study, beside_study)),
            "code": code_hash(),
        },
        "settings": study.model_dump(mode="json", exclude={"schedule"}),
        "versions": versions(),
        "stages": [
            {
                "name": task.name,
                "form": task.labels.get("form"),
                "state": task.state,
                "seconds": round(task.seconds, 4),
            }
            | ({"on_cluster": True} if task.on_cluster else {})
            for task in log.tasks
        ],
    }


def _report_progress(progress: Progress, task: TaskRecord) -> None:
    if task.state is None:
        progress.waiting(task.title)
    else:
        progress.finished(task.title, task.state, task.seconds)


class Sealed:
    """Carries the manifest or an error through Prefect, which can neither print nor search it."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _final_state(manifest: dict[str, Any]) -> State:
    publish_artifacts(manifest)
    get_run_logger().info("Results are in %s", manifest["run_dir"])
    if holds := manifest["holds"]:
        message = f"No scores released: see {counted(len(holds), 'hold')} in manifest.json."
        return Failed(name="Held", message=message, data=Sealed(manifest))
    return Completed(message="Scores released.", data=Sealed(manifest))


def _failed_state(error: BaseException) -> State:
    """It names only the kind of error, since the text of ours can quote examinees' data."""
    name = "Failed"
    message = f"{type(error).__name__}. Its text is withheld, as it may quote examinee data."
    if isinstance(error, MissingFiles):
        name = "MissingFiles"
        message = "; ".join(f"{problem.file}: {problem.what}" for problem in error.problems)
    elif isinstance(error, InputError):
        name = "BadInput"
        message = "The input cannot be used. `scoreband check` lists the problems."
    elif isinstance(error, SetupError):
        message = "A folder or the cluster could not be used. The command's output says why."
    return Failed(name=name, message=message, data=Sealed(error))


def unseal(state: State) -> dict[str, Any]:
    """The manifest in the flow's final state. Its real error, if it had one, is raised."""
    # Not `state.result()`, which turns into a coroutine under a notebook's event loop.
    result = state.data.result if isinstance(state.data, ResultRecord) else state.data
    value: Any = result.value if isinstance(result, Sealed) else result
    if isinstance(value, BaseException):
        raise value
    if not isinstance(result, Sealed):
        raise SetupError(f"Prefect ended the run in state {state}.")
    return value
