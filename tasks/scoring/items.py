"""The `score` task of an item test."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from ...psychometrics import Population
from ...schemas.errors import listed, refusal
from ...schemas.study.items import Missing, ModelSettings, Scoring
from ...schemas.study.load import parse_keywords
from ...schemas.study.shared import ScaleSettings
from ...schemas.study.source import TableSource
from ...schemas.tables.items import THETAS
from ...schemas.tables.rules import check_table
from ..cache.store import Frame
from ..cache.task import cached_task
from ..calibration.items import plan_calibration
from ..tables import as_source, build_frame, lazy_like, list_types, read_columns
from ..validation.bank import read_parameters, select_parameters
from ..validation.forms import Booklet, Sitting, list_operational_ids, read_marks
from ..validation.frames import open_responses
from .scale import parse_scale
from .theta import Scorer, estimate_thetas, read_supplied_thetas


def narrow_bank(arguments: dict[str, Any]) -> dict[str, Any]:
    """Cut `bank` down to a booklet's items, so that edits to others leave it cached."""
    if not isinstance(booklet := arguments["items"], Booklet):
        return {}
    ids = [item.id for item in booklet.operational]
    return {"bank": select_parameters(arguments["bank"].lazy().collect(), ids)}


@cached_task("score", narrow_bank)
def score_thetas(
    responses: Frame,
    bank: Frame,
    *,
    items: Frame | Booklet | None = None,
    theta: str = "wle",
    method: str | None = None,
    table: Frame | None = None,
    scale: ScaleSettings | dict[str, Any] | None = None,
    missing: dict[str, Any] | None = None,
    prior: Population | None = None,
) -> Frame:
    """Estimate each examinee's theta and its standard error, with the bank's items fixed.

    `responses` come from `validate_responses`. `theta`, `method` and `table` are those of
    [scoring]; a supplied table needs its `scale`. `prior` replaces the bank's, for EAP and MAP.
    Returns the columns of the schema THETAS, and `battery` if there are several.

    A study's run maps it over chunks, each with its form's `Booklet` as `items`.
    """
    supplied = None if table is None else as_source(TableSource, table, "table")
    settings = {"theta": theta, "table": supplied} | ({"method": method} if method else {})
    scoring = parse_keywords(Scoring, settings)
    test = ScoredTest.of(responses, bank, items, scoring, parse_scale(scale), missing, prior)
    return lazy_like(responses, test.gather(_score_chunk))


def _score_chunk(chunk: pl.LazyFrame, scorer: Scorer) -> pl.DataFrame:
    marks, booklet = read_marks(chunk), scorer.booklet
    theta, se, side = estimate_thetas(marks, scorer)
    attempts = booklet.attempts(marks)
    columns = {
        "person_id": read_columns(chunk, ["person_id"]).to_series(),
        "n_attempted": attempts,
        "attempted": attempts >= booklet.missing.min_attempted,
        "theta": theta,
        "se_theta": se,
        "side": side.astype(float),
    }
    table = build_frame(columns).with_columns(
        estimator=pl.lit(scorer.theta, list_types(THETAS)["estimator"]),
        scored_under=pl.lit(scorer.checksum, pl.UInt32),
    )
    return check_table(table, THETAS)


@cached_task("scoring rules")
def plan_scoring(
    booklets: list[Booklet],
    bank: pl.DataFrame,
    prior: Population,
    scoring: Scoring,
    scale: ScaleSettings | None,
) -> list[Scorer]:
    """A `Scorer` for each booklet of one battery. Raises InputError for a bad table."""
    parameters = read_parameters(bank)
    scorers = [Scorer.of(booklet, parameters, prior, scoring) for booklet in booklets]
    if scoring.table is None:
        return scorers
    if scale is None:
        raise refusal("table", "it is in scale scores, so it needs a `scale`", "Give one.")
    thetas = read_supplied_thetas(scoring.table, [scorer.booklet for scorer in scorers], scale)
    return [
        scorer.supplying(by_raw_score) for scorer, by_raw_score in zip(scorers, thetas, strict=True)
    ]


@dataclass(frozen=True)
class ScoredTest:
    """Checked responses beside the rules that score them."""

    batteries: list[list[tuple[Sitting, Scorer]]]
    people: pl.DataFrame | None = None  # None for a single chunk, which is in order already

    @classmethod
    def of(
        cls,
        responses: Frame,
        bank: Frame,
        items: Frame | Booklet | None,
        scoring: Scoring,
        scale: ScaleSettings | None,
        missing: dict[str, Any] | None,
        prior: Population | None,
    ) -> Self:
        """From the arguments of `score_thetas`. Raises InputError if the bank lacks an item."""
        if isinstance(items, Booklet):
            parameters = read_parameters(bank.lazy().collect())
            scorer = Scorer.of(items, parameters, prior or Population(), scoring)
            return cls([[(Sitting(items, (responses.lazy(),)), scorer)]])
        blueprint, cohort = open_responses(responses, items, bank)
        batteries = []
        for sittings in cohort.by_battery(blueprint, parse_keywords(Missing, missing or {})):
            fixed = plan_calibration(sittings, blueprint, ModelSettings(drift=False)).from_bank
            if fixed is None:
                new = [i for i in list_operational_ids(sittings) if i not in blueprint.fixed]
                remedy = "Calibrate them, or give them the role `field_test` or `dropped`."
                raise refusal("bank", f"it lacks items that count: {listed(new)}", remedy)
            booklets = [sitting.booklet for sitting in sittings]
            scorers = plan_scoring(booklets, fixed.bank, prior or fixed.prior, scoring, scale)
            batteries.append(list(zip(sittings, scorers, strict=True)))
        return cls(batteries, cohort.people.collect())

    def gather(self, work: Callable[[pl.LazyFrame, Scorer], pl.DataFrame]) -> pl.DataFrame:
        """The rows that `work` gives for each chunk, battery by battery in the input's order."""
        tables = []
        for forms in self.batteries:
            parts = [work(chunk, scorer) for sitting, scorer in forms for chunk in sitting.chunks]
            table = pl.concat(parts, how="diagonal")
            if self.people is not None and len(forms) > 1:
                table = self.people[["person_id"]].join(table, "person_id", maintain_order="left")
            if len(self.batteries) > 1:
                table.insert_column(1, pl.lit(forms[0][1].booklet.battery).alias("battery"))
            tables.append(table)
        return pl.concat(tables, how="diagonal")
