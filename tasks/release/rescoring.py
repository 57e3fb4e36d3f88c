"""A run against those before it: what changed, and who is held harmless."""

from dataclasses import dataclass

import polars as pl

from ...schemas.errors import STUDY, InputError, Problem, listed
from ...schemas.study.shared import ScaleSettings
from ...schemas.tables.shared import SCALE_SCORES, SCALED
from ..cache import Stored, stage, store
from ..scoring.scale import level_names, levels_of
from .changes.compare import compare, of_one_sitting, paired
from .changes.examinees import batteries, scores_of
from .changes.findings import Changes
from .runs import Run


@dataclass(frozen=True)
class Rescore2:
    """Without `changes`, the earlier run is of another sitting, or `fault` says what is wrong."""

    changes: Changes | None = None
    table: Stored | None = None
    fault: str | None = None


@stage("changes")
def compare_with_earlier(old: Run, new: Run) -> Rescore2:
    """A damaged earlier run is no reason to withhold this one's scores."""
    try:
        pairing, responses = paired(old, new)
        if not of_one_sitting(pairing, responses):
            return Rescore2()
        found = compare(pairing, responses)
    except InputError as error:
        return Rescore2(fault=f"{error.problems[0].file} {error.problems[0].what}")
    return Rescore2(found.changes, store(found.examinees) if found.changes.effects else None)


def _refusal(released: Run, what: str, remedy: str) -> InputError:
    return InputError(
        Problem(STUDY, f"[rescoring] hold_harmless: run {released.id} {what}", remedy)
    )


@stage("hold-harmless check")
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


@stage("hold harmless")
def held_harmless(
    scores: Stored, battery: str | None, released: Run, scale: ScaleSettings
) -> Stored:
    """Whoever would fall keeps the score and band that `released` reported, and its level.

    What it reported may itself have been held, so the rule carries through successive reruns.
    """
    own = batteries(released)
    if battery is not None and own and battery not in own:
        raise _refusal(released, f"has no battery {battery}", "Keep the batteries' names.")
    computed = scores.read(["person_id", *SCALED])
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
    return store(scores.read().with_columns(**reported, **beside, held_harmless=held))
