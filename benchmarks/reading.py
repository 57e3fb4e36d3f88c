"""Reading and validating simulated responses, against a bare `polars.read_csv` of the same file.

Ours is the whole `validate` task, which also stores the checked responses in the cache.

Run: python benchmarks/reading.py [EXAMINEES]
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from scoreband.schemas.study.items import ResponseSettings
from scoreband.tasks import using_cache
from scoreband.tasks.validation.forms import AnswerSheet, read_marks
from scoreband.tasks.validation.responses import Cohort, validate_responses
from timing import report

ITEMS = tuple(f"item_{number}" for number in range(1, 66))
SHEET = AnswerSheet(None, ITEMS, (("0", "1"),) * 65, (False,) * 65, ((None, None),) * 65)
REPEATS = 5


def simulated(examinees: int) -> pl.DataFrame:
    random = np.random.default_rng(1)
    ids = "S" + pl.int_range(examinees, eager=True).cast(pl.String).str.zfill(8)
    scores = {item: random.integers(0, 2, examinees, dtype=np.int8) for item in ITEMS}
    return pl.DataFrame({"person_id": ids, **scores})


def seconds(work: Callable[[], object]) -> tuple[float, float]:
    """Wall and CPU."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def compare(what: str, path: Path, total: int) -> None:
    def ours() -> Cohort:
        return validate_responses.fn.__wrapped__(  # never from the cache
            ResponseSettings(file=(path,)), items=[SHEET], full_output=True
        )

    assert sum(read_marks(chunk).sum() for chunk in ours().chunks[0]) == total
    # In turn, so that other work on the machine slows both alike.
    peer, own = np.min(
        [(seconds(lambda: pl.read_csv(path)), seconds(ours)) for _ in range(REPEATS)], axis=0
    )
    for at, clock in enumerate(("wall", "CPU")):
        report(f"{what} ({clock})", own[at], peer[at], target=1 / 3, agreement="same total score")


def main(examinees: int) -> None:
    frame = simulated(examinees)
    total = frame.select(pl.sum_horizontal(pl.col(ITEMS).sum())).item()
    what = f"Read and validate {examinees:,} x {len(ITEMS)} CSV"
    with tempfile.TemporaryDirectory() as folder, using_cache(Path(folder) / "cache"):
        path = Path(folder) / "responses.csv"
        frame.write_csv(path)
        compare(what, path, total)
        frame.write_csv(path, quote_style="non_numeric", line_terminator="\r\n")
        compare(f"{what}, quoted ids and CRLF", path, total)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
