"""Starting and stopping our own Prefect server."""

import secrets
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from ...schemas.errors import SetupError
from ...tasks.files.disk import private_folder, writing_to
from .process import is_loopback
from .settings import isolated_environment

STOP_SECONDS = 20
PORT = 4270  # not Prefect's 4200, where the user's own flows may report
HORIZON_DAYS = 750  # this year's run and next year's
SHORTEST_PASSWORD = 12

SERVER_SETTINGS = {
    # The process migrates under a lock, and only when Prefect's version has changed.
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
    # One record at a time, the default, falls behind, and what is queued at the stop is lost.
    # In batches as large as the queue, they are saved each second and at the stop.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "10000",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "10000",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
}

UI_SETTINGS = {
    "PREFECT_SERVER_UI_API_URL": "/api",
    "PREFECT_SERVER_SERVICES_SCHEDULER_MAX_SCHEDULED_TIME": f"P{HORIZON_DAYS}D",
    "PREFECT_SERVER_SERVICES_SCHEDULER_MIN_SCHEDULED_TIME": "PT5M",
}


@dataclass(frozen=True)
class Ui:
    """Where a server with the UI listens."""

    host: str
    port: int
    password: str = field(repr=False)

    @classmethod
    def checked(cls, host: str | None, port: int | None, password: str | None) -> Self:
        """With the defaults filled in. Raises SetupError for an open host with a weak password."""
        host, password = "127.0.0.1" if host is None else host, password or ""
        if not is_loopback(host) and len(password) < SHORTEST_PASSWORD:
            raise SetupError(
                f"Listening on {host!r}, beyond loopback, requires a password.\n"
                f"Set SCOREBAND_PASSWORD to one of {SHORTEST_PASSWORD} characters or more."
            )
        if not (password.isascii() and password.isprintable()):
            raise SetupError("Prefect takes only ASCII characters in SCOREBAND_PASSWORD.")
        return cls(host, PORT if port is None else port, password)


class LocalServer:
    """A server that cannot outlive this process.

    Entering the context only spawns it: `wait` returns once it answers. Without a UI, its port is a
    free one and its password is new each time, which keeps out other users of the machine.
    """

    def __init__(self, home: Path, ui: Ui | None = None) -> None:
        self.home = home
        self.ui = ui
        self.password = ui.password if ui else f"scoreband:{secrets.token_urlsafe()}"
        self.log = home / "server.log"
        self._ready = False

    def __enter__(self) -> Self:
        with writing_to(self.home):
            folder = private_folder(private_folder(self.home) / "prefect")
            log = self.log.open("ab")
        settings, address = dict(SERVER_SETTINGS), []
        if self.password:
            settings["PREFECT_SERVER_API_AUTH_STRING"] = self.password
        if self.ui:
            # Prefect unpacks its pages, by default among its own files, which may be read-only.
            settings |= UI_SETTINGS | {"PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui")}
            address = [self.ui.host, str(self.ui.port)]
        with log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.process", *address],
                env=isolated_environment(self.home) | settings,
                cwd=folder,  # Prefect reads .env and prefect.toml in the working folder
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,  # so that it is there to record a Ctrl-C
            )
        if not (port := self._next_line()).isdecimal():
            self.__exit__()
            remedy = "Choose another --port or --host."
            raise SetupError(f"Cannot listen on {':'.join(address)}: {port}.\n{remedy}")
        host = self.ui.host if self.ui else ""
        self.host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.url = f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{port}/api"
        return self

    def client_environment(self) -> dict[str, str]:
        """The environment of a process that reports to this server."""
        password = {"PREFECT_API_AUTH_STRING": self.password} if self.password else {}
        return isolated_environment(self.home) | {
            **password,
            "PREFECT_API_URL": self.url,
            "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": "false",
            "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": "false",
        }

    def require_alive(self) -> None:
        """Raise SetupError if the server has stopped."""
        if self.process.poll() is not None:
            raise SetupError(f"The Prefect server has stopped. Its log is {self.log}.")

    def wait(self) -> None:
        """Return once the server answers. Raises SetupError if it did not start."""
        self._ready = self._ready or bool(self._next_line())

    def __exit__(self, *_: object) -> None:
        try:
            self.process.communicate(timeout=STOP_SECONDS)  # closing its stdin stops it
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.communicate()

    def _next_line(self) -> str:
        assert self.process.stdout is not None
        if line := self.process.stdout.readline().strip():
            return line
        raise SetupError(
            f"The Prefect server did not start. The reason is at the end of {self.log}.\n"
            f"{self.home} holds only the history of runs, no results: it can be deleted."
        )
