"""Checks that the items file, the bank and the study agree. The item map is already filled in."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from ...psychometrics.irt.calibration import RIGHT_WRONG
from ...schemas.errors import STUDY, Problem, listed
from ...schemas.study.items import BankSource
from ...schemas.tables.field_names import meanings_of
from ...schemas.tables.items import BANK, ITEM_MAP, MOST_POINTS
from ..files.other_columns import ScoringValues, find_contradictions
from .bank import POLYTOMOUS, parse_keys, step_columns
from .bank_file import is_as_written, is_bank_column, read_bank_text
from .forms import CREDIT_TO_ALL, OTHER
from .items_file import ItemMap, split_key

MOST_OPTIONS = 120

_points, _role = pl.col("points"), pl.col("role")
_to_all = pl.col("accepted") == list(CREDIT_TO_ALL)
_keyed = (pl.col("accepted").list.len() > 0) & ~_to_all
_measures = (_role != "dropped") & ~_to_all
_operational = _measures & (_role != "field_test")
_RECALIBRATE = "list the items under `recalibrate` in [model]"

Row = dict[str, Any]
# Scoring has no weights, upper asymptotes or penalties, so a file may state only these values.
_NEUTRAL_VALUES = {"weight": 1, "upper": 1, "zero": 0}


def find_item_problems(item_map: ItemMap, options: tuple[str, ...]) -> Iterator[Problem]:
    """Problems with the items' score ranges, keys, models and roles."""
    yield from item_map.problems(
        ~_points.is_between(1, MOST_POINTS),
        "max_score",
        f"not 1 to {MOST_POINTS} points above min_score",
        "Correct max_score or min_score.",
    )
    yield from item_map.problems(
        _keyed & (_points > 1),
        "key",
        "with a key and more than one point",
        "A keyed item is right or wrong. Leave the key blank where the responses are scores.",
    )
    yield from item_map.problems(
        _keyed & pl.col("reverse"),
        "reverse",
        "reversed although they have a key",
        "Only scores can be reversed. Leave `reverse` blank, and give the right option as the key.",
    )
    if options != (OTHER,):
        unlisted = pl.col("accepted").list.eval(~pl.element().is_in(list(options))).list.any()
        yield from item_map.problems(
            _keyed & (unlisted | (len(options) > MOST_OPTIONS)),
            "key",
            "whose key is not among the options",
            'Correct it, list it under `options` in [items], or set `options = "any"`.',
        )
    yield from item_map.problems(
        (_points > 1) & pl.col("model").is_in(RIGHT_WRONG),
        "model",
        "with a right/wrong model and more than one point",
        f"Use one of {listed(POLYTOMOUS)}.",
    )
    yield from item_map.problems(
        ~_operational.any().over("form", "battery") & (_role != "dropped")
        | ~_operational.any().over("form"),
        "role",
        "of a form or battery that has nothing to score",
        "Make some of its items operational.",
    )


def find_unkeyed_options(item_map: ItemMap) -> Iterator[Problem]:
    """A problem if no item has a key and most look right/wrong. For use with `options`."""
    is_blank = pl.col("key").is_null() & (_points == 1) & (pl.col("min_score") == 0)
    yield from item_map.problems(
        is_blank & pl.col("key").is_null().all() & is_blank.mean().gt(0.5),
        "key",
        "left blank, although the study lists `options`",
        "Give each item that has options its key. If the responses are scores, give min_score and "
        "max_score instead, and take `options` out of [items].",
    )


def find_unknown_items(item_map: ItemMap, setting: str, names: Sequence[str]) -> Iterator[Problem]:
    """A problem if a `setting` of the study names items that are not in the test."""
    if unknown := [name for name in names if name not in item_map.frame["item_id"]]:
        what = f"{setting} names items that are not in the test: {listed(unknown)}"
        yield Problem(STUDY, what, "Spell them as the items file does.")


