"""Everything that a run of a rated assessment found, and how it is published."""

from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from ...schemas.errors import counted
from ...schemas.mixture_file import SavedMixture
from ..cache import Stored
from ..outcome import Outcome
from .agreement import Agreement
from .calibrate import Calibration
from .cuts import Cut
from .gstudy import Reliability
from .panel import Panel
from .score import FLAGS


@dataclass(frozen=True)
class Results:
    panel: Panel
    examinees: int
    left_out: dict[str, int]  # cells or observations that hold no rating, by reason
    calibration: Calibration
    agreement: Agreement
    gstudy: Reliability | None
    summed: tuple[str, ...]  # the facets that a G-study score adds up
    cuts: tuple[Cut, ...]
    tables: dict[str, Stored]  # each is published under its name
    notes: tuple[str, ...]
    mixture: SavedMixture | None = None  # of the calibrated band

    @property
    def holds(self) -> tuple[str, ...]:
        return self.calibration.holds


def outcome_of(results: Results, files: dict[str, Stored]) -> Outcome:
    rated, agreed = results.panel.ratings.rows or 0, results.agreement
    ratings = {"read": rated + sum(results.left_out.values()), "rated": rated}
    manifest = {
        "examinees": _examinees(results),
        "ratings": ratings | {"left_out": results.left_out},
        "calibration": asdict(results.calibration.record),
        "agreement": {"reliability": agreed.reliability, "value": agreed.value, "sem": agreed.sem},
        "gstudy": results.gstudy and asdict(results.gstudy),
    }
    return Outcome(
        tables=results.tables,
        files=files,
        holds=list(results.holds),
        notes=list(results.notes),
        summary=_lines(results, manifest["examinees"]),
        manifest=manifest,
    )


def _examinees(results: Results) -> dict[str, Any]:
    """Examinees read = scored + not scored, with each reason."""
    counts: dict[str, Any] = {"read": results.examinees, "scored": 0}
    if "scores" not in results.tables:
        return counts | {"not_scored": {"held": results.examinees}}
    scores = results.tables["scores"].read(["status", "flags"])
    statuses = dict(scores["status"].value_counts().sort("status").iter_rows())
    flagged = scores.select(pl.col("flags").str.contains(flag).sum().alias(flag) for flag in FLAGS)
    return counts | {
        "scored": statuses.pop("scored", 0),
        "not_scored": statuses,
        "flagged": flagged.row(0, named=True),
    }


def _lines(results: Results, counts: dict[str, Any]) -> list[str]:
    def spelt(found: dict[str, int]) -> str:
        return ", ".join(f"{number:,} {name.replace('_', ' ')}" for name, number in found.items())

    ratings = counted(results.panel.ratings.rows or 0, "rating")
    outcomes = spelt({"scored": counts["scored"]} | counts["not_scored"])
    lines = [f"{counted(counts['read'], 'examinee')} with {ratings}: {outcomes}"]
    if "flagged" in counts:
        lines.append(f"Flagged: {spelt(counts['flagged'])}")
    if (agreed := results.agreement).sem is not None:
        lines.append(f"Classical: {agreed.reliability} {agreed.value:.2f}, SEM {agreed.sem:.2f}")
    separation = results.tables.get("separation")
    if separation and (value := separation.read()["reliability"][0]) is not None:
        lines.append(f"Many-facet Rasch: separation reliability {value:.2f}")
    if study := results.gstudy:
        lines.append(
            f"G theory, {study.design}: dependability {study.dependability:.2f}, "
            f"generalizability as assigned {study.generalizability_as_assigned:.2f}"
        )
    return lines
