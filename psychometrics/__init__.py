"""The mathematics: arrays in, frozen records out. NumPy and SciPy only."""

from .classical import classical_sems
from .facets import fit_facets
from .irt.calibration import Beta, Calibration, LogNormal, Normal, Priors, calibrate
from .irt.cohort import marginal_reliability
from .irt.items import Items, Population
from .irt.person_fit import flag_cuts, person_fit
from .irt.scoring import Scores, score
from .mixture import calibrated_band, estimate_mixture

__all__ = [
    "Beta",
    "Calibration",
    "Items",
    "LogNormal",
    "Normal",
    "Population",
    "Priors",
    "Scores",
    "calibrate",
    "calibrated_band",
    "classical_sems",
    "estimate_mixture",
    "fit_facets",
    "flag_cuts",
    "marginal_reliability",
    "person_fit",
    "score",
]
