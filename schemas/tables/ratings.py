"""The tables of a rated assessment, in and out. An input's descriptions are its remedies."""

from collections.abc import Sequence

import pandera.polars as pa
import polars as pl

from ..study.ratings import RatingSource
from .rules import (
    BAND_HOLDS_SCORE,
    CARRIED,
    PERSONAL_SE_IS_NO_SMALLER,
    correlation,
    count,
    number,
    optional,
    rule,
    text,
)

NOT_A_RATING = "If it means that no rating was made, list it under `missing` in [ratings]."

_SAME = "Give the same value in every row, or leave the column out."

STATUSES = ("scored", "not_rated", "not_measurable")
_scored = pl.col("status") == "scored"
_share = number(0, 1.000001)

UNEXPECTED = pa.DataFrameSchema(
    {name: number() for name in ("score", "expected", "residual", "z")}, name="unexpected"
)

BIAS = pa.DataFrameSchema(
    {
        "n": count(),
        **{name: number() for name in ("observed", "expected", "size")},
        "se": number(0),
        "t": number(),
        "p": _share,
    },
    name="bias",
)

METHODS = ("ctt", "mfrm", "personal", "gtheory")


def ratings_file(source: RatingSource) -> pa.DataFrameSchema:
    """The schema of a user's ratings table. A row without a score may lack its facets."""

    def label(remedy: str, metadata: dict[str, bool] | None = None) -> pa.Column:
        return pa.Column(pl.String, nullable=True, description=remedy, metadata=metadata)

    score = f"Give each score as a number. {NOT_A_RATING}"
    who = "Give every row an examinee's id, and name that column with `id` in [ratings]."
    return pa.DataFrameSchema(
        {
            **{name: label("Correct its name under `keep`.", CARRIED) for name in source.keep},
            **{name: label("Correct its name under `facets`.") for name in source.facet_columns},
            source.id: pa.Column(pl.String, description=who),
            **{n: pa.Column(pl.Float64, nullable=True, description=score) for n in source.score},
        },
        name="ratings",
    )


def long_ratings(facets: Sequence[str]) -> pa.DataFrameSchema:
    """The schema of checked ratings: one row for each rating that was made."""
    labels = {name: pa.Column(pl.String) for name in ("person_id", *facets)}
    return pa.DataFrameSchema({**labels, "score": pa.Column(pl.Float64)}, name="ratings")


ANCHORS = pa.DataFrameSchema(
    {
        "facet": pa.Column(pl.String, description='Name a facet, "person" or "threshold".'),
        "element": optional(pl.String, "Name the element as the ratings do."),
        "category": optional(pl.Float64, "Give the score that a threshold leads into."),
        "measure": pa.Column(pl.Float64, description="Give the measure, in the study's units."),
        "group": optional(pl.String, "Name the group whose mean is anchored."),
        "squeezed": optional(pl.Boolean, "Give TRUE or FALSE."),
        "origin": optional(pl.Float64, _SAME),
        "units": optional(pl.Float64, _SAME, pa.Check.gt(0)),
        "step": optional(pl.Float64, _SAME, pa.Check.gt(0)),
        "positive": optional(pl.String, _SAME),
    },
    name="anchors",
)


def _label() -> pa.Column:
    return pa.Column(pl.String)


def _truth() -> pa.Column:
    return pa.Column(pl.Boolean, nullable=True)


def _fit() -> dict[str, pa.Column]:
    return {"infit": number(0), "outfit": number(0), "infit_z": number(), "outfit_z": number()}


SCORES = pa.DataFrameSchema(
    {
        "person_id": _label(),
        "status": pa.Column(pl.String, pa.Check.isin(STATUSES)),
        "n_ratings": count(),
        "n_used": count(),
        "mean_score": number(),
        "sem_ctt": number(0),
        "measure": number(),
        "se_measure": number(0),
        "fair_average": number(),
        **_fit(),
        "g_score": number(),
        "csem_absolute": number(0),
        "csem_relative": number(0),
        "csem_reason": text(),
        "raw_score": number(),
        "theta": number(),
        "se_theta": number(0),
        "extreme": _truth(),
        **{name: number(0) for name in ("sem_irt", "psem_item", "psem_subtest", "psem")},
        "psem_facet": text(),
        "se_personal": number(0),
        "theta_lower": pa.Column(pl.Float64, nullable=True),
        "theta_upper": pa.Column(pl.Float64, nullable=True),
        "flags": _label(),
        "subtest_p": number(0, 1),
    },
    checks=[
        rule(
            "a measure and band exactly when scored",
            pl.all_horizontal(
                pl.col("measure", "theta", "theta_lower", "theta_upper").is_not_null() == _scored
            ),
        ),
        PERSONAL_SE_IS_NO_SMALLER,
        rule(
            "a reason for each missing CSEM",
            pl.col("csem_absolute").is_not_null() | pl.col("csem_reason").is_not_null(),
        ),
        BAND_HOLDS_SCORE,
    ],
    name="scores",
)

