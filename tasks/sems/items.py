"""The `sem` task of an item test: personal SEMs, the band, person fit and the flags."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ...psychometrics import Population, classical_sems, flag_cuts, person_fit
from ...psychometrics.arrays import Floats
from ...psychometrics.irt.person_fit import FlagCuts
from ...psychometrics.irt.responses import MISSING, Responses
from ...psychometrics.irt.scoring import compute_sems_at, subtest_numbers
from ...psychometrics.mixture.band import Reported
from ...schemas.errors import listed, refusal
from ...schemas.study.items import Scoring
from ...schemas.study.load import parse_keywords
from ...schemas.study.shared import ScaleSettings
from ...schemas.tables.items import PERSON_FIT, SCORES, THETAS
from ...schemas.tables.shared import SavedMixture
from ..cache.records import OpaqueTuple
from ..cache.store import Frame, store
from ..cache.task import cached_task
from ..scoring.items import ScoredTest, narrow_bank
from ..scoring.scale import parse_scale
from ..scoring.theta import Scorer
from ..tables import build_frame, lazy_like, read_columns
from ..validation.forms import NOT_ADMINISTERED, Booklet, Marks, read_marks
from .calibrated_band import compute_item_band, find_item_mixture
from .scores import add_status, tabulate_scores


@dataclass(frozen=True)
class ChunkSems:
    """All that `compute_sems` finds for one chunk, before it is put on the reporting scale."""

    columns: pl.LazyFrame
    item_sums: Sequence[list[float]]  # behind each item's infit and outfit


@cached_task("sem", narrow_bank)
def compute_sems(
    responses: Frame,
    bank: Frame,
    thetas: Frame,
    *,
    items: Frame | Booklet | None = None,
    band: str = "personal",
    level: float = 0.95,
    false_alarm_rate: float = 0.01,
    scale: ScaleSettings | dict[str, Any] | None = None,
    missing: dict[str, Any] | None = None,
    prior: Population | None = None,
    cuts: FlagCuts | None = None,
    mixture: SavedMixture | None = None,
) -> Any:
    """Each examinee's SEMs (Lohman & Al-Mahrazi's Eqs. 2, 4 and 6), band, person fit and flags.

    `thetas` come from `score_thetas`. `band`, `level` and `false_alarm_rate` are those of
    [scoring]. Returns the scores table, with a row for each battery if there are several.

    A study's run maps it over chunks, each with its form's `Booklet` as `items`, that form's
    flag `cuts` and the cohort's `mixture`. It then returns `ChunkSems`.
    """
    estimates, reporting = thetas.lazy().collect(), parse_scale(scale)
    if absent := [name for name in THETAS.columns if name not in estimates]:
        raise refusal("thetas", f"they lack {listed(absent)}", "Give those of `score_thetas`.")
    settings = {"band": band, "level": level, "false_alarm_rate": false_alarm_rate}
    scoring = parse_keywords(Scoring, settings | {"theta": estimates["estimator"].first()})
    test = ScoredTest.of(responses, bank, items, scoring, reporting, missing, prior)
    cuts_by_booklet, mixtures = {}, {}
    for forms in test.batteries:
        for _, scorer in forms:
            cuts_by_booklet[scorer.booklet] = cuts or find_flag_cuts(
                scorer, false_alarm_rate, len(test.batteries)
            )
        if scoring.band == "calibrated":
            battery = forms[0][1].booklet.battery
            sittings, scorers = map(list, zip(*forms, strict=True))
            mixtures[battery] = mixture or find_item_mixture(sittings, scorers).mixture

    def compute(chunk: pl.LazyFrame, scorer: Scorer) -> tuple[pl.DataFrame, pl.DataFrame, Floats]:
        chunk_thetas = _select_thetas(chunk, estimates, scorer)
        chosen = mixtures.get(scorer.booklet.battery)
        return chunk_thetas, *_compute_chunk(
            chunk, chunk_thetas, scorer, scoring, cuts_by_booklet[scorer.booklet], chosen, reporting
        )

    if test.people is None:
        _, columns, item_sums = compute(responses.lazy(), test.batteries[0][0][1])
        return ChunkSems(columns.lazy(), OpaqueTuple(item_sums.tolist()))
    results = test.gather(
        lambda chunk, scorer: pl.concat(compute(chunk, scorer)[:2], how="horizontal")
    )
    keys = results.select("person_id", *["battery"] * ("battery" in results))
    who = keys.join(test.people, on="person_id", maintain_order="left")
    return lazy_like(
        responses, tabulate_scores(who, add_status(results), SCORES, reporting, scoring.band)
    )


def _select_thetas(chunk: pl.LazyFrame, thetas: pl.DataFrame, scorer: Scorer) -> pl.DataFrame:
    """The thetas of a chunk's examinees, in its order. They must be those of `scorer`."""
    ids = read_columns(chunk, ["person_id"])
    if "battery" in thetas:
        thetas = thetas.filter(pl.col("battery") == scorer.booklet.battery)
    thetas = thetas.select(list(THETAS.columns))
    if not ids["person_id"].equals(thetas["person_id"]):
        thetas = ids.join(thetas, on="person_id", maintain_order="left")
    if not ids["person_id"].equals(thetas["person_id"]):
        raise refusal("thetas", "they do not have one row for each examinee", "Score them again.")
    if not thetas["scored_under"].eq_missing(scorer.checksum).all():
        remedy = "Give `score_thetas` and `compute_sems` the same arguments."
        raise refusal("thetas", "they were not scored with this bank and these rules", remedy)
    return thetas


