"""The tables of an item test that scoreband makes, and the rules that their values must keep."""

from collections.abc import Sequence

import pandera.polars as pa
import polars as pl

from .rules import (
    BAND_HOLDS_SCORE,
    PERSONAL_SE_IS_NO_SMALLER,
    correlation,
    count,
    number,
    rule,
    text,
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

FORMS = pa.DataFrameSchema(
    {
        **_booklet,
        **{name: count() for name in ("examinees", "attempted", "items")},
        "alpha": number(highest=1.000001),
        "marginal_reliability": number(0, 1),
    },
    name="forms",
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

DRIFT_IMPACT = pa.DataFrameSchema(
    {
        "battery": text(),
        "level": text(),
        "share_with_drifting": number(0, 1),
        "share_without_drifting": number(0, 1),
    },
    name="drift_impact",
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


def marks_schema(lowest: int, options: Sequence[int]) -> pa.DataFrameSchema:
    """A form's responses: a column for each item, holding a missing state or one of its options."""
    within = [pl.nth(place).is_between(lowest, count - 1) for place, count in enumerate(options)]
    return pa.DataFrameSchema(checks=[rule("known marks", pl.all_horizontal(within))], name="marks")
