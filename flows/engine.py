"""Runs stages as Prefect tasks, while keeping their data and their errors from Prefect."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any
from uuid import UUID

from polars.exceptions import PanicException
from prefect import State, Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import TaskRunResult
from prefect.results import ResultRecord  # pyright: ignore[reportPrivateImportUsage]
from prefect.states import Completed, Failed
from prefect.task_engine import run_task_sync
from prefect.task_runners import TaskRunner

from ..schemas.errors import InputError, SetupError
from ..schemas.study.shared import MissingFiles
from ..tasks.cache.inputs import Inputs
from ..tasks.cache.jobs import Finished, Job
from ..tasks.cache.keys import find
from ..tasks.cache.stages import Call
from ..tasks.cache.stored import Stored
from .progress import Progress


class Sealed:
    """Carries a value through Prefect, which cannot print it or search it."""

    def __init__(self, value: Any) -> None:
        self.value = value


def sealed_state(work: Callable[[], State]) -> State:
    """The state that `work` returns, or a Failed one that names only the kind of error.

    Prefect stores the text and traceback of whatever is raised, and ours quote examinees' data.
    """
    try:
        return work()
    except MissingFiles as error:
        message = "; ".join(f"{problem.file}: {problem.what}" for problem in error.problems)
        return Failed(name="MissingFiles", message=message, data=Sealed(error))
    except InputError as error:
        message = "The input cannot be used. `scoreband check` lists the problems."
        return Failed(name="BadInput", message=message, data=Sealed(error))
    except SetupError as error:
        message = "A folder or the cluster could not be used. The command's output says why."
        return Failed(message=message, data=Sealed(error))
    except (Exception, PanicException) as error:
        message = f"{type(error).__name__}. Its text is withheld, as it may quote examinee data."
        return Failed(message=message, data=Sealed(error))
    except BaseException as interruption:
        raise interruption from None


def unseal(state: State) -> Any:
    """The value that a task or flow returned. Its real error, if it had one, is raised."""
    # Not `state.result()`, which turns into a coroutine under a notebook's event loop.
    result = state.data.result if isinstance(state.data, ResultRecord) else state.data
    value = result.value if isinstance(result, Sealed) else result
    if isinstance(value, BaseException):
        raise value
    if not isinstance(result, Sealed):
        raise SetupError(f"Prefect ended the run in state {state}.")
    return value


def run_job(job: Sealed) -> State:
    def work() -> State:
        ready, run = job.value
        finished: Finished = run(ready)
        name = "Cached" if finished.state == "cached" else "Completed"
        return Completed(name=name, data=Sealed(finished))

    return sealed_state(work)


def _title(parameters: dict[str, Sealed]) -> str:
    return parameters["job"].value[0].call.title


@cache
def _task(name: str) -> Task[..., Any]:
    # Prefect's own cache is off: its records choose their deserializer, and outlive their files.
    return Task(
        run_job,
        name=name,
        task_run_name=_title,  # pyright: ignore[reportArgumentType]
        cache_policy=NO_CACHE,
        persist_result=False,
        log_prints=False,
        retries=0,
    )


@dataclass(repr=False)
class _Started:
    engine: "PrefectEngine"
    call: Call
    wait: Callable[[], State]
    finished: Finished | None = None

    def result(self) -> Any:
        if self.finished is None:
            self.engine.progress.waiting(self.call.title)
            state = self.wait()
            finished: Finished = unseal(state)
            self.finished = finished
            self.engine.progress.finished(self.call.title, finished.state, finished.seconds)
            for stored in find(Stored, finished.value):
                self.engine.makers.setdefault(stored, state.state_details.task_run_id)
        return self.finished.value


class PrefectEngine:
    """Plain calls run in the flow's thread. The task runner's threads `send` submitted ones."""

    def __init__(
        self,
        runner: TaskRunner[Any],
        inputs: Inputs,
        progress: Progress,
        send: Callable[[Job], Finished] = Job.run,
    ) -> None:
        self.send = send
        self.runner = runner
        self.inputs = inputs
        self.progress = progress
        self.started: list[_Started] = []
        self.makers: dict[Stored, UUID | None] = {}

    def run(self, call: Call) -> Any:
        self.progress.waiting(call.title)
        options = self._options(call, Job.run)
        wait: Callable[[], Any] = lambda: run_task_sync(**options, return_type="state")  # noqa: E731
        return self._start(call, wait).result()

    def submit(self, call: Call) -> _Started:
        future = self.runner.submit(**self._options(call, self.send))

        def wait() -> State:
            future.wait()
            return future.state

        return self._start(call, wait)

    def stages(self) -> list[dict[str, Any]]:
        """The manifest's list, in the order of the calls. It waits for any still running."""
        for started in self.started:
            started.result()
        return [
            {
                "name": started.call.stage.name,
                "form": started.call.form,
                "state": started.finished.state,
                "seconds": round(started.finished.seconds, 4),
            }
            | ({"on_cluster": True} if started.finished.on_cluster else {})
            for started in self.started
            if started.finished
        ]

    def _start(self, call: Call, wait: Callable[[], State]) -> _Started:
        self.started.append(started := _Started(self, call, wait))
        return started

    def _options(self, call: Call, run: Callable[[Job], Finished]) -> dict[str, Any]:
        makers = {self.makers.get(stored) for stored in find(Stored, call.arguments.arguments)}
        upstream = [TaskRunResult(id=maker) for maker in makers if maker]
        return {
            "task": _task(call.stage.name),
            "parameters": {"job": Sealed((Job.of(call, self.inputs), run))},
            "dependencies": {"job": set(upstream)},  # the arrows of the graph in Prefect's UI
        }
