"""Working out a study file from a data file, with the evidence for each guess."""

from .draft import Draft
from .shape import Told
from .study import write_study

__all__ = ["Draft", "Told", "write_study"]
