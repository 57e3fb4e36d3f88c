"""The [ratings] table of the study."""

import re
from itertools import compress

import numpy as np
import polars as pl

from ...schemas.errors import counted, listed
from ...schemas.study.source import facets_in
from ...tasks.validation.ratings_file import heading_labels, stray_scores
from . import doubts, names
from .answers import Answers, doubtful_end, missing_codes, unrelated
from .columns import FileSample, RatingColumns, Told, as_numbers, depends_on, distinct, write_others
from .draft import Draft

STEPS = (1.0, 0.5, 0.25, 0.1)


def write_ratings(
    draft: Draft, sample: FileSample, who: str, shape: RatingColumns, told: Told
) -> None:
    """Add the facets, the score columns and the scale to `draft`."""
    frame, ids, scores = sample.frame, sample.ids(who), shape.scores
    facets, unclear = _facets(frame, ids, shape.varying)
    series = names.series(frame.columns)
    raters = [own for own in series if names.find([re.sub(r"\d", "", own[0])], names.RATER)]
    if raters and sum(len(own) == len(raters[0]) for own in series) > 1 and not told.columns:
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
    if sizes := listed(f"{name} ({distinct(frame[name]):,})" for name in facets):
        draft.guess(f"Ratings, with a column for each of the facets {sizes}.", facets=facets)
    every = [*facets, *_write_scores(draft, sample, scores, facets, told)]
    if rater := names.find(every, names.RATER):
        draft.set("rater", rater)
    odd = doubts.odd_rows(frame, ids, scores)
    doubts.ask_if_totals(draft, pl.concat([ids, *(frame[n] for n in facets)]), ids.filter(odd))
    top = _write_scale(draft, sample.where(~odd), who, scores, [n for n in facets if n != rater])
    if top == 1 and not (rater or told.kind):
        draft.doubt("These are right/wrong scores. For a test, run init again with --kind items.")
    others = [n for n in frame.columns if n not in (who, *facets, *scores, *unclear)]
    varying = [name for name in others if not depends_on(frame[name], ids)]
    write_others(draft, [name for name in others if name not in varying], varying)
    if unclear:
        # A column that is listed nowhere is refused, unless a pattern picks it.
        ask, setting = (draft.doubt, "columns") if told.columns else (draft.ask, "score")
        ask(f"List each of these under `facets`, `{setting}` or `ignore`: {listed(unclear, 20)}.")
    if pl.DataFrame([ids, *(frame[name] for name in facets)]).is_duplicated().any():
        text = "Some rows have the same examinee and facets. Add the column that tells them apart"
        draft.ask(f"{text} to `facets`, remove the copies, or allow them.", allow_repeats=True)
    elif ids.is_unique().all():
        doubts.ask_if_transposed(draft, frame, who, scores)
        doubts.ask_if_repeated(draft, frame, who)


def _facets(frame: pl.DataFrame, ids: pl.Series, varying: list[str]) -> tuple[list[str], list[str]]:
    """The columns that are facets, and those that may be. rater_name adds nothing to rater_id."""
    facets, unclear = [], []
    for name in sorted(varying, key=lambda name: not names.names_only(name, names.LABELS)):
        cells = frame[name]
        fixed_by = [other for other in facets if depends_on(cells, frame[other])]
        if names.names_only(name, names.LABELS):
            facets += [] if any(depends_on(frame[n], cells) for n in fixed_by) else [name]
        elif fixed_by or depends_on(cells, ids) or re.search(f"(?i){names.TOTAL}|sum|avg", name):
            continue
        elif cells.count() > 3 * distinct(cells):
            is_label = not (names.is_detail(name) or cells.has_nulls() or as_numbers(cells).count())
            (facets if is_label else unclear).append(name)
    return [name for name in varying if name in facets], unclear


