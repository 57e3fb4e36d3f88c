"""The order of an item test's stages."""

from .study import check, stages

__all__ = ["check", "stages"]
