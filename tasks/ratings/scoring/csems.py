"""Each examinee's own variance components, and the conditional SEMs that follow."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from ....psychometrics.gtheory import ConditionalSems, conditional_sems, person_study
from ....schemas.tables.rating_outputs import CSEMS
from ...cache import Stored, stage
from ...tables import frame_of, stored
from ..inputs.design import Plan
from ..panel import ID

MOST_PROJECTED_ROWS = 2_000_000


@dataclass(frozen=True)
class OwnErrors:
    components: Stored | None = None
    projected: Stored | None = None
    notes: tuple[str, ...] = ()


@stage("csem")
def own_errors(
    plan: Plan,
    people: Stored,
    method: Literal["reml", "anova"],
    sizes: tuple[dict[str, float], ...],
    layout: str | None,
) -> OwnErrors:
    """At each examinee's own numbers of ratings, and at each of `sizes`."""
    assert plan.persons is not None
    try:
        study = person_study(
            *plan.read(),
            plan.design,
            fixed=plan.fixed,
            method=method,
            checked=False,
            rater=plan.rater,
        )
    except ValueError as error:
        return OwnErrors(notes=(f"There are no conditional SEMs. {error}",))
    ids = plan.persons.read()[ID].gather(study.persons)
    place = people.read([ID]).join(ids.to_frame().with_row_index(), on=ID, maintain_order="left")

    def table(found: ConditionalSems, first: dict[str, Any], last: dict[str, Any]) -> pl.DataFrame:
        # Relative error is measured against the other examinees.
        relative = found.relative * (np.nan if plan.obstacle else 1)
        errors = {"csem_absolute": found.absolute, "csem_relative": relative}
        columns = {ID: ids, **first, "g_score": study.mean_score, **errors}
        frame = frame_of(columns | {"csem_reason": found.reason} | last)
        return frame.with_columns(pl.col("csem_reason").replace("", None))[place["index"]]

    components = {f"variance_{effect}": own for effect, own in study.components.items()}
    own = table(conditional_sems(study), {"n_scores": study.n_scores}, components)
    kept = sizes[: max(MOST_PROJECTED_ROWS // len(ids), 1)]
    projected = [
        table(conditional_sems(study, n, design=layout), {f"n_{f}": n[f] for f in n}, {})
        for n in kept
    ]
    note = f"projected_csems has the first {len(kept):,} of the D study's designs only."
    return OwnErrors(
        stored(own, CSEMS),
        stored(pl.concat(projected), CSEMS) if projected else None,
        (note,) if len(kept) < len(sizes) else (),
    )
