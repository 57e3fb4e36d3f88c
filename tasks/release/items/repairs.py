"""The usual mistakes, each as the repair that would undo it. To add one, yield another."""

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
USUAL_SHARE = 0.6  # of right answers, for an item that nothing else places
USUAL_GUESSING, NEAR_CHANCE = 0.2, 0.5  # shares of right answers
NOISE = 0.2  # alpha
NO_SUCH_OPTION = -5.0  # the log-likelihood of a mark that the item does not have
SCAN_AGAIN = "Export or scan these responses again."
CORRECT_THE_KEY = "Correct the key in the items file."
CORRECT_THE_BANK = "Correct the bank."


@dataclass(frozen=True)
class Repair:
    reading: Reading
    cause: str  # follows "The 200 answer sheets"
    remedy: str
    choices: float = 1  # that were searched to find it, which weakens the evidence
    # A log-likelihood gain of this much for each sheet speaks for itself. A smaller one counts
    # only if it takes away a clear misfit, and a repair that was read off the sheets cannot.
    plain_gain: float = 2.0
    is_read_off: bool = False


def propose_repairs(
    given: Reading, others: Sequence[Booklet], banked: Collection[str]
) -> Iterator[Repair]:
    """`others` are the test's forms, and `banked` the bank's items that may be at fault, in order.

    Some mistakes leave the same traces, so the commoner come first.
    """
    yield from propose_sheet_repairs(given, others)
    fits = _Fits(given)
    yield from _stretches_shifted(given, fits)
    yield from _pair_swapped(given, fits)
    yield from _columns_reordered(given)
    yield from _bank_mended(given, banked)
    yield from _options_recoded(given)


def propose_sheet_repairs(given: Reading, others: Sequence[Booklet]) -> Iterator[Repair]:
    """Those that a single sheet can show: another form, or everything one place out."""
    yield from _other_forms(given, others)
    places = len(given.booklet.items)
    for shift in SHIFTS[:2]:
        if len(_keyed(given.booklet)) >= SHORTEST_SHIFT:
            yield _key_shifted(given, 0, len(_keyed(given.booklet)), shift)
        yield _columns_shifted(given, 0, places, shift)


def _keyed(booklet: Booklet) -> list[Item]:
    return [item for item in booklet.items if item.key and item.measures]


def _commonest(given: Reading, item: Item) -> str:
    marks = given.marks[item.column]
    return item.options[np.bincount(marks[marks >= 0], minlength=1).argmax()]


def _with_keys(given: Reading, keys: dict[str, tuple[str, ...]]) -> Reading:
    items = tuple(replace(item, key=keys.get(item.id, item.key)) for item in given.booklet.items)
    return replace(given, booklet=replace(given.booklet, items=items))


def _options(item: Item) -> tuple[str, ...]:
    return tuple(option for option in item.options if option != OTHER)


def _moved(marks: Marks, sources: Sequence[Item], targets: Sequence[Item]) -> Marks:
    """Marks in which each target item has what was marked in its source's column."""
    moved = np.zeros((max(item.column for item in targets) + 1, marks.shape[1]), dtype=np.int8)
    for source, target in zip(sources, targets, strict=True):
        row = marks[source.column]
        moved[target.column] = np.where(row < len(target.options), row, OMITTED)
    return moved


def _reordered(given: Reading, order: Sequence[int] | Ints) -> Reading:
    """Columns move only among items with the same options: any other move fails validation."""
    items, waiting = given.booklet.items, defaultdict[tuple[str, ...], deque[Item]](deque)
    for place in order:
        waiting[_options(items[place])].append(items[place])
    sources = [waiting[_options(item)].popleft() for item in items]
    return replace(given, marks=_moved(given.marks, sources, items))


