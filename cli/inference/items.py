"""The [items] and [model] tables of the study, from the data and any key beside them."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from ...schemas.errors import InputError, counted, listed
from ...schemas.study.source import TableSource
from ...schemas.tables.items import ITEM_MAP
from ...tasks.files.names import Spellings, folded
from ...tasks.files.rows import ROW_NAMES
from ...tasks.files.table import read_table
from ...tasks.validation.items_file import key_options
from . import names
from .answers import MOST_OPTIONS, Answers, doubtful_end, find_scores, missing_codes, write_missing
from .doubts import ask_if_forms_differ
from .draft import Draft

_FILES = frozenset({"item", "items", "key", "keys", "answerkey", "itemmap", "testmap"})
_ALIASES = {
    "item_id": ("item", "question", "question_id", "item_name", "item_number", "name", ROW_NAMES),
    "key": ("keys", "answer", "answer_key", "correct", "correct_answer", "correct_response"),
    "max_score": ("max", "max_points", "maximum"),
}
Lengths = Mapping[str | None, int] | None  # of each form's response strings

ANSWERS_FOR_SLOPES = 200


class KeyFile(NamedTuple):
    path: Path
    frame: pl.DataFrame  # text, under the items file's headings
    is_items_file: bool  # as it stands

    def on(self, form: str | None) -> list[str]:
        """The form's items, in order."""
        rows = self.frame
        if form and "form" in rows:
            rows = rows.filter(Spellings([form]).respell(rows["form"]) == form)
        if "position" in rows:
            rows = rows.sort(pl.col("position").cast(pl.Float64, strict=False), maintain_order=True)
        return rows["item_id"].drop_nulls().unique(maintain_order=True).to_list()


def find_beside(
    draft: Draft, data: Path, items: list[str], lengths: Lengths = None
) -> KeyFile | None:
    """The one table that describes these items, or as many as each form's strings hold."""
    found: list[KeyFile] = []
    for path in sorted(data.parent.iterdir()):
        is_named = path.name != data.name and names.says(path.stem, _FILES)
        with suppress(InputError):
            if is_named and path.is_file() and path.stat().st_size < 5_000_000:
                found += filter(None, [_read(path, items, lengths)])
    found = [each for each in found if "key" in each.frame] or found
    files = listed(each.path.name for each in found)
    if len(found) > 1:
        draft.doubt(f"Any of {files} may describe the items. Name the right one in [items].")
    elif found:
        draft.guess(f"The items are described by {files}, which lies beside the data.")
    return found[0] if len(found) == 1 else None


def _read(path: Path, columns: Sequence[str], lengths: Lengths) -> KeyFile | None:
    expected = [*ITEM_MAP.columns, *(alias for own in _ALIASES.values() for alias in own), *columns]
    table = read_table(TableSource(file=(path,)), expected).frame
    across = [name for name in columns if name in table and not names.id_rank(name)]
    if table.height == 1 and len(across) > 1:  # the keys in one row, under the items' names
        keys = [table[name][0] for name in across]
        return KeyFile(path, pl.DataFrame({"item_id": across, "key": keys}), False)
    own = {next((h for h in (n, *_ALIASES[n]) if h in table), n): n for n in _ALIASES}
    frame = table.rename(own, strict=False)  # its other columns stay, for `check` to judge
    # Tables of parameters say nothing about scoring, and nor does a key yet to be filled in.
    is_blank = "key" in frame and sum(cells.count() > 0 for cells in frame) == 1
    if "item_id" not in frame or is_blank or {"a", "b", "b1", "a1"} & {*map(folded, frame.columns)}:
        return None
    ids = Spellings(columns).respell(frame["item_id"])
    beside = KeyFile(path, frame.with_columns(ids), frame.columns == table.columns)
    if lengths:
        return beside if all(len(beside.on(form)) == n for form, n in lengths.items()) else None
    numbered = {re.sub(r"\D", "", n).lstrip("0"): n for n in columns if names.family(n)}
    if set(ids) == set(numbered) and not set(ids) <= set(columns):  # 1, 2 for Q1, Q2
        return KeyFile(path, frame.with_columns(ids.replace(numbered)), False)
    return beside if ids.is_in(list(columns)).sum() > 0.5 * len(ids) else None


