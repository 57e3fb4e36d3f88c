"""Rosters: scores, bands and flags by group, with those who deserve a second look first."""

from dataclasses import dataclass

import polars as pl

from ...schemas.tables.shared import NORM_COLUMNS
from ..cache.store import StoredFile, count_rows, store, store_bytes
from ..cache.task import cached_task
from ..formats import number, percent, whole, words
from ..groups import group_name
from ..release.changes.examinees import name_band_columns
from ..tables import collect_streaming
from .documents.document import Heading, load_templates
from .documents.workbook import Worksheet, write_workbook
from .listing import MUCH_WIDER, Ruler, add_group_key, pick_prefixed, word_pattern

LISTED_IN_FULL = 20_000  # examinees; nobody reads more in one file, and browsers slow down
LISTED_OTHERWISE = 5_000
MOST_SHEETS = 100  # with more groups than this, one table has them all
FLAGS = {"variable_subtests": "Uneven subtests", "misfit": "Unusual pattern"}
LOOK = "Second look"
WAS = "Before the rescore"


@dataclass(frozen=True)
class Roster:
    """One roster, as a web page and as an Excel workbook."""

    html: StoredFile
    xlsx: StoredFile


@cached_task("roster")
def write_roster(
    listing: pl.LazyFrame,
    by: tuple[str, ...],
    heading: Heading,
    ruler: Ruler,
    was: pl.LazyFrame | None = None,
) -> Roster:
    """Write the roster of a listing from `list_examinees`, with a sheet for each group of `by`.

    `was` has the earlier results, in words, of the examinees whom a rescore changed.
    """
    table = _add_reasons(listing.with_row_index("row"), ruler)
    order, total = ["priority", "row"], count_rows(listing)
    notes = [
        f"The band is meant to include the true score {percent(ruler.coverage, 0)} of the time. "
        "A second look is suggested where there is no score, where the result is flagged as "
        "unusual, or where a band much wider than usual crosses a cut. None of these says why."
    ]
    if total > LISTED_IN_FULL:
        table = table.filter(pl.col("reasons") != "").bottom_k(LISTED_OTHERWISE, by=order)
        notes.append(
            f"Of {whole(total)} examinees, this lists only those who most deserve a second look, "
            f'{whole(LISTED_OTHERWISE)} at most. Set roster = "by_group" under [report] for a '
            "full roster of each group."
        )
    rows = collect_streaming(add_group_key(table, by)).sort(order)
    if was is not None:
        rows = rows.join(was.collect(), on="person_id", how="left", maintain_order="left")
        notes.append(f'Changed or added by the rescore, under "{WAS}": {whole(count_rows(was))}.')
    groups = rows.sort("group", maintain_order=True).partition_by("group")
    if by and 0 < len(groups) <= MOST_SHEETS:
        sheets = [
            Worksheet(group_name(members["group"][0]), _label_columns(members, by, ruler.decimals))
            for members in groups
        ]
    else:
        sheets = [Worksheet("Examinees", _label_columns(rows, (), ruler.decimals))]
    decimals = {words(name): 0 for name in ("raw_score", *NORM_COLUMNS)}
    page = load_templates().get_template("roster.html")
    text = page.render(
        heading=heading,
        kind="Roster",
        notes=notes,
        sheets=[_format_sheet(sheet, decimals, ruler.decimals) for sheet in sheets],
    )
    book = write_workbook(sheets, heading.title, decimals, ruler.decimals)
    return Roster(store_bytes(text.encode(), ".html"), store_bytes(book, ".xlsx"))


def _add_reasons(table: pl.LazyFrame, ruler: Ruler) -> pl.LazyFrame:
    """Add `reasons` for a second look, a `note`, and the `priority` by which rows are sorted.

    Flagged examinees come first, then those with a wide band at a cut, then those with no score.
    Within each, wider bands come first.
    """
    defaults = {"flags": "", "widening": 1.0, "extreme": 0}
    names = table.collect_schema()
    table = table.with_columns(
        (pl.col(name).fill_null(value) if name in names else pl.lit(value)).alias(name)
        for name, value in defaults.items()
    )
    crossed = [(pl.col("lower") < cut) & (pl.col("upper") >= cut) for cut in ruler.cuts.values()]
    crosses = pl.any_horizontal(pl.lit(False), *crossed).fill_null(False)
    doubtful = crosses & (pl.col("widening") >= MUCH_WIDER)
    flagged, unscored = pl.col("flags") != "", pl.col("status") != "scored"
    flags = pl.col("flags").str.replace_many({**FLAGS, "_": " ", ";": "; "}, leftmost=True)
    pattern = word_pattern(names)
    reasons = [
        pattern,
        pl.when(flagged).then(flags),
        pl.when(doubtful).then(pl.lit("Wide band at a cut")),
        pl.when(unscored).then("No score: " + pl.col("status").str.replace_all("_", " ")),
    ]
    note = [
        pl.when(pl.col("extreme") > 0).then(pl.lit("Highest possible score")),
        pl.when(pl.col("extreme") < 0).then(pl.lit("Lowest possible score")),
        pl.when(crosses & ~doubtful).then(pl.lit("Band crosses a cut")),
    ]
    rank = (
        pl.when(flagged | pattern.is_not_null())
        .then(0)
        .when(doubtful)
        .then(1)
        .when(unscored)
        .then(2)
    )
    return table.with_columns(
        reasons=pl.concat_str(reasons, separator="; ", ignore_nulls=True),
        note=pl.concat_str(note, separator="; ", ignore_nulls=True),
        priority=(rank + 0.5 / pl.col("widening").clip(1)).fill_null(3),
    )


