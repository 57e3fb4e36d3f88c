"""Which responses or ratings differ between two runs, and whether the runs are of one sitting."""

from collections import Counter
from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl

from ...psychometrics.arrays import Bools, Ints
from ..items.forms import OTHER, STATES, Item
from ..items.record import RecordedForm, recorded_forms, rows_on
from ..runs.past import RATINGS, Run
from .pairing import Pairing

_CODE_SETTINGS = ("blank", "trailing_omits", *STATES)
CORRECTED_SHARE = 0.1  # of an examinee's responses; with more changed, they sat the test again


@dataclass(frozen=True)
class ResponseChanges:
    """`changed` and `compared` count the responses of each examinee who is in both runs."""

    changed: Ints
    compared: Ints
    by_item: dict[str, int]
    kept: Ints  # those of the old run that stand as they were

    def of_one_sitting(self, pairing: Pairing) -> bool:
        """Ids alone do not tell: programmes number from 1 each year, and pupils come back."""
        allowed = np.maximum(1, CORRECTED_SHARE * self.compared)
        alike = (self.compared - self.kept <= allowed) & (2 * self.kept > self.compared)
        return 2 * int(alike.sum()) > min(pairing.old.people.height, pairing.new.people.height)


def response_changes(pairing: Pairing) -> ResponseChanges:
    return _of_items(pairing) if pairing.new.run.kind == "items" else _of_ratings(pairing)


def _of_items(pairing: Pairing) -> ResponseChanges:
    old, new = pairing.old, pairing.new
    changed, compared = np.zeros((2, len(pairing)), dtype=np.int64)
    by_item: Counter[str] = Counter()
    # With other codes, a missing response changes its kind through the settings, not the data.
    recoded = any(
        old.run.settings["responses"].get(name) != new.run.settings["responses"].get(name)
        for name in _CODE_SETTINGS
    )
    takers = [
        [
            (form, took := rows_on(name, side.people).to_numpy(), took[side.rows])
            for name, form in recorded_forms(side.run).items()
        ]
        for side in (old, new)
    ]
    for (then, all_then, took_then), (now, all_now, took_now) in product(*takers):
        both = np.flatnonzero(took_then & took_now)
        was = {item.id: item for item in then.items}
        items = [(was[item.id], item) for item in now.items if item.id in was]
        compared[both] = len(items)
        if not len(both):
            continue
        same_rows = old.in_place and np.array_equal(all_then, all_now)
        if same_rows and _contents(old.run, then) == _contents(new.run, now):
            continue
        marks_then = then.marks(old.run)[:, all_then.cumsum()[old.rows[both]] - 1]
        marks_now = now.marks(new.run)[:, all_now.cumsum()[new.rows[both]] - 1]
        own = np.zeros(len(both), dtype=np.int64)
        for before, after in items:
            marked = marks_then[before.column], marks_now[after.column]
            rows = np.arange(len(both))
            if before.options == after.options:
                rows = np.flatnonzero(marked[0] != marked[1])
            rows = rows[_differing(before, after, recoded)[marked[0][rows], marked[1][rows]]]
            own[rows] += 1
            by_item[after.id] += len(rows)
        changed[both] = own
    return ResponseChanges(changed, compared, dict(+by_item), compared - changed)


def _contents(run: Run, form: RecordedForm) -> list[object]:
    layout = [(item.id, item.options) for item in form.items]
    return [layout, *(run.tables[chunk] for chunk in form.chunks)]


def _differing(before: Item, after: Item, recoded: bool) -> Bools:
    """Old marks x new marks: whether the examinee's response must have been another.

    The missing states are negative, so they index from the end.
    """
    states = sorted(STATES.values())

    def differ(then: str | int, now: str | int) -> bool:
        if isinstance(then, int) and isinstance(now, int):
            return then != now and not recoded
        # A response kept only as "other" could be any that the item did not list.
        unlisted = (
            then == OTHER and now not in before.options,
            now == OTHER and then not in after.options,
        )
        is_answer = isinstance(then, str) and isinstance(now, str)
        return then != now and not (any(unlisted) and (is_answer or recoded))

    return np.array(
        [[differ(a, b) for b in (*after.options, *states)] for a in (*before.options, *states)]
    )


def _of_ratings(pairing: Pairing) -> ResponseChanges:
    """A rating is known by its examinee and its element of each facet that both runs have."""
    ids = pairing.new.shared(pairing.new.people).select("person_id").with_row_index("(row)")
    then, now = (side.run.read(RATINGS) for side in (pairing.old, pairing.new))
    keys = [name for name in now.columns if name in then.columns and name != "score"]

    def numbered(ratings: pl.DataFrame) -> pl.DataFrame:
        own = pl.DataFrame([ratings.get_column(name).cast(pl.String) for name in keys])
        cell = own.select(pl.struct(pl.all()).alias("cell"), score=ratings["score"])
        repeat = pl.col("score").rank("ordinal").over("cell")
        return cell.drop_nulls("score").with_columns(repeat=repeat)

    both = numbered(then).join(
        numbered(now), on=["cell", "repeat"], how="full", coalesce=True, nulls_equal=True
    )
    was, is_now = pl.col("score"), pl.col("score_right")
    kinds = {"added": was.is_null(), "removed": is_now.is_null(), "changed": was != is_now}
    counts = (
        both.group_by(pl.col("cell").struct.field("person_id"))
        .agg(kept=(was == is_now).sum(), **{name: test.sum() for name, test in kinds.items()})
        .join(ids, on="person_id", how="right", maintain_order="right")
    )
    kept, added, removed, changed = (
        counts.select("kept", *kinds).fill_null(0).cast(pl.Int64).to_numpy().T
    )
    totals = {name: int(n.sum()) for name, n in zip(kinds, (added, removed, changed), strict=True)}
    by_kind = {name: total for name, total in totals.items() if total}
    # Ratings added late, or a rater's withdrawn, do not make it another sitting.
    compared = kept + changed + np.minimum(added, removed)
    return ResponseChanges(added + removed + changed, compared, by_kind, kept)
