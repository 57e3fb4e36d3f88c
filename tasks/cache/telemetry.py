"""Importing Prefect without its telemetry, and leaving the caller's environment as it was."""

import os
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ...schemas.errors import SetupError

TELEMETRY_OFF = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}

_lock = threading.Lock()
_borrowed: dict[str, tuple[str | None, int]] = {}  # each variable's own value, and its borrowers


@contextmanager
def borrowed_environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set these variables for the block, or unset those that are None.

    Runs on several threads can overlap, so the last to finish puts a variable back.
    """

    def assign(name: str, value: str | None) -> None:
        os.environ.pop(name, None) if value is None else os.environ.update({name: value})

    with _lock:
        for name, value in values.items():
            before, borrowers = _borrowed.get(name, (os.environ.get(name), 0))
            _borrowed[name] = before, borrowers + 1
            assign(name, value)
    try:
        yield
    finally:
        with _lock:
            for name in values:
                before, borrowers = _borrowed.pop(name)
                if borrowers > 1:
                    _borrowed[name] = before, borrowers - 1
                else:
                    assign(name, before)


def import_prefect() -> None:
    """Prefect reports its own import, and makes itself a home. Here it does neither."""
    if "prefect.context" in sys.modules:
        return
    home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()
    had_home = home.exists()
    with borrowed_environment({"DO_NOT_TRACK": "1"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Failed to create the Prefect home")
        try:
            import prefect.main  # noqa: F401
        except (OSError, ValueError) as error:
            raise SetupError(f"Cannot read Prefect's settings or profiles: {error}") from error
    if not had_home:
        with suppress(OSError):
            home.rmdir()
