"""The order of an item test's stages."""

from .checking import check
from .study import stages

__all__ = ["check", "stages"]
