"""The [responses] table of the study, for wide, packed and long files."""

import re
from dataclasses import replace
from itertools import groupby

import polars as pl

from ...schemas.errors import counted, listed
from ...schemas.study.source import picked
from ...tasks.files.codes import response_code
from ...tasks.files.names import folded, one_spelling, unnamed
from ...tasks.files.people import KEY_LABELS, NOT_EXAMINEES
from ...tasks.files.rows import ROW_NAMES, no_column_names
from ...tasks.files.wide import check_item_count
from . import doubts, names
from .answers import Answers, Forms
from .columns import (
    FileSample,
    LongResponses,
    Told,
    depends_on,
    find_form,
    find_items,
    holds_strings,
    write_others,
)
from .draft import Draft
from .items import KeyFile, find_beside, write_scoring


def write_row_per_examinee(draft: Draft, sample: FileSample, who: str, told: Told) -> None:
    """Add the settings of a wide or packed file to `draft`."""
    frame, (form, forms) = sample.frame, _write_form(draft, sample)
    others = [name for name in frame.columns if name not in (who, form)]
    alike, doubtful = find_items(frame, [name for name in others if name != ROW_NAMES])
    packed = [name for name in others if holds_strings(sample.written[name]) and not told.columns]
    if packed := packed if len(set(alike) - set(packed)) < 3 else []:
        items, doubtful = packed, [name for name in (*alike, *doubtful) if name not in packed]
        cells, subtests, beside = _unpacked(draft, sample, packed, forms)
    else:
        items = picked(told.columns, others) or alike
        beside = find_beside(draft, sample.file.path, items if told.columns else others)
        if told.columns:
            doubtful, alike = [], alike + doubtful
        elif beside:
            listed_items = set(beside.frame["item_id"])
            items = [name for name in others if name in listed_items]
            doubtful = [name for name in alike if name not in listed_items]
        else:
            items = doubts.one_column_each(draft, frame, items)
        _write_items(draft, sample, items, told)
        cells, subtests = pl.DataFrame([frame[name] for name in items]), {}
    rest = sorted(set(others) - {*items, *doubtful}, key=others.index)
    keep = write_others(draft, [n for n in rest if n not in alike], [n for n in rest if n in alike])
    if doubtful:
        draft.ask(
            f"Say what these columns are: {listed(doubtful, 20)}. They hold values such as items "
            "do. Add each to the items file, or to `keep` or `ignore`."
        )
    skipped, is_key = _write_skip(draft, sample, [who, *keep], items)
    doubts.ask_if_transposed(draft, frame.filter(~skipped), who, items)
    doubts.ask_if_repeated(draft, frame.filter(~skipped), who)
    keys = {forms[at]: {c.name: response_code(c[at]) for c in cells} for at in is_key.arg_true()}
    answers = Answers.of(sample, cells.filter(~skipped))
    answers = replace(answers, forms=forms.filter(~skipped), keys=keys, subtests=subtests)
    is_rated = names.find(keep, names.RATER) or names.are_two_way(items)
    is_test = told.kind or packed or (names.are_items(items) and not is_rated)
    write_scoring(draft, answers, beside, bool(is_test), needs_file=bool(doubtful or packed))


def _write_form(draft: Draft, sample: FileSample) -> tuple[str | None, Forms]:
    """Returns the column, and each row's form."""
    if not (form := find_form(sample.frame)):
        return None, pl.repeat(None, sample.frame.height, dtype=pl.String, eager=True)
    forms = one_spelling(sample.frame[form])
    found = forms.drop_nulls().unique(maintain_order=True)
    draft.guess(f"{form} names {counted(len(found), 'form')}: {listed(found)}.", form=form)
    return form, forms


def _write_items(draft: Draft, sample: FileSample, items: list[str], told: Told) -> None:
    if len(items) < 2:
        raise sample.file.refusal(
            f"these columns do not look like responses to items: {listed(sample.frame.columns)}",
            "Name a file of responses or ratings, and say more with --kind, --id or --columns.",
        )
    check_item_count(sample.file.name, len(items))
    # Each run of numbered names is shown by its ends, so that a stranger among them shows.
    runs = [list(run) for _, run in groupby(items, lambda name: names.family(name) or name)]
    span = listed((f"{r[0]} to {r[-1]}" if len(r) > 2 else ", ".join(r) for r in runs), 40)
    draft.guess(f"One row per examinee, and {counted(len(items), 'item')}: {span}.")
    if told.columns:
        draft.set("columns", told.columns)
        odd = [name for name in items if not names.family(name) and name not in told.columns]
        if 0 < len(odd) < len(items) / 2:
            draft.doubt(f"--columns also picks {listed(odd)}. Unless that is meant, narrow it.")


