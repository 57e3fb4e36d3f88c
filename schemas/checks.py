"""One row of the `checks` table, and the kinds of check that there are."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .errors import listed
from .tables.shared import Verdict

# What each check asks, in the order of the table. A check that is not here only ever notes.
QUESTIONS = {
    "reused_responses": "Responses are not an earlier year's",
    "new_items": "Counted items are in the bank",
    "vanished_items": "Banked items are in the responses",
    "mixed_d": "The bank has one D",
    "lost_rows": "The bank has lost no rows",
    "few_answers": "Items have enough answers",
    "form_fit": "Each form fits the bank and key",
    "file_fit": "Each input file fits",
    "group_fit": "Each group fits",
    "rows_fit": "Runs of neighbouring rows fit",
    "scattered_fit": "No scattered sheets fit another key",
    "copied_rows": "No batch is a copy of another",
    "one_dimension": "The score is one dimension",
    "agreement": "Each rater, task and criterion agrees with the rest",
    "end_category": "End categories go with ability",
    "key": "Keys behave like keys",
    "item_fit": "Each item fits",
    "shared_item": "Shared items are the same on each form",
    "calibration": "The calibration is sound",
    "negative_slope": "Right answers raise the score",
    "estimates": "Item parameters are plausible",
    "anchor_fit": "The anchors fit as a whole",
    "drift": "Anchors have not drifted",
}


@dataclass(frozen=True)
class Check:
    """One release check's finding, in whole sentences that name no examinee."""

    check: str
    subject: str | None
    verdict: Verdict
    finding: str
    examinees: int | None = None  # whom the finding touches, or who were checked
    likely_cause: str | None = None
    remedy: str | None = None
    can_accept: bool = True  # False where there are no scores to release
    follows: tuple[str, ...] = ()  # the ids of wider findings, which would explain this one

    @property
    def id(self) -> str:
        """The check and its subject, as in `drift:item7`, by which a hold is accepted."""
        return self.check if self.subject is None else f"{self.check}:{self.subject}"


def passed(check: str, finding: str, examinees: int | None = None) -> Check:
    """The row of a check that found nothing."""
    return Check(check=check, subject=None, verdict="passed", finding=finding, examinees=examinees)


def not_run(check: str, why: str, subject: str | None = None) -> Check:
    """The row of a check that had too little data."""
    return Check(check=check, subject=subject, verdict="not_run", finding=why)


def noted(check: str, findings: Iterable[str]) -> list[Check]:
    """A row for each finding that a reader should know of, but that does not hold the run."""
    return [
        Check(check=check, subject=None, verdict="noted", finding=finding) for finding in findings
    ]


def subject_of(*parts: str | None, battery: str | None = None) -> str | None:
    """Joins the parts that there are, as in "School 07, battery verbal"."""
    return ", ".join(filter(None, [*parts, battery and f"battery {battery}"])) or None


def subject_of_set(names: Sequence[str]) -> str:
    """A short subject that no other set has, so that accepting one set accepts no other."""
    ordered = sorted(names)
    if len(ordered) <= 3:
        return ", ".join(ordered)
    mark = hashlib.sha256("\n".join(ordered).encode()).hexdigest()[:6]
    return f"{listed(ordered, 1)} ({mark})"
