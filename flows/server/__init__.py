"""The Prefect server that a run reports to: the user's own, or one started for the run."""

from .connection import prefect_server

__all__ = ["prefect_server"]
