"""What a study's stages hand over to be published."""

from typing import Any, Literal

import polars as pl
from pydantic import BaseModel, ConfigDict

from ...schemas.errors import counted
from ...schemas.tables.shared import FLAGS
from ..cache import Stored


class Outcome(BaseModel):
    """Holds, notes and summary may name items and raters: Prefect never sees them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    tables: dict[str, Stored] = {}  # each becomes NAME.parquet and NAME.csv
    files: dict[str, Stored] = {}  # by path within the run's folder, a PDF gets the run's id
    holds: list[str] = []  # reasons not to release the scores
    notes: list[str] = []
    summary: list[str] = []  # short lines for the terminal
    manifest: dict[str, Any] = {}  # further entries for manifest.json

    @property
    def status(self) -> Literal["released", "held"]:
        return "held" if self.holds else "released"


def examinee_counts(read: int, scores: Stored | None) -> dict[str, Any]:
    """The manifest's `examinees`: read = scored + not scored, with each reason."""
    if scores is None:
        return {"read": read, "scored": 0, "not_scored": {"held": read}}
    table = scores.scan()
    statuses = dict(table.group_by("status").len().sort("status").collect().iter_rows())
    flagged = table.select(pl.col("flags").str.contains(flag).sum().alias(flag) for flag in FLAGS)
    return {
        "read": read,
        "scored": statuses.pop("scored", 0),
        "not_scored": statuses,
        "flagged": flagged.collect().row(0, named=True),
    }


def count_lines(counts: dict[str, Any], detail: str = "") -> list[str]:
    """`examinee_counts` for the terminal. `detail` follows the number of examinees."""

    def spelt(found: dict[str, int]) -> str:
        return ", ".join(f"{number:,} {name.replace('_', ' ')}" for name, number in found.items())

    outcomes = spelt({"scored": counts["scored"]} | counts["not_scored"])
    lines = [f"{counted(counts['read'], 'examinee')}{detail}: {outcomes}"]
    if "flagged" in counts:
        lines.append(f"Flagged: {spelt(counts['flagged'])}")
    return lines
