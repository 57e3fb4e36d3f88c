"""The study file of a rated assessment."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from .. import limits
from .section import Settings, StudyPath
from .shared import (
    Band,
    BaseStudy,
    FalseAlarmRate,
    Norms,
    ReportSettings,
    ScaleSettings,
    Share,
    check_reporting,
)
from .source import Codes, Names, Patterns, TableSource, as_list, check_plain_names, facets_in
from .wording import Wording

RESERVED = ("person", "person_id", "score", "expected", "residual", "z", "threshold")
"""Column names of the outputs, which no facet may take."""

_KEYS_WITH_FACETS_SPEC = {"facets_spec", "person", "facets", "rater", "encoding", "allow_repeats"}


def _ascending(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("give the lowest score and then the highest, as in [1, 5]")
    return ends


ScoreRange = Annotated[tuple[float, float], AfterValidator(_ascending)]
Sizes = Annotated[
    tuple[Annotated[float, Field(ge=1)], ...], BeforeValidator(as_list), Field(min_length=1)
]


class RatingSource(TableSource):
    """[ratings]: a table, long or with a column for each criterion, or a FACETS specification."""

    may_be_our_output: ClassVar[bool] = False

    file: tuple[StudyPath, ...] = ()
    facets_spec: StudyPath | None = None
    person: Annotated[str, BeforeValidator(str)] | None = None  # examinees' facet in facets_spec
    id: str = "person_id"
    facets: Names = ()
    rater: str | None = None  # by default the facet called "rater", if there is one
    score: Names = Field(default=("score",), min_length=1)
    score_facet: str = "criterion"  # what several `score` columns are the levels of
    columns: Patterns = ()  # in place of `score`: "k*", or with facets "{rater}_{criterion}"
    keep: Names = ()
    ignore: Names = ()  # with `columns`, these may be patterns too
    score_range: ScoreRange | dict[str, ScoreRange] | None = None  # or by partial-credit element
    step: PositiveFloat = 1.0  # between neighbouring categories: 0.5 for half points
    missing: Codes = ()
    allow_repeats: bool = False
    exact_labels: bool = False  # labels that differ only in letter case are different

    @property
    def is_wide(self) -> bool:
        """Whether a row may hold several scores."""
        return len(self.score) > 1 or bool(self.columns)

    @property
    def heading_facets(self) -> tuple[str, ...]:
        """The facets whose labels are in the headings of the score columns."""
        return facets_in(self.columns) or (self.score_facet,) * self.is_wide

    @property
    def facet_columns(self) -> tuple[str, ...]:
        """The facets that have a column of their own."""
        return tuple(f for f in self.facets if f not in self.heading_facets)

    @property
    def all_facets(self) -> tuple[str, ...]:
        """Every facet but the examinees, whether it is in a column or in the headings."""
        return tuple(dict.fromkeys([*self.facets, *self.heading_facets]))

    @model_validator(mode="after")
    def _one_kind_of_input(self) -> Self:
        if self.facets_spec:
            if extra := sorted(self.model_fields_set - _KEYS_WITH_FACETS_SPEC):
                raise ValueError(f"`facets_spec` describes its own data, so remove {extra}")
        elif not self.file:
            raise ValueError("name the ratings with `file`, or a FACETS file with `facets_spec`")
        elif self.person:
            raise ValueError("`person` goes with `facets_spec`. Name a file's id column with `id`")
        elif self.columns and "score" in self.model_fields_set:
            raise ValueError("give either `score` or `columns`")
        elif not self.all_facets:
            raise ValueError('list the facets, as in `facets = ["task", "rater", "criterion"]`')
        return self

    @model_validator(mode="after")
    def _one_job_for_each_column(self) -> Self:
        if len(self.all_facets) >= limits.FACETS:
            raise ValueError(f"the limit is {limits.FACETS} facets, examinees included")
        if self.id in (*self.facets, *facets_in(self.columns)):
            raise ValueError(f"{self.id!r} is the examinees' id: leave it out of `facets`")
        kept = [name for name in self.keep if name != self.id and name not in self.facets]
        scores = () if self.columns else self.score
        names = [self.id, *self.facet_columns, *scores, *kept, *self.ignore]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"column {twice[0]!r} is named twice")
        check_plain_names([self.id, *self.all_facets, *self.score, *kept])
        return self

    @model_validator(mode="after")
    def _ends_are_categories(self) -> Self:
        declared = self.score_range or {}
        for ends in declared.values() if isinstance(declared, dict) else [declared]:
            if any(abs(end / self.step - round(end / self.step)) > 1e-6 for end in ends):
                raise ValueError("the ends of `score_range` must be multiples of `step`")
            if (ends[1] - ends[0]) / self.step >= limits.CATEGORIES:
                raise ValueError(f"the limit is {limits.CATEGORIES} categories")
        return self


class FacetsModel(Settings):
    """[mfrm]: the many-facet Rasch model.

    What is not given comes from the anchors file, or else is the default of `fit_facets`.
    """

    partial_credit: str | None = None
    positive: Names | None = None
    noncentered: Names | None = None
    origin: float | None = None
    units: PositiveFloat | None = None
    extreme_adjustment: Share | None = None
    fair: Literal["mean", "zero"] | None = None
    anchors: TableSource | None = None
    anchored: Names | None = None  # the facets, and "threshold", to take from that file
    recalibrate: Codes = ()  # anchored elements to estimate from these ratings instead
    tolerance: float = Field(default=1e-6, ge=1e-9, le=1e-3)
    max_iterations: PositiveInt = 100
    bias: tuple[Annotated[tuple[str, ...], Field(min_length=2)], ...] | None = None
    unexpected: float = Field(default=3.0, ge=1)  # standardised residuals this large are listed
    export: bool = False

    @property
    def stated(self) -> dict[str, object]:
        """Those of the given settings that a FACETS specification would also make."""
        names = ("partial_credit", "positive", "noncentered", "origin", "units", "fair")
        given = {name: getattr(self, name) for name in (*names, "extreme_adjustment")}
        return {name: value for name, value in given.items() if value is not None}

    @model_validator(mode="after")
    def _anchored_has_a_file(self) -> Self:
        if self.anchored is not None and self.anchors is None:
            raise ValueError("`anchored` chooses from an anchors file: name one with `anchors`")
        return self


class GStudySettings(Settings):
    """[gstudy]: the generalizability study, and the decision studies that are projected from it."""

    design: str | None = None
    sum_over: Names = ()
    fixed: Names = ()
    method: Literal["auto", "anova", "reml"] = "auto"
    csem: Literal["reml", "anova"] = "reml"
    d_study: dict[str, Sizes] = {}
    d_design: str | None = None  # the arrangement to project to
    target: Share = 0.8  # for the cheapest design
    coefficient: Literal["dependability", "generalizability"] = "dependability"
    costs: dict[str, NonNegativeFloat] = {}
    limits: dict[str, Annotated[int, Field(ge=1, le=1000)]] = {}

    @property
    def asks_for_designs(self) -> bool:
        """Whether any decision study is asked for."""
        return bool(self.d_study or self.d_design or self.costs or self.limits)


class AgreementSettings(Settings):
    """[agreement]: how agreement between raters is measured."""

    reliability: str = "spearman"  # the coefficient that the general SEM is computed from
    adjacent: NonNegativeFloat = 1.0
    average_over: Names | None = None


class RatingScoring(Settings):
    """[scoring] of a rated assessment: the band, and what counts as a part or a task."""

    band: Band = "personal"
    level: Share = 0.95
    parts: Names | None = None  # facets whose levels are an examinee's parts; by default each
    tasks: Names | None = None  # facets whose levels are separate performances
    false_alarm_rate: FalseAlarmRate = 0.01
    cuts: dict[str, float] = {}  # as mean ratings


class RatingWording(Wording):
    """The wording of a student's page, with tasks and raters in place of questions."""

    meaning: str = (
        "No assessment is exact: with other tasks or other raters, the score would be a little "
        "different. The range shows where {name}'s true standing most likely lies ({range}). "
        "Ranges made this way are meant to include it {percent} times in 100."
    )
    wider: str = "The range is wider than usual because the ratings differed from one another."
    parts_heading: str = "Parts of the assessment"
    parts_key: str = (
        "The bar is the average rating. The upright line is what is expected at this overall score."
    )
    observed: str = "Average"


