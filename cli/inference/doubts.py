"""Questions for the user, where a file could be read another way that gives other scores."""

import re
from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np
import polars as pl

from ...schemas.errors import listed
from ...tasks.files.codes import response_code
from ...tasks.files.names import drop_name
from . import names
from .columns import depends_on, rows_per_value
from .draft import Draft


def ask_if_transposed(
    draft: Draft, frame: pl.DataFrame, id_column: str, columns: Sequence[str]
) -> None:
    """Ask if rows are named like items or raters, or are fewer than the unexplained `columns`."""
    first = frame.to_series()
    heading, first = first.name, drop_name(first)
    labels = first.drop_nulls().head(50).to_list()
    is_named = names.means_only(heading, names.ITEM | names.RATER | names.CRITERION)
    names_people = names.mentions(id_column, names.PERSON | names.PERSONAL)
    rows_are_people = names.id_rank(id_column) > 2 or names_people
    is_too_wide = len(columns) > frame.height and not (rows_are_people or names.are_items(columns))
    if is_too_wide or (first.is_unique().all() and (is_named or names.are_items(labels))):
        draft.doubt(
            f"The file looks transposed: its rows ({listed(labels, 3)}) may be items or raters, "
            f"and its columns ({listed(columns, 3)}) examinees. If so, give each examinee a row."
        )


def ask_if_repeated(draft: Draft, frame: pl.DataFrame, id_column: str) -> None:
    """Ask if an examinee seems to be on several rows of a file that should have one for each.

    Each attempt may have its own id, so other ids, logins and names are looked at too.
    """
    other_ids = [
        [n] for n in frame.columns if names.id_rank(n) > 1 or names.mentions(n, names.LOGIN)
    ]
    has_weak_id = names.id_rank(id_column) < 2
    full_name = [n for n in frame.columns if names.mentions(n, names.NAME) and has_weak_id]
    for columns in filter(None, [[id_column] * (id_column in frame), *other_ids, full_name]):
        people = pl.DataFrame([frame[name] for name in columns]).drop_nulls().hash_rows()
        twice = people.filter(people.is_duplicated()).n_unique()
        if twice and (columns == [id_column] or rows_per_value(people) <= 3):
            ask = draft.ask if columns == [id_column] else draft.doubt
            ask(
                f"Going by {listed(columns)}, {twice:,} of the examinees are on more than one row. "
                "Keep one attempt of each. If they are different people, `id` must tell them apart."
            )
            return


def drop_answer_columns(draft: Draft, frame: pl.DataFrame, items: list[str]) -> list[str]:
    """Return the items with one column for each question, where it has Answer1 and Points1, say.

    The 0/1 series is kept if it follows from the answers. Otherwise all are, perhaps with a doubt.
    """
    by_numbers: dict[str, list[list[str]]] = {}
    for series in names.group_series(items):
        numbers = repr([re.findall(r"\d+", name) for name in series])
        by_numbers.setdefault(numbers, []).append(series)
    parallel = max(by_numbers.values(), key=len, default=[])
    values = [
        {*pl.concat(drop_name(frame[name]).drop_nulls().unique() for name in series)}
        for series in parallel
    ]
    scored = [
        series
        for series, seen in zip(parallel, values, strict=True)
        if {*map(response_code, seen)} == {"0", "1"}
    ]
    unscored = [series for series in parallel if series not in scored]
    if len(scored) == 1:
        for series in unscored:
            pairs = zip(scored[0], series, strict=True)
            if all(depends_on(frame[score], frame[answer]) for score, answer in pairs):
                return [name for name in items if not any(name in other for other in unscored)]
    alternate = len(parallel) > 1 and items.index(parallel[1][0]) < items.index(parallel[0][-1])
    if alternate or any(len(seen & values[0]) <= len(seen | values[0]) / 2 for seen in values[1:]):
        patterns = listed('"' + re.sub(r"\d+", "*", series[0]) + '"' for series in parallel)
        draft.doubt(
            "Each question seems to have several columns, and all are taken as items. To score "
            f"one kind, run init again with --columns and one of {patterns}."
        )
    return items


def ask_if_forms_differ(draft: Draft, items_file: pl.DataFrame) -> None:
    """Ask if two forms differ in a key, or one has all of the other's columns.

    Either suggests that a column holds different questions on different forms.
    """
    forms = items_file.partition_by("form", as_dict=True)
    keys = {form: dict(rows["item_id", "key"].iter_rows()) for (form,), rows in forms.items()}
    for (one, a), (other, b) in combinations(keys.items(), 2):
        differing = [item for item in a if item in b and a[item] != b[item]]
        if differing or a.keys() <= b.keys() or b.keys() <= a.keys():
            draft.doubt(
                f"Forms {one} and {other} have {'different keys in' if differing else 'all of'} "
                f"{listed(differing or min(a, b, key=len), 4)}, and a column is calibrated as one "
                "item. If the questions or their order differ, give each question a column of its "
                "own. If only the options do, the items file needs each form's keys."
            )
            return


def find_odd_rows(frame: pl.DataFrame, labels: pl.Series, columns: Sequence[str]) -> pl.Series:
    """Mark the first and last few rows whose values or label are unlike any other's.

    This finds rows of totals whatever language their label is in.
    """
    cells = (drop_name(frame[name]) for name in columns)
    share_unique = np.mean([column.is_unique() & column.is_not_null() for column in cells], axis=0)
    odd = (share_unique >= 0.5) & (np.median(share_unique) < 0.1)
    for is_usual in (labels.is_not_null(), labels.str.contains(r"\d").fill_null(False)):
        odd |= ~is_usual.to_numpy() & (is_usual.sum() >= max(10, frame.height - 3))
    odd[2:-3] = False
    return pl.Series(odd)


def ask_if_totals(draft: Draft, labels: pl.Series, odd: Iterable[str | None] = ()) -> None:
    """Ask about labels such as `Total` among examinees, items or raters, and any that are `odd`."""
    labels = drop_name(labels).unique(maintain_order=True)
    totals = labels.filter(labels.str.contains(rf"(?i)\b({names.TOTAL})\b"))
    suspects = dict.fromkeys([*totals, *odd])
    if text := listed(label or "a row with no id" for label in suspects):
        draft.doubt(
            f"These may be totals or a key: {text}. If so, take their rows out of the file."
        )


def ask_if_scales_differ(draft: Draft, ratings: pl.DataFrame) -> None:
    """Ask if some labels' scores span far less than another's, as when a total is among criteria.

    `ratings` has the columns `label`, a criterion or task, and `score`.
    """
    span = pl.max("score") - pl.min("score")
    spans = ratings.group_by("label").agg(pl.len(), span=span).sort("span", "label")
    short = spans.filter(pl.col("span") <= pl.max("span") / 2, pl.col("len") >= 20)
    if labels := listed(short["label"], 4):
        draft.doubt(
            f"The scores of {labels} span half the range of {spans['label'][-1]}'s or less, but "
            "share its scale. Move a column that is no rating to `facets` or `ignore`. For "
            "separate scales, remove `score_range` and set `partial_credit` in [mfrm]."
        )
