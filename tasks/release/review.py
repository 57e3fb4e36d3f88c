"""Findings on the scores that hold nothing but need attention, for any kind of study."""

from collections import Counter
from collections.abc import Mapping

import polars as pl

from ...schemas.errors import counted
from ..cache import Stored
from ..documents.formats import percent
from ..documents.summaries import tally
from .checks import Check, subject_of

MANY_FLAGS = 2  # times the false-alarm rate
LOW_ACCURACY = 0.85


def flag_counts(scores: pl.LazyFrame) -> dict[str, int]:
    """From the `flags` column, whose codes are joined by semicolons."""
    counts: Counter[str] = Counter()
    for flags, n in tally(scores, "flags").rows():
        for flag in filter(None, (flags or "").split(";")):
            counts[flag] += n
    return counts


def count_scored(scores: Stored) -> int:
    """The examinees who have a score."""
    return dict(tally(scores.scan(), "status").rows()).get("scored", 0)


def review_unscored(scores: Stored) -> list[Check]:
    """A note on those who were read but have no score."""
    left = (scores.rows or 0) - count_scored(scores)
    finding = f"No score for {counted(left, 'examinee')}: the report's Data section says why."
    return [Check("unscored", None, "noted", finding, left)] if left else []


def review_flags(
    scores: Stored,
    meanings: Mapping[str, str],
    rate: float,
    fewest: int,
    battery: str | None = None,
) -> list[Check]:
    """A note on each flag that is raised clearly more often than its false-alarm rate."""
    scored, checks = count_scored(scores), []
    by_chance = rate * scored
    for flag, n in sorted(flag_counts(scores.scan()).items()):
        if (
            scored >= fewest
            and flag in meanings
            and n > MANY_FLAGS * by_chance + 3 * by_chance**0.5
        ):
            finding = (
                f"{meanings[flag]}{f' in {battery}' if battery else ''}, for {percent(n / scored)} "
                f"of examinees. By chance it would be about {percent(rate)}."
            )
            checks.append(Check("flags", subject_of(flag, battery=battery), "noted", finding, n))
    return checks


def review_classification(table: Stored | None, fewest: int) -> list[Check]:
    """A note on each cut at which many examinees would be classified wrongly."""
    if table is None:
        return []
    weak = table.read().filter(
        pl.col("n") >= fewest, pl.col("level").is_not_null(), pl.col("accuracy") < LOW_ACCURACY
    )
    return [
        Check(
            "classification",
            level,
            "noted",
            f"Classification accuracy at the {level} cut is as low as {percent(accuracy)}.",
        )
        for level, accuracy in weak.group_by("level", maintain_order=True)
        .agg(pl.min("accuracy"))
        .rows()
    ]
