"""Whole runs from the command line, beside a PyPI mirt script and an empty Prefect flow."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from scoreband.flows.server.local import LocalServer
from scoreband.tasks.cache.telemetry import TELEMETRY_OFF
from timing import report

SCOREBAND = str(Path(sys.executable).with_name("scoreband"))
PEER = """
import sys, mirt, polars as pl
frame = pl.read_csv(sys.argv[1])
x = frame.drop("person_id", "school").to_numpy()
fit = mirt.fit_mirt(x, "2PL", n_quadpts=61, accelerate="squarem", compute_standard_errors=False)
found = mirt.fscores(fit, x, "WLE")
scores = frame.select("person_id", theta=found.theta.ravel(), se=found.standard_error.ravel())
scores.write_csv(sys.argv[2])
"""
EMPTY_FLOW = """
from prefect import flow, task
step = task(lambda number: number, name="step")
flow(lambda: [step(number) for number in range(6)], name="empty")()
"""


def private_homes(folder: Path) -> None:
    homes = {"SCOREBAND_HOME": f"{folder}/home", "PREFECT_HOME": f"{folder}/prefect"}
    os.environ.update(TELEMETRY_OFF | homes)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def timed(*command: str | Path, **environment: str) -> tuple[float, float]:
    """Wall seconds, and the peak memory in GB of the process or its largest child."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, env=os.environ | environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read().decode())
    return time.perf_counter() - start, usage.ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    ) / 1e9


def run(study: Path, **environment: str) -> tuple[float, float]:
    """With an empty cache."""
    with tempfile.TemporaryDirectory(dir=study.parent) as out:
        return timed(SCOREBAND, "run", study, "--out", out, **environment)


def example(folder: Path, examinees: int) -> Path:
    timed(
        SCOREBAND,
        "simulate",
        "--examinees",
        str(examinees),
        "--seed",
        "7",
        "--out",
        folder / str(examinees),
    )
    return folder / str(examinees) / "study.toml"


def small(folder: Path) -> None:
    study = example(folder, 12_242)
    for what, target in (("starting its own server", 1.2), ("with a server up", 2)):
        with ExitStack() as stack:
            environment = {}
            if "up" in what:
                server = stack.enter_context(LocalServer(folder / "home"))
                server.wait()
                environment = {
                    "PREFECT_API_URL": server.url,
                    "PREFECT_API_AUTH_STRING": server.password,
                }
            ours = min(run(study, **environment)[0] for _ in range(3))
            peer = min(timed(sys.executable, "-c", EMPTY_FLOW, **environment)[0] for _ in range(3))
        report(
            f"12,242 x 65, {what} (an empty six-task flow)",
            ours,
            peer,
            1 / target,
            f"{ours / peer:.2f} times as long",
        )


def large(folder: Path, *, largest: bool) -> None:
    study = example(folder, 1_000_000)
    ours, memory = min(run(study) for _ in range(2))
    peer, theirs = timed(
        sys.executable, "-c", PEER, study.with_name("responses.csv"), folder / "peer.csv"
    )
    report(
        "1,000,000 x 65 (a PyPI mirt script)",
        ours,
        peer,
        6,
        f"{memory:.1f} GB against {theirs:.1f} GB",
    )
    study.write_text(study.read_text() + '[scoring]\nband = "calibrated"\n')
    seconds = min(run(study)[0] for _ in range(2))
    note = f"adds {seconds / ours - 1:.0%}"
    report("The same with the calibrated band (the run without it)", seconds, ours, 1 / 1.5, note)
    if largest:
        seconds, memory = run(example(folder, 10_000_000))
        note = f"{seconds / ours:.1f} times as long, {memory:.1f} GB"
        report("10,000,000 x 65 (eleven runs of 1,000,000)", seconds, 11 * ours, 1, note)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skip-largest", action="store_true", help="it needs 20 GB of disk")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        private_homes(Path(scratch))
        small(Path(scratch))
        large(Path(scratch), largest=not arguments.skip_largest)
