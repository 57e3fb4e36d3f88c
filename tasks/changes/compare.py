"""Comparing two runs."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ...psychometrics.arrays import Bools
from ...schemas.errors import InputError, Problem
from ..cache import Stored, stage, store
from ..examinees.listing import Naming
from ..runs.past import Run
from .causes import causes
from .effects import effects
from .findings import Changes, DataChanges
from .pairing import Pairing, Side
from .responses import ResponseChanges, response_changes
from .results import Results, batteries

_KINDS = {"items": "an item test", "ratings": "a rated assessment"}


@dataclass(frozen=True)
class Comparison:
    changes: Changes
    examinees: pl.DataFrame  # the `changes` table

    def ids(self, change: str) -> list[str]:
        """Of the examinees "changed", "added" or "removed"."""
        own = self.examinees.filter(pl.col("change") == change, pl.col("battery").is_null())
        return own["person_id"].to_list()


def paired(old: Run, new: Run) -> tuple[Pairing, ResponseChanges]:
    if old.kind != new.kind:
        what = f"is of {_KINDS[old.kind]}, and the other is of {_KINDS[new.kind]}"
        raise InputError(Problem(f"run {old.id}", what, "Name a run of the same assessment."))
    pairing = Pairing.of(old, new)
    return pairing, response_changes(pairing)


def compare(pairing: Pairing, responses: ResponseChanges) -> Comparison:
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
    found, rows = None, _added_and_removed(pairing)
    if old.released and new.released:
        whole, in_old = Results.of(pairing, None), batteries(old)
        parts = [Results.of(pairing, name) for name in batteries(new) if name in in_old]
        changed = np.any([each.changed for each in (whole, *parts)], axis=0)
        reprint = np.any([changed, *_printed(pairing.new, details)], axis=0)
        found = effects(whole, parts, changed, reprint)
        each = [whole.rows(changed, True), *(part.rows(part.changed, False) for part in parts)]
        rows = pl.concat(each, how="diagonal_relaxed")
    changes = Changes(
        old_run=old.id,
        kind=new.kind,
        old_released=old.released,
        new_released=new.released,
        same_sitting=of_one_sitting(pairing, responses),
        reason=new.settings["rescoring"]["reason"],
        approved_by=new.settings["rescoring"]["approved_by"],
        causes=causes(old, new),
        data=data,
        effects=found,
    )
    return Comparison(changes, _named(rows, pairing, responses))


def of_one_sitting(pairing: Pairing, responses: ResponseChanges) -> bool:
    old, new = pairing.old.run, pairing.new.run
    vouched = new.settings["rescoring"]["responses_replaced"] and len(pairing) > 0
    return old.year == new.year and (vouched or responses.of_one_sitting(pairing))


def _printed(side: Side, details: dict[str, Bools]) -> list[Bools]:
    """Of the kept columns that changed, those that reports show."""
    naming = Naming.of(side.run.report, side.people.columns)
    return [differs for name, differs in details.items() if name in (*naming.name, *naming.show)]


def _added_and_removed(pairing: Pairing) -> pl.DataFrame:
    """All that can be said of examinees when a run has no scores."""
    return pl.concat(
        pl.DataFrame({"row": np.flatnonzero(side.alone)}).with_columns(
            battery=pl.lit(None, pl.String), change=pl.lit(change)
        )
        for side, change in ((pairing.new, "added"), (pairing.old, "removed"))
    )


def _named(rows: pl.DataFrame, pairing: Pairing, responses: ResponseChanges) -> pl.DataFrame:
    """With ids and kept columns, in the new run's order, and then those removed."""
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
    for side, own in ((pairing.new, present), (pairing.old, gone)):
        kept = [
            c
            for c in side.people[own["row"]]
            if c.name not in present.columns[1:] and c.name in pairing.new.people
        ]
        parts.append(pl.DataFrame(kept).hstack(own.drop("row")))
    return pl.concat(parts, how="diagonal")


@dataclass(frozen=True)
class Compared:
    """Without `changes`, the earlier run is of another sitting, or `fault` says what is wrong."""

    changes: Changes | None = None
    table: Stored | None = None
    fault: str | None = None


@stage("changes")
def compare_with_earlier(old: Run, new: Run) -> Compared:
    """A damaged earlier run is no reason to withhold this one's scores."""
    try:
        pairing, responses = paired(old, new)
        if not of_one_sitting(pairing, responses):
            return Compared()
        found = compare(pairing, responses)
    except InputError as error:
        return Compared(fault=f"{error.problems[0].file} {error.problems[0].what}")
    return Compared(found.changes, store(found.examinees) if found.changes.effects else None)
