"""The server's own process. It prints its port, then "ready", and stops when its stdin closes."""

import asyncio
import gc
import os
import socket
import sys
import threading
import time
from pathlib import Path

from .guard import guarded

STOP_SECONDS = 15
UNFINISHED = "unfinished"


def main() -> None:
    os.umask(0o077)
    host, port = sys.argv[1:] or ("127.0.0.1", 0)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, int(port)), family=family)
    except OSError as error:
        print(str(error.strerror).partition(" (")[0], flush=True)
        return
    print(listener.getsockname()[1], flush=True)
    busy, stop = threading.Event(), threading.Event()
    threading.Thread(target=_watch_parent, args=(busy, stop), daemon=True).start()
    gc.disable()  # the imports make a million objects and no garbage
    asyncio.run(_serve(listener, busy, stop))


def _watch_parent(busy: threading.Event, stop: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)
    stop.set()
    if busy.is_set():
        time.sleep(STOP_SECONDS)
    os._exit(0)


async def _serve(listener: socket.socket, busy: threading.Event, stop: threading.Event) -> None:
    import uvicorn
    from prefect.server.api.server import create_app

    await _migrate(busy)
    app = guarded(
        create_app(ephemeral=not sys.argv[1:]), "PREFECT_SERVER_API_AUTH_STRING" in os.environ
    )
    # An open page keeps its connection, which must not delay the stop.
    config = uvicorn.Config(
        app, log_config=None, access_log=False, lifespan="on", timeout_graceful_shutdown=3
    )
    server = uvicorn.Server(config)
    busy.set()
    serving = asyncio.create_task(server.serve([listener]))
    while not (server.started or serving.done()):
        await asyncio.sleep(0.005)
    gc.freeze()
    gc.enable()
    if server.started and not stop.is_set():
        print("ready", flush=True)
    while not (stop.is_set() or serving.done()):
        await asyncio.sleep(0.05)
    server.should_exit = True  # its services save the records that they still hold
    await serving
    os._exit(0)  # all is saved, and Python would take a second to unload Prefect


async def _migrate(busy: threading.Event) -> None:
    """Create or upgrade the database, one process at a time."""
    import prefect
    from filelock import FileLock
    from prefect.server.database import provide_database_interface

    home = Path(os.environ["PREFECT_HOME"])
    marker = home / "database-version"
    with FileLock(home / "database.lock"):
        version = marker.read_text() if marker.exists() else None
        if version == UNFINISHED or not (home / "prefect.db").exists():
            for leftover in home.glob("prefect.db*"):
                leftover.unlink()
            marker.write_text(UNFINISHED)
        elif version == prefect.__version__:
            return
        else:
            busy.set()  # an upgrade cut short would spoil the history
        await provide_database_interface().create_db()
        marker.write_text(prefect.__version__)


if __name__ == "__main__":
    main()
