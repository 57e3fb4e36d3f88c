"""Marginal maximum likelihood calibration."""

from .calibrate import Calibration, calibrate
from .checks import CannotCalibrate
from .climb import Convergence
from .parameters import MODELS, RIGHT_WRONG
from .priors import Beta, LogNormal, Normal, Priors
from .standard_errors import StandardErrors

__all__ = [
    "MODELS",
    "RIGHT_WRONG",
    "Beta",
    "Calibration",
    "CannotCalibrate",
    "Convergence",
    "LogNormal",
    "Normal",
    "Priors",
    "StandardErrors",
    "calibrate",
]
