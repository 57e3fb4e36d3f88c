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
FEW_EXAMINEES = 30  # an anchored study of fewer may be too small for a design that is right


@dataclass(frozen=True)
class GDesign:
    """A G study's design and scores. If there can be no G study, `obstacle` says why."""

    scores: pl.LazyFrame | None = None  # score, then a code for the person and each facet
    persons: pl.LazyFrame | None = None  # person_id and ratings_per_score, in order of code
    nested_in: dict[str, tuple[str, ...]] | None = None
    fixed: tuple[str, ...] = ()
    summed: tuple[str, ...] = ()
    rater: str | None = None
    obstacle: str | None = None  # with `scores`, conditional SEMs may still be possible
    notes: tuple[str, ...] = ()

    @property
    def design(self) -> Design:
        """The facets and their nesting."""
        nests = self.nested_in or {}
        return Design(tuple(nests), {facet: frozenset(outer) for facet, outer in nests.items()})

    def read(self) -> tuple[Floats, dict[str, Ints]]:
        """The scores, and each score's code on every facet."""
        assert self.scores is not None
        columns = {column.name: column.to_numpy() for column in self.scores.collect()}
        return columns.pop("score"), columns


@cached_task("design")
def plan_design(
    panel: RatingPanel,
    formula: str | None,
    over: tuple[str, ...],
    fixed: tuple[str, ...],
    anchored: bool,
) -> GDesign:
    """Check the design in `formula` against the ratings, or infer one if it is None.

    `over` and `fixed` are `sum_over` and `fixed` of [gstudy]. Raises InputError if the settings do
    not suit the ratings.
    """
    over, fixed = (
        tuple(panel.resolve_facets(over, "`sum_over`")),
        tuple(panel.resolve_facets(fixed, "`fixed`")),
    )
    design = read_design(panel, formula, "design") if formula is not None else None
    if both := [facet for facet in over if facet in fixed or (design and facet in design.facets)]:
        what = f"[gstudy] sums over {listed(both)}, so it cannot be in `design` or `fixed`"
        raise refusal(STUDY, what, "Take it out of one of them.")
    ratings = panel.ratings.collect()
    if ratings.drop("score").is_duplicated().any():
        return GDesign(summed=over, obstacle="Some ratings are repeated.")
    table, g_design = _build_scores(ratings, GDesign(fixed=fixed, summed=over, rater=panel.rater))
    scores, codes = table["score"].to_numpy(), {c.name: c.to_numpy() for c in table.drop("score")}
    if design is None:
        return _infer_default_design(scores, codes, g_design)
    if table.select(table[facet] for facet in design.facets).is_duplicated().any():
        rest = listed(facet for facet in codes if facet not in design.facets)
        what = f"[gstudy] design leaves out {rest}, so an examinee has several scores in a cell"
        raise refusal(STUDY, what, "Add it to `design`, or list it under `sum_over`.")
    g_design, persons = _set_nesting(g_design, design), table[PERSON].n_unique()
    with blaming_setting("design"):
        try:
            require_estimable(check_observations(scores, codes, design, fixed))
        except ValueError as error:
            if persons > 1 and not (anchored and persons < FEW_EXAMINEES):
                raise
            check_observations(scores, codes, design, fixed, checked=False)
            return replace(g_design, obstacle=f"There are too few examinees. {error}")
    return g_design


@contextmanager
def blaming_setting(setting: str) -> Iterator[None]:
    """Turn a ValueError in the block into an InputError about this [gstudy] setting."""
    try:
        yield
    except ValueError as error:
        raise refusal(STUDY, f"[gstudy] {setting} cannot be used", str(error)) from None


def read_design(panel: RatingPanel, formula: str, setting: str) -> Design:
    """Parse a design formula, with facets spelt as in the data. Raises InputError."""
    with blaming_setting(setting):
        design = parse_design(formula)
        spelling = {
            facet: panel.resolve_facets([facet], f"`{setting}`", PERSON)[0]
            for facet in design.facets
        }
        nests = {
            spelling[f]: frozenset(spelling[n] for n in nests)
            for f, nests in design.nested_in.items()
        }
        return Design(tuple(spelling.values()), nests)


