"""Every band and flag of an item test, on simulated examinees."""

import numpy as np

from ..arrays import Ints
from ..irt.items import Items, Population
from ..irt.person_fit import FlagCuts, person_fit
from ..mixture import Taken, calibrated_band, estimate_mixture
from ..mixture.fitting import SAMPLE
from ..mixture.records import CONSISTENT
from ..residuals import PersonalErrors
from .coverage import FITS, Trial
from .disturbances import Cohort

USUAL_SHARES = {"chance": 0.05, "rapid_guessing": 0.05, "careless": 0.05}


def item_trial(
    cohort: Cohort,
    items: Items,
    subtests: Ints,
    people: PersonalErrors,
    population: Population,
    *,
    level: float = 0.95,
    cuts: FlagCuts | None = None,
    sample: int = SAMPLE,
) -> Trial:
    """`people` are the cohort's scores from `items`. The mixture is estimated from the cohort."""
    x = cohort.scores
    mixture = estimate_mixture([Taken(x, items, subtests)], population, sample=sample).mixture
    band = calibrated_band(x, items, people, mixture, subtests, level=level)
    bands = {
        "model": people.band(level, personal=False),
        "personal": people.band(level),
        "calibrated": (band.lower, band.upper),
    }
    flags = {}
    if cuts:
        fit = person_fit(x, items, people.theta, subtests)
        flags["variable_subtests"] = (fit.subtest_p < cuts.subtest_p) & (people.extreme == 0)
        flags["misfit"] = (fit.lz_star < cuts.lz_star) & (people.extreme == 0)
        flags["pattern"] = band.pattern > CONSISTENT
    undisturbed = "format effects" if cohort.format_sd else FITS
    kind = np.where(cohort.kind == "", undisturbed, np.char.replace(cohort.kind, "_", " "))
    return Trial(cohort.theta, (cohort.theta - population.mean) / population.sd, kind, bands, flags)
