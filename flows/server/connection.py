"""Pointing Prefect's client at a server for the length of a run, and no longer."""

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...tasks.cache.telemetry import borrowed_environment
from .local import LocalServer, Ui
from .settings import configured_api_url, scoreband_home, users_settings

_environment_lock = threading.Lock()


@dataclass(frozen=True)
class Server:
    """`local` is None where the user has configured a server."""

    url: str
    home: Path
    local: LocalServer | None


@contextmanager
def prefect_server(ui: Ui | None = None) -> Iterator[Server]:
    """Within the block Prefect reports to the user's server, or else to ours, with no telemetry.

    Our own may still be starting, so that the caller's imports overlap with it. Afterwards the
    caller's environment and Prefect settings are as they were.
    """
    home = scoreband_home()
    with ExitStack() as stack:
        # Only Prefect can say whether it has a server, and ours can start while it is imported.
        ours = stack.enter_context(ExitStack())
        is_likely = not os.environ.get("PREFECT_API_URL") and "prefect.context" not in sys.modules
        local = ours.enter_context(LocalServer(home, ui)) if is_likely else None
        if url := configured_api_url():
            ours.close()
            local, settings = None, users_settings()
        else:
            local = local or ours.enter_context(LocalServer(home, ui))
            url, settings = local.url, _settings_for(local)
        unproxied = ["127.0.0.1", "localhost", *([local.host] if local else [])]
        stack.enter_context(borrowed_environment({"DO_NOT_TRACK": "1"} | _bypassing(unproxied)))
        stack.enter_context(_in_force(settings))
        stack.enter_context(_quiet_console())
        yield Server(url, home, local)


def _bypassing(hosts: list[str]) -> dict[str, str]:
    """The variables that keep any proxy out of the way to these hosts."""
    from urllib.request import getproxies

    proxies = getproxies()
    before = [host for host in proxies.pop("no", "").split(",") if host]
    if not proxies or before == ["*"]:
        return {}
    return dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(dict.fromkeys([*before, *hosts])))


def _settings_for(local: LocalServer) -> Any:
    """Prefect's defaults with our server and home, and none of the user's own settings."""
    from prefect.settings import Settings

    with _environment_lock:
        theirs = {name: None for name in os.environ if name.startswith("PREFECT_")}
        ours = {k: v for k, v in local.client_environment().items() if k.startswith("PREFECT_")}
        with borrowed_environment(theirs | ours):
            return Settings()


def _in_force(settings: Any) -> Any:
    from prefect.context import GLOBAL_SETTINGS_CONTEXT, SettingsContext
    from prefect.settings import PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY as SPANS
    from prefect.settings import PREFECT_SERVER_ANALYTICS_ENABLED as ANALYTICS
    from prefect.settings import PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS as METRICS

    quiet = settings.copy_with_update(dict.fromkeys((SPANS, ANALYTICS, METRICS), False))
    return SettingsContext(profile=GLOBAL_SETTINGS_CONTEXT.profile, settings=quiet)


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
