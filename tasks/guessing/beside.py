"""An items file or a key that lies beside the data."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from ...schemas.errors import InputError
from ...schemas.study.source import TableSource
from ...schemas.tables.item_inputs import ITEM_MAP
from ..reading import ROW_NAMES, read_table
from ..reading.names import Spellings, folded
from . import names

_FILES = frozenset({"item", "items", "key", "keys", "answerkey", "itemmap", "testmap"})
_LARGEST_BYTES = 5_000_000
_ALIASES = {
    "item_id": ("item", "question", "question_id", "item_name", "item_number", "name", ROW_NAMES),
    "key": ("keys", "answer", "answer_key", "correct", "correct_answer", "correct_response"),
    "max_score": ("max", "max_points", "maximum"),
}


@dataclass(frozen=True)
class Beside:
    path: Path
    frame: pl.DataFrame  # text, in the items file's columns
    is_items_file: bool  # as it stands


def find_beside(data: Path, columns: Sequence[str], *, by_position: bool) -> list[Beside]:
    """The tables that describe these columns, or with `by_position` as many items as these."""
    found = []
    for path in sorted(data.parent.iterdir()):
        if path.name != data.name and names.says(path.stem, _FILES) and path.is_file():
            with suppress(InputError):
                found.append(_read(path, columns, by_position))
    usable = [each for each in found if each]
    return [each for each in usable if "key" in each.frame] or usable


def _read(path: Path, columns: Sequence[str], by_position: bool) -> Beside | None:
    if path.stat().st_size > _LARGEST_BYTES:
        return None
    expected = [*ITEM_MAP.columns, *(alias for own in _ALIASES.values() for alias in own), *columns]
    table = read_table(TableSource(file=(path,)), expected).frame
    across = [name for name in columns if name in table and not names.id_rank(name)]
    if table.height == 1 and len(across) > 1:  # the keys in one row, under the items' names
        keys = [table[name][0] for name in across]
        return Beside(path, pl.DataFrame({"item_id": across, "key": keys}), False)
    headings = {
        name: heading
        for name in ITEM_MAP.columns
        if (heading := next((h for h in (name, *_ALIASES.get(name, ())) if h in table), None))
    }
    # Tables of parameters or statistics name the items too, but say nothing about scoring them.
    if "item_id" not in headings or {"a", "b", "b1", "a1"} & set(map(folded, table.columns)):
        return None
    frame = pl.DataFrame({name: table[heading] for name, heading in headings.items()})
    as_it_stands = all(name == heading for name, heading in headings.items())
    ids = Spellings(columns).respell(frame["item_id"])
    if ids.is_in(list(columns)).sum() > 0.5 * len(ids):
        return Beside(path, frame.with_columns(ids), as_it_stands)
    if by_position and ("form" in frame or frame.height == len(columns)):
        return Beside(path, frame, as_it_stands)
    numbered = {names.number(name): name for name in columns if names.family(name)}
    ids = ids.replace(numbered) if numbered else ids
    if len(numbered) == frame.height and set(ids) == set(numbered.values()):  # 1, 2 for Q1, Q2
        return Beside(path, frame.with_columns(ids), False)
    return None
