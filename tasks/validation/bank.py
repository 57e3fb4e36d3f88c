"""The item bank as a table, and the slice of it that one booklet reads."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ...psychometrics import Items, Population
from ...schemas.tables.items import BANK
from ...schemas.tables.rules import check_table
from ..files.names import Spellings
from .forms import Form

POLYTOMOUS = ("pcm", "gpcm", "grm")


@dataclass(frozen=True)
class ItemParameters:
    """One item's parameters as the bank states them. `b` has a difficulty for each step."""

    id: str
    model: str
    D: float
    a: float
    b: tuple[float, ...]
    c: float


def step_columns(columns: Iterable[str], prefix: str = "b") -> list[str]:
    """The step columns b1, b2... among `columns`, in the order of the steps."""
    steps = [name for name in columns if re.fullmatch(rf"{prefix}[1-9]\d*", name)]
    return sorted(steps, key=lambda name: int(name[len(prefix) :]))


def read_parameters(bank: pl.DataFrame) -> dict[str, ItemParameters]:
    """The parameters of each item in a bank table, by item id."""
    steps = ["b", *step_columns(bank.columns)]
    return {
        row["item_id"]: ItemParameters(
            id=row["item_id"],
            model=row["model"],
            D=row["D"],
            a=row["a"],
            b=tuple(row[step] for step in steps if row[step] is not None),
            c=row["c"],
        )
        for row in bank.iter_rows(named=True)
    }


def build_items(parameters: Sequence[ItemParameters]) -> Items:
    """The item model of these items, in their order."""
    steps = np.full((len(parameters), max(len(item.b) for item in parameters)), np.nan)
    for row, item in zip(steps, parameters, strict=True):
        row[: len(item.b)] = item.b
    return Items.from_abc(
        [item.a for item in parameters],
        steps,
        [item.c for item in parameters],
        D=[item.D for item in parameters],
        graded=[item.model == "grm" for item in parameters],
    )


def step_cells(prefix: str, model: str, values: Sequence[Any]) -> dict[str, Any]:
    """An item's steps by bank column: `b` if right/wrong, or `b1`, `b2`... if polytomous."""
    if model not in POLYTOMOUS:
        return {prefix: values[0]}
    return {f"{prefix}{step}": value for step, value in enumerate(values, start=1)}


def format_keys(forms: Iterable[Form]) -> dict[str, str]:
    """Each keyed item's key by id: `B`, or `B (form 1) / C (form 2)` where forms differ."""
    by_item = defaultdict[str, dict[str | None, str]](dict)
    for form in forms:
        for item in form.items:
            if item.key and item.measures:
                by_item[item.id][form.name] = "|".join(item.key)
    return {
        item: " / ".join(f"{key} (form {form})" for form, key in keys.items())
        if len(set(keys.values())) > 1
        else next(iter(keys.values()))
        for item, keys in by_item.items()
    }


def parse_keys(form: str | None, written: str) -> list[str]:
    """From a key as `format_keys` writes it, this form's; all of them if it is not named."""
    pairs = re.findall(r"(?i)(.+?) *\(form (.+?)\)(?: */ *|$)", written)
    spelling = Spellings(name for _, name in pairs).find(form or "")
    return [key for key, name in pairs if spelling in (name, None)] or [written]


def build_bank(rows: Sequence[dict[str, Any]]) -> pl.DataFrame:
    """A checked bank table from rows: the standard columns in order, then the user's."""
    given = dict.fromkeys(name for row in rows for name, value in row.items() if value is not None)
    numbers = ["a", "b", "c", *step_columns(given)]
    schema: dict[str, Any] = dict.fromkeys(("item_id", "battery", "model"), pl.String)
    schema |= {"D": pl.Float64, "min_score": pl.Int64, "key": pl.String}
    schema |= dict.fromkeys([*numbers, *(f"se_{name}" for name in numbers)], pl.Float64)
    schema |= {"n": pl.Int64, "prior_mean": pl.Float64, "prior_sd": pl.Float64}
    schema |= {name: pl.String for name in given if name not in schema}
    columns = {name: [row.get(name) for row in rows] for name in schema}
    return check_table(pl.DataFrame(columns, schema).fill_nan(None), BANK)


def select_parameters(bank: pl.DataFrame, item_ids: Sequence[str]) -> pl.DataFrame:
    """The model and parameters of these items, in this order: all that scoring reads."""
    wanted = pl.DataFrame({"item_id": item_ids}, {"item_id": pl.String})
    rows = wanted.join(bank, on="item_id", maintain_order="left")
    steps = [name for name in step_columns(rows.columns) if rows[name].count()]
    return rows.select("item_id", "model", "D", "a", "b", "c", *steps)


def read_prior(bank: pl.DataFrame, item_ids: Iterable[str]) -> Population | None:
    """The distribution of theta that the bank saves with these items, or None."""
    rows = bank.filter(pl.col("item_id").is_in(list(item_ids)))
    stated = rows.select("prior_mean", "prior_sd").drop_nulls()
    return Population(*stated.row(0)) if stated.height else None
