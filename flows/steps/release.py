"""The release gate, for any kind of study: what came before, and the decision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...schemas.checks import Check, not_run
from ...schemas.study import ItemStudy, Study
from ...tasks.cache import Stored
from ...tasks.release import gate as release
from ...tasks.release.gate import Gate
from ...tasks.release.history import (
    check_reuse,
    earlier_years,
    is_same_study,
    past_decisions,
    year_of,
)
from ...tasks.release.result import Outcome
from ...tasks.release.runs import Run, released_runs


@dataclass(frozen=True)
class History:
    """What the study's released runs mean for this one."""

    gate: Gate
    checks: list[Check]
    last: Run | None


def consult_history(study: Study, record: Mapping[str, Stored], runs: Path) -> History:
    """`record` has the files that the run keeps of its inputs, and `runs` holds earlier runs."""
    new = Run.under_way(study, record)
    released = [run for run in released_runs(runs) if is_same_study(run, new)]
    earlier = earlier_years(new, released)
    keys = study.key_check.accept if isinstance(study, ItemStudy) else ()
    gate = Gate(study.release.accept, study.release.reason, past_decisions(new, released), keys)
    # With only the responses in it, no other edit to the study repeats the comparison.
    checks = check_reuse(new.responses_only(), earlier) if earlier else []
    if year_of(new) and not earlier:
        checks = [not_run("reused_responses", "This results folder has no earlier year's run.")]
    return History(gate, checks, next(iter(released), None))


def with_checks(outcome: Outcome, checks: Sequence[Check], gate: Gate) -> Outcome:
    """Adds the `checks` table, and the holds, notes and manifest entry that are read from it."""
    return outcome.model_copy(
        update={
            "tables": outcome.tables | {"checks": release.checks_table(checks)},
            "holds": release.in_words(checks, "held"),
            "notes": release.in_words(checks, "accepted", "noted"),
            "summary": [*outcome.summary, release.summary_line(checks)],
            "manifest": outcome.manifest | {"release": release.manifest_entry(checks, gate.reason)},
        }
    )


def preview(findings: Sequence[Check], gate: Gate) -> list[str]:
    """The lines that `scoreband check` prints of the checks that it could run."""
    checks = gate.decide(findings)
    return [
        release.summary_line(checks),
        *(f"Note: {line}" for line in release.in_words(checks, "accepted", "noted")),
        *(f"A run would be held: {line}" for line in release.in_words(checks, "held")),
    ]
