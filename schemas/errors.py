"""The errors that users see, and the wording of faults in their files."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

PLACES_SHOWN = 3
PROBLEMS_SHOWN = 40
VALUE_WIDTH = 40
STUDY = "the study file"  # a problem's `file`, where a task knows the settings but not their path


class SetupError(Exception):
    """A fault of the machine, not of the data or code: a full disk, a server that is down."""


@dataclass(frozen=True)
class Place:
    """One spot in a file. `line` counts from 1, as an editor or spreadsheet does."""

    line: int | None = None
    column: str | None = None
    value: str | None = None
    file: str | None = None  # only where one input spans several files

    def __str__(self) -> str:
        where = [
            self.file,
            None if self.line is None else f"line {self.line}",
            None if self.column is None else f"column {self.column}",
        ]
        text = ", ".join(part for part in where if part)
        if self.value is None:
            return text
        value = repr(self.value[:VALUE_WIDTH]) + ("..." if len(self.value) > VALUE_WIDTH else "")
        return f"{text} (value {value})" if text else value


@dataclass(frozen=True)
class Problem:
    """One kind of fault: what is wrong and how often, the first few places, and what to do."""

    file: str
    what: str
    remedy: str
    places: tuple[Place, ...] = ()

    def __str__(self) -> str:
        places = "".join(f"\n      {place}" for place in self.places[:PLACES_SHOWN])
        return f"  {self.file}: {self.what}{places}\n    {self.remedy}"


class InputError(Exception):
    """Bad input. The text quotes the user's data, so it must never reach Prefect."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        lines = [f"The input cannot be used ({counted(len(self.problems), 'problem')}):"]
        lines += map(str, self.problems[:PROBLEMS_SHOWN])
        if len(self.problems) > PROBLEMS_SHOWN:
            lines.append(f"  ... and {len(self.problems) - PROBLEMS_SHOWN} more.")
        return "\n".join(lines)


class WithheldError(Exception):
    """What a task raises in a flow. Its text is safe for Prefect; `detail` is the real error."""

    def __init__(self, message: str, detail: BaseException | None = None) -> None:
        Exception.__init__(self, message)
        self.detail = detail
        self.problems = getattr(detail, "problems", ())

    def __str__(self) -> str:
        return self.args[0]


class WithheldInputError(WithheldError, InputError):
    """Bad input, whose `problems` are there for the caller but not in its text."""


class WithheldSetupError(WithheldError, SetupError):
    """A folder, server or cluster that cannot be used."""


def withhold(error: BaseException) -> WithheldError:
    """An error of the same kind, without any text that could quote examinee data."""
    if isinstance(error, WithheldError):
        return error
    why = "Its text may quote examinee data, so it is only in this error's `detail`."
    if isinstance(error, InputError):
        problems = counted(len(error.problems), "problem")
        return WithheldInputError(f"The input cannot be used ({problems}). {why}", error)
    if isinstance(error, SetupError):
        return WithheldSetupError(f"A folder or the cluster could not be used. {why}", error)
    return WithheldError(f"{type(error).__name__}. {why}", error)


def refusal(file: str, what: str, remedy: str, *places: Place) -> InputError:
    """An InputError with one problem, for the caller to raise."""
    return InputError(Problem(file, what, remedy, places=places))


def raise_if_any(problems: Iterable[Problem]) -> None:
    """Raise one InputError with all the problems, if there are any."""
    if collected := tuple(problems):
        raise InputError(*collected)


@contextmanager
def noting(problems: list[Problem]) -> Iterator[None]:
    """Catch an InputError in the block, and add its problems to the list."""
    try:
        yield
    except InputError as error:
        problems += error.problems


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[object], most: int = 8) -> str:
    """The first few names, then how many more there are."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more
