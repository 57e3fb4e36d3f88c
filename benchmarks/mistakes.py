"""The mistakes that the release gate is tried on, and the sound oddities that it must release."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scoreband.psychometrics.simulation.items import USUAL_SHARES, simulate_cohort
from sittings import ANCHORS, ITEMS, ItemTest, RatedTest, Sitting

BANKED, ITEM_TESTS, RATED = ("fixed", "linked"), ("fixed", "linked", "fresh"), ("rated", "anchored")


@dataclass(frozen=True)
class Mistake:
    """`make` edits a sitting. It returns the rows that it touched, or None for all."""

    make: Callable[[Any], np.ndarray | None]
    designs: tuple[str, ...]
    cause: str  # a pattern for the id and cause of the right hold; "-" if no data can show it
    keyed: bool | None = None  # whether it needs options and a key, or scores; None for either
    in_part: bool = False  # it needs a cohort that is larger than one school
    guessing: bool | None = None  # likewise, for the 3PL


MISTAKES: dict[str, Mistake] = {}


def mistake(name: str, designs: tuple[str, ...], cause: str, **more: Any) -> Callable[[Any], Any]:
    def register(make: Callable[[Any], Any]) -> Callable[[Any], Any]:
        MISTAKES[name] = Mistake(make, designs, cause, **more)
        return make

    return register


def in_bank(name: str, designs: tuple[str, ...], cause: str, edit: Any, **more: Any) -> None:
    def make(test: ItemTest) -> None:
        test.bank = edit(test.bank)

    mistake(f"Bank: {name}", designs, cause, **more)(make)


a, b = pl.col("a"), pl.col("b")
rolled = [pl.col(name).shift(1).fill_null(pl.col(name).last()) for name in "ab"]
is_first = pl.int_range(pl.len()) == 0
for name, designs, cause, edit in (
    ("easiness for difficulty", BANKED, "sign of b", lambda t: t.with_columns(-b)),
    ("intercepts for b", BANKED, "intercept|sign of b", lambda t: t.with_columns(b=-a * b)),
    ("D is 1.7 for 1", BANKED, "D is 1,", lambda t: t.with_columns(D=1.7)),
    ("D is 1 for 1.7", BANKED, "D is 1.7", lambda t: t.with_columns(a / 1.7)),
    ("a and b swapped", BANKED, "a and b", lambda t: t.with_columns(a=b, b=a)),
    ("rows one out from their ids", BANKED, "rows are shifted", lambda t: t.with_columns(rolled)),
    ("another test's", BANKED, "form_fit", lambda t: t.with_columns(b.shuffle(1), a.shuffle(2))),
    ("cut short", ("fixed",), "cut short", lambda t: t[:3]),
    ("one D cut off", BANKED, "mixed_d", lambda t: t.with_columns(a / 1.7, D=1.7 - 0.7 * is_first)),
    (
        "one slope is ten times too large",
        BANKED,
        "estimates|drift",
        lambda t: t.with_columns(a * (1 + 9 * is_first)),
    ),
    ("every b is 0.5 too high", BANKED, "-", lambda t: t.with_columns(b + 0.5)),
):
    in_bank(name, designs, cause, edit)
in_bank("column c lost", BANKED, "guessing", lambda t: t.drop("c"), guessing=True)


@mistake(
    "Key: shifted by a row", ITEM_TESTS, "key (once it is|or the answers are) shifted", keyed=True
)
def _(test: ItemTest) -> None:
    test.keys = np.roll(test.keys, 1, axis=1)


@mistake(
    "Key: a row left out halfway",
    ITEM_TESTS,
    "key (once it is|or the answers are) shifted",
    keyed=True,
)
def _(test: ItemTest) -> None:
    test.keys[:, 20:] = np.roll(test.keys[:, 20:], -1, axis=1)


@mistake("Key: another test's", ITEM_TESTS, "another test's", keyed=True)
def _(test: ItemTest) -> None:
    test.keys = test.random.integers(4, size=test.keys.shape)


@mistake("Key: five items wrong", ITEM_TESTS, "key:", keyed=True)
def _(test: ItemTest) -> None:
    places = test.random.choice(ITEMS, 5, replace=False)
    test.keys[:, places] = (test.keys[:, places] + 1) % 4


@mistake("Key: form A's on form B", ("linked",), "form A's key", keyed=True, in_part=True)
def _(test: ItemTest) -> np.ndarray:
    test.keys[1] = test.keys[0]
    return np.flatnonzero(test.form == 1)


def in_sheets(
    name: str, where: str, designs: tuple[str, ...], cause: str, edit: Any, **more: Any
) -> None:
    """`where` is cohort, school, file or batch. `edit` gives new marks or ratings from the old."""

    def make(test: Any) -> np.ndarray | None:
        rows = np.arange(test.size) if where == "cohort" else test.unit
        if where == "batch":  # it starts in the middle of a school
            rows = (rows + test.part // 2) % test.size if rows[-1] + test.part < test.size else rows
        test.settings |= {"school": {"schools": ""}, "file": {"files": ""}}.get(where, {})
        values = test.marks if isinstance(test, ItemTest) else test.scores
        values[rows] = edit(values[rows], test)
        return rows

    check = {"cohort": "", "school": "group_fit", "file": "file_fit", "batch": "rows_fit"}[where]
    label = f"{where.capitalize()}: {name}"
    mistake(
        label,
        designs,
        cause if cause == "-" else f"{check}.*({cause})",
        in_part=where != "cohort",
        **more,
    )(make)


def _shift(marks: np.ndarray, _: Sitting) -> np.ndarray:
    return np.roll(marks, 1, axis=1)


def _lose_page(marks: np.ndarray, _: Sitting) -> np.ndarray:
    return np.where(np.arange(ITEMS) < 30, marks, -1)


def _reverse(marks: np.ndarray, _: Sitting) -> np.ndarray:
    return marks[:, ::-1]


def _scramble(marks: np.ndarray, test: Sitting) -> np.ndarray:
    return marks[:, test.random.permutation(ITEMS)]


def _sort_as_text(marks: np.ndarray, test: ItemTest) -> np.ndarray:
    return marks[:, np.argsort(test.ids)]


def _random(marks: np.ndarray, test: ItemTest) -> np.ndarray:
    return test.random.integers(4 if test.keyed else 2, size=marks.shape)


def _skip_a_column(marks: np.ndarray, _: Sitting) -> np.ndarray:
    return np.hstack([marks[:, :15], np.roll(marks[:, 15:], -1, axis=1)])


def _fade(marks: np.ndarray, test: ItemTest) -> np.ndarray:
    return np.where(test.random.random(marks.shape) < 0.4, -1, marks)


SHIFTED = "shifted one place"
in_sheets("columns shifted", "cohort", BANKED, SHIFTED, _shift)
in_sheets("columns sorted as text", "cohort", ("fixed",), "sorted as text", _sort_as_text)
in_sheets("right and wrong swapped", "cohort", BANKED, "flipped", lambda m, _: 1 - m, keyed=False)
in_sheets(
    "options counted from 0",
    "cohort",
    ITEM_TESTS,
    "neighbour",
    lambda m, _: (m + 1) % 4,
    keyed=True,
)
in_sheets("last page lost", "cohort", BANKED, "blank", _lose_page)
in_sheets(
    "each column sorted apart",
    "cohort",
    ITEM_TESTS,
    "sorted apart",
    lambda m, t: t.random.permuted(m, axis=0),
)
for where in ("school", "file", "batch"):
    in_sheets("columns shifted", where, ITEM_TESTS, SHIFTED, _shift)
in_sheets("a column skipped", "batch", ITEM_TESTS, SHIFTED, _skip_a_column)
in_sheets("columns in reverse", "file", ITEM_TESTS, "in reverse", _reverse)
in_sheets("columns in another order", "file", ITEM_TESTS, "another test's|usual repairs", _scramble)
in_sheets("right and wrong swapped", "file", ITEM_TESTS, "flipped", lambda m, _: 1 - m, keyed=False)
in_sheets("last page lost", "school", ITEM_TESTS, "blank", _lose_page)
in_sheets("random marks", "batch", ITEM_TESTS, "random", _random, guessing=False)
in_sheets(
    "random marks, where examinees guess",
    "batch",
    ("fixed",),
    "-",
    _random,
    guessing=True,
    keyed=True,
)
in_sheets("filled with zeros", "batch", ITEM_TESTS, "one value", lambda m, _: 0 * m, keyed=False)
in_sheets("filled with zeros", "cohort", ("fixed",), "one value", lambda m, _: 0 * m, keyed=False)
in_sheets("marks too faint to scan", "school", ITEM_TESTS, "faintly", _fade)


@mistake(
    "School: the other form's code", ("linked",), "group_fit.*fit form", keyed=True, in_part=True
)
def _(test: ItemTest) -> np.ndarray:
    test.settings["schools"] = ""
    test.form[test.unit] = 1 - test.form[test.unit]
    return test.unit


@mistake("Scattered: the other form's code", ("linked",), "fit form", keyed=True, in_part=True)
def _(test: ItemTest) -> np.ndarray:
    rows = test.random.choice(test.size, test.part, replace=False)
    test.form[rows] = 1 - test.form[rows]
    return rows


@mistake("Batch: a copy of another", ITEM_TESTS, "copied_rows", in_part=True)
def _(test: ItemTest) -> np.ndarray:
    test.marks[test.unit] = test.marks[(test.unit + test.part) % test.size]
    return test.unit


@mistake("Cohort: ids against the wrong rows", ("fixed",), "-")
def _(test: ItemTest) -> None:
    test.marks = np.roll(test.marks, 1, axis=0)


@mistake("Cohort: three banked items vanish", ("fixed",), "vanished", keyed=False)
def _(test: ItemTest) -> None:
    test.settings["without"] = "q38 q39 q40"


@mistake("Cohort: a column that is no item", ("fixed",), "new_items", keyed=False)
def _(test: ItemTest) -> None:
    test.extra["free_meals"] = test.random.integers(2, size=test.size)


@mistake("Cohort: two subjects", ITEM_TESTS, "two subjects")
def _(test: ItemTest) -> None:
    other = 0.2 * test.theta + test.random.normal(0, 0.98, test.size)
    places = np.arange(ITEMS)
    is_other = (
        places % 2 if test.part == 100 else places >= ITEMS / 2
    )  # mixed, or one after the other
    test.marks = test.answers(np.where(is_other, other[:, None], test.theta[:, None]))


@mistake("Cohort: half the items reverse-worded", ("fresh",), "in reverse", keyed=False)
def _(test: ItemTest) -> None:
    test.marks[:, ::2] = 1 - test.marks[:, ::2]


@mistake("Anchors: three have leaked", ("linked",), "drift")
def _(test: ItemTest) -> None:
    test.marks = test.answers(test.theta, -1.2 * (test.layout[test.form] < 3))


@mistake("Anchors: half have leaked", ("linked",), "anchor_fit|drift")
def _(test: ItemTest) -> None:
    test.marks = test.answers(test.theta, -1.0 * (test.layout[test.form] < ANCHORS // 2))


@mistake("Anchors: three differ on form B", ("linked",), "shared_item", in_part=True)
def _(test: ItemTest) -> np.ndarray:
    differs = (test.layout[test.form] < 3) & (test.form == 1)[:, None]
    test.marks = test.answers(test.theta, 1.5 * differs)
    return np.flatnonzero(test.form == 1)


def of_a_rater(name: str, designs: tuple[str, ...], cause: str, edit: Any) -> None:
    def make(test: RatedTest) -> np.ndarray:
        own = test.rater == 0
        test.scores[own] = edit(test.scores[own], test)
        return np.flatnonzero(own.any(axis=1))

    mistake(f"Rater: {name}", designs, f"R0 .*({cause})")(make)


def _harsher(_: np.ndarray, test: RatedTest) -> np.ndarray:
    return test.ratings(test.theta, 1.2 * (np.arange(test.pool) == 0))[test.rater == 0]


def _slip(scores: np.ndarray, _: Sitting) -> np.ndarray:
    return np.roll(scores.reshape(-1, 4), 1, axis=0).reshape(scores.shape)


of_a_rater("scale reversed", RATED, "in reverse", lambda s, _: 6 - s)
of_a_rater(
    "marks against the wrong scripts", RATED, "wrong exam", lambda s, t: t.random.permutation(s)
)
of_a_rater("one score for everyone", RATED, "", lambda s, _: 3 + 0 * s)
of_a_rater("1.2 logits harsher than anchored", ("anchored",), "harsher", _harsher)
in_sheets("ratings reversed", "file", RATED, "reversed", lambda s, _: 6 - s)
in_sheets("ratings slipped by a row", "batch", RATED, "wrong examinees", _slip)
in_sheets("ratings filled with 1", "school", RATED, "filled in", lambda s, _: 1 + 0 * s)
in_sheets(
    "a criterion reversed",
    "cohort",
    RATED,
    "style.*in reverse",
    lambda s, _: np.where(np.arange(4) == 2, 6 - s, s),
)


@mistake("Batch: ratings pasted over another's", RATED, "copied_rows", in_part=True)
def _(test: RatedTest) -> np.ndarray:
    test.scores[test.unit] = test.scores[(test.unit + test.part) % test.size]
    return test.unit


@mistake("Cohort: 0 for a missing rating", ("rated",), "end_category")
def _(test: RatedTest) -> None:
    test.scores[test.random.random(test.rater.shape) < 0.05] = 0


@mistake("Cohort: one rating typed as 0", ("rated",), "end_category|refused")
def _(test: RatedTest) -> None:
    test.scores[test.unit[0], 0, 0] = 0


@mistake("Cohort: criteria of two traits", RATED, "two subjects|agreement")
def _(test: RatedTest) -> None:
    other = test.random.normal(size=test.size)
    test.scores = test.ratings(np.column_stack([test.theta, test.theta, other, other]))


def in_anchors(name: str, cause: str, edit: pl.Expr, facet: str = "rater") -> None:
    def make(test: RatedTest) -> None:
        edited = pl.when(pl.col("facet") == facet).then(edit).otherwise("measure")
        test.anchors = test.anchors.with_columns(measure=edited)

    mistake(f"Anchors: {name}", ("anchored",), cause)(make)


in_anchors("leniency for severity", "signs are flipped", -pl.col("measure"))
in_anchors("ten units to the logit", "other units", 10 * pl.col("measure"))
in_anchors("thresholds with the wrong sign", "thresholds.*flipped", -pl.col("measure"), "threshold")


def _move_school(test: Any, by: float) -> None:
    test.settings["schools"] = ""
    test.theta[test.unit] += by - test.theta[test.unit].mean()
    _answer_again(test)


def _select(test: Any) -> None:
    test.theta = 1.2 + 0.45 * test.theta
    _answer_again(test)


def _answer_again(test: Any) -> None:
    if isinstance(test, ItemTest):
        test.marks = test.answers(test.theta)
    else:
        test.scores = test.ratings(test.theta)


def _disturb(test: Any) -> None:
    """The audit's worst cohort: 15% guess, tire or slip, and subtests have format effects."""
    if isinstance(test, ItemTest):
        subtests = np.arange(len(test.a)) % ANCHORS // 4
        cohort = simulate_cohort(
            test.items, subtests, test.theta, test.random, format_sd=0.6, shares=USUAL_SHARES
        )
        right = np.take_along_axis(cohort.scores, test.layout[test.form], axis=1)
        test.marks = test.marked(right > 0)
    else:
        test.scores = test.ratings(test.theta[:, None] + test.random.normal(0, 0.4, (test.size, 4)))


def _sort_by_ability(test: Any) -> None:
    test.theta = np.sort(test.theta)
    _answer_again(test)


SOUND: dict[str, Callable[[Any], object]] = {
    "As simulated": lambda test: test.settings.update(schools=""),
    "A weak school, 2 SD down": lambda test: _move_school(test, -2),
    "A strong school, 2 SD up": lambda test: _move_school(test, 2),
    "A selective cohort": _select,
    "Disturbed examinees": _disturb,
    "Rows in order of ability": _sort_by_ability,
}
