"""The study file: a pydantic model for each of its tables, and `load_study` to read it."""

from .items import ItemStudy
from .load import Study, load_study
from .ratings import RatingStudy

__all__ = ["ItemStudy", "RatingStudy", "Study", "load_study"]
