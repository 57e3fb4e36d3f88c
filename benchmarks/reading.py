"""Reading and checking simulated responses, against a bare `polars.read_csv` of the same file.

Run: python benchmarks/reading.py [EXAMINEES]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scoreband.schemas.study.source import ResponseSource
from scoreband.tasks.reading import read_responses
from timing import best_of, report

ITEMS = [f"item_{number}" for number in range(1, 66)]


def simulated(examinees: int) -> pl.DataFrame:
    random = np.random.default_rng(1)
    ids = "S" + pl.int_range(examinees, eager=True).cast(pl.String).str.zfill(8)
    scores = {item: random.integers(0, 2, examinees, dtype=np.int8) for item in ITEMS}
    return pl.DataFrame({"person_id": ids, **scores})


def right_answers(path: Path) -> int:
    batches = read_responses(ResponseSource(file=(path,)), {None: ITEMS})
    return sum(np.count_nonzero(batch.cells == batch.values.index("1")) for batch in batches)


def compare(what: str, path: Path) -> None:
    peer, frame = best_of(lambda: pl.read_csv(path))
    ours, total = best_of(lambda: right_answers(path))
    assert total == frame.select(ITEMS).sum().sum_horizontal().item()
    report(what, ours, peer, target=1 / 3, agreement="same total score")


def main(examinees: int) -> None:
    frame = simulated(examinees)
    size = f"{examinees:,} x {len(ITEMS)}"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "responses.csv"
        frame.write_csv(path)
        compare(f"Read and check {size} CSV", path)
        frame.write_csv(path, quote_style="non_numeric", line_terminator="\r\n")
        compare(f"Read and check {size} CSV, quoted ids and CRLF", path)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
