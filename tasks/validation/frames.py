"""Splitting a user's frame of checked responses into the chunks that the tasks work on."""

from dataclasses import replace

import polars as pl

from ...schemas.errors import listed, refusal
from ..cache.store import Frame, count_rows
from .forms import NEEDS_ITEMS, STATE_NAMES, STATES, Form, Item
from .plan import Blueprint, plan_frames
from .responses import CHUNK_ROWS, Cohort, validate_responses

SAME_ITEMS = "Give every task the same `items`, and `bank` too if the score ranges come from it."


def open_responses(
    responses: Frame,
    items: Frame | None,
    bank: Frame | None,
    *,
    model: str | None = None,
    recalibrate: tuple[str, ...] = (),
) -> tuple[Blueprint, Cohort]:
    """The blueprint and cohort of a frame of responses, which is validated if need be.

    Raises InputError if the responses do not match `items`.
    """
    frame = responses.lazy().collect()
    if not any(map(_is_checked, frame)):
        frame = validate_responses(frame, items=items, bank=bank)
    people = pl.DataFrame([column for column in frame if not _is_checked(column)])
    if "person_id" not in people or people["person_id"].is_duplicated().any() or not people.height:
        raise refusal("responses", "they need a row for each `person_id`", "Validate them again.")
    if items is None:
        if any(NEEDS_ITEMS in _list_categories(column) for column in frame):
            what = "they were checked against an items table, which says how they are scored"
            raise refusal("responses", what, SAME_ITEMS)
        items = pl.DataFrame({"item_id": [column.name for column in frame if _is_checked(column)]})
    blueprint = plan_frames(items, bank, model=model, recalibrate=recalibrate)
    forms = [
        Form(form.name, tuple(_attach_options(item, frame) for item in form.items))
        for form in blueprint.forms
    ]
    chunks = []
    for form in forms:
        on_form = frame if form.name is None else frame.filter(_require_forms(people) == form.name)
        table = pl.DataFrame([on_form["person_id"], *(on_form[item.id] for item in form.items)])
        chunks.append(tuple(part.lazy() for part in table.iter_slices(CHUNK_ROWS)))
    if sum(count_rows(chunk) for of_form in chunks for chunk in of_form) != people.height:
        raise refusal("responses", "some are on forms that the items do not have", SAME_ITEMS)
    return replace(blueprint, forms=forms), Cohort(people.lazy(), chunks, {})


def _is_checked(column: pl.Series) -> bool:
    """Whether this is an item's column as `validate_responses` returns it."""
    return _list_categories(column)[: len(STATES)] == STATE_NAMES


def _list_categories(column: pl.Series) -> list[str]:
    return column.dtype.categories.to_list() if isinstance(column.dtype, pl.Enum) else []


def _require_forms(people: pl.DataFrame) -> pl.Series:
    if "form" not in people:
        raise refusal("responses", "they were checked without forms", SAME_ITEMS)
    return people["form"]


def _attach_options(item: Item, frame: pl.DataFrame) -> Item:
    """The item with its column's options. Raises InputError if they do not suit it."""
    if item.id not in frame or not _is_checked(frame[item.id]) or frame[item.id].has_nulls():
        raise refusal("responses", f"they have no checked column for item {item.id}", SAME_ITEMS)
    categories = _list_categories(frame[item.id])[len(STATES) :]
    options = tuple(option for option in categories if option != NEEDS_ITEMS)
    is_same = set(item.key) <= set(options) if item.key else options == item.options
    if item.measures and not is_same:
        what = f"item {item.id} was checked for {listed(options, 12)}, which does not suit "
        what += f"the key {'|'.join(item.key)}" if item.key else f"scores of {listed(item.options)}"
        raise refusal("responses", what, SAME_ITEMS)
    return replace(item, options=options)
