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
from .listing import MUCH_WIDER, Ruler, add_group_key, pattern_in_words, prefixed

LISTED_IN_FULL = 20_000  # examinees; nobody reads more in one file, and browsers slow down
LISTED_OTHERWISE = 5_000
SECTIONS = 100  # with more groups than this, one table has them all
FLAGS = {"variable_subtests": "Uneven subtests", "misfit": "Unusual pattern"}
LOOK = "Second look"
WAS = "Before the rescore"


@dataclass(frozen=True)
class Roster:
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
    """`listing` is described in `listing.py`. Each group of `by` gets a section and a sheet.

    `was` has the earlier results, in words, of the examinees whom a rescore changed.
    """
    table = _with_reasons(listing.with_row_index("row"), ruler)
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
    if by and 0 < len(groups) <= SECTIONS:
        sheets = [
            Worksheet(group_name(own["group"][0]), _shown(own, by, ruler.decimals))
            for own in groups
        ]
    else:
        sheets = [Worksheet("Examinees", _shown(rows, (), ruler.decimals))]
    decimals = {words(name): 0 for name in ("raw_score", *NORM_COLUMNS)}
    page = load_templates().get_template("roster.html")
    text = page.render(
        heading=heading,
        kind="Roster",
        notes=notes,
        sheets=[_for_page(sheet, decimals, ruler.decimals) for sheet in sheets],
    )
    book = write_workbook(sheets, heading.title, decimals, ruler.decimals)
    return Roster(store_bytes(text.encode(), ".html"), store_bytes(book, ".xlsx"))


def _with_reasons(table: pl.LazyFrame, ruler: Ruler) -> pl.LazyFrame:
    """Flags come first, the widest band leading; then wide bands at a cut; then no score."""
    absent = {"flags": "", "widening": 1.0, "extreme": 0}
    names = table.collect_schema()
    table = table.with_columns(
        (pl.col(name).fill_null(value) if name in names else pl.lit(value)).alias(name)
        for name, value in absent.items()
    )
    crossed = [(pl.col("lower") < cut) & (pl.col("upper") >= cut) for cut in ruler.cuts.values()]
    crosses = pl.any_horizontal(pl.lit(False), *crossed).fill_null(False)
    doubtful = crosses & (pl.col("widening") >= MUCH_WIDER)
    flagged, unscored = pl.col("flags") != "", pl.col("status") != "scored"
    flags = pl.col("flags").str.replace_many({**FLAGS, "_": " ", ";": "; "}, leftmost=True)
    pattern = pattern_in_words(names)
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


def _shown(rows: pl.DataFrame, by: tuple[str, ...], places: int) -> pl.DataFrame:
    """Under the reader's headings. A user's own heading is set apart if it is one of ours."""
    ours = {"person_id": "ID", "name": "Name", "score": "Score", "lower": "Band from"}
    ours |= {"upper": "Band to", "level": "Level", "reasons": LOOK, "note": "Note", "was": WAS}
    ours |= {name: words(name) for name in ("raw_score", *NORM_COLUMNS)}
    columns = [rows[name].alias(label) for name, label in ours.items() if name in rows]

    def add(values: pl.Series, label: str) -> None:
        while label in ours.values() or label in [each.name for each in columns]:
            label += " "
        columns.append(values.alias(label))

    for name in prefixed(rows.schema, "area:"):
        area = rows[f"area:{name}"].struct.unnest()
        bands = [_band(low, high, call, places) for _, low, high, call in area.rows()]
        add(area["score"], name)
        add(pl.Series(bands, dtype=pl.String), f"{name} band")
    for name in prefixed(rows.schema, "who:"):
        if name not in by:
            add(rows[f"who:{name}"], name)
    return pl.DataFrame(columns)


def _band(lower: float | None, upper: float | None, standing: str | None, places: int) -> str:
    if lower is None:
        return ""
    call = f", {standing}" if standing in ("strength", "weakness") else ""
    return f"{number(lower, places)} to {number(upper, places)}{call}"


def _for_page(sheet: Worksheet, decimals: dict[str, int], default: int) -> dict[str, object]:
    def texts(values: pl.Series) -> list[str]:
        cells = values.to_list()
        if not values.dtype.is_numeric():
            return [cell or "" for cell in cells]
        places = decimals.get(values.name, default)
        shown = {cell: number(cell, places) for cell in set(cells)}
        return [shown[cell] for cell in cells]

    table = sheet.table
    looks = table[LOOK] != ""
    return {
        "name": sheet.name,
        "examinees": table.height,
        "looks": looks.sum(),
        "headings": [(values.name, values.dtype.is_numeric()) for values in table],
        "rows": zip(looks, zip(*map(texts, table), strict=True), strict=True),
    }


@cached_task("roster changes")
def word_earlier_results(
    changes: pl.LazyFrame, score: str, ruler: Ruler, groups: list[pl.LazyFrame]
) -> list[pl.LazyFrame | None]:
    """`person_id` and `was`: for everyone, then for each group. None where nobody changed."""
    table = changes.filter(pl.col("battery").is_null(), pl.col("change") != "removed")
    names = table.collect_schema()

    def printed(name: str) -> pl.Expr:
        value = pl.col(f"old_{name}").cast(pl.Float64).round(ruler.decimals, "half_away_from_zero")
        finite = pl.when(value.is_finite()).then(value).cast(pl.Decimal(38, ruler.decimals))
        return finite.cast(pl.String).fill_null("open")

    earlier = pl.format("Was {} ({} to {})", *map(printed, (score, *name_band_columns(score))))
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
    own: dict[int, pl.DataFrame] = {}
    if groups:
        members = pl.concat(
            rows.select("person_id", group=pl.lit(number, pl.Int32))
            for number, rows in enumerate(groups)
        )
        placed = notes.join(members.collect(), on="person_id", maintain_order="left")
        own = {rows["group"][0]: rows.drop("group") for rows in placed.partition_by("group")}
    everyone = store(notes) if notes.height else None
    return [everyone, *(store(own[n]) if n in own else None for n in range(len(groups)))]
