"""One examinee's result as a document for an appeal."""

from dataclasses import dataclass

from ...schemas.errors import counted
from ...tasks.formats import words
from ...tasks.groups import Naming
from ...tasks.release.runs import Run
from ...tasks.reports.documents.document import Block, Notice, Section, Terms, Text
from . import items, ratings
from .steps import Examinee, describe_result


@dataclass(frozen=True)
class Explanation:
    """The document's sections, and any figure in the working that differs from the run's."""

    sections: list[Section]
    disagreements: list[str]


def explain(run: Run, person_id: str) -> Explanation:
    """Work one examinee's result out afresh from `run`. Raises InputError for an unknown id."""
    examinee = Examinee.of(run, person_id)
    kind = items if run.kind == "items" else ratings
    sections, workings = kind.explain_examinee(run, examinee)
    agreed = sum(working.agreed for working in workings)
    disagreements = [line for working in workings for line in working.disagreements]
    opening: list[Block] = [Terms(_particulars(run, examinee))]
    if disagreements:
        opening.append(
            Notice("The working below does not agree with the run", disagreements, "stop")
        )
    check = (
        f"{counted(agreed, 'figure')} worked out afresh here agree with the run's tables. They are "
        "shown rounded, so arithmetic by hand can differ in the last digit."
    )
    closing = Section("Check", [Text(check)] if agreed and not disagreements else [])
    title = f"Examinee {examinee.details['person_id']}"
    return Explanation([Section(title, opening), *sections, closing], disagreements)


def _particulars(run: Run, examinee: Examinee) -> dict[str, str]:
    """The opening facts. They omit kept columns that the student's report does not show."""
    details = examinee.details
    naming = Naming.of(run.report, details)
    terms = {"Name": " ".join(filter(None, map(details.get, naming.name)))}
    terms |= {words(name): details.get(name) for name in (*naming.group_by, *naming.show, "form")}
    held = "none. This run was held, and released no scores"
    terms |= {"Study": run.name, "Run": run.id}
    terms["Reported"] = describe_result(examinee.scores, run) if run.released else held
    terms["Profile"] = examinee.scores.get("profile") if "battery_scores" in run.tables else None
    return {name: value for name, value in terms.items() if value}
