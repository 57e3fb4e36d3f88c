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
from ..release.changes.effects import percent_at_or_above
from ..release.changes.findings import ESTIMATED, Changes, Edit, Effect, Effects
from .documents.document import Block, Notice, Section, Subheading, Table, Terms, Text

NO_SCORE = "No score"

ROWS_SHOWN = 300


def format_signed(value: float | None, places: int | None = None) -> str:
    """Format a change with its sign. By default it has three decimals, or none if it is whole."""
    if places is None:
        places = 0 if value is None or value == round(value) else 3
    sign = "+" if value and round(value, places) > 0 else ""
    return sign + number(value, places)


def _describe_effects(effects: Effects, minimum: int, most: int | None) -> Iterator[Block]:
    """Yield how scores and levels moved: overall, by battery and by group."""
    everyone, score = effects.overall, effects.score.replace("_", " ")
    if everyone.changed:
        yield _tabulate_moves(
            f"Change in {score}", "Scores", [everyone, *effects.batteries], None, minimum
        )
    if terms := _word_other_counts(effects, minimum):
        yield Terms(terms)
    for effect in (everyone, *effects.batteries):
        yield from _describe_transitions(effect, minimum)
    by = " and ".join(effects.group_by)
    heading = " / ".join(map(words, effects.group_by)) or "Group"
    shown = most if minimum == 1 else GROUPS_SHOWN
    groups = _pool_groups(effects.groups, minimum, shown) if effects.reissue else []
    if len(groups) > 1 and everyone.changed:
        yield _tabulate_moves(f"Change in {score} by {by}", heading, groups, everyone, minimum)
    if everyone.at_or_above:
        yield _tabulate_percents(heading, everyone, groups if len(groups) > 1 else [], minimum)


def _explain_hidden(rows: Sequence[Sequence[str]], minimum: int) -> str:
    hides = any(HIDDEN in cell for row in rows for cell in row[1:])
    return why_hidden(minimum) if hides else ""


def _word_other_counts(effects: Effects, minimum: int) -> dict[str, str]:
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


def _format_counts(counts: Sequence[int], hidden: Hidden) -> list[str]:
    return [HIDDEN if hide else whole(n) for n, hide in zip(counts, hidden, strict=True)]


def _tabulate_moves(
    title: str, heading: str, rows: list[Effect], total: Effect | None, minimum: int
) -> Table:
    """How many scores went up and down in each of `rows`, which add up to `total` if given."""

    def count_directions(effect: Effect) -> list[int]:
        return [effect.up, effect.down, effect.examinees - effect.up - effect.down]

    counts = [count_directions(effect) for effect in rows]
    if total:
        hidden = hidden_under_total(counts, count_directions(total), minimum)
    else:
        hidden = [hidden_in_line(moved, minimum) for moved in counts]
    cells = []
    for effect, moved, hides in zip(rows, counts, hidden, strict=True):
        places = 3 if effect.largest_change is None or effect.largest_change % 1 else 2
        sizes = [format_signed(effect.mean_change, places), format_signed(effect.largest_change)]
        if minimum > 1 and (hides[2] or effect.up + effect.down < minimum):
            sizes = [HIDDEN, HIDDEN]
        examinees = (
            whole(effect.examinees) if effect.examinees >= minimum or minimum == 1 else HIDDEN
        )
        cells.append([effect.name or "Overall", examinees, *_format_counts(moved, hides), *sizes])
    headings = [heading, "In both runs", "Up", "Down", "Neither", "Mean change", "Largest"]
    return Table(title, headings, cells, note=_explain_hidden(cells, minimum))


def _describe_transitions(effect: Effect, minimum: int) -> Iterator[Block]:
    where = f" in {effect.name}" if effect.name else ""
    counts = {(move.old, move.new): move.n for move in effect.transitions}
    if not any(n for (old, new), n in counts.items() if old != new):
        if counts:
            yield Text(f"Nobody's level changed{where}.")
        return
    unscored = [None] if any(n for pair, n in counts.items() if None in pair and any(pair)) else []
    olds, news = [*effect.old_levels, *unscored], [*effect.new_levels, *unscored]
    table = [[counts[old, new] for new in news] for old in olds]
    rows = [
        [old or NO_SCORE, *_format_counts(row, hides)]
        for old, row, hides in zip(olds, table, hidden_in_table(table, minimum), strict=True)
    ]
    headings = ["Old level", *(new or NO_SCORE for new in news)]
    title = f"Level transitions{where}: from the old level (rows) to the new (columns)"
    yield Table(title, headings, rows, note=_explain_hidden(rows, minimum))


