"""G theory: the G study, its D studies, and each examinee's conditional SEM."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from ...psychometrics.gtheory import (
    ConditionalSems,
    Design,
    DStudy,
    GStudy,
    cheapest_design,
    conditional_sems,
    d_study,
    g_study,
    person_study,
)
from ...schemas.errors import STUDY, listed, refusal
from ...schemas.study.ratings import GStudySettings
from ...schemas.tables.ratings import CHEAPEST_DESIGN, COMPONENTS, CSEMS, D_STUDY
from ..cache.store import StoredFile, store_json
from ..cache.task import cached_task
from ..scoring.ratings import Cut
from ..tables import build_frame, read_columns, store_checked
from ..validation.g_design import GDesign, blaming_setting, read_design
from ..validation.panel import ID, PERSON, RatingPanel

MOST_DESIGNS = 10_000
MOST_PROJECTED_ROWS = 2_000_000
_ARRAYS = ("variance", "se", "df", "mean_square")  # the fields of `GStudy` that are arrays


@dataclass(frozen=True)
class VarianceComponents:
    """A G study's `components` table, and the study itself for the D studies."""

    components: pl.LazyFrame
    study: StoredFile  # JSON: the fields of `GStudy`
    notes: tuple[str, ...]

    def read(self) -> GStudy:
        """The G study, rebuilt from its stored JSON."""
        fields = self.study.read_json()
        fields |= {name: np.array(fields[name]) for name in _ARRAYS}
        fields |= {n: TypeAdapter(Design).validate_python(fields[n]) for n in ("design", "layout")}
        return GStudy(**fields | {"fixed": frozenset(fields["fixed"])})


@cached_task("g study")
def estimate_components(
    plan: GDesign, method: Literal["auto", "anova", "reml"]
) -> VarianceComponents:
    """Estimate the variance components of the design, by ANOVA or REML."""
    study = g_study(*plan.read(), plan.design, fixed=plan.fixed, method=method, rater=plan.rater)
    includes = [
        "; ".join(part for part, holder in study.confounded.items() if holder == effect) or None
        for effect in study.effects
    ]
    labels = {"effect": study.effects, "includes": pl.Series(includes, dtype=pl.String)}
    table = build_frame(
        {n: labels[n] if n in labels else getattr(study, n) for n in COMPONENTS.columns}
    )
    fields: dict[str, Any] = vars(study) | {"fixed": sorted(study.fixed)}
    for name in ("design", "layout"):
        nests = {facet: sorted(outer) for facet, outer in fields[name].nested_in.items()}
        fields[name] = {"facets": fields[name].facets, "nested_in": nests}
    return VarianceComponents(
        store_checked(table, COMPONENTS), store_json(fields), tuple(_list_notes(study))
    )


def _list_notes(study: GStudy) -> Iterator[str]:
    if not study.converged:
        yield "REML did not converge, so the G study's components and D studies are in doubt."
    if study.relabelled:
        yield (
            f"The labels of {listed(study.relabelled)} recur, and the design takes them as new "
            "levels in each nest. If they are the same ones, write the design as crossed."
        )
    if study.confounded:
        yield (
            f"These ratings cannot separate {listed(study.confounded)} from higher effects, "
            "which include them: see components."
        )
    if left_out := study.n_scores - study.n_estimated_from:
        yield (
            f"The G study's components leave out {left_out:,} ratings of incomplete scripts, which "
            'count everywhere else. `method = "reml"` in [gstudy] uses all, but is far slower.'
        )
    if not study.exact:
        yield (
            "With so many raters, REML estimated its traces: components may differ from the "
            "exact ones by about a tenth of their standard errors."
        )


@dataclass(frozen=True)
class GReliability:
    """The study as it was run, for the manifest. Errors are in the points of a G-study score."""

    design: str
    layout: str
    sizes: dict[str, float]
    method: str
    converged: bool
    exact: bool
    grand_mean: float
    dependability: float
    generalizability: float
    generalizability_as_assigned: float
    sem_absolute: float
    sem_relative: float


