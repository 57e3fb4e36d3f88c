"""What the reports of a rated assessment draw on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import polars as pl

from ....schemas.study import RatingStudy
from ....schemas.study.ratings import RatingScoring
from ....schemas.study.shared import ScaleSettings
from ...calibration.ratings import FacetsRecord
from ...formats import number, words
from ...release.result import RatingDetails
from ...release.review import MISFIT
from ...validation.panel import PERSON
from ..documents.charts import Mark, Points, compute_density, find_range
from ..documents.document import Column, Heading
from ..listing import Ruler
from ..sections import Grouping, Report, ReportSetup

MOST_POINTS = 400  # examinees drawn one by one
METHODS = {
    "ctt": "Classical",
    "mfrm": "Rasch, model SE",
    "personal": "Rasch, personal SE",
    "gtheory": "G theory",
}
FIT_COLUMNS = [
    Column(key, words(key), number, lambda value: not MISFIT[0] <= value <= MISFIT[1])
    for key in ("infit", "outfit")
]


@dataclass(frozen=True)
class RatingSetup(ReportSetup):
    """The settings that a rated assessment's reports read."""

    scoring: RatingScoring
    adjacent: float  # the largest gap between two ratings that counts as adjacent agreement
    unexpected: float  # the standardised residual beyond which a rating is listed
    csem: str  # the method of the G-theory CSEMs

    @classmethod
    def of(cls, study: RatingStudy) -> Self:
        """Take the reports' settings from `study`."""
        return cls(
            heading=Heading.of(study.name, study.report),
            scoring=study.scoring,
            scale=study.scale,
            grouping=Grouping.of(study.report),
            adjacent=study.agreement.adjacent,
            unexpected=study.mfrm.unexpected,
            csem=study.gstudy.csem,
        )


def build_ruler(record: FacetsRecord, scale: ScaleSettings | None, level: float) -> Ruler:
    """The ruler of `scale`, or without one of the measures, to six logits around their origin."""
    if scale is None:
        reach = 6 * record.units
        return Ruler(
            lowest=record.origin - reach,
            highest=record.origin + reach,
            decimals=1 + (record.units < 5),
            coverage=level,
        )
    # A ruler spans thetas of -4 to 4, and here theta is the measure, in the user's units.
    per_logit = scale.slope * record.units
    centre = scale.slope * record.origin + scale.intercept
    return Ruler.of(scale.model_copy(update={"slope": per_logit, "intercept": centre}), level)


def name_unit(record: FacetsRecord) -> str:
    """The measures' unit in words, such as "logits" or "10 per logit"."""
    return "logits" if record.units == 1 else f"{record.units:g} per logit"


def draw_bar(share: float, width: int) -> str:
    """A bar of text for a table's cell, `share` of `width` characters long."""
    return "\N{BLACK SQUARE}" * max(round(width * share), 1 if share else 0)


@dataclass(frozen=True)
class RatingReport(Report):
    """A rated assessment's result and settings, with what many sections read."""

    setup: RatingSetup

    @property
    def details(self) -> RatingDetails:
        """The panel, the fit and the other things that only ratings have."""
        assert self.result.ratings is not None
        return self.result.ratings

    @property
    def record(self) -> FacetsRecord:
        """The many-facet fit's convergence, units and model."""
        return self.details.calibration.record

    @cached_property
    def scored(self) -> pl.DataFrame:
        """The rows of `scores` that have a score."""
        scores = self.table("scores")
        return pl.DataFrame() if scores is None else scores.filter(pl.col("status") == "scored")

    def elements(self, facet: str) -> pl.DataFrame:
        """One facet's rows of the `elements` table."""
        stored = self.tables["elements"]
        return stored.filter(pl.col("facet") == facet).collect()

    @cached_property
    def ruler(self) -> Ruler:
        """The reporting scale and its cuts."""
        return build_ruler(self.record, self.setup.scale, self.setup.scoring.level)

    @property
    def measure_label(self) -> str:
        """The axis label of a measure, with its unit."""
        return f"Measure ({name_unit(self.record)})"

    @property
    def g_score_label(self) -> str:
        """The axis label of a G-study score."""
        summed = " and ".join(self.details.summed)
        return f"Mean sum over {summed} (points)" if summed else "Mean rating (points)"


def name_facet(facet: str) -> str:
    """A facet's name as a heading."""
    return "Examinee" if facet == PERSON else words(facet)


def plot_examinees(table: pl.DataFrame, x: str, y: str) -> Mark:
    """A scatter plot of the columns `x` and `y`, binned if the examinees are many."""
    both = table.select(x, y).drop_nulls()
    if both.height <= MOST_POINTS:
        both = both.sort(x, y)  # the order of the points must not lead back to the input's
        return Points(both[x].to_numpy(), both[y].to_numpy())
    return compute_density(
        both.lazy(), x, y, find_range(both.lazy(), x), find_range(both.lazy(), y)
    )
