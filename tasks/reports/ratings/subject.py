"""What the reports of a rated assessment draw on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import polars as pl

from ....schemas.study import RatingStudy
from ....schemas.study.ratings import RatingScoring
from ....schemas.study.shared import ScaleSettings
from ....schemas.tables.shared import SavedMixture
from ...cache import Stored
from ...calibration.ratings import FacetsRecord
from ...formats import number, words
from ...release.result import RatingResults
from ...release.review import MISFIT
from ...validation.panel import PERSON
from ..documents.charts import Mark, Points, density, extent
from ..documents.document import Column
from ..listing import Ruler
from ..sections import Grouping, Report, ReportSetup

MOST_POINTS = 400  # examinees drawn one by one
METHODS = {
    "ctt": "Classical",
    "mfrm": "Rasch, model SE",
    "personal": "Rasch, personal SE",
    "gtheory": "G theory",
}
FIT = [
    Column(key, words(key), number, lambda value: not MISFIT[0] <= value <= MISFIT[1])
    for key in ("infit", "outfit")
]


@dataclass(frozen=True)
class RatingSetup(ReportSetup):
    scoring: RatingScoring
    adjacent: float
    unexpected: float
    csem: str

    @classmethod
    def of(cls, study: RatingStudy) -> Self:
        rest = study.agreement.adjacent, study.mfrm.unexpected, study.gstudy.csem
        return cls(study.scoring, study.scale, Grouping.of(study.report), *rest)


def ruler_of(record: FacetsRecord, scale: ScaleSettings | None, level: float) -> Ruler:
    if scale is None:
        reach = 6 * record.units
        return Ruler(record.origin - reach, record.origin + reach, 1 + (record.units < 5), level)
    # A ruler spans thetas of -4 to 4, and here theta is the measure, in the user's units.
    per_logit = scale.slope * record.units
    centre = scale.slope * record.origin + scale.intercept
    return Ruler.of(scale.model_copy(update={"slope": per_logit, "intercept": centre}), level)


def unit_of(record: FacetsRecord) -> str:
    return "logits" if record.units == 1 else f"{record.units:g} per logit"


def bar(share: float, width: int) -> str:
    """A bar of text for a table's cell."""
    return "\N{BLACK SQUARE}" * max(round(width * share), 1 if share else 0)


@dataclass(frozen=True)
class RatingReport(Report):
    setup: RatingSetup
    results: RatingResults

    @property
    def tables(self) -> dict[str, Stored]:
        return self.results.tables

    @property
    def mixtures(self) -> list[SavedMixture]:
        return [self.results.mixture] if self.results.mixture else []

    @property
    def record(self) -> FacetsRecord:
        return self.results.calibration.record

    @cached_property
    def scored(self) -> pl.DataFrame:
        scores = self.table("scores")
        return pl.DataFrame() if scores is None else scores.filter(pl.col("status") == "scored")

    @property
    def can_summarise(self) -> bool:
        """Whether there are enough scores that a summary gives nobody's away."""
        return self.scored.height >= self.minimum

    def elements(self, facet: str) -> pl.DataFrame:
        stored = self.results.tables["elements"]
        return stored.scan().filter(pl.col("facet") == facet).collect()

    @cached_property
    def ruler(self) -> Ruler:
        return ruler_of(self.record, self.setup.scale, self.setup.scoring.level)

    @property
    def measure(self) -> str:
        return f"Measure ({unit_of(self.record)})"

    @property
    def g_score(self) -> str:
        summed = " and ".join(self.results.summed)
        return f"Mean sum over {summed} (points)" if summed else "Mean rating (points)"


def label(facet: str) -> str:
    return "Examinee" if facet == PERSON else words(facet)


def scatter(table: pl.DataFrame, x: str, y: str) -> Mark:
    """Examinees one by one, or in bins where they are many."""
    both = table.select(x, y).drop_nulls()
    if both.height <= MOST_POINTS:
        both = both.sort(x, y)  # the order of the points must not lead back to the input's
        return Points(both[x].to_numpy(), both[y].to_numpy())
    return density(both.lazy(), x, y, extent(both.lazy(), x), extent(both.lazy(), y))
