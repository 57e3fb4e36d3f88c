"""Running a study, from Python or for the command line."""

from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from ..tasks.disk import private_folder, writing_to
from .progress import Progress
from .server import prefect_server
from .studies import flow_module, read_study


def run_study(
    study_path: Path | str, out: Path | str | None = None, *, progress: Progress | None = None
) -> dict[str, Any]:
    """Score a study and return the manifest, whose `status` is "released" or "held".

    `out` defaults to `results/` beside the study file. Bad input raises InputError; a folder or
    server that cannot be used raises SetupError.
    """
    study_path = Path(study_path).expanduser().absolute()
    study = read_study(study_path)
    out = study_path.parent / "results" if out is None else Path(out).expanduser().absolute()
    with writing_to(out):
        TemporaryFile(dir=private_folder(out)).close()
    progress = progress or Progress()
    progress.waiting("starting Prefect")

    with prefect_server() as server:
        # The slow imports come here, while the server starts in its own process.
        from ..tasks.cache.keys import code_hash
        from .engine import unseal
        from .server.runs import run_recorded
        from .study_flow import listener, study_flow

        flow_module(study)
        code_hash()
        token = listener.set(progress)
        try:
            parameters = {"study": str(study_path), "out": str(out)}
            state = run_recorded(server, study_flow, study.name, parameters)
        finally:
            listener.reset(token)
    return unseal(state)
