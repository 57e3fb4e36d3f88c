"""The usual mistakes in keys, columns and banks, each as the repair that would undo it.

To add a mistake, yield its repair from `propose_repairs`.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from ....psychometrics import Population
from ....psychometrics.arrays import Floats, Ints
from ....psychometrics.classical import item_statistics, item_sums
from ....psychometrics.irt.responses import Responses
from ....psychometrics.screening.runs import find_best_stretch
from ...validation.bank import ItemParameters
from ...validation.forms import OMITTED, OTHER, Booklet, Item, Marks
from .readings import Reading, chance_of_each_score

SHIFTS = (1, -1, 2, -2)
SHORTEST_SHIFT = 4  # items
FORMS_TRIED = 12
USUAL_SHARE = 0.6  # of right answers, for an item with no known parameters
USUAL_GUESSING, NEAR_CHANCE = 0.2, 0.5  # shares of right answers
NOISE = 0.2  # alpha
NO_SUCH_OPTION = -5.0  # the log-likelihood of a mark that the item does not have
SCAN_AGAIN = "Export or scan these responses again."
CORRECT_THE_KEY = "Correct the key in the items file."
CORRECT_THE_BANK = "Correct the bank."


@dataclass(frozen=True)
class Repair:
    """A possible mistake, and the `reading` of the sheets once it is undone."""

    reading: Reading
    cause: str  # completes "They ...", of the answer sheets
    remedy: str
    choices: float = 1  # repairs like it that were searched, which weakens the evidence
    # The log-likelihood gain for each sheet that is enough by itself. A smaller gain counts only
    # if the repair also takes away a clear misfit.
    plain_gain: float = 2.0
    is_read_off: bool = False  # derived from the sheets, so that a better fit proves nothing


def propose_repairs(
    reading: Reading, others: Sequence[Booklet], banked: Collection[str]
) -> Iterator[Repair]:
    """Every repair worth trying, the commoner first, since some mistakes leave the same traces.

    `others` are the test's forms, and `banked` the bank's items that may be at fault, in order.
    """
    yield from propose_sheet_repairs(reading, others)
    fits = _ColumnFits(reading)
    yield from _propose_shifted_stretches(reading, fits)
    yield from _propose_swapped_pairs(reading, fits)
    yield from _propose_column_orders(reading)
    yield from _propose_bank_repairs(reading, banked)
    yield from _propose_recodings(reading)


def propose_sheet_repairs(reading: Reading, others: Sequence[Booklet]) -> Iterator[Repair]:
    """The repairs that one sheet can show: another form, or everything shifted by one place."""
    yield from _propose_other_forms(reading, others)
    places = len(reading.booklet.items)
    for shift in SHIFTS[:2]:
        if len(_list_keyed_items(reading.booklet)) >= SHORTEST_SHIFT:
            yield _shift_key(reading, 0, len(_list_keyed_items(reading.booklet)), shift)
        yield _shift_columns(reading, 0, places, shift)


def _list_keyed_items(booklet: Booklet) -> list[Item]:
    return [item for item in booklet.items if item.key and item.measures]


def _find_commonest_option(reading: Reading, item: Item) -> str:
    marks = reading.marks[item.column]
    return item.options[np.bincount(marks[marks >= 0], minlength=1).argmax()]


def _replace_keys(reading: Reading, keys: dict[str, tuple[str, ...]]) -> Reading:
    items = tuple(replace(item, key=keys.get(item.id, item.key)) for item in reading.booklet.items)
    return replace(reading, booklet=replace(reading.booklet, items=items))


def _list_options(item: Item) -> tuple[str, ...]:
    return tuple(option for option in item.options if option != OTHER)


def _move_marks(marks: Marks, sources: Sequence[Item], targets: Sequence[Item]) -> Marks:
    """Marks in which each target item has what was marked in its source's column."""
    moved = np.zeros((max(item.column for item in targets) + 1, marks.shape[1]), dtype=np.int8)
    for source, target in zip(sources, targets, strict=True):
        row = marks[source.column]
        moved[target.column] = np.where(row < len(target.options), row, OMITTED)
    return moved


