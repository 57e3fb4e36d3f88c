"""A comparison in counts and short lines, for the manifest and the terminal."""

from collections import Counter
from typing import Any

from ...schemas.errors import counted
from .findings import Changes


def counts(changes: Changes) -> dict[str, Any]:
    """Nothing here names an examinee or a group."""
    data, effects = changes.data, changes.effects
    found: dict[str, Any] = {
        "compared_with": changes.old_run,
        "causes": dict(Counter(f"{edit.area}: {edit.kind}" for edit in changes.causes)),
        "added": data.added,
        "removed": data.removed,
        "responses_changed": data.responses_changed,
    }
    if effects is None:
        return found
    names = ("examinees", "changed", "up", "down", "largest_change", "level_up", "level_down")
    return (
        found
        | {name: getattr(effects.overall, name) for name in names}
        | {
            "affected": effects.affected,
            "held_harmless": effects.held_harmless,
            "forms_identical": sum(form.identical for form in effects.forms),
            "forms_changed": sum(not form.identical for form in effects.forms),
            "reports_to_reissue": len(effects.reissue),
        }
    )


def line(changes: Changes) -> str:
    data, effects, parts = changes.data, changes.effects, []
    if effects:
        own = effects.overall
        parts.append(f"{counted(own.changed, 'examinee')} changed")
        parts += [f"{own.up:,} up, {own.down:,} down"] * bool(own.changed)
        parts += [f"{own.level_up + own.level_down:,} at another level"] * bool(
            own.level_up + own.level_down
        )
        parts += [f"{effects.held_harmless:,} held harmless"] * bool(effects.held_harmless)
    else:
        parts.append(f"{counted(len(changes.causes), 'field')} edited")
        parts += [f"{counted(data.responses_changed, 'response')} changed"] * bool(
            data.responses_changed
        )
    parts += [
        f"{n:,} {what}" for what, n in (("added", data.added), ("removed", data.removed)) if n
    ]
    return f"Since run {changes.old_run}: {', '.join(parts)}"
