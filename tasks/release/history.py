"""What earlier runs mean for this one: reused responses, changes, and who is held harmless."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from ...schemas.checks import Check, not_run, passed
from ...schemas.errors import STUDY, InputError, counted, listed, refusal
from ...schemas.study import ItemStudy, Study
from ...schemas.study.shared import RUN_ID, ScaleSettings
from ...schemas.tables.shared import SCALE_SCORES, SCALED
from ..cache.store import store
from ..cache.task import cached_task
from ..scoring.scale import assign_levels, list_levels
from ..tables import read_columns
from .changes.compare import compare, is_one_sitting, pair_runs
from .changes.examinees import list_batteries, scan_scores
from .changes.findings import Changes
from .evidence import hash_ratings
from .gate import Gate
from .runs import ITEM_MAP, PEOPLE, RATINGS, Run, list_released_runs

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
    released = [run for run in list_released_runs(runs) if _is_same_study(run, new)]
    gate = Gate(
        accept=study.release.accept,
        reason=study.release.reason,
        decided=_read_past_decisions(new, released),
        keys=study.key_check.accept if isinstance(study, ItemStudy) else (),
    )
    compare_with, harmless = (
        _open_named_run(study, setting, runs if by_id else None)
        for setting in ("compare_with", "hold_harmless")
    )
    if harmless:
        require_comparable(harmless, study.scale)
    return History(gate=gate, released=released, compare_with=compare_with, hold_harmless=harmless)


def check_against_history(new: Run, history: History) -> list[Check]:
    """Check that the responses of `new` are not an earlier year's.

    Raises InputError if the run named by `hold_harmless` is of another sitting.
    """
    if history.hold_harmless:
        require_same_sitting(history.hold_harmless, new)
    if earlier := _list_earlier_years(new, history.released):
        # Only the responses enter the cache key, so other edits do not repeat the comparison.
        return check_reuse(new.responses_only(), earlier)
    why = "This results folder has no earlier year's run."
    return [not_run("reused_responses", why)] if find_year(new) else []


def _open_named_run(study: Study, setting: str, runs: Path | None) -> Run | None:
    """The run that a [rescoring] setting names by id or path, if any."""
    name = getattr(study.rescoring, setting)
    if name is None or (RUN_ID.fullmatch(name) and runs is None):
        return None
    try:
        return Run.at(runs / name if runs and RUN_ID.fullmatch(name) else Path(name))
    except InputError as error:
        problem = error.problems[0]
        what = f"[rescoring] {setting} cannot be used: {problem.file}: {problem.what}"
        raise refusal(STUDY, what, problem.remedy) from None


def find_year(run: Run) -> int | None:
    """What `{year}` stood for, or else a year in the study's name."""
    named = _YEAR.search(run.name)
    return run.year or (int(named[0]) if named else None)


def _is_same_study(one: Run, other: Run) -> bool:
    """Whether the two runs are of one study, in any year."""
    return one.kind == other.kind and _YEAR.sub("", one.name) == _YEAR.sub("", other.name)


def _list_earlier_years(new: Run, released: Sequence[Run]) -> list[Run]:
    """The last released run of each earlier year. `released` has the study's, the latest first."""
    year = find_year(new)
    by_year = {find_year(run): run for run in reversed(released)}
    return [run for run_year, run in by_year.items() if year and run_year and run_year < year]


def _read_past_decisions(new: Run, released: Sequence[Run]) -> dict[str, str | None]:
    """For each id that the study's reason has already released, the likely cause that it had.

    It is None where that was in another year, since the decision was about that year's data.
    """
    reason, decided = new.settings["release"]["reason"], {}
    for run in reversed(released):
        if reason and run.settings.get("release", {}).get("reason") == reason:
            accepted = run.read("checks").filter(verdict="accepted").select("id", "likely_cause")
            is_this_year = find_year(run) == find_year(new)
            decided |= {
                name: (cause or "") if is_this_year else None for name, cause in accepted.rows()
            }
    return decided


