"""Signs that a file has another reading, which would give other scores."""

import re
from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np
import polars as pl

from ...schemas.errors import listed
from ...tasks.files.codes import response_code
from ...tasks.files.names import unnamed
from . import names
from .columns import depends_on, rows_per_value
from .draft import Draft


def ask_if_transposed(draft: Draft, frame: pl.DataFrame, who: str, columns: Sequence[str]) -> None:
    """Rows that are named like items or raters, or more unnamed `columns` than rows."""
    first = frame.to_series()
    heading, first = first.name, unnamed(first)
    labels = first.drop_nulls().head(50).to_list()
    is_named = names.names_only(heading, names.ITEM | names.RATER | names.CRITERION)
    is_plain = names.id_rank(who) > 2 or names.says(who, names.PERSON | names.PERSONAL)
    is_flat = len(columns) > frame.height and not (is_plain or names.are_items(columns))
    if is_flat or (first.is_unique().all() and (is_named or names.are_items(labels))):
        draft.doubt(
            f"The file looks transposed: its rows ({listed(labels, 3)}) may be items or raters, "
            f"and its columns ({listed(columns, 3)}) examinees. If so, give each examinee a row."
        )


def ask_if_repeated(draft: Draft, frame: pl.DataFrame, who: str) -> None:
    """In a file with a row for each examinee. Each attempt may have an id of its own."""
    marks = [[n] for n in frame.columns if names.id_rank(n) > 1 or names.says(n, names.LOGIN)]
    full_name = [n for n in frame.columns if names.says(n, names.NAME) and names.id_rank(who) < 2]
    for columns in filter(None, [[who] * (who in frame), *marks, full_name]):
        people = pl.DataFrame([frame[name] for name in columns]).drop_nulls().hash_rows()
        twice = people.filter(people.is_duplicated()).n_unique()
        if twice and (columns == [who] or rows_per_value(people) <= 3):
            return (draft.ask if columns == [who] else draft.doubt)(
                f"Going by {listed(columns)}, {twice:,} of the examinees are on more than one row. "
                "Keep one attempt of each. If they are different people, `id` must tell them apart."
            )
    return None


def one_column_each(draft: Draft, frame: pl.DataFrame, items: list[str]) -> list[str]:
    """Where series share their numbers, as Answer1 and Points1 do, the items less the answers."""
    alike: dict[str, list[list[str]]] = {}
    for own in names.series(items):
        alike.setdefault(repr([re.findall(r"\d+", name) for name in own]), []).append(own)
    series = max(alike.values(), key=len, default=[])
    values = [{*pl.concat(unnamed(frame[n]).drop_nulls().unique() for n in own)} for own in series]
    marks = [
        s for s, own in zip(series, values, strict=True) if {*map(response_code, own)} == {"0", "1"}
    ]
    rest = [own for own in series if own not in marks]
    pairs = (zip(marks[0], own, strict=True) for own in rest if len(marks) == 1)
    if any(all(depends_on(frame[mark], frame[answer]) for mark, answer in own) for own in pairs):
        return [name for name in items if not any(name in own for own in rest)]
    alternate = len(series) > 1 and items.index(series[1][0]) < items.index(series[0][-1])
    if alternate or any(len(own & values[0]) <= len(own | values[0]) / 2 for own in values[1:]):
        patterns = listed('"' + re.sub(r"\d+", "*", own[0]) + '"' for own in series)
        draft.doubt(
            "Each question seems to have several columns, and all are taken as items. To score "
            f"one kind, run init again with --columns and one of {patterns}."
        )
    return items


def ask_if_forms_differ(draft: Draft, items_file: pl.DataFrame) -> None:
    """Forms that share every column, or differ in a key, may share only the columns' numbers."""
    forms = items_file.partition_by("form", as_dict=True)
    keys = {form: dict(rows["item_id", "key"].iter_rows()) for (form,), rows in forms.items()}
    for (one, a), (other, b) in combinations(keys.items(), 2):
        differing = [item for item in a if item in b and a[item] != b[item]]
        if differing or a.keys() <= b.keys() or b.keys() <= a.keys():
            return draft.doubt(
                f"Forms {one} and {other} have {'different keys in' if differing else 'all of'} "
                f"{listed(differing or min(a, b, key=len), 4)}, and a column is calibrated as one "
                "item. If the questions or their order differ, give each question a column of its "
                "own. If only the options do, the items file needs each form's keys."
            )
    return None


def odd_rows(frame: pl.DataFrame, labels: pl.Series, columns: Sequence[str]) -> pl.Series:
    """Rows at an end of the file with values, or a label, like no other's: totals in any tongue."""
    cells = (unnamed(frame[name]) for name in columns)
    alone = np.mean([own.is_unique() & own.is_not_null() for own in cells], axis=0)
    odd = (alone >= 0.5) & (np.median(alone) < 0.1)
    for has in (labels.is_not_null(), labels.str.contains(r"\d").fill_null(False)):
        odd |= ~has.to_numpy() & (has.sum() >= max(10, frame.height - 3))
    odd[2:-3] = False
    return pl.Series(odd)


def ask_if_totals(draft: Draft, labels: pl.Series, odd: Iterable[str | None] = ()) -> None:
    """Labels such as `Total` among examinees, items or raters, and any others that are `odd`."""
    labels = unnamed(labels).unique(maintain_order=True)
    found = dict.fromkeys([*labels.filter(labels.str.contains(rf"(?i)\b({names.TOTAL})\b")), *odd])
    if text := listed(label or "a row with no id" for label in found):
        draft.doubt(
            f"These may be totals or a key: {text}. If so, take their rows out of the file."
        )


def ask_if_scales_differ(draft: Draft, ratings: pl.DataFrame) -> None:
    """Totals, ids and right/wrong items among the criteria (`of`) show in their scores' range."""
    spans = ratings.group_by("of").agg(pl.max("x") - pl.min("x"), pl.len()).sort("x", "of")
    if short := listed(spans.filter(pl.col("x") <= pl.max("x") / 2, pl.col("len") >= 20)["of"], 4):
        draft.doubt(
            f"The scores of {short} span half the range of {spans['of'][-1]}'s or less, but share "
            "its scale. Move a column that is no rating to `facets` or `ignore`. For separate "
            "scales, remove `score_range` and set `partial_credit` in [mfrm]."
        )
