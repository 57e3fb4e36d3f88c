"""The content-addressed cache and the stages that fill it. Nothing here imports Prefect."""

from .folder import using_cache
from .stages import gather, stage
from .stored import Stored, store, store_bytes, store_json

__all__ = ["Stored", "gather", "stage", "store", "store_bytes", "store_json", "using_cache"]
