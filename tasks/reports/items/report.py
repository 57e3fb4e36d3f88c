"""What the sections of an item test's technical report draw on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import polars as pl

from ....schemas.study import ItemStudy
from ....schemas.study.items import Missing, Scoring
from ...formats import HIDDEN, number
from ...release.result import Battery
from ...sems.scores import PersonTables
from ...validation.bank import ItemParameters, read_parameters
from ..documents.document import Column, Heading
from ..listing import Ruler
from ..sections import Grouping, Report, ReportSetup

BATTERY, ITEM = Column("battery", "Battery"), Column("item_id", "Item")
BOOKLET = (BATTERY, Column("form", "Form"))
THETA = "Ability (theta units)"
UNSCALED = ("theta", "Theta", THETA)  # the column, title and axis of scores without a scale
PILE_AT_AN_END = "A pile at either end would mean that the test is too easy or too hard for some."


@dataclass(frozen=True)
class ItemSetup(ReportSetup):
    """The settings that an item test's report reads."""

    scoring: Scoring
    missing: Missing
    link: str
    has_supplied_table: bool

    @classmethod
    def of(cls, study: ItemStudy) -> Self:
        """Take the report's settings from `study`."""
        # The report says that a table was supplied, and does not read it.
        method = "number_correct" if study.scoring.by_raw_score else "pattern"
        scoring = study.scoring.model_copy(update={"table": None, "method": method})
        is_supplied = study.scoring.table is not None
        return cls(
            heading=Heading.of(study.name, study.report),
            scoring=scoring,
            scale=study.scale,
            grouping=Grouping.of(study.report),
            missing=study.missing,
            link=study.model.link,
            has_supplied_table=is_supplied,
        )


@dataclass(frozen=True)
class ItemReport(Report):
    """An item test's result and settings, with the small tables that many sections read."""

    setup: ItemSetup

    @cached_property
    def forms(self) -> pl.DataFrame:
        """The `forms` table: a row for each form of each battery."""
        return self.tables["forms"].collect()

    @cached_property
    def items(self) -> pl.DataFrame:
        """The `items` table: a row for each item on each form."""
        return self.tables["items"].collect()

    @cached_property
    def parameters(self) -> dict[str, ItemParameters]:
        """The bank's parameters by item id; empty if the run has no bank."""
        bank = self.table("bank")
        return {} if bank is None else read_parameters(bank)

    @cached_property
    def ruler(self) -> Ruler:
        """The reporting scale and its cuts."""
        return Ruler.of(self.setup.scale, self.setup.scoring.level)

    def format_score(self, value: float) -> str:
        """Format a scale score with the scale's decimals."""
        return number(value, self.ruler.decimals)

    @cached_property
    def summarised(self) -> list[tuple[Battery, PersonTables]]:
        """The batteries with enough scores that a summary gives nobody's away."""
        attempted = dict(self.forms.group_by("battery").agg(pl.sum("attempted")).rows())
        return [
            (battery, battery.people)
            for battery in self.result.batteries
            if battery.people and attempted.get(battery.name, 0) >= self.minimum
        ]

    def hide_small(self, rows: list[dict], count: str, *keys: str) -> list[dict]:
        """The rows, with `keys` hidden wherever the column `count` is under the minimum."""
        return [
            row | dict.fromkeys(keys, HIDDEN) if 0 < (row[count] or 0) < self.minimum else row
            for row in rows
        ]

    def explain_hidden(self, rows: list[dict]) -> str:
        """The footnote on hidden cells, or nothing if `rows` have none."""
        note = f"{HIDDEN} Hidden, to protect counts of fewer than {self.minimum} examinees."
        return note if any(cell is HIDDEN for row in rows for cell in row.values()) else ""


def filter_battery(table: pl.DataFrame, battery: Battery) -> pl.DataFrame:
    """The rows of `table` that belong to `battery`."""
    return table.filter(pl.col("battery").eq_missing(battery.name))


def add_battery_name(title: str, battery: Battery) -> str:
    """`title`, followed by the battery's name if it has one."""
    return title if battery.name is None else f"{title}: {battery.name}"
