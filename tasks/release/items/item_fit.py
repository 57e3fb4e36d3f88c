"""Single items: a doubtful key, a mean far from the bank's, or two questions under one id."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import polars as pl
import scipy

from ....psychometrics.classical import item_statistics
from ....psychometrics.keys import likely_miskeys, likely_reversed, option_statistics
from ....psychometrics.screening.misfit import item_gaps
from ....schemas.checks import Check, not_run, passed
from ....schemas.errors import listed
from ....schemas.study.shared import ScaleSettings
from ....schemas.tables.items import OPTIONS
from ...cache.records import OpaqueTuple
from ...cache.store import StoredFile
from ...cache.task import cached_task
from ...calibration.tally import Tally
from ...tables import store_rows, zip_rows
from ...validation.forms import Booklet, Item
from ..evidence import MATERIAL
from .diagnosis import (
    CLASS_GAP,
    GAP_Z,
    GROSS_GAP,
    explain_blanks,
    find_outlying_items,
    measure_item_harm,
)
from .readings import Reading
from .repairs import CORRECT_THE_KEY

ALL_BLANK = 0.98
DIFFERENT_GAP, DIFFERENT_LOGITS = 0.12, 0.8  # between forms, beyond what the other items show
RECALIBRATE = (
    "If the bank's row is right, estimate it again: list it under `recalibrate` in [model]."
)

FEWEST_EXAMINEES = 50


@dataclass(frozen=True)
class KeyFindings:
    """One form's rows of the `options` table, and the findings on its keys."""

    options: pl.LazyFrame
    item_means: Sequence[float]  # of the operational items, which the classical SEMs need too
    checks: list[Check]


@cached_task("key check")
def check_keys(booklet: Booklet, tallies: list[StoredFile]) -> KeyFindings:
    """One form's `options` table and its suspect keys. Only an item that counts is held."""
    tally = Tally.of(tallies)
    rows, suspects = _tabulate_options(booklet, tally)
    classical = item_statistics(tally.operational)
    for place in np.flatnonzero(likely_reversed(classical)):
        evidence = f"stronger examinees score less on it (r = {classical.r_item_rest[place]:.2f})"
        suspects.setdefault(booklet.operational[place], evidence)
    checks, n = [], int(tally.attempted)
    for item, evidence in suspects.items():
        on_form = "" if booklet.form is None else f" on form {booklet.form}"
        finding, subject = f"{item.id}{on_form} looks miskeyed: {evidence}.", booklet.subject(item)
        if not item.counts:
            checks.append(
                Check(
                    check="key",
                    subject=subject,
                    verdict="noted",
                    finding=f"Field-test item {finding}",
                    examinees=n,
                )
            )
            continue
        if item.key:
            cause = "Its key is wrong."
            remedy = "Correct the key in the items file, or drop the item."
        else:
            cause = "It was scored with the wrong key, or is worded in reverse."
            remedy = "Score it again, set `reverse` for it in the items file, or drop it."
        checks.append(
            Check(
                check="key",
                subject=subject,
                verdict="held",
                finding=f"Item {finding}",
                examinees=n,
                likely_cause=cause,
                remedy=remedy,
            )
        )
    if n >= FEWEST_EXAMINEES:
        checks.append(passed("key", "No item looks miskeyed."))
    elif not checks:
        why = f"With under {FEWEST_EXAMINEES} examinees on a form, one wrong key seldom shows."
        checks.append(not_run("key", why, "small forms"))
    return KeyFindings(
        options=store_rows(rows, OPTIONS),
        item_means=OpaqueTuple(classical.mean.tolist()),
        checks=checks,
    )


