"""A run against those before it, for any kind of study: what changed, and who is held harmless."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...schemas.checks import Check, noted
from ...schemas.errors import STUDY, InputError, Problem
from ...schemas.study import Study
from ...schemas.study.shared import RUN_ID
from ...tasks.cache import Stored
from ...tasks.cache.folder import cache_folder
from ...tasks.release.changes.findings import Changes, count_changes, summarise_changes
from ...tasks.release.rescoring import (
    compare_with_earlier,
    held_harmless,
    require_comparable,
    require_same_sitting,
)
from ...tasks.release.result import Outcome
from ...tasks.release.runs import Run, released_runs


@dataclass(frozen=True)
class Rescore:
    changes: Changes | None = None
    table: Stored | None = None  # a row for each examinee who changed
    checks: tuple[Check, ...] = ()
    same_results_as: str | None = None  # for the manifest alone: a cached report cannot know it


def runs_folder() -> Path:
    """Where the run under way will be published."""
    return cache_folder().parent / "runs"


def _named(study: Study, setting: str) -> Run | None:
    if (name := getattr(study.rescoring, setting)) is None:
        return None
    try:
        return Run.at(runs_folder() / name if RUN_ID.fullmatch(name) else Path(name))
    except InputError as error:
        found = error.problems[0]
        what = f"[rescoring] {setting} cannot be used: {found.file}: {found.what}"
        raise InputError(Problem(STUDY, what, found.remedy)) from None


def check_named_folders(study: Study) -> None:
    """All that can be checked without an out folder, in which a bare id would be looked up."""
    for setting in ("compare_with", "hold_harmless"):
        name = getattr(study.rescoring, setting)
        run = _named(study, setting) if name and not RUN_ID.fullmatch(name) else None
        if run and setting == "hold_harmless":
            require_comparable(run, study.scale)


def check_named_runs(study: Study, record: Mapping[str, Stored]) -> None:
    """Before any scoring. `record` has the files that the run will keep of its inputs."""
    _named(study, "compare_with")
    if released := _named(study, "hold_harmless"):
        require_comparable(released, study.scale)
        require_same_sitting(released, Run.under_way(study, record))


def harmless(study: Study, scores: Stored, battery: str | None = None) -> Stored:
    """The scores under the study's hold-harmless rule, if it has one."""
    released = _named(study, "hold_harmless")
    if released is None or study.scale is None:
        return scores
    return held_harmless.labelled(battery=battery)(scores, battery, released, study.scale)


def compared(study: Study, tables: Mapping[str, Stored], record: Mapping[str, Stored]) -> Rescore:
    """Against the run that the study names, or the latest of this sitting with other results.

    Passing over runs with the same results makes an unchanged rerun repeat the last comparison.
    """
    new = Run.under_way(study, {**{f"{n}.parquet": t for n, t in tables.items()}, **record})
    earlier = [
        run
        for run in released_runs(runs_folder())
        if (run.name, run.kind, run.year) == (new.name, new.kind, new.year)
    ]
    same = next((run.id for run in earlier if run.results == new.results), None)
    named = _named(study, "compare_with")
    notes, other_sittings = [], []
    for old in [named] if named else [run for run in earlier if run.results != new.results]:
        if old.data in other_sittings:
            continue
        found = compare_with_earlier(old, new)
        if found.changes:
            notes += _lowered_all_the_same(study, found.changes)
            return Rescore(found.changes, found.table, tuple(noted("changes", notes)), same)
        if found.fault:
            notes.append(f"This run is not compared with run {old.id}: {found.fault}.")
            break
        other_sittings.append(old.data)
        if named:
            notes.append(
                f"This run is not compared with run {old.id}, which [rescoring] compare_with "
                "names: that is of another year, other examinees or other responses."
            )
    return Rescore(checks=tuple(noted("changes", notes)), same_results_as=same)


def _lowered_all_the_same(study: Study, changes: Changes) -> list[str]:
    if not (study.rescoring.hold_harmless and changes.effects):
        return []
    own, notes = changes.effects.overall, []
    if own.down or own.level_down:
        notes.append(
            f"Some scores are lower than in run {changes.old_run}. To keep those as well, name "
            "that run as [rescoring] hold_harmless."
        )
    if changes.effects.scores_lost:
        notes.append("Some examinees no longer have a score. Holding harmless gives them none.")
    return notes


def with_rescore(outcome: Outcome, rescore: Rescore, record: Mapping[str, Stored]) -> Outcome:
    """Adds the record of the inputs, the `changes` table, and the manifest's entries."""
    changes, same = rescore.changes, rescore.same_results_as
    lines = [f"The results are the same as those of run {same}"] if same else []
    entries = {"changes": changes and count_changes(changes), "same_results_as": same}
    return outcome.model_copy(
        update={
            "tables": outcome.tables | ({"changes": rescore.table} if rescore.table else {}),
            "files": outcome.files | dict(record),
            "summary": [
                *outcome.summary,
                *lines,
                *([summarise_changes(changes)] if changes else []),
            ],
            "manifest": outcome.manifest | entries,
        }
    )