def _reorder_columns(reading: Reading, order: Sequence[int] | Ints) -> Reading:
    """Columns move only among items with the same options: any other move fails validation."""
    items, waiting = reading.booklet.items, defaultdict[tuple[str, ...], deque[Item]](deque)
    for place in order:
        waiting[_list_options(items[place])].append(items[place])
    sources = [waiting[_list_options(item)].popleft() for item in items]
    return replace(reading, marks=_move_marks(reading.marks, sources, items))


def _propose_other_forms(reading: Reading, others: Sequence[Booklet]) -> Iterator[Repair]:
    booklet, remedy = reading.booklet, "Correct their form, or that form's key in the items file."
    layout = [*map(_list_options, booklet.items)]
    alike = [
        o for o in others if o.form != booklet.form and [*map(_list_options, o.items)] == layout
    ]
    for other in alike[:FORMS_TRIED]:
        cause = f"fit form {other.form}'s key, not form {booklet.form}'s"
        marks = _move_marks(reading.marks, booklet.items, other.items)
        yield Repair(
            reading=replace(reading, booklet=other, marks=marks), cause=cause, remedy=remedy
        )
        by_place = zip(booklet.items, other.items, strict=True)
        in_place = {ours.id: theirs.key for ours, theirs in by_place if ours.key and theirs.key}
        by_id = {item.id: item.key for item in _list_keyed_items(other)}
        for keys in [in_place, by_id][: 1 + (in_place != by_id)]:
            if any(keys.get(item.id, item.key) != item.key for item in _list_keyed_items(booklet)):
                yield Repair(reading=_replace_keys(reading, keys), cause=cause, remedy=remedy)


def _word_shift(items: Sequence[Item], start: int, stop: int, shift: int) -> tuple[str, str]:
    """The distance, such as "one place", and the span, which is empty if it is nearly all."""
    whole = stop - start > 0.9 * len(items)
    span = "" if whole else f", from about {items[start].id} to {items[stop - 1].id}"
    return ("one place", "two places")[abs(shift) - 1], span


def _shift_columns(reading: Reading, start: int, stop: int, shift: int) -> Repair:
    items, order = reading.booklet.items, np.arange(len(reading.booklet.items))
    order[start:stop] = np.roll(order[start:stop], -shift)
    far, span = _word_shift(items, start, stop, shift)
    cause = f"have their answers shifted {far} to the {'right' if shift > 0 else 'left'}{span}"
    if _list_keyed_items(reading.booklet) and not reading.known:
        return _blame_key_or_columns(_reorder_columns(reading, order), far, span)
    return Repair(reading=_reorder_columns(reading, order), cause=cause, remedy=SCAN_AGAIN)


def _blame_key_or_columns(repaired: Reading, far: str, span: str) -> Repair:
    """With no item's difficulty known, a shifted key and shifted answers look the same."""
    cause = f"fit once the key or the answers are shifted {far}{span}"
    return Repair(
        reading=repaired,
        cause=cause,
        remedy="Check the key in the items file, and the order of the columns.",
    )


def _shift_key(reading: Reading, start: int, stop: int, shift: int) -> Repair:
    keyed = _list_keyed_items(reading.booklet)
    stretch = keyed[start:stop]
    keys = {
        item.id: stretch[(place + shift) % len(stretch)].key for place, item in enumerate(stretch)
    }
    if stop - start < len(keyed):  # the row that was left out took its key with it
        edge = stretch[-shift:] if shift > 0 else stretch[:-shift]
        keys |= {item.id: (_find_commonest_option(reading, item),) for item in edge}
    far, span = _word_shift(keyed, start, stop, shift)
    cause = f"fit the key once it is shifted {far} {'up' if shift > 0 else 'down'}{span}"
    if not reading.known:
        return _blame_key_or_columns(_replace_keys(reading, keys), far, span)
    return Repair(reading=_replace_keys(reading, keys), cause=cause, remedy=CORRECT_THE_KEY)


