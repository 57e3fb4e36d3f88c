"""The reports of an item test."""

from ...schemas.study import ItemStudy
from ...tasks.cache import Stored
from ...tasks.items.results import Results


def reports(study: ItemStudy, results: Results) -> dict[str, Stored]:
    """Each report's file, by its path in the run's folder."""
    return {}
