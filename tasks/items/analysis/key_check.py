"""Option statistics, and the hold on an item whose key looks wrong."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ....psychometrics.classical import item_statistics
from ....psychometrics.keys import likely_miskeys, likely_reversed, option_statistics
from ....schemas.tables.item_outputs import OPTIONS
from ...cache import Stored, stage
from ...tables import rows_of, table_of
from ..forms import Booklet, Item
from .tally import Tally


@dataclass(frozen=True)
class KeyFindings:
    options: Stored
    holds: tuple[str, ...]
    notes: tuple[str, ...]


@stage("key check")
def check_keys(booklet: Booklet, tallies: list[Stored], accepted: tuple[str, ...]) -> KeyFindings:
    """Only an item that counts, and that the study has not accepted, holds the run."""
    tally = Tally.of(tallies)
    rows, suspects = _options(booklet, tally)
    classical = item_statistics(tally.operational)
    for place in np.flatnonzero(likely_reversed(classical)):
        evidence = f"stronger examinees score less on it (r = {classical.r_item_rest[place]:.2f})"
        suspects.setdefault(booklet.operational[place], evidence)
    holds, notes = [], []
    for item, evidence in suspects.items():
        on_form = "" if booklet.form is None else f" on form {booklet.form}"
        finding = f"{item.id}{on_form} looks miskeyed: {evidence}."
        if item.id in accepted:
            notes.append(f"Item {finding} The study accepts it.")
        elif item.counts:
            remedy = "Correct its key, drop it, or list it under `accept` in [key_check]."
            holds.append(f"Item {finding} {remedy}")
        else:
            notes.append(f"Field-test item {finding}")
    return KeyFindings(table_of(rows, OPTIONS), tuple(holds), tuple(notes))


def _options(booklet: Booklet, tally: Tally) -> tuple[list[dict[str, Any]], dict[Item, str]]:
    """The option table's rows, and the evidence against each suspect key."""
    if not tally.options.size:
        return [], {}
    items = [*booklet.operational, *booklet.field_test]
    statistics = option_statistics(tally.options)
    keyed = np.zeros(statistics.n.shape, dtype=bool)
    for row, item in zip(keyed, items, strict=True):
        row[: len(item.options)] = [option in item.key for option in item.options]
    miskeys = likely_miskeys(statistics, keyed)
    rows, suspects = [], {}
    for place, item in enumerate(items):
        own = place, slice(len(item.options))
        columns = {
            "option": item.options,
            "score": item.option_scores,
            "n": statistics.n[own].astype(int),
            "share": statistics.share[own],
            "r_option_rest": statistics.r_option_rest[own],
            "likely_key": np.arange(len(item.options)) == miskeys.option[place],
        }
        rows += rows_of(columns, item_id=item.id, **booklet.place)
        if miskeys.likely[place]:
            suspects[item] = (
                f"option {item.options[miskeys.option[place]]} goes with the other items "
                f"(r = {miskeys.r_rival[place]:.2f}), and the key {'|'.join(item.key)} does not "
                f"(r = {np.nan_to_num(miskeys.r_key[place]):.2f})"
            )
    return rows, suspects
