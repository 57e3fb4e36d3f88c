"""What a run's folder keeps of its ratings, to be compared and explained without the inputs."""

import numpy as np

from ...psychometrics.facets import FacetsFit
from ..cache import Stored, store
from ..runs.past import NORMS, PEOPLE, RATINGS
from ..tables import frame_of

MODEL, FITTED = "record/model.json", "record/fitted"


def input_files(
    people: Stored, ratings: Stored, options: Stored, norms: Stored | None
) -> dict[str, Stored]:
    tables = {PEOPLE: people, RATINGS: ratings, NORMS: norms}
    return {f"{name}.parquet": table for name, table in tables.items() if table} | {MODEL: options}


def fitted_table(fit: FacetsFit, step: float) -> Stored:
    """Each rating's residual and model variance, in score points. Null where it does not count."""
    counted = fit.counts_for_person
    rows, (residual, variance) = fit.ratings.row[counted], np.full((2, len(counted)), np.nan)
    residual[rows] = step * fit.fitted.residual[counted]
    variance[rows] = step**2 * fit.fitted.variance[counted]
    return store(frame_of({"residual": residual, "variance": variance}))
