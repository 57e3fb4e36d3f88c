"""Option statistics, and the hold on an item whose key looks wrong."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ....psychometrics.classical import item_statistics
from ....psychometrics.keys import likely_miskeys, likely_reversed, option_statistics
from ....schemas.tables.item_outputs import OPTIONS
from ...cache import Stored, stage
from ...release.checks import Check, not_run, passed
from ...tables import rows_of, table_of
from ..forms import Booklet, Item
from .tally import Tally

FEWEST_EXAMINEES = 50


@dataclass(frozen=True)
class KeyFindings:
    options: Stored
    checks: list[Check]


@stage("key check")
def check_keys(booklet: Booklet, tallies: list[Stored]) -> KeyFindings:
    """The `options` table, and a finding on each suspect key. Only one that counts is a hold."""
    tally = Tally.of(tallies)
    rows, suspects = _options(booklet, tally)
    classical = item_statistics(tally.operational)
    for place in np.flatnonzero(likely_reversed(classical)):
        evidence = f"stronger examinees score less on it (r = {classical.r_item_rest[place]:.2f})"
        suspects.setdefault(booklet.operational[place], evidence)
    checks, n = [], int(tally.attempted)
    for item, evidence in suspects.items():
        on_form = "" if booklet.form is None else f" on form {booklet.form}"
        finding, subject = f"{item.id}{on_form} looks miskeyed: {evidence}.", booklet.subject(item)
        if not item.counts:
            checks.append(Check("key", subject, "noted", f"Field-test item {finding}", n))
        elif item.key:
            cause, remedy = (
                "Its key is wrong.",
                "Correct the key in the items file, or drop the item.",
            )
            checks.append(Check("key", subject, "held", f"Item {finding}", n, cause, remedy))
        else:
            cause = "It was scored with the wrong key, or is worded in reverse."
            remedy = "Score it again, set `reverse` for it in the items file, or drop it."
            checks.append(Check("key", subject, "held", f"Item {finding}", n, cause, remedy))
    if n >= FEWEST_EXAMINEES:
        checks.append(passed("key", "No item looks miskeyed."))
    elif not checks:
        why = f"With under {FEWEST_EXAMINEES} examinees on a form, one wrong key seldom shows."
        checks.append(not_run("key", why, "small forms"))
    return KeyFindings(table_of(rows, OPTIONS), checks)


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
