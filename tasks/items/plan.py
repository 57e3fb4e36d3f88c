"""The test as it will be scored: the items file and the bank, checked against each other."""

import string
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from ...psychometrics.irt.calibration import RIGHT_WRONG
from ...schemas.errors import InputError, Problem, listed, raise_if_any
from ...schemas.item_inputs import ITEM_MAP, MOST_POINTS
from ...schemas.study.items import BankSource, ItemSettings, ResponseSettings
from ..cache import Stored, stage, store
from ..reading import response_code
from ..reading.names import Spellings
from .bank import KEY_SEPARATOR, POLYTOMOUS, bank_table, step_columns
from .bank_file import read_bank
from .forms import CREDIT_TO_ALL, OTHER, Form, Item
from .item_map import ItemMap, key_options, read_item_map

STUDY = "the study file"
MOST_OPTIONS = 120
_AS_POLYTOMOUS = {"rasch": "pcm", "1pl": "gpcm", "2pl": "gpcm", "3pl": "gpcm"}
_AS_RIGHT_WRONG = {"pcm": "rasch", "gpcm": "2pl", "grm": "2pl"}


@dataclass(frozen=True)
class Plan:
    forms: tuple[Form, ...]
    bank: Stored  # empty when the study has none
    fixed: tuple[str, ...]  # the test's items that keep the bank's parameters

    @property
    def batteries(self) -> list[str | None]:
        counted = (item for form in self.forms for item in form.items if item.counts)
        return list(dict.fromkeys(item.battery for item in counted))


@stage("plan")
def plan_test(
    items: ItemSettings | ResponseSettings,
    bank_source: BankSource | None,
    model: str,
    recalibrate: tuple[str, ...],
    accepted: tuple[str, ...],
) -> Plan:
    """Without an items file, `items` is the response file, whose columns are then the items."""
    item_map, bank = _read_both(items, bank_source, model)
    known = Spellings(item_map.frame["item_id"])
    bank = bank.with_columns(known.respell(bank["item_id"]))
    usable = bank.filter(~pl.col("item_id").is_in(list(recalibrate)))
    item_map = ItemMap(_completed(item_map.frame, usable, model), item_map.table)
    setting = items.options if isinstance(items, ItemSettings) else None
    keys = [key_options(key) for key in item_map.frame["key"]]
    options = _options(keys, setting)
    problems = [*_item_problems(item_map, keys, options), *_unknown(known, recalibrate, accepted)]
    if bank_source:
        problems += _bank_problems(item_map, keys, bank, bank_source.file[0].name)
    raise_if_any(problems)
    frame = item_map.frame.with_columns(key=pl.Series(keys, dtype=pl.List(pl.String)))
    forms = tuple(
        Form(
            name,
            tuple(
                _item(row, column, options)
                for column, row in enumerate(rows.sort("position", maintain_order=True).to_dicts())
            ),
        )
        for (name,), rows in frame.group_by("form", maintain_order=True)
    )
    return Plan(forms, store(bank), tuple(sorted(set(frame.filter("banked")["item_id"]))))


def _read_both(
    items: ItemSettings | ResponseSettings, bank_source: BankSource | None, model: str
) -> tuple[ItemMap, pl.DataFrame]:
    problems, models, item_map, bank = [], {}, None, bank_table([])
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
    return item_map, bank


def _completed(frame: pl.DataFrame, bank: pl.DataFrame, model: str) -> pl.DataFrame:
    """The item map with its blanks filled in from the bank, or else with the defaults."""
    steps = pl.sum_horizontal(pl.col("b", *step_columns(bank.columns)).is_not_null())
    stated = bank.unique("item_id").select(
        "item_id", bank_model="model", bank_min="min_score", bank_key="key", bank_points=steps
    )
    points = pl.col("max_score") - pl.col("min_score")
    by_default = (
        pl.when(points > 1)
        .then(pl.lit(_AS_POLYTOMOUS.get(model, model)))
        .otherwise(pl.lit(_AS_RIGHT_WRONG.get(model, model)))
    )
    return (
        frame.select(list(ITEM_MAP.columns))
        .join(stated, on="item_id", how="left", maintain_order="left")
        .with_columns(
            pl.col("role").fill_null("operational"),
            banked=pl.col("bank_points").is_not_null(),
            min_score=pl.coalesce("min_score", "bank_min", 0),
        )
        .with_columns(
            pl.col("max_score").fill_null(pl.col("min_score") + pl.coalesce("bank_points", 1))
        )
        .with_columns(points=points, used_model=pl.coalesce("bank_model", "model", by_default))
    )


def _options(keys: list[tuple[str, ...]], setting: str | tuple[str, ...] | None) -> tuple[str, ...]:
    """What can be marked on a keyed item: by default A to E, or 1 to 5, and up to the last key."""
    used = {option for key in keys if key != CREDIT_TO_ALL for option in key}
    if setting == "any":
        return (OTHER,)
    if setting is not None:
        return tuple(dict.fromkeys(code for text in setting if (code := response_code(text))))
    for alphabet in (string.ascii_uppercase, string.digits[1:]):
        if places := [alphabet.index(key) for key in used & set(alphabet)]:
            used |= set(alphabet[: max(5, max(places) + 1)])
    return tuple(sorted(used))


