"""Next year's bank: field-test items calibrated into it, and this year's estimates added."""

import re
from dataclasses import dataclass
from typing import Any

import polars as pl

from ...psychometrics import Population
from ...schemas.checks import Check, noted
from ...schemas.errors import InputError, listed
from ...schemas.study.items import Fitting
from ...schemas.tables.items import BANK
from ..cache.task import cached_task
from ..validation.bank import ItemParameters, build_bank, format_keys, read_parameters
from ..validation.forms import Booklet, Item, Sitting
from ..validation.plan import Blueprint
from .data import CalibrationData, ItemEstimates

FEW_EXAMINEES = 100


@cached_task("field test")
def calibrate_field_test(
    sittings: list[Sitting], known: list[pl.DataFrame], prior: Population, settings: Fitting
) -> ItemEstimates:
    """Calibrate the field-test items onto the scale of the items in the `known` banks.

    One that cannot be calibrated is left out with a note, and does not hold the run.
    """
    anchors = list(read_parameters(pl.concat(known, how="diagonal")).values())
    left_out: dict[str, str] = {}
    rows: list[dict[str, Any]] = []

    def choose_items(booklet: Booklet) -> list[Item]:
        return [*booklet.operational, *(i for i in booklet.field_test if i.id not in left_out)]

    while not rows:
        data = CalibrationData(sittings, choose_items)
        new = set(data.ids) - {anchor.id for anchor in anchors}
        if not new:
            break
        if unfit := _find_unbankable(data, new, anchors):
            left_out |= unfit
            continue
        try:
            fit = data.fit(anchors, settings)[0]
        except InputError as error:
            left_out |= dict.fromkeys(sorted(new), error.problems[0].what)
            break
        if fit.converged:
            rows = data.bank_rows(fit, fit.standard_errors(), anchors, prior)
        else:
            unsettled = new & {data.ids[column] for column in fit.convergence.unsettled}
            left_out |= dict.fromkeys(sorted(unsettled or new), fit.convergence.reason)
    notes = [
        f"These field-test items are not calibrated into the bank ({why}): "
        f"{listed(item for item in left_out if left_out[item] == why)}."
        for why in dict.fromkeys(left_out.values())
    ]
    if negative := [row["item_id"] for row in rows if row["a"] < 0]:
        notes.append(f"These field-test items have a negative slope: {listed(negative)}.")
    return ItemEstimates(build_bank(rows), None, noted("field_test", notes))


def _find_unbankable(
    data: CalibrationData, new: set[str], anchors: list[ItemParameters]
) -> dict[str, str]:
    """Why each item is left out, as the bank would treat rough parameters as exact."""
    sizes = zip(data.ids, data.counts.sum(axis=0), strict=True)
    few = [item for item, n in sizes if item in new and n < FEW_EXAMINEES]
    unfit = dict.fromkeys(data.uncalibratable(anchors), "each has a score that nobody got")
    return unfit | dict.fromkeys(few, f"fewer than {FEW_EXAMINEES} examinees took each")


@dataclass(frozen=True)
class NewBank:
    """The bank that a run publishes, with a note on what it could not estimate again."""

    bank: pl.DataFrame
    checks: list[Check]


@cached_task("bank")
def update_bank(
    blueprint: Blueprint, estimated: list[pl.DataFrame], recalibrate: tuple[str, ...] = ()
) -> NewBank:
    """Every item of the old bank, used this year or not, and the rows just `estimated`."""
    rows = {row["item_id"]: row for row in blueprint.bank.iter_rows(named=True)}
    new = {row["item_id"]: row for table in estimated for row in table.iter_rows(named=True)}
    kept = [item for item in recalibrate if item in rows and item not in new]
    keys = format_keys(blueprint.forms)
    for item, row in new.items():
        carried = {
            name: value for name, value in rows.get(item, {}).items() if not _is_standard(name)
        }
        rows[item] = carried | row | {"key": keys.get(item)}
    note = (
        "Some items under `recalibrate` were not estimated again this time, so the bank keeps "
        f"their old parameters: {listed(kept)}."
    )
    return NewBank(build_bank(list(rows.values())), noted("bank", [note] if kept else []))


def _is_standard(column: str) -> bool:
    return any(re.fullmatch(pattern, column) for pattern in BANK.columns)
