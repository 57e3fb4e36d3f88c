"""From a table of ratings, long or wide, to one row for each rating, and its faults."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ...psychometrics.facets.ratings import LARGEST_SCORE
from ...schemas import limits
from ...schemas.errors import STUDY, Place, Problem, counted, listed, raise_if_any, refusal
from ...schemas.study.ratings import RatingSource
from ...schemas.study.source import (
    Labels,
    check_plain_names,
    match_headings,
    split_headings,
    unmatched_patterns,
)
from ...schemas.tables.ratings import NOT_A_RATING, ratings_file
from ..files.codes import response_code
from ..files.names import Spellings, fold_name, missing_column, unify_spellings
from ..files.rows import ROW_NAMES, RowNumbers, first_few
from ..files.table import TextTable, convert_with_problems, read_table
from ..files.wide import no_column_matches
from .panel import ID, convert_to_steps, is_between_steps

RARE = 0.01  # of the ratings
VERY_RARE = 0.002
THIN_TAIL = 0.25  # the widest gap allowed near the end of a scale, as a share of its range
MOST_STRAY_CODES = 3
MOST_SLIPS = 12  # a label used more often than this is not taken for a typing error
_CORRECT_OR_DECLARE = (
    f"{NOT_A_RATING} If it belongs to the scale, state the scale's ends, as in "
    "`score_range = [1, 5]`."
)


@dataclass(frozen=True)
class LocatedRatings:
    """Ratings, with where each was written."""

    name: str
    ratings: pl.DataFrame
    origins: pl.DataFrame  # file (null if there is only one), line and column

    def problem(self, rows: RowNumbers, what: str, remedy: str) -> Problem:
        """A problem that points to the first few of these rows in the file."""
        places = []
        for row in first_few(rows):
            file, line, column = self.origins.row(row)
            places.append(
                Place(line=line, column=column, value=f"{self.ratings['score'][row]:g}", file=file)
            )
        return Problem(self.name, what, remedy, places=tuple(places))

    def where(self, faulty: pl.Series, what: str, remedy: str) -> list[Problem]:
        """A problem such as "3 scores outside 1 to 5", if any rating is `faulty`."""
        rows = faulty.arg_true()
        if rows.is_empty():
            return []
        return [self.problem(rows, f"{counted(len(rows), 'score')} {what}", remedy)]


@dataclass(frozen=True)
class RatingsRead:
    """What was read from a ratings file, with the notes and problems found so far."""

    located: LocatedRatings
    people: pl.DataFrame  # person_id and the kept columns, in order of first appearance
    left_out: dict[str, int]  # cells without a rating, by reason
    notes: list[str]
    problems: list[Problem]


def read_ratings(source: RatingSource, rater: str | None) -> RatingsRead:
    """Read a long or wide ratings table into one row for each rating.

    Raises InputError if a column is absent. Faults in the cells are returned in `problems`.
    """
    named = [*source.keep, *source.facet_columns, source.id]
    table = read_table(source, [*named, *(() if source.columns else source.score), *source.ignore])
    if source.columns:
        source = _expand_column_patterns(table, source, named)
    schema = ratings_file(source)
    raise_if_any(_find_absent_columns(table, source, list(schema.columns)))
    blanked, coded_missing = _blank_missing_codes(table, source)
    frame, problems = convert_with_problems(replace(table, frame=blanked), schema)
    problems += _find_unused_columns(table, [*schema.columns, *source.ignore], source.id)
    has_score = pl.any_horizontal(frame[name].is_not_null() for name in source.score)
    rated = frame.select(has_score).to_series()
    usable, notes = frame[source.id].is_not_null(), []
    for name in (source.id, *source.facet_columns):
        rows = (rated & frame[name].is_null()).arg_true()
        if name != source.id and len(rows):
            what = f"{counted(len(rows), 'row')} with a score but no {name}"
            problems.append(
                Problem(table.name, what, "Fill them in.", places=table.places(rows, name))
            )
            usable &= frame[name].is_not_null()
        if source.exact_labels:
            continue
        if name in (source.id, rater):
            problems += _find_similar_ids(table, name)
        elif respelt := _find_respellings(frame[name]):
            frame = frame.with_columns(frame[name].replace(respelt))
            pairs = listed(f"{variant!r} as {label!r}" for variant, label in respelt.items())
            notes.append(f"In {name}, other spellings of a label were read as that label: {pairs}.")
    problems += _find_kept_conflicts(table, source)
    located = _reshape_to_long(table, frame, source, usable)
    blank = frame.height * len(source.score) - located.ratings.height - coded_missing
    left_out = {"the score is blank": blank, "the score is a missing code": coded_missing}
    return RatingsRead(
        located=located,
        people=_list_people(frame, source),
        left_out=left_out,
        notes=notes,
        problems=problems,
    )


def _expand_column_patterns(
    table: TextTable, source: RatingSource, named: list[str]
) -> RatingSource:
    """The settings, with `score` and `ignore` as the columns that the patterns pick."""
    taken = {*named, *source.ignore, ROW_NAMES}
    others = [name for name in table.frame.columns if name not in taken]
    if idle := unmatched_patterns(source.columns, others):
        raise no_column_matches(table.name, idle, others)
    scores, ignored = (
        match_headings(source.columns, others),
        match_headings(source.ignore, table.frame.columns),
    )
    try:
        check_plain_names(scores)
    except ValueError as error:
        raise refusal(table.name, str(error), "Or list it under `ignore`.") from None
    return source.model_copy(update={"score": tuple(scores), "ignore": tuple(ignored)})


def heading_labels(file: str, patterns: Sequence[str], headings: Sequence[str]) -> Labels:
    """For each facet in the patterns, each score column's label. Raises InputError."""
    try:
        return split_headings(patterns, headings)
    except ValueError as error:
        remedy = "Put more of the headings' fixed text in the pattern, or rename the columns."
        raise refusal(file, str(error), remedy) from None


