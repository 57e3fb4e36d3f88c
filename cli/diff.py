"""Say what changed between two runs, why, and for whom."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the arguments of `scoreband diff`."""
    parser.add_argument("old", type=Path, metavar="OLD_RUN", help="the earlier run's folder")
    parser.add_argument("new", type=Path, metavar="NEW_RUN", help="the later run's folder")
    parser.add_argument("--all", action="store_true", help="cut no list short")
    parser.add_argument(
        "--json", action="store_true", help="print everything as JSON, and nothing else, on stdout"
    )


def main(arguments: Namespace) -> int:
    """Print how the two runs differ."""
    from ..tasks.release.changes.compare import compare, pair_runs
    from ..tasks.release.runs import Run
    from .comparison import format_json, format_text

    old, new = (Run.at(folder.expanduser()) for folder in (arguments.old, arguments.new))
    found = compare(*pair_runs(old, new))
    print(format_json(found, new.id) if arguments.json else format_text(found, arguments.all))
    return 0
