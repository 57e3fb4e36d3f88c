"""What a run's folder keeps of its ratings, to be compared and explained without the inputs."""

import numpy as np
import polars as pl

from ...psychometrics.facets import FacetsFit
from ..cache import Stored, store
from ..past_runs import NORMS, PEOPLE, RATINGS

MODEL, FITTED = "record/model.json", "record/fitted"


def input_files(
    people: Stored, ratings: Stored, options: Stored, norms: Stored | None
) -> dict[str, Stored]:
    tables = {PEOPLE: people, RATINGS: ratings, NORMS: norms}
    return {f"{name}.parquet": table for name, table in tables.items() if table} | {MODEL: options}


def fitted_table(fit: FacetsFit, step: float) -> Stored:
    """Each rating's residual and model variance, in score points. Null where it does not count."""
    fitted, ratings = fit.fitted, fit.ratings
    counted = fitted.counts_for(fit.persons.extreme, ratings.codes[str(fit.options.person)])
    values = np.full((2, len(counted)), np.nan)
    values[:, ratings.row[counted]] = (
        step * fitted.residual[counted],
        step**2 * fitted.variance[counted],
    )
    return store(pl.DataFrame({"residual": values[0], "variance": values[1]}, nan_to_null=True))
