"""The [responses] table of the study, for wide, packed and long files."""

import re
from dataclasses import replace
from itertools import groupby

import polars as pl

from ...schemas.errors import counted, listed
from ..reading import ROW_NAMES, response_code
from ..reading.header import no_column_names
from ..reading.names import Spellings, folded, one_spelling, unnamed
from ..reading.people import KEY_LABELS, NOT_EXAMINEES
from ..reading.wide import check_item_count
from . import names
from .answers import Answers
from .beside import Beside, find_beside
from .columns import (
    Identity,
    depends_on,
    find_form,
    find_items,
    holds_strings,
    scored_copies,
    write_others,
)
from .draft import Draft
from .items import KeyRows, write_scoring
from .sample import Sample


def write_row_per_examinee(draft: Draft, sample: Sample, who: Identity) -> list[str]:
    """Wide or packed. Returns the kept columns, as `write_long` does."""
    form = find_form(sample.frame)
    others = [name for name in sample.columns if name not in (who.column, form)]
    items, doubtful = find_items(sample.frame, [name for name in others if name != ROW_NAMES])
    packed = [name for name in others if holds_strings(sample.written[name])]
    if packed and len(set(items) - set(packed)) < 3:
        items, doubtful = [], [name for name in (*items, *doubtful) if name not in packed]
    else:
        packed = []
    sample, keys = _without_key_rows(draft, sample, who, [n for n in others if n not in items])
    forms = _write_form(draft, sample.frame, form)
    copies: dict[str, str] = {}
    if packed:
        answers, keys, besides = _unpacked(draft, sample, keys, packed, form)
        others = [name for name in others if name not in packed]
    else:
        besides = find_beside(sample.file.path, others, by_position=False)
        if len(besides) == 1:
            named = set(besides[0].frame["item_id"])
            doubtful = [name for name in items if name not in named]
            items = [name for name in others if name in named]
        else:
            copies = scored_copies(sample.frame, items)
            items = [name for name in items if name not in copies]
        if len(items) < 2:
            raise sample.file.refusal(
                f"these columns do not look like responses to items: {listed(sample.columns)}",
                "Name a file of responses or ratings. Each item needs a column of scores or "
                "options, unless they are in one string, or on a row each.",
            )
        check_item_count(sample.file.name, len(items))
        draft.guess(f"One row per examinee, and {counted(len(items), 'item')}: {_span(items)}.")
        answers = Answers.of(sample, pl.DataFrame([sample.frame[name] for name in items]), forms)
    placed = {*items, *doubtful, *copies}
    keep = write_others(draft, [name for name in others if name not in placed], list(copies))
    if doubtful:
        draft.ask(
            f"Say what these columns are: {listed(doubtful, 20)}. They hold values such as items "
            "do, but are not named or listed with the items. Add each to the items file, or to "
            "`keep` or `ignore`."
        )
    key_rows: KeyRows = {
        (row.get(form) if form else None): {i: response_code(row.get(i)) for i in answers.items}
        for row in keys.frame.iter_rows(named=True)
    }
    write_scoring(draft, answers, besides, key_rows, needs_file=bool(doubtful or packed))
    return keep


def _span(items: list[str]) -> str:
    """Each run of numbered names by its ends, so that a stranger among them shows."""
    runs = [list(run) for _, run in groupby(items, lambda name: names.family(name) or name)]
    return listed((f"{r[0]} to {r[-1]}" if len(r) > 2 else ", ".join(r) for r in runs), 40)


def _write_form(draft: Draft, frame: pl.DataFrame, form: str | None) -> pl.Series | None:
    if form is None:
        return None
    forms = one_spelling(frame[form])
    found = forms.drop_nulls().unique(maintain_order=True)
    draft.guess(f"The column {form} names {counted(len(found), 'form')}: {listed(found)}.")
    draft.set("form", form)
    return forms


def _without_key_rows(
    draft: Draft, sample: Sample, who: Identity, details: list[str]
) -> tuple[Sample, Sample]:
    """The examinees' rows, and the rows that hold a key."""
    frame = sample.frame
    is_key = pl.repeat(False, frame.height, eager=True)
    if who.column not in frame:
        return sample, sample.where(is_key)
    ids = unnamed(frame[who.column])
    is_key = ids.str.to_lowercase().is_in(KEY_LABELS).fill_null(False)
    # Key is a surname too, so beside an id it counts only in capitals, on the first row.
    labels = [frame[name][0] for name in details if frame[name][0] in map(str.upper, KEY_LABELS)]
    if labels and not (ids[0] or "").strip("09"):
        is_key[0] = True
        ids = ids.scatter(0, ids[0] or labels[0])
    skipped = is_key | ids.is_in(NOT_EXAMINEES).fill_null(False)
    if found := ids.filter(skipped).drop_nulls().unique(maintain_order=True).to_list():
        copied = " The key is copied to the items file." if is_key.any() else ""
        draft.guess(f"These rows are not examinees: {listed(found)}.{copied}")
        draft.set("skip", found)
    if who.repeats:
        draft.ask(
            f"Each {who.column} is on several rows. Set `id` to a column that has no repeats."
        )
    return sample.where(~skipped), sample.where(is_key)


