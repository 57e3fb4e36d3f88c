"""The study file."""

from .items import ItemStudy
from .load import Study, load_study
from .ratings import RatingStudy

__all__ = ["ItemStudy", "RatingStudy", "Study", "load_study"]