def write_scoring(
    draft: Draft, answers: Answers, beside: KeyFile | None, is_test: bool, needs_file: bool = False
) -> None:
    """Add the missing codes, [items] and [model]. `is_test` says that ratings are ruled out."""
    table = _item_rows(answers, beside)
    if not (beside and "form" in beside.frame):
        ask_if_forms_differ(draft, table)
    words = set(answers.values) - {None, "INCORRECT", "WRONG", *missing_codes(answers, ())}
    if words in ({"CORRECT"}, {"RIGHT"}):
        table = table.with_columns(pl.col("key").fill_null(words.pop()))
    keys = {option for key in table["key"] for option in key_options(key)}
    codes = missing_codes(answers, keys)
    keyed, ranged = (
        np.isin(answers.items, table.drop_nulls(n)["item_id"]) for n in ("key", "max_score")
    )
    x, answered = answers.numbers(codes), (~answers.holding([None, *codes])).sum(axis=1)
    x[(x < 0) | (x > 999) | (x != np.round(x))] = np.nan
    numeric = ~keyed & (2 * np.isfinite(x).sum(axis=1) >= answered)
    plain, graded = np.zeros((2, len(x)), dtype=bool)
    plain[numeric], graded[numeric] = find_scores(x[numeric])
    few_with_gaps = len(x) <= 10 and answered.min() < x.shape[1]
    if not (is_test or beside) and numeric.all() and (few_with_gaps or plain.mean() < 0.25):
        draft.doubt(
            f"{listed(answers.items, 4)} are taken as items, but may be raters or criteria. An "
            "omitted item is wrong, where a missing rating is left out. If these are ratings, run "
            "init again with --kind ratings."
        )
    lowest = int(np.fmin.reduce(x[plain | graded], axis=None, initial=999 * graded.any()))
    write_missing(draft, answers, codes, answers.given(table), has_zero=not lowest)

    draft.table("items")
    if (unranged := graded & ~ranged).any():
        table = _with_ranges(
            draft, table, [*compress(answers.items, unranged)], x[unranged], lowest
        )
    optioned = ~(ranged | plain | graded)
    to_fill = []
    if unkeyed := list(compress(answers.items, optioned & ~keyed)):
        to_fill = ["key", "min_score", "max_score"] if (optioned & numeric).any() else ["key"]
        draft.ask(
            f"Fill in the `key` column of {draft.items_path.name} for {listed(unkeyed, 4)}: the "
            "responses are taken as options. For scores, give min_score and max_score instead."
        )
    table = pl.DataFrame([cells for cells in table if cells.count() or cells.name in to_fill])
    adds = beside and sum(table.count().row(0)) > sum(beside.frame.count().row(0))
    if beside and beside.is_items_file and not (adds or unkeyed):
        draft.set("file", beside.path)
    elif beside or needs_file or table.width > 1:
        draft.items = table
        draft.set("file", draft.items_path, "A `subtest` column there gives subtest scores.")
    else:
        draft.lines.pop()
        draft.guess(f"All {len(answers.items):,} items are scored already, as 0 or 1.")
    seen = {code for own in compress(answers.seen, optioned) for code in own} - set(codes)
    if options := sorted(seen | (keys - {"ALL"}), key=lambda code: (len(code), code)):
        text = f"The options are {listed(options, MOST_OPTIONS)}; any but the key is wrong."
        draft.guess(text, options="any" if len(options) > MOST_OPTIONS else options)

    draft.table("model")
    n = round(np.quantile(answered, 0.25) / answers.share)
    model = (("2pl", "gpcm") if n >= ANSWERS_FOR_SLOPES else ("rasch", "pcm"))[int(graded.any())]
    why = f"an item has some {n:,} answers, and a slope of its own needs {ANSWERS_FOR_SLOPES}"
    draft.guess(f"The model is {model}: {why}.", type=model)


def _by_item(values: Mapping[str, str | None]) -> pl.Expr:
    return pl.col("item_id").replace_strict(values, default=None, return_dtype=pl.String)


def _item_rows(answers: Answers, beside: KeyFile | None) -> pl.DataFrame:
    """One row for each form and item, with every column of an items file, as text."""
    table = beside.frame if beside else pl.DataFrame({"item_id": answers.items})
    if "form" not in table and (pairs := answers.on_forms(missing_codes(answers, ()))):
        forms = pl.DataFrame(pairs, schema=["form", "item_id"], orient="row")
        table = forms.join(table, on="item_id", maintain_order="left")
    empty = pl.DataFrame(schema=dict.fromkeys(ITEM_MAP.columns, pl.String))
    table = pl.concat([empty, table], how="diagonal")
    for form, keys in answers.keys.items():
        applies = pl.lit(form is None) | (pl.col("form") == pl.lit(form, pl.String))
        table = table.with_columns(pl.coalesce("key", pl.when(applies).then(_by_item(keys))))
    return table.with_columns(pl.coalesce("subtest", _by_item(answers.subtests)))


def _with_ranges(
    draft: Draft, table: pl.DataFrame, items: list[str], x: np.ndarray, lowest: int
) -> pl.DataFrame:
    draft.guess(
        f"The numbers seen on {counted(len(items), 'item')} ({listed(items, 4)}) run from {lowest} "
        f"to {np.nanmax(x):g}, and are taken as scores, not as options. Confirm each min_score and "
        f"max_score in {draft.items_path.name}. For options, clear them and give a key."
    )
    item, person = np.nonzero(np.isfinite(x))
    if (end := doubtful_end(person, item, x[item, person])) is not None:
        x[x == end] = np.nan
        lowest = int(np.nanmin(x)) if end == lowest else lowest
        draft.ask(
            f"The ranges leave out {end:g}, which does not behave like an end of the scale. If it "
            "is a score, widen them. If it means no answer, list it under `omitted` or "
            "`not_administered` in [responses]."
        )
    tops = np.fmax.reduce(x, axis=1, initial=lowest + 1).astype(int).astype(str)
    return table.with_columns(
        pl.coalesce("min_score", _by_item(dict.fromkeys(items, str(lowest)))),
        pl.coalesce("max_score", _by_item(dict(zip(items, tops.tolist(), strict=True)))),
    )
