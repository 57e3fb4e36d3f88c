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
    return {
        **found,
        **{name: getattr(effects.overall, name) for name in names},
        "affected": effects.affected,
        "held_harmless": effects.held_harmless,
        "forms_identical": sum(form.identical for form in effects.forms),
        "forms_changed": sum(not form.identical for form in effects.forms),
        "reports_to_reissue": len(effects.reissue),
    }


def line(changes: Changes) -> str:
    data, effects, parts = changes.data, changes.effects, []
    if effects:
        own = effects.overall
        parts.append(f"{counted(own.changed, 'examinee')} changed")
        if own.changed:
            parts.append(f"{own.up:,} up, {own.down:,} down")
        others = {
            "at another level": own.level_up + own.level_down,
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
