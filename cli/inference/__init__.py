"""Working out a study file from a data file, with the evidence for each guess."""

from .columns import Told
from .draft import Draft
from .study import write_study

__all__ = ["Draft", "Told", "write_study"]
