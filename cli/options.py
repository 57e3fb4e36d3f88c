"""Options that several subcommands have."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path


def whole_number(lowest: int, highest: int | None = None) -> Callable[[str], int]:
    """An argument type for whole numbers within these ends."""

    def parse(text: str) -> int:
        if text.isdecimal() and lowest <= int(text) and (highest is None or int(text) <= highest):
            return int(text)
        ends = f"of {lowest} or more" if highest is None else f"from {lowest} to {highest}"
        raise ArgumentTypeError(f"give a whole number {ends}")

    return parse


def _address(text: str) -> str:
    if not re.fullmatch(r"(\w+://)?[^\s/@]+:\d+/?", text):
        raise ArgumentTypeError("give the scheduler's address, such as tls://scheduler:8786")
    return text.removesuffix("/")


def add_out(parser: ArgumentParser) -> None:
    """Declare --out."""
    where = "default: results/ beside the study file"
    parser.add_argument("--out", type=Path, metavar="DIR", help=where)


def add_year(parser: ArgumentParser) -> None:
    """Declare --year."""
    what = "what {year} in the study stands for (default: this year)"
    parser.add_argument("--year", type=whole_number(1000, 9999), help=what)


def add_dask(parser: ArgumentParser) -> None:
    """Declare --dask."""
    what = "run forms and chunks on the Dask cluster whose scheduler is here"
    parser.add_argument("--dask", type=_address, metavar="ADDRESS", help=what)
