"""One examinee's result as a document for an appeal."""

from dataclasses import dataclass

from ...schemas.errors import counted
from ...tasks.formats import words
from ...tasks.groups import Naming
from ...tasks.release.runs import Run
from ...tasks.reports.documents.document import Block, Notice, Section, Terms, Text
from . import items, ratings
from .steps import Examinee, result


@dataclass(frozen=True)
class Explanation:
    sections: list[Section]
    disagreements: list[str]  # between the working and the run's tables


def explain(run: Run, person_id: str) -> Explanation:
    who = Examinee.of(run, person_id)
    sections, workings = (items if run.kind == "items" else ratings).explained(run, who)
    agreed = sum(working.agreed for working in workings)
    disagreements = [line for working in workings for line in working.disagreements]
    opening: list[Block] = [Terms(_particulars(run, who))]
    if disagreements:
        opening.append(
            Notice("The working below does not agree with the run", disagreements, "stop")
        )
    check = (
        f"{counted(agreed, 'figure')} worked out afresh here agree with the run's tables. They are "
        "shown rounded, so arithmetic by hand can differ in the last digit."
    )
    closing = Section("Check", [Text(check)] if agreed and not disagreements else [])
    title = f"Examinee {who.details['person_id']}"
    return Explanation([Section(title, opening), *sections, closing], disagreements)


def _particulars(run: Run, who: Examinee) -> dict[str, str]:
    """Of the kept columns, those that the student's report shows. The others may be sensitive."""
    details = who.details
    naming = Naming.of(run.report, details)
    terms = {"Name": " ".join(filter(None, map(details.get, naming.name)))}
    terms |= {words(name): details.get(name) for name in (*naming.group_by, *naming.show, "form")}
    held = "none. This run was held, and released no scores"
    terms |= {"Study": run.name, "Run": run.id}
    terms["Reported"] = result(who.scores, run) if run.released else held
    terms["Profile"] = who.scores.get("profile") if "battery_scores" in run.tables else None
    return {name: value for name, value in terms.items() if value}
