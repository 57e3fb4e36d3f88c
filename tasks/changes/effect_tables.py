"""The tables of a comparison's effect, with small counts hidden."""

from collections.abc import Iterator, Sequence

from ...schemas.errors import counted
from ..documents.document import Block, Table, Terms, Text
from ..documents.formats import HIDDEN, number, whole, words
from ..documents.suppression import (
    GROUPS_SHOWN,
    Hidden,
    groups_to_pool,
    hidden_in_line,
    hidden_in_table,
    hidden_under_total,
    why_hidden,
)
from .effects import percent_from
from .findings import Effect, Effects

NO_SCORE = "No score"


def signed(value: float | None, places: int | None = None) -> str:
    """By default a whole number has no decimals."""
    if places is None:
        places = 0 if value is None or value == round(value) else 3
    sign = "+" if value and round(value, places) > 0 else ""
    return sign + number(value, places)


def blocks(effects: Effects, minimum: int, most: int | None) -> Iterator[Block]:
    everyone, score = effects.overall, effects.score.replace("_", " ")
    if everyone.changed:
        yield _moves(f"Change in {score}", "Scores", [everyone, *effects.batteries], None, minimum)
    if terms := _other_counts(effects, minimum):
        yield Terms(terms)
    for own in (everyone, *effects.batteries):
        yield from _transitions(own, minimum)
    by = " and ".join(effects.group_by)
    heading = " / ".join(map(words, effects.group_by)) or "Group"
    shown = most if minimum == 1 else GROUPS_SHOWN
    groups = _pooled(effects.groups, minimum, shown) if effects.reissue else []
    if len(groups) > 1 and everyone.changed:
        yield _moves(f"Change in {score} by {by}", heading, groups, everyone, minimum)
    if everyone.at_or_above:
        yield _percents(heading, everyone, groups if len(groups) > 1 else [], minimum)


def _note(rows: Sequence[Sequence[str]], minimum: int) -> str:
    hides = any(HIDDEN in cell for row in rows for cell in row[1:])
    return why_hidden(minimum) if hides else ""


def _other_counts(effects: Effects, minimum: int) -> dict[str, str]:
    counts = {
        "Held harmless": effects.held_harmless,
        "Had a score, and now have none": effects.scores_lost,
        "Had no score, and now have one": effects.scores_gained,
        "Moved too little to be reported": effects.affected - effects.overall.changed,
    }
    return {
        label: counted(n, "examinee") if n >= minimum else f"fewer than {minimum} examinees"
        for label, n in counts.items()
        if n
    }


def _counts(counts: Sequence[int], hidden: Hidden) -> list[str]:
    return [HIDDEN if hide else whole(n) for n, hide in zip(counts, hidden, strict=True)]


def _moves(
    title: str, heading: str, rows: list[Effect], total: Effect | None, minimum: int
) -> Table:
    def directions(own: Effect) -> list[int]:
        return [own.up, own.down, own.examinees - own.up - own.down]

    counts = [directions(own) for own in rows]
    if total:
        hidden = hidden_under_total(counts, directions(total), minimum)
    else:
        hidden = [hidden_in_line(own, minimum) for own in counts]
    cells = []
    for own, n, hides in zip(rows, counts, hidden, strict=True):
        places = 3 if own.largest_change is None or own.largest_change % 1 else 2
        sizes = [signed(own.mean_change, places), signed(own.largest_change)]
        if minimum > 1 and (hides[2] or own.up + own.down < minimum):
            sizes = [HIDDEN, HIDDEN]
        examinees = whole(own.examinees) if own.examinees >= minimum or minimum == 1 else HIDDEN
        cells.append([own.name or "Overall", examinees, *_counts(n, hides), *sizes])
    headings = [heading, "In both runs", "Up", "Down", "Neither", "Mean change", "Largest"]
    return Table(title, headings, cells, _note(cells, minimum))


def _transitions(own: Effect, minimum: int) -> Iterator[Block]:
    of = f" in {own.name}" if own.name else ""
    counts = {(move.old, move.new): move.n for move in own.transitions}
    if not any(n for (old, new), n in counts.items() if old != new):
        if counts:
            yield Text(f"Nobody's level changed{of}.")
        return
    unscored = [None] if any(n for pair, n in counts.items() if None in pair and any(pair)) else []
    olds, news = [*own.old_levels, *unscored], [*own.new_levels, *unscored]
    table = [[counts[old, new] for new in news] for old in olds]
    rows = [
        [old or NO_SCORE, *_counts(row, hides)]
        for old, row, hides in zip(olds, table, hidden_in_table(table, minimum), strict=True)
    ]
    headings = ["Old level", *(new or NO_SCORE for new in news)]
    title = f"Level transitions{of}: from the old level (rows) to the new (columns)"
    yield Table(title, headings, rows, _note(rows, minimum))


def _pooled(groups: list[Effect], minimum: int, most: int | None) -> list[Effect]:
    """Small groups as one, with the least affected if there are more than `most`."""
    sizes, changed = [group.examinees for group in groups], [group.changed for group in groups]
    pooled = groups_to_pool(sizes, minimum, most, interest=changed)
    rest = [group for group, hide in zip(groups, pooled, strict=True) if hide]
    named = [group for group, hide in zip(groups, pooled, strict=True) if not hide]
    if not rest:
        return named
    sums = ("examinees", "changed", "up", "down", "level_up", "level_down", "scored")
    totals = {name: sum(getattr(group, name) for group in rest) for name in sums}
    change = sum((group.mean_change or 0) * group.scored for group in rest)
    pool = Effect(
        name=f"{counted(len(rest), 'other group')}, pooled",
        mean_change=change / totals["scored"] if totals["scored"] else None,
        largest_change=max((group.largest_change or 0.0 for group in rest), key=abs),
        old_levels={name: sum(g.old_levels[name] for g in rest) for name in rest[0].old_levels},
        new_levels={name: sum(g.new_levels[name] for g in rest) for name in rest[0].new_levels},
        at_or_above=[],
        transitions=[],
        **totals,
    )
    return [*named, pool]


def _percents(heading: str, everyone: Effect, groups: list[Effect], minimum: int) -> Table:
    cuts, columns = [cut.level for cut in everyone.at_or_above], []
    for when in ("old_levels", "new_levels"):
        levels: list[dict[str, int]] = [getattr(own, when) for own in (everyone, *groups)]
        total, *rows = (list(own.values()) for own in levels)
        hidden = [hidden_in_line(total, minimum)]
        if rows:
            hidden += list(hidden_under_total(rows, total, minimum))
        columns.append(
            [
                [_percent(cut, own, hides) for cut in cuts]
                for own, hides in zip(levels, hidden, strict=True)
            ]
        )
    names = ["All examinees", *(group.name or "" for group in groups)]
    cells = [
        [name, *(f"{old} to {new}" for old, new in zip(then, now, strict=True))]
        for name, then, now in zip(names, *columns, strict=True)
    ]
    title = "Percent at or above each level, old to new, of everyone scored in that run"
    return Table(title, [heading, *cuts], cells, _note(cells, minimum))


def _percent(cut: str, counts: dict[str, int], hidden: Hidden) -> str:
    """It is shown only where it says nothing of how the hidden counts divide."""
    place = list(counts).index(cut) if cut in counts else 0
    splits = hidden[:place].any() and hidden[place:].any()
    return HIDDEN if splits else number(percent_from(cut, counts), 1)
