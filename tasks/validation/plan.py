"""The test as it will be scored: the items file and the bank, checked against each other."""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from ...schemas.errors import STUDY, InputError, listed, raise_if_any, refusal
from ...schemas.study.items import BankSource, ItemSettings, ResponseSettings
from ...schemas.tables.items import ITEM_MAP
from ..cache.store import Frame
from ..cache.task import cached_task
from ..files.codes import response_code
from ..files.names import Spellings
from ..tables import as_source
from .bank import ItemParameters, build_bank, read_parameters, step_columns
from .bank_file import read_bank
from .forms import CREDIT_TO_ALL, OTHER, AnswerSheet, Form, Item
from .items_file import ItemMap, read_item_map, split_key
from .plan_checks import (
    find_bank_problems,
    find_conflicting_columns,
    find_item_problems,
    find_unkeyed_options,
    find_unknown_items,
)

_AS_POLYTOMOUS = {"rasch": "pcm", "1pl": "gpcm", "2pl": "gpcm", "3pl": "gpcm"}
_AS_RIGHT_WRONG = {"pcm": "rasch", "gpcm": "2pl", "grm": "2pl"}


@dataclass(frozen=True)
class Blueprint:
    """A test's forms and items, with the bank that goes with them."""

    forms: list[Form]
    sheets: list[AnswerSheet]  # one for each form
    bank: pl.DataFrame  # empty when the study has none
    fixed: list[str]  # the test's items that keep the bank's parameters

    def fixed_parameters(self) -> dict[str, ItemParameters]:
        """By id, the parameters of the items in `fixed`."""
        return read_parameters(self.bank.filter(pl.col("item_id").is_in(self.fixed)))

    def require_metric(self, stated: float) -> None:
        """Raise InputError if the study's D is not that of the bank's fixed items."""
        metrics = sorted({item.D for item in self.fixed_parameters().values()})
        if metrics and all(abs(metric - stated) > 0.01 for metric in metrics):
            what = f"[model] D is {stated:g}, but the bank's is {listed(f'{d:g}' for d in metrics)}"
            raise refusal(STUDY, what, "Take `D` out of [model], or correct the bank.")

    @property
    def batteries(self) -> list[str | None]:
        """The batteries' names. A test without batteries has one, named None."""
        counted = (item for form in self.forms for item in form.items if item.counts)
        return list(dict.fromkeys(item.battery for item in counted))


@cached_task("plan")
def plan_test(
    items: ItemSettings | ResponseSettings,
    bank_source: BankSource | None,
    model: str | None,
    recalibrate: tuple[str, ...],
    accepted: tuple[str, ...],
) -> Blueprint:
    """Read the items file and the bank, and fill in what each leaves to the other.

    Without an items file, `items` is the response file, whose columns are then the items. The
    other arguments are [model] type, [model] recalibrate and [key_check] accept. Raises InputError
    with the faults of both files.
    """
    item_map, bank = read_items_and_bank(items, bank_source, model)
    frame = fill_item_defaults(item_map.frame, bank, model, recalibrate)
    item_map = ItemMap(frame, item_map.table)
    setting = items.options if isinstance(items, ItemSettings) else None
    options = list_options(frame["accepted"].to_list(), setting)
    raise_if_any(
        [
            *find_item_problems(item_map, options),
            *(find_unkeyed_options(item_map) if setting else []),
            *find_unknown_items(item_map, "[model] recalibrate", recalibrate),
            *find_unknown_items(item_map, "[key_check] accept", accepted),
            *(find_bank_problems(item_map, bank, bank_source.file[0].name) if bank_source else []),
            *find_conflicting_columns(item_map, bank, bank_source),
        ]
    )
    forms = build_forms(frame, options)
    return Blueprint(
        forms=list(forms),
        sheets=[AnswerSheet.of(form) for form in forms],
        bank=bank,
        fixed=sorted(set(frame.filter("banked")["item_id"])),
    )


def plan_frames(
    items: Frame | ResponseSettings,
    bank: Frame | None,
    *,
    model: str | None = None,
    recalibrate: tuple[str, ...] = (),
    options: str | Sequence[str] | None = None,
) -> Blueprint:
    """The blueprint of an items table and a bank that were given as frames."""
    if isinstance(items, ResponseSettings):
        source = items
    else:
        source = as_source(ItemSettings, items, "items", options=options)
    bank_source = None if bank is None else as_source(BankSource, bank, "bank")
    return plan_test(source, bank_source, model, recalibrate, ())


def build_forms(frame: pl.DataFrame, options: tuple[str, ...]) -> tuple[Form, ...]:
    """The forms of a filled-in item map. `options` are those of its keyed items."""
    return tuple(
        Form(
            name,
            tuple(
                _build_item(row, column, options)
                for column, row in enumerate(rows.sort("position", maintain_order=True).to_dicts())
            ),
        )
        for (name,), rows in frame.group_by("form", maintain_order=True)
    )


