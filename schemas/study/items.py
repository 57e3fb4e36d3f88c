"""The study file of an item test."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from .section import Settings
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
from .source import Codes, Names, ResponseSource, TableSource, as_codes, as_list

ItemModel = Literal["rasch", "1pl", "2pl", "3pl", "pcm", "gpcm", "grm"]
ThetaMethod = Literal["wle", "ml", "eap", "map"]
Treatment = Literal["wrong", "ignore"]


class ResponseSettings(ResponseSource):
    """[responses]: the response file, and what its blanks and special codes mean."""

    blank: Literal["omitted", "not_administered", "not_reached"] | None = None
    omitted: Codes = ()
    not_reached: Codes = ()
    not_administered: Codes = ()
    multiple: Codes = ()
    trailing_omits: Literal["omitted", "not_reached", "not_reached_by_subtest"] = "omitted"

    @property
    def carried(self) -> list[str]:
        """The columns that are carried from the responses to the scores, after `person_id`."""
        return [*self.keep, "form"] if self.form else [*self.keep]


class ItemSettings(TableSource):
    """[items]: the items file, with each item's key, form and subtest."""

    options: Literal["any"] | Codes | None = None  # what examinees can mark on keyed items


class KeyCheck(Settings):
    """[key_check]: exceptions to the check for miskeyed items."""

    accept: Names = ()  # items whose key is right, however it looks


class Policy(Settings):
    """Whether one kind of missing response is wrong or ignored, in calibration and in scoring."""

    calibration: Treatment = "wrong"
    scoring: Treatment = "wrong"


class NotReachedPolicy(Policy):
    """As `Policy`, but items that were not reached are left out of the calibration by default."""

    calibration: Treatment = "ignore"


class Missing(Settings):
    """[missing]: what each kind of missing response counts as. Not administered is never wrong."""

    omitted: Policy = Policy()
    not_reached: NotReachedPolicy = NotReachedPolicy()
    multiple: Policy = Policy()
    min_attempted: PositiveInt = 1


class MeanAndSd(Settings):
    """The parameters of a normal prior."""

    mean: float
    sd: PositiveFloat


class AlphaAndBeta(Settings):
    """The parameters of a beta prior."""

    alpha: float = Field(ge=1)
    beta: float = Field(ge=1)


class PriorSettings(Settings):
    """[model.priors]: each is the default of `psychometrics.Priors`, and `false` turns it off."""

    slope: MeanAndSd | Literal[False] | None = None
    offset: MeanAndSd | Literal[False] | None = None
    guessing: AlphaAndBeta | MeanAndSd | Literal[False] | None = None
    all_items: bool = False


class Fitting(Settings):
    """The part of [model] that a calibration depends on."""

    D: float = Field(default=1.0, ge=0.5, le=2)
    priors: PriorSettings = PriorSettings()
    populations: Literal["auto", "one", "by_form"] = "auto"
    tolerance: float = Field(default=1e-5, ge=1e-7, le=1e-3)
    max_iterations: PositiveInt = 500


class BankSource(TableSource):
    """[model.bank]: a file of known item parameters."""

    D: PositiveFloat | None = None  # for a bank that does not state its own


class ModelSettings(Fitting):
    """[model]: the item response model, and how it is linked to a bank."""

    type: ItemModel | None = None  # by default the bank's, or else 2pl
    bank: BankSource | None = None
    recalibrate: Names = ()  # items whose parameters in the bank are not to be used
    new_items: bool = False  # counted items that the bank lacks are meant to be calibrated
    link: Literal["fixed", "mean_mean", "mean_sigma", "haebara", "stocking_lord"] = "fixed"
    drift: PositiveFloat | Literal[False] = 0.3  # the displacement at which an anchor has drifted

    @property
    def fitting(self) -> Fitting:
        """Only the settings that a calibration depends on."""
        return Fitting(**{name: getattr(self, name) for name in Fitting.model_fields})


class Scoring(Settings):
    """[scoring]: how theta and its band are estimated."""

    theta: ThetaMethod = "wle"
    band: Band = "personal"
    level: Share = 0.95
    false_alarm_rate: FalseAlarmRate = 0.01
    method: Literal["pattern", "number_correct"] = "pattern"
    table: TableSource | None = None  # raw to scale scores, in place of the one produced

    @property
    def by_raw_score(self) -> bool:
        """Whether theta depends on the raw score alone, and not on the pattern of responses."""
        return self.method == "number_correct" or self.table is not None

    @model_validator(mode="after")
    def _table_is_used(self) -> Self:
        if self.table and self.method == "pattern" and "method" in self.model_fields_set:
            raise ValueError('a `table` scores by raw score, so `method` cannot be "pattern"')
        return self


class DifSettings(Settings):
    """[dif]: one analysis of differential item functioning, against a `reference` group."""

    by: str  # a kept column
    reference: Annotated[str, BeforeValidator(lambda value: as_codes(value)[0])]
    purify: bool = True
    min_group: PositiveInt = 100


class CompositeSettings(Settings):
    """[composite]: how the batteries are weighted in the overall score."""

    weights: dict[str, NonNegativeFloat] = {}  # by battery; 1 unless given


class ItemReportSettings(ReportSettings):
    """[report] of an item test."""

    compare_models: bool = False


class ItemStudy(BaseStudy):
    """The whole study file of an item test."""

    kind: ClassVar[str] = "items"

    name: str = Field(min_length=1)
    responses: ResponseSettings
    items: ItemSettings | None = None
    missing: Missing = Missing()
    key_check: KeyCheck = KeyCheck()
    model: ModelSettings = ModelSettings()
    scoring: Scoring = Scoring()
    scale: ScaleSettings | None = None
    norms: Norms = Norms()
    composite: CompositeSettings = CompositeSettings()
    dif: Annotated[tuple[DifSettings, ...], BeforeValidator(as_list)] = ()
    report: ItemReportSettings = ItemReportSettings()

    @model_validator(mode="after")
    def _tables_agree(self) -> Self:
        kept = self.responses.carried
        groups = [*self.report.columns, *self.norms.by, *(dif.by for dif in self.dif)]
        check_reporting("responses", kept, groups, self.scale, self.scoring.table, self.norms.table)
        return self
