"""The frame of every technical report: the summary, what changed, the rest, and provenance."""

from collections.abc import Iterable, Sequence

from ...schemas.checks import QUESTIONS, Check
from ..cache import Stored, store_bytes
from ..cache.keys import code_hash, versions
from ..formats import whole, words
from ..release.changes.findings import Changes
from ..release.gate import in_words, summary_line
from .changes import headline
from .changes import section as what_changed
from .documents.document import (
    Block,
    Fact,
    Facts,
    Heading,
    Marked,
    Notice,
    Section,
    Table,
    Terms,
    Text,
    page,
)
from .sections import Report

LINES_IN_SUMMARY = 8


def technical_page(
    heading: Heading,
    subject: Report,
    changes: Changes | None,
    sections: Iterable[Section],
    facts: Sequence[Fact],
    checks: Sequence[Check],
) -> Stored:
    rest = [what_changed(changes, subject.minimum), *sections, _provenance(subject)]
    compared = [Text(headline(changes, subject.minimum))] if changes else []
    whole_report = [_summary(facts, checks, compared), _release_checks(checks), *rest]
    return store_bytes(page(heading, "Technical report", whole_report), ".html")


def _summary(facts: Sequence[Fact], checks: Sequence[Check], compared: list[Text]) -> Section:
    """One screen of holds, facts, changes, acceptances and what needs attention."""
    blocks: list[Block] = []
    holds, accepted, notes = (in_words(checks, own) for own in ("held", "accepted", "noted"))
    if holds:
        blocks.append(Notice("This run is held: no scores are released", holds, "stop"))
    blocks += [Facts(facts), *compared]
    if accepted:
        blocks.append(Notice("Accepted by the study", accepted))
    if later := notes[LINES_IN_SUMMARY:]:
        notes = [*notes[:LINES_IN_SUMMARY], f"{len(later):,} more, under Release checks."]
    if notes:
        blocks.append(Notice("Needs attention", notes))
    elif not (holds or accepted):
        blocks.append(Notice("Needs attention", ["No check raised anything."], "calm"))
    return Section("Summary", [*blocks, Text(f"{summary_line(checks)}.")])


def _release_checks(checks: Sequence[Check]) -> Section:
    rows = [
        [
            Marked(words(check.verdict)) if check.verdict == "held" else words(check.verdict),
            QUESTIONS.get(check.check, words(check.check)),
            " ".join(filter(None, [check.finding, check.likely_cause, check.remedy])),
            whole(check.examinees),
            check.id,
        ]
        for check in checks
    ]
    headings = ["Verdict", "Check", "Finding", "Examinees", "Id"]
    note = "Not run means that the data were too few to tell. The same rows are in checks.csv."
    return Section("Release checks", [Table("Every check", headings, rows, note, (0, 1, 2, 4))])


def _provenance(subject: Report) -> Section:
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
