"""A served run's own process, so that each has fresh code and gives its memory back."""

import json
import os
import sys
import threading
from typing import Any
from uuid import UUID

from ..flows.server import prefect_server
from . import RELEASED
from .main import exit_status
from .run import summary


def _run(flow_run_id: UUID, parameters: dict[str, Any]) -> int:
    with prefect_server() as server:
        from ..flows.server.runs import connected, run_to_its_end
        from ..flows.study import configure_flow, unseal

        with connected(server) as client:
            run = client.read_flow_run(flow_run_id)
            flow = configure_flow(run.name, parameters.get("dask"))
            state = run_to_its_end(flow, run, parameters)
    print(*summary(unseal(state)), sep="\n")
    return RELEASED


def _end_with_parent() -> None:
    """The system closes this pipe when `serve` dies. The next one marks the run Crashed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    sys.exit(exit_status(lambda: _run(UUID(sys.argv[1]), json.loads(sys.argv[2]))))