def _write_skip(
    draft: Draft, sample: FileSample, details: list[str], items: list[str]
) -> tuple[pl.Series, pl.Series]:
    """Returns the rows that are not examinees, and those of them that hold a key."""
    columns = [sample.ids(name) for name in details if name in sample.frame]
    labels = pl.select(pl.coalesce(columns or sample.ids(details[0]))).to_series()
    is_key = labels.str.to_lowercase().is_in(KEY_LABELS).fill_null(False)
    # Key is a surname too, so beside an id it counts only in capitals, on the first row.
    if any(cells[0] in map(str.upper, KEY_LABELS) for cells in columns):
        is_key[0] = is_key[0] or not labels[0].strip("09")
    said = is_key | labels.is_in(NOT_EXAMINEES) | labels.str.contains(names.ONLY_TOTAL)
    said, odd = said.fill_null(False), doubts.odd_rows(sample.frame, labels, items)
    if found := labels.filter(said).unique(maintain_order=True).to_list():
        copied = " The key is copied to the items file." if is_key.any() else ""
        draft.guess(f"These rows are not examinees: {listed(found)}.{copied}", skip=found)
    doubts.ask_if_totals(draft, labels.filter(~said), labels.filter(odd & ~said))
    return said | odd, is_key


def _unpacked(
    draft: Draft, sample: FileSample, packed: list[str], forms: Forms
) -> tuple[pl.DataFrame, dict[str, str], KeyFile | None]:
    """Strings as a column for each item, with each item's part and any items file."""
    if any(re.fullmatch(r"[0-9A-Ea-e*. -]{5,}", name) for name in packed):
        raise no_column_names(sample.file)
    places: dict[str | None, list[tuple[str, int]]] = {}
    for form in forms.drop_nulls().unique(maintain_order=True).to_list() or [None]:
        strings = sample.written.filter(forms.eq_missing(form))
        usual = {
            n: unnamed(strings[n]).str.len_chars().replace(0, None).quantile(0.95) for n in packed
        }
        places[form] = [(name, at) for name in packed for at in range(int(usual[name] or 0))]
    check_item_count(sample.file.name, sum(map(len, places.values())))
    lengths, several = {form: len(own) for form, own in places.items()}, len(places) > 1
    draft.guess(f"{listed(packed)} holds {listed({*lengths.values()})} responses.", packed=packed)
    ids = {f: [f"{f if several else 'item'}_{n + 1}" for n in range(lengths[f])] for f in places}
    beside = find_beside(draft, sample.file.path, [i for f in ids for i in ids[f]], lengths)
    if several and not beside:
        draft.ask("In the items file, give an item the same item_id on every form that it is on.")
    cells, parts = {}, {}
    for form, own in places.items():
        for item, (name, at) in zip(beside.on(form) if beside else ids[form], own, strict=True):
            letters = sample.written[name].alias(item).str.slice(at, 1)
            letters = letters.set(forms.ne_missing(form) & several, None)
            cells[item], parts[item] = cells.get(item, letters).fill_null(letters), name
    return pl.DataFrame(cells), parts if len(packed) > 1 else {}, beside


def write_long(
    draft: Draft, sample: FileSample, who: str, shape: LongResponses, told: Told
) -> None:
    """Add the settings of a file with a row for each response to `draft`."""
    item, response = shape
    sample = sample.where(sample.ids(who).is_not_null() & sample.ids(item).is_not_null())
    if (frame := sample.frame).is_empty():
        raise sample.file.refusal(f"no row has both {who} and {item}", "Check the file.")
    ids, items = sample.ids(who), one_spelling(sample.ids(item)).alias("item")
    check_item_count(sample.file.name, items.n_unique())
    text = f"A row for each response, to {counted(items.n_unique(), 'item')}."
    draft.guess(f"{text} An absent row counts as a blank.", item=item, response=response)
    form, forms = _write_form(draft, sample)
    others = [name for name in frame.columns if name not in (who, item, response, form)]
    varying = [name for name in others if not depends_on(frame[name], ids)]
    write_others(draft, [name for name in others if name not in varying], varying)
    if pl.DataFrame([ids, items]).is_duplicated().any():
        draft.ask(f"Some examinees have several rows for one {item}. Keep one attempt of each.")
    doubts.ask_if_totals(draft, pl.concat([ids, items]))
    answers = Answers.of_long(sample, ids, items, sample.ids(response), forms)
    for name in (name for name in varying if depends_on(frame[name], items)):
        own = dict(pl.DataFrame([items, sample.ids(name)]).drop_nulls().iter_rows())
        is_key = "key" in names.words(name) or folded(name).startswith("correct_")
        if is_key and not names.says(response, names.SCORE):
            draft.guess(f"Each item's key is copied to the items file from {name}.")
            answers = replace(answers, keys={None: own})
        elif names.names_only(name, names.SUBTEST):
            answers = replace(answers, subtests=own)
    is_named = names.says(item, names.ITEM) or names.are_items(answers.items)
    is_test = bool(told.kind or (is_named and not names.find(others, names.FACET | names.RATER)))
    write_scoring(draft, answers, find_beside(draft, sample.file.path, answers.items), is_test)
