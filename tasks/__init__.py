"""The pipeline's stages as Prefect tasks on Polars frames (docs/python.md).

In the order in which data meets them: validation/, calibration/, scoring/, sems/, release/ and
reports/. They stand on cache/ and files/.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .cache.store import using_cache
    from .cache.task import cached_task
    from .calibration.items import calibrate_items
    from .calibration.ratings import calibrate_ratings
    from .release.check import check_release
    from .reports.technical import write_report
    from .scoring.items import score_thetas
    from .scoring.ratings import score_ratings
    from .sems.items import compute_sems
    from .sems.ratings import compute_rating_sems
    from .validation.ratings import validate_ratings
    from .validation.responses import validate_responses

_MODULES = {
    "validate_responses": "validation.responses",
    "calibrate_items": "calibration.items",
    "score_thetas": "scoring.items",
    "compute_sems": "sems.items",
    "validate_ratings": "validation.ratings",
    "calibrate_ratings": "calibration.ratings",
    "score_ratings": "scoring.ratings",
    "compute_rating_sems": "sems.ratings",
    "check_release": "release.check",
    "write_report": "reports.technical",
    "cached_task": "cache.task",
    "using_cache": "cache.store",
}
__all__ = [
    "cached_task",
    "calibrate_items",
    "calibrate_ratings",
    "check_release",
    "compute_rating_sems",
    "compute_sems",
    "score_ratings",
    "score_thetas",
    "using_cache",
    "validate_ratings",
    "validate_responses",
    "write_report",
]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that commands which run no task do not wait for Prefect."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