def _find_absent_columns(
    table: TextTable, source: RatingSource, needed: list[str]
) -> Iterator[Problem]:
    others = [name for name in table.frame.columns if name not in (*needed, *source.ignore)]
    set_score = "Set `score` to the column of scores."
    if len(others) > 1 and not source.is_wide:
        wide = ", ".join(f'"{name}"' for name in others[:12])
        set_score += f" With a column for each criterion, list them: `score = [{wide}]`."
    remedies = {
        source.id: "Set `id` to the column that identifies each examinee.",
        **dict.fromkeys(source.facet_columns, "Correct its name under `facets`."),
        **dict.fromkeys(source.score, set_score),
    }
    for name in needed:
        if name not in table.frame:
            remedy = remedies.get(name, "Correct its name under `keep`.")
            yield missing_column(table.name, name, others, remedy)


def _find_unused_columns(table: TextTable, known: list[str], id_column: str) -> list[Problem]:
    """A problem with unlisted columns, as a forgotten facet would change every measure."""
    unused = [name for name in table.frame.columns if name not in known]
    if ROW_NAMES in unused:
        names = table.frame[ROW_NAMES]
        if (names.str.contains(r"^[\d.]+$") | (names == table.frame[id_column])).all():
            unused.remove(ROW_NAMES)  # R's and pandas' row numbers
    what = f"{counted(len(unused), 'column')} that the study does not use: "
    remedy = "List each under `facets`, `score`, `keep` or `ignore` in [ratings]."
    return [Problem(table.name, what + listed(map(repr, unused)), remedy)] if unused else []


def _blank_missing_codes(table: TextTable, source: RatingSource) -> tuple[pl.DataFrame, int]:
    """The table with missing codes blanked, and how many there were."""
    frame, count = table.frame, 0
    codes = set(map(response_code, source.missing)) - {None}
    for name in source.score if codes else ():
        written = [text for text in frame[name].unique() if response_code(text) in codes]
        is_code = frame[name].is_in(written).fill_null(False)
        frame = frame.with_columns(frame[name].set(is_code, None))
        count += int(is_code.sum())
    return frame, count


def _find_similar_ids(table: TextTable, name: str) -> list[Problem]:
    """A problem with ids such as p01 and P01, which may be one person or two."""
    ids = table.frame[name].drop_nulls().unique(maintain_order=True)
    alike = ids.filter(ids.str.to_lowercase().str.replace(r"^(\d+)[.,]0$", "$1").is_duplicated())
    if alike.is_empty():
        return []
    column = table.frame[name]
    rows = (column.is_in(alike.implode()) & column.is_first_distinct()).arg_true()
    what = f"{name}: {len(alike):,} ids differ from another only in letter case or a final .0"
    remedy = "Write each id one way. If they are different people, set `exact_labels = true`."
    return [Problem(table.name, what, remedy, places=table.places(rows, name))]