def find_bank_problems(item_map: ItemMap, bank: pl.DataFrame, name: str) -> Iterator[Problem]:
    """Problems where the bank, whose file is `name`, does not match the items."""
    if twice := bank.filter(pl.col("item_id").is_duplicated())["item_id"].unique().to_list():
        yield Problem(name, f"these items have two rows: {listed(twice)}", "Give each one row.")
    yield from item_map.problems(
        _operational & ~(pl.col("banked") & _operational).any().over("battery"),
        "item_id",
        f"of a test or battery with no counted item in {name}",
        "Check that this is the right bank, and that it spells the ids in the same way.",
    )
    yield from item_map.problems(
        (_role == "anchor") & ~pl.col("item_id").is_in(bank["item_id"].implode()),
        "role",
        f"marked as anchors but not in {name}",
        "Add them to the bank, or make them operational.",
    )
    other_range = (_points != pl.col("bank_points")) | (pl.col("min_score") != pl.col("bank_min"))
    yield from item_map.problems(
        _measures & other_range,
        "max_score",
        f"whose range of scores is not the one in {name}",
        f"Correct it, or {_RECALIBRATE}.",
    )
    yield from item_map.problems(
        _measures & (_points > 1) & (pl.col("model") != pl.col("bank_model")),
        "model",
        f"whose model is not the one in {name}",
        f"Correct it, or {_RECALIBRATE}.",
    )
    yield from _find_changed_keys(item_map, name)
    stated = bank.select("item_id", "prior_mean", "prior_sd").drop_nulls()
    priors = item_map.frame.select("item_id", "battery").join(stated, on="item_id")
    if priors.drop("item_id").unique()["battery"].is_duplicated().any():
        what = "prior_mean and prior_sd differ between the items of one battery"
        yield Problem(name, what, "Give them one prior, or leave it blank for some.")


def _find_changed_keys(item_map: ItemMap, name: str) -> Iterator[Problem]:
    compared = item_map.frame.select(_keyed & _measures, "form", "bank_key", now="accepted")
    changed = pl.Series(
        bool(is_keyed and bank_key) and tuple(key) not in map(split_key, parse_keys(form, bank_key))
        for is_keyed, form, bank_key, key in compared.iter_rows()
    )
    items = listed(item_map.frame.filter(changed)["item_id"].unique(maintain_order=True))
    yield from item_map.problems(
        pl.lit(changed),
        "key",
        f"whose key has changed since {name} was calibrated ({items})",
        f"To estimate them again, {_RECALIBRATE}. If the bank's parameters do hold under the new "
        "key, put that key in the bank.",
    )


def find_conflicting_columns(
    item_map: ItemMap, bank: pl.DataFrame, source: BankSource | None
) -> Iterator[Problem]:
    """Problems where an unread column, such as `weight`, contradicts the scoring.

    It looks in the items file, and in the file `source` from which `bank` was read.
    """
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
                _describe_scoring(row, source) | _describe_parameters(banked.get(row["item_id"]))
                if row["role"] != "dropped"
                else _describe_scoring(row, source)
                for row in item_map.frame.iter_rows(named=True)
            ]
            yield from find_contradictions(table, names, scored.__getitem__, ITEM_MAP.columns)
        if is_bank:
            return
    if source and any(meanings_of(name) for name in bank.columns if not is_bank_column(name)):
        yield from _find_bank_conflicts(item_map, bank, source)


def _find_bank_conflicts(
    item_map: ItemMap, bank: pl.DataFrame, source: BankSource
) -> Iterator[Problem]:
    """Problems where an unread column of the bank contradicts the scoring."""
    table = read_bank_text(source)
    by_item = defaultdict[str, list[Row]](list)
    for row in item_map.frame.iter_rows(named=True):
        # Without a key the responses are scores already, whatever the bank's key is.
        scoring = _describe_scoring(row, source).items()
        by_item[row["item_id"]].append({n: v for n, v in scoring if n != "key" or row["key"]})
    scored: list[ScoringValues] = []
    for row in bank.iter_rows(named=True):
        forms = by_item[row["item_id"]]
        on_test = {name: tuple(f[name] for f in forms if name in f) for f in forms for name in f}
        scored.append(on_test | _describe_parameters(row))
    if is_as_written(table):
        # A run carries the user's columns along, so they may describe an earlier year.
        scored = [{n: v for n, v in values.items() if n in _NEUTRAL_VALUES} for values in scored]
    names = [name for name in table.frame.columns if not is_bank_column(name)]
    yield from find_contradictions(table, names, scored.__getitem__, BANK.columns)


def _describe_scoring(row: Row, bank: BankSource | None) -> Row:
    """How an item is scored, under the names that `find_contradictions` compares."""
    counts = row["role"] in ("operational", "anchor")
    scored: Row = {"counts": counts, "role": counts}
    if row["role"] == "dropped":
        return scored
    scored |= {
        "key": lambda text: set(split_key(text)) <= set(row["accepted"]),
        "model": row["used_model"],
        "reverse": bool(row["reverse"]),
        "min_score": row["min_score"],
        "categories": row["points"] + 1,
    }
    if counts:
        scored |= _NEUTRAL_VALUES | {"max_score": row["max_score"]}
    if bank:  # a banked item holds the scale, whether or not it is called an anchor
        scored["anchor"] = (row["role"] == "anchor", row["banked"])
    return scored


def _describe_parameters(row: Row | None) -> Row:
    """A bank row's parameters, under the same names. An unbanked item has none."""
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
