"""The one Prefect flow: a study's stages, then its run folder."""

import os
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from prefect import State, flow, get_run_logger
from prefect.context import FlowRunContext
from prefect.states import Completed, Failed
from prefect.task_runners import ThreadPoolTaskRunner

from ..schemas.errors import counted
from ..tasks.cache import using_cache
from ..tasks.cache.inputs import Inputs
from ..tasks.cache.keys import code_hash, describe, digest, versions
from ..tasks.cache.stages import using_engine
from ..tasks.run_folder import publish
from . import studies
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
def study_flow(study: str, out: str) -> State:
    """Score the study file `study`, and publish the results under the folder `out`."""
    return sealed_state(lambda: _final_state(_score(Path(study), Path(out))))


def _score(study_path: Path, out: Path) -> dict[str, Any]:
    context = FlowRunContext.get()
    assert context is not None
    assert context.flow_run is not None
    started = datetime.now(UTC)
    progress = listener.get() or Progress()
    inputs = Inputs()
    study_file = inputs[study_path]
    study = studies.load_study(study_path)
    study_file.require_unchanged()
    engine = PrefectEngine(context.task_runner, inputs, progress)

    def beside_study(path: Path) -> str:
        inside = path.is_relative_to(study_path.parent)
        return (path.relative_to(study_path.parent) if inside else path).as_posix()

    with using_cache(out / "cache"):
        with using_engine(engine):
            outcome = studies.flow_module(study).stages(study)
        stages = engine.stages()
        provenance = {
            "name": study.name,
            "kind": study.kind,
            "study": os.fspath(study_path),
            "started": started,
            "flow_run_id": context.flow_run.id,
            "hashes": {
                "inputs": {beside_study(path): file.sha256 for path, file in inputs.seen.items()},
                "settings": digest(describe(study, beside_study)),
                "code": code_hash(),
            },
            "settings": study.model_dump(mode="json"),
            "versions": versions(),
            "stages": stages,
        }
        progress.waiting("writing the results")
        return publish(outcome, out, provenance)


def _final_state(manifest: dict[str, Any]) -> State:
    get_run_logger().info("Results are in %s", manifest["run_dir"])
    if holds := manifest["holds"]:
        message = f"No scores released: see {counted(len(holds), 'hold')} in manifest.json."
        return Failed(name="Held", message=message, data=Sealed(manifest))
    return Completed(message="Scores released.", data=Sealed(manifest))
