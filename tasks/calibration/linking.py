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
from ...psychometrics.irt.linking import Link, LinkMethod, LinkWeights, link
from ...schemas.checks import Check, not_run, passed, subject_of
from ...schemas.errors import InputError, Problem
from ...schemas.study.items import Fitting
from ...schemas.tables.items import DRIFT, LINKING
from ..cache.task import cached_task
from ..tables import store_rows, zip_rows
from ..validation.bank import (
    ItemParameters,
    build_bank,
    build_items,
    read_parameters,
    select_parameters,
)
from ..validation.forms import Sitting, list_operational_ids
from .data import CalibrationData, ItemEstimates, record_fit, rescale_bank

FEWEST_EXAMINEES = 200  # below this a free calibration says little about drift
FEWEST_ANCHORS = 3  # among fewer, none can be told to be the odd one


def find_linked_forms(sittings: Sequence[Sitting]) -> list[list[Sitting]]:
    """Forms that reach one another through shared items, and so can be calibrated together."""
    ids = [{item.id for item in sitting.booklet.operational} for sitting in sittings]
    shared = np.array([[bool(one & other) for other in ids] for one in ids])
    count, subset = scipy.sparse.csgraph.connected_components(shared, directed=False)
    return [list(compress(sittings, subset == number)) for number in range(count)]


@cached_task("free calibration")
def calibrate_freely(sittings: list[Sitting], settings: Fitting) -> ItemEstimates:
    """Calibrate linked forms without the bank, so that no edit to the bank repeats the fit.

    Constant items are left out. If the fit cannot be made, it has no rows.
    """
    data = CalibrationData(sittings, lambda booklet: booklet.operational)
    try:
        if constant := data.uncalibratable([]):
            data = CalibrationData(
                sittings, lambda b: [i for i in b.operational if i.id not in constant]
            )
        fit, groups = data.fit([], settings.model_copy(update={"populations": "by_form"}))
    except InputError:
        return ItemEstimates(build_bank([]))
    rows = data.bank_rows(fit, None, [], fit.population)
    return ItemEstimates(build_bank(rows), record_fit(fit, groups))


@dataclass(frozen=True)
class BankComparison:
    """The `linking` and `drift` tables of some forms, and whether drift could be looked for."""

    checks: list[Check]
    linking: pl.LazyFrame | None = None
    drift: pl.LazyFrame | None = None


@dataclass(frozen=True)
class _Anchors:
    """The same items in the bank and in a free calibration."""

    ids: np.ndarray
    bank: Items
    free: Items
    cohort: Population  # on the free scale

    @classmethod
    def of(cls, free: ItemEstimates, anchors: Sequence[ItemParameters]) -> "_Anchors | None":
        """The anchors that are in both. None if there are none, or the free fit failed."""
        estimated = read_parameters(free.rows)
        both = [anchor for anchor in anchors if anchor.id in estimated]
        if not (both and free.record and free.record.converged):
            return None
        ids = np.array([anchor.id for anchor in both])
        return cls(
            ids=ids,
            bank=build_items(both),
            free=build_items([estimated[i] for i in ids]),
            cohort=free.record.population,
        )

    @property
    def same_unit(self) -> bool:
        """Whether the slopes are fixed alike, as in Rasch, so only the origin can differ."""
        return bool((self.bank.slope == self.free.slope).all())

    def link(self, method: Any, used: np.ndarray) -> Link:
        """The line from the free scale to the bank's, by `method` on the `used` anchors."""
        free, bank = self.free.take(used), self.bank.take(used)
        weights = LinkWeights.normal(presumed_population(self.bank))
        return link(free, bank, method, weights=weights, shift_only=self.same_unit)

    def for_linking(self, sittings: Sequence[Sitting]) -> np.ndarray:
        """A mask of the items with the role of anchor, or of all if none has it."""
        named = [i.id for s in sittings for i in s.booklet.items if i.role == "anchor"]
        chosen = np.isin(self.ids, named)
        return chosen | ~chosen.any()


