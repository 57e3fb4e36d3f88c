"""A study's ratings and model as a FACETS specification."""

from ...cache import Stored, stage, store_bytes
from ...facets_file import write_specification
from ..panel import ID, Panel, in_steps


@stage("export")
def export_specification(panel: Panel, options: Stored, title: str) -> Stored:
    ratings = panel.ratings.read()
    ratings = ratings.with_columns(in_steps(ratings["score"], panel.step))
    facets = [ID, *panel.facets]
    text = write_specification(ratings, facets, options.read_json(), rater=panel.rater, title=title)
    return store_bytes(text.encode(), ".txt")