@cached_task("reused responses")
def check_reuse(new: Run, earlier: list[Run]) -> list[Check]:
    """Hold `new` if its examinees have the same ids and responses as in an `earlier` run."""
    now, holds = _hash_responses(new), []
    # A pattern that many share, such as a perfect score, can come again by chance.
    distinctive = now.filter(pl.col("fingerprint").is_unique())
    for old in earlier:
        then = _hash_responses(old)
        same = now.join(then, on=["person_id", "fingerprint"], how="semi").height
        rare = distinctive.join(then, on=["person_id", "fingerprint"], how="semi").height
        if _list_response_hashes(old) == _list_response_hashes(new):
            same = now.height
        elif same < now.height and rare < max(FEWEST_REUSED, REUSED_SHARE * distinctive.height):
            continue
        holds.append(
            Check(
                check="reused_responses",
                subject=str(find_year(old)),
                verdict="held",
                finding=f"{same:,} of the {counted(now.height, 'examinee')} have the very "
                "responses that "
                f"were scored for {find_year(old)}, in run {old.id}.",
                examinees=same,
                likely_cause="That year's file was delivered or copied again.",
                remedy="Supply this year's responses.",
            )
        )
    years = counted(len(earlier), "earlier year")
    return holds or [passed("reused_responses", f"Compared with {years}.", now.height)]


def _list_response_hashes(run: Run) -> list[str]:
    """The file hashes of the run's marks or ratings. Marks do not include examinees' ids."""
    return [
        sha256 for name, sha256 in run.tables.items() if name.startswith(("record/marks/", RATINGS))
    ]


def _hash_responses(run: Run) -> pl.DataFrame:
    """A hash of each examinee's responses. Polars' hashes can be compared in one process only."""
    if run.kind == "ratings":
        return hash_ratings(run.read(RATINGS))
    people, parts = run.read(PEOPLE), []
    for form, folder in run.read(ITEM_MAP).select("form", "marks").unique().rows():
        chunks = [name for name in run.tables if name.startswith(f"{folder}/")]
        if chunks:
            on_form = people if form is None else people.filter(pl.col("form") == form)
            hashes = pl.concat(run.read(chunk).hash_rows() for chunk in chunks)
            parts.append(on_form.select("person_id", fingerprint=hashes))
    return pl.concat(parts)


@dataclass(frozen=True)
class Rescore:
    """A comparison with an earlier run. Without `changes`, there was none of this sitting."""

    changes: Changes | None = None
    table: pl.LazyFrame | None = None  # a row for each examinee who changed
    notes: list[str] = field(default_factory=list)
    same_results_as: str | None = None  # a run id; for the manifest, since reports are cached


def find_changes(new: Run, released: list[Run], named: Run | None) -> Rescore:
    """Compare with the `named` run, or else the latest of this sitting that has other results.

    Passing over runs with the same results makes an unchanged rerun repeat the last comparison.
    """
    earlier = [run for run in released if (run.name, run.year) == (new.name, new.year)]
    same = next((run.id for run in earlier if run.results == new.results), None)
    other_sittings, notes = [], []
    for old in [named] if named else [run for run in earlier if run.results != new.results]:
        if old.data not in other_sittings:
            rescore = compare_with_earlier(old, new)
            if rescore.changes or rescore.notes:
                return replace(rescore, same_results_as=same)
            other_sittings.append(old.data)
    if named:
        notes.append(
            f"This run is not compared with run {named.id}, which [rescoring] compare_with "
            "names: that is of another year, other examinees or other responses."
        )
    return Rescore(notes=notes, same_results_as=same)


@cached_task("changes")
def compare_with_earlier(old: Run, new: Run) -> Rescore:
    """Compare two runs of one sitting. A damaged `old` run gives a note, not an error."""
    try:
        pairing, responses = pair_runs(old, new)
        if not is_one_sitting(pairing, responses):
            return Rescore()
        comparison = compare(pairing, responses)
    except InputError as error:
        fault = f"{error.problems[0].file} {error.problems[0].what}"
        return Rescore(notes=[f"This run is not compared with run {old.id}: {fault}."])
    table = comparison.examinees.lazy() if comparison.changes.effects else None
    is_held_harmless = new.settings["rescoring"]["hold_harmless"]
    return Rescore(
        changes=comparison.changes,
        table=table,
        notes=_note_losses(comparison.changes) if is_held_harmless else [],
    )


