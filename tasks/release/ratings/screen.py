"""The release checks of a rated assessment, in the order in which they run."""

from ....psychometrics.arrays import Ints
from ....schemas.checks import Check
from ....schemas.study.shared import ScaleSettings
from ...cache.store import StoredFile
from ...cache.task import cached_task
from ...calibration.ratings import RatingCalibration
from ...validation.panel import RatingPanel
from ...validation.ratings import CheckedRatings
from ..evidence import find_copies, hash_ratings
from .agreement import check_agreement, check_criteria, check_end_categories
from .batches import check_batches
from .drift import check_drift
from .marking import Marking


def screen_ratings(
    data: CheckedRatings,
    fit: RatingCalibration,
    tasks: tuple[str, ...],
    group_by: tuple[str, ...],
    scale: ScaleSettings | None,
) -> list[list[Check]]:
    """The calibration's findings and, if it converged, those of `check_ratings`."""
    if fit.persons is None:
        return [list(fit.checks)]
    return [list(fit.checks), check_ratings(data, fit.options, tasks, group_by, scale)]


@cached_task("rating checks")
def check_ratings(
    data: CheckedRatings,
    options: StoredFile,
    tasks: tuple[str, ...],
    group_by: tuple[str, ...],
    scale: ScaleSettings | None,
) -> list[Check]:
    """Check the end categories, agreement, dimension, batches, drift and copied rows.

    `options` are those of a fit that converged, and `tasks` the facets of separate scripts.
    """
    marking = Marking.of(data.panel, options.read_json(), scale)
    return [
        *check_end_categories(marking, tasks),
        *check_agreement(marking, tasks),
        *check_criteria(marking, tasks),
        *check_batches(marking, data.people, data.origins, group_by),
        *check_drift(marking),
        *find_copies(_hash_scores(data.panel)),
    ]


def _hash_scores(panel: RatingPanel) -> Ints:
    """A hash of each examinee's scores, whoever gave them."""
    ratings = panel.ratings.collect().drop(*filter(None, [panel.rater]))
    return hash_ratings(ratings)["fingerprint"].to_numpy()
