"""The tables of an item test, in and out. An input's descriptions are the remedies shown."""

from collections.abc import Sequence
from typing import get_args

import pandera.polars as pa
import polars as pl

from ..study.items import ItemModel, ThetaMethod
from .rules import (
    BAND_HOLDS_SCORE,
    FINITE,
    PERSONAL_SE_IS_NO_SMALLER,
    correlation,
    count,
    number,
    optional,
    rule,
    text,
)
from .shared import BATTERY, HARMLESS_COLUMNS, NORM_COLUMNS, PATTERN, SCALE_COLUMNS, SCALE_SCORE

ROLES = ("operational", "anchor", "field_test", "dropped")
MOST_POINTS = 100  # of one item

_model = optional(pl.String, "Name a model, or leave it blank.", pa.Check.isin(get_args(ItemModel)))
_score = optional(pl.Int64, "Give a whole number of points.", pa.Check.in_range(-1000, 1000))

_NUMBER = "Give a finite number, or leave it blank where the item has no such parameter."
_parameter = optional(pl.Float64, _NUMBER, FINITE)
_guessing = optional(
    pl.Float64, "Guessing is a chance from 0 to below 1.", pa.Check.ge(0), pa.Check.lt(1)
)

SUPPLIED_TABLE = pa.DataFrameSchema(
    {
        "form": optional(pl.String, "Name the form."),
        "battery": BATTERY,
        "raw_score": pa.Column(pl.Int64, description="Give a whole raw score."),
        "scale_score": SCALE_SCORE,
    },
    name="raw-to-scale table",
)

STATUSES = ("scored", "not_attempted", "not_administered", "incomplete")
CLASSICAL_SEMS = (
    "sem_jarjoura",
    "sem_lord",
    "sem_lord_adjusted",
    "sem_thorndike",
    "sem_mod_thorndike",
    "sem_rel_mod_thorndike",
)
PERSON_FIT = ("infit", "outfit", "lz_star", "psem_z", "subtest_p")
_scored = pl.col("status") == "scored"

SEMS = pa.DataFrameSchema(
    {
        "person_id": pa.Column(pl.String),
        "raw_score": pa.Column(pl.Int32, nullable=True),
        "true_score": number(),
        **{
            name: number(0)
            for name in ("sem_irt", "psem_item", "psem_subtest", "psem_mean", *CLASSICAL_SEMS)
        },
    },
    name="sems",
)

_booklet = {"form": text(), "battery": text()}

FORMS = pa.DataFrameSchema(
    {
        **_booklet,
        **{name: count() for name in ("examinees", "attempted", "items")},
        "alpha": number(highest=1.000001),
        "marginal_reliability": number(0, 1),
    },
    name="forms",
)

CUTS = pa.DataFrameSchema(
    {**_booklet, "level": text(), "cut": number(), "theta": number(), "csem": number(0)},
    name="cuts",
)

_linked_forms = {"battery": text(), "forms": text()}

LINKING = pa.DataFrameSchema(
    {
        **_linked_forms,
        "method": text(),
        "with_drifting": pa.Column(pl.Boolean),
        "anchors": count(),
        "slope": number(0),
        "intercept": number(),
    },
    name="linking",
)

DRIFT_IMPACT = pa.DataFrameSchema(
    {
        "battery": text(),
        "level": text(),
        "share_with_drifting": number(0, 1),
        "share_without_drifting": number(0, 1),
    },
    name="drift_impact",
)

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

SCORES = pa.DataFrameSchema(
    {
        "person_id": pa.Column(pl.String),
        "status": pa.Column(pl.String, pa.Check.isin(STATUSES)),
        "n_attempted": pa.Column(pl.Int32, pa.Check.ge(0)),
        "raw_score": pa.Column(pl.Int32, nullable=True),
        "max_raw_score": pa.Column(pl.Int32, nullable=True),
        "theta": number(),
        "se_theta": number(0),
        "extreme": pa.Column(pl.Boolean, nullable=True),
        "true_score": number(),
        **{name: number(0) for name in ("sem_irt", "psem_item", "psem_subtest", "psem")},
        "se_personal": number(0),
        "theta_lower": pa.Column(pl.Float64, nullable=True),
        "theta_upper": pa.Column(pl.Float64, nullable=True),
        "flags": pa.Column(pl.String),
        "infit": number(0),
        "outfit": number(0),
        "lz_star": number(),
        "psem_z": number(),
        "subtest_p": number(0, 1),
    },
    checks=[
        rule(
            "a score and band exactly when scored",
            pl.all_horizontal(
                pl.col("theta", "raw_score", "theta_lower", "theta_upper").is_not_null() == _scored
            ),
        ),
        rule("raw score within its maximum", pl.col("raw_score") <= pl.col("max_raw_score")),
        PERSONAL_SE_IS_NO_SMALLER,
        BAND_HOLDS_SCORE,
    ],
    name="scores",
)

