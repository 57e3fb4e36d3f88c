"""The release decision: give every finding its final verdict, and word the `checks` table."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

import polars as pl

from ...schemas.checks import QUESTIONS, Check
from ...schemas.errors import listed
from ...schemas.tables.shared import CHECKS, Verdict
from ..cache.task import cached_task
from ..tables import store_rows

# A fault in the data makes sound items and anchors look wrong, so its own remedy must come first.
# A check explains only those that are listed after it, so some hold always remains.
_IN_PART = ("file_fit", "group_fit", "rows_fit")
_OF_ITEMS = ("key", "item_fit", "shared_item", "negative_slope", "drift")
EXPLAINS = {
    "form_fit": ("estimates", "scattered_fit", "one_dimension", "anchor_fit", *_OF_ITEMS),
    "estimates": (*_IN_PART, "scattered_fit", "drift"),
    "agreement": (*_IN_PART, "end_category", "anchor_fit", "drift"),
    **dict.fromkeys((*_IN_PART, "scattered_fit"), ("one_dimension", "anchor_fit", *_OF_ITEMS)),
    "one_dimension": ("anchor_fit", *_OF_ITEMS),
    **dict.fromkeys(
        ("key", "item_fit", "shared_item", "end_category", "vanished_items", "mixed_d"),
        ("anchor_fit", "drift"),
    ),
    "anchor_fit": ("drift",),
}
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
LINES_OF_A_KIND = 5


@dataclass(frozen=True)
class Decision:
    """Every finding with its final verdict, as records and as the `checks` table."""

    checks: list[Check]
    table: pl.LazyFrame


@dataclass(frozen=True)
class Gate:
    """The holds that the study accepts, and why.

    `decided` has the likely cause that each id had when this reason released it before, or None if
    that was in another year.
    """

    accept: tuple[str, ...] = ()
    reason: str | None = None
    decided: Mapping[str, str | None] = field(default_factory=dict)
    keys: tuple[str, ...] = ()  # items that [key_check] accepts on every form

    def holds(self, findings: Iterable[Iterable[Check]]) -> list[Check]:
        """Of the tasks' findings so far, those that stop a release."""
        checks = self.decide(check for of_task in findings for check in of_task)
        return [check for check in checks if check.verdict == "held"]

    def decide(self, findings: Iterable[Check]) -> list[Check]:
        """Each finding once, with its final verdict: holds first, and passes last."""
        checks = [self._apply_acceptance(check) for check in _merge_findings(findings)]
        held = {check.id: check for check in checks if check.verdict == "held"}
        checks = [
            _note_as_symptom(check, [held[i] for i in check.follows if i in held])
            for check in checks
        ]
        first_holds = {c.check: c for c in reversed(checks) if c.verdict == "held"}
        checks = [
            _note_as_symptom(
                c,
                [
                    first_holds[kind]
                    for kind in EXPLAINS
                    if kind in first_holds and c.check in EXPLAINS[kind]
                ],
            )
            for c in checks
        ]
        order = {name: place for place, name in enumerate(QUESTIONS)}
        return sorted(
            checks, key=lambda c: (VERDICTS.index(c.verdict), order.get(c.check, len(order)))
        )

    def unused(self, findings: Sequence[Check]) -> list[Check]:
        """A note on the accepted ids that match none of the findings."""
        known = {check.id for check in findings}
        unused = [name for name in self.accept if name not in known]
        finding = f"The study accepts {listed(unused)}, but this run has no such finding."
        remedy = "Take it out of the study, or spell it as the checks table does."
        return (
            [
                Check(
                    check="acceptance",
                    subject=None,
                    verdict="noted",
                    finding=finding,
                    remedy=remedy,
                )
            ]
            if unused
            else []
        )

    def _apply_acceptance(self, check: Check) -> Check:
        if check.verdict != "held":
            return check
        # A negative slope is what a doubtful key looks like once the item is calibrated.
        is_of_a_key = check.check in ("key", "negative_slope")
        if is_of_a_key and any(_is_about(check.subject, item) for item in self.keys):
            return replace(check, verdict="accepted", remedy="The study accepts it.")
        as_key = [name for name in self.accept if _is_about(name, f"key:{check.subject}")]
        if check.id not in self.accept and not (check.check == "negative_slope" and as_key):
            return check
        if not check.can_accept:
            why = "It cannot be accepted, since there are no scores to release."
        elif (cause := self.decided.get(check.id, check.likely_cause or "")) is None:
            why = "Its acceptance was given for another year, so it needs a reason of its own."
        elif _strip_digits(cause) != _strip_digits(check.likely_cause or ""):
            why = "It had another cause when it was accepted, so it needs a reason of its own."
        else:
            return replace(check, verdict="accepted", remedy=f"Accepted: {self.reason}")
        return replace(check, remedy=f"{check.remedy or ''} {why}".strip())


