"""The other columns of the items file and the bank, against the test as it will be scored."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import polars as pl

from ....schemas.errors import Problem
from ....schemas.study.items import BankSource
from ....schemas.tables.field_names import meanings_of
from ....schemas.tables.item_inputs import BANK, ITEM_MAP
from ...reading.other_columns import Scored, disagreements
from ..bank import step_columns
from .bank_file import bank_text, is_as_written, is_bank_column
from .item_map import ItemMap, key_options

Row = dict[str, Any]
_NEVER_SCORED = {"weight": 1, "upper": 1, "zero": 0}  # at any other value


def stated_otherwise(
    item_map: ItemMap, bank: pl.DataFrame, source: BankSource | None
) -> Iterator[Problem]:
    """`item_map` has its blanks filled in, and `bank` is what was read from `source`."""
    if table := item_map.table:
        is_bank = source is not None and source.file == table.origins.files[0].source.file
        names = [
            name
            for name in table.frame.columns
            if name not in ITEM_MAP.columns and not (is_bank and is_bank_column(name))
        ]
        if any(map(meanings_of, names)):
            banked = {row["item_id"]: row for row in bank.iter_rows(named=True)}
            scored = [
                _on_test(row, source) | _parameters(banked.get(row["item_id"]))
                if row["role"] != "dropped"
                else _on_test(row, source)
                for row in item_map.frame.iter_rows(named=True)
            ]
            yield from disagreements(table, names, scored.__getitem__, ITEM_MAP.columns)
        if is_bank:
            return
    if source and any(meanings_of(name) for name in bank.columns if not is_bank_column(name)):
        yield from _in_bank(item_map, bank, source)


def _in_bank(item_map: ItemMap, bank: pl.DataFrame, source: BankSource) -> Iterator[Problem]:
    table = bank_text(source)
    by_item = defaultdict[str, list[Row]](list)
    for row in item_map.frame.iter_rows(named=True):
        # Without a key the responses are scores already, whatever the bank's key is.
        own = _on_test(row, source).items()
        by_item[row["item_id"]].append({n: v for n, v in own if n != "key" or row["key"]})
    scored: list[Scored] = []
    for row in bank.iter_rows(named=True):
        forms = by_item[row["item_id"]]
        on_test = {name: tuple(f[name] for f in forms if name in f) for f in forms for name in f}
        scored.append(on_test | _parameters(row))
    if is_as_written(table):
        # A run carries the user's columns along, so they may describe an earlier year.
        scored = [{n: v for n, v in each.items() if n in _NEVER_SCORED} for each in scored]
    names = [name for name in table.frame.columns if not is_bank_column(name)]
    yield from disagreements(table, names, scored.__getitem__, BANK.columns)


def _on_test(row: Row, bank: BankSource | None) -> Row:
    """What an item of the completed item map is scored with."""
    counts = row["role"] in ("operational", "anchor")
    scored: Row = {"counts": counts, "role": counts}
    if row["role"] == "dropped":
        return scored
    scored |= {
        "key": lambda text: set(key_options(text)) <= set(row["accepted"]),
        "model": row["used_model"],
        "reverse": bool(row["reverse"]),
        "min_score": row["min_score"],
        "categories": row["points"] + 1,
    }
    if counts:
        scored |= _NEVER_SCORED | {"max_score": row["max_score"]}
    if bank:  # a banked item holds the scale, whether or not it is called an anchor
        scored["anchor"] = (row["role"] == "anchor", row["banked"])
    return scored


def _parameters(row: Row | None) -> Row:
    """Those of a bank's row. For an item that has none, any that is stated goes unused."""
    if row is None:
        return dict.fromkeys(("a", "b", "D", "d", "intercept")) | {"c": 0}
    steps = [row[name] for name in ("b", *step_columns(row)) if row[name] is not None]
    intercepts = tuple(-row["D"] * row["a"] * step for step in steps)
    return {
        **{name: row[name] for name in ("a", "c", "D", "model")},
        **{f"b{number}": step for number, step in enumerate(steps, start=1)},
        "b": sum(steps) / len(steps),
        "intercept": intercepts,
        "d": (1, row["D"], *intercepts),
        "upper": 1,
        "zero": 0,
    }