class _ColumnFits:
    """A quick fit of each item to each column's counts of marks, to choose repairs to try."""

    def __init__(self, reading: Reading) -> None:
        self.items = items = reading.booklet.items
        labels = {o: at for at, o in enumerate(dict.fromkeys(o for i in items for o in i.options))}
        self.places = {item.id: place for place, item in enumerate(items)}
        self.labels = [[labels[option] for option in item.options] for item in items]
        self.counts = np.zeros((len(items), len(labels)))
        for row, item, columns in zip(self.counts, items, self.labels, strict=True):
            marks = reading.marks[item.column]
            row[columns] = np.bincount(marks[marks >= 0], minlength=len(columns))
        self.expected: dict[str, Floats] = {
            item.id: np.array([1 - USUAL_SHARE, USUAL_SHARE])
            for item in _list_keyed_items(reading.booklet)
            if item.id in reading.local_items
        }
        if reading.known:
            grid = reading.grid
            spread = float(np.ptp(grid.nodes)) / 12
            weights = np.exp(grid.log_prior(Population(float(grid.nodes.mean()), spread)))
            shares = (np.exp(grid.log_p) @ weights).T
            self.expected |= {i.id: share for i, share in zip(reading.known, shares, strict=True)}
        self.by_column = np.array([*map(self.log_odds, range(len(items)), items)]) @ self.counts.T

    def log_odds(self, place: int, item: Item) -> Floats:
        """The log-odds of each mark for the item at this place, against marking at random."""
        row = np.zeros(self.counts.shape[1])
        if item.id in self.expected:
            odds = self.expected[item.id][: item.points + 1] / chance_of_each_score(item)
            row[:] = NO_SUCH_OPTION
            row[self.labels[place]] = np.log(odds)[item.option_scores]
        return row

    def gain_from_key(self, item: Item, key: tuple[str, ...]) -> float:
        """The log-likelihood that the item's own column gains under another key."""
        place = self.places[item.id]
        rekeyed = self.log_odds(place, replace(item, key=key)) @ self.counts[place]
        return float(rekeyed - self.by_column[place, place])


