"""The study-file tables that item tests and rated assessments share."""

from itertools import pairwise
from typing import Annotated, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from .section import Section, StudyPath
from .source import Names

Share = Annotated[float, Field(gt=0, lt=1)]


class ScaleSettings(Section):
    """Scale score = slope * theta + intercept. `levels` gives the lowest score of each level."""

    slope: PositiveFloat
    intercept: float
    lowest: float | None = None
    highest: float | None = None
    decimals: int = Field(default=0, ge=0, le=4)
    levels: dict[str, float] = {}

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        lowest = float("-inf") if self.lowest is None else self.lowest
        highest = float("inf") if self.highest is None else self.highest
        if lowest >= highest:
            raise ValueError("`lowest` must be below `highest`")
        if any(end is not None and round(end, self.decimals) != end for end in self.ends):
            raise ValueError("`lowest` and `highest` cannot have more places than `decimals`")
        cuts = sorted(self.levels.values())
        if any(low == high for low, high in pairwise(cuts)) or any(cut > highest for cut in cuts):
            raise ValueError("each level needs a cut of its own, no higher than `highest`")
        return self

    @property
    def ends(self) -> tuple[float | None, float | None]:
        return self.lowest, self.highest


class ReportSettings(Section):
    group_by: Names = ()
    min_group_size: PositiveInt = 10
    title: str | None = Field(default=None, min_length=1, max_length=150)
    logo: StudyPath | None = None
