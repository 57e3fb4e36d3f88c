"""The [ratings] table of the study."""

import re
from itertools import compress

import numpy as np
import polars as pl

from ...schemas.errors import counted, listed
from ...schemas.study.source import facets_in
from ...tasks.validation.ratings_file import find_stray_scores, heading_labels
from . import doubts, names
from .answers import SampledResponses, find_doubtful_end, find_missing_codes, find_unrelated
from .columns import (
    FileSample,
    InitOptions,
    RatingColumns,
    as_numbers,
    count_distinct,
    depends_on,
    write_long_keep_and_ignore,
)
from .draft import Draft

STEPS = (1.0, 0.5, 0.25, 0.1)


def write_ratings(
    draft: Draft, sample: FileSample, id_column: str, shape: RatingColumns, told: InitOptions
) -> None:
    """Write the facets, the score columns and the scale. Raises InputError if they are unclear."""
    frame, ids, scores = sample.frame, sample.ids(id_column), shape.scores
    facets, unclear = _find_facets(frame, ids, shape.varying)
    series = names.group_series(frame.columns)
    raters = [s for s in series if names.find_column([re.sub(r"\d", "", s[0])], names.RATER)]
    if raters and sum(len(s) == len(raters[0]) for s in series) > 1 and not told.columns:
        raise sample.file.refusal(
            f"{listed(raters[0])} seem to say who gave the scores in other columns",
            "Give each marking a row of its own, with the columns `rater` and `score`.",
        )
    if not scores or not (facets or len(scores) > 1):
        raise sample.file.refusal(
            f"it is not clear which are the facets and the scores: {listed(frame.columns, 20)}",
            "Give ratings as numbers. Call the columns `rater` and `score`, or say more with "
            "--id, --kind or --columns.",
        )
    if sizes := listed(f"{name} ({count_distinct(frame[name]):,})" for name in facets):
        draft.guess(f"Ratings, with a column for each of the facets {sizes}.", facets=facets)
    all_facets = [*facets, *_write_scores(draft, sample, scores, facets, told)]
    if rater := names.find_column(all_facets, names.RATER):
        draft.set("rater", rater)
    odd = doubts.find_odd_rows(frame, ids, scores)
    doubts.ask_if_totals(draft, pl.concat([ids, *(frame[n] for n in facets)]), ids.filter(odd))
    tasks = [name for name in facets if name != rater]
    top = _write_scale(draft, sample.filter(~odd), id_column, scores, tasks)
    if top == 1 and not (rater or told.kind):
        draft.doubt("These are right/wrong scores. For a test, run init again with --kind items.")
    others = [n for n in frame.columns if n not in (id_column, *facets, *scores, *unclear)]
    write_long_keep_and_ignore(draft, frame, ids, others)
    if unclear:
        # `check` refuses a column that is listed nowhere, but a pattern might pick it unnoticed.
        ask, setting = (draft.doubt, "columns") if told.columns else (draft.ask, "score")
        ask(f"List each of these under `facets`, `{setting}` or `ignore`: {listed(unclear, 20)}.")
    if pl.DataFrame([ids, *(frame[name] for name in facets)]).is_duplicated().any():
        text = "Some rows have the same examinee and facets. Add the column that tells them apart"
        draft.ask(f"{text} to `facets`, remove the copies, or allow them.", allow_repeats=True)
    elif ids.is_unique().all():
        doubts.ask_if_transposed(draft, frame, id_column, scores)
        doubts.ask_if_repeated(draft, frame, id_column)


def _find_facets(
    frame: pl.DataFrame, ids: pl.Series, varying: list[str]
) -> tuple[list[str], list[str]]:
    """Return the columns that are facets, and those that may be.

    A column that only repeats a facet, as rater_name does rater_id, is neither.
    """
    facets, unclear = [], []
    for name in sorted(varying, key=lambda name: not names.means_only(name, names.LABELS)):
        cells = frame[name]
        fixed_by = [other for other in facets if depends_on(cells, frame[other])]
        if names.means_only(name, names.LABELS):
            if not any(depends_on(frame[other], cells) for other in fixed_by):
                facets.append(name)
        elif fixed_by or depends_on(cells, ids) or re.search(f"(?i){names.TOTAL}|sum|avg", name):
            continue
        elif cells.count() > 3 * count_distinct(cells):
            is_label = not (names.is_detail(name) or cells.has_nulls() or as_numbers(cells).count())
            (facets if is_label else unclear).append(name)
    return [name for name in varying if name in facets], unclear


