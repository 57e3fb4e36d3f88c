"""A comparison of two runs, with the examinees named, as text and as JSON."""

import json
from dataclasses import asdict
from typing import Any

import polars as pl

from ..schemas.errors import counted, listed
from ..tasks.formats import ABSENT, whole, words
from ..tasks.release.changes.compare import Comparison
from ..tasks.release.changes.examinees import ALSO_REPORTED, name_band_columns
from ..tasks.reports.changes import describe_comparison, format_signed
from ..tasks.reports.documents.document import Block, Section, Table, Terms
from .plain_text import plain_text

ROWS_SHOWN = 40
_ALSO_SHOWN = ("status", *ALSO_REPORTED)


def format_json(found: Comparison, new_run: str | None) -> str:
    """The comparison as JSON, with every changed examinee. An open end of a band is null."""
    changes = asdict(found.changes)
    effects = changes.pop("effects")
    ids = {f"{change}_person_ids": found.ids(change) for change in ("changed", "added", "removed")}
    head = {"old_run": changes.pop("old_run"), "new_run": new_run, **changes, "effects": effects}
    text = json.dumps(head | ids, indent=2, allow_nan=False)
    # Polars writes a million rows in the time that Python takes for a few thousand.
    rows = found.examinees.write_ndjson().rstrip("\n").replace("\n", ",\n    ")
    return f'{text[:-2]},\n  "examinees": [\n    {rows}\n  ]\n}}'


def format_text(found: Comparison, everything: bool) -> str:
    """The comparison for a terminal. Lists stop at `ROWS_SHOWN` unless `everything` is set."""
    most = None if everything else ROWS_SHOWN
    examinees = Section("Examinees", _examinee_blocks(found, most))
    return plain_text([describe_comparison(found.changes, 1, most), examinees])


def _examinee_blocks(comparison: Comparison, most: int | None) -> list[Block]:
    """The changed examinees, largest change first, and those added or removed; `most` of each."""
    blocks: list[Block] = []
    if comparison.changes.effects and (count := comparison.changes.effects.overall.changed):
        rows = comparison.examinees.filter(pl.col("change") == "changed")
        size = pl.col("score_change").abs().fill_null(float("inf")).max().over("person_id")
        rows = rows.sort(size, descending=True, maintain_order=True)
        ids = rows["person_id"].unique(maintain_order=True)[:most]
        cells = [
            _examinee_cells(row, comparison.changes.effects.score)
            for row in rows.filter(pl.col("person_id").is_in(ids.implode())).to_dicts()
        ]
        headings = [name for name in cells[0] if any(row[name] for row in cells)]
        note = f"{count - len(ids):,} more. --all lists them, and so does --json."
        blocks.append(
            Table(
                title=f"{counted(count, 'examinee')} changed, old > new, the largest changes first",
                headings=headings,
                rows=[[row[name] for name in headings] for row in cells],
                note=note if count > len(ids) else "",
                text_columns=range(len(headings)),
            )
        )
    others = {words(change): comparison.ids(change) for change in ("added", "removed")}
    if terms := {label: listed(ids, most or len(ids)) for label, ids in others.items() if ids}:
        blocks.append(Terms(terms))
    return blocks


def _examinee_cells(row: dict[str, Any], score: str) -> dict[str, str]:
    """One changed examinee's cells by heading, each as "old > new" where the two differ."""

    def text(value: Any) -> str:
        if isinstance(value, float):
            return f"{round(value, 4):.10g}"
        return ABSENT if value in (None, "") else str(value)

    def pair(*names: str, between: str = "", if_changed: bool = False) -> str:
        sides = [[row.get(f"{when}_{name}") for name in names] for when in ("old", "new")]
        old, new = (
            between.join(map(text, side)) if side[0] is not None else ABSENT for side in sides
        )
        if old != new:
            return f"{old} > {new}"
        return "" if if_changed or old == ABSENT else old

    raw = ["raw_score", "max_raw_score"] if "old_max_raw_score" in row else ["raw_score"]
    computed = row.get("new_computed_scale_score"), row.get("new_computed_level")
    return {
        "ID": row["person_id"],
        "Battery": row["battery"] or "",
        "Raw score": pair(*raw, between="/"),
        "Mean rating": pair("mean_score"),
        words(score): pair(score),
        "Change": format_signed(row["score_change"]),
        "Band": pair(*name_band_columns(score), between=" to "),
        "Level": pair("level"),
        **{words(name): pair(name, if_changed=name != "flags") for name in _ALSO_SHOWN},
        "Held harmless from": " ".join(map(text, computed)) if row.get("new_held_harmless") else "",
        "Responses changed": whole(row["responses_changed"]) if row["responses_changed"] else "",
    }
