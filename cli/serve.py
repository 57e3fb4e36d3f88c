"""Run studies on their schedules, and again when a bank or key changes, with Prefect's UI.

The UI listens on loopback. Any other --host needs a password in SCOREBAND_PASSWORD.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from . import options


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the arguments of `scoreband serve`."""
    parser.add_argument("studies", nargs="+", type=Path, metavar="STUDY", help="the study files")
    options.add_out(parser)
    parser.add_argument("--host", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument(
        "--port", type=options.whole_number(0, 65_535), help="default: 4270; 0 picks a free one"
    )
    options.add_dask(parser)


def main(arguments: Namespace) -> int:
    """Serve the studies until stopped."""
    from ..flows.serving.serve import serve

    serve(arguments.studies, arguments.out, arguments.host, arguments.port, arguments.dask)
    return 0
