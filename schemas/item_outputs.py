"""The tables of an item test that scoreband makes, and the rules that their values must keep."""

from collections.abc import Sequence

import pandera.polars as pa
import polars as pl

from .rules import BAND_HOLDS_SCORE, count, number, rule, text

STATUSES = ("scored", "not_attempted", "not_administered", "incomplete")
CLASSICAL_SEMS = (
    "sem_jarjoura",
    "sem_lord",
    "sem_lord_adjusted",
    "sem_thorndike",
    "sem_mod_thorndike",
    "sem_rel_mod_thorndike",
)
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
        rule("personal SE at least the model's", pl.col("se_personal") >= pl.col("se_theta")),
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
_correlation = number(-1.000001, 1.000001)

ITEMS = pa.DataFrameSchema(
    {
        **_booklet,
        "item_id": pa.Column(pl.String),
        **{name: text() for name in ("subtest", "role", "model", "key")},
        "points": count(),
        "n": count(),
        "p_value": number(0, 1),
        "r_item_rest": _correlation,
        **{
            name: number(0, 1)
            for name in ("omitted", "not_reached", "multiple", "not_administered")
        },
        "infit": number(0),
        "outfit": number(0),
        "infit_z": number(),
        "outfit_z": number(),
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


def marks_schema(lowest: int, options: Sequence[int]) -> pa.DataFrameSchema:
    """A form's responses: a column for each item, holding a missing state or one of its options."""
    within = [pl.nth(place).is_between(lowest, count - 1) for place, count in enumerate(options)]
    return pa.DataFrameSchema(checks=[rule("known marks", pl.all_horizontal(within))], name="marks")
