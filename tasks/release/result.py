"""The one record that an item test and a rated assessment both end in."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

import polars as pl
from pydantic import BaseModel, ConfigDict

from ...psychometrics import Population
from ...schemas.checks import Check
from ...schemas.errors import counted
from ...schemas.tables.shared import FLAGS, SavedMixture
from ..cache import Stored
from ..calibration.items import ItemFitRecord
from ..calibration.ratings import RatingCalibration
from ..formats import span
from ..scoring.cuts import Cut
from ..scoring.items import Scorer
from ..sems.agreement import AgreementTables
from ..sems.assemble import PersonTables
from ..sems.gstudy import Reliability
from ..validation.panel import Panel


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


@dataclass(frozen=True)
class Tables:
    """Each is published under its name here; None where the study or a hold leaves it out."""

    scores: Stored | None = None  # the composite, where there are several batteries
    battery_scores: Stored | None = None
    sems: Stored | None = None
    subtests: Stored | None = None
    bank: Stored | None = None
    items: Stored | None = None
    forms: Stored | None = None
    options: Stored | None = None
    raw_to_scale: Stored | None = None
    cuts: Stored | None = None
    classification: Stored | None = None
    linking: Stored | None = None
    drift: Stored | None = None
    drift_impact: Stored | None = None
    dif: Stored | None = None

    @property
    def published(self) -> dict[str, Stored]:
        tables = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: table for name, table in tables.items() if table is not None}


@dataclass(frozen=True)
class Battery:
    """One scale. A study without batteries has a single one, whose name is None."""

    name: str | None
    calibration: ItemFitRecord | None = None  # None when every item came from the bank
    prior: Population | None = None
    people: PersonTables | None = None  # None when the run is held
    compared: dict[str, PersonTables] = field(default_factory=dict)  # by model
    mixture: SavedMixture | None = None  # of the calibrated band
    commonest: Scorer | None = None  # of the form that most examinees took


@dataclass(frozen=True)
class ItemResults:
    examinees: int  # rows read
    tables: Tables
    batteries: tuple[Battery, ...]
    checks: tuple[Check, ...]  # as the gate decided them
    flag_tests: int  # the batteries among which the flags' false alarms are shared


def outcome_of(results: ItemResults, files: dict[str, Stored]) -> Outcome:
    counts = examinee_counts(results.examinees, results.tables.scores)
    return Outcome(
        tables=results.tables.published,
        files=files,
        summary=_lines(results, counts),
        manifest={"examinees": counts, "calibration": _calibration(results)},
    )


def _calibration(results: ItemResults) -> dict[str, Any]:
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


def _lines(results: ItemResults, counts: dict[str, Any]) -> list[str]:
    lines = count_lines(counts)
    assert results.tables.forms is not None
    forms = results.tables.forms.read()
    # The model's figure assumes that the responses fit, so what they show stands first.
    figures = {"alpha {}": forms["alpha"], "{} by the model": forms["marginal_reliability"]}
    shown = [words.format(span(own.drop_nulls())) for words, own in figures.items() if own.count()]
    return lines + [f"Reliability: {', '.join(shown)}"] * bool(shown)


@dataclass(frozen=True)
class RatingResults:
    panel: Panel
    examinees: int
    left_out: dict[str, int]  # cells or observations that hold no rating, by reason
    calibration: RatingCalibration
    agreement: AgreementTables
    gstudy: Reliability | None
    summed: tuple[str, ...]  # the facets that a G-study score adds up
    cuts: tuple[Cut, ...]
    tables: dict[str, Stored]  # each is published under its name
    checks: tuple[Check, ...]  # as the gate decided them
    mixture: SavedMixture | None = None  # of the calibrated band


def rating_outcome(results: RatingResults, files: dict[str, Stored]) -> Outcome:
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
        summary=_rating_lines(results, manifest["examinees"]),
        manifest=manifest,
    )


def _rating_lines(results: RatingResults, counts: dict[str, Any]) -> list[str]:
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
