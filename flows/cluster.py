"""Running submitted tasks on a Dask cluster.

Prefect's record of each task is kept from this process. So workers need no way to the Prefect
server, nor its password, and one that dies leaves no task Running.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from prefect import get_run_logger

from ..schemas.errors import SetupError
from ..tasks.cache import remote
from ..tasks.cache.keys import code_hash, versions
from ..tasks.cache.records import Call, State
from ..tasks.cache.task import TaskRecord

CONNECT_SECONDS = 10
WORKERLESS_SECONDS = 60
REMEDY = "The next run resumes from the cache."


class Cluster:
    """A Dask client, and what its workers must share with the run that holds `lease`."""

    def __init__(self, client: Any, address: str, lease: Path) -> None:
        self.client = client
        self.address = address
        self.expected = remote.Requirements(code_hash(), versions(), lease)

    def examine_workers(self) -> None:
        """Raise SetupError unless every worker has this run's code and can see its cache."""
        self.client.wait_for_workers(1, timeout=WORKERLESS_SECONDS)
        replies = self.client.run(remote.examine, self.expected, on_error="return")
        for worker, reply in replies.items():
            if isinstance(reply, OSError):  # it has just died, and will be given no job
                continue
            if isinstance(reply, BaseException):
                reply = remote.Reply(objection=f"cannot load this scoreband: {reply!r}")
            if reply.objection:
                raise SetupError(f"The Dask worker at {worker} {reply.objection}")

    def run(self, call: Call, task: TaskRecord) -> tuple[Any, State]:
        """Have a worker run the call, and read its result from the cache."""
        reply = self._reply(call, task)
        if reply.objection:
            raise SetupError(f"A Dask worker {reply.objection}")
        # If the worker left no record, this raises the worker's error here.
        result, state = call.run()
        if reply.state is None or state == "computed":
            get_run_logger().warning("The worker left no result, so this machine did the work.")
            return result, state
        task.seconds, task.on_cluster = reply.seconds, True
        return result, reply.state

    def _reply(self, call: Call, task: TaskRecord) -> remote.Reply:
        from distributed import KilledWorker

        try:
            key = f"{task.name}-{uuid4().hex}"
            return self._wait(self.client.submit(remote.work, self.expected, call, key=key))
        except KilledWorker:
            what = f"Each Dask worker that was given {task.title} died. It may lack memory."
            raise SetupError(f"{what}\n{REMEDY}") from None
        except Exception as error:  # of many kinds, and all Dask's: a call's own are not raised
            what = f"Lost the Dask cluster at {self.address} ({type(error).__name__})."
            raise SetupError(f"{what}\n{REMEDY}") from error

    def _wait(self, future: Any) -> remote.Reply:
        staffed = time.monotonic()
        while True:
            try:
                return future.result(timeout=2)
            except TimeoutError:
                if self.client.nthreads():
                    staffed = time.monotonic()
                elif time.monotonic() - staffed > WORKERLESS_SECONDS:
                    raise


@contextmanager
def dask_cluster(address: str, lease: Path) -> Iterator[Cluster]:
    """Connect to the scheduler at `address`. Raises SetupError if it cannot serve this run."""
    try:
        from prefect_dask.task_runners import DaskTaskRunner
    except ImportError:
        raise SetupError(
            '--dask needs the `dask` extra: in a clone of scoreband, pip install ".[dask]"'
        ) from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # our messages say what failed

    with ExitStack() as connection:
        try:
            dask = DaskTaskRunner(address=address, client_kwargs={"timeout": CONNECT_SECONDS})
            cluster = Cluster(connection.enter_context(dask).client, address, lease)
            cluster.examine_workers()
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise SetupError(f"Cannot use the Dask scheduler at {address}: {error}") from error
        yield cluster