def _strip_digits(text: str) -> str:
    return re.sub(r"\d", "", text)


def _is_about(subject: str | None, item: str) -> bool:
    return subject == item or (subject or "").startswith(f"{item}, form ")


def _merge_findings(findings: Iterable[Check]) -> list[Check]:
    """One row for each id. A check that found something has no row that says it passed."""
    findings = list(dict.fromkeys(findings))
    raised = {check.check for check in findings if check.verdict in ("held", "noted")}
    rows: dict[str, Check] = {}
    numbers: Counter[str] = Counter()
    for check in findings:
        if check.verdict == "passed" and check.check in raised:
            continue
        if check.subject is None and check.verdict != "held" and check.id in rows:
            if check.verdict == rows[check.id].verdict == "passed":
                rows[check.id] = replace(rows[check.id], examinees=None)  # theirs may overlap
                continue
            numbers[check.check] += 1
            check = replace(check, subject=str(numbers[check.check] + 1))
        # Where two checks see one fault, the graver row stands, or else the later.
        before = rows.get(check.id, check)
        rows[check.id] = min(check, before, key=lambda c: VERDICTS.index(c.verdict))
    return list(rows.values())


def _note_as_symptom(check: Check, causes: Sequence[Check]) -> Check:
    """Turn a finding into a note while another hold, one of `causes`, could explain it."""
    if not causes or check.verdict not in ("held", "noted"):
        return check
    cause = f"It may follow from {causes[0].id}."
    return replace(check, verdict="noted", likely_cause=cause, remedy="Settle that first.")


@cached_task("release")
def decide_release(findings: list[list[Check]], gate: Gate, is_complete: bool = False) -> Decision:
    """Put every task's findings through the gate.

    Only where all checks have run, `is_complete`, can an acceptance be known to match nothing.
    """
    everything = [check for of_task in findings for check in of_task]
    checks = gate.decide([*everything, *(gate.unused(everything) if is_complete else [])])
    return Decision(
        checks=checks,
        table=store_rows((vars(check) | {"id": check.id} for check in checks), CHECKS),
    )


def word_checks(checks: Sequence[Check], *verdicts: Verdict) -> list[str]:
    """A line for each check with one of these verdicts, but only the first few of each kind."""
    by_kind = defaultdict[tuple[str, str], list[Check]](list)
    for check in checks:
        if check.verdict in verdicts:
            by_kind[check.verdict, check.check].append(check)
    lines = []
    for (_, name), of_kind in by_kind.items():
        shown = of_kind if name not in QUESTIONS else of_kind[:LINES_OF_A_KIND]
        lines += map(_word_check, shown)
        if rest := of_kind[len(shown) :]:
            lines.append(f"The checks table has more of the kind: {listed(c.id for c in rest)}.")
    return lines


def _word_check(check: Check) -> str:
    named = check.verdict in ("held", "accepted") and check.can_accept
    parts = [check.finding, check.likely_cause, check.remedy, f"[{check.id}]" if named else None]
    return " ".join(filter(None, parts))


def count_verdicts(checks: Sequence[Check]) -> dict[str, int]:
    """How many rows have each verdict."""
    counts = Counter(check.verdict for check in checks)
    return {verdict: counts[verdict] for verdict in VERDICTS}


def summarise_checks(checks: Sequence[Check]) -> str:
    """The count of each verdict, with the names of the checks that could not be run."""
    counts = [f"{n:,} {name.replace('_', ' ')}" for name, n in count_verdicts(checks).items() if n]
    skipped = dict.fromkeys(check.check for check in checks if check.verdict == "not_run")
    return f"Checks: {', '.join(counts)}" + (f" (not run: {listed(skipped, 20)})" * bool(skipped))


def describe_release(checks: Sequence[Check], reason: str | None) -> dict[str, Any]:
    """The manifest's `release`: the count of each verdict, and what was accepted and why."""
    accepted = [check.id for check in checks if check.verdict == "accepted"]
    return {
        "checks": count_verdicts(checks),
        "held": [check.id for check in checks if check.verdict == "held"],
        "accepted": accepted,
        "reason": reason if accepted else None,
    }


def preview_checks(checks: Sequence[Check]) -> list[str]:
    """The lines that `scoreband check` prints of the checks that it could run."""
    return [
        summarise_checks(checks),
        *(f"Note: {line}" for line in word_checks(checks, "accepted", "noted")),
        *(f"A run would be held: {line}" for line in word_checks(checks, "held")),
    ]