def _other_forms(given: Reading, others: Sequence[Booklet]) -> Iterator[Repair]:
    booklet, remedy = given.booklet, "Correct their form, or that form's key in the items file."
    layout = [*map(_options, booklet.items)]
    alike = [o for o in others if o.form != booklet.form and [*map(_options, o.items)] == layout]
    for other in alike[:FORMS_TRIED]:
        cause = f"fit form {other.form}'s key, not form {booklet.form}'s"
        marks = _moved(given.marks, booklet.items, other.items)
        yield Repair(replace(given, booklet=other, marks=marks), cause, remedy)
        by_place = zip(booklet.items, other.items, strict=True)
        in_place = {own.id: its.key for own, its in by_place if own.key and its.key}
        by_id = {item.id: item.key for item in _keyed(other)}
        for keys in [in_place, by_id][: 1 + (in_place != by_id)]:
            if any(keys.get(item.id, item.key) != item.key for item in _keyed(booklet)):
                yield Repair(_with_keys(given, keys), cause, remedy)


def _place_words(items: Sequence[Item], start: int, stop: int, shift: int) -> tuple[str, str]:
    """Such as "one place", and " from q5 to q40" for a stretch that is not nearly all."""
    whole = stop - start > 0.9 * len(items)
    span = "" if whole else f", from about {items[start].id} to {items[stop - 1].id}"
    return ("one place", "two places")[abs(shift) - 1], span


def _columns_shifted(given: Reading, start: int, stop: int, shift: int) -> Repair:
    items, order = given.booklet.items, np.arange(len(given.booklet.items))
    order[start:stop] = np.roll(order[start:stop], -shift)
    far, span = _place_words(items, start, stop, shift)
    cause = f"have their answers shifted {far} to the {'right' if shift > 0 else 'left'}{span}"
    if _keyed(given.booklet) and not given.known:
        return _out_of_step(_reordered(given, order), far, span)
    return Repair(_reordered(given, order), cause, SCAN_AGAIN)


def _out_of_step(reading: Reading, far: str, span: str) -> Repair:
    """With no item's difficulty known, a shifted key and shifted answers look the same."""
    cause = f"fit once the key or the answers are shifted {far}{span}"
    return Repair(reading, cause, "Check the key in the items file, and the order of the columns.")


def _key_shifted(given: Reading, start: int, stop: int, shift: int) -> Repair:
    keyed = _keyed(given.booklet)
    own = keyed[start:stop]
    keys = {item.id: own[(place + shift) % len(own)].key for place, item in enumerate(own)}
    if stop - start < len(keyed):  # the row that was left out took its key with it
        edge = own[-shift:] if shift > 0 else own[:-shift]
        keys |= {item.id: (_commonest(given, item),) for item in edge}
    far, span = _place_words(keyed, start, stop, shift)
    cause = f"fit the key once it is shifted {far} {'up' if shift > 0 else 'down'}{span}"
    if not given.known:
        return _out_of_step(_with_keys(given, keys), far, span)
    return Repair(_with_keys(given, keys), cause, CORRECT_THE_KEY)


class _Fits:
    """How well each item suits each column's counts of marks. It only proposes what to try."""

    def __init__(self, given: Reading) -> None:
        self.items = items = given.booklet.items
        labels = {o: at for at, o in enumerate(dict.fromkeys(o for i in items for o in i.options))}
        self.places = {item.id: place for place, item in enumerate(items)}
        self.labels = [[labels[option] for option in item.options] for item in items]
        self.counts = np.zeros((len(items), len(labels)))
        for row, item, own in zip(self.counts, items, self.labels, strict=True):
            marks = given.marks[item.column]
            row[own] = np.bincount(marks[marks >= 0], minlength=len(own))
        self.expected: dict[str, Floats] = {
            item.id: np.array([1 - USUAL_SHARE, USUAL_SHARE])
            for item in _keyed(given.booklet)
            if item.id in given.own
        }
        if given.known:
            grid = given.grid
            spread = float(np.ptp(grid.nodes)) / 12
            weights = np.exp(grid.log_prior(Population(float(grid.nodes.mean()), spread)))
            shares = (np.exp(grid.log_p) @ weights).T
            self.expected |= {i.id: own for i, own in zip(given.known, shares, strict=True)}
        self.by_column = np.array([*map(self.log_odds, range(len(items)), items)]) @ self.counts.T

    def log_odds(self, place: int, item: Item) -> Floats:
        """Of each mark for the item at this place, against marking at random."""
        row = np.zeros(self.counts.shape[1])
        if item.id in self.expected:
            odds = self.expected[item.id][: item.points + 1] / chance_of_each_score(item)
            row[:] = NO_SUCH_OPTION
            row[self.labels[place]] = np.log(odds)[item.option_scores]
        return row

    def gain_from_key(self, item: Item, key: tuple[str, ...]) -> float:
        place = self.places[item.id]
        rekeyed = self.log_odds(place, replace(item, key=key)) @ self.counts[place]
        return float(rekeyed - self.by_column[place, place])


