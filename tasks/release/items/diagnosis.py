"""What is wrong with a set of answer sheets: a known mistake, unexplained misfit or lost marks."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import compress
from operator import add

import numpy as np

from ....psychometrics.arrays import Floats
from ....psychometrics.screening.misfit import Misfit, item_gaps
from ....schemas.errors import counted, listed
from ....schemas.study.shared import ScaleSettings
from ...validation.forms import Booklet, Item
from ..evidence import Harm
from .readings import Reading, chance_of_each_score
from .repairs import CORRECT_THE_BANK, SCAN_AGAIN, Repair, propose_commonest_key, propose_repairs

# The log-likelihood ratio that names a repair. A group or a run is one of many that were searched.
EVIDENCE, EVIDENCE_FOR_A_FORM = 15.0, 8.0
CLEAR_Z, CERTAIN_Z = 4.0, 6.0
TIED, NEARLY_AS_GOOD = 0.08, 0.7  # shares of the best gain
RESTORED, RESTORED_AFTER_SEARCH = 1 / 2, 1 / 3  # of the misfit may remain after a repair
SLIGHT_MISFIT, USUAL_MISFIT = 0.05, 0.09
GROSS_MISFIT = 0.14  # the RMS gap in item means. Between two countries it is about 0.1.
# A real class shares its lessons, and sometimes its answers. Divided by a set's size, these are
# added to the squared limits for its RMS gap and for one item's gap.
CLASS_MISFIT, CLASS_GAP, SMALLEST_UNEXPLAINED = 0.5, 5.0, 20
GROSS_GAP, GAP_Z = 0.3, 4.5  # for one item
REPAIR_MATTERS = 0.05  # SDs
FEWEST_ITEMS = 8  # on a shorter test, real groups differ as much as mistakes do

NEARLY_ALL = 0.9
STRIKING = 45.0  # the log of the odds against it, at the rate that the rest of the form shows
MANY_MORE_BLANKS = 0.25  # of the answers
GROSS_SHIFT = 0.1  # SDs
FEWEST_EXPECTED = 30  # times that a score should have been given


@dataclass(frozen=True)
class Fault:
    """A diagnosis of a set of answer sheets, worded as parts of a finding."""

    finding: str  # completes "The 200 answer sheets ..."
    cause: str | None  # completes "They ..."
    remedy: str
    forms: tuple[str | None, ...]  # on which it was found
    holds: bool = True
    is_repaired: bool = False  # a known repair mends it
    is_gross: bool = False  # too wide for a few wrong items to explain
    is_absence: bool = False  # nearly all the sheets are blank


def sum_misfit(readings: Iterable[Reading]) -> Misfit:
    """The misfit of one set of examinees, whose sheets are on these forms."""
    return reduce(add, (reading.misfit for reading in readings))


def diagnose(
    sheets: Sequence[Reading],
    forms: Sequence[Booklet],
    scale: ScaleSettings | None,
    banked: Collection[str] = (),
    evidence: float = EVIDENCE,
) -> Fault | None:
    """The fault of a set of sheets, given as one reading for each form. None if they fit.

    The parameters of `banked` items may be blamed. `evidence` is the log-likelihood gain that a
    repair needs.
    """
    usual = [_choose_repair(reading, propose_repairs(reading, forms, banked)) for reading in sheets]
    guessed = [
        _choose_repair(reading, [propose_commonest_key(reading, forms)]) for reading in sheets
    ]
    tries = [usual, guessed]
    # Under a wholly wrong key, some usual repair is always a little better than none.
    if _sum_gains(sheets, usual) < NEARLY_AS_GOOD * _sum_gains(sheets, guessed):
        tries.reverse()
    faults = (_judge_repairs(sheets, repairs, evidence, scale) for repairs in tries)
    return next(filter(None, faults), None) or _find_unexplained_misfit(sheets)


def _sum_gains(sheets: Sequence[Reading], repairs: Sequence[Repair | None]) -> float:
    return sum(
        _compute_gain(reading, repair)
        for reading, repair in zip(sheets, repairs, strict=True)
        if repair
    )


def _compute_gain(reading: Reading, repair: Repair) -> float:
    """The repair's gain in log-likelihood, less the log of the number of repairs searched."""
    gain = repair.reading.log_likelihood.sum() - reading.log_likelihood.sum()
    return float(gain - np.log(repair.choices))


def _choose_repair(reading: Reading, repairs: Iterable[Repair | None]) -> Repair | None:
    """The repair that gains most, if any gains. Its text names a rival that nearly ties."""
    gains = [(_compute_gain(reading, repair), repair) for repair in repairs if repair]
    most = max((gain for gain, _ in gains), default=0)
    if most <= 0:
        return None
    tied = [(gain, repair) for gain, repair in gains if gain >= (1 - TIED) * most]
    best, *others = (
        max((pair for pair in tied if pair[1].remedy == remedy), key=lambda pair: round(pair[0]))[1]
        for remedy in dict.fromkeys(repair.remedy for _, repair in tied)
    )
    rival = next(iter(others), None)
    if rival is None:
        return best
    cause = f"{best.cause}, or else they {rival.cause}"
    return replace(best, cause=cause, remedy=f"{best.remedy} Or else: {rival.remedy}")


