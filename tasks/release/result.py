"""The one record that an item test and a rated assessment both end in."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import polars as pl

from ...psychometrics import Population
from ...schemas.errors import counted
from ...schemas.tables.shared import FLAGS, SavedMixture
from ..cache.store import Frame, count_rows
from ..cache.task import cached_task
from ..calibration.data import ItemFitRecord
from ..calibration.ratings import RatingCalibration
from ..formats import span
from ..scoring.ratings import Cut
from ..scoring.theta import Scorer
from ..sems.agreement import AgreementTables
from ..sems.gstudy import GReliability
from ..sems.scores import PersonTables
from ..tables import stack_if_any
from ..validation.panel import RatingPanel

TABLE_ORDER = (  # in which the report lists an item test's tables; any others follow
    *("scores", "battery_scores", "sems", "subtests", "bank", "items", "forms", "options"),
    *("raw_to_scale", "cuts", "classification", "linking", "drift", "drift_impact", "dif"),
)
ITEM_FLAGS = {
    "variable_subtests": "Subtest scores are unusually uneven",
    "misfit": "The pattern of answers is unlikely under the model (lz*)",
}
RATING_FLAGS = {
    "variable_subtests": "Ratings differ between parts by more than the model allows",
    "misfit": "Single ratings vary more than the model allows (infit)",
}


@dataclass(frozen=True)
class Battery:
    """One scale. Ratings, and a test without batteries, have a single one whose name is None."""

    name: str | None
    scores: pl.LazyFrame | None = None  # None when the run is held
    mixture: SavedMixture | None = None  # of the calibrated band
    # The rest are for item tests.
    calibration: ItemFitRecord | None = None  # None when every item came from the bank
    prior: Population | None = None
    people: PersonTables | None = None
    compared: dict[str, PersonTables] = field(default_factory=dict)  # by model
    commonest_scorer: Scorer | None = None  # of the form that most examinees took


@dataclass(frozen=True)
class RatingDetails:
    """What only a rated assessment has."""

    panel: RatingPanel
    left_out: dict[str, int]  # cells or observations that hold no rating, by reason
    calibration: RatingCalibration
    agreement: AgreementTables
    gstudy: GReliability | None
    summed: tuple[str, ...]  # the facets that a G-study score adds up
    cuts: list[Cut]


@dataclass(frozen=True)
class Result:
    """Everything that a run found. Reviews, comparisons and reports are written against it."""

    examinees: int  # rows read
    tables: dict[str, pl.LazyFrame]  # each is published under its name
    batteries: list[Battery]
    flag_rate: float | None  # the false-alarm rate of each flag in each battery
    ratings: RatingDetails | None = None

    @property
    def scores(self) -> pl.LazyFrame | None:
        """The scores table, which is the composite of several batteries. None if held."""
        return self.tables.get("scores")

    @property
    def flag_meanings(self) -> dict[str, str]:
        """What each code in the `flags` column says of an examinee."""
        return RATING_FLAGS if self.ratings else ITEM_FLAGS


@cached_task("results")
def collect_tables(parts: Sequence[Mapping[str, Frame | None]]) -> dict[str, pl.LazyFrame]:
    """An item test's tables, each joined from its forms and batteries. Empty ones are left out."""
    names = dict.fromkeys([*TABLE_ORDER, *(name for part in parts for name in part)])
    tables = {name: stack_if_any(part.get(name) for part in parts) for name in names}
    return {name: table for name, table in tables.items() if table is not None}


def describe_for_manifest(result: Result) -> dict[str, Any]:
    """The manifest's entries on the examinees, the calibration and any ratings."""
    entries = {"examinees": _count_examinees(result)}
    if (details := result.ratings) is None:
        return entries | {"calibration": _describe_item_calibration(result.batteries)}
    rated, agreement = count_rows(details.panel.ratings), details.agreement
    read = rated + sum(details.left_out.values())
    return entries | {
        "ratings": {"read": read, "rated": rated, "left_out": details.left_out},
        "calibration": asdict(details.calibration.record),
        "agreement": {
            "reliability": agreement.reliability,
            "value": agreement.value,
            "sem": agreement.sem,
        },
        "gstudy": details.gstudy and asdict(details.gstudy),
    }


def summarise_result(result: Result, counts: dict[str, Any]) -> list[str]:
    """Short lines for the terminal. `counts` is the manifest's `examinees`."""

    def word_counts(by_name: dict[str, int]) -> str:
        return ", ".join(f"{number:,} {name.replace('_', ' ')}" for name, number in by_name.items())

    who = counted(counts["read"], "examinee")
    if result.ratings:
        who += f" with {counted(count_rows(result.ratings.panel.ratings), 'rating')}"
    lines = [f"{who}: {word_counts({'scored': counts['scored']} | counts['not_scored'])}"]
    if "flagged" in counts:
        lines.append(f"Flagged: {word_counts(counts['flagged'])}")
    if result.ratings:
        return [*lines, *_word_rating_reliability(result.ratings, result.tables.get("separation"))]
    forms = result.tables["forms"].collect()
    # Alpha comes first, since the model's figure assumes that the responses fit.
    figures = {"alpha {}": forms["alpha"], "{} by the model": forms["marginal_reliability"]}
    shown = [
        text.format(span(values.drop_nulls())) for text, values in figures.items() if values.count()
    ]
    return lines + [f"Reliability: {', '.join(shown)}"] * bool(shown)


def _count_examinees(result: Result) -> dict[str, Any]:
    """The numbers of examinees read, scored, not scored (by reason) and flagged."""
    read, scores = result.examinees, result.scores
    if scores is None:
        return {"read": read, "scored": 0, "not_scored": {"held": read}}
    statuses = dict(scores.group_by("status").len().sort("status").collect().iter_rows())
    flagged = scores.select(pl.col("flags").str.contains(flag).sum().alias(flag) for flag in FLAGS)
    return {
        "read": read,
        "scored": statuses.pop("scored", 0),
        "not_scored": statuses,
        "flagged": flagged.collect().row(0, named=True),
    }


def _describe_item_calibration(batteries: list[Battery]) -> dict[str, Any]:
    def describe(battery: Battery) -> dict[str, Any]:
        if battery.calibration:
            return {"source": "estimated"} | asdict(battery.calibration)
        is_banked = battery.scores is not None
        return {
            "source": "bank" if is_banked else None,
            "loglik": None,
            "converged": is_banked or None,
        }

    if len(batteries) == 1:
        return describe(batteries[0])
    by_battery = {battery.name: describe(battery) for battery in batteries}
    logliks = [entry["loglik"] for entry in by_battery.values() if entry["loglik"] is not None]
    converged = all(entry["converged"] for entry in by_battery.values())
    return {
        "loglik": sum(logliks) if logliks else None,
        "converged": converged,
        "batteries": by_battery,
    }


def _word_rating_reliability(
    details: RatingDetails, separation: pl.LazyFrame | None
) -> Iterator[str]:
    if (agreement := details.agreement).sem is not None:
        yield f"Classical: {agreement.reliability} {agreement.value:.2f}, SEM {agreement.sem:.2f}"
    if separation is not None and (value := separation.collect()["reliability"][0]) is not None:
        yield f"Many-facet Rasch: separation reliability {value:.2f}"
    if gstudy := details.gstudy:
        yield (
            f"G theory, {gstudy.design}: dependability {gstudy.dependability:.2f}, "
            f"generalizability as assigned {gstudy.generalizability_as_assigned:.2f}"
        )
