"""Checking the responses despite a faulty items file or bank, so that one message lists all."""

from contextlib import suppress
from dataclasses import replace

import polars as pl

from ....schemas.errors import InputError, Problem
from ....schemas.study.items import ItemSettings, ResponseSettings
from ....schemas.tables.item_inputs import ITEM_MAP, MOST_POINTS, ROLES
from ...reading import typed_with_problems
from ..bank import bank_table
from ..forms import OTHER
from .item_map import items_text, misspelt_columns
from .plan import completed, forms_of, options_of
from .plan_checks import MOST_OPTIONS
from .validate import Sheet, validate

_SCORING = ("key", "min_score", "max_score", "role")


def response_problems(
    responses: ResponseSettings, items: ItemSettings | None, *, has_bank: bool
) -> tuple[Problem, ...]:
    """Those that would remain once the other faults were corrected."""
    sheets: list[Sheet] = []
    with suppress(InputError):
        sheets = _sheets(items, has_bank, packed=bool(responses.packed)) if items else []
    try:
        if sheets:
            validate(responses, sheets)
    except InputError as error:
        return error.problems
    return ()


def _sheets(items: ItemSettings, has_bank: bool, *, packed: bool) -> list[Sheet]:
    """An item whose scoring is in doubt takes any response."""
    table = items_text(items)
    frame, _ = typed_with_problems(table, ITEM_MAP)
    unread = [
        frame[n].is_null() & table.frame[n].is_not_null() for n in _SCORING if n in table.frame
    ]
    doubtful = pl.any_horizontal(pl.lit(any(misspelt_columns(table))), *unread)
    doubtful |= pl.lit(has_bank) & pl.col("key").is_null() & pl.col("max_score").is_null()
    doubtful |= pl.col("role").is_not_null() & ~pl.col("role").is_in(ROLES)
    in_doubt = set(frame.filter(doubtful)["item_id"])
    once = frame.unique(["form", "item_id"], keep="first", maintain_order=True)
    unplaced = once["item_id"].has_nulls() or 0 < once["form"].count() < once.height
    if unplaced or (packed and once.height < frame.height):
        return []
    if items.options and not frame["key"].count():
        in_doubt = set(frame["item_id"])
    frame = completed(once, bank_table([]), "2pl")
    in_doubt |= set(frame.filter(~pl.col("points").is_between(1, MOST_POINTS))["item_id"])
    options = options_of(frame["accepted"].to_list(), items.options)
    frame = frame.with_columns(pl.col("max_score").clip(None, pl.col("min_score") + MOST_POINTS))
    sheets = []
    for sheet in map(Sheet.of, forms_of(frame, options)):
        own = zip(sheet.ids, sheet.options, strict=True)
        loose = ((OTHER,) if i in in_doubt or len(o) > MOST_OPTIONS else o for i, o in own)
        sheets.append(replace(sheet, options=tuple(loose)))
    return sheets