def _judge_repairs(
    sheets: Sequence[Reading],
    repairs: Sequence[Repair | None],
    evidence: float,
    scale: ScaleSettings | None,
) -> Fault | None:
    """A fault, if the repairs are far likelier, leave little misfit and change the results."""
    pairs = [(reading, repair) for reading, repair in zip(sheets, repairs, strict=True) if repair]
    if not pairs:
        return None
    gain = sum(_compute_gain(*pair) for pair in pairs)
    # One drifting item can pass for a short shift, and a shift loses the item at its end, so the
    # worst item counts neither before nor after.
    before = reduce(add, (_measure_misfit_without_worst(reading) for reading, _ in pairs))
    after = reduce(add, (_measure_misfit_without_worst(repair.reading) for _, repair in pairs))
    allowed_share = (
        RESTORED if all(repair.choices == 1 for _, repair in pairs) else RESTORED_AFTER_SEARCH
    )
    restores = before.z >= CLEAR_Z and (
        after.excess <= allowed_share * before.excess or after.z < 2
    )
    is_decisive = gain >= sum(repair.plain_gain * reading.examinees for reading, repair in pairs)
    is_decisive &= bool(after.size < USUAL_MISFIT or after.z < CLEAR_Z or restores)
    if any(repair.remedy.startswith(CORRECT_THE_BANK) for _, repair in pairs):
        # Other slopes suit many faults a little, so the bank is blamed only if nothing is left.
        left_over = sum_misfit(repair.reading for _, repair in pairs)
        if left_over.size >= SLIGHT_MISFIT and left_over.z >= CLEAR_Z - 1:
            return None
    if gain < evidence or not (is_decisive or (restores and not pairs[0][1].is_read_off)):
        return None
    harm = _measure_repair_harm([(reading, repair.reading) for reading, repair in pairs], scale)
    # Scrambled answers can keep their total, and yet make every band and subtest score wrong.
    holds = harm.reaches(REPAIR_MATTERS) or bool(before.size >= GROSS_MISFIT)
    if not (holds or harm.reaches()):
        return None
    # A form with a sheet or two can favour a repair by chance.
    clear = [pair for pair in pairs if _compute_gain(*pair) >= min(EVIDENCE, gain / len(pairs))]
    clear.sort(key=lambda pair: -_compute_gain(*pair))
    return Fault(
        finding=f"do not fit as they stand, and repairing them {harm}",
        cause="; others ".join(list(dict.fromkeys(repair.cause for _, repair in clear))[:2]),
        remedy=clear[0][1].remedy,
        forms=tuple(reading.booklet.form for reading, _ in pairs),
        holds=holds,
        is_repaired=True,
        is_gross=bool(before.size >= GROSS_MISFIT),
    )


def _measure_repair_harm(pairs: list[tuple[Reading, Reading]], scale: ScaleSettings | None) -> Harm:
    """The change in thetas from the known items, or from all items if that is larger."""
    now, mended = np.hstack([(reading.thetas(), repaired.thetas()) for reading, repaired in pairs])
    has_local_items = any(repaired.local_items for _, repaired in pairs)
    harms = [Harm.between(now, mended, None if has_local_items else scale)]
    if has_local_items:
        now, mended = np.hstack([reading.compare_thetas(repaired) for reading, repaired in pairs])
        harms.append(Harm.between(now, mended, None))
    return max(harms, key=lambda harm: harm.change)


def _measure_misfit_without_worst(reading: Reading) -> Misfit:
    z = np.abs(item_gaps(reading.sums, reading.points)[1])
    return Misfit.of(reading.sums * (z < z.max(initial=0)), reading.points)


