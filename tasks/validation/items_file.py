"""Reading the items file, with the rules that span its rows and columns."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches

import polars as pl

from ...schemas.errors import Problem, counted, raise_if_any
from ...schemas.study.items import ItemSettings, ResponseSettings
from ...schemas.tables.items import ITEM_MAP
from ..files.codes import response_code
from ..files.names import fold_name, nearest_hint
from ..files.responses import read_responses
from ..files.table import TextTable, convert_with_problems, read_table
from ..files.wide import check_item_count


@dataclass(frozen=True)
class ItemMap:
    """One row for each form and item, in the file's order. `table` is None without a file."""

    frame: pl.DataFrame
    table: TextTable | None

    def problems(self, bad: pl.Expr, column: str, what: str, remedy: str) -> Iterator[Problem]:
        """A problem with the rows where `bad` holds, if there are any."""
        rows = self.frame.select(bad.fill_null(False)).to_series().arg_true()
        if len(rows):
            name = self.table.name if self.table else "the items"
            shown = column if self.table and column in self.table.frame else "item_id"
            places = self.table.places(rows, shown) if self.table else ()
            yield Problem(
                name, f"{column}: {counted(len(rows), 'row')} {what}", remedy, places=places
            )


def split_key(key: str | None) -> tuple[str, ...]:
    """The accepted options of a key such as `A`, `A|C`, `a, c` or `New York`."""
    options = []
    for piece in re.split(r"[|;]", response_code(key) or ""):
        parts = re.split(r"[,\s]+", piece.strip())
        is_list = all(len(part) < 2 or not re.search(r"[^\W\d]", part) for part in parts)
        options += parts if is_list else [piece]
    return tuple(sorted({code for option in options if (code := response_code(option))}))


def read_item_map(source: ItemSettings | ResponseSettings) -> ItemMap:
    """Read and check the items file, or take the items from a response file's columns.

    Raises InputError with every fault.
    """
    if isinstance(source, ResponseSettings):
        ids = next(read_responses(source, None)).items
        empty = pl.DataFrame(schema={name: kind.type for name, kind in ITEM_MAP.dtypes.items()})
        return ItemMap(pl.concat([empty, pl.DataFrame({"item_id": ids})], how="diagonal"), None)
    table = read_items_text(source)
    if "role" in table.frame:
        roles = pl.col("role").str.replace(r"(?i)^field[ -]?test$", "field_test")
        table = replace(table, frame=table.frame.with_columns(roles))
    frame, problems = convert_with_problems(table, ITEM_MAP)
    problems += find_misspelt_columns(table)
    raise_if_any(problems)
    item_map = ItemMap(frame, table)
    raise_if_any(_find_inconsistencies(item_map))
    return item_map


def read_items_text(source: ItemSettings) -> TextTable:
    """The items file as text. Raises InputError if it has too many items."""
    table = read_table(source, ITEM_MAP.columns)
    if "item_id" in table.frame:
        check_item_count(table.name, table.frame["item_id"].n_unique())
    return table


def find_misspelt_columns(table: TextTable) -> Iterator[Problem]:
    """A problem for each column, such as `keys`, that nearly has a known name."""
    absent = [name for name in ITEM_MAP.columns if name not in table.frame]
    for name in table.frame.columns:
        if name not in ITEM_MAP.columns and _resembles(name, absent):
            what = f"column {name!r} is not known{nearest_hint(name, absent)}"
            yield Problem(table.name, what, "Correct its name, or give it a quite different one.")


def _resembles(name: str, known: list[str]) -> bool:
    return bool(get_close_matches(fold_name(name), known, cutoff=0.8))


def _find_inconsistencies(item_map: ItemMap) -> Iterator[Problem]:
    """Problems between rows: repeats, partly filled columns and varied spellings."""
    counted_item = pl.col("role").fill_null("operational").is_in(["operational", "anchor"])
    yield from item_map.problems(
        pl.struct("form", "item_id").is_duplicated(),
        "item_id",
        "with the same item on the same form",
        "Give each form and item one row.",
    )
    yield from item_map.problems(
        pl.struct("form", "position").is_duplicated() & pl.col("position").is_not_null(),
        "position",
        "with the same position on the same form",
        "Give each item of a form its own position.",
    )
    for column, scope, needed in (
        ("form", pl.lit(0), pl.lit(True)),
        ("battery", pl.lit(0), pl.col("role").ne_missing("dropped")),
        ("position", pl.col("form"), pl.lit(True)),
        ("subtest", pl.struct("form", "battery"), counted_item),
    ):
        yield from item_map.problems(
            pl.col(column).is_null() & needed & pl.col(column).is_not_null().any().over(scope),
            column,
            "left blank, while others are filled in",
            "Fill it in for every item, or for none.",
        )
    for column in ("battery", "model", "min_score", "max_score"):
        yield from item_map.problems(
            pl.col(column).n_unique().over("item_id") > 1,
            column,
            "where one item differs from form to form",
            "Make them the same, or give the two versions different ids.",
        )
    for column in ("form", "subtest", "battery"):
        plain = pl.col(column).str.to_lowercase().str.replace_all(r"[\s_]+", " ")
        yield from item_map.problems(
            pl.col(column) != pl.col(column).first().over(plain),
            column,
            "spelt with other capitals or spaces than an earlier row",
            "Spell it one way.",
        )
