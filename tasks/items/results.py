"""Everything that a run of an item test found: what is published, and what reports draw on."""

from dataclasses import dataclass, field, fields

from ...psychometrics import Population
from ...schemas.mixture_file import SavedMixture
from ..cache import Stored
from ..release.checks import Check
from .calibration.calibrate import FitRecord
from .scoring.assemble import PersonTables
from .scoring.score import Scorer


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
    calibration: FitRecord | None = None  # None when every item came from the bank
    prior: Population | None = None
    people: PersonTables | None = None  # None when the run is held
    compared: dict[str, PersonTables] = field(default_factory=dict)  # by model
    mixture: SavedMixture | None = None  # of the calibrated band
    commonest: Scorer | None = None  # of the form that most examinees took


@dataclass(frozen=True)
class Results:
    examinees: int  # rows read
    tables: Tables
    batteries: tuple[Battery, ...]
    checks: tuple[Check, ...]  # as the gate decided them
    flag_tests: int  # the batteries among which the flags' false alarms are shared