def _compute_chunk(
    chunk: pl.LazyFrame,
    thetas: pl.DataFrame,
    scorer: Scorer,
    scoring: Scoring,
    cuts: FlagCuts,
    mixture: SavedMixture | None,
    scale: ScaleSettings | None,
) -> tuple[pl.DataFrame, Floats]:
    """The examinees' columns, and the sums behind the items' mean squares."""
    marks, booklet = read_marks(chunk), scorer.booklet
    estimates = thetas["theta", "se_theta", "side"].to_numpy(order="fortran").T
    responses = booklet.scored(marks, "scoring")
    responses.codes[np.isnan(estimates[0])] = MISSING
    columns = _tabulate_personal_errors(marks, responses, estimates, scorer, scoring)
    fit = person_fit(responses, scorer.items, estimates[0], booklet.subtests)
    signs = {
        "variable_subtests": fit.subtest_p < cuts.subtest_p,
        "misfit": fit.lz_star < cuts.lz_star,
    }
    columns = columns.hstack(build_frame({name: getattr(fit, name) for name in PERSON_FIT} | signs))
    if mixture:
        # The calibrated band is unbounded on the same side as the personal band.
        lower, upper = columns["theta_lower", "theta_upper"].to_numpy().T
        reported = Reported(estimates[0], np.isinf(upper) * 1 - np.isinf(lower))
        limits = compute_item_band(responses, reported, scorer, mixture, scoring.level, scale)
        columns = columns.drop("theta_lower", "theta_upper").hstack(limits)
    return columns, fit.item_sums


def _tabulate_personal_errors(
    marks: Marks, responses: Responses, estimates: Floats, scorer: Scorer, scoring: Scoring
) -> pl.DataFrame:
    """Raw and true scores, the personal SEMs and the band, and each subtest's part in them."""
    items, booklet = scorer.items, scorer.booklet
    subtests = subtest_numbers(booklet.subtests, len(items))
    people = compute_sems_at(responses, items, subtests, *estimates)
    lower, upper = people.band(scoring.level, personal=scoring.band != "model")
    given, possible = _count_unmodelled_points(booklet, marks, responses)
    unscored = people.raw_score * 0  # NaN or 0
    columns = {
        "raw_score": people.raw_score + sum(given.values()),
        "max_raw_score": unscored + possible,
        "extreme": unscored + (people.extreme != 0),
        "true_score": people.true_score + sum(given.values()),
        **{
            name: getattr(people, name)
            for name in ("sem_irt", "psem_item", "psem_subtest", "psem_mean", "psem", "se_personal")
        },
        "theta_lower": lower,
        "theta_upper": upper,
    }
    for name, number in dict(zip(booklet.subtests, subtests, strict=True)).items():
        if name:
            columns[f"observed_{name}"] = people.subtest_scores[number] + given[name]
            columns[f"expected_{name}"] = people.subtest_true_scores[number] + given[name]
    whole = dict.fromkeys(("raw_score", "max_raw_score"), pl.Int32)
    return build_frame(columns).cast({**whole, "extreme": pl.Boolean})


def _count_unmodelled_points(
    booklet: Booklet, marks: Marks, responses: Responses
) -> tuple[dict[str, Any], Any]:
    """The points that the model leaves out, by subtest, and the highest raw score.

    Those points come from a `min_score` other than 0, and from items credited to all.
    """
    counted = dict(zip(booklet.operational, (responses.codes >= 0).T, strict=True))
    given: dict[str, Any] = {item.subtest or "": 0 for item in booklet.items}
    possible = np.zeros(marks.shape[1], dtype=np.int32)
    for item in booklet.items:
        took = counted[item] if item.measures else marks[item.column] != NOT_ADMINISTERED
        possible += took * np.int32(item.max_score)
        if points := item.min_score if item.measures else item.max_score:
            given[item.subtest or ""] += took * points
    return given, possible


@cached_task("flag cuts")
def find_flag_cuts(scorer: Scorer, false_alarm_rate: float, batteries: int = 1) -> FlagCuts:
    """Where a form's flags are raised, so that `false_alarm_rate` holds over all `batteries`."""
    items, subtests = scorer.items, scorer.booklet.subtests
    return flag_cuts(items, subtests, scorer.prior, false_alarm_rate, scorer.theta, tests=batteries)


@cached_task("classical sems")
def compute_classical_sems(
    chunk: pl.LazyFrame, booklet: Booklet, item_means: Sequence[float]
) -> pl.LazyFrame:
    """A chunk's classical SEMs, in raw-score points. Some use the item means of its whole form."""
    responses = booklet.scored(read_marks(chunk), "scoring")
    points = [item.points for item in booklet.operational]
    sems = classical_sems(responses, booklet.subtests, item_means=[*item_means], max_scores=points)
    return store(build_frame(vars(sems)))
