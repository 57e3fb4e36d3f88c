"""A raw-to-scale table that the user supplies."""

import numpy as np
import polars as pl

from ....schemas.errors import Problem, listed, raise_if_any
from ....schemas.study.reporting import ScaleSettings
from ....schemas.study.source import TableSource
from ....schemas.tables.item_inputs import RAW_TO_SCALE
from ...cache import stage
from ...reading import read_table, typed
from ...reported.scale import scale_of
from ..forms import Booklet


@stage("supplied table")
def supplied_thetas(
    source: TableSource, booklets: list[Booklet], settings: ScaleSettings
) -> list[tuple[float, ...]]:
    """For each booklet, the theta behind the scale score of each raw score."""
    table = read_table(source, RAW_TO_SCALE.columns)
    frame = typed(table, RAW_TO_SCALE).select(list(RAW_TO_SCALE.columns)).with_row_index("row")
    scale, problems, thetas = scale_of(settings), [], []
    for booklet in booklets:
        for_it = [
            pl.col(name).eq_missing(own) | pl.col(name).is_null()
            for name, own in booklet.place.items()
        ]
        rows = frame.filter(for_it).sort("raw_score")
        low, points = booklet.lowest_raw_score, sum(item.points for item in booklet.operational)
        which = "".join(f", {name} {own}" for name, own in booklet.place.items() if own)
        theta = (rows["scale_score"].to_numpy() - scale.intercept) / scale.slope
        off_scale = np.abs(scale.report(theta) - rows["scale_score"].to_numpy()) > 1e-9
        if rows["raw_score"].to_list() != list(range(low, low + points + 1)):
            absent = sorted(set(range(low, low + points + 1)) - set(rows["raw_score"]))
            what = (
                f"it does not have one row for each raw score from {low} to {low + points}{which}"
            )
            what += f" (none for {listed(absent)})" if absent else ""
            problems.append(Problem(table.name, what, "Supply the table for the items that count."))
        for bad, what in (
            (np.diff(theta, prepend=-np.inf) < 0, "scale scores fall as raw scores rise"),
            (off_scale, "some scale scores are past the scale's ends or have too many decimals"),
        ):
            if bad.any():
                places = table.places(rows["row"].filter(bad), "scale_score")
                problems.append(Problem(table.name, what + which, "Correct them.", places))
        thetas.append(tuple(theta.tolist()))
    raise_if_any(problems)
    return thetas