ELEMENTS = pa.DataFrameSchema(
    {
        "facet": _label(),
        "element": _label(),
        "n": count(),
        "measure": number(),
        "se": number(0),
        **_fit(),
        "n_used": count(),
        "total_score": number(),
        "observed_average": number(),
        "fair_average": number(),
        "information": number(0),
        "extreme": pa.Column(pl.String, pa.Check.isin(["minimum", "maximum"]), nullable=True),
        "anchor": pa.Column(pl.String, pa.Check.isin(["element", "group"]), nullable=True),
        "displacement": number(),
    },
    name="elements",
)

SEPARATION = pa.DataFrameSchema(
    {
        "facet": _label(),
        "variance": pa.Column(pl.String, pa.Check.isin(["sample", "population"])),
        "with_extremes": _truth(),
        "n": count(),
        "mean": number(),
        **{name: number(0) for name in ("sd", "mse", "adjusted_variance")},
        "reliability": _share,
        **{name: number(0) for name in ("separation", "strata", "chi_square")},
        "df": count(),
        "p": _share,
    },
    name="separation",
)

THRESHOLDS = pa.DataFrameSchema(
    {
        "scale": _label(),
        "category": number(),
        "n": count(),
        "share": _share,
        "threshold": number(),
        "se": number(0),
        "average_measure": number(),
        "outfit": number(0),
        **{name: _truth() for name in ("modelled", "disordered", "anchored")},
    },
    name="thresholds",
)

PARTS = pa.DataFrameSchema(
    {
        **{name: _label() for name in ("person_id", "facet", "element")},
        "n": count(),
        "observed": number(),
        "expected": number(),
    },
    name="parts",
)

SUBSETS = pa.DataFrameSchema(
    {"subset": count(), "facet": _label(), "element": _label()}, name="subsets"
)

RATER_PAIRS = pa.DataFrameSchema(
    {
        "rater_1": _label(),
        "rater_2": _label(),
        "n": count(),
        "n_persons": count(),
        **dict.fromkeys(("pearson", "spearman", "kendall_tau_b"), correlation()),
        **dict.fromkeys(("exact_agreement", "adjacent_agreement"), _share),
        **dict.fromkeys(("kappa", "kappa_linear", "kappa_quadratic"), correlation()),
        **{name: number(0) for name in ("se_kappa", "se_kappa_linear", "se_kappa_quadratic")},
    },
    name="rater_pairs",
)

ICC = pa.DataFrameSchema(
    {
        "mcgraw_wong": _label(),
        "shrout_fleiss": _label(),
        **{name: number() for name in ("icc", "lower", "upper")},
        "f": pa.Column(pl.Float64, nullable=True),  # infinite where raters agree throughout
        **{name: number() for name in ("df1", "df2")},
        "p": _share,
    },
    name="icc",
)

AGREEMENT = pa.DataFrameSchema(
    {"statistic": _label(), "value": number(), "sem": number(0)}, name="agreement"
)

COMPONENTS = pa.DataFrameSchema(
    {
        "effect": _label(),
        "variance": number(),
        "se": number(0),
        "percent": number(0, 100.000001),
        "df": number(0),
        "mean_square": number(),
        "method": _label(),
        "includes": text(),
    },
    name="components",
)

D_STUDY = pa.DataFrameSchema(
    {
        "as_run": _truth(),
        **{
            name: number(0)
            for name in ("universe_variance", "relative_error_variance", "absolute_error_variance")
        },
        **dict.fromkeys(
            ("generalizability", "dependability", "generalizability_as_assigned"), _share
        ),
        "sem_relative": number(0),
        "sem_absolute": number(0),
    },
    name="d_study",
)

CHEAPEST_DESIGN = pa.DataFrameSchema(
    {
        "coefficient": _label(),
        "cut": text(),
        "target": _share,
        "value": number(-1, 1),
        "reached": _truth(),
        "cost": number(0),
    },
    name="cheapest_design",
)

CSEMS = pa.DataFrameSchema(
    {
        "person_id": _label(),
        "g_score": number(),
        "csem_absolute": number(0),
        "csem_relative": number(0),
        "csem_reason": text(),
    },
    name="csems",
)

CUTS = pa.DataFrameSchema(
    {
        "cut": _label(),
        "method": pa.Column(pl.String, pa.Check.isin(METHODS)),
        "at": number(),
        "with_band": count(),
        "containing": count(),
    },
    checks=[rule("no more than have a band", pl.col("containing") <= pl.col("with_band"))],
    name="cuts",
)

NEAR_CUTS = pa.DataFrameSchema(
    {"cut": _label(), "person_id": _label(), **{name: _truth() for name in METHODS}},
    name="near_cuts",
)
