"""The [responses] table of the study, for wide, packed and long files."""

import re
from dataclasses import replace
from itertools import groupby

import polars as pl

from ...schemas.errors import counted, listed
from ...schemas.study.source import match_headings
from ...tasks.files.codes import response_code
from ...tasks.files.names import drop_name, fold_name, unify_spellings
from ...tasks.files.people import KEY_LABELS, NOT_EXAMINEES
from ...tasks.files.rows import ROW_NAMES, no_column_names
from ...tasks.files.wide import check_item_count
from . import doubts, names
from .answers import Forms, SampledResponses
from .columns import (
    FileSample,
    InitOptions,
    LongResponses,
    depends_on,
    find_form,
    find_items,
    holds_packed_responses,
    write_keep_and_ignore,
    write_long_keep_and_ignore,
)
from .draft import Draft
from .items import KeyFile, find_key_file, write_scoring


def write_row_per_examinee(
    draft: Draft, sample: FileSample, id_column: str, told: InitOptions
) -> None:
    """Write the settings of a wide or packed file, and then [items] and [model]."""
    frame, (form, forms) = sample.frame, _write_form(draft, sample)
    others = [name for name in frame.columns if name not in (id_column, form)]
    item_like, doubtful = find_items(frame, [name for name in others if name != ROW_NAMES])
    packed = [
        name for name in others if holds_packed_responses(sample.written[name]) and not told.columns
    ]
    # Where there are item columns as well, long strings are not the responses.
    if len(set(item_like) - set(packed)) >= 3:
        packed = []
    if packed:
        items, doubtful = packed, [name for name in (*item_like, *doubtful) if name not in packed]
        cells, subtests, key_file = _unpack_strings(draft, sample, packed, forms)
    else:
        items = match_headings(told.columns, others) or item_like
        key_file = find_key_file(draft, sample.file.path, items if told.columns else others)
        if told.columns:
            doubtful, item_like = [], item_like + doubtful
        elif key_file:
            listed_items = set(key_file.frame["item_id"])
            items = [name for name in others if name in listed_items]
            doubtful = [name for name in item_like if name not in listed_items]
        else:
            items = doubts.drop_answer_columns(draft, frame, items)
        _write_items(draft, sample, items, told)
        cells, subtests = pl.DataFrame([frame[name] for name in items]), {}
    rest = sorted(set(others) - {*items, *doubtful}, key=others.index)
    details = [name for name in rest if name not in item_like]
    keep = write_keep_and_ignore(draft, details, [name for name in rest if name in item_like])
    if doubtful:
        draft.ask(
            f"Say what these columns are: {listed(doubtful, 20)}. They hold values such as items "
            "do. Add each to the items file, or to `keep` or `ignore`."
        )
    skipped, is_key = _write_skip(draft, sample, [id_column, *keep], items)
    doubts.ask_if_transposed(draft, frame.filter(~skipped), id_column, items)
    doubts.ask_if_repeated(draft, frame.filter(~skipped), id_column)
    keys = {forms[row]: {c.name: response_code(c[row]) for c in cells} for row in is_key.arg_true()}
    answers = SampledResponses.from_wide(sample, cells.filter(~skipped))
    answers = replace(answers, forms=forms.filter(~skipped), keys=keys, subtests=subtests)
    is_rated = names.find_column(keep, names.RATER) or names.are_two_way(items)
    is_test = told.kind or packed or (names.are_items(items) and not is_rated)
    write_scoring(draft, answers, key_file, bool(is_test), needs_file=bool(doubtful or packed))


def _write_form(draft: Draft, sample: FileSample) -> tuple[str | None, Forms]:
    """Write `form` if a column names it. Return that column, and each row's form."""
    if not (form := find_form(sample.frame)):
        return None, pl.repeat(None, sample.frame.height, dtype=pl.String, eager=True)
    forms = unify_spellings(sample.frame[form])
    form_names = forms.drop_nulls().unique(maintain_order=True)
    draft.guess(
        f"{form} names {counted(len(form_names), 'form')}: {listed(form_names)}.", form=form
    )
    return form, forms


def _write_items(draft: Draft, sample: FileSample, items: list[str], told: InitOptions) -> None:
    """Report which columns are the items. Raises InputError if there are fewer than two."""
    if len(items) < 2:
        raise sample.file.refusal(
            f"these columns do not look like responses to items: {listed(sample.frame.columns)}",
            "Name a file of responses or ratings, and say more with --kind, --id or --columns.",
        )
    check_item_count(sample.file.name, len(items))
    # Each run of numbered names is shown by its ends, so that a stray column stands out.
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
    """Write `skip` for totals and keys. Return a mask of non-examinee rows, and one of key rows."""
    columns = [sample.ids(name) for name in details if name in sample.frame]
    labels = pl.select(pl.coalesce(columns or sample.ids(details[0]))).to_series()
    is_key = labels.str.to_lowercase().is_in(KEY_LABELS).fill_null(False)
    # Key is also a surname, so as a name it counts only in capitals, on the first row, and
    # with an id that is all 0s or 9s.
    if any(cells[0] in map(str.upper, KEY_LABELS) for cells in columns):
        is_key[0] = is_key[0] or not labels[0].strip("09")
    is_labelled = is_key | labels.is_in(NOT_EXAMINEES) | labels.str.contains(names.ONLY_TOTAL)
    is_labelled = is_labelled.fill_null(False)
    odd = doubts.find_odd_rows(sample.frame, labels, items)
    if skip := labels.filter(is_labelled).unique(maintain_order=True).to_list():
        copied = " The key is copied to the items file." if is_key.any() else ""
        draft.guess(f"These rows are not examinees: {listed(skip)}.{copied}", skip=skip)
    doubts.ask_if_totals(draft, labels.filter(~is_labelled), labels.filter(odd & ~is_labelled))
    return is_labelled | odd, is_key


