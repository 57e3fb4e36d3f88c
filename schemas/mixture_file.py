"""The file that keeps a calibrated band's estimates beside a bank or anchors, and its columns."""

from typing import Literal

import pandera.polars as pa
from pydantic import BaseModel, ConfigDict, NonNegativeInt, StrictFloat

from .tables.rules import number, text

PATTERN = pa.DataFrameSchema(
    {"pattern": text(), "pattern_part": text(), "pattern_probability": number(0, 1)},
    name="patterns",
)


class SavedMixture(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    battery: str | None
    parts: tuple[str, ...]  # the subtests, or the facets that tell tasks apart
    examinees: NonNegativeInt  # that it was estimated from
    defaults: tuple[str, ...]  # the values that were not estimated
    values: dict[str, StrictFloat]


class MixtureFile(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[1]
    kind: Literal["items", "ratings"]
    mixtures: tuple[SavedMixture, ...]