def read_items_and_bank(
    items: ItemSettings | ResponseSettings, bank_source: BankSource | None, model: str | None
) -> tuple[ItemMap, pl.DataFrame]:
    """The item map, and the bank with its ids spelt as in the items file.

    The bank is empty if there is none. One InputError has the faults of both files.
    """
    problems, models, item_map, bank = [], {}, None, build_bank([])
    try:
        item_map = read_item_map(items)
        models = dict(item_map.frame.select("item_id", "model").drop_nulls().iter_rows())
    except InputError as error:
        problems += error.problems
    try:
        bank = read_bank(bank_source, models, model) if bank_source else bank
    except InputError as error:
        problems += error.problems
    if problems or item_map is None:
        raise InputError(*problems)
    ids = Spellings(item_map.frame["item_id"]).respell(bank["item_id"])
    return item_map, bank.with_columns(ids)


def _choose_default_model(stated: pl.DataFrame, model: str | None, polytomous: pl.Expr) -> pl.Expr:
    """Each item's default model: the study's, or the commonest among like bank items."""
    commonest = pl.col("bank_model").drop_nulls().mode().min()

    def commonest_among(which: pl.Expr | bool) -> pl.Expr:
        return pl.lit(stated.filter(which).select(commonest).item(), pl.String)

    steps = pl.col("bank_points")
    named = pl.coalesce(
        pl.lit(model, pl.String),
        "bank_model",
        commonest.over("battery", polytomous),
        pl.when(polytomous).then(commonest_among(steps > 1)).otherwise(commonest_among(steps == 1)),
        commonest_among(True),
        pl.lit("2pl"),
    )
    as_polytomous, as_right_wrong = named.replace(_AS_POLYTOMOUS), named.replace(_AS_RIGHT_WRONG)
    return pl.when(polytomous).then(as_polytomous).otherwise(as_right_wrong)


def fill_item_defaults(
    frame: pl.DataFrame, bank: pl.DataFrame, model: str | None, recalibrate: tuple[str, ...] = ()
) -> pl.DataFrame:
    """The item map with its blanks filled in from the bank, or else with the defaults."""
    steps = pl.sum_horizontal(pl.col("b", *step_columns(bank.columns)).is_not_null())
    stated = bank.unique("item_id").select(
        "item_id", bank_model="model", bank_min="min_score", bank_key="key", bank_points=steps
    )
    points = pl.col("max_score") - pl.col("min_score")
    kept = ~pl.col("item_id").is_in(list(recalibrate))
    return (
        frame.select(list(ITEM_MAP.columns))
        .join(stated, on="item_id", how="left", maintain_order="left")
        .with_columns(
            pl.col("role").fill_null("operational"),
            accepted=pl.Series(map(split_key, frame["key"]), dtype=pl.List(pl.String)),
            banked=pl.col("bank_points").is_not_null() & kept,
            min_score=pl.coalesce("min_score", "bank_min", 0),
        )
        .with_columns(
            pl.col("max_score").fill_null(pl.col("min_score") + pl.coalesce("bank_points", 1))
        )
        .with_columns(points=points, by_default=_choose_default_model(stated, model, points > 1))
        .with_columns(pl.when(kept).then(name).alias(name) for name in stated.columns[1:])
        .with_columns(used_model=pl.coalesce("bank_model", "model", "by_default"))
    )


def list_options(keys: list[list[str]], setting: str | tuple[str, ...] | None) -> tuple[str, ...]:
    """What can be marked on a keyed item: by default A to E, or 1 to 5, and up to the last key."""
    used = {option for key in keys for option in key} - set(CREDIT_TO_ALL)
    if setting == "any":
        return (OTHER,)
    if setting is not None:
        return tuple(dict.fromkeys(code for text in setting if (code := response_code(text))))
    for alphabet in (string.ascii_uppercase, string.digits[1:]):
        if places := [alphabet.index(key) for key in used & set(alphabet)]:
            used |= set(alphabet[: max(5, max(places) + 1)])
    return tuple(sorted(used))


def _build_item(row: dict[str, Any], column: int, options: tuple[str, ...]) -> Item:
    """The item in one row of a filled-in item map."""
    key = tuple(row["accepted"])
    if not key:
        options = tuple(map(str, range(row["min_score"], row["max_score"] + 1)))
    elif options == (OTHER,):
        options = (*key, OTHER)
    if OTHER not in options and (key == CREDIT_TO_ALL or row["role"] == "dropped"):
        options = (*options, OTHER)
    model: str = row["used_model"]
    return Item(
        id=row["item_id"],
        column=column,
        subtest=row["subtest"],
        battery=row["battery"],
        role=row["role"],
        model=_AS_RIGHT_WRONG.get(model, model) if row["points"] == 1 else model,
        min_score=row["min_score"],
        max_score=row["max_score"],
        key=key,
        options=options,
        reverse=bool(row["reverse"]) and OTHER not in options,
    )
