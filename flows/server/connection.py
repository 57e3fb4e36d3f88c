"""Pointing Prefect's client at a server for the length of a run, and no longer."""

import logging
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .local import LocalServer, Ui
from .settings import TELEMETRY_OFF, configured_api_url, scoreband_home

_environment_lock = threading.Lock()


@dataclass(frozen=True)
class Server:
    """`local` is None where the user has configured a server."""

    url: str
    home: Path
    local: LocalServer | None


@contextmanager
def prefect_server(ui: Ui | None = None) -> Iterator[Server]:
    """Import Prefect only inside this context: it has turned telemetry off by then.

    Our own server may still be starting, so that the caller's imports overlap with it.
    """
    with ExitStack() as stack:
        with _environment_lock:
            os.environ.update(TELEMETRY_OFF)
            _bypass_proxy("127.0.0.1", "localhost")
            home = scoreband_home()
            if url := configured_api_url():
                server, environment = Server(url, home, None), dict(os.environ)
            else:
                local = stack.enter_context(LocalServer(home, ui))
                _bypass_proxy(local.host)
                server, environment = Server(local.url, home, local), local.client_environment()
            stack.enter_context(_prefect_settings(environment))
        stack.enter_context(_quiet_console())
        yield server


def _bypass_proxy(*ours: str) -> None:
    from urllib.request import getproxies

    proxies = getproxies()
    hosts = [host for host in proxies.pop("no", "").split(",") if host]
    if proxies and hosts != ["*"]:
        bypass = ",".join(dict.fromkeys([*hosts, *ours]))
        os.environ.update(no_proxy=bypass, NO_PROXY=bypass)


@contextmanager
def _prefect_settings(environment: Mapping[str, str]) -> Iterator[None]:
    first_import = "prefect.context" not in sys.modules
    with _replaced_environment(environment):
        import prefect.context
        import prefect.main
        from prefect.settings import Settings

        settings = Settings()
    profile = prefect.context.GLOBAL_SETTINGS_CONTEXT.profile
    if first_import:
        # Prefect took our settings as its defaults. The caller's own flows should get theirs.
        defaults = prefect.context.SettingsContext(profile=profile, settings=Settings())
        prefect.context.GLOBAL_SETTINGS_CONTEXT = defaults
    with prefect.context.SettingsContext(profile=profile, settings=settings):
        yield


@contextmanager
def _replaced_environment(environment: Mapping[str, str]) -> Iterator[None]:
    def become(wanted: Mapping[str, str]) -> None:
        for name in os.environ.keys() - wanted.keys():
            del os.environ[name]
        os.environ.update(wanted)

    before = dict(os.environ)
    become(environment)
    try:
        yield
    finally:
        become(before)


@contextmanager
def _quiet_console() -> Iterator[None]:
    """Prefect's log still goes to its server, but not to the terminal."""
    logger, silence = logging.getLogger("prefect"), logging.NullHandler()
    propagate, logger.propagate = logger.propagate, False
    logger.addHandler(silence)
    for worker in ("EventsWorker", "APILogWorker"):  # they warn whenever they have a queue
        logging.getLogger(worker).setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.removeHandler(silence)
        logger.propagate = propagate
