"""One battery under the 1PL, 2PL and 3PL, for the report to set side by side."""

from ...schemas.study import ItemStudy
from ...tasks.cache import Stored
from ...tasks.calibration.items import calibrate_items
from ...tasks.scoring.items import Scorer
from ...tasks.sems.assemble import PersonTables
from ...tasks.validation.bank import parameters_of
from ...tasks.validation.forms import Sitting
from .scoring import score_sittings

COMPARED_MODELS = ("1pl", "2pl", "3pl")


def compared_models(
    study: ItemStudy,
    people: Stored,
    battery: str | None,
    taken: list[Sitting],
    tallies: list[list[Stored]],
) -> tuple[dict[str, PersonTables], list[str]]:
    """The paper's three models, each calibrated on these data alone."""
    if any(item.points > 1 for s in taken for item in s.booklet.operational):
        return {}, ["The models were not compared: that needs right/wrong items only."]
    compared, notes = {}, []
    for model in COMPARED_MODELS:
        sittings = [sitting.counted().under(model) for sitting in taken]
        stage = calibrate_items.labelled(battery=battery, model=model)
        fit = stage(sittings, [], None, study.model.fitting)
        if fit.failed or fit.record is None:
            notes.append(f"The {model.upper()} did not converge, so it is not in the comparison.")
            continue
        parameters, prior = parameters_of(fit.rows.read()), fit.record.population
        scorers = [Scorer.of(s.booklet, parameters, prior, study.scoring) for s in sittings]
        compared[model] = score_sittings(study, people, sittings, scorers, tallies).people
    return compared, notes