def _find_respellings(labels: pl.Series) -> dict[str, str]:
    """Each variant of a label, with its commonest spelling."""
    counts = labels.drop_nulls().alias("label").value_counts()
    usual: dict[str, str] = {}
    ranked = counts.sort("count", "label", descending=[True, False])["label"]
    commonest = {label: usual.setdefault(fold_name(label.rstrip(".")), label) for label in ranked}
    return {variant: label for variant, label in commonest.items() if variant != label}


def _find_kept_conflicts(table: TextTable, source: RatingSource) -> Iterator[Problem]:
    for name in source.keep:
        both = pl.DataFrame({"id": table.frame[source.id], "value": table.frame[name]})
        first = pl.col("value").first(ignore_nulls=True).over("id")
        rows = both.select(pl.col("id").is_not_null() & (pl.col("value") != first)).to_series()
        if len(rows := rows.arg_true()):
            yield Problem(
                table.name,
                f"{name}: {counted(len(rows), 'row')} with another value than the examinee's first",
                "A kept column has one value for each examinee. Correct it, or `ignore` it.",
                places=table.places(rows, name),
            )


def _list_people(frame: pl.DataFrame, source: RatingSource) -> pl.DataFrame:
    kept = {name: frame[name] for name in source.keep if name not in (source.id, ID)}
    people = pl.DataFrame({ID: frame[source.id]} | kept)
    return people.group_by(ID, maintain_order=True).agg(pl.all().first(ignore_nulls=True))


def _reshape_to_long(
    table: TextTable, frame: pl.DataFrame, source: RatingSource, usable: pl.Series
) -> LocatedRatings:
    """One row for each score in the `usable` rows, with its place in the file."""
    scores = np.column_stack([frame[name].to_numpy() for name in source.score])
    row, column = np.nonzero(~np.isnan(scores) & usable.to_numpy()[:, None])
    headings = pl.Series(source.score).gather(column)
    labels = dict.fromkeys(source.all_facets, headings)
    labels |= {facet: frame[facet].gather(row) for facet in source.facet_columns}
    for facet, by_column in heading_labels(table.name, source.columns, source.score).items():
        column_labels = pl.Series(list(by_column.values()))
        labels[facet] = (
            column_labels if source.exact_labels else unify_spellings(column_labels)
        ).gather(column)
    ratings = {ID: frame[source.id].gather(row), **labels, "score": scores[row, column]}
    files = pl.Series([file.place(None).file for file in table.origins.files], dtype=pl.String)
    lines = table.origins.frame[row]
    origins = {"file": files.gather(lines["file"]), "line": lines["line"], "column": headings}
    return LocatedRatings(table.name, pl.DataFrame(ratings), pl.DataFrame(origins))


def find_repeats(located: LocatedRatings) -> list[Problem]:
    """A problem if two ratings have the same examinee and the same label on every facet."""
    cells = located.ratings.drop("score")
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
    return [located.problem(rows.filter(first), what + listed(cells.columns, 20), remedy)]


def find_off_scale(
    found: LocatedRatings, source: RatingSource, scale_facet: str | None, anchored: bool
) -> list[Problem]:
    """Problems with scores between categories, outside the range, or far from the rest.

    Each element of `scale_facet` has its own scale. If the thresholds are `anchored` they say which
    scores exist, so stray scores are not looked for.
    """
    score, declared = found.ratings["score"], source.score_range
    nearest, between = convert_to_steps(score, source.step), is_between_steps(score, source.step)
    problems = found.where(
        between,
        "between two categories",
        f"Scores go in steps of {source.step:g}. If half points are categories of their own, "
        "set `step = 0.5` in [ratings].",
    )
    if isinstance(declared, dict):
        return problems + _find_outside_element_ranges(found, source, declared, scale_facet)
    if declared:
        return problems + _find_outside_range(
            found, source, declared, pl.repeat(True, len(score), eager=True)
        )
    huge = (score / source.step).abs() > LARGEST_SCORE
    whole = nearest.filter(~between & ~huge).to_numpy().astype(np.int64)
    stray = huge | nearest.is_in([] if anchored else _find_strays(whole))
    problems += found.where(stray, "far from all the others", _CORRECT_OR_DECLARE)
    if scale_facet and not (anchored or stray.any() or between.any()):
        by_scale = pl.DataFrame({"steps": nearest.cast(pl.Int64), "of": found.ratings[scale_facet]})
        for (label,), rows in by_scale.group_by("of", maintain_order=True):
            if values := _find_strays(rows["steps"].to_numpy()):
                cut_off = (by_scale["of"] == label) & nearest.is_in(values)
                stray |= cut_off
                what = f"far from all the others for {label}"
                problems += found.where(cut_off, what, _CORRECT_OR_DECLARE)
    if not (anchored or stray.any()):
        lone = nearest.is_in(_find_lone_ends(whole))
        what = "at an end of the scale that hardly any other reaches"
        problems += found.where(lone, what, _CORRECT_OR_DECLARE)
    if not stray.any() and len(whole) and np.ptp(whole) >= limits.CATEGORIES:
        what = f"the scores run from {score.min():g} to {score.max():g}, which is more than the "
        remedy = "Set `step` to the distance between categories, or round the scores to fewer."
        problems.append(
            Problem(found.name, f"{what}limit of {limits.CATEGORIES} categories", remedy)
        )
    return problems


