"""`@cached_task`: a Prefect task that uses our cache, and keeps examinee data out of errors."""

import inspect
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial, wraps
from time import perf_counter
from typing import Any, Generic, ParamSpec, TypeVar

from polars.exceptions import PanicException

from ...schemas.errors import withhold
from .keys import FilesRead
from .records import Call, State, walk
from .store import cache_folder
from .telemetry import import_prefect

import_prefect()

from prefect import Task, unmapped  # noqa: E402
from prefect.cache_policies import NO_CACHE  # noqa: E402
from prefect.context import FlowRunContext, TaskRunContext  # noqa: E402
from prefect.states import Completed  # noqa: E402
from prefect.transactions import TransactionState, get_transaction  # noqa: E402
from prefect.utilities.callables import (  # noqa: E402
    call_with_parameters,
    expand_mapping_parameters,
    get_call_parameters,
)
from prefect.utilities.engine import link_state_to_task_run_result  # noqa: E402

__all__ = ["RunLog", "TaskRecord", "cached_task", "logging_to", "unmapped"]

P = ParamSpec("P")
R = TypeVar("R")
Arguments = dict[str, Any]
Narrow = Callable[[Arguments], Arguments | None]


@dataclass
class TaskRecord:
    """What became of one call. `state` is None until it has finished."""

    name: str
    labels: dict[str, Any]  # its form, battery and so on
    state: State | None = None
    seconds: float = 0.0
    on_cluster: bool = False
    # Prefect knows a result by its id(), which Python would reuse if the result were freed.
    result: Any = field(default=None, repr=False)

    @property
    def title(self) -> str:
        """Such as "score, form A, part 2"."""
        named = (f"{key} {value}" for key, value in self.labels.items() if value not in (None, ""))
        return ", ".join([self.name, *named])


@dataclass
class RunLog:
    """The files that a run has read and the tasks that it has called, for its manifest."""

    files: FilesRead = field(default_factory=FilesRead)
    tasks: list[TaskRecord] = field(default_factory=list)
    listen: Callable[[TaskRecord], None] = lambda _: None  # hears each task start and finish
    # Runs a submitted call elsewhere, and returns its result and state.
    send: Callable[[Call, TaskRecord], tuple[Any, State]] | None = None
    thread: int = field(default_factory=threading.get_ident)  # the flow's


_log: ContextVar[RunLog | None] = ContextVar("run log", default=None)
_inside: ContextVar[bool] = ContextVar("inside a task", default=False)


@contextmanager
def logging_to(log: RunLog) -> Iterator[RunLog]:
    """Within the block, every task adds itself to `log`."""
    token = _log.set(log)
    try:
        yield log
    finally:
        _log.reset(token)


def cached_task(
    name: str, narrow: Narrow | None = None
) -> Callable[[Callable[P, R]], "CachedTask[P, R]"]:
    """Make a function into the Prefect task `name`.

    Where a cache is in force, the result is reused until our code or the contents of an argument
    change. So the function must read no file but those among its arguments. `narrow` cuts the
    arguments down to what the function reads, or returns None for a call that must always run.
    """

    def decorate(function: Callable[P, R]) -> CachedTask[P, R]:
        @wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> R:
            return _run(name, function, narrow, args, kwargs)

        function.__qualname__ += ".fn.__wrapped__"  # so that a Dask worker finds it by name
        return CachedTask(
            run,
            name=name,
            task_run_name=lambda parameters: TaskRecord(name, _labels_of(parameters)).title,  # pyright: ignore[reportArgumentType]
            cache_policy=NO_CACHE,
            persist_result=False,
            log_prints=False,
            retries=0,
        )

    return decorate


@dataclass(frozen=True, repr=False)
class _Done(Generic[R]):
    value: R

    def result(self) -> R:
        return self.value


