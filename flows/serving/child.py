"""A served run's own process, so that each has fresh code and gives its memory back."""

import json
import os
import sys
import threading
from typing import Any
from uuid import UUID

from ...cli import RELEASED
from ...cli.main import exit_status
from ...cli.run import summary
from ..server import prefect_server


def _run(flow_run_id: UUID, parameters: dict[str, Any]) -> int:
    with prefect_server() as server:
        from ..engine import unseal
        from ..server.runs import connected, run_to_its_end
        from ..study_flow import study_flow

        with connected(server) as client:
            state = run_to_its_end(study_flow, client.read_flow_run(flow_run_id), parameters)
    print(*summary(unseal(state)), sep="\n")
    return RELEASED


def _end_with_parent() -> None:
    """The system closes this pipe when `serve` dies. The next one marks the run Crashed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    sys.exit(exit_status(lambda: _run(UUID(sys.argv[1]), json.loads(sys.argv[2]))))
