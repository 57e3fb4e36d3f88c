"""Running a study, from Python or for the command line."""

from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

from ..tasks.files.disk import require_writable
from . import studies
from .garbage import rare_collections
from .progress import Progress
from .server import prefect_server

# Stages import these when they need them. Our own server takes long enough to start to hide that.
LATER_IMPORTS = ("scipy.sparse", "scipy.special", "xlsxwriter", "..tasks.reports.documents.drawing")


def run_study(
    study_path: Path | str,
    out: Path | str | None = None,
    *,
    year: int | None = None,
    dask: str | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Score a study and return the manifest, whose `status` is "released" or "held".

    `out` defaults to `results/` beside the study file. `year` takes the place of {year} in the
    study, and `dask` is the address of a Dask scheduler. Bad input raises InputError; a folder,
    server or cluster that cannot be used raises SetupError.
    """
    study_path = Path(study_path).expanduser().absolute()
    study = studies.load_study(study_path, year)
    out = results_folder(study_path, out)
    require_writable(out)
    progress = progress or Progress()
    progress.waiting("starting Prefect")

    with rare_collections(), prefect_server() as server, ExitStack() as stack:
        # The slow imports come here, while the server starts in its own process.
        from ..tasks.cache.keys import code_hash
        from .engine import unseal
        from .server.runs import run_recorded
        from .study_flow import listener, study_flow

        studies.flow_module(study)
        code_hash()
        for module in LATER_IMPORTS if server.local else ():
            import_module(module, __package__)
        stack.callback(listener.reset, listener.set(progress))
        parameters = flow_parameters(study_path, out, study.year, dask)
        state = run_recorded(server, study_flow, run_name(study.name, study.year), parameters)
    return unseal(state)


def results_folder(study_path: Path, out: Path | str | None) -> Path:
    return study_path.parent / "results" if out is None else Path(out).expanduser().absolute()


def flow_parameters(study: Path, out: Path, year: int | None, dask: str | None) -> dict[str, Any]:
    parameters = {"study": str(study), "out": str(out), "year": year, "dask": dask}
    return {name: value for name, value in parameters.items() if value is not None}


def run_name(study_name: str, year: int | None) -> str:
    return study_name if year is None or str(year) in study_name else f"{study_name} {year}"