def skip_drift_check(battery: str | None) -> Check:
    """The row that says why anchors were not checked."""
    why = (
        f"Anchor drift was not checked. That needs {FEWEST_EXAMINEES} examinees, {FEWEST_ANCHORS} "
        "anchors, a free calibration that converges, and `drift` left on."
    )
    return not_run("drift", why, subject_of(battery=battery))


def can_show_drift(sittings: Sequence[Sitting], size: float) -> bool:
    """Whether the study looks for drift, and these linked forms have the examinees for it."""
    return bool(size) and sum(sitting.examinees for sitting in sittings) >= FEWEST_EXAMINEES


@cached_task("drift")
def compare_with_bank(
    sittings: list[Sitting], free: ItemEstimates, bank: pl.DataFrame, size: float
) -> BankComparison:
    """Set the anchors in `bank` against the free calibration of these linked forms.

    `size` is the displacement, in theta, that marks an anchor as drifting. At 0 none is looked for.
    """
    anchors = list(
        read_parameters(select_parameters(bank, list_operational_ids(sittings))).values()
    )
    unchecked = BankComparison([skip_drift_check(sittings[0].booklet.battery)])
    place = {
        "battery": sittings[0].booklet.battery,
        "forms": ", ".join(sitting.booklet.form or "" for sitting in sittings) or None,
    }
    common = _Anchors.of(free, anchors)
    if common is None or not can_show_drift(sittings, size):
        return unchecked
    n = dict(free.rows["item_id", "n"].iter_rows())
    counts = [n[item] for item in common.ids]
    try:
        drift = anchor_drift(
            common.bank, common.free, common.cohort, counts, size=size, shift_only=common.same_unit
        )
    except ValueError:
        return unchecked
    chosen, links = common.for_linking(sittings), []
    for with_drifting in (True, False)[: 1 + (drift.drifting & chosen).any()]:
        used = chosen & (with_drifting | ~drift.drifting)
        for method in get_args(LinkMethod):
            row = place | {"method": method, "with_drifting": with_drifting, "anchors": used.sum()}
            with suppress(ValueError):  # mean/sigma on one anchor, say: its line stays blank
                row |= vars(common.link(method, used))
            links.append(row)
    columns = {
        name: getattr(drift, name) for name in ("displacement", "se", "p", "robust_z", "drifting")
    }
    # `judge_drift` adds a check for each drifting anchor, once its effect on scores is known.
    checked = passed("drift", "No anchor has drifted from the bank.")
    return BankComparison(
        checks=[checked] if len(anchors) >= FEWEST_ANCHORS else unchecked.checks,
        linking=store_rows(links, LINKING),
        drift=store_rows(zip_rows({"item_id": common.ids, "n": counts} | columns, **place), DRIFT),
    )


def link_new_items(
    sittings: list[Sitting],
    free: ItemEstimates,
    anchors: list[ItemParameters],
    method: str,
    prior: Population | None,
) -> ItemEstimates:
    """The items that are not in the bank, carried from the free calibration onto its scale.

    Raises InputError if no link can be made.
    """
    common, rows = _Anchors.of(free, anchors), free.rows
    wanted = {item.id for s in sittings for item in s.booklet.operational} - {a.id for a in anchors}
    try:
        if common is None or free.record is None or not wanted <= set(rows["item_id"]):
            raise ValueError("a free calibration of these forms fails, or has no item of the bank")
        line = common.link(method, common.for_linking(sittings))
    except ValueError as error:
        remedy = 'Set `link = "fixed"` in [model], which names any item at fault.'
        raise InputError(Problem("the responses", f"no {method} link: {error}", remedy)) from None
    rows = rows.filter(pl.col("item_id").is_in(list(wanted)))
    rows, record = rescale_bank(rows, free.record, line, prior)
    return ItemEstimates(rows, record)