def _unpacked(
    draft: Draft, sample: Sample, keys: Sample, packed: list[str], form: str | None
) -> tuple[Answers, Sample, list[Beside]]:
    """Strings as a column for each item. Forms share no item unless an items file says so."""
    if any(re.fullmatch(r"[0-9A-Ea-e*. -]{5,}", name) for name in packed):
        raise no_column_names(sample.file)
    forms = one_spelling(sample.frame[form]) if form else None
    own_forms = [None] if forms is None else forms.drop_nulls().unique(maintain_order=True)
    places: dict[str | None, list[tuple[str, int]]] = {}
    uneven = False
    for own in own_forms:
        strings = sample.written if forms is None else sample.written.filter(forms == own)
        lengths = [strings[name].str.len_chars().replace(0, None) for name in packed]
        usual = [int(each.quantile(0.95, "lower") or 0) for each in lengths]
        uneven |= any((each < most).any() for each, most in zip(lengths, usual, strict=True))
        places[own] = [(n, at) for n, most in zip(packed, usual, strict=True) for at in range(most)]
    check_item_count(sample.file.name, sum(map(len, places.values())))
    ids = {
        own: [f"{own if len(places) > 1 else 'item'}_{n + 1}" for n in range(len(cells))]
        for own, cells in places.items()
    }
    besides = find_beside(sample.file.path, [i for o in ids.values() for i in o], by_position=True)
    listed_ids = {own: _ids_on_form(besides[0], own) for own in ids} if len(besides) == 1 else {}
    if listed_ids and all(len(listed_ids[own]) == len(ids[own]) for own in ids):
        ids = listed_ids
    elif listed_ids:
        besides = []
    lengths = listed(dict.fromkeys(map(len, places.values())))
    draft.guess(f"One row per examinee, with strings of {lengths} responses in {listed(packed)}.")
    draft.set("packed", packed)
    if uneven:
        draft.ask(
            "Some response strings are short. If they have only lost blanks from their ends, turn "
            "on `pad_packed`. If they have lost leading zeros or blanks, export them again as text."
        )
        draft.offer("pad_packed", True)
    if len(places) > 1 and not besides:
        draft.ask("In the items file, give an item the same item_id on every form that it is on.")

    def columns(part: Sample) -> pl.DataFrame:
        cells: dict[str, pl.Series] = {}
        for own, positions in places.items():
            strings = {name: part.written[name] for name in packed}
            if form and len(places) > 1:
                elsewhere = Spellings([own or ""]).respell(part.frame[form]).ne_missing(own)
                strings = {name: texts.set(elsewhere, None) for name, texts in strings.items()}
            for item, (name, at) in zip(ids[own], positions, strict=True):
                letters = strings[name].str.slice(at, 1).alias(item)
                cells[item] = cells[item].fill_null(letters) if item in cells else letters
        return pl.DataFrame(cells)

    answers = Answers.of(sample, columns(sample), forms)
    if len(packed) > 1:
        parts = {i: n for o in ids for i, (n, _) in zip(ids[o], places[o], strict=True)}
        answers = replace(answers, stated={"subtest": parts})
    key_cells = columns(keys).hstack([keys.frame[form]] if form else [])
    return answers, replace(keys, frame=key_cells), besides


def _ids_on_form(beside: Beside, form: str | None) -> list[str]:
    rows = beside.frame
    if form is not None and "form" in rows:
        rows = rows.filter(Spellings([form]).respell(rows["form"]) == form)
    if "position" in rows:
        rows = rows.sort(pl.col("position").cast(pl.Float64, strict=False), maintain_order=True)
    return rows["item_id"].drop_nulls().unique(maintain_order=True).to_list()


def write_long(draft: Draft, sample: Sample, who: Identity, item: str, response: str) -> list[str]:
    frame = sample.frame.filter(sample.frame[who.column].is_not_null())
    frame = frame.filter(frame[item].is_not_null())
    if frame.is_empty():
        what = f"no row has both {who.column} and {item}"
        raise sample.file.refusal(what, "Check that this is the right file.")
    ids, items = frame[who.column], one_spelling(frame[item])
    check_item_count(sample.file.name, items.n_unique())
    draft.guess(
        f"One row per examinee and item: {item} names {counted(items.n_unique(), 'item')}, and "
        f"{response} holds the responses. An absent row counts as a blank."
    )
    draft.set("item", item)
    draft.set("response", response)
    form = find_form(frame)
    forms = _write_form(draft, frame, form)
    others = [name for name in frame.columns if name not in (who.column, item, response, form)]
    details = [name for name in others if depends_on(frame[name], ids)]
    keep = write_others(draft, details, [name for name in others if name not in details])

    stated = {}
    for name in others:
        is_key = "key" in names.words(name) or folded(name).startswith("correct_")
        is_key &= not names.says(response, names.SCORE)
        kind = "key" if is_key else "subtest" if names.names_only(name, names.SUBTEST) else None
        if kind and name not in details and depends_on(frame[name], items):
            draft.guess(f"Each item's {kind} is copied to the items file from {name}.")
            stated[kind] = dict(pl.DataFrame([items, frame[name]]).drop_nulls().iter_rows())
    answers = Answers.of_long(sample, ids, items, frame[response], forms)
    besides = find_beside(sample.file.path, answers.items, by_position=False)
    write_scoring(draft, replace(answers, stated=stated), besides, {}, needs_file=False)
    return keep
