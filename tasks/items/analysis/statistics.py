"""The tables about one booklet: its items, its reliability and its conversion to the scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ....psychometrics import Population, marginal_reliability
from ....psychometrics.classical import item_statistics
from ....psychometrics.irt.cohort import population_from_raw_scores
from ....psychometrics.irt.item_fit import item_fit
from ....psychometrics.irt.sum_scores import NoTable, number_correct_csem, raw_score_table, table_at
from ....psychometrics.residuals import mean_squares
from ....schemas.study.reporting import ScaleSettings
from ....schemas.tables.item_outputs import CUTS, FORMS, ITEMS, RAW_TO_SCALE
from ...cache import Stored, stage
from ...reported.scale import levels_of, real_cuts, scale_of
from ...tables import rows_of, table_of
from ..forms import STATES, Booklet, Item
from ..scoring.score import Scorer
from .tally import Tally

Row = dict[str, Any]
OWN_POPULATION = 100  # complete tests from which the cohort's mean and SD are estimated


@dataclass(frozen=True)
class Fitted:
    """What scoring adds. A held run has none of it."""

    scorer: Scorer
    fit_sums: list[list[float]]
    estimated: tuple[str, ...]  # the items whose parameters came from these data
    population: Population | None  # of the form's examinees, if a calibration estimated it
    scale: ScaleSettings | None


@dataclass(frozen=True)
class BookletTables:
    items: Stored
    forms: Stored
    raw_to_scale: Stored | None = None
    cuts: Stored | None = None


@stage("statistics")
def booklet_tables(
    booklet: Booklet, examinees: int, tallies: list[Stored], fitted: Fitted | None
) -> BookletTables:
    tally = Tally.of(tallies)
    items = _classical_rows(booklet, tally)
    form = booklet.place | {
        "examinees": examinees,
        "attempted": tally.attempted,
        "items": len(booklet.operational),
        "alpha": item_statistics(tally.operational).alpha,
    }
    if fitted is None:
        return BookletTables(table_of(items.values(), ITEMS), table_of([form], FORMS))
    scorer, frequencies = fitted.scorer, tally.by_raw_score[:, 0].sum(axis=0)
    cohort = fitted.population or scorer.prior
    if fitted.population is None and frequencies.sum() >= OWN_POPULATION:
        cohort = population_from_raw_scores(scorer.items, frequencies * 1.0, cohort)
    for item, row in zip(booklet.operational, _fit_rows(tally, fitted, cohort), strict=True):
        items[item.id] |= row
    form["marginal_reliability"] = marginal_reliability(scorer.items, cohort)
    return BookletTables(
        table_of(items.values(), ITEMS),
        table_of([form], FORMS),
        table_of(_raw_score_rows(scorer, frequencies, fitted.scale), RAW_TO_SCALE),
        table_of(_cut_rows(scorer, fitted.scale), CUTS) if fitted.scale else None,
    )


def _classical_rows(booklet: Booklet, tally: Tally) -> dict[str, Row]:
    shares = tally.states / np.maximum(tally.attempted, 1)
    rows = {
        item.id: booklet.place
        | {
            "item_id": item.id,
            "subtest": item.subtest,
            "role": item.role,
            "model": item.model if item.measures else None,
            "key": "|".join(item.key) or None,
            "points": item.points,
            **dict(zip(STATES, shares[:, place], strict=True)),
        }
        for place, item in enumerate(booklet.items)
    }
    for items, sums in (
        (booklet.operational, tally.operational),
        (booklet.field_test, tally.field_test),
    ):
        if items:
            found = item_statistics(sums)
            for item, n, mean, r in zip(items, found.n, found.mean, found.r_item_rest, strict=True):
                rows[item.id] |= {"n": int(n), "p_value": mean / item.points, "r_item_rest": r}
    return rows


def _fit_rows(tally: Tally, fitted: Fitted, cohort: Population) -> list[Row]:
    def free_parameters(item: Item) -> int:
        own = item.points + {"rasch": 0, "pcm": 0, "1pl": 0, "3pl": 2}.get(item.model, 1)
        return own if item.id in fitted.estimated else 0

    estimated = [free_parameters(item) for item in fitted.scorer.booklet.operational]
    fit = item_fit(tally.by_raw_score, fitted.scorer.items, cohort, estimated)
    s_x2 = {"s_x2": fit.s_x2, "s_x2_df": fit.df, "s_x2_p": fit.p, "s_x2_rmsd": fit.rmsd}
    return rows_of(vars(mean_squares(np.array(fitted.fit_sums))) | s_x2)


def _raw_score_rows(
    scorer: Scorer, frequencies: np.ndarray, settings: ScaleSettings | None
) -> list[Row]:
    """Only where the raw score decides the reported one, so that nobody misreads it."""
    items = scorer.items
    equal_slopes = items.has_sufficient_score.all() and np.ptp(items.slope) == 0
    if scorer.supplied:
        table = table_at(items, scorer.supplied)
    elif scorer.by_raw_score or equal_slopes:
        try:
            table = raw_score_table(items, scorer.theta, scorer.prior)
        except NoTable:
            return []
    else:
        return []
    theta, se = table.theta, table.se
    raw = scorer.booklet.lowest_raw_score + np.arange(len(theta))
    columns: Row = {"raw_score": raw, "n": frequencies, "theta": theta, "se_theta": se}
    if settings:
        scale = scale_of(settings)
        columns |= {
            "unrounded": scale.unrounded(theta),
            "scale_score": scale.report(theta),
            "csem": scale.slope * se,
            "level": levels_of(scale.report(theta), settings),
        }
    return rows_of(columns, **scorer.booklet.place)


def _cut_rows(scorer: Scorer, settings: ScaleSettings) -> list[Row]:
    """The model's conditional SEM at each cut, in scale points."""
    items = scorer.items
    return [
        scorer.booklet.place
        | {
            "level": level,
            "cut": settings.levels[level],
            "theta": theta,
            "csem": settings.slope
            * (
                number_correct_csem(items, theta)
                if scorer.by_raw_score
                else np.maximum(items.information(theta), 1e-12) ** -0.5
            ),
        }
        for level, theta in real_cuts(settings).items()
    ]
