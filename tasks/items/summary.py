"""A run's results as what is published, with its lines for the terminal and the manifest."""

from dataclasses import asdict
from typing import Any

import polars as pl

from ...schemas.errors import counted
from ..cache import Stored
from ..outcome import Outcome
from .results import Battery, Results
from .scoring.assemble import FLAGS


def outcome_of(results: Results, files: dict[str, Stored]) -> Outcome:
    counts = _counts(results)
    return Outcome(
        tables=results.tables.published,
        files=files,
        holds=list(results.holds),
        notes=list(results.notes),
        summary=_lines(results, counts),
        manifest={"examinees": counts, "calibration": _calibration(results)},
    )


def _counts(results: Results) -> dict[str, Any]:
    """Rows read = scored + not scored, with each reason."""
    counts: dict[str, Any] = {"read": results.examinees, "scored": 0}
    if results.tables.scores is None:
        return counts | {"not_scored": {"held": results.examinees}}
    scores = results.tables.scores.scan()
    statuses = dict(scores.group_by("status").len().sort("status").collect().iter_rows())
    flagged = scores.select(pl.col("flags").str.contains(flag).sum().alias(flag) for flag in FLAGS)
    return counts | {
        "scored": statuses.pop("scored", 0),
        "not_scored": statuses,
        "flagged": flagged.collect().row(0, named=True),
    }


def _calibration(results: Results) -> dict[str, Any]:
    def record(battery: Battery) -> dict[str, Any]:
        if battery.calibration:
            return {"source": "estimated"} | asdict(battery.calibration)
        from_bank = battery.people is not None
        return {
            "source": "bank" if from_bank else None,
            "loglik": None,
            "converged": from_bank or None,
        }

    each = {battery.name: record(battery) for battery in results.batteries}
    if len(each) == 1:
        return record(results.batteries[0])
    logliks = [own["loglik"] for own in each.values() if own["loglik"] is not None]
    converged = all(own["converged"] for own in each.values())
    return {"loglik": sum(logliks) if logliks else None, "converged": converged, "batteries": each}


def _lines(results: Results, counts: dict[str, Any]) -> list[str]:
    def spelt(found: dict[str, int]) -> list[str]:
        return [f"{number:,} {name.replace('_', ' ')}" for name, number in found.items()]

    outcomes = ", ".join(spelt({"scored": counts["scored"]} | counts["not_scored"]))
    lines = [f"{counted(counts['read'], 'examinee')}: {outcomes}"]
    if "flagged" in counts:
        lines.append(f"Flagged: {', '.join(spelt(counts['flagged']))}")
    assert results.tables.forms is not None
    values = results.tables.forms.read()["marginal_reliability"].drop_nulls().sort()
    if len(values):
        span = " to ".join(dict.fromkeys(f"{value:.2f}" for value in (values[0], values[-1])))
        lines.append(f"Marginal reliability: {span}")
    return lines
