"""One call of a task, served from its record in the cache, or computed and recorded.

A record is a checksum, then the result as JSON, in which each table and file is named by its hash.
Prefect's own cache is not used: its records choose their deserializer, and outlive their files.
"""

import inspect
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, NoReturn, Self, TypeVar

import numpy as np
import polars as pl
from pydantic import BaseModel

from ..files.disk import draft_in
from .keys import FilesRead, InputFile, code_hash, digest
from .prune import no_pruning
from .store import StoredFile, cache_folder, file_of, hash_of, store, using_cache

State = Literal["computed", "cached"]
Leaf = Path | pl.DataFrame | pl.LazyFrame | StoredFile
T = TypeVar("T")
OUR_PACKAGE = __name__.partition(".")[0]


class OpaqueTuple(Sequence[T]):
    """A long run of small records, such as a form's items, that holds no frame or file.

    Prefect searches every tuple that it is given for futures, and the cache encodes it for a key.
    With many forms that takes longer than scoring them. This is not searched, and is hashed once.
    """

    def __init__(self, members: Iterable[T]) -> None:
        self.members = tuple(members)

    @classmethod
    def of(cls, members: Iterable[T]) -> "OpaqueTuple[T]":
        """The same object if it is one already, so that its hash and its arrow are kept."""
        return members if isinstance(members, OpaqueTuple) else cls(members)

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of its contents."""
        return digest(encode(self.members, _refuse_leaf))

    def __getitem__(self, index: Any) -> Any:
        return self.members[index]

    def __iter__(self) -> Iterator[T]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OpaqueTuple) and self.members == other.members

    def __hash__(self) -> int:
        return hash(self.members)


def _refuse_leaf(leaf: Leaf) -> NoReturn:
    raise TypeError(f"An OpaqueTuple would hide its {type(leaf).__name__} from the cache.")


class _EmptyTuple(tuple[()]):
    """Python has only one (), and Prefect would draw an arrow to every task that is given it."""


@dataclass(frozen=True, repr=False)  # its arguments can hold examinee data
class Call:
    """A function with its arguments, and the key of its result."""

    function: Callable[..., Any]
    arguments: inspect.BoundArguments
    key: str
    inputs: list[InputFile]  # the users' files among the arguments
    stored: list[StoredFile]  # the cache's files among them
    cache: Path

    @classmethod
    def of(
        cls, function: Callable[..., Any], arguments: inspect.BoundArguments, files: FilesRead
    ) -> Self:
        """The key covers our code, and the contents of every argument."""
        inputs, stored = [], []

        def by_contents(leaf: Leaf) -> Any:
            if isinstance(leaf, Path):
                inputs.append(files[leaf])
                return {"path": [leaf.name, inputs[-1].sha256]}
            if isinstance(leaf, pl.DataFrame):
                return {"eager": hash_of(leaf)}
            stored.append(leaf if isinstance(leaf, StoredFile) else file_of(leaf))
            return {"stored": stored[-1].sha256}

        # A user's lazy frame is read once, so that the function sees what the key covers.
        for name, value in arguments.arguments.items():
            arguments.arguments[name] = store(value) if isinstance(value, pl.LazyFrame) else value
        described = encode(arguments.arguments, by_contents, is_key=True)
        key, folder = digest([code_hash(), _source_of(function), described]), cache_folder()
        assert folder is not None, "no cache is in force"
        return cls(function, arguments, key, inputs, stored, folder)

    def run(
        self, refresh: bool = False, may_record: Callable[[], bool] = lambda: True
    ) -> tuple[Any, State]:
        """The result, and how it was had. A damaged record or file is only a miss."""
        with using_cache(self.cache):
            try:
                if not refresh:
                    return self._recall(), "cached"
            except (OSError, ValueError):
                pass
            return self._compute(may_record), "computed"

    @property
    def _record(self) -> Path:
        return self.cache / "records" / f"{self.key}.json"

    def _recall(self) -> Any:
        with no_pruning(self.cache):
            os.utime(self._record)  # the date of last use
        checksum, text = self._record.read_text("ascii").split("\n")
        if checksum != digest([self.key, text]):
            raise ValueError("damaged record")
        return self._decode(json.loads(text), verify=True)

    def _compute(self, may_record: Callable[[], bool]) -> Any:
        try:
            text = _as_json(self.function(*self.arguments.args, **self.arguments.kwargs))
        finally:
            # Also after an error, which a half-saved file would explain.
            for file in self.inputs:
                file.require_unchanged()
            for stored in set(self.stored):
                stored.require_intact()
        if all(file.is_known for file in self.inputs) and may_record():
            with draft_in(self._record.parent) as draft:
                draft.write_text(f"{digest([self.key, text])}\n{text}", "ascii")
                with no_pruning(self.cache):
                    draft.replace(self._record)
        # Rebuilt from the record, so that a first run sees just what a cached one will.
        return self._decode(json.loads(text), verify=False)

    def _decode(self, value: Any, verify: bool) -> Any:
        if isinstance(value, list):
            return [self._decode(member, verify) for member in value]
        if not isinstance(value, dict):
            return value
        ((tag, members),) = value.items()
        match tag, self._decode(members, verify):
            case "tuple", members:
                return tuple(members) or _EmptyTuple()
            case "opaque", members:
                return OpaqueTuple(members)
            case "set", members:
                return frozenset(members)
            case "dict", members:
                return dict(members)
            case "record", [module, name, values, given]:
                kind = _record_class(module, name, self.function)
                if issubclass(kind, BaseModel):
                    return kind.model_construct(set(given), **dict(values))
                return kind(**dict(values))
            case "file" | "lazy" | "eager", [sha256, suffix, rows]:
                file = StoredFile(sha256=sha256, suffix=suffix, rows=rows, source=self.cache)
                if verify and not file.is_intact():
                    raise ValueError("damaged file")
                if tag == "file":
                    return file
                return file.scan() if tag == "lazy" else file.scan().collect()
        raise ValueError("damaged record")


def encode(value: Any, encode_leaf: Callable[[Leaf], Any], is_key: bool = False) -> Any:
    """JSON that differs whenever a task could tell two values apart, order of keys included.

    A key leaves out the fields that a dataclass does not compare, such as a chunk's number.
    """

    def each(values: Any) -> list[Any]:
        return [encode(member, encode_leaf, is_key) for member in values]

    match value:
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case list():
            return each(value)
        case tuple():
            return {"tuple": each(value)}
        case Path() | pl.DataFrame() | pl.LazyFrame() | StoredFile():
            return encode_leaf(value)
        case OpaqueTuple():
            return {"opaque": value.digest if is_key else each(value)}
        case set() | frozenset():
            return {"set": sorted(each(value), key=json.dumps)}
        case Mapping():
            return {"dict": each(map(list, value.items()))}
        case BaseModel():
            members = dict(value) | (value.__pydantic_private__ or {})
            given = sorted(value.model_fields_set)
        case _ if is_dataclass(value):
            names = [field.name for field in fields(value) if field.compare or not is_key]
            members, given = {name: getattr(value, name) for name in names}, []
        case _:
            raise TypeError(f"The cache cannot hold a {type(value).__name__}. Use a frame.")
    kind = type(value)
    return {"record": [kind.__module__, kind.__qualname__, each(map(list, members.items())), given]}


def walk(value: Any) -> Iterator[Any]:
    """Every frame, file and record in a task's result, however deep."""
    if isinstance(value, pl.DataFrame | pl.LazyFrame | StoredFile | OpaqueTuple):
        yield value
    elif isinstance(value, list | tuple | dict):
        for member in value.values() if isinstance(value, dict) else value:
            if not isinstance(member, str | int | float):
                yield from walk(member)
    elif is_dataclass(value):
        yield value
        yield from walk([getattr(value, field.name) for field in fields(value)])


def _as_json(result: Any) -> str:
    def stored(leaf: Leaf) -> Any:
        if isinstance(leaf, Path):
            raise TypeError("A task cannot return a Path, which goes stale when a study moves.")
        file = leaf if isinstance(leaf, StoredFile) else file_of(leaf)
        tag = "file" if file is leaf else "lazy" if isinstance(leaf, pl.LazyFrame) else "eager"
        return {tag: [file.sha256, file.suffix, file.rows]}

    return json.dumps(encode(result, stored))


def _record_class(module: str, name: str, function: Callable[..., Any]) -> type[Any]:
    """A record names only our own classes, or its task's. Nothing is imported for it."""
    is_trusted = module.startswith(f"{OUR_PACKAGE}.") or module == function.__module__
    kind = getattr(sys.modules.get(module), name, None) if is_trusted else None
    if isinstance(kind, type) and (is_dataclass(kind) or issubclass(kind, BaseModel)):
        return kind
    raise ValueError(f"A task's result cannot hold a {module}.{name}.")


@cache
def _source_of(function: Callable[..., Any]) -> list[str]:
    """The source is there for tasks outside the package, which the code hash does not cover."""
    return [function.__module__, function.__qualname__, inspect.getsource(function)]
