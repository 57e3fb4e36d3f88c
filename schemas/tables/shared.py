"""The tables, columns and files that item tests and rated assessments have in common."""

from typing import Literal, get_args

import pandera.polars as pa
import polars as pl
from pydantic import BaseModel, ConfigDict, NonNegativeInt, StrictFloat

from .rules import FINITE, correlation, count, number, optional, text

FLAGS = ("variable_subtests", "misfit")  # the codes in the `flags` column of `scores`
BATTERY = optional(pl.String, "Name the battery.")
SCALE_SCORE = pa.Column(pl.Float64, FINITE, description="Give a scale score.")

NORMS = pa.DataFrameSchema(
    {
        "battery": BATTERY,
        "scale_score": SCALE_SCORE,
        "percentile_rank": pa.Column(
            pl.Float64, pa.Check.in_range(0, 100), description="Give a rank from 0 to 100."
        ),
        "stanine": optional(pl.Int64, "Give 1 to 9, or leave it blank.", pa.Check.in_range(1, 9)),
    },
    name="norms",
)

Verdict = Literal["held", "accepted", "noted", "not_run", "passed"]

PATTERN = pa.DataFrameSchema(
    {"pattern": text(), "pattern_part": text(), "pattern_probability": number(0, 1)},
    name="patterns",
)

SCALE_SCORES = ("scale_score", "scale_lower", "scale_upper")
SCALED = (*SCALE_SCORES, "level")
SCALE_COLUMNS = (*SCALED, "csem", "csem_personal")
HARMLESS_COLUMNS = (*(f"computed_{name}" for name in SCALED), "held_harmless")

NORM_COLUMNS = ("percentile_rank", "stanine", "local_percentile_rank", "local_stanine")

CLASSIFICATION = pa.DataFrameSchema(
    {
        "battery": text(),
        "error": pa.Column(pl.String, pa.Check.isin(["model", "personal"])),
        "level": text(),  # whose cut it is; null for all levels together
        "n": count(),
        **{
            name: number(-1e-9, 1 + 1e-9)
            for name in ("accuracy", "false_positive", "false_negative", "consistency")
        },
        "kappa": correlation(),
    },
    name="classification",
)

CHECKS = pa.DataFrameSchema(
    {
        "id": pa.Column(pl.String, unique=True),
        "check": pa.Column(pl.String),
        "subject": text(),
        "verdict": pa.Column(pl.String, pa.Check.isin(get_args(Verdict))),
        "examinees": count(),
        "finding": pa.Column(pl.String),
        "likely_cause": text(),
        "remedy": text(),
    },
    name="checks",
)


class SavedMixture(BaseModel):
    """The parameters of one battery's calibrated band, kept for later cohorts."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    battery: str | None
    parts: tuple[str, ...]  # the subtests, or the facets that tell tasks apart
    examinees: NonNegativeInt  # that it was estimated from
    defaults: tuple[str, ...]  # the values that were not estimated
    values: dict[str, StrictFloat]


class MixtureFile(BaseModel):
    """The contents of a `.mixture.json` file."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[1]
    kind: Literal["items", "ratings"]
    mixtures: tuple[SavedMixture, ...]
