"""Comparing two runs: what was edited, and whose results changed."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ....psychometrics.arrays import Bools
from ....schemas.errors import InputError, Problem
from ...groups import Naming
from ..runs import Run
from .causes import find_causes
from .effects import measure_effects
from .examinees import (
    PairedResults,
    Pairing,
    ResponseChanges,
    Side,
    compare_responses,
    list_batteries,
)
from .findings import Changes, DataChanges

_KINDS = {"items": "an item test", "ratings": "a rated assessment"}


@dataclass(frozen=True)
class Comparison:
    """The findings of a comparison, and a table of the examinees who differ."""

    changes: Changes
    examinees: pl.DataFrame  # the `changes` table

    def ids(self, change: str) -> list[str]:
        """The ids of the examinees whose `change` is "changed", "added" or "removed"."""
        rows = self.examinees.filter(pl.col("change") == change, pl.col("battery").is_null())
        return rows["person_id"].to_list()


def pair_runs(old: Run, new: Run) -> tuple[Pairing, ResponseChanges]:
    """Match two runs' examinees and compare their responses.

    Raises InputError if one run is of an item test and the other of ratings.
    """
    if old.kind != new.kind:
        what = f"is of {_KINDS[old.kind]}, and the other is of {_KINDS[new.kind]}"
        raise InputError(Problem(f"run {old.id}", what, "Name a run of the same assessment."))
    pairing = Pairing.of(old, new)
    return pairing, compare_responses(pairing)


def compare(pairing: Pairing, responses: ResponseChanges) -> Comparison:
    """The causes and effects of the differences between two runs, from `pair_runs`."""
    old, new = pairing.old.run, pairing.new.run
    details = pairing.details_changed()
    data = DataChanges(
        old_examinees=pairing.old.people.height,
        new_examinees=pairing.new.people.height,
        added=pairing.new.people.height - len(pairing),
        removed=pairing.old.people.height - len(pairing),
        responses_changed=int(responses.changed.sum()),
        examinees_with_changed_responses=int(np.count_nonzero(responses.changed)),
        by_item=responses.by_item,
        details_changed={name: int(differs.sum()) for name, differs in details.items()},
    )
    effects, rows = None, _list_added_and_removed(pairing)
    if old.released and new.released:
        whole, in_old = PairedResults.of(pairing, None), list_batteries(old)
        batteries = [
            PairedResults.of(pairing, name) for name in list_batteries(new) if name in in_old
        ]
        changed = np.any([results.changed for results in (whole, *batteries)], axis=0)
        reprint = np.any([changed, *_select_printed(pairing.new, details)], axis=0)
        effects = measure_effects(whole, batteries, changed, reprint)
        tables = [
            whole.rows(changed, True),
            *(part.rows(part.changed, False) for part in batteries),
        ]
        rows = pl.concat(tables, how="diagonal_relaxed")
    changes = Changes(
        old_run=old.id,
        kind=new.kind,
        old_released=old.released,
        new_released=new.released,
        same_sitting=is_one_sitting(pairing, responses),
        reason=new.settings["rescoring"]["reason"],
        approved_by=new.settings["rescoring"]["approved_by"],
        causes=find_causes(old, new),
        data=data,
        effects=effects,
    )
    return Comparison(changes=changes, examinees=_add_identities(rows, pairing, responses))


def is_one_sitting(pairing: Pairing, responses: ResponseChanges) -> bool:
    """Whether the runs share a year and most responses, or `responses_replaced` says they do."""
    old, new = pairing.old.run, pairing.new.run
    vouched = new.settings["rescoring"]["responses_replaced"] and len(pairing) > 0
    return old.year == new.year and (vouched or responses.of_one_sitting(pairing))


def _select_printed(side: Side, details: dict[str, Bools]) -> list[Bools]:
    """Of the kept columns that changed, those that reports show."""
    naming = Naming.of(side.run.report, side.people.columns)
    return [differs for name, differs in details.items() if name in (*naming.name, *naming.show)]


def _list_added_and_removed(pairing: Pairing) -> pl.DataFrame:
    """The rows of examinees who are in one run only, for when a run has no scores."""
    return pl.concat(
        pl.DataFrame({"row": np.flatnonzero(side.alone)}).with_columns(
            battery=pl.lit(None, pl.String), change=pl.lit(change)
        )
        for side, change in ((pairing.new, "added"), (pairing.old, "removed"))
    )


def _add_identities(
    rows: pl.DataFrame, pairing: Pairing, responses: ResponseChanges
) -> pl.DataFrame:
    """Add ids and kept columns to `rows`, in the new run's order with those removed last."""
    rows = rows.sort("row", maintain_order=True)
    present, gone = (
        rows.filter((pl.col("change") == "removed") == is_gone) for is_gone in (False, True)
    )
    edited = np.zeros(pairing.new.people.height, dtype=np.int64)
    edited[pairing.new.rows] = responses.changed
    count = pl.Series(edited[present["row"].to_numpy()])
    present = present.with_columns(
        responses_changed=pl.when(pl.col("change") == "changed").then(count)
    )
    parts = []
    for side, side_rows in ((pairing.new, present), (pairing.old, gone)):
        kept = [
            c
            for c in side.people[side_rows["row"]]
            if c.name not in present.columns[1:] and c.name in pairing.new.people
        ]
        parts.append(pl.DataFrame(kept).hstack(side_rows.drop("row")))
    return pl.concat(parts, how="diagonal")
