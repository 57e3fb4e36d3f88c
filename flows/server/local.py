"""Starting and stopping our own Prefect server."""

import secrets
import subprocess
import sys
from pathlib import Path
from typing import Self

from ...tasks.disk import SetupError, private_folder, writing_to
from .settings import isolated_environment

STOP_SECONDS = 20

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


class LocalServer:
    """A server on a free loopback port, which cannot outlive this process.

    Entering the context only spawns it: `wait` returns once it answers. Its password is new each
    time, which keeps out other users of the machine.
    """

    def __init__(self, home: Path) -> None:
        self.home = home
        self.password = f"scoreband:{secrets.token_urlsafe()}"
        self.log = home / "server.log"
        self._ready = False

    def __enter__(self) -> Self:
        with writing_to(self.home):
            folder = private_folder(private_folder(self.home) / "prefect")
            log = self.log.open("ab")
        password = {"PREFECT_SERVER_API_AUTH_STRING": self.password}
        with log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("process.py"))],
                env=isolated_environment(self.home) | SERVER_SETTINGS | password,
                cwd=folder,  # Prefect reads .env and prefect.toml in the working folder
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,  # so that it is there to record a Ctrl-C
            )
        self.url = f"http://127.0.0.1:{self._next_line()}/api"
        return self

    def wait(self) -> None:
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
