"""The order of a rated assessment's stages."""

from .study import check, stages

__all__ = ["check", "stages"]
