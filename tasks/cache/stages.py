"""`@stage`: a plain function that becomes a cached task when an engine is in force."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class Pending(Protocol[R_co]):
    def result(self) -> R_co: ...


@dataclass(frozen=True, repr=False)
class Call:
    """One use of a stage. Its arguments can hold examinee data, so it has no repr."""

    stage: "Stage[..., Any]"
    arguments: inspect.BoundArguments
    labels: dict[str, object]

    @property
    def form(self) -> str | None:
        form = self.labels.get("form")
        return None if form is None else str(form)

    @property
    def title(self) -> str:
        labels = [f"{key} {value}" for key, value in self.labels.items() if value not in (None, "")]
        return ", ".join([self.stage.name, *labels])


class Engine(Protocol):
    def run(self, call: Call) -> Any: ...
    def submit(self, call: Call) -> Pending[Any]: ...


_engine: ContextVar[Engine | None] = ContextVar("engine", default=None)


@contextmanager
def using_engine(engine: Engine | None) -> Iterator[None]:
    token = _engine.set(engine)
    try:
        yield
    finally:
        _engine.reset(token)


class Stage(Generic[P, R]):
    def __init__(self, name: str, function: Callable[P, R]) -> None:
        if "return" not in function.__annotations__:
            raise TypeError(f"Stage {name} needs a return annotation to rebuild its result from.")
        update_wrapper(self, function)
        self.name = name
        self.function = function

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.labelled()(*args, **kwargs)

    def submit(self, *args: P.args, **kwargs: P.kwargs) -> Pending[R]:
        return self.labelled().submit(*args, **kwargs)

    def labelled(self, **labels: object) -> "Labelled[P, R]":
        """Labels name the task in Prefect, so they must not name an examinee. No key has them."""
        return Labelled(self, labels)

    def __reduce__(self) -> str:
        """Other processes find a stage by its name in its module."""
        return self.function.__qualname__


@dataclass(frozen=True)
class Labelled(Generic[P, R]):
    stage: Stage[P, R]
    labels: dict[str, object]

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if engine := _engine.get():
            return engine.run(self._call(*args, **kwargs))
        return self.stage.function(*args, **kwargs)

    def submit(self, *args: P.args, **kwargs: P.kwargs) -> Pending[R]:
        """Start the call beside others. `gather` collects the results."""
        if engine := _engine.get():
            return engine.submit(self._call(*args, **kwargs))
        done: Future[R] = Future()
        done.set_result(self(*args, **kwargs))
        return done

    def _call(self, *args: P.args, **kwargs: P.kwargs) -> Call:
        arguments = inspect.signature(self.stage.function).bind(*args, **kwargs)
        arguments.apply_defaults()
        return Call(self.stage, arguments, self.labels)


def stage(name: str) -> Callable[[Callable[P, R]], Stage[P, R]]:
    """The function must read no file but the `Path` and `Stored` values among its arguments."""
    return lambda function: Stage(name, function)


def gather(pending: Iterable[Pending[R]]) -> list[R]:
    """The results of submitted calls, in the order given."""
    return [call.result() for call in list(pending)]
