"""Reading responses of any shape, a batch of examinees at a time."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...schemas.errors import listed, raise_if_any, refusal
from ...schemas.study.items import ResponseSettings
from ...schemas.study.source import ResponseSource
from .codes import DECLARED_PATTERN, ResponseBatch, blank_declared_codes, response_code
from .formats import InputFiles, OpenFile
from .long import LongReader
from .names import Faults
from .people import Forms, PersonColumns, report_repeated_ids
from .rows import Rows, limit_memory
from .table import input_files
from .wide import PackedReader, WideReader, check_item_count


def read_responses(source: ResponseSource, forms: Forms | None) -> Iterator[ResponseBatch]:
    """Yield the responses in batches of examinees, in input order.

    With `forms=None`, the file itself says what the items are. Every structural problem is raised
    in one InputError when iteration ends, so nothing may be concluded from the batches before then.
    Rows with no id or no known form are not in them.
    """
    people = PersonColumns(source, forms)
    files = input_files(source, people.headings)
    check_item_count(files.faults.name, len(people.items))
    if source.item is not None and source.response is not None:
        long = LongReader(people, source.item, source.response)
        for file in files.files:
            with files.collecting_errors(), files.open(long.prepare(file)) as opened:
                long.add(_screen_rows(opened, people))
        batches = long.batches(files)
    else:
        reader = PackedReader(people) if source.packed else WideReader(people)
        batches = _read_row_per_examinee(files, people, reader)
    for batch in batches:
        yield _resolve_declared_codes(batch, source, files.faults)
    raise_if_any(files.faults.problems())
    if people.unmatched_skips:
        what = f"`skip` matches no row with {listed(map(repr, people.unmatched_skips))}"
        remedy = (
            "Spell it as the id column does, or take it out. "
            "A row with no id goes by its first filled `keep` column."
        )
        raise refusal(files.faults.name, what, remedy)
    if not people.any_read:
        raise refusal(files.faults.name, "every row is listed under `skip`", "Check the file.")


def _read_row_per_examinee(
    files: InputFiles, people: PersonColumns, reader: WideReader | PackedReader
) -> Iterator[ResponseBatch]:
    """Yield the batches of files that have one row for each examinee."""
    ids: list[Rows] = []
    for file in files.files:
        with files.collecting_errors(), files.open(reader.prepare(file)) as opened:
            reader.start(opened)
            for rows in people.blocks(_screen_rows(opened, people)):
                examinees = Rows(people.select(opened, rows), rows.origins)
                if (usable := people.usable_rows(examinees, files.faults)) is not None:
                    rows, examinees = rows[usable], examinees[usable]
                if examinees.frame.height:
                    ids.append(Rows(examinees.frame.select("person_id"), examinees.origins))
                    yield from reader.batches(opened, rows, examinees.frame)
    if ids:
        report_repeated_ids(Rows.joined(ids), people.source.id, files.faults)


def _screen_rows(opened: OpenFile, people: PersonColumns) -> OpenFile:
    """Apply the memory limits, and blank the declared missing codes outside the responses."""
    blocks = limit_memory(opened.file, opened.blocks, {*people.columns.values()})
    if opened.grid.declares_missing:
        labels = {*people.columns.values(), people.source.item or ""}
        blocks = (replace(rows, frame=blank_declared_codes(rows.frame, labels)) for rows in blocks)
    return replace(opened, blocks=blocks)


def _resolve_declared_codes(
    batch: ResponseBatch, source: ResponseSource, faults: Faults
) -> ResponseBatch:
    """Unwrap the codes that the file declares missing, and record those the study does not list.

    Only the study can say whether a missing response counts as wrong.
    """
    explained = set()
    if isinstance(source, ResponseSettings):
        lists = (source.omitted, source.not_reached, source.not_administered, source.multiple)
        explained = {response_code(code) for codes in lists for code in codes}
    values = list(batch.values)
    for index, value in enumerate(batch.values):
        if value in explained or not (declared := re.match(DECLARED_PATTERN, value or "")):
            continue
        values[index] = code = response_code(declared[1])
        if code not in explained:
            items, rows = np.nonzero(batch.cells == index)
            faults.count(
                len(rows),
                "response",
                f"with the code {declared[1]}, which the file declares missing",
                "Say what it means: list it under `omitted`, `not_reached`, `not_administered` or "
                f'`multiple` in [responses]. Write "{value}" there if it is also a score.',
                (
                    batch.locate(int(row), batch.items[i], code)
                    for i, row in zip(items, rows, strict=True)
                ),
            )
    return replace(batch, values=values)
