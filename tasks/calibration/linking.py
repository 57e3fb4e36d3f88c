"""Comparing the bank with a free calibration of this year's data: links and anchor drift."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import Any, get_args

import numpy as np
import polars as pl
import scipy

from ...psychometrics import Items, Population
from ...psychometrics.irt.cohort import presumed_population
from ...psychometrics.irt.drift import anchor_drift
from ...psychometrics.irt.linking import Link, LinkMethod, Weights, link
from ...schemas.errors import InputError, Problem
from ...schemas.study.items import Fitting
from ...schemas.tables.items import DRIFT, LINKING
from ..cache import Stored, stage, store
from ..tables import rows_of, table_of
from ..validation.bank import ItemParameters, as_items, bank_table, parameters_of
from ..validation.forms import Sitting
from .data import CalibrationData
from .items import ItemCalibration, fit_record, rescaled

FEWEST_EXAMINEES = 200  # below this a free calibration says little about drift


def linked_sets(sittings: Sequence[Sitting]) -> list[list[Sitting]]:
    """Forms that reach one another through shared items, and so can be calibrated together."""
    ids = [{item.id for item in sitting.booklet.operational} for sitting in sittings]
    shared = np.array([[bool(one & other) for other in ids] for one in ids])
    count, subset = scipy.sparse.csgraph.connected_components(shared, directed=False)
    return [list(compress(sittings, subset == each)) for each in range(count)]


@stage("free calibration")
def calibrate_freely(sittings: list[Sitting], settings: Fitting) -> ItemCalibration:
    """Without the bank, so that no edit to the bank repeats it. It leaves out constant items."""
    data = CalibrationData(sittings, lambda booklet: booklet.operational)
    try:
        if constant := data.uncalibratable([]):
            data = CalibrationData(
                sittings, lambda b: [i for i in b.operational if i.id not in constant]
            )
        fit, groups = data.fit([], settings.model_copy(update={"populations": "by_form"}))
    except InputError:
        return ItemCalibration(store(bank_table([])), None)
    rows = data.bank_rows(fit, None, [], fit.population)
    return ItemCalibration(store(bank_table(rows)), fit_record(fit, groups))


@dataclass(frozen=True)
class BankComparison:
    linking: Stored | None = None
    drift: Stored | None = None


@dataclass(frozen=True)
class _Anchors:
    """The same items in the bank and in a free calibration."""

    ids: np.ndarray
    bank: Items
    free: Items
    cohort: Population  # on the free scale

    @classmethod
    def of(cls, free: ItemCalibration, anchors: Sequence[ItemParameters]) -> "_Anchors | None":
        ours = parameters_of(free.rows.read())
        both = [anchor for anchor in anchors if anchor.id in ours]
        if not (both and free.record and free.record.converged):
            return None
        ids = np.array([anchor.id for anchor in both])
        return cls(ids, as_items(both), as_items([ours[i] for i in ids]), free.record.population)

    @property
    def same_unit(self) -> bool:
        """Rasch and partial credit items have their slope fixed, so only the origin can differ."""
        return bool((self.bank.slope == self.free.slope).all())

    def link(self, method: Any, used: np.ndarray) -> Link:
        free, bank = self.free.take(used), self.bank.take(used)
        weights = Weights.normal(presumed_population(self.bank))
        return link(free, bank, method, weights=weights, shift_only=self.same_unit)

    def for_linking(self, sittings: Sequence[Sitting]) -> np.ndarray:
        """Those with the role of anchor, or all if none has it."""
        named = [i.id for s in sittings for i in s.booklet.items if i.role == "anchor"]
        chosen = np.isin(self.ids, named)
        return chosen | ~chosen.any()


@stage("drift")
def compare_with_bank(
    sittings: list[Sitting], free: ItemCalibration, anchors: list[ItemParameters], size: float
) -> BankComparison:
    place = {
        "battery": sittings[0].booklet.battery,
        "forms": ", ".join(sitting.booklet.form or "" for sitting in sittings) or None,
    }
    both = _Anchors.of(free, anchors)
    if both is None:
        return BankComparison()
    n = dict(free.rows.read(["item_id", "n"]).iter_rows())
    counts = [n[item] for item in both.ids]
    try:
        drift = anchor_drift(
            both.bank, both.free, both.cohort, counts, size=size, shift_only=both.same_unit
        )
    except ValueError:
        return BankComparison()
    chosen, links = both.for_linking(sittings), []
    for with_drifting in (True, False)[: 1 + (drift.drifting & chosen).any()]:
        used = chosen & (with_drifting | ~drift.drifting)
        for method in get_args(LinkMethod):
            row = place | {"method": method, "with_drifting": with_drifting, "anchors": used.sum()}
            with suppress(ValueError):  # mean/sigma on one anchor, say: its line stays blank
                row |= vars(both.link(method, used))
            links.append(row)
    columns = {
        name: getattr(drift, name) for name in ("displacement", "se", "p", "robust_z", "drifting")
    }
    return BankComparison(
        table_of(links, LINKING),
        table_of(rows_of({"item_id": both.ids, "n": counts} | columns, **place), DRIFT),
    )


@stage("calibrate")
def link_new_items(
    sittings: list[Sitting],
    free: ItemCalibration,
    anchors: list[ItemParameters],
    method: str,
    prior: Population | None,
) -> ItemCalibration:
    """The items that are not in the bank, carried from the free calibration onto its scale."""
    both, rows = _Anchors.of(free, anchors), free.rows.read()
    wanted = {item.id for s in sittings for item in s.booklet.operational} - {a.id for a in anchors}
    try:
        if both is None or free.record is None or not wanted <= set(rows["item_id"]):
            raise ValueError("a free calibration of these forms fails, or has no item of the bank")
        line = both.link(method, both.for_linking(sittings))
    except ValueError as error:
        remedy = 'Set `link = "fixed"` in [model], which names any item at fault.'
        raise InputError(Problem("the responses", f"no {method} link: {error}", remedy)) from None
    rows = rows.filter(pl.col("item_id").is_in(list(wanted)))
    rows, record = rescaled(rows, free.record, line, prior)
    return ItemCalibration(store(rows), record)
