"""How many mistakes the release gate stops, how many it names, and how many sound runs it holds.

A mistake counts if it changes the level of a tenth of the examinees whom it touches, or moves
their mean by a quarter of an SD. That is found by scoring the wrong data with the gate open.
"""

import argparse
import re
import tempfile
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import polars as pl
from mistakes import ITEM_TESTS, MISTAKES, RATED, SOUND
from scoreband.flows.item_test import run_item_test
from scoreband.flows.rated_assessment import validate_assessment
from scoreband.schemas.errors import InputError
from scoreband.schemas.study import load_study
from scoreband.tasks.calibration.ratings import calibrate_ratings
from scoreband.tasks.release.gate import Gate, decide_release
from scoreband.tasks.release.ratings.screen import screen_ratings
from sittings import ItemTest, RatedTest, Sitting

SIZES = {30: 8, 300: 8, 30_000: 1}  # and the trials of each kind and design
CUTS = (np.array([84, 100, 116]) - 100.5) / 16


def run(sitting: Any, *, gate_open: bool = False) -> tuple[list[str], np.ndarray | None]:
    """The id and likely cause of each hold, and each examinee's theta if there are scores."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            study = load_study(sitting.write(Path(folder)))
            checks, scores = (_rated if study.kind == "ratings" else _items)(study, gate_open)
        except InputError as error:
            return [f"refused {error}"], None
    held = [f"{row['id']} {row['likely_cause']}" for row in checks if row["verdict"] == "held"]
    if scores is None:
        return held, None
    return held, sitting.people.join(scores, "person_id", "left", maintain_order="left")[
        "theta"
    ].to_numpy()


def _items(study: Any, gate_open: bool) -> tuple[list[dict], pl.DataFrame | None]:
    def only_without_scores(gate: Gate, findings: Any) -> list:
        return [check for found in findings for check in found if not check.can_accept]

    with (
        patch("scoreband.flows.ending.write_reports", lambda *_: {}),
        patch.object(Gate, "holds", only_without_scores if gate_open else Gate.holds),
    ):
        tables = run_item_test(study, Path("no runs")).tables
    scores = tables["scores"].select("person_id", "theta").collect() if "scores" in tables else None
    return tables["checks"].collect().to_dicts(), scores


def _rated(study: Any, _: bool) -> tuple[list[dict], pl.DataFrame | None]:
    """The tasks up to the gate. The G study that follows takes far longer, and holds nothing."""
    given = validate_assessment(study)
    fit = calibrate_ratings(given.data.panel, model=given.model, parts=given.parts)
    checks = decide_release(
        screen_ratings(given.data, fit, given.tasks, study.report.group_by, study.scale), Gate()
    ).checks
    scores = (
        None if fit.persons is None else fit.persons.select("person_id", theta="measure").collect()
    )
    return [vars(check) | {"id": check.id} for check in checks], scores


def draw(name: str, design: str, size: int, trial: int, attempt: int = 0) -> Sitting:
    """Units have 30 and 100 examinees in turn. Item tests have scores, options, or guessing too."""
    random = np.random.default_rng([zlib.crc32(name.encode()), size, trial, attempt, len(design)])
    part, kind = min(size, (100, 30)[trial % 2]), MISTAKES.get(name)
    if design in RATED:
        return RatedTest(random, size, part, design=design)
    keyed = random.random() < 0.6 if kind is None or kind.keyed is None else kind.keyed
    guesses = keyed and random.random() < 0.4
    guesses = guesses if kind is None or kind.guessing is None else kind.guessing
    return ItemTest(random, size, part, design=design, keyed=keyed, guessing=0.2 * bool(guesses))


def scorable(name: str, design: str, size: int, trial: int, edit: Callable[[Any], object]) -> Any:
    """A small class can have an item that everyone gets right, which no gate is to blame for."""
    for attempt in range(20):
        sitting = draw(name, design, size, trial, attempt)
        edit(sitting)
        held, theta = run(deepcopy(sitting), gate_open=True)
        if theta is not None:
            return sitting, held, theta
    return None


def try_mistake(name: str, design: str, size: int, trial: int) -> dict[str, Any] | None:
    if (found := scorable(name, design, size, trial, lambda _: None)) is None:
        return None
    sitting, _, right = found
    rows = MISTAKES[name].make(sitting)
    rows = np.arange(size) if rows is None else rows
    held, wrong = run(deepcopy(sitting), gate_open=True)
    if wrong is None:
        held, matters = run(sitting)[0], True
    else:
        moved = np.searchsorted(CUTS, wrong[rows]) != np.searchsorted(CUTS, right[rows])
        matters = moved.mean() >= 0.1 or abs(np.nanmean((wrong - right)[rows])) >= right.std() / 4
    named = any(
        re.search(MISTAKES[name].cause, hold) for hold in held if MISTAKES[name].cause != "-"
    )
    return {"touched": len(rows), "matters": bool(matters), "named": named, "holds": held[:3]}


def try_sound(name: str, design: str, size: int, trial: int) -> dict[str, Any] | None:
    found = scorable(name, design, size, trial, SOUND[name])
    return found and {"touched": 0, "matters": False, "named": False, "holds": found[1][:3]}


def one_trial(job: tuple[str, str, int, int]) -> dict[str, Any] | None:
    found = (try_mistake if job[0] in MISTAKES else try_sound)(*job)
    return found and dict(zip(("kind", "design", "size", "trial"), job, strict=True)) | found


def jobs(only: str, sizes: list[int], first: int) -> Iterator[tuple[str, str, int, int]]:
    designs = {name: kind.designs for name, kind in MISTAKES.items()}
    for name, own in (designs | dict.fromkeys(SOUND, (*ITEM_TESTS, *RATED))).items():
        for design, size in product(own, sizes):
            is_possible = size > 30 or name in SOUND or not MISTAKES[name].in_part
            if is_possible and re.search(only, name):
                yield from ((name, design, size, first + trial) for trial in range(SIZES[size]))


def share(table: pl.DataFrame, column: str) -> str:
    return f"{table[column].sum()}/{table.height}" if table.height else ""


def print_tables(trials: pl.DataFrame) -> None:
    trials = trials.with_columns(stopped=pl.col("holds").list.len() > 0)
    wrong, sound = trials.filter("matters"), trials.filter(pl.col("kind").is_in([*SOUND]))
    print(
        "| Mistake | Designs | Of 30 | Of 300 | Of 30,000 | Cause named |",
        "|---" * 6 + "|",
        sep="\n",
    )
    for name, kind in MISTAKES.items():
        if name in trials["kind"]:
            own = wrong.filter(kind=name)
            cells = [share(own.filter(size=size), "stopped") for size in SIZES]
            cells = [name, ", ".join(kind.designs), *cells, share(own.filter("stopped"), "named")]
            print(f"| {' | '.join(cells)} |")
    print("\n| Sound runs held | Of 30 | Of 300 | Of 30,000 |\n|---|---|---|---|")
    for (name,), own in sound.group_by("kind", maintain_order=True):
        print(
            f"| {name} | {' | '.join(share(own.filter(size=size), 'stopped') for size in SIZES)} |"
        )
    shown = wrong.filter(~pl.col("kind").is_in([n for n, k in MISTAKES.items() if k.cause == "-"]))
    print("\nOf the mistakes that data can reveal:")
    print(
        "  stopped, touching 100 or more:", share(shown.filter(pl.col("touched") >= 100), "stopped")
    )
    print("  stopped, touching fewer:", share(shown.filter(pl.col("touched") < 100), "stopped"))
    print("  cause named, of those stopped:", share(shown.filter("stopped"), "named"))
    print("Sound runs held:", share(sound, "stopped"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern for the kinds to try")
    parser.add_argument("--sizes", type=int, nargs="+", default=[*SIZES], choices=SIZES)
    parser.add_argument("--first-trial", type=int, default=2000, help="below 2000 was used to tune")
    parser.add_argument("--trials", type=Path, help="write every trial to this Parquet file")
    arguments = parser.parse_args()
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        found = pool.map(one_trial, jobs(arguments.only, arguments.sizes, arguments.first_trial))
        trials = pl.DataFrame(
            [*filter(None, found)], schema_overrides={"holds": pl.List(pl.String)}
        )
    if arguments.trials:
        trials.write_parquet(arguments.trials)
    print_tables(trials)
