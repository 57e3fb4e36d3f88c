"""A call made ready to run anywhere: served from its record, or computed and recorded."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import Any, Literal, Self, get_type_hints

from pydantic import TypeAdapter

from ..files.disk import draft_in
from .folder import cache_folder, using_cache
from .inputs import InputFile, Inputs
from .keys import code_hash, describe, digest, find
from .prune import no_pruning
from .stages import Call, using_engine
from .stored import Stored, exact_json


@dataclass(frozen=True, repr=False)
class Finished:
    value: Any
    state: Literal["computed", "cached"]
    seconds: float
    on_cluster: bool = False


@dataclass(frozen=True, repr=False)
class Job:
    call: Call
    key: str
    files: tuple[InputFile, ...]
    cache: Path

    @classmethod
    def of(cls, call: Call, inputs: Inputs) -> Self:
        arguments = call.arguments.arguments
        described = describe(arguments, lambda path: [path.name, inputs[path].sha256])
        key = digest([code_hash(), call.stage.name, _identity(call.stage.function), described])
        files = tuple(inputs[path] for path in find(Path, arguments))
        return cls(call, key, files, cache_folder())

    def run(self, may_record: Callable[[], bool] = lambda: True) -> Finished:
        start = perf_counter()
        # A stage that calls another is one task: the inner call is a plain one.
        with using_cache(self.cache), using_engine(None):
            try:
                value, state = self._recall(), "cached"
            except (OSError, ValueError):
                value, state = None, "computed"
            if state == "computed":
                value = self._compute(may_record)
        return Finished(value, state, perf_counter() - start)

    @property
    def _record(self) -> Path:
        return self.cache / "records" / f"{self.key}.json"

    def _recall(self) -> Any:
        """A record is a checksum line, then the result as JSON. Any damage is a miss."""
        with no_pruning(self.cache):
            os.utime(self._record)  # the date of last use
        checksum, text = self._record.read_text("ascii").split("\n")
        if checksum != digest([self.key, text]):
            raise ValueError("damaged record")
        value = _adapter(self.call.stage.function).validate_json(text)
        if not all(stored.is_intact() for stored in set(find(Stored, value))):
            raise ValueError("damaged file")
        return value

    def _compute(self, may_record: Callable[[], bool]) -> Any:
        function, arguments = self.call.stage.function, self.call.arguments
        try:
            result = function(*arguments.args, **arguments.kwargs)
        finally:
            # Also after an error, which a half-saved file would explain.
            for file in self.files:
                file.require_unchanged()
            for stored in set(find(Stored, arguments.arguments)):
                if not stored.is_untouched():
                    stored.require_intact()
        text, value = _as_recorded(function, result)
        if all(file.is_known for file in self.files) and may_record():
            with draft_in(self._record.parent) as draft:
                draft.write_text(f"{digest([self.key, text])}\n{text}", "ascii")
                with no_pruning(self.cache):
                    draft.replace(self._record)
        return value


def _as_recorded(function: Callable[..., Any], result: Any) -> tuple[str, Any]:
    """The result as JSON, and rebuilt from it, so that a cold run sees what a cached one will."""
    if any(find(Path, result)):
        raise TypeError(f"{function.__name__} returns a Path, which goes stale when a study moves.")
    adapter = _adapter(function)
    text = exact_json(adapter.dump_python(result, by_alias=True, round_trip=True, warnings=False))
    value = adapter.validate_json(text)
    if set(find(Stored, value)) != set(find(Stored, result)):
        raise TypeError(f"The return annotation of {function.__name__} must name each Stored.")
    return text, value


@cache
def _adapter(function: Callable[..., Any]) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(function, include_extras=True)["return"])


@cache
def _identity(function: Callable[..., Any]) -> list[str]:
    """The source is there for stages outside the package, which the code hash does not cover."""
    return [function.__module__, function.__qualname__, inspect.getsource(function)]