class CachedTask(Task[P, R]):
    """Outside a flow, or within another of our tasks, it is a plain call that needs no server."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:  # pyright: ignore[reportIncompatibleMethodOverride]
        is_for_prefect = _is_in_flow() or kwargs.keys() & {"return_state", "wait_for"}
        return (super().__call__ if is_for_prefect else self.fn)(*args, **kwargs)  # pyright: ignore[reportReturnType]

    def submit(self, *args: P.args, **kwargs: P.kwargs) -> _Done[R]:  # pyright: ignore[reportIncompatibleMethodOverride]
        """Start the call beside others. The future's `result()` waits for it."""
        return super().submit(*args, **kwargs) if _is_in_flow() else _Done(self(*args, **kwargs))  # pyright: ignore[reportReturnType]

    def map(self, *args: Any, **kwargs: Any) -> _Done[list[R]]:  # pyright: ignore[reportIncompatibleMethodOverride]
        """Start a call for each member of the lists. `unmapped` marks what all of them share."""
        if _is_in_flow():
            return super().map(*args, **kwargs)  # pyright: ignore[reportReturnType]
        given = get_call_parameters(self.fn, args, kwargs, apply_defaults=False)
        calls = expand_mapping_parameters(self.fn, given)
        return _Done([call_with_parameters(self.fn, call) for call in calls])


def _is_in_flow() -> bool:
    return FlowRunContext.get() is not None and not _inside.get()


def _run(
    name: str, function: Callable[..., Any], narrow: Narrow | None, args: Any, kwargs: Any
) -> Any:
    if _inside.get():
        return function(*args, **kwargs)
    token = _inside.set(True)
    try:
        return _run_logged(
            name, function, narrow, inspect.signature(function).bind(*args, **kwargs)
        )
    except (Exception, PanicException) as error:
        if FlowRunContext.get() is None and TaskRunContext.get() is None:
            raise
        # Prefect stores the text and traceback of whatever is raised, and ours quote data.
        raise withhold(error) from None
    finally:
        _inside.reset(token)


def _run_logged(
    name: str,
    function: Callable[..., Any],
    narrow: Narrow | None,
    arguments: inspect.BoundArguments,
) -> Any:
    arguments.apply_defaults()
    log, context = _log.get() or RunLog(), TaskRunContext.get()
    # Under `.fn`, the context is that of the caller's own task.
    if context and getattr(context.task.fn, "__wrapped__", None) is not function:
        context = None
    record, start = TaskRecord(name, _labels_of(arguments.arguments)), perf_counter()
    log.tasks.append(record)
    log.listen(record)
    narrowed = None if cache_folder() is None else narrow(arguments.arguments) if narrow else {}
    if narrowed is None:
        result, state = function(*arguments.args, **arguments.kwargs), "computed"
    else:
        arguments.arguments |= narrowed
        call = Call.of(function, arguments, log.files)
        run = partial(call.run, refresh=bool(context and context.task.refresh_cache))
        is_submitted = threading.get_ident() != log.thread
        result, state = log.send(call, record) if log.send and is_submitted else run()
    record.result, record.state = result, state
    record.seconds = record.seconds or perf_counter() - start
    log.listen(record)
    if context:
        _tell_prefect(context, result, state)
    return result


def _tell_prefect(context: TaskRunContext, result: Any, state: State) -> None:
    # Prefect shows a task as Cached if its transaction is committed before it returns.
    if state == "cached" and (transaction := get_transaction()):
        transaction.state = TransactionState.COMMITTED
    # It draws an arrow wherever a result is passed on, but looks only one level into a result.
    maker = Completed(state_details={"task_run_id": context.task_run.id})
    link_state_to_task_run_result(maker, deque(walk(result)))


def _labels_of(arguments: Arguments) -> dict[str, Any]:
    """The form, battery or part that a call is about. Prefect sees these, so they name nobody."""
    for value in arguments.values():
        members = value if isinstance(value, list) else [value]
        if members and hasattr(members[0], "labels"):
            first, *rest = (member.labels for member in members)
            return {
                key: label for key, label in first.items() if all(r[key] == label for r in rest)
            }
    return {key: arguments[key] for key in ("form", "battery") if key in arguments}
