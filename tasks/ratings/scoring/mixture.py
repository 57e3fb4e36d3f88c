"""The calibrated band of a rated assessment."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ....psychometrics.facets import personal_errors
from ....psychometrics.mixture import (
    Rated,
    RatingMixture,
    calibrated_rating_band,
    estimate_rating_mixture,
)
from ....psychometrics.mixture.records import ERRATIC_RATER, UNEVEN
from ....schemas.study import RatingStudy
from ...cache import Stored, stage, store
from ...reported.mixtures import Beside, Chosen, band_columns, chosen, named
from ..calibration.calibrate import fit_panel
from ..inputs.design import Plan
from ..panel import ID, Panel

CRITERIA = ("criterion", "criteria", "trait", "dimension", "domain")


def task_facets(study: RatingStudy, panel: Panel, plan: Plan) -> tuple[str, ...]:
    """Those whose levels are separate performances: by default, all but raters and criteria."""
    if study.scoring.tasks is not None:
        return tuple(panel.named(study.scoring.tasks, "`tasks`"))
    others = (panel.rater, study.ratings.score_facet, *plan.summed, *plan.fixed)
    return tuple(f for f in panel.facets if f not in others and f.lower() not in CRITERIA)


@dataclass(frozen=True)
class Banded:
    people: Stored  # by person_id
    chosen: Chosen


@stage("band")
def rating_band(
    panel: Panel,
    options: Stored,
    tasks: tuple[str, ...],
    found: Beside,
    level: float,
    cuts: dict[str, float],
) -> Banded:
    """`options` are those of the study's calibration."""
    fit = fit_panel(panel.ratings.read(), panel, options.read_json())
    rated = Rated.of(fit, tasks, panel.rater)
    used = chosen(
        found,
        None,
        tasks,
        lambda saved: set(saved.parts) == set(tasks),
        lambda: estimate_rating_mixture(rated, has_tasks=bool(tasks)),
    )
    mixture = RatingMixture(**used.mixture.values)
    band = calibrated_rating_band(
        rated, personal_errors(fit), mixture, level=level, cuts=list(cuts.values())
    )
    raters = fit.ratings.texts(panel.rater) if panel.rater else [None]
    by_rater = named(np.where(band.pattern == ERRATIC_RATER, band.part, -1), raters)
    by_task = named(np.where(band.pattern == UNEVEN, band.part, -1), rated.task_names)
    table = band_columns(band, by_rater.fill_null(by_task), cuts)
    ids = pl.Series(ID, fit.ratings.texts(ID), dtype=pl.String)
    what = f"the levels of {' and '.join(tasks)}" if tasks else "no facet"
    note = f"It takes {what} as separate tasks; `tasks` in [scoring] changes that."
    return Banded(
        store(table.insert_column(0, ids)), Chosen(used.mixture, (f"{used.notes[0]} {note}",))
    )