def _write_scores(
    draft: Draft, sample: FileSample, scores: list[str], facets: list[str], told: Told
) -> list[str]:
    """Returns the facets whose labels are in the headings."""
    if facets_in(told.columns):
        labels = heading_labels(sample.file.name, told.columns, scores)
        found = "; ".join(f"{f} ({listed(dict.fromkeys(labels[f].values()))})" for f in labels)
        draft.guess(f"The headings give the facets {found}.", columns=told.columns)
        return list(labels)
    if len(scores) == 1:
        draft.guess(f"The scores are in the column {scores[0]}.", score=scores[0])
        return []
    may_be_raters = [
        name for name in facets if not names.names_only(name, names.FACET | names.ITEM)
    ]
    is_criterion = may_be_raters or names.says(scores[0], names.CRITERION)
    options = ("rater", "criterion", "trait", "score_column")[bool(is_criterion) :]
    facet = next(name for name in options if name not in sample.frame)
    draft.guess(
        f"Each of these is one {facet} throughout: {listed(scores, 20)}.", score_facet=facet
    )
    draft.set(*(("columns", told.columns) if told.columns else ("score", scores)))
    if names.are_two_way(scores):
        draft.doubt(
            f"Headings such as {scores[0]} and {scores[-1]} seem to name two things, but each is "
            f"taken as one {facet}. To split them into facets, run init again with a pattern such "
            'as --columns "{rater}_{criterion}".'
        )
    return [facet]


def _write_scale(
    draft: Draft, sample: FileSample, who: str, columns: list[str], tasks: list[str]
) -> float:
    """Write `missing`, `step` and `score_range`, and return the highest score."""
    answers = Answers.of(sample, pl.DataFrame([sample.frame[name] for name in columns]))
    top = np.fmax.reduce(answers.numbers(missing_codes(answers, ())), axis=None, initial=0)
    for value in np.unique(answers.numbers(())):
        top = value if top < value <= top + 2 else top
    # A number within the scale or just past its end is judged below, by how it behaves.
    if codes := missing_codes(answers, [*map(str, range(101 if top > 60 else int(top) + 1))]):
        cells = counted(int(answers.holding(codes).sum()), "cell")
        draft.guess(f"Taken as not rated, and left out: {listed(codes)} ({cells}).", missing=codes)
    x = answers.numbers(codes)
    unread = np.unique(answers.cells[np.isnan(x) & ~answers.holding([None, *codes])])
    if words := listed(answers.values[at] for at in unread):
        draft.ask(f"Correct these ratings, or list them under `missing`: {words}.")
    column, row = np.nonzero(np.isfinite(x))
    if len(set(score := x[column, row])) < 2:
        raise sample.file.refusal(f"no two numbers differ in {listed(columns)}", "Check the file.")
    step = next((s for s in STEPS if np.allclose(score / s, np.round(score / s), 0, 1e-6)), 1.0)
    steps = np.round(score / step).astype(np.int64)
    odd = np.isin(steps, stray_scores(steps))
    person = sample.ids(who).rank("dense").fill_null(0).to_numpy()[row]
    odd |= score == doubtful_end(person[~odd], column[~odd], score[~odd])
    seen = f"The scores seen run from {score.min():g} to {score.max():g}, in steps of {step:g}."
    ends = [
        int(end) if end.is_integer() else end for end in map(float, np.sort(score[~odd])[[0, -1]])
    ]
    draft.guess(f"{seen} Confirm that `score_range` is the rubric's.", step=step, score_range=ends)
    if odd.any():
        draft.ask(
            f"`score_range` leaves out {listed(f'{v:g}' for v in np.unique(score[odd]))}, which "
            "does not behave like an end of the scale. If it is a score, widen the range. If it "
            "means no rating, list it under `missing`. If it is a slip, correct the file."
        )
    if unlike := listed(compress(columns, unrelated(x))):
        draft.doubt(f"{unlike} does not rise with the other scores. It may belong in `facets`.")
    for labels in (pl.Series(columns)[column], *(sample.frame[name][row] for name in tasks)):
        doubts.ask_if_scales_differ(draft, pl.DataFrame({"of": labels, "x": score}).filter(~odd))
    return ends[1]
