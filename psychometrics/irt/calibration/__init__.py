"""Marginal maximum likelihood calibration."""

from .calibrate import Calibration, CannotCalibrate, calibrate
from .lbfgs import Convergence
from .parameters import MODELS, RIGHT_WRONG, Beta, LogNormal, Normal, Priors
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
