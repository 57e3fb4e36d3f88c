"""Each examinee's theta on an item test. No result depends on who else is scored."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from ...psychometrics import Items, Population, classical_sems, flag_cuts, person_fit
from ...psychometrics.arrays import Floats
from ...psychometrics.irt.person_fit import FlagCuts
from ...psychometrics.irt.responses import MISSING, Responses
from ...psychometrics.irt.scoring import errors_at, subtest_numbers
from ...psychometrics.irt.sum_scores import score_by_raw, table_at
from ...psychometrics.irt.theta import estimate_theta
from ...schemas.errors import Problem, listed, raise_if_any
from ...schemas.study.items import Scoring, ThetaMethod
from ...schemas.study.shared import ScaleSettings
from ...schemas.study.source import TableSource
from ...schemas.tables.items import PERSON_FIT, SUPPLIED_TABLE
from ..cache import Stored, stage, store
from ..files.table import read_table, typed
from ..tables import frame_of
from ..validation.bank import ItemParameters, as_items
from ..validation.forms import NOT_ADMINISTERED, Booklet, Marks, read_marks
from .scale import scale_of


@dataclass(frozen=True)
class Scorer:
    """A booklet with its slice of the bank: all that a score depends on besides the marks."""

    booklet: Booklet
    parameters: tuple[ItemParameters, ...]  # of its operational items
    prior: Population
    theta: ThetaMethod
    by_raw_score: bool
    supplied: tuple[float, ...] | None = None  # a theta for each raw score, from the user's table

    @classmethod
    def of(
        cls, booklet: Booklet, bank: dict[str, ItemParameters], prior: Population, settings: Scoring
    ) -> Self:
        own = tuple(bank[item.id] for item in booklet.operational)
        return cls(booklet.counted(), own, prior, settings.theta, settings.by_raw_score)

    @property
    def items(self) -> Items:
        return as_items(self.parameters)


@stage("score")
def score_chunk(chunk: Stored, scorer: Scorer) -> Stored:
    marks, booklet = read_marks(chunk), scorer.booklet
    theta, se, side = thetas_of(marks, scorer)
    attempts = booklet.attempts(marks)
    columns = {"n_attempted": attempts, "attempted": attempts >= booklet.missing.min_attempted}
    return store(frame_of(columns | {"theta": theta, "se_theta": se, "side": side}))


def thetas_of(marks: Marks, scorer: Scorer) -> tuple[Floats, Floats, Floats]:
    """Theta, its SE, and the side on which it is unbounded."""
    items, responses = scorer.items, scorer.booklet.scored(marks, "scoring")
    if scorer.supplied:
        table, raw = table_at(items, scorer.supplied), responses.codes.sum(axis=1)
        # The table is for the whole form, so it gives no score to one who was spared an item.
        spared = marks[[item.column for item in scorer.booklet.items]] == NOT_ADMINISTERED
        raw[spared.any(axis=0) | (responses.codes < 0).any(axis=1)] = -1
        theta, se = np.append(table.theta, np.nan), np.append(table.se, np.nan)
        return theta[raw], se[raw], np.append(table.extreme, 0.0)[raw]
    if scorer.by_raw_score:
        return score_by_raw(responses, items, scorer.theta, scorer.prior)
    return estimate_theta(responses, items, scorer.theta, scorer.prior)


def _of_those_scored(marks: Marks, scorer: Scorer, theta: Floats) -> Responses:
    responses = scorer.booklet.scored(marks, "scoring")
    responses.codes[np.isnan(theta)] = MISSING
    return responses


@stage("sem")
def sem_chunk(chunk: Stored, thetas: Stored, scorer: Scorer, band: str, level: float) -> Stored:
    """Raw and true scores, the personal SEMs and the band, and each subtest's part in them."""
    marks, items, booklet = read_marks(chunk), scorer.items, scorer.booklet
    subtests = subtest_numbers(booklet.subtests, len(items))
    estimates = thetas.read(["theta", "se_theta", "side"]).to_numpy(order="fortran").T
    responses = _of_those_scored(marks, scorer, estimates[0])
    people = errors_at(responses, items, subtests, *estimates)
    lower, upper = people.band(level, personal=band == "personal")
    given, possible = _points_outside_theta(booklet, marks, responses)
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
    return store(frame_of(columns).cast({**whole, "extreme": pl.Boolean}))


