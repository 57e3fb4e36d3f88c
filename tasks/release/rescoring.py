"""A run against those before it: what changed, and who is held harmless."""

from dataclasses import dataclass, field, replace

import polars as pl

from ...schemas.errors import STUDY, InputError, Problem, listed
from ...schemas.study.shared import ScaleSettings
from ...schemas.tables.shared import SCALE_SCORES, SCALED
from ..cache.store import store
from ..cache.task import cached_task
from ..scoring.scale import level_names, levels_of
from ..tables import read_columns
from .changes.compare import compare, of_one_sitting, paired
from .changes.examinees import batteries, scores_of
from .changes.findings import Changes
from .runs import Run


@dataclass(frozen=True)
class Rescore:
    """A comparison with an earlier run. Without `changes`, there was none of this sitting."""

    changes: Changes | None = None
    table: pl.LazyFrame | None = None  # a row for each examinee who changed
    notes: list[str] = field(default_factory=list)
    same_results_as: str | None = None  # for the manifest alone: a cached report cannot know it


def find_changes(new: Run, released: list[Run], named: Run | None) -> Rescore:
    """Compare with the `named` run, or else the latest of this sitting that has other results.

    Passing over runs with the same results makes an unchanged rerun repeat the last comparison.
    """
    earlier = [run for run in released if (run.name, run.year) == (new.name, new.year)]
    same = next((run.id for run in earlier if run.results == new.results), None)
    other_sittings, notes = [], []
    for old in [named] if named else [run for run in earlier if run.results != new.results]:
        if old.data not in other_sittings:
            found = compare_with_earlier(old, new)
            if found.changes or found.notes:
                return replace(found, same_results_as=same)
            other_sittings.append(old.data)
    if named:
        notes.append(
            f"This run is not compared with run {named.id}, which [rescoring] compare_with "
            "names: that is of another year, other examinees or other responses."
        )
    return Rescore(notes=notes, same_results_as=same)


@cached_task("changes")
def compare_with_earlier(old: Run, new: Run) -> Rescore:
    """A damaged earlier run is no reason to withhold this one's scores."""
    try:
        pairing, responses = paired(old, new)
        if not of_one_sitting(pairing, responses):
            return Rescore()
        found = compare(pairing, responses)
    except InputError as error:
        fault = f"{error.problems[0].file} {error.problems[0].what}"
        return Rescore(notes=[f"This run is not compared with run {old.id}: {fault}."])
    table = found.examinees.lazy() if found.changes.effects else None
    is_held_harmless = new.settings["rescoring"]["hold_harmless"]
    return Rescore(found.changes, table, _note_losses(found.changes) if is_held_harmless else [])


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


def _refusal(released: Run, what: str, remedy: str) -> InputError:
    return InputError(
        Problem(STUDY, f"[rescoring] hold_harmless: run {released.id} {what}", remedy)
    )


@cached_task("hold-harmless check")
def require_same_sitting(released: Run, new: Run) -> bool:
    """A rule left in the study file must not carry one year's scores into the next."""
    if not of_one_sitting(*paired(released, new)):
        raise _refusal(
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
        raise _refusal(released, "was held, and released no scores", "Name a released run.")
    if scale is None or before is None:
        raise _refusal(released, "and this study do not both have a [scale]", "Take the rule out.")
    ranges = [(*own.ends, own.decimals) for own in (before, scale)]
    if ranges[0] != ranges[1]:
        what = "has a scale with another `lowest`, `highest` or `decimals`"
        raise _refusal(released, what, "Its scores cannot be reported on this one.")
    shared = [name for name in level_names(scale) if name in level_names(before)]
    if shared != level_names(before):
        what = f"has the levels {listed(level_names(before)[1:])}, unlike this study"
        raise _refusal(released, what, "Keep their names and their order.")


@cached_task("hold harmless")
def hold_harmless(
    scores: pl.LazyFrame, battery: str | None, released: Run, scale: ScaleSettings
) -> pl.LazyFrame:
    """Whoever would fall keeps the score and band that `released` reported, and its level.

    What it reported may itself have been held, so the rule carries through successive reruns.
    """
    own = batteries(released)
    if battery is not None and own and battery not in own:
        raise _refusal(released, f"has no battery {battery}", "Keep the batteries' names.")
    computed = read_columns(scores, ["person_id", *SCALED])
    earlier = scores_of(released, battery if own else None).select("person_id", *SCALED).collect()
    earlier = computed.select("person_id").join(
        earlier, on="person_id", how="left", maintain_order="left"
    )
    falls = (earlier["scale_score"] > computed["scale_score"]).fill_null(False)
    reported = {name: earlier[name].zip_with(falls, computed[name]) for name in SCALE_SCORES}
    level = levels_of(reported["scale_score"].cast(pl.Float64).to_numpy(), scale)
    order = pl.Enum(level_names(scale))
    was_higher = earlier["level"].cast(order).to_physical() > level.cast(order).to_physical()
    reported["level"] = earlier["level"].zip_with(was_higher.fill_null(False), level)
    beside = {f"computed_{name}": computed[name] for name in SCALED}
    held = falls | reported["level"].ne_missing(computed["level"])
    return store(scores.collect().with_columns(**reported, **beside, held_harmless=held))
