"""The [items] and [model] tables of the study, from the data and any key file in their folder."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from ...schemas.errors import InputError, counted, listed
from ...schemas.study.source import TableSource
from ...schemas.tables.items import ITEM_MAP
from ...tasks.files.names import Spellings, fold_name
from ...tasks.files.rows import ROW_NAMES
from ...tasks.files.table import read_table
from ...tasks.validation.items_file import split_key
from . import names
from .answers import (
    MOST_OPTIONS,
    SampledResponses,
    find_doubtful_end,
    find_missing_codes,
    find_scores,
    write_missing,
)
from .doubts import ask_if_forms_differ
from .draft import Draft

_KEY_FILE_WORDS = frozenset({"item", "items", "key", "keys", "answerkey", "itemmap", "testmap"})
_ALIASES = {
    "item_id": ("item", "question", "question_id", "item_name", "item_number", "name", ROW_NAMES),
    "key": ("keys", "answer", "answer_key", "correct", "correct_answer", "correct_response"),
    "max_score": ("max", "max_points", "maximum"),
}
Lengths = Mapping[str | None, int] | None  # each form's number of packed responses

ANSWERS_FOR_SLOPES = 200  # an item needs this many for its own slope to be estimated


class KeyFile(NamedTuple):
    """A table in the data's folder that describes the items."""

    path: Path
    frame: pl.DataFrame  # text, under the items file's headings
    is_items_file: bool  # whether the study can name it as it stands

    def items_on(self, form: str | None) -> list[str]:
        """The form's items, in order."""
        rows = self.frame
        if form and "form" in rows:
            rows = rows.filter(Spellings([form]).respell(rows["form"]) == form)
        if "position" in rows:
            rows = rows.sort(pl.col("position").cast(pl.Float64, strict=False), maintain_order=True)
        return rows["item_id"].drop_nulls().unique(maintain_order=True).to_list()


def find_key_file(
    draft: Draft, data: Path, items: list[str], lengths: Lengths = None
) -> KeyFile | None:
    """Find the one table in the data's folder that describes `items`, or else None.

    For packed responses, it must list as many items as `lengths` gives for each form.
    """
    candidates: list[KeyFile] = []
    for path in sorted(data.parent.iterdir()):
        is_named = path.name != data.name and names.mentions(path.stem, _KEY_FILE_WORDS)
        with suppress(InputError):
            if is_named and path.is_file() and path.stat().st_size < 5_000_000:
                candidates += filter(None, [_read_key_file(path, items, lengths)])
    candidates = [candidate for candidate in candidates if "key" in candidate.frame] or candidates
    files = listed(candidate.path.name for candidate in candidates)
    if len(candidates) > 1:
        draft.doubt(f"Any of {files} may describe the items. Name the right one in [items].")
    elif candidates:
        draft.guess(f"The items are described by {files}, which lies beside the data.")
    return candidates[0] if len(candidates) == 1 else None


def _read_key_file(path: Path, columns: Sequence[str], lengths: Lengths) -> KeyFile | None:
    """Read `path` as a description of the item `columns`, or return None if it is not one."""
    expected = [*ITEM_MAP.columns, *chain(*_ALIASES.values()), *columns]
    table = read_table(TableSource(file=(path,)), expected).frame
    across = [name for name in columns if name in table and not names.id_rank(name)]
    if table.height == 1 and len(across) > 1:  # the keys in one row, under the items' names
        keys = [table[name][0] for name in across]
        return KeyFile(path, pl.DataFrame({"item_id": across, "key": keys}), False)
    renames = {
        next((heading for heading in (n, *_ALIASES[n]) if heading in table), n): n for n in _ALIASES
    }
    frame = table.rename(renames, strict=False)  # its other columns stay, for `check` to judge
    # A table of parameters says nothing about scoring, and nor does a key that is still blank.
    is_blank = "key" in frame and sum(cells.count() > 0 for cells in frame) == 1
    if (
        "item_id" not in frame
        or is_blank
        or {"a", "b", "b1", "a1"} & {*map(fold_name, frame.columns)}
    ):
        return None
    ids = Spellings(columns).respell(frame["item_id"])
    key_file = KeyFile(path, frame.with_columns(ids), frame.columns == table.columns)
    if lengths:
        fits = all(len(key_file.items_on(form)) == n for form, n in lengths.items())
        return key_file if fits else None
    numbered = {re.sub(r"\D", "", n).lstrip("0"): n for n in columns if names.family(n)}
    if set(ids) == set(numbered) and not set(ids) <= set(columns):  # 1, 2 for Q1, Q2
        return KeyFile(path, frame.with_columns(ids.replace(numbered)), False)
    return key_file if ids.is_in(list(columns)).sum() > 0.5 * len(ids) else None