@dataclass(frozen=True)
class DStudies:
    """The reliability of the design as run, and the tables of projected designs."""

    as_run: GReliability
    tables: dict[str, pl.LazyFrame] = field(default_factory=dict)
    sizes: tuple[dict[str, float], ...] = ()  # of each projected design
    notes: tuple[str, ...] = ()


def resolve_d_studies(
    panel: RatingPanel, plan: GDesign, settings: GStudySettings
) -> GStudySettings:
    """[gstudy] with facets spelt as in the data.

    Raises InputError if it varies a facet that is unknown or summed, or asks for too many designs.
    """
    update: dict[str, Any] = {}
    for setting in ("d_study", "costs", "limits"):
        also = ["score"] if setting == "costs" else []
        given = getattr(settings, setting)
        update[setting] = {
            panel.resolve_facets([n], f"`{setting}`", *also)[0]: given[n] for n in given
        }
        if summed := [facet for facet in update[setting] if facet in plan.summed]:
            what = f"[gstudy] sums over {listed(summed)}, so `{setting}` cannot vary it"
            raise refusal(STUDY, what, "Take it out of one of them.")
    if math.prod(map(len, settings.d_study.values())) > MOST_DESIGNS:
        raise refusal(STUDY, f"`d_study` has more than {MOST_DESIGNS:,} designs", "Try fewer.")
    if settings.d_design is not None:
        update["d_design"] = str(read_design(panel, settings.d_design, "d_design"))
    return settings.model_copy(update=update)


@cached_task("d study")
def run_d_studies(
    estimated: VarianceComponents, settings: GStudySettings, located: list[Cut], rater: str | None
) -> DStudies:
    """The D study of the design as it was run, and of those that the settings ask for."""
    cuts = {cut.name: cut.g_score for cut in located}
    study, notes = estimated.read(), []
    run = d_study(study)
    if settings.d_study or settings.d_design:
        with blaming_setting("d_study"):
            designs = [d_study(study, settings.d_study, design=settings.d_design)]
    else:
        designs = [run, *_project_nearby(study, rater)]
    table = pl.concat(_tabulate_designs(projection, run, cuts) for projection in designs)
    tables = {"d_study": store_checked(table, D_STUDY)}
    with blaming_setting("costs or limits"):
        try:
            tables["cheapest_design"] = _tabulate_cheapest(study, settings, cuts)
        except ValueError as error:
            if settings.costs or settings.limits:
                raise
            notes.append(f"There is no cheapest design. {error}")
    figures = _tabulate_designs(run, run, {}).fill_null(math.nan).row(0, named=True)
    as_run = GReliability(
        design=str(study.design),
        layout=str(study.layout),
        **{n: getattr(study, n) for n in ("sizes", "method", "converged", "exact", "grand_mean")},
        **{name: figures[name] for name in figures.keys() & GReliability.__annotations__},
    )
    sizes = [{f: row[f"n_{f}"] for f in run.sizes} for row in table.iter_rows(named=True)]
    return DStudies(as_run=as_run, tables=tables, sizes=tuple(sizes), notes=tuple(notes))


def _project_nearby(study: GStudy, rater: str | None) -> Iterator[DStudy]:
    """Designs that differ from the one run in one facet, where the data can project to them."""
    for facet, size in study.sizes.items():
        if facet not in study.fixed | study.layout.nested_in[PERSON]:
            tried = {1, 2, 3, 4} if facet == rater else {max(round(size / 2), 1), 2 * round(size)}
            for other in sorted(tried - {size}):
                with suppress(ValueError):
                    yield d_study(study, {facet: [other]})


