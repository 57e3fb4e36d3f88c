"""The share of examinees at each level, with and without the drifting anchors."""

from dataclasses import replace

import numpy as np

from ....schemas.errors import InputError
from ....schemas.study.items import Fitting
from ....schemas.study.reporting import ScaleSettings
from ....schemas.tables.item_outputs import DRIFT_IMPACT
from ...cache import Stored, stage
from ...reported.scale import level_names, real_cuts, scale_of
from ...tables import rows_of, table_of
from ..bank import Parameters, bank_table, parameters_of
from ..forms import Sitting, read_marks
from ..scoring.score import Scorer, thetas_of
from .calibration_data import CalibrationData


@stage("drift impact")
def drift_impact(
    scores: Stored,
    affected: list[tuple[Sitting, Scorer]],
    sound_anchors: list[Parameters],
    fitting: Fitting,
    settings: ScaleSettings,
) -> Stored | None:
    """Rescore the affected forms with the drifting anchors estimated like new items."""
    scale, names = scale_of(settings), level_names(settings)

    def at_each_level(theta: np.ndarray) -> np.ndarray:
        return np.bincount(scale.level(scale.report(theta[~np.isnan(theta)])), minlength=len(names))

    data = CalibrationData([sitting for sitting, _ in affected], lambda b: b.operational)
    try:
        fit = data.fit(sound_anchors, fitting)[0]
    except InputError:
        return None
    if not fit.converged:
        return None
    again = parameters_of(bank_table(data.bank_rows(fit, None, sound_anchors, fit.population)))
    used = at_each_level(scores.read(["theta"]).to_series().to_numpy())
    without = used.copy()
    for sitting, scorer in affected:
        parameters = tuple(again.get(item.id, item) for item in scorer.parameters)
        for marks in map(read_marks, sitting.chunks):
            without -= at_each_level(thetas_of(marks, scorer)[0])
            without += at_each_level(thetas_of(marks, replace(scorer, parameters=parameters))[0])
    reachable = slice(len(names) - 1 - len(real_cuts(settings)), None)
    columns = {
        "level": names[reachable],
        "share_with_drifting": used[reachable] / used.sum(),
        "share_without_drifting": without[reachable] / without.sum(),
    }
    return table_of(rows_of(columns, battery=affected[0][0].booklet.battery), DRIFT_IMPACT)
