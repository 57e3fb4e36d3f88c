"""Score a study and write its results."""

import json
import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from . import HELD, RELEASED, options


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the arguments of `scoreband run`."""
    parser.add_argument("study", type=Path, metavar="STUDY", help="the study file")
    options.add_out(parser)
    options.add_year(parser)
    options.add_dask(parser)
    parser.add_argument(
        "--json", action="store_true", help="print the manifest, and nothing else, on stdout"
    )


def main(arguments: Namespace) -> int:
    """Run the study. The status is 0 if it is released, and 3 if it is held."""
    from ..flows.progress import shown_progress
    from ..flows.runner import run_study

    with redirect_stdout(sys.stderr), shown_progress() as progress:
        manifest = run_study(
            arguments.study,
            arguments.out,
            year=arguments.year,
            dask=arguments.dask,
            progress=progress,
        )
    print(*summary(manifest), sep="\n", file=sys.stderr if arguments.json else sys.stdout)
    if arguments.json:
        print(json.dumps(manifest, indent=2))
    return HELD if manifest["holds"] else RELEASED


def summary(manifest: dict[str, Any]) -> list[str]:
    """A finished run's lines for the terminal."""
    held = bool(manifest["holds"])
    return [
        f"{manifest['name']}: {'held, no scores released' if held else 'released'}",
        *(f"  {line}" for line in manifest["summary"]),
        *(f"  Note: {note}" for note in manifest["notes"]),
        *(f"  Hold: {hold}" for hold in manifest["holds"]),
        f"{'Diagnostics' if held else 'Results'} are in {manifest['run_dir']}",
    ]
