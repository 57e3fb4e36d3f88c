"""From the bank and the responses to every item's parameters, for one battery."""

from dataclasses import dataclass
from statistics import mode

from ...psychometrics import Population
from ...psychometrics.irt.cohort import presumed_population
from ...schemas.checks import Check, not_run, noted, passed, subject_of
from ...schemas.study.items import Fitting, ModelSettings
from ...tasks.calibration.items import ItemCalibration, calibrate_field_test, calibrate_items
from ...tasks.calibration.linking import (
    FEWEST_EXAMINEES,
    BankComparison,
    calibrate_freely,
    compare_with_bank,
    link_new_items,
    linked_sets,
)
from ...tasks.release.items.completeness import check_estimates
from ...tasks.validation.bank import ItemParameters, as_items, parameters_of, prior_of
from ...tasks.validation.forms import Sitting
from ...tasks.validation.plan import Blueprint

FEWEST_ANCHORS = 3  # among fewer, none can be told to be the odd one


@dataclass(frozen=True)
class Calibrated:
    anchors: dict[str, ItemParameters]  # the operational items that came from the bank
    estimated: dict[str, ItemParameters]  # the other operational items
    prior: Population
    fits: list[ItemCalibration]  # of the operational items, then of the field test
    comparisons: list[BankComparison]  # of the bank with this year's data
    checks: list[Check]

    @property
    def failed(self) -> bool:
        return any(fit.failed for fit in self.fits)

    @property
    def parameters(self) -> dict[str, ItemParameters]:
        return self.anchors | self.estimated


def operational_ids(sittings: list[Sitting]) -> list[str]:
    return list(dict.fromkeys(item.id for s in sittings for item in s.booklet.operational))


def calibrated(plan: Blueprint, sittings: list[Sitting], model: ModelSettings) -> Calibrated:
    battery, bank, fitting = sittings[0].booklet.battery, plan.bank.read(), model.fitting
    banked = plan.fixed_parameters()
    anchors = {item: banked[item] for item in operational_ids(sittings) if item in banked}
    if anchors and "D" not in model.model_fields_set:
        # New items take the bank's D, so that next year's bank has only one.
        fitting = fitting.model_copy(update={"D": mode(anchor.D for anchor in anchors.values())})
    on_any_form = [item for form in plan.forms for item in form.items if item.battery == battery]
    prior = prior_of(bank, (item.id for item in on_any_form))
    counted = [sitting.counted() for sitting in sittings]
    in_use = [*{i.id: banked[i.id] for i in on_any_form if i.counts and i.id in banked}.values()]
    presumed = presumed_population(as_items(in_use)) if in_use else Population()
    drift = model.drift * (1 if "drift" in model.model_fields_set else presumed.sd)

    fits, comparisons, found = [], [], []
    for forms in linked_sets(counted) if anchors else []:
        own = [anchors[item] for item in operational_ids(forms) if item in anchors]
        links = model.link != "fixed" and len(own) < len(operational_ids(forms))
        checks = own and model.drift and sum(s.examinees for s in forms) >= FEWEST_EXAMINEES
        if links or checks:
            labels = {
                "battery": battery,
                "form": forms[0].booklet.form if len(forms) == 1 else None,
            }
            free = calibrate_freely.labelled(**labels)(forms, fitting)
            if links:
                fits.append(link_new_items.labelled(**labels)(forms, free, own, model.link, prior))
                prior = prior or prior_of(fits[-1].rows.read(), operational_ids(forms))
            if checks:
                comparisons.append(compare_with_bank.labelled(**labels)(forms, free, own, drift))
        if own:
            found.append(_drift_checked(comparisons[-1] if checks else None, len(own), battery))
    if not fits and len(anchors) < len(operational_ids(sittings)):
        fits = [
            calibrate_items.labelled(battery=battery)(counted, [*anchors.values()], prior, fitting)
        ]
        prior = prior or prior_of(fits[0].rows.read(), operational_ids(sittings))
    note = (
        f"The bank states no prior, and its scale is not near 0 and 1. From its items, a mean of "
        f"{presumed.mean:.4g} and an SD of {presumed.sd:.4g} are taken for the flags, EAP and MAP. "
        "To set them, give the bank `prior_mean` and `prior_sd`."
    )
    found += noted("prior", [note] if prior is None and presumed != Population() else [])
    prior = prior or presumed
    estimated = {}
    if not any(fit.failed for fit in fits):
        estimated = {i: own for fit in fits for i, own in parameters_of(fit.rows.read()).items()}
        booklets = [(sitting.booklet, sitting.examinees) for sitting in counted]
        for fit in fits:
            found += check_estimates.labelled(battery=battery)(fit.rows, booklets, prior)
        fits += _field_test(sittings, banked | estimated, prior, fitting)
    found = [*(check for fit in fits for check in fit.checks), *found]
    return Calibrated(anchors, estimated, prior, fits, comparisons, found)


def _drift_checked(comparison: BankComparison | None, anchors: int, battery: str | None) -> Check:
    """Whether drift could be looked for. An anchor that has drifted gets a row of its own."""
    if comparison and comparison.drift and anchors >= FEWEST_ANCHORS:
        return passed("drift", "No anchor has drifted from the bank.")
    why = (
        f"Anchor drift was not checked. That needs {FEWEST_EXAMINEES} examinees, {FEWEST_ANCHORS} "
        "anchors, a free calibration that converges, and `drift` left on."
    )
    return not_run("drift", why, subject_of(battery=battery))


def _field_test(
    sittings: list[Sitting], known: dict[str, ItemParameters], prior: Population, fitting: Fitting
) -> list[ItemCalibration]:
    on_trial = [item.id for sitting in sittings for item in sitting.booklet.field_test]
    if set(on_trial) <= known.keys():
        return []
    used = dict.fromkeys([*operational_ids(sittings), *on_trial])
    anchors = [known[item] for item in used if item in known]
    stage = calibrate_field_test.labelled(battery=sittings[0].booklet.battery)
    return [stage(sittings, anchors, prior, fitting)]
