"""The server's own process. It prints its port, then "ready", and stops when its stdin closes.

Given a host and a port, it also has the UI and the scheduler. The system closes the pipe
however the parent ends, so not even kill -9 leaves a server behind.
"""

import asyncio
import gc
import os
import socket
import sys
import threading
import time
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

# The pages can load nothing from elsewhere, and no other site can frame them.
POLICY = b"default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"

STOP_SECONDS = 15
UNFINISHED = "unfinished"


def is_loopback(host: str) -> bool:
    """Whether this name or address is the machine itself."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def find_objection(path: str, headers: dict[bytes, bytes], has_password: bool) -> str | None:
    """Why a request is refused before Prefect sees it, or None if it is not."""
    host = headers.get(b"host", b"").decode("latin-1").lower()
    origin = headers.get(b"origin")
    if origin is not None and origin.decode("latin-1").lower().partition("://")[2] != host:
        return "Other web origins are refused."
    # A site whose name has been pointed at 127.0.0.1 (DNS rebinding) is its own origin. It has
    # no password, though, and where there is none its name gives it away.
    name = ""
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
    if not (has_password or is_loopback(name)):
        return "Without a password, this server answers only as localhost or 127.0.0.1."
    if path.startswith("/api/collections/"):
        return "This would make the server fetch a file from the internet."
    return None


def guard_app(app: Any, has_password: bool) -> Any:
    """Prefect's app behind `find_objection`, with our content security policy."""
    from starlette.responses import PlainTextResponse

    async def guard(scope: Any, receive: Any, send: Any) -> None:
        async def send_with_policy(message: Any) -> None:
            if message["type"] == "http.response.start":
                policy = (b"content-security-policy", POLICY)
                message["headers"] = [*message.get("headers", ()), policy]
            await send(message)

        if scope["type"] == "lifespan":
            await app(scope, receive, send)
        elif not (reason := find_objection(scope["path"], dict(scope["headers"]), has_password)):
            await app(scope, receive, send_with_policy)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await PlainTextResponse(reason, 403)(scope, receive, send)

    return guard


def list_each_arrow_once() -> None:
    """Prefect repeats an arrow for each input of its tasks, and its UI hides all if over 500."""
    from prefect.server.api import flow_runs

    read_graph = flow_runs.read_flow_run_graph  # pyright: ignore[reportPrivateImportUsage]

    async def read_without_repeats(*args: Any, **kwargs: Any) -> Any:
        graph = await read_graph(*args, **kwargs)
        for _, node in graph.nodes:
            for edges in (node.parents, node.children):
                edges[:] = {edge.id: edge for edge in edges}.values()
        return graph

    flow_runs.read_flow_run_graph = read_without_repeats  # pyright: ignore[reportPrivateImportUsage]


def main() -> None:
    """Listen on the host and port in the arguments, or else on a free loopback port."""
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
    list_each_arrow_once()
    app = guard_app(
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
