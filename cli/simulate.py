"""Write a simulated study of any size, with the true values."""

from argparse import ArgumentParser, Namespace
from importlib import import_module
from pathlib import Path

from .options import whole_number

EXAMPLES = ["verbal", "annual", "writing"]


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the arguments of `scoreband simulate`."""
    parser.add_argument("example", nargs="?", choices=EXAMPLES, default="verbal")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="a new or empty folder (default: EXAMPLE)"
    )
    parser.add_argument("--examinees", type=whole_number(1), metavar="N")
    parser.add_argument("--items", type=whole_number(3), metavar="N", help="verbal only")
    parser.add_argument("--seed", type=whole_number(0), default=1)


def main(arguments: Namespace) -> int:
    """Write the simulated study."""
    from ..schemas.errors import SetupError
    from ..tasks.files.disk import writing_to

    folder = (arguments.out or Path(arguments.example)).expanduser()
    sizes = {name: getattr(arguments, name) for name in ("seed", "examinees", "items")}
    options = [f"--{name} {value}" for name, value in sizes.items() if value is not None]
    command = " ".join(["scoreband simulate", arguments.example, *options])
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise SetupError(f"{folder} is not empty. Name a new folder with --out.")
        example = import_module(f".examples.{arguments.example}", __package__)
        example.write(folder, command, **sizes)
    for study in sorted(folder.rglob("*.toml")):
        print(f"Wrote a simulated study. Score it with: scoreband run {study}")
    if arguments.example == "annual":
        print("Before the second, copy bank.csv from the first run's results into its folder.")
    return 0
