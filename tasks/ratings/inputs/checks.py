"""What no single cell shows: repeated ratings, and scores that do not belong to the scale."""

import numpy as np
import polars as pl

from ....psychometrics.facets.ratings import LARGEST_SCORE
from ....schemas import limits
from ....schemas.errors import STUDY, Problem, counted, listed
from ....schemas.study.ratings import RatingSource
from ....schemas.tables.rating_inputs import NOT_A_RATING
from ...reading import response_code
from ...reading.names import Spellings
from ..panel import between_steps, in_steps
from .read import Located

RARE = 0.01  # of the ratings
VERY_RARE = 0.002
THIN_TAIL = 0.25  # of its range: the gaps that a long scale's last few scores may leave
MOST_STRAY_CODES = 3
MOST_SLIPS = 12
_CORRECT_OR_DECLARE = (
    f"{NOT_A_RATING} If it belongs to the scale, state the scale's ends, as in "
    "`score_range = [1, 5]`."
)


def repeats(found: Located) -> list[Problem]:
    cells = found.ratings.drop("score")
    rows = cells.is_duplicated().arg_true()
    if rows.is_empty():
        return []
    repeated = cells[rows]
    first = repeated.select(pl.all_horizontal(c == c[0] for c in repeated)).to_series()
    what = f"{counted(len(rows) - repeated.n_unique(), 'rating')} repeated for the same "
    remedy = (
        "Remove the repeats, or add a facet such as occasion that tells them apart. "
        "To count each as a rating of its own, set `allow_repeats = true`."
    )
    return [found.problem(rows.filter(first), what + listed(cells.columns, 20), remedy)]


def off_the_scale(
    found: Located, source: RatingSource, scale_facet: str | None, anchored: bool
) -> list[Problem]:
    """`anchored` thresholds say which scores there are, as a declared range does."""
    score, declared = found.ratings["score"], source.score_range
    nearest, between = in_steps(score, source.step), between_steps(score, source.step)
    problems = found.where(
        between,
        "between two categories",
        f"Scores go in steps of {source.step:g}. If half points are categories of their own, "
        "set `step = 0.5` in [ratings].",
    )
    if isinstance(declared, dict):
        return problems + _outside_own_range(found, source, declared, scale_facet)
    if declared:
        return problems + _outside(found, source, declared, pl.repeat(True, len(score), eager=True))
    huge = (score / source.step).abs() > LARGEST_SCORE
    whole = nearest.filter(~between & ~huge).to_numpy().astype(np.int64)
    stray = huge | nearest.is_in([] if anchored else _strays(whole))
    problems += found.where(stray, "far from all the others", _CORRECT_OR_DECLARE)
    if scale_facet and not (anchored or stray.any() or between.any()):
        own = pl.DataFrame({"steps": nearest.cast(pl.Int64), "of": found.ratings[scale_facet]})
        for (label,), rows in own.group_by("of", maintain_order=True):
            if values := _strays(rows["steps"].to_numpy()):
                cut_off = (own["of"] == label) & nearest.is_in(values)
                stray |= cut_off
                what = f"far from all the others for {label}"
                problems += found.where(cut_off, what, _CORRECT_OR_DECLARE)
    if not (anchored or stray.any()):
        lone = nearest.is_in(_lone_ends(whole))
        what = "at an end of the scale that hardly any other reaches"
        problems += found.where(lone, what, _CORRECT_OR_DECLARE)
    if not stray.any() and len(whole) and np.ptp(whole) >= limits.CATEGORIES:
        what = f"the scores run from {score.min():g} to {score.max():g}, which is more than the "
        remedy = "Set `step` to the distance between categories, or round the scores to fewer."
        problems.append(
            Problem(found.name, f"{what}limit of {limits.CATEGORIES} categories", remedy)
        )
    return problems


def stray_scores(steps: np.ndarray) -> list[float]:
    """The scores, counted in steps, that would be refused on a scale with no declared range."""
    return _strays(steps) or _lone_ends(steps)


