"""Reading responses of any shape, a batch of examinees at a time."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...schemas.errors import listed, raise_if_any, refusal
from ...schemas.study.items import ResponseSettings
from ...schemas.study.source import ResponseSource
from .codes import DECLARED_PATTERN, ResponseBatch, response_code, without_declared
from .formats import Input, OpenFile
from .long import LongReader
from .names import Faults
from .people import Forms, People, report_repeated_ids
from .rows import Rows, within_memory
from .wide import Packed, Wide, check_item_count


def read_responses(source: ResponseSource, forms: Forms | None) -> Iterator[ResponseBatch]:
    """Batches in input order. With `forms=None`, the file itself says what the items are.

    Every structural problem is raised in one InputError when iteration ends, so nothing may be
    concluded from the batches before then. Rows with no id or no known form are not in them.
    """
    people = People(source, forms)
    files = Input(source, people.headings)
    check_item_count(files.faults.name, len(people.items))
    if source.item is not None and source.response is not None:
        long = LongReader(people, source.item, source.response)
        for file in files.files:
            with files.noting_refusals(), files.open(long.prepare(file)) as opened:
                long.add(_screened(opened, people))
        batches = long.batches(files)
    else:
        batches = _row_by_row(files, people, Packed(people) if source.packed else Wide(people))
    for batch in batches:
        yield _with_declared_codes(batch, source, files.faults)
    raise_if_any(files.faults.problems())
    if people.unmatched:
        what = f"`skip` matches no row with {listed(map(repr, people.unmatched))}"
        remedy = (
            "Spell it as the id column does, or take it out. "
            "A row with no id goes by its first filled `keep` column."
        )
        raise refusal(files.faults.name, what, remedy)
    if not people.any_read:
        raise refusal(files.faults.name, "every row is listed under `skip`", "Check the file.")


def _row_by_row(files: Input, people: People, shape: Wide | Packed) -> Iterator[ResponseBatch]:
    ids: list[Rows] = []
    for file in files.files:
        with files.noting_refusals(), files.open(shape.prepare(file)) as opened:
            shape.start(opened)
            for rows in people.blocks(_screened(opened, people)):
                who = Rows(people.select(opened, rows), rows.origins)
                if (usable := people.usable(who, files.faults)) is not None:
                    rows, who = rows[usable], who[usable]
                if who.frame.height:
                    ids.append(Rows(who.frame.select("person_id"), who.origins))
                    yield from shape.batches(opened, rows, who.frame)
    if ids:
        report_repeated_ids(Rows.joined(ids), people.source.id, files.faults)


def _screened(opened: OpenFile, people: People) -> OpenFile:
    """Outside the responses, a code that the file declares missing is just a blank."""
    blocks = within_memory(opened.file, opened.blocks, {*people.columns.values()})
    if opened.grid.declares_missing:
        labels = {*people.columns.values(), people.source.item or ""}
        blocks = (replace(rows, frame=without_declared(rows.frame, labels)) for rows in blocks)
    return replace(opened, blocks=blocks)


def _with_declared_codes(
    batch: ResponseBatch, source: ResponseSource, faults: Faults
) -> ResponseBatch:
    """The file says that a code is missing. Only the study can say whether it counts as wrong."""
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
                    batch.locate(int(r), batch.items[i], code)
                    for i, r in zip(items, rows, strict=True)
                ),
            )
    return replace(batch, values=values)