def _stretches_shifted(given: Reading, fits: _Fits) -> Iterator[Repair]:
    """A row left out or put in shifts only the items that follow it."""
    keyed, staying = _keyed(given.booklet), np.diagonal(fits.by_column)
    for shift in SHIFTS:
        reach = abs(shift)
        pairs = [*zip(keyed, keyed[reach:], strict=False)]
        by_key = [
            fits.gain_from_key(one, two.key) for one, two in (p[:: shift // reach] for p in pairs)
        ]
        left = staying[:-reach] if shift > 0 else staying[reach:]
        by_column = np.diagonal(fits.by_column, shift) - left
        for gains, shifted in ((np.array(by_key), _key_shifted), (by_column, _columns_shifted)):
            start, stop, _ = find_best_stretch(gains)
            if stop - start >= SHORTEST_SHIFT:
                make = partial(shifted, given, shift=shift)
                best = _best_ends(given, make, start, stop + reach, len(gains) + reach)
                yield replace(best, choices=len(gains) ** 2)


def _best_ends(
    given: Reading, make: Callable[[int, int], Repair], start: int, stop: int, most: int
) -> Repair:
    """Counts of marks place a stretch only roughly, so one that helps is tried a little moved."""

    def likelihood(ends: tuple[int, int]) -> float:
        is_long = ends[0] >= 0 and ends[0] + SHORTEST_SHIFT <= ends[1] <= most
        return float(make(*ends).reading.log_likelihood.sum()) if is_long else -np.inf

    if likelihood((start, stop)) > given.log_likelihood.sum() + np.log(most**2):
        start, stop = max([(start, stop + by) for by in (0, -1, 1, most - stop)], key=likelihood)
        start, stop = max([(start + by, stop) for by in (0, -1, 1, 2, 3)], key=likelihood)
    return make(start, stop)


def _pair_swapped(given: Reading, fits: _Fits) -> Iterator[Repair]:
    items, keyed = given.booklet.items, _keyed(given.booklet)
    gains = fits.by_column - np.diagonal(fits.by_column)[:, None]
    one, two = map(int, np.unravel_index(np.argmax(gains + gains.T), gains.shape))
    if one != two and _options(items[one]) == _options(items[two]):
        order = np.arange(len(items))
        order[[one, two]] = two, one
        cause = f"have the columns of {items[one].id} and {items[two].id} swapped"
        yield Repair(_reordered(given, order), cause, SCAN_AGAIN, len(items) ** 2)
    swaps = [
        (fits.gain_from_key(a, b.key) + fits.gain_from_key(b, a.key), a, b)
        for a, b in pairwise(keyed)
    ]
    gain, first, second = max(swaps, key=lambda swap: swap[0], default=(0, None, None))
    if gain > 0 and first and second:
        reading = _with_keys(given, {first.id: second.key, second.id: first.key})
        cause = f"fit once the keys of {first.id} and {second.id} are swapped"
        yield Repair(reading, cause, CORRECT_THE_KEY, len(items))


def _columns_reordered(given: Reading) -> Iterator[Repair]:
    in_order = np.arange(len(given.booklet.items))
    yield Repair(_reordered(given, in_order[::-1]), "have their columns in reverse", SCAN_AGAIN)
    ids = [item.id for item in given.booklet.items]
    as_text = np.argsort(ids)
    if (as_text != in_order).any() and sorted(ids) != sorted(ids, key=lambda own: (len(own), own)):
        cause = "have their columns or headings sorted as text, with 10 before 2"
        for order in (as_text, np.argsort(as_text)):
            yield Repair(_reordered(given, order), cause, SCAN_AGAIN)


def _options_recoded(given: Reading) -> Iterator[Repair]:
    def recoded(items: Collection[Item], recode: Callable[[Ints, int], Ints]) -> Reading:
        marks = given.marks.copy()
        used = 1 + int(marks[[item.column for item in items]].max())
        for item in items:
            row, options = marks[item.column], len(item.options)
            row[row >= 0] = recode(row[row >= 0], min(used, options) if item.key else options)
        return replace(given, marks=marks)

    if keyed := _keyed(given.booklet):
        cause = "have each option coded as its neighbour, as when one file counts from 0"
        yield Repair(recoded(keyed, lambda marks, n: (marks + 1) % n), cause, SCAN_AGAIN)
        yield Repair(recoded(keyed, lambda marks, n: (marks - 1) % n), cause, SCAN_AGAIN)
    if scored := [item for item in given.booklet.items if not item.key]:
        cause = "have their scores flipped, with the lowest for the highest"
        remedy = f"{SCAN_AGAIN} If that is how the items are worded, set `reverse` for them."
        yield Repair(recoded(scored, lambda marks, n: n - 1 - marks), cause, remedy)


def propose_commonest_key(given: Reading, others: Sequence[Booklet]) -> Repair | None:
    """The key that the sheets themselves suggest, if it differs on half of the keyed items."""
    keys = {}
    for item in (keyed := _keyed(given.booklet)):
        commonest = _commonest(given, item)
        if commonest not in item.key and len(item.options) > 2:
            keys[item.id] = (commonest,)
    if len(keys) < max(len(keyed) / 2, SHORTEST_SHIFT):
        return None
    cause = f"fit a key that differs on {len(keys)} of {len(keyed)} items, as another test's would"
    written = [item.key for item in keyed]
    if twin := next(
        (
            o
            for o in others
            if o.form != given.booklet.form and written == [i.key for i in _keyed(o)]
        ),
        None,
    ):
        cause += f", while the items file gives them form {twin.form}'s key"
    remedy = "Check that the key, the form and the order of the columns belong to these responses."
    # The items may be other questions too, so the sheets place them afresh.
    everything = frozenset(item.id for item in given.booklet.operational)
    reading = replace(_with_keys(given, keys), parameters={}, own=everything)
    return Repair(
        reading, cause, remedy, 8.0 ** min(len(keyed), 200), plain_gain=5, is_read_off=True
    )


def _bank_mended(given: Reading, banked: Collection[str]) -> Iterator[Repair]:
    own = [given.parameters[item] for item in banked]
    if sum(item.id in banked for item in given.known) < SHORTEST_SHIFT:
        return
    # Where the items do not go together at all, flatter curves fit better, but the bank is sound.
    if item_statistics(item_sums(Responses(given.codes))).alpha < NOISE:
        return

    def repair(cause: str, mended: Sequence[ItemParameters]) -> Repair:
        reading = replace(given, parameters=given.parameters | {item.id: item for item in mended})
        plain_gain = max(0.25, len(given.known) / 150)
        return Repair(reading, f"fit the bank once {cause}", CORRECT_THE_BANK, 1, plain_gain)

    def with_steps(item: ItemParameters, factor: float) -> ItemParameters:
        steps = [factor * b for b in item.b]
        return replace(
            item, b=tuple(sorted(steps, reverse=item.a < 0) if item.model == "grm" else steps)
        )

    flipped = [with_steps(item, -1) for item in own]
    yield repair("the sign of b is flipped, as if it gave easiness for difficulty", flipped)
    intercepts = [with_steps(item, -1 / (item.D * item.a)) for item in own]
    yield repair("b is read as an intercept, with the opposite sign", intercepts)
    stated = float(np.median([item.D for item in own]))
    right_wrong = [item for item in own if len(item.b) == 1]
    guessing = repair(
        "guessing is allowed for, as if it had lost its column c",
        [replace(item, model="3pl", c=item.c or USUAL_GUESSING) for item in right_wrong],
    )
    is_weak = bool(_keyed(given.booklet)) and np.nanmean(given.shares) < NEAR_CHANCE
    other_slopes = [
        repair(f"D is {other:g}, not {stated:g}", [replace(item, D=other) for item in own])
        for other in sorted({1.0, 1.7} - {round(stated, 1)})
    ]
    if stated < 1.1:
        flatter = [replace(item, a=item.a / 1.7) for item in own]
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
    if not any(item.c for item in own) and _keyed(given.booklet) and not is_weak:
        yield guessing