def _label_columns(rows: pl.DataFrame, by: tuple[str, ...], places: int) -> pl.DataFrame:
    """The columns to show, under their headings. A heading that is taken gets a trailing space."""
    labels = {"person_id": "ID", "name": "Name", "score": "Score", "lower": "Band from"}
    labels |= {"upper": "Band to", "level": "Level", "reasons": LOOK, "note": "Note", "was": WAS}
    labels |= {name: words(name) for name in ("raw_score", *NORM_COLUMNS)}
    columns = [rows[name].alias(label) for name, label in labels.items() if name in rows]

    def add(values: pl.Series, label: str) -> None:
        while label in labels.values() or label in [column.name for column in columns]:
            label += " "
        columns.append(values.alias(label))

    for name in pick_prefixed(rows.schema, "area:"):
        area = rows[f"area:{name}"].struct.unnest()
        bands = [
            _format_band(low, high, standing, places) for _, low, high, standing in area.rows()
        ]
        add(area["score"], name)
        add(pl.Series(bands, dtype=pl.String), f"{name} band")
    for name in pick_prefixed(rows.schema, "who:"):
        if name not in by:
            add(rows[f"who:{name}"], name)
    return pl.DataFrame(columns)


def _format_band(
    lower: float | None, upper: float | None, standing: str | None, places: int
) -> str:
    if lower is None:
        return ""
    suffix = f", {standing}" if standing in ("strength", "weakness") else ""
    return f"{number(lower, places)} to {number(upper, places)}{suffix}"


def _format_sheet(sheet: Worksheet, decimals: dict[str, int], default: int) -> dict[str, object]:
    """One sheet as the values that roster.html reads, with every cell as text."""

    def format_cells(values: pl.Series) -> list[str]:
        cells = values.to_list()
        if not values.dtype.is_numeric():
            return [cell or "" for cell in cells]
        places = decimals.get(values.name, default)
        shown = {cell: number(cell, places) for cell in set(cells)}
        return [shown[cell] for cell in cells]

    table = sheet.table
    needs_look = table[LOOK] != ""
    return {
        "name": sheet.name,
        "examinees": table.height,
        "looks": needs_look.sum(),
        "headings": [(values.name, values.dtype.is_numeric()) for values in table],
        "rows": zip(needs_look, zip(*map(format_cells, table), strict=True), strict=True),
    }


@cached_task("roster changes")
def word_earlier_results(
    changes: pl.LazyFrame, score: str, ruler: Ruler, groups: list[pl.LazyFrame]
) -> list[pl.LazyFrame | None]:
    """Put the changed examinees' earlier results into words, such as "Was 512 (498 to 526)".

    Returns a table of `person_id` and `was` for everyone, then one for each of `groups`. A table is
    None where nobody changed.
    """
    table = changes.filter(pl.col("battery").is_null(), pl.col("change") != "removed")
    names = table.collect_schema()

    def format_old(name: str) -> pl.Expr:
        value = pl.col(f"old_{name}").cast(pl.Float64).round(ruler.decimals, "half_away_from_zero")
        finite = pl.when(value.is_finite()).then(value).cast(pl.Decimal(38, ruler.decimals))
        return finite.cast(pl.String).fill_null("open")

    earlier = pl.format("Was {} ({} to {})", *map(format_old, (score, *name_band_columns(score))))
    parts = [
        pl.when(pl.col(f"old_{score}").is_null()).then(pl.lit("Had no score")).otherwise(earlier)
    ]
    if "old_level" in names:
        parts.append(pl.col("old_level"))
    if "old_raw_score" in names:
        raw = pl.col("old_raw_score").round(4).cast(pl.String).str.strip_suffix(".0")
        parts.append("raw score " + raw)
    was = pl.concat_str(parts, separator=", ", ignore_nulls=True)
    added = pl.when(pl.col("change") == "added").then(pl.lit("Added"))
    notes = table.select("person_id", was=added.otherwise(was)).collect()
    by_group: dict[int, pl.DataFrame] = {}
    if groups:
        members = pl.concat(
            rows.select("person_id", group=pl.lit(number, pl.Int32))
            for number, rows in enumerate(groups)
        )
        placed = notes.join(members.collect(), on="person_id", maintain_order="left")
        by_group = {rows["group"][0]: rows.drop("group") for rows in placed.partition_by("group")}
    everyone = store(notes) if notes.height else None
    return [everyone, *(store(by_group[n]) if n in by_group else None for n in range(len(groups)))]