def find_stray_scores(steps: np.ndarray) -> list[float]:
    """The scores, counted in steps, that would be refused on a scale with no declared range."""
    return _find_strays(steps) or _find_lone_ends(steps)


def _find_strays(steps: np.ndarray) -> list[float]:
    """The few values beyond a gap, such as 9 or -99 among 1 to 5, that look like codes."""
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


def _find_lone_ends(steps: np.ndarray) -> list[float]:
    """End scores so rare that they look mistyped, such as one 6 beside hundreds of 5s.

    Slips seldom repeat, so two need 160 in the next category, three 540, and ten 20,000.
    """
    values, counts = np.unique(steps, return_counts=True)
    return [
        float(values[end])
        for end, inner in ([(0, 1), (-1, -2)] if len(values) > 2 else [])
        if counts[end] < VERY_RARE * len(steps) and counts[inner] >= 20 * int(counts[end]) ** 3
    ]


def _find_outside_range(
    located: LocatedRatings,
    source: RatingSource,
    ends: tuple[float, float],
    among: pl.Series,
    of: str = "",
) -> list[Problem]:
    """Problems with scores outside `ends`, and with missing codes inside them."""
    scale = f"{ends[0]:g} to {ends[1]:g}{of}"
    outside = among & ~located.ratings["score"].is_between(ends[0] - 1e-9, ends[1] + 1e-9)
    problems = located.where(outside, f"outside {scale}", f"Correct each. {NOT_A_RATING}")
    codes = pl.Series([response_code(code) for code in source.missing], dtype=pl.String)
    if len(both := codes.filter(codes.cast(pl.Float64, strict=False).is_between(*ends))):
        what = f"the missing code {listed(both)} lies within the scores {scale}"
        problems.append(Problem(STUDY, what, "Correct `missing` or `score_range`."))
    return problems


def _find_outside_element_ranges(
    located: LocatedRatings,
    source: RatingSource,
    ranges: dict[str, tuple[float, float]],
    facet: str | None,
) -> list[Problem]:
    if facet is None:
        remedy = "Name their facet with `partial_credit` in [mfrm]."
        return [Problem(STUDY, "`score_range` gives several elements a range each", remedy)]
    labels = Spellings(ranges).respell(located.ratings[facet])
    problems = []
    if lacking := [label for label in labels.unique(maintain_order=True) if label not in ranges]:
        what = f"`score_range` has no range for {facet} {listed(lacking)}"
        problems.append(Problem(STUDY, what, "Give one for each."))
    for label, ends in ranges.items():
        problems += _find_outside_range(located, source, ends, labels == label, f" for {label}")
    return problems


def note_rare_ends(score: pl.Series) -> list[str]:
    """A note for each end score so rare that it may be a typing error."""
    ends = {"lowest": score.min(), "highest": score.max()}
    return [
        f"The {name} score, {end:g}, is given only {counted(count, 'time')}. If it is not on the "
        "scale, correct it. State the scale's ends with `score_range` to have them checked."
        for name, end in ends.items()
        if (count := int((score == end).sum())) < VERY_RARE * len(score)
    ]


def note_rare_labels(labels: pl.Series) -> list[str]:
    """A note for tasks or criteria so seldom used that they look mistyped."""
    counts = labels.alias("label").value_counts().sort("label")
    rare = counts.filter(pl.col("count") <= MOST_SLIPS, pl.col("count") < RARE * pl.max("count"))
    names = listed(map(repr, rare["label"]))
    return [f"Hardly any rating has {labels.name} {names}. Is it mistyped?"] if rare.height else []
