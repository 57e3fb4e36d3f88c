"""Show the size of a study's cache, or prune it.

Pruning harms no run, finished or in progress: what it removes is computed again when needed.
"""

import json
import math
import re
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


def _size(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt]?)b", text.lower())):
        raise ArgumentTypeError("give a size with its unit, such as 500MB or 2GB")
    return float(match[1]) * UNITS[match[2]]


def _days(text: str) -> float:
    if not re.fullmatch(r"\d+(\.\d+)?", text):
        raise ArgumentTypeError("give a number of days, such as 30")
    return float(text)


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the arguments of `scoreband cache`."""
    add = parser.add_argument
    where = "a study file or a results folder (default: results/)"
    add("place", nargs="?", type=Path, default=Path(), metavar="STUDY_OR_DIR", help=where)
    add("--prune", action="store_true", help="keep only what each study's latest run used")
    add("--older-than", type=_days, metavar="DAYS", help="remove what is unused for this long")
    add("--max-size", type=_size, metavar="SIZE", help="remove the longest unused, down to SIZE")
    add("--all", action="store_true", help="remove everything")
    add("--json", action="store_true", help="print the figures as JSON")


def main(arguments: Namespace) -> int:
    """Prune as asked, and print what is left."""
    from rich.filesize import decimal

    from ..schemas.errors import counted
    from ..tasks.cache.prune import prune, usage
    from ..tasks.release.publish import remove_dead_draft

    out = _results_folder(arguments.place.expanduser().absolute())
    cache = out / "cache"
    limits = {}
    if arguments.older_than is not None:
        limits["used_since"] = time.time() - arguments.older_than * 86_400
    if arguments.all or arguments.max_size is not None:
        limits["max_bytes"] = 0 if arguments.all else arguments.max_size
    if arguments.prune and not limits:
        limits["used_since"] = _latest_runs_began(out)
    freed = prune(cache, **limits) if limits else 0
    if limits and cache.is_dir():
        remove_dead_draft(out)
    left = usage(cache)
    if arguments.json:
        print(json.dumps({"cache": str(cache), **asdict(left), "bytes_freed": freed}, indent=2))
        return 0
    if limits:
        print(f"Freed {decimal(freed)}.")
    print(f"{cache}: {decimal(left.bytes)} in {counted(left.results, 'stage result')}")
    if left.oldest_use and left.newest_use:
        days = [f"{datetime.fromtimestamp(t):%Y-%m-%d}" for t in (left.oldest_use, left.newest_use)]
        print(f"  Last used: {' to '.join(dict.fromkeys(days))}")
    if left.runs_in_progress:
        print(f"  {counted(left.runs_in_progress, 'run')} in progress, whose files are kept")
    return 0


def _results_folder(place: Path) -> Path:
    from ..schemas.errors import SetupError

    if place.is_file():
        return place.parent / "results"
    for out in (place, place / "results", *[place.parent] * (place.name == "cache")):
        if (out / "cache" / "prune.lock").exists() or (out / "runs").is_dir():
            return out
    raise SetupError(f"{place} is neither a study file nor a folder of results.")


def _latest_runs_began(out: Path) -> float:
    """Studies can share a results folder, and each keeps what its latest run used."""
    began = {}
    for path in sorted(out.glob("runs/*/manifest.json")):
        with suppress(OSError, ValueError, KeyError):
            manifest = json.loads(path.read_bytes())
            began[Path(manifest["study"]).name] = datetime.fromisoformat(manifest["started"])
    return min(began.values()).timestamp() if began else -math.inf
