"""Running submitted stages on a Dask cluster.

Prefect's record of each task is kept from this process. So workers need no way to the Prefect
server, nor its password, and one that dies leaves no task Running.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import uuid4

from prefect import get_run_logger
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from ..schemas.errors import SetupError
from ..tasks.cache import remote
from ..tasks.cache.jobs import Finished, Job
from ..tasks.cache.keys import code_hash, versions

CONNECT_SECONDS = 10
WORKERLESS_SECONDS = 60
MOST_THREADS = 256
REMEDY = "The next run resumes from the cache."


class Cluster:
    def __init__(self, client: Any, address: str, lease: Path) -> None:
        self.client = client
        self.address = address
        self.expected = remote.Requirements(code_hash(), versions(), lease)

    def examine_workers(self) -> int:
        """Returns how many jobs they can run at a time."""
        self.client.wait_for_workers(1, timeout=WORKERLESS_SECONDS)
        replies = self.client.run(remote.examine, self.expected, on_error="return")
        for worker, reply in replies.items():
            if isinstance(reply, OSError):  # it has just died, and will be given no job
                continue
            if isinstance(reply, BaseException):
                reply = remote.Reply(objection=f"cannot load this scoreband: {reply!r}")
            if reply.objection:
                raise SetupError(f"The Dask worker at {worker} {reply.objection}")
        return sum(self.client.nthreads().values())

    def run(self, job: Job) -> Finished:
        reply = self._reply(job)
        if reply.objection:
            raise SetupError(f"A Dask worker {reply.objection}")
        # This reads the worker's record. If there is none, it raises the worker's error here.
        finished = job.run()
        if reply.state is None or finished.state == "computed":
            get_run_logger().warning("The worker left no result, so this machine did the work.")
            return finished
        return replace(finished, state=reply.state, seconds=reply.seconds, on_cluster=True)

    def _reply(self, job: Job) -> remote.Reply:
        from distributed import KilledWorker

        try:
            key = f"{job.call.stage.name}-{uuid4().hex}"
            return self._wait(self.client.submit(remote.work, self.expected, job, key=key))
        except KilledWorker:
            what = f"Each Dask worker that was given {job.call.title} died. It may lack memory."
            raise SetupError(f"{what}\n{REMEDY}") from None
        except Exception as error:  # of many kinds, and all Dask's: a job's own are not raised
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
def dask_cluster(address: str, lease: Path) -> Iterator[tuple[TaskRunner[Any], Cluster]]:
    """The cluster, and a thread to wait on each job that it can run or queue."""
    try:
        from prefect_dask.task_runners import DaskTaskRunner
    except ImportError:
        raise SetupError(
            '--dask needs the `dask` extra: in a clone of scoreband, pip install ".[dask]"'
        ) from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # our messages say what failed

    with ExitStack() as threads, ExitStack() as connection:  # closing it frees the threads
        try:
            dask = DaskTaskRunner(address=address, client_kwargs={"timeout": CONNECT_SECONDS})
            cluster = Cluster(connection.enter_context(dask).client, address, lease)
            width = min(2 * cluster.examine_workers(), MOST_THREADS)
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise SetupError(f"Cannot use the Dask scheduler at {address}: {error}") from error
        yield threads.enter_context(ThreadPoolTaskRunner(max_workers=max(width, 2))), cluster
