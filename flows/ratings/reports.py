"""The reports of a rated assessment."""

from ...schemas.study import RatingStudy
from ...tasks.cache import Stored
from ...tasks.ratings.results import Results


def reports(study: RatingStudy, results: Results) -> dict[str, Stored]:
    return {}