def _tabulate_designs(projection: DStudy, run: DStudy, cuts: dict[str, float]) -> pl.DataFrame:
    """The `d_study` table's rows for some designs, marking the one that was `run`."""
    same = np.isclose(projection.absolute_error_variance, run.absolute_error_variance)
    for facet, sizes in projection.sizes.items():
        same &= sizes == run.sizes[facet]
    derived = {
        "as_run": same,
        "sem_relative": np.sqrt(projection.relative_error_variance),
        "sem_absolute": np.sqrt(projection.absolute_error_variance),
    }
    return build_frame(
        {f"n_{facet}": sizes.astype(float) for facet, sizes in projection.sizes.items()}
        | {
            name: derived[name] if name in derived else getattr(projection, name)
            for name in D_STUDY.columns
        }
        | {f"dependability_at_{name}": projection.dependability_at(at) for name, at in cuts.items()}
    )


def _tabulate_cheapest(
    study: GStudy, settings: GStudySettings, cuts: dict[str, float]
) -> pl.LazyFrame:
    """The cheapest design that reaches the target, overall and at each cut."""
    rows = []
    at_cuts = cuts.items() if settings.coefficient == "dependability" else ()
    for name, cut in [(None, None), *at_cuts]:
        cheapest = cheapest_design(
            study,
            settings.target,
            settings.costs,
            coefficient=settings.coefficient,
            cut=cut,
            limits=settings.limits,
            design=settings.d_design,
        )
        aim = {"coefficient": settings.coefficient, "cut": name, "target": settings.target}
        result = {"value": cheapest.coefficient, "reached": cheapest.reached, "cost": cheapest.cost}
        rows.append(aim | {f"n_{facet}": n for facet, n in cheapest.sizes.items()} | result)
    return store_checked(pl.DataFrame(rows), CHEAPEST_DESIGN)


@dataclass(frozen=True)
class PersonCsems:
    """Conditional SEMs as rated, with each examinee's components, and as projected."""

    components: pl.LazyFrame | None = None
    projected: pl.LazyFrame | None = None
    notes: tuple[str, ...] = ()


@cached_task("csem")
def compute_csems(
    plan: GDesign,
    people: pl.LazyFrame,
    method: Literal["reml", "anova"],
    sizes: tuple[dict[str, float], ...],
    layout: str | None,
) -> PersonCsems:
    """Each examinee's conditional SEMs, for the ratings they had and at each of `sizes`.

    `layout` is `d_design` of [gstudy]. If the ratings allow none, the result has only a note.
    """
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
        return PersonCsems(notes=(f"There are no conditional SEMs. {error}",))
    ids = plan.persons.collect()[ID].gather(study.persons)
    place = read_columns(people, [ID]).join(
        ids.to_frame().with_row_index(), on=ID, maintain_order="left"
    )

    def tabulate(
        csems: ConditionalSems, first: dict[str, Any], last: dict[str, Any]
    ) -> pl.DataFrame:
        # Relative error is measured against the other examinees.
        relative = csems.relative * (np.nan if plan.obstacle else 1)
        errors = {"csem_absolute": csems.absolute, "csem_relative": relative}
        columns = {ID: ids, **first, "g_score": study.mean_score, **errors}
        frame = build_frame(columns | {"csem_reason": csems.reason} | last)
        return frame.with_columns(pl.col("csem_reason").replace("", None))[place["index"]]

    components = {f"variance_{effect}": values for effect, values in study.components.items()}
    as_rated = tabulate(conditional_sems(study), {"n_scores": study.n_scores}, components)
    kept = sizes[: max(MOST_PROJECTED_ROWS // len(ids), 1)]
    projected = [
        tabulate(conditional_sems(study, n, design=layout), {f"n_{f}": n[f] for f in n}, {})
        for n in kept
    ]
    note = f"projected_csems has the first {len(kept):,} of the D study's designs only."
    return PersonCsems(
        store_checked(as_rated, CSEMS),
        store_checked(pl.concat(projected), CSEMS) if projected else None,
        (note,) if len(kept) < len(sizes) else (),
    )
