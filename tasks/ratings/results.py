"""Everything that a run of a rated assessment found, and how it is published."""

from dataclasses import asdict, dataclass
from typing import Any

from ...schemas.errors import counted
from ...schemas.mixture_file import SavedMixture
from ..cache import Stored
from ..release.checks import Check
from ..runs.outcome import Outcome, count_lines, examinee_counts
from .analysis.agreement import Agreement
from .analysis.gstudy import Reliability
from .calibration.calibrate import Calibration
from .calibration.cuts import Cut
from .panel import Panel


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
    checks: tuple[Check, ...]  # as the gate decided them
    mixture: SavedMixture | None = None  # of the calibrated band


def outcome_of(results: Results, files: dict[str, Stored]) -> Outcome:
    rated, agreed = results.panel.ratings.rows or 0, results.agreement
    ratings = {"read": rated + sum(results.left_out.values()), "rated": rated}
    manifest = {
        "examinees": examinee_counts(results.examinees, results.tables.get("scores")),
        "ratings": ratings | {"left_out": results.left_out},
        "calibration": asdict(results.calibration.record),
        "agreement": {"reliability": agreed.reliability, "value": agreed.value, "sem": agreed.sem},
        "gstudy": results.gstudy and asdict(results.gstudy),
    }
    return Outcome(
        tables=results.tables,
        files=files,
        summary=_lines(results, manifest["examinees"]),
        manifest=manifest,
    )


def _lines(results: Results, counts: dict[str, Any]) -> list[str]:
    lines = count_lines(counts, f" with {counted(results.panel.ratings.rows or 0, 'rating')}")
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