ITEMS = pa.DataFrameSchema(
    {
        **_booklet,
        "item_id": pa.Column(pl.String),
        **{name: text() for name in ("subtest", "role", "model", "key")},
        "points": count(),
        "n": count(),
        "p_value": number(0, 1),
        "r_item_rest": correlation(),
        **{
            name: number(0, 1)
            for name in ("omitted", "not_reached", "multiple", "not_administered")
        },
        "infit": number(0),
        "outfit": number(0),
        "infit_z": number(),
        "outfit_z": number(),
        "s_x2": number(0),
        "s_x2_df": number(0),
        "s_x2_p": number(0, 1),
        "s_x2_rmsd": number(0),
    },
    name="items",
)


OPTIONS = pa.DataFrameSchema(
    {
        **_booklet,
        "item_id": pa.Column(pl.String),
        "option": pa.Column(pl.String),
        "score": count(),
        "n": count(),
        "share": number(0, 1),
        "r_option_rest": correlation(),
        "likely_key": pa.Column(pl.Boolean),
    },
    name="options",
)

RAW_TO_SCALE = pa.DataFrameSchema(
    {
        **_booklet,
        "raw_score": pa.Column(pl.Int64),
        "n": count(),
        "theta": number(),
        "se_theta": number(0),
        "unrounded": number(),
        "scale_score": number(),
        "csem": number(0),
        "level": text(),
    },
    name="raw_to_scale",
)

DRIFT = pa.DataFrameSchema(
    {
        **_linked_forms,
        "item_id": pa.Column(pl.String),
        "n": count(),
        "displacement": number(),
        "se": number(0),
        "p": number(0, 1),
        "robust_z": number(),
        "drifting": pa.Column(pl.Boolean),
    },
    name="drift",
)

DIF = pa.DataFrameSchema(
    {
        **{name: text() for name in ("battery", "by", "reference", "focal", "item_id")},
        "n_reference": count(),
        "n_focal": count(),
        "odds_ratio": number(0),
        "delta": number(),
        "se_delta": number(0),
        "chi2": number(0),
        "p": number(0, 1),
        "smd": number(),
        "effect_size": number(),
        "ets_class": text(),
    },
    name="dif",
)


def marks_schema(categories: Sequence[int]) -> pa.DataFrameSchema:
    """The schema of a form's response codes, given how many codes each item has."""
    within = [pl.nth(place) < count for place, count in enumerate(categories)]
    return pa.DataFrameSchema(checks=[rule("known marks", pl.all_horizontal(within))], name="marks")


_REPORTED = (
    "battery",
    "profile",
    "standing",
    "difference",
    *PATTERN.columns,
    *SCALE_COLUMNS,
    *NORM_COLUMNS,
    *HARMLESS_COLUMNS,
)
RESERVED_COLUMNS = frozenset({*SCORES.columns, *_REPORTED} - {"person_id"})
"""Names that the scores table may have, and that a kept column therefore cannot."""

THETAS = pa.DataFrameSchema(
    {
        "person_id": pa.Column(pl.String),
        "n_attempted": pa.Column(pl.Int32, pa.Check.ge(0)),
        "attempted": pa.Column(pl.Boolean),
        "theta": number(),
        "se_theta": number(0),
        "side": number(-1, 1),  # -1 or 1 where the responses bound theta on one side only
        "estimator": pa.Column(pl.Enum(get_args(ThetaMethod))),
        "scored_under": pa.Column(pl.UInt32),  # a checksum of the keys, parameters and rules
    },
    name="thetas",
)
