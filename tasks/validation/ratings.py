"""The `validate` task of a rated assessment, for a ratings table or a FACETS specification."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from ...schemas.errors import STUDY, Problem, counted, listed, raise_if_any, refusal
from ...schemas.study.ratings import RESERVED, RatingSource
from ...schemas.tables.ratings import SCORES, long_ratings
from ...schemas.tables.shared import HARMLESS_COLUMNS, NORM_COLUMNS, PATTERN, SCALE_COLUMNS
from ..cache.store import Frame, StoredFile, store, store_json
from ..cache.task import cached_task
from ..facets_file import read_specification
from ..files.names import Spellings
from ..tables import as_source, store_checked
from .panel import ID, RatingPanel, match_facets
from .ratings_file import (
    LocatedRatings,
    RatingsRead,
    find_off_scale,
    find_repeats,
    note_rare_ends,
    note_rare_labels,
    read_ratings,
)


@dataclass(frozen=True)
class CheckedRatings:
    """Checked ratings, with the examinees and where each rating came from."""

    panel: RatingPanel
    people: pl.LazyFrame  # person_id and the kept columns, with those who have no rating
    origins: pl.LazyFrame  # where each rating was written
    input_name: str
    left_out: dict[str, int]  # cells or observations that hold no rating, by reason
    specified: StoredFile  # JSON: the model as a FACETS file or `score_range` states it
    notes: tuple[str, ...]

    def located(self) -> LocatedRatings:
        """The ratings with their places in the file, for messages."""
        return LocatedRatings(self.input_name, self.panel.ratings.collect(), self.origins.collect())


@cached_task("validate")
def validate_ratings(
    ratings: Frame | RatingSource,
    *,
    partial_credit: str | None = None,
    has_thresholds: bool = False,
    data_files: tuple[Path, ...] = (),
    **settings: Any,
) -> CheckedRatings:
    """Check every rating, and raise InputError with all that is wrong.

    `ratings` is a table as its file would be, and `settings` are those of [ratings]. The facet
    `partial_credit` has a scale for each element, and `has_thresholds` says that anchors will fix
    the scale. `data_files` are those that a FACETS specification opens, for the cache's key.
    """
    source = as_source(RatingSource, ratings, "ratings", **settings)
    if source.facets_spec:
        return _validate_specification(source)
    scale_facet = None if isinstance(source.score_range, tuple) else partial_credit
    return _validate_table(source, scale_facet, has_thresholds)


def _validate_table(
    source: RatingSource, scale_facet: str | None, anchored: bool
) -> CheckedRatings:
    facets = list(source.all_facets)
    raise_if_any(_find_name_clashes(facets, source.keep))
    rater = _find_rater_facet(source, facets, None)
    if scale_facet:
        (scale_facet,) = match_facets([scale_facet], facets, "`partial_credit`")
    read = read_ratings(source, rater)
    ratings, declared = read.located.ratings, source.score_range
    if scale_facet == rater and not declared:
        scale_facet = None  # raters share one rubric, however little of it each uses
    read.problems.extend(find_off_scale(read.located, source, scale_facet, anchored))
    if not (declared or anchored or ratings.is_empty()):
        read.notes.extend(note_rare_ends(ratings["score"]))
    read.notes.extend(note for f in facets if f != rater for note in note_rare_labels(ratings[f]))
    read.notes.extend(
        f"{counted(n, 'cell')} held no rating: {why}." for why, n in read.left_out.items() if n
    )

    def in_steps(ends: tuple[float, float]) -> list[int]:
        return [round(end / source.step) for end in ends]

    ranges: Any = None
    if isinstance(declared, dict):
        labels = Spellings(ratings[scale_facet].unique() if scale_facet else ())
        ranges = {labels.find(name) or name: in_steps(ends) for name, ends in declared.items()}
    elif declared:
        ranges = in_steps(declared)
    return _finish_validation(read, source, facets, rater, {"options": {"score_range": ranges}})


def _validate_specification(source: RatingSource) -> CheckedRatings:
    assert source.facets_spec is not None
    name = source.facets_spec.name
    spec = read_specification(source.facets_spec, person=source.person, encoding=source.encoding)
    facets = [facet for facet in spec.facets if facet != ID]
    raise_if_any(_find_name_clashes(facets, ()))
    stated = match_facets(source.facets, facets, "`facets`") or facets
    if unlisted := [facet for facet in facets if facet not in stated]:
        what = f"`facets` leaves out {listed(unlisted)}, which {name} has"
        raise refusal(STUDY, what, "List every facet but the examinees, or remove `facets`.")
    origins = spec.ratings.select(
        pl.when(pl.col("file") != name).then("file"), "line", column=pl.lit(None, pl.String)
    )
    ratings = spec.ratings.drop("file", "line").cast({"score": pl.Float64})
    ids = pl.concat(
        [ratings[ID].unique(maintain_order=True), pl.Series(spec.unrated, dtype=pl.String)]
    )
    notes = list(spec.notes)
    for why, (first, *_) in spec.dropped_at.items():
        # Without its value, which could name an examinee in the report.
        where = f"{first.file or ''} line {first.line}".strip()
        notes.append(f"First dropped where {why}: {where}.")
    read = RatingsRead(
        located=LocatedRatings(name, ratings, origins),
        people=ids.to_frame(),
        left_out=spec.dropped,
        notes=notes,
        problems=[],
    )
    model = {"options": spec.options, "bias": spec.bias, "bias_adjustment": spec.bias_adjustment}
    return _finish_validation(
        read, source, facets, _find_rater_facet(source, facets, spec.rater), model
    )


def _finish_validation(
    read: RatingsRead,
    source: RatingSource,
    facets: list[str],
    rater: str | None,
    model: dict[str, Any],
) -> CheckedRatings:
    """Raise InputError with the problems found and any repeats, or store the ratings."""
    located = read.located
    raise_if_any([*read.problems, *([] if source.allow_repeats else find_repeats(located))])
    if located.ratings.is_empty():
        raise refusal(
            located.name, "no row has a score", "Check `score` and `missing` in [ratings]."
        )
    ratings = store_checked(located.ratings, long_ratings(facets))
    return CheckedRatings(
        panel=RatingPanel(ratings=ratings, facets=tuple(facets), rater=rater, step=source.step),
        people=store(read.people),
        origins=store(located.origins),
        input_name=located.name,
        left_out={why: n for why, n in read.left_out.items() if n},
        specified=store_json(model),
        notes=tuple(read.notes),
    )


def _find_rater_facet(source: RatingSource, facets: list[str], specified: str | None) -> str | None:
    """The facet of raters: the study's, the specification's, or one called "rater"."""
    if source.rater:
        return match_facets([source.rater], facets, "`rater`")[0]
    return specified or Spellings(facets).find("rater")


def _find_name_clashes(facets: list[str], kept: tuple[str, ...]) -> list[Problem]:
    """Problems with facets and kept columns whose names the outputs use."""
    problems = []
    if taken := [facet for facet in facets if facet in RESERVED]:
        what = f"a facet cannot be called {listed(taken)}, which the outputs use"
        problems.append(Problem(STUDY, what, "Give it another name, in the data too."))
    output_columns = {
        *SCORES.columns,
        *PATTERN.columns,
        *SCALE_COLUMNS,
        *HARMLESS_COLUMNS,
        *NORM_COLUMNS,
    }
    if taken := [name for name in kept if name in output_columns and name != ID]:
        what = f"`keep` names {listed(taken)}, which the scores table has as well"
        remedy = "Rename the column in the file, or list it under `ignore`."
        problems.append(Problem(STUDY, what, remedy))
    return problems
