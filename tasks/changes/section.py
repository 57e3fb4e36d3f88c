"""A comparison as a report's section. With a `minimum` of 1 nothing is hidden."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ...schemas.errors import counted, listed
from ..documents.document import Block, Notice, Section, Subheading, Table, Terms, Text
from ..documents.formats import ABSENT, whole, words
from . import effect_tables
from .findings import ESTIMATED, Changes, Edit, Effects

ROWS_SHOWN = 300


def section(changes: Changes | None, minimum: int, most: int | None = ROWS_SHOWN) -> Section:
    """Lists stop at `most` rows. It has no blocks for a run that is compared with none."""
    if changes is None:
        return Section("What changed", [])
    blocks: list[Block] = [*_opening(changes, minimum)]
    blocks += [Subheading("Cause"), *_causes(changes, most)]
    if effects := changes.effects:
        blocks += [Subheading("Effect"), *effect_tables.blocks(effects, minimum, most)]
        blocks += _forms(effects)
        blocks += [Subheading("Reports to reissue"), *_reissue(effects, minimum, most)]
    return Section("What changed", blocks)


def headline(changes: Changes, minimum: int) -> str:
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
