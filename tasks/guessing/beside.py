"""An items file or a key that lies beside the data."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import polars as pl

from ...schemas.errors import InputError, listed
from ...schemas.study.source import TableSource
from ...schemas.tables.item_inputs import ITEM_MAP
from ..reading import ROW_NAMES, read_table
from ..reading.names import Spellings, folded
from . import names
from .draft import Draft

_FILES = frozenset({"item", "items", "key", "keys", "answerkey", "itemmap", "testmap"})
_ALIASES = {
    "item_id": ("item", "question", "question_id", "item_name", "item_number", "name", ROW_NAMES),
    "key": ("keys", "answer", "answer_key", "correct", "correct_answer", "correct_response"),
    "max_score": ("max", "max_points", "maximum"),
}
Lengths = Mapping[str | None, int] | None  # of each form's response strings


class Beside(NamedTuple):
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
) -> Beside | None:
    """The one table that describes these items, or as many as each form's strings hold."""
    found: list[Beside] = []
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


def _read(path: Path, columns: Sequence[str], lengths: Lengths) -> Beside | None:
    expected = [*ITEM_MAP.columns, *(alias for own in _ALIASES.values() for alias in own), *columns]
    table = read_table(TableSource(file=(path,)), expected).frame
    across = [name for name in columns if name in table and not names.id_rank(name)]
    if table.height == 1 and len(across) > 1:  # the keys in one row, under the items' names
        keys = [table[name][0] for name in across]
        return Beside(path, pl.DataFrame({"item_id": across, "key": keys}), False)
    own = {next((h for h in (n, *_ALIASES[n]) if h in table), n): n for n in _ALIASES}
    frame = table.rename(own, strict=False)  # its other columns stay, for `check` to judge
    # Tables of parameters say nothing about scoring, and nor does a key yet to be filled in.
    is_blank = "key" in frame and sum(cells.count() > 0 for cells in frame) == 1
    if "item_id" not in frame or is_blank or {"a", "b", "b1", "a1"} & {*map(folded, frame.columns)}:
        return None
    ids = Spellings(columns).respell(frame["item_id"])
    beside = Beside(path, frame.with_columns(ids), frame.columns == table.columns)
    if lengths:
        return beside if all(len(beside.on(form)) == n for form, n in lengths.items()) else None
    numbered = {re.sub(r"\D", "", n).lstrip("0"): n for n in columns if names.family(n)}
    if set(ids) == set(numbered) and not set(ids) <= set(columns):  # 1, 2 for Q1, Q2
        return Beside(path, frame.with_columns(ids.replace(numbered)), False)
    return beside if ids.is_in(list(columns)).sum() > 0.5 * len(ids) else None