def _item(row: dict[str, Any], column: int, options: tuple[str, ...]) -> Item:
    key = tuple(row["key"])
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
    )


def _item_problems(
    item_map: ItemMap, keys: list[tuple[str, ...]], options: tuple[str, ...]
) -> Iterator[Problem]:
    points = pl.col("points")
    keyed = pl.lit(pl.Series([key not in ((), CREDIT_TO_ALL) for key in keys]))
    listed_key = pl.lit(
        pl.Series([options == (OTHER,) or set(key) <= set(options) for key in keys])
    )
    measures = pl.lit(pl.Series([key != CREDIT_TO_ALL for key in keys]))
    counts = pl.col("role").is_in(["operational", "anchor"])
    yield from item_map.problems(
        ~points.is_between(1, MOST_POINTS),
        "max_score",
        f"not 1 to {MOST_POINTS} points above min_score",
        "Correct max_score or min_score.",
    )
    yield from item_map.problems(
        keyed & (points > 1),
        "key",
        "with a key and more than one point",
        "A keyed item is right or wrong. Leave the key blank where the responses are scores.",
    )
    yield from item_map.problems(
        keyed & (~listed_key | (len(options) > MOST_OPTIONS)),
        "key",
        "whose key is not among the options",
        'Correct it, list it under `options` in [items], or set `options = "any"`.',
    )
    yield from item_map.problems(
        (points > 1) & pl.col("model").is_in(RIGHT_WRONG),
        "model",
        "with a right/wrong model and more than one point",
        f"Use one of {listed(POLYTOMOUS)}.",
    )
    yield from item_map.problems(
        ~(counts & measures).any().over("form", "battery") & (pl.col("role") != "dropped")
        | ~(counts & measures).any().over("form"),
        "role",
        "of a form or battery that has nothing to score",
        "Make some of its items operational.",
    )


def _unknown(known: Spellings, *lists: tuple[str, ...]) -> Iterator[Problem]:
    for setting, names in zip(("[model] recalibrate", "[key_check] accept"), lists, strict=True):
        if unknown := [name for name in names if known.find(name) != name]:
            what = f"{setting} names items that are not in the test: {listed(unknown)}"
            yield Problem(STUDY, what, "Spell them as the items file does.")


def _bank_problems(
    item_map: ItemMap, keys: list[tuple[str, ...]], bank: pl.DataFrame, name: str
) -> Iterator[Problem]:
    frame = item_map.frame
    used = pl.lit(pl.Series([key != CREDIT_TO_ALL for key in keys])) & (pl.col("role") != "dropped")
    if twice := bank.filter(pl.col("item_id").is_duplicated())["item_id"].unique().to_list():
        yield Problem(name, f"these items have two rows: {listed(twice)}", "Give each one row.")
    yield from item_map.problems(
        ~(pl.col("banked") & used & (pl.col("role") != "field_test")).any().over("battery") & used,
        "item_id",
        f"of a test or battery with no counted item in {name}",
        "Check that this is the right bank, and that it spells the ids in the same way.",
    )
    yield from item_map.problems(
        (pl.col("role") == "anchor") & ~pl.col("item_id").is_in(bank["item_id"].implode()),
        "role",
        f"marked as anchors but not in {name}",
        "Add them to the bank, or make them operational.",
    )
    yield from item_map.problems(
        used
        & (
            (pl.col("points") != pl.col("bank_points"))
            | (pl.col("min_score") != pl.col("bank_min"))
        ),
        "max_score",
        f"whose range of scores is not the one in {name}",
        "Correct it, or list the items under `recalibrate` in [model].",
    )
    yield from item_map.problems(
        used & (pl.col("points") > 1) & (pl.col("model") != pl.col("bank_model")),
        "model",
        f"whose model is not the one in {name}",
        "Correct it, or list the items under `recalibrate` in [model].",
    )
    rekeyed = pl.Series(
        [
            bool(key and then) and key not in map(key_options, then.split(KEY_SEPARATOR))
            for key, then in zip(keys, frame["bank_key"], strict=True)
        ]
    )
    yield from item_map.problems(
        used & pl.lit(rekeyed),
        "key",
        f"whose key has changed since {name} was calibrated "
        f"({listed(frame.filter(rekeyed)['item_id'].unique(maintain_order=True))})",
        "List the items under `recalibrate` in [model]. If the bank's parameters do hold under "
        "the new key, put that key in the bank.",
    )
    priors = frame.select("item_id", "battery").join(
        bank.select("item_id", "prior_mean", "prior_sd").drop_nulls(), on="item_id"
    )
    if priors.drop("item_id").unique()["battery"].is_duplicated().any():
        what = "prior_mean and prior_sd differ between the items of one battery"
        yield Problem(name, what, "Give them one prior, or leave it blank for some.")
