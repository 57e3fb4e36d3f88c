"""Starting `scoreband serve`: the studies, then the server, then the loop."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NoReturn

from filelock import FileLock, Timeout

from ...schemas.errors import InputError, Problem, SetupError
from ...tasks.files.disk import private_folder, require_writable, writing_to
from ..garbage import usual_collections
from ..runner import results_folder
from ..server import prefect_server
from ..server.local import Ui
from ..server.settings import configured_api_url, scoreband_home
from .served import Served, say


def serve(
    paths: list[Path], out: Path | None, host: str | None, port: int | None, dask: str | None
) -> NoReturn:
    """Serve these study files until stopped, on the user's server or on ours."""
    theirs = configured_api_url()
    if theirs and (host is not None or port is not None):
        raise SetupError(
            "--host and --port are for scoreband's own server, but Prefect is set to use yours.\n"
            "Leave them out, or set PREFECT_API_URL to nothing."
        )
    ui = None if theirs else Ui.checked(host, port, os.environ.get("SCOREBAND_PASSWORD"))
    studies = _read(paths)
    for study in studies:
        require_writable(results_folder(study.path, out))

    with ExitStack() as stack:
        if ui:
            stack.enter_context(_only_one(scoreband_home()))
        server = stack.enter_context(prefect_server(ui))
        from ..server.runs import connected
        from .dispatch import Dispatcher

        client = stack.enter_context(connected(server))
        dispatcher = Dispatcher(server, client, studies, out, dask)
        for deployment in dispatcher.deployments:
            deployment.refresh()
            say(deployment.describe())
        address = re.sub(r"//[^/]*@", "//", server.url).removesuffix("/api")
        say(f"Serving at {address} (Ctrl-C stops it)")
        usual_collections()
        dispatcher.run_for_ever()


def _read(paths: list[Path]) -> list[Served]:
    studies: dict[str, Served] = {}
    for path in dict.fromkeys(path.expanduser().absolute() for path in paths):
        study = Served.at(path)
        if (other := studies.setdefault(study.deployment_name, study)) is not study:
            what = f"has the name {study.deployment_name!r}, and so has {other.path}"
            raise InputError(Problem(str(path), what, "Give each study a `name` of its own."))
    return list(studies.values())


@contextmanager
def _only_one(home: Path) -> Iterator[None]:
    with ExitStack() as stack:
        with writing_to(home):
            try:
                stack.enter_context(FileLock(private_folder(home) / "serve.lock", blocking=False))
            except Timeout:
                raise SetupError(
                    f"Another `scoreband serve` is using {home}.\n"
                    "Give one command all the studies, or set another SCOREBAND_HOME."
                ) from None
        yield