def _unpack_strings(
    draft: Draft, sample: FileSample, packed: list[str], forms: Forms
) -> tuple[pl.DataFrame, dict[str, str], KeyFile | None]:
    """Split packed strings into items. Return their cells, their subtests and any key file.

    Where there are several strings, each is a subtest.
    """
    if any(re.fullmatch(r"[0-9A-Ea-e*. -]{5,}", name) for name in packed):
        raise no_column_names(sample.file)
    places: dict[str | None, list[tuple[str, int]]] = {}
    for form in forms.drop_nulls().unique(maintain_order=True).to_list() or [None]:
        strings = sample.written.filter(forms.eq_missing(form))
        usual = {
            n: drop_name(strings[n]).str.len_chars().replace(0, None).quantile(0.95) for n in packed
        }
        places[form] = [
            (name, offset) for name in packed for offset in range(int(usual[name] or 0))
        ]
    check_item_count(sample.file.name, sum(map(len, places.values())))
    lengths = {form: len(form_places) for form, form_places in places.items()}
    several = len(places) > 1
    draft.guess(f"{listed(packed)} holds {listed({*lengths.values()})} responses.", packed=packed)
    ids = {f: [f"{f if several else 'item'}_{n + 1}" for n in range(lengths[f])] for f in places}
    key_file = find_key_file(draft, sample.file.path, [i for f in ids for i in ids[f]], lengths)
    if several and not key_file:
        draft.ask("In the items file, give an item the same item_id on every form that it is on.")
    cells, subtests = {}, {}
    for form, form_places in places.items():
        items = key_file.items_on(form) if key_file else ids[form]
        for item, (name, offset) in zip(items, form_places, strict=True):
            letters = sample.written[name].alias(item).str.slice(offset, 1)
            letters = letters.set(forms.ne_missing(form) & several, None)
            cells[item], subtests[item] = cells.get(item, letters).fill_null(letters), name
    return pl.DataFrame(cells), subtests if len(packed) > 1 else {}, key_file


def write_long(
    draft: Draft, sample: FileSample, id_column: str, shape: LongResponses, told: InitOptions
) -> None:
    """Write the settings of a file with a row for each response, and then [items] and [model]."""
    item, response = shape
    sample = sample.filter(sample.ids(id_column).is_not_null() & sample.ids(item).is_not_null())
    if (frame := sample.frame).is_empty():
        raise sample.file.refusal(f"no row has both {id_column} and {item}", "Check the file.")
    ids, items = sample.ids(id_column), unify_spellings(sample.ids(item)).alias("item")
    check_item_count(sample.file.name, items.n_unique())
    text = f"A row for each response, to {counted(items.n_unique(), 'item')}."
    draft.guess(f"{text} An absent row counts as a blank.", item=item, response=response)
    form, forms = _write_form(draft, sample)
    others = [name for name in frame.columns if name not in (id_column, item, response, form)]
    varying = write_long_keep_and_ignore(draft, frame, ids, others)
    if pl.DataFrame([ids, items]).is_duplicated().any():
        draft.ask(f"Some examinees have several rows for one {item}. Keep one attempt of each.")
    doubts.ask_if_totals(draft, pl.concat([ids, items]))
    answers = SampledResponses.from_long(sample, ids, items, sample.ids(response), forms)
    for name in (name for name in varying if depends_on(frame[name], items)):
        by_item = dict(pl.DataFrame([items, sample.ids(name)]).drop_nulls().iter_rows())
        is_key = "key" in names.words_in(name) or fold_name(name).startswith("correct_")
        if is_key and not names.mentions(response, names.SCORE):
            draft.guess(f"Each item's key is copied to the items file from {name}.")
            answers = replace(answers, keys={None: by_item})
        elif names.means_only(name, names.SUBTEST):
            answers = replace(answers, subtests=by_item)
    is_named = names.mentions(item, names.ITEM) or names.are_items(answers.items)
    has_facet = names.find_column(others, names.FACET | names.RATER)
    is_test = bool(told.kind or (is_named and not has_facet))
    write_scoring(draft, answers, find_key_file(draft, sample.file.path, answers.items), is_test)