def _pool_groups(groups: list[Effect], minimum: int, most: int | None) -> list[Effect]:
    """Merge the small groups into one, with the least affected if there are more than `most`."""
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
        old_levels={
            name: sum(group.old_levels[name] for group in rest) for name in rest[0].old_levels
        },
        new_levels={
            name: sum(group.new_levels[name] for group in rest) for name in rest[0].new_levels
        },
        at_or_above=[],
        transitions=[],
        **totals,
    )
    return [*named, pool]


def _tabulate_percents(heading: str, everyone: Effect, groups: list[Effect], minimum: int) -> Table:
    cuts, columns = [cut.level for cut in everyone.at_or_above], []
    for when in ("old_levels", "new_levels"):
        levels: list[dict[str, int]] = [getattr(effect, when) for effect in (everyone, *groups)]
        total, *rows = (list(counts.values()) for counts in levels)
        hidden = [hidden_in_line(total, minimum)]
        if rows:
            hidden += list(hidden_under_total(rows, total, minimum))
        columns.append(
            [
                [_format_percent(cut, counts, hides) for cut in cuts]
                for counts, hides in zip(levels, hidden, strict=True)
            ]
        )
    names = ["All examinees", *(group.name or "" for group in groups)]
    cells = [
        [name, *(f"{old} to {new}" for old, new in zip(then, now, strict=True))]
        for name, then, now in zip(names, *columns, strict=True)
    ]
    title = "Percent at or above each level, old to new, of everyone scored in that run"
    return Table(title, [heading, *cuts], cells, note=_explain_hidden(cells, minimum))


def _format_percent(cut: str, counts: dict[str, int], hidden: Hidden) -> str:
    """The percent at or above `cut`, hidden if it would show how the hidden counts divide."""
    place = list(counts).index(cut) if cut in counts else 0
    splits = hidden[:place].any() and hidden[place:].any()
    return HIDDEN if splits else number(percent_at_or_above(cut, counts), 1)


def describe_comparison(
    changes: Changes | None, minimum: int, most: int | None = ROWS_SHOWN
) -> Section:
    """The "What changed" section, which is empty if there are no `changes`.

    Counts under `minimum` are hidden, and lists stop at `most` rows.
    """
    if changes is None:
        return Section("What changed", [])
    blocks: list[Block] = [*_introduce_comparison(changes, minimum)]
    blocks += [Subheading("Cause"), *_describe_causes(changes, most)]
    if effects := changes.effects:
        blocks += [Subheading("Effect"), *_describe_effects(effects, minimum, most)]
        blocks += _describe_forms(effects)
        blocks += [Subheading("Reports to reissue"), *_describe_reissue(effects, minimum, most)]
    return Section("What changed", blocks)


def write_headline(changes: Changes, minimum: int) -> str:
    """One sentence on the comparison, with small counts hidden."""
    return f"Against run {changes.old_run}: {_word_outcome(changes, minimum)}"


def _word_outcome(changes: Changes, minimum: int) -> str:
    if changes.effects is None:
        held = "the new" if changes.old_released else "the earlier"
        return f"{held} run is held, so there are no scores to compare."
    effect = changes.effects.overall
    if not effect.changed:
        return f"none of the {whole(effect.examinees)} examinees in both runs has another result."
    count = f"fewer than {minimum}" if effect.changed < minimum else whole(effect.changed)
    if 0 < effect.examinees - effect.changed < minimum <= effect.changed:
        count = "nearly all"
    verb = "has" if count == "1" else "have"
    total = whole(effect.examinees)
    return f"{count} of the {total} examinees in both runs {verb} another result."


def _introduce_comparison(changes: Changes, minimum: int) -> Iterator[Block]:
    yield Text(f"Compared with run {changes.old_run}, {_word_outcome(changes, minimum)}")
    if not changes.same_sitting:
        what = "They are of different years, or most of their examinees or responses differ."
        yield Notice("One of these runs is not a rescore of the other", [what])
    stated = {"Reason": changes.reason, "Approved by": changes.approved_by}
    if stated := {name: text for name, text in stated.items() if text}:
        yield Terms(stated)