def write_scoring(
    draft: Draft,
    answers: SampledResponses,
    key_file: KeyFile | None,
    is_test: bool,
    needs_file: bool = False,
) -> None:
    """Write the missing codes, [items] and [model].

    `is_test` says that ratings are ruled out. `needs_file` asks for an items file even if it would
    hold only the ids.
    """
    table = _draft_items_file(answers, key_file)
    if not (key_file and "form" in key_file.frame):
        ask_if_forms_differ(draft, table)
    # Responses that are marked in words get the word for a right answer as their key.
    answer_words = set(answers.values) - {None, "INCORRECT", "WRONG", *find_missing_codes(answers)}
    if answer_words in ({"CORRECT"}, {"RIGHT"}):
        table = table.with_columns(pl.col("key").fill_null(answer_words.pop()))
    keys = {option for key in table["key"] for option in split_key(key)}
    codes = find_missing_codes(answers, keys)

    # Sort the items by what they hold: options with a key, 0/1 scores or graded scores.
    keyed = np.isin(answers.items, table.drop_nulls("key")["item_id"])
    has_range = np.isin(answers.items, table.drop_nulls("max_score")["item_id"])
    numbers, answered = answers.numbers(codes), (~answers.cells_with([None, *codes])).sum(axis=1)
    numbers[(numbers < 0) | (numbers > 999) | (numbers != np.round(numbers))] = np.nan
    numeric = ~keyed & (2 * np.isfinite(numbers).sum(axis=1) >= answered)
    dichotomous, graded = np.zeros((2, len(numbers)), dtype=bool)
    dichotomous[numeric], graded[numeric] = find_scores(numbers[numeric])
    few_with_gaps = len(numbers) <= 10 and answered.min() < numbers.shape[1]
    if not (is_test or key_file) and numeric.all() and (few_with_gaps or dichotomous.mean() < 0.25):
        draft.doubt(
            f"{listed(answers.items, 4)} are taken as items, but may be raters or criteria. An "
            "omitted item is wrong, where a missing rating is left out. If these are ratings, run "
            "init again with --kind ratings."
        )
    scores = numbers[dichotomous | graded]
    lowest = int(np.fmin.reduce(scores, axis=None, initial=999 * graded.any()))
    write_missing(draft, answers, codes, answers.administered(table), has_zero=not lowest)

    draft.table("items")
    if (lacks_range := graded & ~has_range).any():
        items = list(compress(answers.items, lacks_range))
        table = _add_score_ranges(draft, table, items, numbers[lacks_range], lowest)
    has_options = ~(has_range | dichotomous | graded)
    to_fill = []
    if unkeyed := list(compress(answers.items, has_options & ~keyed)):
        to_fill = ["key", "min_score", "max_score"] if (has_options & numeric).any() else ["key"]
        draft.ask(
            f"Fill in the `key` column of {draft.items_path.name} for {listed(unkeyed, 4)}: the "
            "responses are taken as options. For scores, give min_score and max_score instead."
        )
    table = pl.DataFrame([cells for cells in table if cells.count() or cells.name in to_fill])
    adds_to_file = key_file and sum(table.count().row(0)) > sum(key_file.frame.count().row(0))
    if key_file and key_file.is_items_file and not (adds_to_file or unkeyed):
        draft.set("file", key_file.path)
    elif key_file or needs_file or table.width > 1:
        draft.items = table
        draft.set("file", draft.items_path, "A `subtest` column there gives subtest scores.")
    else:
        draft.lines.pop()  # no [items] table is needed
        draft.guess(f"All {len(answers.items):,} items are scored already, as 0 or 1.")
    seen = set[str]().union(*compress(answers.seen, has_options)) - set(codes)
    if options := sorted(seen | (keys - {"ALL"}), key=lambda code: (len(code), code)):
        text = f"The options are {listed(options, MOST_OPTIONS)}; any but the key is wrong."
        draft.guess(text, options="any" if len(options) > MOST_OPTIONS else options)
    _write_model(draft, round(np.quantile(answered, 0.25) / answers.share), bool(graded.any()))


def _write_model(draft: Draft, n: int, any_graded: bool) -> None:
    """Choose the model from `n`, the number of answers that most items have in the whole file."""
    draft.table("model")
    if n >= ANSWERS_FOR_SLOPES:
        model = "gpcm" if any_graded else "2pl"
    else:
        model = "pcm" if any_graded else "rasch"
    why = f"an item has some {n:,} answers, and a slope of its own needs {ANSWERS_FOR_SLOPES}"
    draft.guess(f"The model is {model}: {why}.", type=model)


def _by_item(values: Mapping[str, str | None]) -> pl.Expr:
    return pl.col("item_id").replace_strict(values, default=None, return_dtype=pl.String)


def _draft_items_file(answers: SampledResponses, key_file: KeyFile | None) -> pl.DataFrame:
    """One row for each form and item, with every column of an items file, as text."""
    table = key_file.frame if key_file else pl.DataFrame({"item_id": answers.items})
    if "form" not in table and (pairs := answers.form_items(find_missing_codes(answers))):
        forms = pl.DataFrame(pairs, schema=["form", "item_id"], orient="row")
        table = forms.join(table, on="item_id", maintain_order="left")
    empty = pl.DataFrame(schema=dict.fromkeys(ITEM_MAP.columns, pl.String))
    table = pl.concat([empty, table], how="diagonal")
    for form, keys in answers.keys.items():
        applies = pl.lit(form is None) | (pl.col("form") == pl.lit(form, pl.String))
        table = table.with_columns(pl.coalesce("key", pl.when(applies).then(_by_item(keys))))
    return table.with_columns(pl.coalesce("subtest", _by_item(answers.subtests)))


def _add_score_ranges(
    draft: Draft, table: pl.DataFrame, items: list[str], x: np.ndarray, lowest: int
) -> pl.DataFrame:
    """Fill in min_score and max_score for the graded `items`, from their scores `x`."""
    draft.guess(
        f"The numbers seen on {counted(len(items), 'item')} ({listed(items, 4)}) run from {lowest} "
        f"to {np.nanmax(x):g}, and are taken as scores, not as options. Confirm each min_score and "
        f"max_score in {draft.items_path.name}. For options, clear them and give a key."
    )
    item, person = np.nonzero(np.isfinite(x))
    if (end := find_doubtful_end(person, item, x[item, person])) is not None:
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