def _propose_shifted_stretches(reading: Reading, fits: _ColumnFits) -> Iterator[Repair]:
    """A row left out or put in shifts only the items that follow it."""
    keyed, staying = _list_keyed_items(reading.booklet), np.diagonal(fits.by_column)
    for shift in SHIFTS:
        reach = abs(shift)
        pairs = [*zip(keyed, keyed[reach:], strict=False)]
        by_key = [
            fits.gain_from_key(one, two.key) for one, two in (p[:: shift // reach] for p in pairs)
        ]
        left = staying[:-reach] if shift > 0 else staying[reach:]
        by_column = np.diagonal(fits.by_column, shift) - left
        for gains, shifted in ((np.array(by_key), _shift_key), (by_column, _shift_columns)):
            start, stop, _ = find_best_stretch(gains)
            if stop - start >= SHORTEST_SHIFT:
                make = partial(shifted, reading, shift=shift)
                best = _refine_stretch(reading, make, start, stop + reach, len(gains) + reach)
                yield replace(best, choices=len(gains) ** 2)


def _refine_stretch(
    reading: Reading, make: Callable[[int, int], Repair], start: int, stop: int, most: int
) -> Repair:
    """Try nearby ends for a stretch that helps, since counts of marks place it only roughly."""

    def likelihood(ends: tuple[int, int]) -> float:
        is_long = ends[0] >= 0 and ends[0] + SHORTEST_SHIFT <= ends[1] <= most
        return float(make(*ends).reading.log_likelihood.sum()) if is_long else -np.inf

    if likelihood((start, stop)) > reading.log_likelihood.sum() + np.log(most**2):
        start, stop = max([(start, stop + by) for by in (0, -1, 1, most - stop)], key=likelihood)
        start, stop = max([(start + by, stop) for by in (0, -1, 1, 2, 3)], key=likelihood)
    return make(start, stop)


def _propose_swapped_pairs(reading: Reading, fits: _ColumnFits) -> Iterator[Repair]:
    items, keyed = reading.booklet.items, _list_keyed_items(reading.booklet)
    gains = fits.by_column - np.diagonal(fits.by_column)[:, None]
    one, two = map(int, np.unravel_index(np.argmax(gains + gains.T), gains.shape))
    if one != two and _list_options(items[one]) == _list_options(items[two]):
        order = np.arange(len(items))
        order[[one, two]] = two, one
        cause = f"have the columns of {items[one].id} and {items[two].id} swapped"
        yield Repair(
            reading=_reorder_columns(reading, order),
            cause=cause,
            remedy=SCAN_AGAIN,
            choices=len(items) ** 2,
        )
    swaps = [
        (fits.gain_from_key(a, b.key) + fits.gain_from_key(b, a.key), a, b)
        for a, b in pairwise(keyed)
    ]
    gain, first, second = max(swaps, key=lambda swap: swap[0], default=(0, None, None))
    if gain > 0 and first and second:
        repaired = _replace_keys(reading, {first.id: second.key, second.id: first.key})
        cause = f"fit once the keys of {first.id} and {second.id} are swapped"
        yield Repair(reading=repaired, cause=cause, remedy=CORRECT_THE_KEY, choices=len(items))


def _propose_column_orders(reading: Reading) -> Iterator[Repair]:
    in_order = np.arange(len(reading.booklet.items))
    yield Repair(
        reading=_reorder_columns(reading, in_order[::-1]),
        cause="have their columns in reverse",
        remedy=SCAN_AGAIN,
    )
    ids = [item.id for item in reading.booklet.items]
    as_text = np.argsort(ids)
    if (as_text != in_order).any() and sorted(ids) != sorted(
        ids, key=lambda name: (len(name), name)
    ):
        cause = "have their columns or headings sorted as text, with 10 before 2"
        for order in (as_text, np.argsort(as_text)):
            yield Repair(reading=_reorder_columns(reading, order), cause=cause, remedy=SCAN_AGAIN)


def _propose_recodings(reading: Reading) -> Iterator[Repair]:
    def recoded(items: Collection[Item], recode: Callable[[Ints, int], Ints]) -> Reading:
        marks = reading.marks.copy()
        used = 1 + int(marks[[item.column for item in items]].max())
        for item in items:
            row, options = marks[item.column], len(item.options)
            row[row >= 0] = recode(row[row >= 0], min(used, options) if item.key else options)
        return replace(reading, marks=marks)

    if keyed := _list_keyed_items(reading.booklet):
        cause = "have each option coded as its neighbour, as when one file counts from 0"
        yield Repair(
            reading=recoded(keyed, lambda marks, n: (marks + 1) % n), cause=cause, remedy=SCAN_AGAIN
        )
        yield Repair(
            reading=recoded(keyed, lambda marks, n: (marks - 1) % n), cause=cause, remedy=SCAN_AGAIN
        )
    if scored := [item for item in reading.booklet.items if not item.key]:
        cause = "have their scores flipped, with the lowest for the highest"
        remedy = f"{SCAN_AGAIN} If that is how the items are worded, set `reverse` for them."
        yield Repair(
            reading=recoded(scored, lambda marks, n: n - 1 - marks), cause=cause, remedy=remedy
        )


def propose_commonest_key(reading: Reading, others: Sequence[Booklet]) -> Repair | None:
    """The key that the sheets themselves suggest, if it differs on half of the keyed items."""
    keys = {}
    for item in (keyed := _list_keyed_items(reading.booklet)):
        commonest = _find_commonest_option(reading, item)
        if commonest not in item.key and len(item.options) > 2:
            keys[item.id] = (commonest,)
    if len(keys) < max(len(keyed) / 2, SHORTEST_SHIFT):
        return None
    cause = f"fit a key that differs on {len(keys)} of {len(keyed)} items, as another test's would"
    written = [item.key for item in keyed]
    twins = (
        other
        for other in others
        if other.form != reading.booklet.form
        and written == [item.key for item in _list_keyed_items(other)]
    )
    if twin := next(twins, None):
        cause += f", while the items file gives them form {twin.form}'s key"
    remedy = "Check that the key, the form and the order of the columns belong to these responses."
    # The items may be other questions too, so all are estimated afresh from these sheets.
    everything = frozenset(item.id for item in reading.booklet.operational)
    repaired = replace(_replace_keys(reading, keys), parameters={}, local_items=everything)
    return Repair(
        reading=repaired,
        cause=cause,
        remedy=remedy,
        choices=8.0 ** min(len(keyed), 200),
        plain_gain=5,
        is_read_off=True,
    )


def _propose_bank_repairs(reading: Reading, banked: Collection[str]) -> Iterator[Repair]:
    """The usual mistakes in a bank: the sign or meaning of b, D, a lost c, and shifted rows."""
    parameters = [reading.parameters[item] for item in banked]
    if sum(item.id in banked for item in reading.known) < SHORTEST_SHIFT:
        return
    # Where the items do not go together at all, flatter curves fit better, but the bank is sound.
    if item_statistics(item_sums(Responses(reading.codes))).alpha < NOISE:
        return

    def repair(cause: str, mended: Sequence[ItemParameters]) -> Repair:
        repaired = replace(
            reading, parameters=reading.parameters | {item.id: item for item in mended}
        )
        plain_gain = max(0.25, len(reading.known) / 150)
        return Repair(
            reading=repaired,
            cause=f"fit the bank once {cause}",
            remedy=CORRECT_THE_BANK,
            choices=1,
            plain_gain=plain_gain,
        )

    def with_steps(item: ItemParameters, factor: float) -> ItemParameters:
        steps = [factor * b for b in item.b]
        return replace(
            item, b=tuple(sorted(steps, reverse=item.a < 0) if item.model == "grm" else steps)
        )

    flipped = [with_steps(item, -1) for item in parameters]
    yield repair("the sign of b is flipped, as if it gave easiness for difficulty", flipped)
    intercepts = [with_steps(item, -1 / (item.D * item.a)) for item in parameters]
    yield repair("b is read as an intercept, with the opposite sign", intercepts)
    stated = float(np.median([item.D for item in parameters]))
    right_wrong = [item for item in parameters if len(item.b) == 1]
    guessing = repair(
        "guessing is allowed for, as if it had lost its column c",
        [replace(item, model="3pl", c=item.c or USUAL_GUESSING) for item in right_wrong],
    )
    is_weak = bool(_list_keyed_items(reading.booklet)) and np.nanmean(reading.shares) < NEAR_CHANCE
    other_slopes = [
        repair(f"D is {other:g}, not {stated:g}", [replace(item, D=other) for item in parameters])
        for other in sorted({1.0, 1.7} - {round(stated, 1)})
    ]
    if stated < 1.1:
        flatter = [replace(item, a=item.a / 1.7) for item in parameters]
        cause = "its slopes are divided by 1.7, as if D had been applied twice"
        other_slopes.append(repair(cause, flatter))
    # A weak cohort guesses, which flattens every curve whatever the bank says.
    to_beat = guessing.reading.log_likelihood.sum() if is_weak else -np.inf
    yield from (mended for mended in other_slopes if mended.reading.log_likelihood.sum() > to_beat)
    if all(item.b[0] for item in right_wrong):
        swapped = [replace(item, a=item.b[0], b=(item.a,)) for item in right_wrong]
        yield repair("its columns a and b are swapped", swapped)
    for shift in SHIFTS[:2]:
        moved = [
            replace(right_wrong[(place + shift) % len(right_wrong)], id=item.id)
            for place, item in enumerate(right_wrong)
        ]
        yield repair("its rows are shifted by one against their ids", moved)
    if (
        not any(item.c for item in parameters)
        and _list_keyed_items(reading.booklet)
        and not is_weak
    ):
        yield guessing
