"""A comparison of two runs as a report's section, with small counts hidden."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ...schemas.errors import counted, listed
from ..formats import (
    ABSENT,
    GROUPS_SHOWN,
    HIDDEN,
    Hidden,
    groups_to_pool,
    hidden_in_line,
    hidden_in_table,
    hidden_under_total,
    number,
    whole,
    why_hidden,
    words,
)
from ..release.changes.effects import percent_from
from ..release.changes.findings import ESTIMATED, Changes, Edit, Effect, Effects
from .documents.document import Block, Notice, Section, Subheading, Table, Terms, Text

NO_SCORE = "No score"

ROWS_SHOWN = 300


def format_signed(value: float | None, places: int | None = None) -> str:
    """By default a whole number has no decimals."""
    if places is None:
        places = 0 if value is None or value == round(value) else 3
    sign = "+" if value and round(value, places) > 0 else ""
    return sign + number(value, places)


def describe_effects(effects: Effects, minimum: int, most: int | None) -> Iterator[Block]:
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
        sizes = [format_signed(own.mean_change, places), format_signed(own.largest_change)]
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


def describe_comparison(
    changes: Changes | None, minimum: int, most: int | None = ROWS_SHOWN
) -> Section:
    """Lists stop at `most` rows. It has no blocks for a run that is compared with none."""
    if changes is None:
        return Section("What changed", [])
    blocks: list[Block] = [*_opening(changes, minimum)]
    blocks += [Subheading("Cause"), *_causes(changes, most)]
    if effects := changes.effects:
        blocks += [Subheading("Effect"), *describe_effects(effects, minimum, most)]
        blocks += _forms(effects)
        blocks += [Subheading("Reports to reissue"), *_reissue(effects, minimum, most)]
    return Section("What changed", blocks)


def write_headline(changes: Changes, minimum: int) -> str:
    """One sentence on the comparison, with small counts hidden."""
    return f"Against run {changes.old_run}: {_headline(changes, minimum)}"


def _headline(changes: Changes, minimum: int) -> str:
    if changes.effects is None:
        held = "the new" if changes.old_released else "the earlier"
        return f"{held} run is held, so there are no scores to compare."
    own = changes.effects.overall
    if not own.changed:
        return f"none of the {whole(own.examinees)} examinees in both runs has another result."
    number = f"fewer than {minimum}" if own.changed < minimum else whole(own.changed)
    if 0 < own.examinees - own.changed < minimum <= own.changed:
        number = "nearly all"
    verb = "has" if number == "1" else "have"
    return f"{number} of the {whole(own.examinees)} examinees in both runs {verb} another result."


def _opening(changes: Changes, minimum: int) -> Iterator[Block]:
    yield Text(f"Compared with run {changes.old_run}, {_headline(changes, minimum)}")
    if not changes.same_sitting:
        what = "They are of different years, or most of their examinees or responses differ."
        yield Notice("One of these runs is not a rescore of the other", [what])
    stated = {"Reason": changes.reason, "Approved by": changes.approved_by}
    if stated := {name: text for name, text in stated.items() if text}:
        yield Terms(stated)


def _causes(changes: Changes, most: int | None) -> Iterator[Block]:
    made = [edit for edit in changes.causes if edit.kind != ESTIMATED]
    estimated = [edit for edit in changes.causes if edit.kind == ESTIMATED]
    if made:
        yield _edits("What was edited", made, most)
    if data := _data(changes):
        yield Terms(data)
    if estimated:
        noun = "item" if changes.kind == "items" else "element"
        subjects = counted(len({edit.subject for edit in estimated}), noun)
        by_size = sorted(estimated, key=_size, reverse=True)
        title = f"Estimated again as a result: {subjects}, the largest changes first"
        yield _edits(title, by_size, most and min(most, 10))
    if not (made or data or estimated):
        yield Text("The inputs, the settings and the software are the same.")


def _size(edit: Edit) -> float:
    are_numbers = isinstance(edit.old, float) and isinstance(edit.new, float)
    return abs(edit.new - edit.old) if are_numbers else float("inf")


def _edits(title: str, edits: list[Edit], most: int | None) -> Table:
    rows = [
        [words(edit.area), edit.kind, edit.form, edit.subject, edit.field, *_values(edit)]
        for edit in edits[:most]
    ]
    headings = ["In", "Change", "Form", "Of", "Field", "Old", "New"]
    used = [n for n in range(len(headings)) if any(row[n] is not None for row in rows)]
    cells = [[ABSENT if row[n] is None else row[n] for n in used] for row in rows]
    kinds = Counter(edit.kind for edit in edits[len(rows) :])
    note = _rest(kinds.total(), ", ".join(f"{kind} ({n:,})" for kind, n in kinds.items()))
    return Table(title, [headings[n] for n in used], cells, note, range(len(used)))


def _rest(count: int, what: str = "") -> str:
    more = f"{count:,} more: {what}" if what else f"{count:,} more"
    return f"{more}. `scoreband diff --all` lists them." if count else ""


def _values(edit: Edit) -> list[str | None]:
    """Numbers get as many digits as it takes to tell them apart."""

    def shown(value: Any, digits: int) -> str | None:
        if value is None or isinstance(value, str):
            return value
        if isinstance(value, float):
            return f"{value:.{digits}g}"
        return json.dumps(value, ensure_ascii=False)

    versions = [[shown(value, digits) for value in (edit.old, edit.new)] for digits in (6, 10, 17)]
    return next((pair for pair in versions if pair[0] != pair[1]), versions[0])


def _data(changes: Changes) -> dict[str, str]:
    data, terms = changes.data, {}
    if data.added or data.removed:
        terms["Examinees"] = (
            f"{whole(data.added)} added and {whole(data.removed)} removed: "
            f"{whole(data.old_examinees)} before, {whole(data.new_examinees)} now"
        )
    if data.responses_changed:
        where = listed(f"{name} ({n:,})" for name, n in Counter(data.by_item).most_common())
        whose = counted(data.examinees_with_changed_responses, "examinee")
        label = "Responses changed" if changes.kind == "items" else "Ratings"
        terms[label] = f"{whole(data.responses_changed)}, of {whose}: {where}"
    for column, n in data.details_changed.items():
        terms[f"Column {column}"] = f"changed for {counted(n, 'examinee')}"
    return terms


def _forms(effects: Effects) -> Iterator[Block]:
    def named(identical: bool) -> str:
        names = (form.form or ABSENT for form in effects.forms if form.identical == identical)
        return ", ".join(names) or "none"

    if any(form.form for form in effects.forms):
        yield Terms({"Forms that are identical": named(True), "Forms that differ": named(False)})
    rows = []
    for cut in effects.raw_cuts:
        form = " / ".join(filter(None, (cut.form, cut.battery))) or "All"
        rows.append([form, cut.level, whole(cut.old), whole(cut.new)])
    if rows:
        title = "Lowest raw score at a level, where it moved"
        yield Table(title, ["Form", "Level", "Old", "New"], rows, text_columns=(0, 1))


def _reissue(effects: Effects, minimum: int, most: int | None) -> Iterator[Block]:
    if not effects.reissue:
        yield Text("No roster or student report needs to be reissued.")
        return
    if effects.reissue[0].group is None:
        yield Text(
            "The roster, and the student reports of the examinees who changed or were added."
        )
        return
    named = [each for each in effects.reissue if minimum == 1 or each.examinees >= minimum]
    small = len(effects.reissue) - len(named)
    headings = [" / ".join(map(words, effects.group_by)), "File name", "Examinees concerned"]
    rows = [
        [each.group or ABSENT, each.file_stem or ABSENT, whole(each.pages)] for each in named[:most]
    ]
    width = 3 if minimum == 1 else 2
    notes = [_rest(len(named) - len(rows))]
    if small:
        notes.append(f"Not named here: {counted(small, 'group')} of fewer than {minimum}.")
    title = f"Rosters and student reports of {counted(len(effects.reissue), 'group')}"
    yield Table(
        title, headings[:width], [row[:width] for row in rows], " ".join(notes).strip(), (0, 1)
    )