def _find_unexplained_misfit(sheets: Sequence[Reading]) -> Fault | None:
    """Misfit far beyond what teaching makes, though no usual repair mends it."""
    misfit = sum_misfit(sheets)
    is_long = max(len(reading.known) for reading in sheets) >= FEWEST_ITEMS
    if not (is_long and misfit.z >= CLEAR_Z and misfit.size >= USUAL_MISFIT):
        return None
    forms, n = tuple(reading.booklet.form for reading in sheets), sum(g.examinees for g in sheets)
    rate = float(np.nanmean(np.hstack([reading.shares for reading in sheets])))
    guessing_gain = sum(
        (g.log_likelihood_of_guessing(rate) - g.log_likelihood_of_known).sum() for g in sheets
    )
    is_random = n >= SMALLEST_UNEXPLAINED and guessing_gain >= max(EVIDENCE, n)
    if not (is_random or (misfit.z >= CERTAIN_Z and misfit.size >= GROSS_MISFIT)):
        return None
    finding = (
        f"do not fit: their items' means are {misfit.size:.0%} of the points away from what "
        f"their scores predict (chi-square {misfit.chi2 / misfit.df:.1f} for each df)"
    )
    largest = max(sheets, key=lambda reading: float(reading.misfit.excess))
    cause, remedy = explain_blanks(largest, [item for item, _ in find_outlying_items(largest, 0.2)])
    if is_random:
        guessed = "look like random marks, as under another test's key or in scrambled columns"
        return Fault(finding=finding, cause=cause or guessed, remedy=remedy, forms=forms)
    if n >= SMALLEST_UNEXPLAINED and misfit.size**2 >= GROSS_MISFIT**2 + CLASS_MISFIT / n:
        return Fault(finding=finding, cause=cause, remedy=remedy, forms=forms)
    cause = "may be a class that was taught differently, or that shared its answers"
    return Fault(
        finding=finding, cause=cause, remedy="Look at the sheets.", forms=forms, holds=False
    )


def explain_blanks(reading: Reading, items: list[Item]) -> tuple[str | None, str]:
    """The cause and remedy for misfitting items: their blanks, if those are many."""
    blank = [
        i.id for i, share in zip(items, reading.blank_shares(items), strict=True) if share > 0.3
    ]
    if not blank:
        return None, "Check that the responses, the key and the bank are all of this test."
    return (
        f"are often blank on {listed(blank)}, as if a page or a part of the file were lost",
        "Supply the missing responses. If time ran out, set `trailing_omits` in [responses]; if "
        "the items were not given, mark them as not administered.",
    )


def find_outlying_items(reading: Reading, gap: float = GROSS_GAP) -> list[tuple[Item, float]]:
    """Items whose mean is clearly and far from what the other items predict, with that gap."""
    if len(reading.known) < FEWEST_ITEMS:
        return []
    gaps, z = item_gaps(reading.sums, reading.points)
    return [
        (item, float(item_gap))
        for item, item_gap, evidence in zip(reading.known, gaps, z, strict=True)
        if abs(item_gap) >= gap and abs(evidence) >= GAP_Z
    ]


def lies_in_few_items(reading: Reading) -> bool:
    """Whether a few items hold most of the misfit, and so are the ones to name."""
    is_outlying = np.isin(
        [i.id for i in reading.known], [item.id for item, _ in find_outlying_items(reading)]
    )
    rest = replace(
        reading,
        parameters={i.id: reading.parameters[i.id] for i in compress(reading.known, ~is_outlying)},
    )
    return bool(0 < is_outlying.sum() <= len(is_outlying) / 4 and rest.misfit.size < USUAL_MISFIT)


def measure_item_harm(reading: Reading, items: Iterable[Item], scale: ScaleSettings | None) -> Harm:
    """What leaving these items out of theta would change."""
    without = reading.thetas(without={item.id for item in items})
    return Harm.between(reading.thetas(), without, scale)


def diagnose_beside_form(sheets: Sequence[Reading], cohorts: Sequence[Reading]) -> Fault | None:
    """A fault that shows against the rest of the form, such as blank sheets or lost items.

    `sheets` has one reading for each form, and `cohorts` a sample of the rest of that form.
    """
    reading, cohort = max(zip(sheets, cohorts, strict=True), key=lambda pair: pair[0].examinees)
    if len(reading.booklet.operational) < FEWEST_ITEMS:
        return None
    forms = tuple(on_form.booklet.form for on_form in sheets)
    shares = np.concatenate([on_form.shares for on_form in sheets])
    if np.isnan(shares).mean() >= NEARLY_ALL and np.isnan(cohort.shares).mean() < 0.5:
        cause = "were lost in the export, or these examinees were all absent"
        is_many = len(shares) >= SMALLEST_UNEXPLAINED
        return Fault(
            finding="are nearly all blank",
            cause=cause,
            remedy=SCAN_AGAIN,
            forms=forms,
            holds=is_many,
            is_absence=True,
        )
    if not len(shares := shares[np.isfinite(shares)]):
        return None
    return (
        diagnose_extremes(shares, forms, cohort.shares)
        or _find_wild_items(reading, cohort, len(shares), forms)
        or _find_lost_marks(reading, cohort, len(shares), forms)
        or _find_unused_scores(reading, forms)
        or _find_chance_scores(reading, shares, forms)
    )