def _build_scores(ratings: pl.DataFrame, g_design: GDesign) -> tuple[pl.DataFrame, GDesign]:
    """The G study's scores (ratings, or their complete sums), and the design holding them."""
    scores, codes, over = ratings["score"].to_numpy(), encode_facets(ratings), g_design.summed
    counts, notes = np.ones(len(scores)), []
    if over:
        # What makes a sum complete may differ by task, but not by rater or by examinee.
        others = [facet for facet in codes if facet not in (PERSON, g_design.rater, *over)]
        within = [
            facet for facet in others if not _is_nested_in_persons(codes[facet], codes[PERSON])
        ]
        sums = sum_over(scores, codes, over, within=within)
        complete, summed_facets = ~np.isnan(sums.scores), " and ".join(over)
        if not complete.any():
            what = (
                f"[gstudy] sum_over cannot be used: no sum has a rating for every {summed_facets}"
            )
            raise refusal(STUDY, what, f"Put {summed_facets} in the design instead.")
        if sums.n_incomplete:
            lacking = counted(sums.n_incomplete, "sum")
            notes.append(f"G theory leaves out {lacking} with a {' or '.join(over)} missing.")
        scores, counts = sums.scores[complete], sums.counts[complete]
        codes = {facet: levels[complete] for facet, levels in sums.facets.items()}
    ids, table = sort_labels(ratings[ID]), pl.DataFrame({"score": scores, **codes})
    n_scores, n_ratings = (
        np.bincount(codes[PERSON], weights, len(ids)) for weights in (None, counts)
    )
    persons = ids.to_frame().with_columns(ratings_per_score=n_ratings / np.maximum(n_scores, 1))
    return table, replace(g_design, scores=store(table), persons=store(persons), notes=tuple(notes))


def _is_nested_in_persons(levels: Ints, persons: Ints) -> bool:
    """Whether each level belongs to one examinee. False if there is only one examinee."""
    return bool(persons.any() and combine([levels, persons]).max() == levels.max())


def _set_nesting(g_design: GDesign, design: Design) -> GDesign:
    nests = {facet: tuple(sorted(design.nested_in[facet])) for facet in design.facets}
    return replace(g_design, nested_in=nests)


def _infer_default_design(scores: Floats, codes: dict[str, Ints], g_design: GDesign) -> GDesign:
    """Infer the design. Ratings that allow none give an `obstacle`, not an error."""
    try:
        inferred = infer_design(scores, codes)
    except ValueError as error:
        return GDesign(summed=g_design.summed, obstacle=str(error))
    design, notes = inferred.design, list(g_design.notes)
    if len(design.conditions) > MOST_DEFAULT_FACETS:
        remedy = "state a `design` in [gstudy], or list some under `sum_over`."
        return GDesign(
            summed=g_design.summed, obstacle=f"With {len(design.conditions)} facets, {remedy}"
        )
    for facet, twin in inferred.left_out.items():
        why = f"cannot be told from {twin}" if twin else "has one level: results hold for it alone"
        notes.append(f"G theory leaves out {facet}, which {why}.")
    if any(design.nested_in.values()):
        notes.append(f"The ratings are nested, so the G study's design is {design}.")
    fixed = tuple(facet for facet in g_design.fixed if facet in design.facets)
    if fixed:
        with blaming_setting("fixed"):
            check_observations(scores, codes, design, fixed, checked=False)
    g_design = replace(_set_nesting(g_design, design), fixed=fixed, notes=tuple(notes))
    try:
        require_estimable(check_observations(scores, codes, design, fixed))
    except ValueError as error:
        return replace(g_design, obstacle=str(error))
    return g_design
