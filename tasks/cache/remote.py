"""A call on a worker of a cluster. Its result travels through the shared cache, not the network."""

from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from polars.exceptions import PanicException

from .keys import code_hash, versions
from .records import Call, State

LOADED_CODE = code_hash()  # now, as a worker can outlive an upgrade of its files


@dataclass(frozen=True)
class Requirements:
    """What a worker must share with the run, or its results would be cached under a false key."""

    code: str
    versions: dict[str, str]
    lease: Path

    def objection(self) -> str | None:
        """On a worker: how it falls short, to follow "The worker". None if it does not."""
        if differences := [
            f"{name} {versions().get(name, 'missing')} (here {self.versions.get(name, 'missing')})"
            for name in sorted(self.versions.keys() | versions().keys())
            if versions().get(name) != self.versions.get(name)
        ]:
            return f"has {', '.join(differences)}. Install the same versions, and restart it."
        if not self.code == LOADED_CODE == code_hash.__wrapped__():
            return "has other scoreband code than this run. Install the same, and restart it."
        if not self.lease.exists():
            return (
                f"cannot see {self.lease.parents[1]}. It needs the study's folder and the results "
                "folder at the same paths, as the same user."
            )
        return None


@dataclass(frozen=True)
class Reply:
    """`state` is None if the call failed: the error's text can quote examinees, so it stays."""

    state: State | None = None
    seconds: float = 0.0
    objection: str | None = None


def examine(expected: Requirements) -> Reply:
    """On a worker: whether it can serve this run."""
    try:
        return Reply(objection=expected.objection())
    except OSError as error:
        return Reply(objection=f"cannot read {error.filename}: {error.strerror}.")


def work(expected: Requirements, call: Call) -> Reply:
    """On a worker: run the call, and leave its result in the cache."""
    if (reply := examine(expected)).objection:
        return reply
    start = perf_counter()
    try:
        # Asked again before recording, as the call imports modules while it runs.
        _, state = call.run(may_record=lambda: not examine(expected).objection)
    except (Exception, PanicException):
        return Reply()
    return Reply(state, perf_counter() - start)