def diagnose_extremes(
    shares: Floats, forms: tuple[str | None, ...], others: Floats | None = None
) -> Fault | None:
    """A fault if nearly all sheets have no points or full marks, which any model would fit.

    `shares` has each sheet's share of the points, and `others` the same for the rest of the form.
    """
    for end, what, cause in (
        (0, "no points at all", "were filled in with one value, or no answer matches the key"),
        (1, "full marks", "were filled in with the key, or their wrong answers were left out"),
    ):
        base_rate = 0.1 if others is None else max(float(np.mean(others == end)), 1e-3)
        is_at_end = shares[np.isfinite(shares)] == end
        if is_at_end.sum() * np.log(base_rate) < -STRIKING and is_at_end.mean() >= NEARLY_ALL:
            return Fault(
                finding=f"nearly all have {what}",
                cause=cause,
                remedy="Check the key and the export.",
                forms=forms,
            )
    return None


def _find_wild_items(
    reading: Reading, cohort: Reading, n: int, forms: tuple[str | None, ...]
) -> Fault | None:
    """Items that these sheets nearly all lack, or score far out of line on."""
    items = list(reading.booklet.operational)
    here, elsewhere = reading.blank_shares(items), cohort.blank_shares(items)
    lost = (here >= NEARLY_ALL) & (n * np.log(elsewhere.clip(0.01)) < -STRIKING)
    outlying = [item for item, is_lost in zip(items, lost, strict=True) if is_lost]
    if reading.examinees >= SMALLEST_UNEXPLAINED:
        gap = float(np.sqrt(GROSS_GAP**2 + CLASS_GAP / reading.examinees))
        outlying += [item for item, _ in find_outlying_items(reading, gap) if item not in outlying]
    if (
        not outlying
        or abs((harm := measure_item_harm(reading, outlying, None)).shift) < GROSS_SHIFT
    ):
        return None
    finding = (
        f"are far out of line on {counted(len(outlying), 'item')}: "
        f"{listed(item.id for item in outlying)}. "
        f"Leaving those out {harm}"
    )
    cause, remedy = explain_blanks(reading, outlying)
    # Teaching can put a class far ahead or behind on one item, but hardly on all its sheets.
    marks = reading.marks[outlying[0].column]
    is_uniform = np.unique(marks, return_counts=True)[1].max() >= NEARLY_ALL * len(marks)
    return Fault(
        finding=finding,
        cause=cause,
        remedy=remedy,
        forms=forms,
        holds=bool(len(outlying) > 1 or cause or is_uniform),
    )


def _find_lost_marks(
    reading: Reading, cohort: Reading, n: int, forms: tuple[str | None, ...]
) -> Fault | None:
    """Far more omitted or unreadable answers than the rest of the form has."""
    here, elsewhere = (
        float(np.mean(sheets.unread[np.isfinite(sheets.shares)].tolist() or [0]))
        for sheets in (reading, cohort)
    )
    if n < SMALLEST_UNEXPLAINED or here < elsewhere + MANY_MORE_BLANKS:
        return None
    finding = f"have {here:.0%} of their answers omitted or unreadable, against {elsewhere:.0%}"
    return Fault(
        finding=finding,
        cause="were marked too faintly to scan, or lost answers",
        remedy=SCAN_AGAIN,
        forms=forms,
    )


def _find_unused_scores(reading: Reading, forms: tuple[str | None, ...]) -> Fault | None:
    """A score on polytomous items that is expected often and is hardly ever given."""
    if reading.examinees < SMALLEST_UNEXPLAINED or not reading.known or reading.points.max() < 2:
        return None
    graded = reading.points > 1
    expected = reading.grid.expected_counts(reading.codes)[:, graded].sum(axis=1)
    scores = reading.codes[:, graded]
    seen = np.bincount(scores[scores >= 0], minlength=len(expected))
    due = expected >= max(FEWEST_EXPECTED, 0.03 * seen.sum())
    if not (absent := np.flatnonzero(due & (seen <= 0.01 * expected))).size:
        return None
    finding = (
        f"never earn {listed(absent)} points on an item of several, where about "
        f"{expected[absent].sum():,.0f} such scores are expected"
    )
    return Fault(
        finding=finding,
        cause="were marked on another scale, or recoded",
        remedy=SCAN_AGAIN,
        forms=forms,
    )


def _find_chance_scores(
    reading: Reading, shares: Floats, forms: tuple[str | None, ...]
) -> Fault | None:
    """Scores at chance level. They are only noted, since a very weak class looks the same."""
    items = reading.booklet.operational
    if not all(item.key for item in items) or len(shares) < SMALLEST_UNEXPLAINED:
        return None
    chance = max(0.25, float(np.mean([chance_of_each_score(item)[1] for item in items])))
    if shares.mean() > chance + 0.02 or shares.var() > 1.5 * chance * (1 - chance) / len(items):
        return None
    cause = "were guessed throughout, or are not answers to this test"
    return Fault(
        finding="score no better than chance",
        cause=cause,
        remedy="Look at the sheets.",
        forms=forms,
        holds=False,
    )