def _strays(steps: np.ndarray) -> list[float]:
    """A few values beyond a gap, such as 9 or -99 among 1 to 5, look like missing codes."""
    values, counts = np.unique(steps, return_counts=True)
    gaps, stray = np.diff(values), np.zeros(len(values), dtype=bool)
    for place in np.flatnonzero(gaps > 1):
        above = np.arange(len(values)) > place
        for side in (above, ~above):
            fewer = side.sum() < (~side).sum() or counts[side].sum() < counts[~side].sum()
            if side.sum() <= MOST_STRAY_CODES and fewer and (~side).sum() > 1:
                usual = np.median(np.diff(values[~side]))
                rare = counts[side].sum() < RARE * counts.sum()
                wide = max(usual * (1 if rare else 2), THIN_TAIL * np.ptp(values[~side]))
                negative = values[side].max() < 0 <= values[~side].min()
                code = negative or (side is above and values[side].tolist() in ([9], [99]))
                stray |= side & (gaps[place] > (usual if code else wide))
    return values[stray].astype(float).tolist()


def _lone_ends(steps: np.ndarray) -> list[float]:
    """One 6 beside hundreds of 5s is a slip, for a real scale thins out towards its ends.

    Slips seldom repeat, so two need 160 in the next category, three 540, and ten 20,000.
    """
    values, counts = np.unique(steps, return_counts=True)
    return [
        float(values[end])
        for end, inner in ([(0, 1), (-1, -2)] if len(values) > 2 else [])
        if counts[end] < VERY_RARE * len(steps) and counts[inner] >= 20 * int(counts[end]) ** 3
    ]


def _outside(
    found: Located, source: RatingSource, ends: tuple[float, float], among: pl.Series, of: str = ""
) -> list[Problem]:
    scale = f"{ends[0]:g} to {ends[1]:g}{of}"
    outside = among & ~found.ratings["score"].is_between(ends[0] - 1e-9, ends[1] + 1e-9)
    problems = found.where(outside, f"outside {scale}", f"Correct each. {NOT_A_RATING}")
    codes = pl.Series([response_code(code) for code in source.missing], dtype=pl.String)
    if len(both := codes.filter(codes.cast(pl.Float64, strict=False).is_between(*ends))):
        what = f"the missing code {listed(both)} lies within the scores {scale}"
        problems.append(Problem(STUDY, what, "Correct `missing` or `score_range`."))
    return problems


def _outside_own_range(
    found: Located, source: RatingSource, ranges: dict[str, tuple[float, float]], facet: str | None
) -> list[Problem]:
    if facet is None:
        remedy = "Name their facet with `partial_credit` in [mfrm]."
        return [Problem(STUDY, "`score_range` gives several elements a range each", remedy)]
    labels = Spellings(ranges).respell(found.ratings[facet])
    problems = []
    if lacking := [label for label in labels.unique(maintain_order=True) if label not in ranges]:
        what = f"`score_range` has no range for {facet} {listed(lacking)}"
        problems.append(Problem(STUDY, what, "Give one for each."))
    for label, ends in ranges.items():
        problems += _outside(found, source, ends, labels == label, f" for {label}")
    return problems


def rare_ends(score: pl.Series) -> list[str]:
    """Notes for an undeclared scale, on which a slip of the finger becomes a new end category."""
    ends = {"lowest": score.min(), "highest": score.max()}
    return [
        f"The {name} score, {end:g}, is given only {counted(count, 'time')}. If it is not on the "
        "scale, correct it. State the scale's ends with `score_range` to have them checked."
        for name, end in ends.items()
        if (count := int((score == end).sum())) < VERY_RARE * len(score)
    ]


def rare_labels(labels: pl.Series) -> list[str]:
    """A note for tasks or criteria so seldom used that they look mistyped."""
    counts = labels.alias("label").value_counts().sort("label")
    rare = counts.filter(pl.col("count") <= MOST_SLIPS, pl.col("count") < RARE * pl.max("count"))
    names = listed(map(repr, rare["label"]))
    return [f"Hardly any rating has {labels.name} {names}. Is it mistyped?"] if rare.height else []
