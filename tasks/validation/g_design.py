"""The G study's design and scores, checked against the ratings before anything is estimated."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ...psychometrics.arrays import Floats, Ints
from ...psychometrics.gtheory import Design, infer_design, parse_design, sum_over
from ...psychometrics.gtheory.gstudy import require_estimable
from ...psychometrics.gtheory.observations import check_observations
from ...psychometrics.long import combine
from ...schemas.errors import STUDY, counted, listed, refusal
from ..cache.store import store
from ..cache.task import cached_task
from .panel import ID, PERSON, RatingPanel, encode_facets, sort_labels

MOST_DEFAULT_FACETS = 4  # each further one doubles the number of effects
FEW_EXAMINEES = 30  # scored on anchors, so few can seem to contradict a design that is right


@dataclass(frozen=True)
class GDesign:
    """Without `scores` there is no G theory, and `obstacle` says why."""

    scores: pl.LazyFrame | None = None  # score, then a code for the person and each facet
    persons: pl.LazyFrame | None = (
        None  # by code: person_id, and the ratings in each of their scores
    )
    nested_in: dict[str, tuple[str, ...]] | None = None
    fixed: tuple[str, ...] = ()
    summed: tuple[str, ...] = ()
    rater: str | None = None
    obstacle: str | None = None  # to the G study; each person's own CSEM may still be had
    notes: tuple[str, ...] = ()

    @property
    def design(self) -> Design:
        nests = self.nested_in or {}
        return Design(tuple(nests), {facet: frozenset(own) for facet, own in nests.items()})

    def read(self) -> tuple[Floats, dict[str, Ints]]:
        assert self.scores is not None
        columns = {column.name: column.to_numpy() for column in self.scores.collect()}
        return columns.pop("score"), columns


@contextmanager
def blaming_setting(setting: str) -> Iterator[None]:
    """What the mathematics refuses here is a fault in the study file."""
    try:
        yield
    except ValueError as error:
        raise refusal(STUDY, f"[gstudy] {setting} cannot be used", str(error)) from None


def read_design(panel: RatingPanel, formula: str, setting: str) -> Design:
    with blaming_setting(setting):
        design = parse_design(formula)
        own = {facet: panel.named([facet], f"`{setting}`", PERSON)[0] for facet in design.facets}
        nests = {own[f]: frozenset(own[n] for n in nests) for f, nests in design.nested_in.items()}
        return Design(tuple(own.values()), nests)


@cached_task("design")
def plan_design(
    panel: RatingPanel,
    formula: str | None,
    over: tuple[str, ...],
    fixed: tuple[str, ...],
    anchored: bool,
) -> GDesign:
    over, fixed = tuple(panel.named(over, "`sum_over`")), tuple(panel.named(fixed, "`fixed`"))
    design = read_design(panel, formula, "design") if formula is not None else None
    if both := [facet for facet in over if facet in fixed or (design and facet in design.facets)]:
        what = f"[gstudy] sums over {listed(both)}, so it cannot be in `design` or `fixed`"
        raise refusal(STUDY, what, "Take it out of one of them.")
    ratings = panel.ratings.collect()
    if ratings.drop("score").is_duplicated().any():
        return GDesign(summed=over, obstacle="Some ratings are repeated.")
    table, plan = _scores(ratings, GDesign(fixed=fixed, summed=over, rater=panel.rater))
    scores, codes = table["score"].to_numpy(), {c.name: c.to_numpy() for c in table.drop("score")}
    if design is None:
        return _default(scores, codes, plan)
    if table.select(table[facet] for facet in design.facets).is_duplicated().any():
        rest = listed(facet for facet in codes if facet not in design.facets)
        what = f"[gstudy] design leaves out {rest}, so an examinee has several scores in a cell"
        raise refusal(STUDY, what, "Add it to `design`, or list it under `sum_over`.")
    plan, persons = _with_design(plan, design), table[PERSON].n_unique()
    with blaming_setting("design"):
        try:
            require_estimable(check_observations(scores, codes, design, fixed))
        except ValueError as error:
            if persons > 1 and not (anchored and persons < FEW_EXAMINEES):
                raise
            check_observations(scores, codes, design, fixed, checked=False)
            return replace(plan, obstacle=f"There are too few examinees. {error}")
    return plan


def _scores(ratings: pl.DataFrame, plan: GDesign) -> tuple[pl.DataFrame, GDesign]:
    """The scores that G theory sees: ratings, or their complete sums."""
    scores, codes, over = ratings["score"].to_numpy(), encode_facets(ratings), plan.summed
    counts, notes = np.ones(len(scores)), []
    if over:
        # Tasks may each have their own criteria. A rater, or one examinee's own script, may not.
        others = [facet for facet in codes if facet not in (PERSON, plan.rater, *over)]
        within = [facet for facet in others if not _nested_in_persons(codes[facet], codes[PERSON])]
        sums = sum_over(scores, codes, over, within=within)
        complete, each = ~np.isnan(sums.scores), " and ".join(over)
        if not complete.any():
            what = f"[gstudy] sum_over cannot be used: no sum has a rating for every {each}"
            raise refusal(STUDY, what, f"Put {each} in the design instead.")
        if sums.n_incomplete:
            lacking = counted(sums.n_incomplete, "sum")
            notes.append(f"G theory leaves out {lacking} with a {' or '.join(over)} missing.")
        scores, counts = sums.scores[complete], sums.counts[complete]
        codes = {facet: own[complete] for facet, own in sums.facets.items()}
    ids, table = sort_labels(ratings[ID]), pl.DataFrame({"score": scores, **codes})
    made, added = (np.bincount(codes[PERSON], weights, len(ids)) for weights in (None, counts))
    persons = ids.to_frame().with_columns(ratings_per_score=added / np.maximum(made, 1))
    return table, replace(plan, scores=store(table), persons=store(persons), notes=tuple(notes))


def _nested_in_persons(levels: Ints, persons: Ints) -> bool:
    """With a single examinee there is no telling."""
    return bool(persons.any() and combine([levels, persons]).max() == levels.max())


def _with_design(plan: GDesign, design: Design) -> GDesign:
    nests = {facet: tuple(sorted(design.nested_in[facet])) for facet in design.facets}
    return replace(plan, nested_in=nests)


def _default(scores: Floats, codes: dict[str, Ints], plan: GDesign) -> GDesign:
    """The user asked for no design, so data that allow none are no fault."""
    try:
        found = infer_design(scores, codes)
    except ValueError as error:
        return GDesign(summed=plan.summed, obstacle=str(error))
    design, notes = found.design, list(plan.notes)
    if len(design.conditions) > MOST_DEFAULT_FACETS:
        remedy = "state a `design` in [gstudy], or list some under `sum_over`."
        return GDesign(
            summed=plan.summed, obstacle=f"With {len(design.conditions)} facets, {remedy}"
        )
    for facet, twin in found.left_out.items():
        why = f"cannot be told from {twin}" if twin else "has one level: results hold for it alone"
        notes.append(f"G theory leaves out {facet}, which {why}.")
    if any(design.nested_in.values()):
        notes.append(f"The ratings are nested, so the G study's design is {design}.")
    fixed = tuple(facet for facet in plan.fixed if facet in design.facets)
    if fixed:
        with blaming_setting("fixed"):
            check_observations(scores, codes, design, fixed, checked=False)
    plan = replace(_with_design(plan, design), fixed=fixed, notes=tuple(notes))
    try:
        require_estimable(check_observations(scores, codes, design, fixed))
    except ValueError as error:
        return replace(plan, obstacle=str(error))
    return plan
