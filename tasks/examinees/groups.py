"""A listing cut into its groups, each with a file name that is safe and its own."""

import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from ..cache import Stored, stage, store
from ..documents.summaries import collected, tally
from .listing import group_key, group_name

FILE_ROWS = 5_000  # a larger group goes into several files
HELD_ROWS = 50 * FILE_ROWS  # in memory at once
STEM_LENGTH = 50  # characters of up to four bytes, within the 255 that file systems allow
RESERVED = re.compile(r"con|prn|aux|nul|(com|lpt).")  # by Windows

Key = tuple[str | None, ...]


@dataclass(frozen=True)
class Group:
    name: str
    stem: str  # a file name without its suffix
    rows: Stored


def keyed(listing: pl.LazyFrame, by: tuple[str, ...]) -> pl.LazyFrame:
    return listing.with_columns(group=group_key(listing, (f"who:{name}" for name in by)))


@stage("groups")
def split(listing: Stored, by: tuple[str, ...]) -> list[Group]:
    """A group's table has the same bytes whoever else is listed, so later stages stay cached."""
    table = keyed(listing.scan(), by)
    sizes = {tuple(key): n for key, n in tally(table, "group").rows()}
    stems, groups = file_stems(list(sizes)), []
    for keys in _batches(sizes):
        wanted = pl.LazyFrame({"group": [[*key] for key in keys]}, {"group": pl.List(pl.String)})
        own = table.join(wanted, on="group", how="semi", maintain_order="left")
        for start in range(0, sum(sizes[key] for key in keys), HELD_ROWS):
            for _, rows in collected(own.slice(start, HELD_ROWS)).group_by("group"):
                key = tuple(rows["group"][0])
                files = rows.drop("group").iter_slices(FILE_ROWS)
                for number, part in enumerate(files, start=1 + start // FILE_ROWS):
                    stem = stems[key] + (f".part{number:04}" if sizes[key] > FILE_ROWS else "")
                    groups.append(Group(group_name(key), stem, store(part)))
    return sorted(groups, key=lambda group: group.stem)


def _batches(sizes: dict[Key, int]) -> Iterator[list[Key]]:
    """Groups that fit in memory together, or one alone that does not."""
    batch, rows = [], 0
    for key, size in sizes.items():
        if batch and rows + size > HELD_ROWS:
            yield batch
            batch, rows = [], 0
        batch.append(key)
        rows += size
    if batch:
        yield batch


def file_stems(keys: list[Key]) -> dict[Key, str]:
    """Letters and digits of any script. Names that a file system could confuse get a hash."""
    stems = {key: _letters(group_name(key)) for key in keys}
    uses = Counter(stem.casefold() for stem in stems.values())
    for key, stem in stems.items():
        if not stem or uses[stem.casefold()] > 1 or RESERVED.fullmatch(stem.casefold()):
            digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:12]
            stems[key] = f"{stem or 'group'}_{digest}"
    return stems


def _letters(name: str) -> str:
    name = unicodedata.normalize("NFKC", name)
    words = "".join(char if unicodedata.category(char)[0] in "LMN" else " " for char in name)
    return "-".join(words.split())[:STEM_LENGTH]