def _describe_causes(changes: Changes, most: int | None) -> Iterator[Block]:
    made = [edit for edit in changes.causes if edit.kind != ESTIMATED]
    estimated = [edit for edit in changes.causes if edit.kind == ESTIMATED]
    if made:
        yield _tabulate_edits("What was edited", made, most)
    if data := _word_data_changes(changes):
        yield Terms(data)
    if estimated:
        noun = "item" if changes.kind == "items" else "element"
        how_many = counted(len({edit.subject for edit in estimated}), noun)
        by_size = sorted(estimated, key=_measure_edit, reverse=True)
        title = f"Estimated again as a result: {how_many}, the largest changes first"
        yield _tabulate_edits(title, by_size, most and min(most, 10))
    if not (made or data or estimated):
        yield Text("The inputs, the settings and the software are the same.")


def _measure_edit(edit: Edit) -> float:
    are_numbers = isinstance(edit.old, float) and isinstance(edit.new, float)
    return abs(edit.new - edit.old) if are_numbers else float("inf")


def _tabulate_edits(title: str, edits: list[Edit], most: int | None) -> Table:
    rows = [
        [
            words(edit.area),
            edit.kind,
            edit.form,
            edit.subject,
            edit.field,
            *_format_old_and_new(edit),
        ]
        for edit in edits[:most]
    ]
    headings = ["In", "Change", "Form", "Of", "Field", "Old", "New"]
    used = [n for n in range(len(headings)) if any(row[n] is not None for row in rows)]
    cells = [[ABSENT if row[n] is None else row[n] for n in used] for row in rows]
    kinds = Counter(edit.kind for edit in edits[len(rows) :])
    note = _mention_rest(kinds.total(), ", ".join(f"{kind} ({n:,})" for kind, n in kinds.items()))
    return Table(
        title, [headings[n] for n in used], cells, note=note, text_columns=range(len(used))
    )


def _mention_rest(count: int, what: str = "") -> str:
    more = f"{count:,} more: {what}" if what else f"{count:,} more"
    return f"{more}. `scoreband diff --all` lists them." if count else ""


def _format_old_and_new(edit: Edit) -> list[str | None]:
    """An edit's two values as text. Numbers get as many digits as it takes to tell them apart."""

    def format_value(value: Any, digits: int) -> str | None:
        if value is None or isinstance(value, str):
            return value
        if isinstance(value, float):
            return f"{value:.{digits}g}"
        return json.dumps(value, ensure_ascii=False)

    versions = [
        [format_value(value, digits) for value in (edit.old, edit.new)] for digits in (6, 10, 17)
    ]
    return next((pair for pair in versions if pair[0] != pair[1]), versions[0])


def _word_data_changes(changes: Changes) -> dict[str, str]:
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


def _describe_forms(effects: Effects) -> Iterator[Block]:
    def name_forms(identical: bool) -> str:
        names = (form.form or ABSENT for form in effects.forms if form.identical == identical)
        return ", ".join(names) or "none"

    if any(form.form for form in effects.forms):
        yield Terms(
            {"Forms that are identical": name_forms(True), "Forms that differ": name_forms(False)}
        )
    rows = []
    for cut in effects.raw_cuts:
        form = " / ".join(filter(None, (cut.form, cut.battery))) or "All"
        rows.append([form, cut.level, whole(cut.old), whole(cut.new)])
    if rows:
        title = "Lowest raw score at a level, where it moved"
        yield Table(title, ["Form", "Level", "Old", "New"], rows, text_columns=(0, 1))


def _describe_reissue(effects: Effects, minimum: int, most: int | None) -> Iterator[Block]:
    if not effects.reissue:
        yield Text("No roster or student report needs to be reissued.")
        return
    if effects.reissue[0].group is None:
        yield Text(
            "The roster, and the student reports of the examinees who changed or were added."
        )
        return
    named = [entry for entry in effects.reissue if minimum == 1 or entry.examinees >= minimum]
    small = len(effects.reissue) - len(named)
    headings = [" / ".join(map(words, effects.group_by)), "File name", "Examinees concerned"]
    rows = [
        [entry.group or ABSENT, entry.file_stem or ABSENT, whole(entry.pages)]
        for entry in named[:most]
    ]
    width = 3 if minimum == 1 else 2
    notes = [_mention_rest(len(named) - len(rows))]
    if small:
        notes.append(f"Not named here: {counted(small, 'group')} of fewer than {minimum}.")
    title = f"Rosters and student reports of {counted(len(effects.reissue), 'group')}"
    yield Table(
        title,
        headings[:width],
        [row[:width] for row in rows],
        note=" ".join(notes).strip(),
        text_columns=(0, 1),
    )
