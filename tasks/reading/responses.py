"""Reading responses of any shape, a batch of examinees at a time."""

from collections.abc import Iterator

from ...schemas.errors import raise_if_any, refusal
from ...schemas.study.source import ResponseSource
from .batch import ResponseBatch
from .files import Input
from .long import Long
from .packed import Packed
from .people import Forms, People, report_repeated_ids
from .rows import Rows
from .wide import Wide, check_item_count


def read_responses(source: ResponseSource, forms: Forms | None) -> Iterator[ResponseBatch]:
    """Batches in input order. With `forms=None`, the file itself says what the items are.

    Every structural problem is raised in one InputError when iteration ends, so nothing may be
    concluded from the batches before then. Rows with no id or no known form are not in them.
    """
    people = People(source, forms)
    files = Input(source, people.headings)
    check_item_count(files.faults.name, len(people.items))
    if source.item is not None and source.response is not None:
        long = Long(people, source.item, source.response)
        for file in files.files:
            with files.noting_refusals(), files.open(long.prepare(file)) as opened:
                long.add(opened)
        yield from long.batches(files)
    else:
        yield from _row_by_row(files, people, Packed(people) if source.packed else Wide(people))
    raise_if_any(files.faults.problems())
    if not people.any_read:
        raise refusal(files.faults.name, "every row is listed under `skip`", "Check the file.")


def _row_by_row(files: Input, people: People, shape: Wide | Packed) -> Iterator[ResponseBatch]:
    ids: list[Rows] = []
    for file in files.files:
        with files.noting_refusals(), files.open(shape.prepare(file)) as opened:
            shape.start(opened)
            for rows in people.blocks(opened):
                who = Rows(people.select(opened, rows), rows.origins)
                if (usable := people.usable(who, files.faults)) is not None:
                    rows, who = rows[usable], who[usable]
                if who.frame.height:
                    ids.append(Rows(who.frame.select("person_id"), who.origins))
                    yield from shape.batches(opened, rows, who.frame)
    if ids:
        report_repeated_ids(Rows.joined(ids), people.source.id, files.faults)
