"""The [items] table of the study, and the items file if one is needed."""

from collections.abc import Collection

import numpy as np
import polars as pl

from ...schemas.errors import counted, listed
from ...schemas.tables.item_inputs import ITEM_MAP
from ..items.inputs.item_map import key_options
from .answers import Answers, Mask
from .beside import Beside
from .draft import Draft
from .missing import missing_codes, write_missing
from .scores import Scales, find_scales

MOST_OPTIONS = 26
KeyRows = dict[str | None, dict[str, str | None]]
"""For each form (None for all), each item's key."""


def write_scoring(
    draft: Draft, answers: Answers, besides: list[Beside], key_rows: KeyRows, *, needs_file: bool
) -> None:
    """Finish [responses] with the missing codes, then write [items] and [model]."""
    beside = besides[0] if len(besides) == 1 else None
    known = [key for own in key_rows.values() for key in own.values()]
    known += answers.stated.get("key", {}).values()
    known += beside.frame["key"].to_list() if beside and "key" in beside.frame else []
    codes = missing_codes(answers, {option for key in known for option in key_options(key)})
    table = _with_stated(_item_rows(answers, codes, beside), answers, key_rows)
    write_missing(draft, answers, codes, _given(answers, table))

    if right := _word_for_right(answers, codes):
        draft.guess(f"The responses are words for right and wrong, so every key is {right}.")
        table = table.with_columns(pl.col("key").fill_null(right))
    keyed = set(table.filter(pl.col("key").is_not_null())["item_id"])
    ranged = set(table.filter(pl.col("max_score").is_not_null())["item_id"])
    scales = find_scales(answers, codes, keyed)
    settled = keyed | ranged | scales.ranges.keys()
    unkeyed = [item for item in answers.items if item not in settled]
    graded = {i: own for i, own in scales.ranges.items() if own != (0, 1) and i not in ranged}
    for end, name in enumerate(("min_score", "max_score")):
        ends = {item: str(own[end]) for item, own in graded.items()}
        table = table.with_columns(pl.coalesce(name, _by_item(ends)))
    to_fill = ["key"] if unkeyed else []
    if set(scales.unclear) & set(unkeyed):
        to_fill += ["min_score", "max_score"]
    used = [cells.name for cells in table if cells.count() or cells.name in to_fill]
    table = table.select(used)

    as_it_stands = beside and beside.is_items_file and set(used) <= set(beside.frame.columns)
    as_it_stands = as_it_stands and not (graded or key_rows or right)
    path = beside.path if beside and as_it_stands else draft.items_path
    if not (beside or besides or needs_file or table.width > 1):
        draft.lines.append("")
        draft.guess(f"All {len(answers.items):,} items are scored already, as 0 or 1.")
        draft.comment("To group them into subtests, list item_id and subtest in an items file.")
        draft.lines += ["# [items]", '# file = "items.csv"']
        return _write_model(draft, graded=False)
    draft.items = None if as_it_stands else table
    draft.table("items")
    if beside:
        draft.guess(f"The items are described by {beside.path.name}, which lies beside the data.")
    elif besides:
        found = listed(each.path.name for each in besides)
        draft.guess(f"Any of {found} may describe the items, so none is used.")
    hint = "" if "subtest" in used else "Add a `subtest` column for subtest scores."
    draft.set("file", path, hint)
    _explain(draft, path.name, scales, graded, unkeyed)
    if keyed or unkeyed:
        _write_options(draft, answers, {*keyed, *unkeyed}, codes, table)
    return _write_model(draft, graded=bool(graded))


def _word_for_right(answers: Answers, codes: list[str]) -> str | None:
    seen = {code for own in answers.counts for code in own} - set(codes)
    pairs = (("CORRECT", "INCORRECT"), ("CORRECT", "WRONG"), ("RIGHT", "WRONG"))
    return next((right for right, wrong in pairs if seen == {right, wrong}), None)