class RatingReportSettings(ReportSettings):
    """[report] of a rated assessment."""

    wording: RatingWording = RatingWording()  # pyright: ignore[reportIncompatibleVariableOverride]
    raters: bool | None = None  # a feedback page for each; by default unless there are very many


class RatingStudy(BaseStudy):
    """The whole study file of a rated assessment."""

    kind: ClassVar[str] = "ratings"

    name: str = Field(min_length=1)
    ratings: RatingSource
    mfrm: FacetsModel = FacetsModel()
    gstudy: GStudySettings = GStudySettings()
    agreement: AgreementSettings = AgreementSettings()
    scoring: RatingScoring = RatingScoring()
    scale: ScaleSettings | None = None
    norms: Norms = Norms()
    report: RatingReportSettings = RatingReportSettings()

    @model_validator(mode="after")
    def _tables_agree(self) -> Self:
        groups = [*self.report.columns, *self.norms.by]
        check_reporting("ratings", self.ratings.keep, groups, self.scale, self.norms.table)
        if self.ratings.facets_spec and self.mfrm.stated:
            raise ValueError(f"`facets_spec` sets the model, so remove {[*self.mfrm.stated]}")
        if self.scale and (both := sorted(self.scale.levels.keys() & self.scoring.cuts.keys())):
            raise ValueError(f"{both} is both a level of [scale] and one of the `cuts`")
        return self
