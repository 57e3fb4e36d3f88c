"""The reports that name examinees, for any kind of study."""

from ...schemas.study.shared import ReportSettings
from ...tasks.cache import Stored, gather
from ...tasks.reports.documents.document import Heading
from ...tasks.reports.listing import Ruler, split
from ...tasks.reports.roster import roster, roster_notes
from ...tasks.reports.student_pdf import Style, check_fonts, student_pages
from .rescoring import Rescore


def examinee_reports(
    listing: Stored,
    ruler: Ruler,
    study_name: str,
    settings: ReportSettings,
    rescore: Rescore | None = None,
) -> dict[str, Stored]:
    """Rosters and student pages, by path. `listing` is described in tasks/examinees/listing.py."""
    by, heading = settings.group_by, Heading.of(study_name, settings)
    style = Style.of(study_name, settings)
    if settings.students:
        check_fonts(listing, style)
    groups = split(listing, by) if settings.students or settings.roster == "by_group" else []
    was: list[Stored | None] = [None] * (1 + len(groups))
    if (
        settings.roster
        and rescore
        and rescore.table
        and rescore.changes
        and rescore.changes.effects
    ):
        listings = [group.rows for group in groups if settings.roster == "by_group"]
        was = roster_notes(rescore.table, rescore.changes.effects.score, ruler, listings)
    rosters = (
        {"roster": roster.submit(listing, by, heading, ruler, was[0])} if settings.roster else {}
    )
    pages = {}
    # Prefect sees the labels, and a group's name could be an examinee's.
    for number, group in enumerate(groups, start=1):
        if settings.roster == "by_group":
            own = roster.labelled(group=number).submit(group.rows, by, heading, ruler, was[number])
            rosters[f"rosters/{group.stem}"] = own
        if settings.students:
            stage = student_pages.labelled(group=number)
            pages[f"students/{group.stem}.pdf"] = stage.submit(group.rows, ruler, style)
    files = dict(zip(pages, gather(pages.values()), strict=True))
    for stem, made in zip(rosters, gather(rosters.values()), strict=True):
        files |= {f"{stem}.html": made.html, f"{stem}.xlsx": made.xlsx}
    return files
