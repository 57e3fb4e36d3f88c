"""Where a theta is computed: from marks, by the rules of one booklet."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from ...psychometrics import Items, Population
from ...psychometrics.arrays import Floats
from ...psychometrics.irt.sum_scores import complete_raw_score_table, score_by_raw
from ...psychometrics.irt.theta import estimate_theta
from ...schemas.errors import Problem, listed, raise_if_any
from ...schemas.study.items import Scoring, ThetaMethod
from ...schemas.study.shared import ScaleSettings
from ...schemas.study.source import TableSource
from ...schemas.tables.items import SUPPLIED_TABLE
from ..cache.records import OpaqueTuple
from ..files.table import convert_table, read_table
from ..validation.bank import ItemParameters, build_items
from ..validation.forms import NOT_ADMINISTERED, Booklet, Marks
from .scale import build_scale


@dataclass(frozen=True)
class Scorer:
    """A booklet with its slice of the bank: all that a score depends on besides the marks."""

    booklet: Booklet
    parameters: Sequence[ItemParameters]  # of its operational items
    prior: Population
    theta: ThetaMethod
    by_raw_score: bool

    def __post_init__(self) -> None:
        object.__setattr__(self, "parameters", OpaqueTuple.of(self.parameters))

    @classmethod
    def of(
        cls, booklet: Booklet, bank: dict[str, ItemParameters], prior: Population, settings: Scoring
    ) -> Self:
        """The scorer of a booklet. `bank` must have every one of its operational items."""
        return cls(
            booklet=booklet.counted(),
            parameters=tuple(bank[item.id] for item in booklet.operational),
            prior=prior,
            theta=settings.theta,
            by_raw_score=settings.by_raw_score,
        )

    @property
    def labels(self) -> dict[str, object]:
        """The form and battery, for the name of a task run."""
        return self.booklet.labels

    @property
    def items(self) -> Items:
        """The item model of the operational items."""
        return build_items(self.parameters)

    @property
    def supplied(self) -> tuple[float, ...] | None:
        """The theta of each raw score, where the user supplies the conversion table."""
        return self.booklet.supplied

    @property
    def checksum(self) -> int:
        """Of what a theta and its SEMs must share, so that one from another bank is noticed."""
        items = zip(self.booklet.operational, self.parameters, strict=True)
        by_item = sorted(f"{p} {item.key} {item.reverse}" for item, p in items)
        prior = self.prior if self.theta in ("eap", "map") else None
        return zlib.crc32(f"{by_item} {self.booklet.missing} {prior}".encode())

    def supplying(self, thetas: tuple[float, ...] | None) -> Self:
        """A copy with these thetas for the raw scores. With None, it estimates them."""
        return replace(self, booklet=replace(self.booklet, supplied=thetas))


def estimate_thetas(marks: Marks, scorer: Scorer) -> tuple[Floats, Floats, Floats]:
    """For each examinee: theta, its SE, and the side (-1, 0 or 1) on which it is unbounded.

    All are NaN for one who has no score. No result depends on who else is in `marks`.
    """
    items, responses = scorer.items, scorer.booklet.scored(marks, "scoring")
    if scorer.supplied:
        table, raw = complete_raw_score_table(items, scorer.supplied), responses.codes.sum(axis=1)
        # The table is for the whole form, so it gives no score to one who was spared an item.
        spared = marks[[item.column for item in scorer.booklet.items]] == NOT_ADMINISTERED
        raw[spared.any(axis=0) | (responses.codes < 0).any(axis=1)] = -1
        theta, se = np.append(table.theta, np.nan), np.append(table.se, np.nan)
        return theta[raw], se[raw], np.append(table.extreme, 0.0)[raw]
    if scorer.by_raw_score:
        return score_by_raw(responses, items, scorer.theta, scorer.prior)
    return estimate_theta(responses, items, scorer.theta, scorer.prior)


def read_supplied_thetas(
    source: TableSource, booklets: list[Booklet], settings: ScaleSettings
) -> list[tuple[float, ...]]:
    """For each booklet, the theta of each raw score in the user's raw-to-scale table.

    Raises InputError unless each raw score has one scale score, on the scale and in order.
    """
    table = read_table(source, SUPPLIED_TABLE.columns)
    frame = (
        convert_table(table, SUPPLIED_TABLE)
        .select(list(SUPPLIED_TABLE.columns))
        .with_row_index("row")
    )
    scale, problems, thetas = build_scale(settings), [], []
    for booklet in booklets:
        for_booklet = [
            pl.col(name).eq_missing(label) | pl.col(name).is_null()
            for name, label in booklet.place.items()
        ]
        rows = frame.filter(for_booklet).sort("raw_score")
        low, points = booklet.lowest_raw_score, sum(item.points for item in booklet.operational)
        which = "".join(f", {name} {label}" for name, label in booklet.place.items() if label)
        theta = (rows["scale_score"].to_numpy() - scale.intercept) / scale.slope
        off_scale = np.abs(scale.report(theta) - rows["scale_score"].to_numpy()) > 1e-9
        if rows["raw_score"].to_list() != list(range(low, low + points + 1)):
            absent = sorted(set(range(low, low + points + 1)) - set(rows["raw_score"]))
            what = (
                f"it does not have one row for each raw score from {low} to {low + points}{which}"
            )
            what += f" (none for {listed(absent)})" if absent else ""
            problems.append(Problem(table.name, what, "Supply the table for the items that count."))
        for bad, what in (
            (np.diff(theta, prepend=-np.inf) < 0, "scale scores fall as raw scores rise"),
            (off_scale, "some scale scores are past the scale's ends or have too many decimals"),
        ):
            if bad.any():
                places = table.places(rows["row"].filter(bad), "scale_score")
                problems.append(Problem(table.name, what + which, "Correct them.", places=places))
        thetas.append(tuple(theta.tolist()))
    raise_if_any(problems)
    return thetas
