"""Faults that no residual shows: sheets at an extreme, lost marks, and scores never given."""

from collections.abc import Sequence

import numpy as np

from ....psychometrics.arrays import Floats
from ....schemas.errors import counted, listed
from .diagnosis import (
    CLASS_GAP,
    FEWEST_ITEMS,
    GROSS_GAP,
    SMALLEST_UNEXPLAINED,
    Fault,
    blank_cause,
    harm_of_items,
    outlying_items,
)
from .readings import Reading, chance_of_each_score
from .repairs import SCAN_AGAIN

NEARLY_ALL = 0.9
STRIKING = 45.0  # the log of the odds against it, at the rate that the rest of the form shows
MANY_MORE_BLANKS = 0.25  # of the answers
GROSS_SHIFT = 0.1  # SDs
FEWEST_EXPECTED = 30  # times that a score should have been given


def diagnose_beside_form(sheets: Sequence[Reading], cohorts: Sequence[Reading]) -> Fault | None:
    """`sheets` has one reading for each form, and `cohorts` a sample of the rest of that form."""
    given, cohort = max(zip(sheets, cohorts, strict=True), key=lambda pair: pair[0].examinees)
    if len(given.booklet.operational) < FEWEST_ITEMS:
        return None
    forms = tuple(own.booklet.form for own in sheets)
    shares = np.concatenate([own.shares for own in sheets])
    if np.isnan(shares).mean() >= NEARLY_ALL and np.isnan(cohort.shares).mean() < 0.5:
        cause = "were lost in the export, or these examinees were all absent"
        is_many = len(shares) >= SMALLEST_UNEXPLAINED
        return Fault("are nearly all blank", cause, SCAN_AGAIN, forms, is_many, is_absence=True)
    if not len(shares := shares[np.isfinite(shares)]):
        return None
    return (
        at_an_extreme(shares, forms, cohort.shares)
        or _wild_items(given, cohort, len(shares), forms)
        or _lost_marks(given, cohort, len(shares), forms)
        or _score_never_given(given, forms)
        or _at_chance(given, shares, forms)
    )


def at_an_extreme(
    shares: Floats, forms: tuple[str | None, ...], others: Floats | None = None
) -> Fault | None:
    """From each sheet's share of the points. Any model fits those with none, or all."""
    for end, what, cause in (
        (0, "no points at all", "were filled in with one value, or no answer matches the key"),
        (1, "full marks", "were filled in with the key, or their wrong answers were left out"),
    ):
        usual = 0.1 if others is None else max(float(np.mean(others == end)), 1e-3)
        there = shares[np.isfinite(shares)] == end
        if there.sum() * np.log(usual) < -STRIKING and there.mean() >= NEARLY_ALL:
            return Fault(f"nearly all have {what}", cause, "Check the key and the export.", forms)
    return None


def _wild_items(
    given: Reading, cohort: Reading, n: int, forms: tuple[str | None, ...]
) -> Fault | None:
    items = list(given.booklet.operational)
    here, elsewhere = given.blank_shares(items), cohort.blank_shares(items)
    lost = (here >= NEARLY_ALL) & (n * np.log(elsewhere.clip(0.01)) < -STRIKING)
    odd = [item for item, is_lost in zip(items, lost, strict=True) if is_lost]
    if given.examinees >= SMALLEST_UNEXPLAINED:
        gap = float(np.sqrt(GROSS_GAP**2 + CLASS_GAP / given.examinees))
        odd += [item for item, _ in outlying_items(given, gap) if item not in odd]
    if not odd or abs((harm := harm_of_items(given, odd, None)).shift) < GROSS_SHIFT:
        return None
    finding = (
        f"are far out of line on {counted(len(odd), 'item')}: {listed(item.id for item in odd)}. "
        f"Leaving those out {harm}"
    )
    return Fault(finding, *blank_cause(given, odd), forms)


def _lost_marks(
    given: Reading, cohort: Reading, n: int, forms: tuple[str | None, ...]
) -> Fault | None:
    here, elsewhere = (
        float(np.mean(own.unread[np.isfinite(own.shares)].tolist() or [0]))
        for own in (given, cohort)
    )
    if n < SMALLEST_UNEXPLAINED or here < elsewhere + MANY_MORE_BLANKS:
        return None
    finding = f"have {here:.0%} of their answers omitted or unreadable, against {elsewhere:.0%}"
    return Fault(finding, "were marked too faintly to scan, or lost answers", SCAN_AGAIN, forms)


def _score_never_given(given: Reading, forms: tuple[str | None, ...]) -> Fault | None:
    """On items of several points, at the sheets' own mean and SD."""
    if given.examinees < SMALLEST_UNEXPLAINED or not given.known or given.points.max() < 2:
        return None
    graded = given.points > 1
    expected = given.grid.expected_counts(given.codes)[:, graded].sum(axis=1)
    scores = given.codes[:, graded]
    seen = np.bincount(scores[scores >= 0], minlength=len(expected))
    due = expected >= max(FEWEST_EXPECTED, 0.03 * seen.sum())
    if not (absent := np.flatnonzero(due & (seen <= 0.01 * expected))).size:
        return None
    finding = (
        f"never earn {listed(absent)} points on an item of several, where about "
        f"{expected[absent].sum():,.0f} such scores are expected"
    )
    return Fault(finding, "were marked on another scale, or recoded", SCAN_AGAIN, forms)


def _at_chance(given: Reading, shares: Floats, forms: tuple[str | None, ...]) -> Fault | None:
    """Only noted: where the model allows for guessing, a very weak class looks just the same."""
    items = given.booklet.operational
    if not all(item.key for item in items) or len(shares) < SMALLEST_UNEXPLAINED:
        return None
    chance = max(0.25, float(np.mean([chance_of_each_score(item)[1] for item in items])))
    if shares.mean() > chance + 0.02 or shares.var() > 1.5 * chance * (1 - chance) / len(items):
        return None
    cause = "were guessed throughout, or are not answers to this test"
    return Fault("score no better than chance", cause, "Look at the sheets.", forms, holds=False)