def _tabulate_options(
    booklet: Booklet, tally: Tally
) -> tuple[list[dict[str, Any]], dict[Item, str]]:
    """The option table's rows, and the evidence against each suspect key."""
    if not tally.options.size:
        return [], {}
    items = [*booklet.operational, *booklet.field_test]
    statistics = option_statistics(tally.options)
    keyed = np.zeros(statistics.n.shape, dtype=bool)
    for row, item in zip(keyed, items, strict=True):
        row[: len(item.options)] = [option in item.key for option in item.options]
    miskeys = likely_miskeys(statistics, keyed)
    rows, suspects = [], {}
    for place, item in enumerate(items):
        cells = place, slice(len(item.options))
        columns = {
            "option": item.options,
            "score": item.option_scores,
            "n": statistics.n[cells].astype(int),
            "share": statistics.share[cells],
            "r_option_rest": statistics.r_option_rest[cells],
            "likely_key": np.arange(len(item.options)) == miskeys.option[place],
        }
        rows += zip_rows(columns, item_id=item.id, **booklet.place)
        if miskeys.likely[place]:
            suspects[item] = (
                f"option {item.options[miskeys.option[place]]} goes with the other items "
                f"(r = {miskeys.r_rival[place]:.2f}), and the key {'|'.join(item.key)} does not "
                f"(r = {np.nan_to_num(miskeys.r_key[place]):.2f})"
            )
    return rows, suspects


def check_items(
    reading: Reading, examinees: int, banked: Collection[str], scale: ScaleSettings | None
) -> Iterator[Check]:
    """Find items that nearly all left blank, and banked items whose mean is far off.

    `reading` is a sample of the form's `examinees`.
    """
    form = reading.booklet.form
    on_form = f" on form {form}" if form else ""
    items = list(reading.booklet.operational)
    shares = reading.blank_shares(items)
    # In a speeded test the blanks grow towards the end. A lost column or page starts abruptly.
    before = np.array(
        [shares[:place][shares[:place] < ALL_BLANK][-1:].sum() for place in range(len(items))]
    )
    blank = list(compress(items, (shares >= ALL_BLANK) & (before < ALL_BLANK - 0.3)))
    for item in blank:
        finding = f"Item {item.id}{on_form} counts, but nearly everyone left it blank."
        cause, remedy = explain_blanks(reading, [item])
        subject = reading.booklet.subject(item)
        yield Check(
            check="item_fit",
            subject=subject,
            verdict="held",
            finding=finding,
            examinees=examinees,
            likely_cause=f"The sheets {cause}.",
            remedy=remedy,
        )
    outlying = [(item, gap) for item, gap in find_outlying_items(reading) if item.id in banked]
    if not (outlying := [(item, gap) for item, gap in outlying if item not in blank]):
        return
    harm = measure_item_harm(reading, (item for item, _ in outlying), scale)
    for item, gap in outlying:
        finding = (
            f"The mean of item {item.id}{on_form} is {abs(gap):.0%} of its points "
            f"{'above' if gap > 0 else 'below'} what the bank predicts. "
            f"Leaving out the {'item' if len(outlying) == 1 else f'{len(outlying)} such items'} "
            f"{harm}."
        )
        check, cause, remedy = _explain_item_gap(reading, item, gap)
        # One class can be well ahead or behind on one item, from what it was taught.
        by_teaching = check == "drift" and gap**2 < GROSS_GAP**2 + CLASS_GAP / 2 / reading.examinees
        verdict = "held" if abs(harm.shift) >= MATERIAL and not by_teaching else "noted"
        subject = item.id if check == "drift" else reading.booklet.subject(item)
        yield Check(
            check=check,
            subject=subject,
            verdict=verdict,
            finding=finding,
            examinees=examinees,
            likely_cause=cause,
            remedy=remedy,
        )


def _explain_item_gap(reading: Reading, item: Item, gap: float) -> tuple[str, str, str]:
    """The check that the item fails, the likely cause and the remedy."""
    cause, remedy = explain_blanks(reading, [item])
    if cause and gap < 0:
        return "item_fit", f"The sheets {cause}.", remedy
    marks = reading.marks[item.column]
    shares = np.bincount(marks[marks >= 0], minlength=len(item.options)) / max(
        (marks >= 0).sum(), 1
    )
    commonest = item.options[int(shares.argmax())]
    if shares.max() == 1:
        return "item_fit", "Its column has one value throughout.", "Export the responses again."
    if item.key and commonest not in item.key and 0 < -gap < shares.max():
        return "key", f"Option {commonest} is chosen as the key should be.", CORRECT_THE_KEY
    return (
        "drift",
        f"It has become {'easier' if gap > 0 else 'harder'}, or its row is mistyped.",
        RECALIBRATE,
    )


