"""Show one examinee's score and band, step by step."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from . import BUG


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the arguments of `scoreband explain`."""
    parser.add_argument("run", type=Path, metavar="RUN", help="the run's folder")
    parser.add_argument("person_id", metavar="PERSON_ID", help="the examinee's id")


def main(arguments: Namespace) -> int:
    """Print the steps to one examinee's score."""
    from ..tasks.release.runs import Run
    from .explanation import explain
    from .plain_text import plain_text

    found = explain(Run.at(arguments.run.expanduser()), arguments.person_id)
    print(plain_text(found.sections))
    return BUG if found.disagreements else 0
