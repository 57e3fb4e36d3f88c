"""The study file."""

from .items import ItemStudy
from .load import Study, load_study

__all__ = ["ItemStudy", "Study", "load_study"]
