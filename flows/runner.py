"""Running a study, from Python or for the command line."""

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from ..tasks.disk import private_folder, writing_to
from . import studies
from .progress import Progress
from .server import prefect_server


def run_study(
    study_path: Path | str, out: Path | str | None = None, *, progress: Progress | None = None
) -> dict[str, Any]:
    """Score a study and return the manifest, whose `status` is "released" or "held".

    `out` defaults to `results/` beside the study file. Bad input raises InputError; a folder or
    server that cannot be used raises SetupError.
    """
    study_path = Path(study_path).expanduser().absolute()
    study = studies.load_study(study_path)
    out = study_path.parent / "results" if out is None else Path(out).expanduser().absolute()
    with writing_to(out):
        TemporaryFile(dir=private_folder(out)).close()
    progress = progress or Progress()
    progress.waiting("starting Prefect")

    with ExitStack() as stack:
        with _collector_paused():
            server = stack.enter_context(prefect_server())
            # The slow imports come here, while the server starts in its own process.
            from ..tasks.cache.keys import code_hash
            from .engine import unseal
            from .server.runs import run_recorded
            from .study_flow import listener, study_flow

            studies.flow_module(study)
            code_hash()
        stack.callback(listener.reset, listener.set(progress))
        parameters = {"study": str(study_path), "out": str(out)}
        state = run_recorded(server, study_flow, study.name, parameters)
    return unseal(state)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Imports make no garbage, yet the search for it takes a fifth of their time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
