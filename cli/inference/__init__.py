"""Working out a study file from a data file, with the evidence for each guess.

Start at study.py. It samples the file (columns.py), and hands it to responses.py or ratings.py,
which write their settings to a `Draft`.
"""

from .columns import InitOptions
from .draft import Draft
from .study import write_study

__all__ = ["Draft", "InitOptions", "write_study"]