def _note_losses(changes: Changes) -> list[str]:
    """What the hold-harmless rule did not prevent."""
    notes = []
    if changes.effects and (changes.effects.overall.down or changes.effects.overall.level_down):
        notes.append(
            f"Some scores are lower than in run {changes.old_run}. To keep those as well, name "
            "that run as [rescoring] hold_harmless."
        )
    if changes.effects and changes.effects.scores_lost:
        notes.append("Some examinees no longer have a score. Holding harmless gives them none.")
    return notes


def _build_refusal(released: Run, what: str, remedy: str) -> InputError:
    return refusal(STUDY, f"[rescoring] hold_harmless: run {released.id} {what}", remedy)


@cached_task("hold-harmless check")
def require_same_sitting(released: Run, new: Run) -> bool:
    """Raise InputError unless both runs are of one sitting, so no score crosses years."""
    if not is_one_sitting(*pair_runs(released, new)):
        raise _build_refusal(
            released,
            "is of another year, other examinees or other responses",
            "Take the rule out. If it is this sitting, and most responses were read wrongly then, "
            "set responses_replaced = true.",
        )
    return True


def require_comparable(released: Run, scale: ScaleSettings | None) -> None:
    """Raise InputError unless the scores of `released` can be reported on this scale."""
    before = released.scale
    if not released.released:
        raise _build_refusal(released, "was held, and released no scores", "Name a released run.")
    if scale is None or before is None:
        raise _build_refusal(
            released, "and this study do not both have a [scale]", "Take the rule out."
        )
    ranges = [(*settings.ends, settings.decimals) for settings in (before, scale)]
    if ranges[0] != ranges[1]:
        what = "has a scale with another `lowest`, `highest` or `decimals`"
        raise _build_refusal(released, what, "Its scores cannot be reported on this one.")
    shared = [name for name in list_levels(scale) if name in list_levels(before)]
    if shared != list_levels(before):
        what = f"has the levels {listed(list_levels(before)[1:])}, unlike this study"
        raise _build_refusal(released, what, "Keep their names and their order.")


@cached_task("hold harmless")
def hold_harmless(
    scores: pl.LazyFrame, battery: str | None, released: Run, scale: ScaleSettings
) -> pl.LazyFrame:
    """`scores`, with the score, band and level of `released` for whoever would otherwise fall.

    Adds `computed_*` columns and `held_harmless`. Scores that `released` itself kept carry on.
    Raises InputError if `released` lacks the battery.
    """
    batteries = list_batteries(released)
    if battery is not None and batteries and battery not in batteries:
        raise _build_refusal(released, f"has no battery {battery}", "Keep the batteries' names.")
    computed = read_columns(scores, ["person_id", *SCALED])
    earlier = (
        scan_scores(released, battery if batteries else None).select("person_id", *SCALED).collect()
    )
    earlier = computed.select("person_id").join(
        earlier, on="person_id", how="left", maintain_order="left"
    )
    falls = (earlier["scale_score"] > computed["scale_score"]).fill_null(False)
    reported = {name: earlier[name].zip_with(falls, computed[name]) for name in SCALE_SCORES}
    level = assign_levels(reported["scale_score"].cast(pl.Float64).to_numpy(), scale)
    order = pl.Enum(list_levels(scale))
    was_higher = earlier["level"].cast(order).to_physical() > level.cast(order).to_physical()
    reported["level"] = earlier["level"].zip_with(was_higher.fill_null(False), level)
    computed_columns = {f"computed_{name}": computed[name] for name in SCALED}
    held = falls | reported["level"].ne_missing(computed["level"])
    return store(scores.collect().with_columns(**reported, **computed_columns, held_harmless=held))
