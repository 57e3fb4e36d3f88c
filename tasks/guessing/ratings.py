"""The [ratings] table of the study."""

import re
from pathlib import Path

import polars as pl

from ...schemas.errors import counted, listed
from ...schemas.study.ratings import RESERVED
from . import names
from .answers import Answers
from .columns import Identity, depends_on, distinct, write_others
from .draft import Draft
from .missing import missing_codes
from .sample import Sample
from .shape import Rated

STEPS = (1.0, 0.5, 0.25, 0.1)


def write_facets_specification(draft: Draft, path: Path, encoding: str | None) -> None:
    draft.table("ratings")
    draft.guess("A FACETS specification: it has Facets= and Models=. It names its own data.")
    draft.set("facets_spec", path)
    if encoding:
        draft.set("encoding", encoding)


def write_ratings(draft: Draft, sample: Sample, who: Identity, shape: Rated) -> list[str]:
    """Returns the kept columns."""
    frame = sample.frame
    sizes = listed(f"{name} ({distinct(frame[name]):,})" for name in shape.facets)
    if shape.facets:
        draft.guess(f"Ratings, with {counted(len(shape.facets), 'facet')}: {sizes}.")
        draft.set("facets", shape.facets)
    if taken := [name for name in shape.facets if name in RESERVED]:
        draft.ask(f"Rename the column {listed(taken)}: the outputs use that name.")
    if shape.rater in shape.facets:
        draft.set("rater", shape.rater or "")
    if len(shape.scores) > 1:
        facet = next(n for n in (shape.score_facet, "trait", "score_column") if n not in frame)
        draft.guess(f"Each of these columns is one {facet} throughout: {listed(shape.scores, 20)}.")
        draft.set("score", shape.scores)
        draft.set("score_facet", facet)
    else:
        draft.guess(f"The scores are in the column {shape.scores[0]}.")
        draft.set("score", shape.scores[0])
    _write_scale(draft, sample, shape.scores)

    others = [n for n in frame.columns if n not in (who.column, *shape.facets, *shape.scores)]
    details = [
        name for name in others if not who.repeats or depends_on(frame[name], frame[who.column])
    ]
    keep = write_others(draft, details, [name for name in others if name not in details])
    keys = [frame[name] for name in (who.column, *shape.facets) if name in frame]
    if who.column in frame and pl.DataFrame(keys).is_duplicated().any():
        draft.ask(
            "Some rows have the same examinee and facets. Add the column that tells them apart to "
            "`facets`, remove the copies, or turn on `allow_repeats`."
        )
        draft.offer("allow_repeats", True)
    _offer_design(draft, frame, who, shape)
    return keep


def _write_scale(draft: Draft, sample: Sample, columns: list[str]) -> None:
    answers = Answers.of(sample, pl.DataFrame([sample.frame[name] for name in columns]), None)
    numbers = {code: _number(code) for own in answers.counts for code in own}
    rated = [value for value in numbers.values() if value is not None]
    top = max((value for value in rated if value < 77), default=0)
    # A scale that runs on past 9 has a 9 of its own, however few got an 8.
    codes = [c for c in missing_codes(answers, ()) if not 0 <= (numbers[c] or -1) < top or top < 10]
    if top > 60:
        codes = [code for code in codes if not 0 <= (numbers[code] or -1) <= 100]
    codes += [code for code, value in numbers.items() if value is None and code not in codes]
    scores = sorted({v for code, v in numbers.items() if v is not None and code not in codes})
    if not scores:
        what = f"there are no numbers in {listed(columns)}"
        raise sample.file.refusal(what, "Give ratings as numbers, in a column called `score`.")
    if codes:
        cells = counted(int(answers.holding(codes).sum()), "cell")
        draft.guess(f"Taken as not rated, and left out: {listed(codes)} ({cells}).")
        draft.set("missing", codes)
    step = next((s for s in STEPS if all(abs(v / s - round(v / s)) < 1e-6 for v in scores)), 1.0)
    draft.guess(f"The scores run from {scores[0]:g} to {scores[-1]:g}, in steps of {step:g}.")
    if step != 1:
        draft.set("step", step)
    ends = [int(end) if end.is_integer() else end for end in (scores[0], scores[-1])]
    draft.offer("score_range", ends, "Give the rubric's range, to have any other score refused:")


def _number(code: str) -> float | None:
    return float(code.replace(",", ".")) if re.fullmatch(r"-?\d{1,9}([.,]\d+)?", code) else None


def _offer_design(draft: Draft, frame: pl.DataFrame, who: Identity, shape: Rated) -> None:
    """Shown, not set: the flow works out the design, and only the user knows what is summed."""
    draft.table("gstudy")
    for inner in shape.facets:
        for outer in shape.facets:
            if inner != outer and depends_on(frame[outer], frame[inner]):
                draft.comment(f"Each {inner} appears with only one {outer}.")
    criteria = [name for name in shape.facets if names.says(name, names.CRITERION)]
    if criteria:
        draft.offer("sum_over", criteria, "If the reported score is a sum over these:")
    sizes = {name: [1, 2, 4] for name in shape.facets if name not in criteria}
    if sizes:
        draft.offer("d_study", sizes, f"Designs to project to, for each {who.column}:")