def _points_outside_theta(
    booklet: Booklet, marks: Marks, responses: Responses
) -> tuple[dict[str, Any], Any]:
    """By subtest, the points from lowest scores above 0 and from credit to all; and the maximum."""
    counted = dict(zip(booklet.operational, (responses.codes >= 0).T, strict=True))
    given: dict[str, Any] = {item.subtest or "": 0 for item in booklet.items}
    possible = np.zeros(marks.shape[1], dtype=np.int32)
    for item in booklet.items:
        took = counted[item] if item.measures else marks[item.column] != NOT_ADMINISTERED
        possible += took * np.int32(item.max_score)
        if points := item.min_score if item.measures else item.max_score:
            given[item.subtest or ""] += took * points
    return given, possible


@stage("flag cuts")
def cuts_for_flags(scorer: Scorer, false_alarm_rate: float, batteries: int = 1) -> FlagCuts:
    """`false_alarm_rate` is for a flag in any of the test's `batteries`."""
    items, subtests = scorer.items, scorer.booklet.subtests
    return flag_cuts(items, subtests, scorer.prior, false_alarm_rate, scorer.theta, tests=batteries)


@dataclass(frozen=True)
class ChunkFit:
    people: Stored
    item_sums: list[list[float]]


@stage("person fit")
def fit_chunk(chunk: Stored, thetas: Stored, scorer: Scorer, cuts: FlagCuts) -> ChunkFit:
    theta = thetas.read(["theta"]).to_series().to_numpy()
    responses = _of_those_scored(read_marks(chunk), scorer, theta)
    fit = person_fit(responses, scorer.items, theta, scorer.booklet.subtests)
    flags = {
        "variable_subtests": fit.subtest_p < cuts.subtest_p,
        "misfit": fit.lz_star < cuts.lz_star,
    }
    people = frame_of({name: getattr(fit, name) for name in PERSON_FIT} | flags)
    return ChunkFit(store(people), fit.item_sums.tolist())


@stage("classical sems")
def classical_chunk(chunk: Stored, booklet: Booklet, item_means: list[float]) -> Stored:
    """Those that use item means depend on everyone who took the form, by definition."""
    responses = booklet.scored(read_marks(chunk), "scoring")
    points = [item.points for item in booklet.operational]
    sems = classical_sems(responses, booklet.subtests, item_means=item_means, max_scores=points)
    return store(frame_of(vars(sems)))


@stage("supplied table")
def supplied_thetas(
    source: TableSource, booklets: list[Booklet], settings: ScaleSettings
) -> list[tuple[float, ...]]:
    """For each booklet, the theta behind the scale score of each raw score."""
    table = read_table(source, SUPPLIED_TABLE.columns)
    frame = typed(table, SUPPLIED_TABLE).select(list(SUPPLIED_TABLE.columns)).with_row_index("row")
    scale, problems, thetas = scale_of(settings), [], []
    for booklet in booklets:
        for_it = [
            pl.col(name).eq_missing(own) | pl.col(name).is_null()
            for name, own in booklet.place.items()
        ]
        rows = frame.filter(for_it).sort("raw_score")
        low, points = booklet.lowest_raw_score, sum(item.points for item in booklet.operational)
        which = "".join(f", {name} {own}" for name, own in booklet.place.items() if own)
        theta = (rows["scale_score"].to_numpy() - scale.intercept) / scale.slope
        off_scale = np.abs(scale.report(theta) - rows["scale_score"].to_numpy()) > 1e-9
        if rows["raw_score"].to_list() != list(range(low, low + points + 1)):
            absent = sorted(set(range(low, low + points + 1)) - set(rows["raw_score"]))
            what = (
                f"it does not have one row for each raw score from {low} to {low + points}{which}"
            )
            what += f" (none for {listed(absent)})" if absent else ""
            problems.append(Problem(table.name, what, "Supply the table for the items that count."))
        for bad, what in (
            (np.diff(theta, prepend=-np.inf) < 0, "scale scores fall as raw scores rise"),
            (off_scale, "some scale scores are past the scale's ends or have too many decimals"),
        ):
            if bad.any():
                places = table.places(rows["row"].filter(bad), "scale_score")
                problems.append(Problem(table.name, what + which, "Correct them.", places))
        thetas.append(tuple(theta.tolist()))
    raise_if_any(problems)
    return thetas
