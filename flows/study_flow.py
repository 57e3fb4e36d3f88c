"""The one Prefect flow: a study's stages, then its run folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from prefect import State, flow, get_run_logger
from prefect.context import FlowRunContext
from prefect.states import Completed, Failed
from prefect.task_runners import ThreadPoolTaskRunner

from ..schemas.errors import counted
from ..schemas.study.shared import Schedule
from ..tasks.cache import using_cache
from ..tasks.cache.inputs import Inputs
from ..tasks.cache.keys import code_hash, describe, digest, versions
from ..tasks.cache.prune import leased
from ..tasks.cache.stages import using_engine
from ..tasks.files.disk import require_writable
from ..tasks.release.publish import publish
from . import studies
from .artifacts import publish_artifacts
from .engine import PrefectEngine, Sealed, sealed_state
from .progress import Progress

WORKERS = 2  # each holds a chunk in memory, and Polars and BLAS have threads of their own

# Not a parameter of the flow, as Prefect stores those.
listener: ContextVar[Progress | None] = ContextVar("listener", default=None)


@flow(
    name="scoreband",
    task_runner=ThreadPoolTaskRunner(max_workers=WORKERS),  # pyright: ignore[reportArgumentType]
    persist_result=False,
    log_prints=False,
    retries=0,
)
def study_flow(study: str, out: str, year: int | None = None, dask: str | None = None) -> State:
    """Score the study file `study`, and publish the results under the folder `out`.

    `year` takes the place of {year} in the study, and `dask` is a Dask scheduler's address.
    """
    return sealed_state(lambda: _final_state(_score(Path(study), Path(out), year, dask)))


def _score(study_path: Path, out: Path, year: int | None, dask: str | None) -> dict[str, Any]:
    context = FlowRunContext.get()
    assert context is not None
    assert context.flow_run is not None
    started = datetime.now(UTC)
    progress = listener.get() or Progress()
    inputs = Inputs()
    study_file = inputs[study_path]
    # Without its schedule, so that a new date is not taken for a change of settings.
    study = studies.load_study(study_path, year).model_copy(update={"schedule": Schedule()})
    study_file.require_unchanged()

    def beside_study(path: Path) -> str:
        inside = path.is_relative_to(study_path.parent)
        return (path.relative_to(study_path.parent) if inside else path).as_posix()

    require_writable(out)
    with using_cache(out / "cache") as cache, leased(cache) as lease:
        with _engine(inputs, progress, dask, lease) as engine:
            with using_engine(engine):
                outcome = studies.flow_module(study).stages(study)
            stages = engine.stages()
        provenance = {
            "name": study.name,
            "kind": study.kind,
            "year": study.year,
            "study": os.fspath(study_path),
            "started": started,
            "flow_run_id": context.flow_run.id,
            "hashes": {
                "inputs": {beside_study(path): file.sha256 for path, file in inputs.seen.items()},
                "settings": digest(describe(study, beside_study)),
                "code": code_hash(),
            },
            "settings": study.model_dump(mode="json", exclude={"schedule"}),
            "versions": versions(),
            "stages": stages,
        }
        progress.waiting("writing the results")
        return publish(outcome, out, provenance)


@contextmanager
def _engine(
    inputs: Inputs, progress: Progress, dask: str | None, lease: Path
) -> Iterator[PrefectEngine]:
    if dask is None:
        context = FlowRunContext.get()
        assert context is not None
        yield PrefectEngine(context.task_runner, inputs, progress)
        return
    from .cluster import dask_cluster

    progress.waiting("connecting to Dask")
    with dask_cluster(dask, lease) as (runner, cluster):
        yield PrefectEngine(runner, inputs, progress, cluster.run)


def _final_state(manifest: dict[str, Any]) -> State:
    publish_artifacts(manifest)
    get_run_logger().info("Results are in %s", manifest["run_dir"])
    if holds := manifest["holds"]:
        message = f"No scores released: see {counted(len(holds), 'hold')} in manifest.json."
        return Failed(name="Held", message=message, data=Sealed(manifest))
    return Completed(message="Scores released.", data=Sealed(manifest))
