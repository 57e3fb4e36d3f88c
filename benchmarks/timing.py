"""Side-by-side timing, shared by every benchmark."""

import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


def best_of(work: Callable[[], Result], repeats: int = 3) -> tuple[float, Result]:
    """The shortest wall time in seconds, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def report(what: str, ours: float, peer: float, target: float, agreement: str) -> None:
    """Print one Markdown table row: how many times faster we are, and whether that is enough."""
    verdict = "met" if peer / ours >= target else "MISSED"
    print(
        f"| {what} | {peer:.3g} s | {ours:.3g} s | {peer / ours:.3g}x | {target:.3g}x, {verdict} "
        f"| {agreement} |",
        flush=True,
    )
