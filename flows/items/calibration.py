"""From the bank and the responses to every item's parameters, for one battery."""

from dataclasses import dataclass

from ...psychometrics import Population
from ...schemas.study.items import Fitting
from ...tasks.items.bank import Parameters, parameters_of, prior_of
from ...tasks.items.calibrate import Fit, FitRecord, calibrate_field_test, calibrate_items
from ...tasks.items.forms import Sitting
from ...tasks.items.plan import Plan


@dataclass(frozen=True)
class Calibrated:
    parameters: dict[str, Parameters]  # of the operational items
    prior: Population
    record: FitRecord | None
    fits: list[Fit]  # whatever had to be estimated


def calibrated(plan: Plan, sittings: list[Sitting], settings: Fitting) -> Calibrated:
    battery = sittings[0].booklet.items[0].battery
    bank = plan.bank.read()
    banked = {item: known for item, known in parameters_of(bank).items() if item in plan.fixed}
    operational = dict.fromkeys(item.id for s in sittings for item in s.booklet.operational)
    parameters = {item: banked[item] for item in operational if item in banked}
    on_any_form = (item.id for form in plan.forms for item in form.items if item.battery == battery)
    prior, record, fits = prior_of(bank, on_any_form), None, []

    if len(parameters) < len(operational):
        counted = [sitting.counted() for sitting in sittings]
        fit = calibrate_items.labelled(battery=battery)(
            counted, [*parameters.values()], prior, settings
        )
        if fit.holds:
            return Calibrated({}, Population(), fit.record, [fit])
        assert fit.record is not None
        parameters |= parameters_of(fit.rows.read())
        prior, record, fits = prior or fit.record.population, fit.record, [fit]
    prior = prior or Population()

    on_trial = {item.id for sitting in sittings for item in sitting.booklet.field_test}
    anchors = parameters | {item: banked[item] for item in sorted(on_trial & banked.keys())}
    if on_trial - anchors.keys():
        stage = calibrate_field_test.labelled(battery=battery)
        fits.append(stage(sittings, [*anchors.values()], prior, settings))
    return Calibrated(parameters, prior, record, fits)