def _write_scores(
    draft: Draft, sample: FileSample, scores: list[str], facets: list[str], told: InitOptions
) -> list[str]:
    """Write which columns hold the scores. Return the facets whose labels are in the headings."""
    if facets_in(told.columns):
        labels = heading_labels(sample.file.name, told.columns, scores)
        described = "; ".join(f"{f} ({listed(dict.fromkeys(labels[f].values()))})" for f in labels)
        draft.guess(f"The headings give the facets {described}.", columns=told.columns)
        return list(labels)
    if len(scores) == 1:
        draft.guess(f"The scores are in the column {scores[0]}.", score=scores[0])
        return []
    may_be_raters = [
        name for name in facets if not names.means_only(name, names.FACET | names.ITEM)
    ]
    is_criterion = may_be_raters or names.mentions(scores[0], names.CRITERION)
    options = ("rater", "criterion", "trait", "score_column")[bool(is_criterion) :]
    facet = next(name for name in options if name not in sample.frame)
    draft.guess(
        f"Each of these is one {facet} throughout: {listed(scores, 20)}.", score_facet=facet
    )
    draft.set("columns" if told.columns else "score", told.columns or scores)
    if names.are_two_way(scores):
        draft.doubt(
            f"Headings such as {scores[0]} and {scores[-1]} seem to name two things, but each is "
            f"taken as one {facet}. To split them into facets, run init again with a pattern such "
            'as --columns "{rater}_{criterion}".'
        )
    return [facet]


def _write_scale(
    draft: Draft, sample: FileSample, id_column: str, columns: list[str], tasks: list[str]
) -> float:
    """Write `missing`, `step` and `score_range`, and return the highest score."""
    texts = pl.DataFrame([sample.frame[name] for name in columns])
    answers = SampledResponses.from_wide(sample, texts)
    top = np.fmax.reduce(answers.numbers(find_missing_codes(answers)), axis=None, initial=0)
    for value in np.unique(answers.numbers(())):
        top = value if top < value <= top + 2 else top
    # A number within the scale or just past its end is judged below, by how it behaves.
    if codes := find_missing_codes(answers, [*map(str, range(101 if top > 60 else int(top) + 1))]):
        cells = counted(int(answers.cells_with(codes).sum()), "cell")
        draft.guess(f"Taken as not rated, and left out: {listed(codes)} ({cells}).", missing=codes)
    numbers = answers.numbers(codes)
    unread = np.unique(answers.cells[np.isnan(numbers) & ~answers.cells_with([None, *codes])])
    if words := listed(answers.values[i] for i in unread):
        draft.ask(f"Correct these ratings, or list them under `missing`: {words}.")
    column, row = np.nonzero(np.isfinite(numbers))
    if len(set(score := numbers[column, row])) < 2:
        raise sample.file.refusal(f"no two numbers differ in {listed(columns)}", "Check the file.")
    step = next((s for s in STEPS if np.allclose(score / s, np.round(score / s), 0, 1e-6)), 1.0)
    steps = np.round(score / step).astype(np.int64)
    is_stray = np.isin(steps, find_stray_scores(steps))
    person = sample.ids(id_column).rank("dense").fill_null(0).to_numpy()[row]
    is_stray |= score == find_doubtful_end(person[~is_stray], column[~is_stray], score[~is_stray])
    seen = f"The scores seen run from {score.min():g} to {score.max():g}, in steps of {step:g}."
    lowest, highest = float(score[~is_stray].min()), float(score[~is_stray].max())
    ends = [int(end) if end.is_integer() else end for end in (lowest, highest)]
    draft.guess(f"{seen} Confirm that `score_range` is the rubric's.", step=step, score_range=ends)
    if is_stray.any():
        strays = listed(f"{value:g}" for value in np.unique(score[is_stray]))
        draft.ask(
            f"`score_range` leaves out {strays}, which does not behave like an end of the scale. "
            "If it is a score, widen the range. If it means no rating, list it under `missing`. "
            "If it is a slip, correct the file."
        )
    if unlike := listed(compress(columns, find_unrelated(numbers))):
        draft.doubt(f"{unlike} does not rise with the other scores. It may belong in `facets`.")
    for labels in (pl.Series(columns)[column], *(sample.frame[name][row] for name in tasks)):
        ratings = pl.DataFrame({"label": labels, "score": score})
        doubts.ask_if_scales_differ(draft, ratings.filter(~is_stray))
    return ends[1]
