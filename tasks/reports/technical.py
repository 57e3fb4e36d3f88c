"""The frame of every technical report: the summary, what changed, the rest, and provenance."""

from collections.abc import Iterable, Sequence

from ..cache import Stored, store_bytes
from ..cache.keys import code_hash, versions
from ..changes.findings import Changes
from ..changes.section import section as what_changed
from ..documents.document import Block, Fact, Facts, Notice, Section, Table, Terms, Text, page
from ..documents.formats import whole
from ..documents.heading import Heading
from .subject import AnySubject

LINES_IN_SUMMARY = 8


def technical_page(
    heading: Heading,
    subject: AnySubject,
    changes: Changes | None,
    sections: Iterable[Section],
    facts: Sequence[Fact],
    holds: Sequence[str],
    notes: Sequence[str],
) -> Stored:
    rest = [what_changed(changes, subject.minimum), *sections, _provenance(subject)]
    whole_report = _summary(facts, holds, notes, rest)
    return store_bytes(page(heading, "Technical report", whole_report), ".html")


def _summary(
    facts: Sequence[Fact], holds: Sequence[str], notes: Sequence[str], rest: Sequence[Section]
) -> list[Section]:
    """The whole report: one screen of holds, facts and what needs attention, then the rest."""
    blocks: list[Block] = []
    if holds:
        blocks.append(Notice("This run is held: no scores are released", holds, "stop"))
    blocks.append(Facts(facts))
    lines = [*(line for section in rest for line in section.attention), *notes]
    first, later = lines[:LINES_IN_SUMMARY], lines[LINES_IN_SUMMARY:]
    if lines:
        more = [f"{len(later):,} more, under Further notes."] if later else []
        blocks.append(Notice("Needs attention", [*first, *more]))
    elif not holds:
        blocks.append(Notice("Needs attention", ["No check raised anything."], "calm"))
    further = Section("Further notes", [Notice("Also noted", later)] if later else [])
    return [Section("Summary", blocks), *rest, further]


def _provenance(subject: AnySubject) -> Section:
    """Hashes stand in for the run's id, which a cached page cannot hold."""
    rows = [[f"{n}.parquet", whole(t.rows), t.sha256[:16]] for n, t in subject.tables.items()]
    used = versions()
    libraries = ", ".join(
        f"{name} {used[name]}" for name in ("python", "numpy", "scipy", "polars") if name in used
    )
    software = {"scoreband": used["scoreband"], "Code hash": code_hash()[:16], "On": libraries}
    about = (
        "This report belongs to any run whose manifest.json lists these hashes under outputs. "
        "The manifest also has the run's id and time, its settings and the hashes of its inputs."
    )
    files = Table("Tables behind this report", ["File", "Rows", "SHA-256 begins"], rows)
    return Section("Provenance", [Text(about), files, Terms(software)])
