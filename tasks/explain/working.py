"""The steps to one score, each worked out afresh and set against the run's own table."""

import math
from dataclasses import dataclass, field
from typing import Any

from ..documents.document import Block, Terms
from ..documents.formats import number

TOLERANCE = 1e-6


@dataclass
class Working:
    """`row` is the examinee's row of `scores`, or of `battery_scores`."""

    row: dict[str, Any]
    steps: dict[str, str] = field(default_factory=dict)
    agreed: int = 0
    disagreements: list[str] = field(default_factory=list)

    def step(self, title: str, text: str) -> None:
        self.steps[f"{len(self.steps) + 1}. {title}"] = text

    def check(self, column: str, ours: Any, row: dict[str, Any] | None = None) -> None:
        """NaN stands for an empty cell."""
        theirs = (row or self.row)[column]
        ours = None if isinstance(ours, float) and math.isnan(ours) else ours
        if ours is None or theirs is None or isinstance(ours, str):
            agrees = ours == theirs
        else:
            agrees = math.isclose(ours, theirs, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
        if agrees:
            self.agreed += 1
        else:
            self.disagreements.append(f"{column} comes to {ours}, but the run has {theirs}.")

    @property
    def blocks(self) -> list[Block]:
        return [Terms({title: text}) for title, text in self.steps.items()]


def figure(value: float | None) -> str:
    """Three decimals: enough to follow the arithmetic by hand."""
    return number(value, 3)


def plain(value: float) -> str:
    """A setting or a reported score, as it would be typed."""
    return f"{value:.10g}"
