"""The tables that a user supplies for an item test. Each description is the remedy shown."""

from typing import get_args

import pandera.polars as pa
import polars as pl

from ..study.items import ItemModel
from .rules import FINITE, optional
from .shared import BATTERY, SCALE_SCORE

ROLES = ("operational", "anchor", "field_test", "dropped")
MOST_POINTS = 100  # of one item


_model = optional(pl.String, "Name a model, or leave it blank.", pa.Check.isin(get_args(ItemModel)))
_score = optional(pl.Int64, "Give a whole number of points.", pa.Check.in_range(-1000, 1000))

ITEM_MAP = pa.DataFrameSchema(
    {
        "item_id": pa.Column(pl.String, description="Name each item as the responses do."),
        "form": optional(pl.String, "Name the form that the item is on."),
        "position": optional(pl.Int64, "Number each form's items from 1.", pa.Check.ge(0)),
        "subtest": optional(pl.String, "Name the subtest."),
        "battery": BATTERY,
        "key": optional(pl.String, "Give the right option, several as A|C, or ALL."),
        "min_score": _score,
        "max_score": _score,
        "model": _model,
        "role": optional(pl.String, "Name a role, or leave it blank.", pa.Check.isin(ROLES)),
        "reverse": optional(pl.Boolean, "Write TRUE for a reverse-worded item, or leave it blank."),
    },
    name="items",
)

_NUMBER = "Give a finite number, or leave it blank where the item has no such parameter."
_parameter = optional(pl.Float64, _NUMBER, FINITE)
_guessing = optional(
    pl.Float64, "Guessing is a chance from 0 to below 1.", pa.Check.ge(0), pa.Check.lt(1)
)

BANK = pa.DataFrameSchema(
    {
        "item_id": pa.Column(pl.String, unique=True, description="Give each item one row."),
        "battery": BATTERY,
        "model": _model,
        "D": optional(pl.Float64, "D is usually 1, 1.7 or 1.702.", pa.Check.in_range(0.5, 2)),
        "min_score": _score,
        "key": optional(pl.String, "Give the key under which the item was calibrated."),
        "a": _parameter,
        "b": _parameter,
        "c": _guessing,
        r"b\d+": optional(pl.Float64, _NUMBER, FINITE, regex=True),
        r"se_(a|b\d*|c)": optional(pl.Float64, _NUMBER, regex=True),
        "n": optional(pl.Int64, "Give the number of examinees calibrated on, or leave it blank."),
        "prior_mean": _parameter,
        "prior_sd": optional(pl.Float64, "An SD is above 0.", pa.Check.gt(0), FINITE),
    },
    name="bank",
)

MIRT_BANK = BANK.add_columns(
    {
        "g": _guessing,
        "u": optional(pl.Float64, "Upper asymptotes are not supported.", pa.Check.isin([1.0])),
        r"a\d+|ak\d+|d\d*": optional(pl.Float64, _NUMBER, FINITE, regex=True),
    }
)
"""A bank that may also have the columns of R mirt's `coef(simplify = TRUE)`."""


RAW_TO_SCALE = pa.DataFrameSchema(
    {
        "form": optional(pl.String, "Name the form."),
        "battery": BATTERY,
        "raw_score": pa.Column(pl.Int64, description="Give a whole raw score."),
        "scale_score": SCALE_SCORE,
    },
    name="raw-to-scale table",
)