def _by_item(values: dict[str, str] | dict[str, str | None]) -> pl.Expr:
    return pl.col("item_id").replace_strict(values, default=None, return_dtype=pl.String)


def _item_rows(answers: Answers, codes: list[str], beside: Beside | None) -> pl.DataFrame:
    """One row for each form and item, with every column of an items file, as text."""
    table = beside.frame if beside else pl.DataFrame({"item_id": answers.items})
    if answers.forms is not None and "form" not in table:
        pairs = [
            (form, answers.items[at])
            for form, on_it in answers.on_forms(codes).items()
            for at in np.flatnonzero(on_it)
        ]
        forms = pl.DataFrame(pairs, schema={"form": pl.String, "item_id": pl.String}, orient="row")
        if forms.height < len(answers.takers()) * len(answers.items) or not beside:
            table = forms.join(table, on="item_id", maintain_order="left")
    empty = pl.DataFrame(schema=dict.fromkeys(ITEM_MAP.columns, pl.String))
    return pl.concat([empty, table], how="diagonal")


def _with_stated(table: pl.DataFrame, answers: Answers, key_rows: KeyRows) -> pl.DataFrame:
    for name, values in answers.stated.items():
        table = table.with_columns(pl.coalesce(name, _by_item(values)))
    for form, keys in key_rows.items():
        applies = pl.lit(form is None) | (pl.col("form") == pl.lit(form, pl.String))
        table = table.with_columns(pl.coalesce("key", pl.when(applies).then(_by_item(keys))))
    return table


def _given(answers: Answers, table: pl.DataFrame) -> Mask:
    given = np.ones(answers.cells.shape, dtype=bool)
    for form, rows in answers.takers().items():
        if own := set(table.filter(pl.col("form") == pl.lit(form, pl.String))["item_id"]):
            given[np.ix_(np.isin(answers.items, list(own), invert=True), rows)] = False
    return given


def _explain(
    draft: Draft, file: str, scales: Scales, graded: dict[str, tuple[int, int]], unkeyed: list[str]
) -> None:
    if graded:
        lowest, highest = min(graded.values())[0], max(top for _, top in graded.values())
        draft.guess(
            f"The numbers {lowest} to {highest} on {counted(len(graded), 'item')} "
            f"({listed(graded, 4)}) are taken as scores, not as options: {scales.evidence}. "
            f"Each max_score in {file} is the highest seen. If they are options, clear min_score "
            "and max_score and give each a key."
        )
    if unkeyed:
        question = (
            f"Fill in the `key` column of {file} for {counted(len(unkeyed), 'item')} "
            f"({listed(unkeyed, 4)}): the responses are options, and no key was found."
        )
        if set(scales.unclear) & set(unkeyed):
            question += (
                " Numbers are taken as options unless they clearly rise together as scores do. If "
                "these are scores, fill in min_score and max_score instead."
            )
        draft.ask(question)


def _write_options(
    draft: Draft, answers: Answers, items: Collection[str], codes: list[str], table: pl.DataFrame
) -> None:
    counts = [own for item, own in zip(answers.items, answers.counts, strict=True) if item in items]
    seen = {code for own in counts for code in own} - set(codes)
    seen |= {option for key in table["key"] for option in key_options(key)} - {"ALL"}
    if len(seen) > MOST_OPTIONS:
        draft.guess(f"There are {len(seen):,} different answers; any but the key is wrong.")
        draft.set("options", "any")
    else:
        options = sorted(seen, key=lambda code: (len(code), code))
        draft.guess(f"The options are {listed(options, MOST_OPTIONS)}; any but the key is wrong.")
        draft.set("options", options)


def _write_model(draft: Draft, *, graded: bool) -> None:
    draft.table("model")
    draft.set(
        "type",
        "gpcm" if graded else "2pl",
        "The default, not a guess. The others are rasch, 1pl, 2pl, 3pl, pcm, gpcm and grm.",
    )
    draft.offer("bank", "bank.csv", "To score on the scale of an earlier run:")
