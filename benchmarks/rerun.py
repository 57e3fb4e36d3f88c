"""A rerun after an edit to one item of one form, against the cold run. The data are simulated.

python benchmarks/rerun.py [EXAMINEES]
"""

import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
from scoreband.flows import run_study
from scoreband.psychometrics import Items

FORMS, COMMON, OWN = 10, 20, 40  # the items on every form, and on one alone
PER_SCHOOL = 1_000
TARGET = 0.25
STUDY = """
[responses]
file = "responses.csv"
form = "form"
keep = ["school"]
[items]
file = "items.csv"
[model]
bank = "bank.csv"
[scale]
slope = 50
intercept = 500
lowest = 300
highest = 700
levels = { Emerging = 300, Approaching = 460, Meeting = 510, Exceeding = 570 }
[report]
group_by = ["school"]
"""


def write_study(folder: Path, examinees: int) -> pl.DataFrame:
    """Forms are handed out in turn, so each school has all of them. Returns the bank."""
    random = np.random.default_rng(1)
    count = COMMON + FORMS * OWN
    ids = np.array([f"i{number:03}" for number in range(count)])
    a, b = random.lognormal(0.1, 0.25, count), random.normal(size=count)
    maps, parts = [], []
    for form in range(FORMS):
        own = np.r_[:COMMON, COMMON + form * OWN + np.arange(OWN)]
        subtests = [f"part {place % 3 + 1}" for place in range(len(own))]
        maps.append(pl.DataFrame({"form": f"F{form}", "item_id": ids[own], "subtest": subtests}))
        rows = np.arange(form, examinees, FORMS)
        x = Items.from_abc(a[own], b[own]).draw(random.normal(size=len(rows)), random)
        part = pl.DataFrame(x.astype(np.int8), schema=[*ids[own]], orient="row")
        parts.append(part.with_columns(row=rows, form=pl.lit(f"F{form}")))
    pl.concat(parts, how="diagonal").sort("row").select(
        pl.format("P{}", "row").alias("person_id"),
        pl.format("School {}", pl.col("row") // PER_SCHOOL).alias("school"),
        "form",
        *ids,
    ).write_csv(folder / "responses.csv")
    pl.concat(maps).write_csv(folder / "items.csv")
    (folder / "study.toml").write_text(STUDY)
    return pl.DataFrame({"item_id": ids, "model": "2pl", "D": 1.0, "a": a, "b": b})


def timed(folder: Path, bank: pl.DataFrame) -> tuple[dict[str, Any], Counter[str], float]:
    """The manifest, the seconds in each stage, and those of the whole run."""
    bank.write_csv(folder / "bank.csv")
    start = time.perf_counter()
    manifest = run_study(folder / "study.toml")
    seconds: Counter[str] = Counter()
    for stage in manifest["stages"]:
        seconds[stage["name"]] += stage["seconds"]
    return manifest, seconds, time.perf_counter() - start


def main(examinees: int = 1_000_000) -> None:
    with TemporaryDirectory() as name:
        bank = write_study(Path(name), examinees)
        _, cold, cold_whole = timed(Path(name), bank)
        bank[bank.height - 1, "b"] += 0.25
        manifest, again, again_whole = timed(Path(name), bank)
    print("| Stage | Cold run | Rerun |\n|---|---|---|")
    for stage, _ in (cold + again).most_common():
        print(f"| {stage} | {cold[stage]:.2f} s | {again[stage]:.2f} s |")
    print(f"| All stages | {cold.total():.2f} s | {again.total():.2f} s |")
    print(f"| The run, with Prefect and publishing | {cold_whole:.1f} s | {again_whole:.1f} s |")
    rescored = {
        stage["form"]
        for stage in manifest["stages"]
        if (stage["name"], stage["state"]) == ("score", "computed")
    }
    share = again.total() / cold.total()
    print(f"\nRescored: {', '.join(sorted(rescored))}.", *manifest["summary"], sep="\n")
    verdict = "met" if share <= TARGET else "MISSED"
    print(f"The rerun's stages take {share:.0%} of the cold run's: at most {TARGET:.0%}, {verdict}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
