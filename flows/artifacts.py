"""What Prefect's UI shows of a run's results: numbers, and no text that came from the data."""

import math
import re
from pathlib import Path
from typing import Any

import httpx
import polars as pl
from prefect import get_run_logger
from prefect.artifacts import TableArtifact

Rows = list[dict[str, Any]]

FORM_COLUMNS = ["battery", "form", "examinees", "alpha", "marginal_reliability"]


def publish_artifacts(manifest: dict[str, Any]) -> None:
    """The results are already safe, so a server that refuses these does not fail the run."""
    study = "-".join(re.findall("[a-z0-9]+", manifest["name"].lower()))[:200] or "study"
    try:
        for key, (description, rows) in tabulate_artifacts(manifest).items():
            TableArtifact(key=f"{study}-{key}", description=description, table=rows).create()
    except httpx.HTTPError as error:
        get_run_logger().warning("The artifacts were not saved: %s", type(error).__name__)


def tabulate_artifacts(manifest: dict[str, Any]) -> dict[str, tuple[str, Rows]]:
    """Each artifact's description and rows, by its key."""
    # Holds and notes name items and raters, and can give away a key: only their number is shown.
    holds = {
        "scores_released": not manifest["holds"],
        "holds": len(manifest["holds"]),
        "notes": len(manifest["notes"]),
    }
    ratings = _numbers(manifest.get("ratings"), depth=2, above="ratings ")
    found = {
        "counts": ("Examinees", _numbers(manifest.get("examinees"), depth=2) + ratings),
        "convergence": ("Calibration", _numbers(manifest.get("calibration"), depth=3)),
        "reliability": ("Reliability", _reliability(manifest)),
        "holds": ("The report gives any reasons", _numbers(holds, depth=1)),
        "what-changed": ("Since the run before", _changes(manifest.get("changes") or {})),
    }
    return {key: (description, rows) for key, (description, rows) in found.items() if rows}


def _numbers(entries: Any, depth: int, above: str = "") -> Rows:
    rows = []
    for key, value in entries.items() if depth and isinstance(entries, dict) else ():
        name = above + key.replace("_", " ")
        if isinstance(value, int | float):
            rows.append({"measure": name, "value": _shown(value)})
        rows += _numbers(value, depth - 1, f"{name}: ")
    return rows


def _changes(changes: dict[str, Any]) -> Rows:
    """No deeper than this, where a key could be a school or an examinee."""
    return _numbers(changes.get("causes"), depth=1) + _numbers(changes, depth=1)


def _reliability(manifest: dict[str, Any]) -> Rows:
    def table(name: str) -> pl.DataFrame:
        if f"{name}.parquet" not in manifest["outputs"]:
            return pl.DataFrame()
        return pl.read_parquet(Path(manifest["run_dir"], f"{name}.parquet"), glob=False)

    if manifest["kind"] == "ratings":
        agreement, separation = manifest["agreement"], table("separation")
        found = {
            agreement["reliability"] or "reliability": agreement["value"],
            "classical SEM": agreement["sem"],
            "separation reliability": separation["reliability"][0] if len(separation) else None,
            "G study": manifest["gstudy"],
        }
        return _numbers(found, depth=2)
    forms = table("forms")
    shown = [name for name in FORM_COLUMNS if name in forms and forms[name].count()]
    rows = forms.select(shown).to_dicts()
    return [{name.replace("_", " "): _shown(value) for name, value in r.items()} for r in rows]


def _shown(value: Any) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float() if math.isfinite(value):
            return f"{value:.1e}" if 0 < abs(value) < 0.001 else f"{value:,.3f}"
    return value if isinstance(value, str) else ""
