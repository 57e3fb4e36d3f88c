"""The technical report's section on how well the bands hold, for any kind of study."""

from ...schemas.errors import counted
from ...schemas.mixture_file import SavedMixture
from ..audit.findings import Audited
from ..documents.document import Block, Column, Section, Table, Text
from ..documents.formats import number, percent, places, whole, words
from .subject import AnySubject

VALUES = {
    "subtest_sd": "SD of ability across subtests (theta units)",
    "task_sd": "SD of ability across tasks (logits)",
    "rater_sd": "SD of a rater's view of one performance (logits)",
    "uneven_sd": "SD of ability on a part that is far out of line",
    "uneven": "Share of parts that are far out of line",
    "chance": "Share of subtests guessed throughout",
    "rapid_guessing": "Share of subtests guessed from some point on",
    "careless": "Share of examinees who are careless",
    "guess": "Chance that a guess is right",
    "erratic_rater": "Share of raters' judgements that are erratic",
}


def section(subject: AnySubject) -> Section:
    audits, band = subject.audits, subject.setup.scoring.band
    blocks: list[Block] = []
    if audits:
        blocks.append(
            Text(
                f"This study reports the {band} band. Below, examinees of known ability were "
                "simulated on this test, some of them with something going wrong, and each band "
                "was checked against the truth. It shows how the bands stand up to such a cohort, "
                "not that this cohort is like it. The command scoreband audit gives more cohorts, "
                "and the flags' false-alarm and detection rates."
            )
        )
    blocks += [*map(_coverage, audits), *map(_mixture, subject.mixtures)]
    return Section("Do the bands hold?", blocks)


def _coverage(found: Audited) -> Table:
    rows = [
        {"group": words(group), "n": max(row.n for row in own.values())}
        | {band: row.coverage for band, row in own.items()}
        for group, own in found.groups().items()
    ]
    overall = found.groups()["everyone"]
    for what in ("width", "interval_score"):
        figures = {band: getattr(row, what) for band, row in overall.items()}
        rows.append(
            {"group": f"Mean {what.replace('_', ' ')}", "n": None}
            | {band: number(value, 2) for band, value in figures.items()}
        )
    columns = [Column("group", "Simulated examinees"), Column("n", "n", whole)]
    columns += [Column(band, words(band), percent) for band in found.bands]
    note = (
        f"The share whose true ability lies in their {percent(found.level, 0)} band. The interval "
        f"score is the width plus a penalty for misses, in {found.units}: lower is better."
    )
    return Table.of(found.title, rows, columns, note)


def _mixture(saved: SavedMixture) -> Table:
    rows = [
        {
            "what": VALUES[name],
            "value": value,
            "source": "Default" if name in saved.defaults else "Estimated",
        }
        for name, value in saved.values.items()
    ]
    columns = [Column("what", "Quantity"), Column("value", "Value", places(3))]
    title = "What the calibrated band allows for" + (f": {saved.battery}" if saved.battery else "")
    note = f"Estimated from {counted(saved.examinees, 'examinee')}." if saved.examinees else ""
    return Table.of(title, rows, [*columns, Column("source", "Source")], note)
