"""Checks against the runs that the same results folder has already released."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from ...schemas.checks import Check, not_run, passed
from ...schemas.errors import STUDY, InputError, counted, refusal
from ...schemas.study import ItemStudy, Study
from ...schemas.study.shared import RUN_ID
from ..cache.task import cached_task
from .gate import Gate
from .rescoring import require_comparable, require_same_sitting
from .runs import PEOPLE, RATINGS, Run, released_runs

REUSED_SHARE = 0.05  # retakers repeat a whole pattern far less often, even on a short test
FEWEST_REUSED = 10
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")


@dataclass(frozen=True)
class History:
    """What the released runs in a results folder mean for the run under way."""

    gate: Gate = field(default_factory=Gate)
    released: list[Run] = field(default_factory=list)  # of this study in any year, latest first
    compare_with: Run | None = None  # as [rescoring] names them
    hold_harmless: Run | None = None


def consult_history(study: Study, runs: Path, by_id: bool = True) -> History:
    """Read the folder `runs`. Raises InputError if a run that the study names cannot be used.

    Without `by_id`, a run that is named by its id alone is passed over.
    """
    new = Run.under_way(study, {})
    released = [run for run in released_runs(runs) if _is_same_study(run, new)]
    gate = Gate(
        accept=study.release.accept,
        reason=study.release.reason,
        decided=_past_decisions(new, released),
        keys=study.key_check.accept if isinstance(study, ItemStudy) else (),
    )
    compare_with, harmless = (
        _named_run(study, setting, runs if by_id else None)
        for setting in ("compare_with", "hold_harmless")
    )
    if harmless:
        require_comparable(harmless, study.scale)
    return History(gate=gate, released=released, compare_with=compare_with, hold_harmless=harmless)


def check_against_history(new: Run, history: History) -> list[Check]:
    """Whether the responses of `new` are an earlier year's, or not those held harmless."""
    if history.hold_harmless:
        require_same_sitting(history.hold_harmless, new)
    if earlier := _earlier_years(new, history.released):
        # With only the responses in it, no other edit to the study repeats the comparison.
        return check_reuse(new.responses_only(), earlier)
    why = "This results folder has no earlier year's run."
    return [not_run("reused_responses", why)] if year_of(new) else []


def _named_run(study: Study, setting: str, runs: Path | None) -> Run | None:
    name = getattr(study.rescoring, setting)
    if name is None or (RUN_ID.fullmatch(name) and runs is None):
        return None
    try:
        return Run.at(runs / name if runs and RUN_ID.fullmatch(name) else Path(name))
    except InputError as error:
        found = error.problems[0]
        what = f"[rescoring] {setting} cannot be used: {found.file}: {found.what}"
        raise refusal(STUDY, what, found.remedy) from None


def year_of(run: Run) -> int | None:
    """What `{year}` stood for, or else a year in the study's name."""
    named = _YEAR.search(run.name)
    return run.year or (int(named[0]) if named else None)


def _is_same_study(one: Run, other: Run) -> bool:
    """Whether the two runs are of one study, in any year."""
    return one.kind == other.kind and _YEAR.sub("", one.name) == _YEAR.sub("", other.name)


def _earlier_years(new: Run, released: Sequence[Run]) -> list[Run]:
    """The last released run of each earlier year. `released` has the study's, the latest first."""
    year = year_of(new)
    by_year = {year_of(run): run for run in reversed(released)}
    return [run for own, run in by_year.items() if year and own and own < year]


def _past_decisions(new: Run, released: Sequence[Run]) -> dict[str, str | None]:
    """For each id that the study's reason has already released, the likely cause that it had.

    It is None where that was in another year, since the decision was about that year's data.
    """
    reason, decided = new.settings["release"]["reason"], {}
    for run in reversed(released):
        if reason and run.settings.get("release", {}).get("reason") == reason:
            accepted = run.read("checks").filter(verdict="accepted").select("id", "likely_cause")
            is_this_year = year_of(run) == year_of(new)
            decided |= {
                name: (cause or "") if is_this_year else None for name, cause in accepted.rows()
            }
    return decided


@cached_task("reused responses")
def check_reuse(new: Run, earlier: list[Run]) -> list[Check]:
    """Whether examinees have the very responses that an earlier year has under their ids."""
    now, found = _fingerprints(new), []
    # A pattern that many share, such as a perfect score, can come again by chance.
    telling = now.filter(pl.col("fingerprint").is_unique())
    for old in earlier:
        then = _fingerprints(old)
        same = now.join(then, on=["person_id", "fingerprint"], how="semi").height
        rare = telling.join(then, on=["person_id", "fingerprint"], how="semi").height
        if _responses(old) == _responses(new):
            same = now.height
        elif same < now.height and rare < max(FEWEST_REUSED, REUSED_SHARE * telling.height):
            continue
        found.append(
            Check(
                "reused_responses",
                str(year_of(old)),
                "held",
                f"{same:,} of the {counted(now.height, 'examinee')} have the very responses that "
                f"were scored for {year_of(old)}, in run {old.id}.",
                same,
                "That year's file was delivered or copied again.",
                "Supply this year's responses.",
            )
        )
    years = counted(len(earlier), "earlier year")
    return found or [passed("reused_responses", f"Compared with {years}.", now.height)]


def _responses(run: Run) -> list[str]:
    """The hashes of the responses, without the ids of an item test."""
    return [own for name, own in run.tables.items() if name.startswith(("record/marks/", RATINGS))]


def _fingerprints(run: Run) -> pl.DataFrame:
    """A hash of each examinee's responses. Polars' hashes can be compared in one process only."""
    if run.kind == "ratings":
        ratings = run.read(RATINGS)
        each = ratings.drop("person_id").hash_rows() // 2**16  # so that a sum cannot overflow
        hashes = ratings.select("person_id", fingerprint=each)
        return hashes.group_by("person_id").sum()
    people, parts = run.read(PEOPLE), []
    for form, folder in run.read("record/item_map").select("form", "marks").unique().rows():
        chunks = [name for name in run.tables if name.startswith(f"{folder}/")]
        if chunks:
            own = people if form is None else people.filter(pl.col("form") == form)
            hashes = pl.concat(run.read(chunk).hash_rows() for chunk in chunks)
            parts.append(own.select("person_id", fingerprint=hashes))
    return pl.concat(parts)
