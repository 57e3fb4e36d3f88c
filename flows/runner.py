"""Running a study, from Python or for the command line."""

import sys
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

from ..schemas.errors import withhold
from ..schemas.study import load_study
from ..tasks.files.disk import require_writable
from .garbage import rare_collections
from .progress import Progress
from .server import prefect_server

# Tasks import these when they need them. Our own server takes long enough to start to hide that.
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

    Within a Prefect flow it is a subflow on that flow's server, and raises `WithheldError`s.
    """
    path, progress = Path(study_path).expanduser().absolute(), progress or Progress()
    if not _is_within_a_flow():
        return _run_study(path, out, year, dask, progress, as_subflow=False)
    try:
        return _run_study(path, out, year, dask, progress, as_subflow=True)
    except Exception as error:
        raise withhold(error) from None  # the caller's flow would send its text to Prefect


def _is_within_a_flow() -> bool:
    context = sys.modules.get("prefect.context")  # no flow can be running before it is imported
    return bool(context and (context.FlowRunContext.get() or context.TaskRunContext.get()))


def _run_study(
    path: Path,
    out: Path | str | None,
    year: int | None,
    dask: str | None,
    progress: Progress,
    as_subflow: bool,
) -> dict[str, Any]:
    study, out = load_study(path, year), results_folder(path, out)
    require_writable(out)
    name, parameters = (
        run_name(study.name, study.year),
        flow_parameters(path, out, study.year, dask),
    )
    progress.waiting("starting Prefect")
    with rare_collections(), ExitStack() as stack:
        server = None if as_subflow else stack.enter_context(prefect_server())
        # The slow imports come here, while our own server starts in its process.
        from ..tasks.cache.keys import code_hash
        from .server.runs import run_recorded
        from .study import configure_flow, listener, unseal

        code_hash()
        for module in LATER_IMPORTS if server and server.local else ():
            import_module(module, __package__)
        stack.callback(listener.reset, listener.set(progress))
        flow = configure_flow(name, dask)
        if server:
            state = run_recorded(server, flow, name, parameters)
        else:
            state = flow(**parameters, return_state=True)
    return unseal(state)


def results_folder(study_path: Path, out: Path | str | None) -> Path:
    """The folder `out`, or else `results` beside the study file."""
    return study_path.parent / "results" if out is None else Path(out).expanduser().absolute()


def flow_parameters(study: Path, out: Path, year: int | None, dask: str | None) -> dict[str, Any]:
    """The flow's parameters. Prefect stores them, so they are paths and nothing more."""
    parameters = {"study": str(study), "out": str(out), "year": year, "dask": dask}
    return {name: value for name, value in parameters.items() if value is not None}


def run_name(study_name: str, year: int | None) -> str:
    """The flow run's name in Prefect."""
    return study_name if year is None or str(year) in study_name else f"{study_name} {year}"
