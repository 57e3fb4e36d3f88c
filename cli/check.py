"""Validate a study, and run the release checks that need no calibration."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from . import options


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the arguments of `scoreband check`."""
    parser.add_argument("study", type=Path, metavar="STUDY", help="the study file")
    options.add_out(parser)
    options.add_year(parser)


def main(arguments: Namespace) -> int:
    """Print what was read, and what would hold a run."""
    from ..flows.runner import results_folder
    from ..schemas.study import load_study
    from .preview import check_study, scratch_cache

    path = arguments.study.expanduser().absolute()
    study, runs = load_study(path, arguments.year), results_folder(path, arguments.out) / "runs"
    with scratch_cache():
        lines = check_study(study, runs)
    print(f"{study.name}: the input is valid", *(f"  {line}" for line in lines), sep="\n")
    return 0
