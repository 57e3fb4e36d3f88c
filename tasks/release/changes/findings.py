"""The records of a comparison of two runs, and their summaries. None names an examinee."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from ....schemas.errors import counted

Area = Literal["bank", "key", "anchors", "measures", "band", "tables", "settings", "software"]
ESTIMATED = "estimated again"  # the kind of an edit that the run made, not the user


@dataclass(frozen=True)
class Edit:
    """One field that differs, such as ("bank", "parameter changed", "m07", "b", 0.25, 0.4)."""

    area: Area
    kind: str
    subject: str | None = None  # the item, element or row
    field: str | None = None
    old: Any = None
    new: Any = None
    form: str | None = None


@dataclass(frozen=True)
class DataChanges:
    """How the examinees and their responses differ between two runs."""

    old_examinees: int
    new_examinees: int
    added: int
    removed: int
    responses_changed: int  # responses, or ratings
    examinees_with_changed_responses: int
    by_item: dict[str, int]  # responses changed; for ratings, those added, removed and changed
    details_changed: dict[str, int]  # examinees, by column, such as form or school


@dataclass(frozen=True)
class Move:
    """A cell of the level transition table. None is for an examinee without a score."""

    old: str | None
    new: str | None
    n: int


@dataclass(frozen=True)
class AtOrAbove:
    """Percent of everyone scored in each run; None where it has no such level or no scores."""

    level: str
    old: float | None
    new: float | None


@dataclass(frozen=True)
class Effect:
    """The changes in the results of the examinees in both runs, or of one battery or group."""

    name: str | None
    examinees: int
    scored: int  # in both runs
    changed: int  # in any reported result
    up: int
    down: int
    mean_change: float | None  # over everyone scored in both runs
    largest_change: float | None  # with its sign
    level_up: int
    level_down: int
    old_levels: dict[str, int]  # everyone scored in that run, from the lowest level
    new_levels: dict[str, int]
    at_or_above: list[AtOrAbove]
    transitions: list[Move] = field(default_factory=list)  # not for groups


@dataclass(frozen=True)
class FormEffect:
    """The changes on one form. It is `identical` if no examinee, score or error differs."""

    form: str | None
    examinees: int
    changed: int
    identical: bool


@dataclass(frozen=True)
class RawCut:
    """The lowest raw score that reaches a level, in the old run and in the new."""

    form: str | None
    battery: str | None
    level: str
    old: int | None
    new: int | None


@dataclass(frozen=True)
class Reissue:
    """A group whose reports are out of date. `group` is None where there are no groups."""

    group: str | None
    file_stem: str | None  # of its files in students/ and rosters/
    examinees: int  # in the new run
    pages: int  # those changed, added, removed, moved or renamed


@dataclass(frozen=True)
class Effects:
    """The changes in results between two released runs."""

    score: str  # the column that `up`, `down` and the changes are of
    overall: Effect
    affected: int  # examinees with any change, also one too small to be reported
    held_harmless: int
    scores_lost: int  # examinees who had a score and now have none
    scores_gained: int
    batteries: list[Effect]
    group_by: list[str]
    groups: list[Effect]
    forms: list[FormEffect]
    raw_cuts: list[RawCut]  # those that moved
    reissue: list[Reissue]


@dataclass(frozen=True)
class Changes:
    """Everything that a comparison of two runs found: causes, data and effects."""

    old_run: str | None
    kind: str
    old_released: bool
    new_released: bool
    same_sitting: bool  # most examinees are in both runs, with nearly the same responses
    reason: str | None
    approved_by: str | None
    causes: list[Edit]
    data: DataChanges
    effects: Effects | None  # None when either run is held


def count_changes(changes: Changes) -> dict[str, Any]:
    """The manifest's `changes`: counts that name no examinee or group."""
    data, effects = changes.data, changes.effects
    counts: dict[str, Any] = {
        "compared_with": changes.old_run,
        "causes": dict(Counter(f"{edit.area}: {edit.kind}" for edit in changes.causes)),
        "added": data.added,
        "removed": data.removed,
        "responses_changed": data.responses_changed,
    }
    if effects is None:
        return counts
    names = ("examinees", "changed", "up", "down", "largest_change", "level_up", "level_down")
    return {
        **counts,
        **{name: getattr(effects.overall, name) for name in names},
        "affected": effects.affected,
        "held_harmless": effects.held_harmless,
        "forms_identical": sum(form.identical for form in effects.forms),
        "forms_changed": sum(not form.identical for form in effects.forms),
        "reports_to_reissue": len(effects.reissue),
    }


def summarise_changes(changes: Changes) -> str:
    """One line for the terminal on what changed since the old run."""
    data, effects, parts = changes.data, changes.effects, []
    if effects:
        overall = effects.overall
        parts.append(f"{counted(overall.changed, 'examinee')} changed")
        if overall.changed:
            parts.append(f"{overall.up:,} up, {overall.down:,} down")
        others = {
            "at another level": overall.level_up + overall.level_down,
            "held harmless": effects.held_harmless,
        }
    else:
        parts.append(f"{counted(len(changes.causes), 'field')} edited")
        if data.responses_changed:
            parts.append(f"{counted(data.responses_changed, 'response')} changed")
        others = {}
    others |= {"added": data.added, "removed": data.removed}
    parts += [f"{n:,} {what}" for what, n in others.items() if n]
    return f"Since run {changes.old_run}: {', '.join(parts)}"
