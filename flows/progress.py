"""What the user sees on stderr while a study runs."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.status import Status
from rich.text import Text


class Progress:
    """Hears how a run is going, and says nothing."""

    def waiting(self, what: str) -> None:
        """The run is now waiting on this task or step."""

    def finished(self, title: str, state: str, seconds: float) -> None:
        """A task is done. `state` is "computed" or "cached"."""


class _Lines(Progress):
    """For a log file: one line for each finished task."""

    def __init__(self, console: Console) -> None:
        self.console = console

    def finished(self, title: str, state: str, seconds: float) -> None:
        self.console.out(f"{title}: {state} ({seconds:.1f} s)", highlight=False)


class _Spinner(Progress):
    """For a terminal: one line that rewrites itself."""

    def __init__(self, status: Status) -> None:
        self.status = status
        self.states: Counter[str] = Counter()

    def waiting(self, what: str) -> None:
        done = ", ".join(f"{count} {state}" for state, count in self.states.items())
        self.status.update(Text.assemble(what, (f"  {done}", "dim")))

    def finished(self, title: str, state: str, seconds: float) -> None:
        self.states[state] += 1


@contextmanager
def shown_progress() -> Iterator[Progress]:
    """Progress on stderr: a spinner in a terminal, and otherwise a line for each task."""
    console = Console(stderr=True)
    if not console.is_interactive:
        yield _Lines(console)
        return
    with console.status("reading the study") as status:
        yield _Spinner(status)
