"""Prefect flows, the command line and the local server."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .runner import run_study

__all__ = ["run_study"]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the command line starts quickly."""
    if name == "run_study":
        from .runner import run_study

        return run_study
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
