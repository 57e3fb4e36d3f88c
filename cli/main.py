"""The `scoreband` command."""

import atexit
import gc
import io
import signal
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from importlib import import_module, metadata

from ..flows.garbage import rare_collections
from ..schemas.errors import InputError, SetupError
from . import BAD_INPUT, COMMANDS


def build_parser() -> ArgumentParser:
    """The parser of every command in COMMANDS."""
    parser = ArgumentParser(
        prog="scoreband",
        description="Score tests and ratings, with an error band for each examinee.",
        epilog="Exit status: 0 released, 2 bad input or usage, 3 held, 1 a bug.",
    )
    version = f"scoreband {metadata.version('scoreband')}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f".{name}", __package__)
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(main=module.main)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    arguments = build_parser().parse_args(argv)
    return exit_status(lambda: arguments.main(arguments))


def exit_status(command: Callable[[], int]) -> int:
    """Runs a command. A bug is left to Python: a traceback, and status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name the terminal cannot spell
    atexit.register(gc.freeze)  # or Python spends 0.3 s collecting what it is about to drop
    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        with rare_collections():
            return command()
    except (InputError, SetupError) as error:
        print(error, file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    finally:
        signal.signal(signal.SIGTERM, before)


def _terminate(number: int, _frame: object) -> None:
    """Unwind, so that the run is recorded as Crashed and drafts are removed."""
    raise SystemExit(128 + number)