def check_shared_items(forms: Sequence[tuple[Reading, int]]) -> list[Check]:
    """Hold items that are much harder on one form than on their others.

    `forms` has each form's sample and its number of examinees.
    """
    by_item = defaultdict[str, list[tuple[int, int]]](list)
    for number, (reading, _) in enumerate(forms):
        for place, item in enumerate(reading.known):
            by_item[item.id].append((number, place))
    shared = {item: places for item, places in by_item.items() if len(places) > 1}
    if not shared:
        return []
    contrasts = defaultdict[int, list[tuple[str, float, float, float]]](list)
    totals = [_sum_item_residuals(reading) for reading, _ in forms]
    for item, places in shared.items():
        by_form = np.array([totals[number][:, place] for number, place in places])
        for (number, _), on_form in zip(places, by_form, strict=True):
            contrasts[number].append(
                (item, *_contrast_forms(on_form, by_form.sum(axis=0) - on_form))
            )
    outlying = defaultdict[str, list[tuple[float, int]]](list)
    for number, rows in contrasts.items():
        gap, se, logits = np.array([row[1:] for row in rows]).T
        # The link between the forms takes up what all their shared items have in common.
        gap, logits = gap - np.median(gap), logits - np.median(logits)
        differs = (np.abs(gap) >= np.maximum(DIFFERENT_GAP, GAP_Z * se)) & (
            np.abs(logits) >= DIFFERENT_LOGITS
        )
        for place in np.flatnonzero(differs):
            outlying[rows[place][0]].append((float(gap[place]), number))
    checks = []
    for item, gaps in outlying.items():
        gap, number = max(gaps, key=lambda pair: (round(abs(pair[0]), 6), pair[1]))
        form = forms[number][0].booklet.form
        others = [forms[n][0].booklet.form for n, _ in shared[item] if n != number]
        checks.append(
            Check(
                check="shared_item",
                subject=item,
                verdict="held",
                finding="For examinees of equal ability, "
                f"the mean of item {item} is {abs(gap):.0%} of its "
                f"points {'higher' if gap > 0 else 'lower'} on form {form} "
                f"than on form {listed(others)}. That bends the link between the forms.",
                examinees=forms[number][1],
                likely_cause="Two different questions have one id, "
                "or one form has the wrong key for it.",
                remedy="Correct the key, or give each question an id of its own.",
            )
        )
    return checks or [passed("shared_item", f"{len(shared):,} items compared between forms.")]


def _sum_item_residuals(reading: Reading) -> np.ndarray:
    """For each item, in shares of its points: the residual sum, its variance, n and the score."""
    if not reading.known:
        return np.zeros((4, 0))
    residual, variance, n = reading.sums
    earned = np.maximum(reading.codes, 0).sum(axis=0)
    return np.stack(
        [residual / reading.points, variance / reading.points**2, n, earned / reading.points]
    )


def _contrast_forms(on_form: np.ndarray, rest: np.ndarray) -> tuple[float, float, float]:
    """One form against the others: the gap in residual means, its SE, and the gap in logits."""
    residual, variance, n, earned = np.column_stack([on_form, rest])
    n = np.maximum(n, 1)
    observed, expected = ((np.clip(x, 0, n) + 0.5) / (n + 1) for x in (earned, earned - residual))
    logits = scipy.special.logit(observed) - scipy.special.logit(expected)
    gaps = item_gaps(np.stack([residual, variance, n]), np.ones(2, dtype=int))[0]
    return gaps[0] - gaps[1], float(np.sqrt(((variance + 0.5) / n**2).sum())), logits[0] - logits[1]
