"""From a table of ratings, long or wide, to one row for each cell that could hold a score."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ....schemas.errors import Place, Problem, counted, listed, raise_if_any, refusal
from ....schemas.study.patterns import Labels, idle_patterns, picked, split
from ....schemas.study.ratings import RatingSource
from ....schemas.study.source import plain_names
from ....schemas.tables.rating_inputs import ratings_file
from ...reading import ROW_NAMES, TextTable, read_table, response_code, typed_with_problems
from ...reading.faults import missing_column
from ...reading.names import folded, one_spelling
from ...reading.rows import RowNumbers, first_few
from ...reading.wide import no_column_matches
from ..panel import ID


@dataclass(frozen=True)
class Located:
    """Ratings, with where each was written."""

    name: str
    ratings: pl.DataFrame
    origins: pl.DataFrame  # file (null if there is only one), line and column

    def problem(self, rows: RowNumbers, what: str, remedy: str) -> Problem:
        places = []
        for row in first_few(rows):
            file, line, column = self.origins.row(row)
            places.append(Place(line, column, f"{self.ratings['score'][row]:g}", file))
        return Problem(self.name, what, remedy, tuple(places))

    def where(self, faulty: pl.Series, what: str, remedy: str) -> list[Problem]:
        """A problem worded as in "3 scores outside 1 to 5", if there are any."""
        rows = faulty.arg_true()
        if rows.is_empty():
            return []
        return [self.problem(rows, f"{counted(len(rows), 'score')} {what}", remedy)]


@dataclass(frozen=True)
class Read:
    located: Located
    people: pl.DataFrame  # person_id and the kept columns, in order of first appearance
    left_out: dict[str, int]  # cells without a rating, by reason
    notes: list[str]
    problems: list[Problem]


def read_ratings(source: RatingSource, rater: str | None) -> Read:
    named = [*source.keep, *source.facet_columns, source.id]
    table = read_table(source, [*named, *(() if source.columns else source.score), *source.ignore])
    if source.columns:
        source = _with_columns_named(table, source, named)
    schema = ratings_file(source)
    raise_if_any(_absent_columns(table, source, list(schema.columns)))
    blanked, coded_missing = _without_missing_codes(table, source)
    frame, problems = typed_with_problems(replace(table, frame=blanked), schema)
    problems += _unused_columns(table, [*schema.columns, *source.ignore], source.id)
    has_score = pl.any_horizontal(frame[name].is_not_null() for name in source.score)
    rated = frame.select(has_score).to_series()
    usable, notes = frame[source.id].is_not_null(), []
    for name in (source.id, *source.facet_columns):
        rows = (rated & frame[name].is_null()).arg_true()
        if name != source.id and len(rows):
            what = f"{counted(len(rows), 'row')} with a score but no {name}"
            problems.append(Problem(table.name, what, "Fill them in.", table.places(rows, name)))
            usable &= frame[name].is_not_null()
        if source.exact_labels:
            continue
        if name in (source.id, rater):
            problems += _ids_alike(table, name)
        elif respelt := _respellings(frame[name]):
            frame = frame.with_columns(frame[name].replace(respelt))
            pairs = listed(f"{variant!r} as {label!r}" for variant, label in respelt.items())
            notes.append(f"In {name}, other spellings of a label were read as that label: {pairs}.")
    problems += _kept_values_differ(table, source)
    located = _long(table, frame, source, usable)
    blank = frame.height * len(source.score) - located.ratings.height - coded_missing
    left_out = {"the score is blank": blank, "the score is a missing code": coded_missing}
    return Read(located, _people(frame, source), left_out, notes, problems)


def _with_columns_named(table: TextTable, source: RatingSource, named: list[str]) -> RatingSource:
    """The settings, with `score` and `ignore` as the columns that the patterns pick."""
    taken = {*named, *source.ignore, ROW_NAMES}
    others = [name for name in table.frame.columns if name not in taken]
    if idle := idle_patterns(source.columns, others):
        raise no_column_matches(table.name, idle, others)
    scores, ignored = picked(source.columns, others), picked(source.ignore, table.frame.columns)
    try:
        plain_names(scores)
    except ValueError as error:
        raise refusal(table.name, str(error), "Or list it under `ignore`.") from None
    return source.model_copy(update={"score": tuple(scores), "ignore": tuple(ignored)})


def heading_labels(file: str, patterns: Sequence[str], headings: Sequence[str]) -> Labels:
    """For each facet that the patterns name, the label of each score column."""
    try:
        return split(patterns, headings)
    except ValueError as error:
        remedy = "Put more of the headings' fixed text in the pattern, or rename the columns."
        raise refusal(file, str(error), remedy) from None


def _absent_columns(table: TextTable, source: RatingSource, needed: list[str]) -> Iterator[Problem]:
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


def _unused_columns(table: TextTable, known: list[str], id_column: str) -> list[Problem]:
    """A forgotten facet or criterion would change every measure, so no column goes unread."""
    unused = [name for name in table.frame.columns if name not in known]
    if ROW_NAMES in unused:
        names = table.frame[ROW_NAMES]
        if (names.str.contains(r"^[\d.]+$") | (names == table.frame[id_column])).all():
            unused.remove(ROW_NAMES)  # R's and pandas' row numbers
    what = f"{counted(len(unused), 'column')} that the study does not use: "
    remedy = "List each under `facets`, `score`, `keep` or `ignore` in [ratings]."
    return [Problem(table.name, what + listed(map(repr, unused)), remedy)] if unused else []


def _without_missing_codes(table: TextTable, source: RatingSource) -> tuple[pl.DataFrame, int]:
    frame, count = table.frame, 0
    codes = set(map(response_code, source.missing)) - {None}
    for name in source.score if codes else ():
        written = [text for text in frame[name].unique() if response_code(text) in codes]
        is_code = frame[name].is_in(written).fill_null(False)
        frame = frame.with_columns(frame[name].set(is_code, None))
        count += int(is_code.sum())
    return frame, count


def _ids_alike(table: TextTable, name: str) -> list[Problem]:
    """Ids are text, so p01 and P01 may be one person or two."""
    ids = table.frame[name].drop_nulls().unique(maintain_order=True)
    alike = ids.filter(ids.str.to_lowercase().str.replace(r"^(\d+)[.,]0$", "$1").is_duplicated())
    if alike.is_empty():
        return []
    column = table.frame[name]
    rows = (column.is_in(alike.implode()) & column.is_first_distinct()).arg_true()
    what = f"{name}: {len(alike):,} ids differ from another only in letter case or a final .0"
    remedy = "Write each id one way. If they are different people, set `exact_labels = true`."
    return [Problem(table.name, what, remedy, table.places(rows, name))]


def _respellings(labels: pl.Series) -> dict[str, str]:
    """Each variant of a label, with its commonest spelling."""
    counts = labels.drop_nulls().alias("label").value_counts()
    usual: dict[str, str] = {}
    ranked = counts.sort("count", "label", descending=[True, False])["label"]
    found = {label: usual.setdefault(folded(label.rstrip(".")), label) for label in ranked}
    return {variant: label for variant, label in found.items() if variant != label}


def _kept_values_differ(table: TextTable, source: RatingSource) -> Iterator[Problem]:
    for name in source.keep:
        both = pl.DataFrame({"id": table.frame[source.id], "value": table.frame[name]})
        first = pl.col("value").first(ignore_nulls=True).over("id")
        rows = both.select(pl.col("id").is_not_null() & (pl.col("value") != first)).to_series()
        if len(rows := rows.arg_true()):
            yield Problem(
                table.name,
                f"{name}: {counted(len(rows), 'row')} with another value than the examinee's first",
                "A kept column has one value for each examinee. Correct it, or `ignore` it.",
                table.places(rows, name),
            )


def _people(frame: pl.DataFrame, source: RatingSource) -> pl.DataFrame:
    kept = {name: frame[name] for name in source.keep if name not in (source.id, ID)}
    people = pl.DataFrame({ID: frame[source.id]} | kept)
    return people.group_by(ID, maintain_order=True).agg(pl.all().first(ignore_nulls=True))


def _long(
    table: TextTable, frame: pl.DataFrame, source: RatingSource, usable: pl.Series
) -> Located:
    scores = np.column_stack([frame[name].to_numpy() for name in source.score])
    row, column = np.nonzero(~np.isnan(scores) & usable.to_numpy()[:, None])
    headings = pl.Series(source.score).gather(column)
    labels = dict.fromkeys(source.all_facets, headings)
    labels |= {facet: frame[facet].gather(row) for facet in source.facet_columns}
    for facet, by_column in heading_labels(table.name, source.columns, source.score).items():
        own = pl.Series(list(by_column.values()))
        labels[facet] = (own if source.exact_labels else one_spelling(own)).gather(column)
    ratings = {ID: frame[source.id].gather(row), **labels, "score": scores[row, column]}
    files = pl.Series([file.place(None).file for file in table.origins.files], dtype=pl.String)
    lines = table.origins.frame[row]
    origins = {"file": files.gather(lines["file"]), "line": lines["line"], "column": headings}
    return Located(table.name, pl.DataFrame(ratings), pl.DataFrame(origins))
