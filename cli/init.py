"""Look at a data file and write a commented study file for it.

Each guess is shown with its evidence. No file is overwritten.
"""

import shlex
import textwrap
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

READING = ("sheet", "header_line", "delimiter", "encoding", "layout", "positions")


def _layout(text: str) -> dict[str, str] | Path:
    if "=" not in text or Path(text).exists():
        return Path(text).expanduser().absolute()
    fields = [[part.strip() for part in field.split("=")] for field in text.split(",")]
    if any(len(field) != 2 for field in fields):
        raise ArgumentTypeError('write each field as name=first-last, as in "person_id=1-8"')
    return dict(fields)


def _sheet(text: str) -> str | int:
    return int(text) if text.isdecimal() and 0 < int(text) < 100 else text


def _patterns(given: list[str], kind: str | None) -> tuple[str, ...]:
    from ..schemas.errors import refusal
    from ..schemas.study.source import check_patterns, facets_in

    if kind == "items" and facets_in(given):
        raise refusal("--columns", "items have no facets", "Write * for any text.")
    try:
        return check_patterns(tuple(given))
    except ValueError as error:
        raise refusal("--columns", str(error), "Correct it.") from None


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the arguments of `scoreband init`."""
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="responses, ratings or a FACETS specification")
    add("--out", type=Path, metavar="STUDY", help="default: study.toml beside FILE")
    add("--id", metavar="COLUMN", help="the column that identifies examinees")
    add("--kind", choices=("items", "ratings"), type=str.lower, help="what the file holds")
    add(
        "--columns",
        action="append",
        default=[],
        metavar="PATTERN",
        help='the columns to score, as in "Points*"; "{rater}_{criterion}" also names their facets',
    )
    add = parser.add_argument_group(
        "how to read FILE, where that cannot be worked out"
    ).add_argument
    add("--layout", type=_layout, help='fixed width: a table, or "person_id=1-8,answers=10-74"')
    add("--positions", choices=("characters", "bytes"), help="what the layout counts")
    add("--sheet", type=_sheet, help="a workbook's sheet, by name or number")
    add("--header-line", type=int, metavar="N", help="the line with the column names")
    add("--delimiter", help="a mark, 'tab' or 'space'")
    add("--encoding", help="such as cp1250")


def main(arguments: Namespace) -> int:
    """Write the study file, and print what is left to do."""
    from .inference import InitOptions, write_study

    data: Path = arguments.file.expanduser()
    study: Path = (arguments.out or data.parent / "study.toml").expanduser()
    given = {name: value for name in READING if (value := getattr(arguments, name)) is not None}
    told = InitOptions(arguments.id, arguments.kind, _patterns(arguments.columns, arguments.kind))
    draft = write_study(data.absolute(), study, told, **given)
    print(f"Wrote {study}." if draft.items is None else f"Wrote {study} and {draft.items_path}.")
    for heading, points in (("Check these guesses", draft.guesses), ("To do", draft.questions)):
        if points:
            print(f"\n{heading}:")
        for point in points:
            print(textwrap.fill(point, 100, initial_indent="  - ", subsequent_indent="    "))
    if draft.doubts:
        print("\nDelete each to_do line of the study once it is settled. To run init again, first")
        print("delete what it wrote, or name a new study with --out.")
    print(f"\nThen: scoreband run {shlex.quote(str(study))}")
    return 0
