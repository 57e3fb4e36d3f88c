"""What is wrong with a set of answer sheets: a usual repair, plain misfit, or lost marks."""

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
    finding: str  # follows "The 200 answer sheets", as `cause` does
    cause: str | None
    remedy: str
    forms: tuple[str | None, ...]  # on which it was found
    holds: bool = True
    is_repaired: bool = False
    is_gross: bool = False  # too wide for a few wrong items to explain
    is_absence: bool = False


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
    """`sheets` has one reading for each form. The parameters of `banked` items may be at fault."""
    usual = [_likeliest(given, propose_repairs(given, forms, banked)) for given in sheets]
    guessed = [_likeliest(given, [propose_commonest_key(given, forms)]) for given in sheets]
    tries = [usual, guessed]
    # Under a wholly wrong key, some usual repair is always a little better than none.
    if _total_gain(sheets, usual) < NEARLY_AS_GOOD * _total_gain(sheets, guessed):
        tries.reverse()
    faults = (_repaired(sheets, repairs, evidence, scale) for repairs in tries)
    return next(filter(None, faults), None) or _unexplained(sheets)


def _total_gain(sheets: Sequence[Reading], repairs: Sequence[Repair | None]) -> float:
    return sum(_gain(given, own) for given, own in zip(sheets, repairs, strict=True) if own)


def _gain(given: Reading, repair: Repair) -> float:
    gain = repair.reading.log_likelihood.sum() - given.log_likelihood.sum()
    return float(gain - np.log(repair.choices))


def _likeliest(given: Reading, repairs: Iterable[Repair | None]) -> Repair | None:
    """The best, if any is likelier than the sheets as given. It names the next if they tie."""
    gains = [(_gain(given, repair), repair) for repair in repairs if repair]
    most = max((gain for gain, _ in gains), default=0)
    if most <= 0:
        return None
    tied = [(gain, repair) for gain, repair in gains if gain >= (1 - TIED) * most]
    best, *others = (
        max((own for own in tied if own[1].remedy == remedy), key=lambda own: round(own[0]))[1]
        for remedy in dict.fromkeys(repair.remedy for _, repair in tied)
    )
    rival = next(iter(others), None)
    if rival is None:
        return best
    cause = f"{best.cause}, or else they {rival.cause}"
    return replace(best, cause=cause, remedy=f"{best.remedy} Or else: {rival.remedy}")


def _repaired(
    sheets: Sequence[Reading],
    repairs: Sequence[Repair | None],
    evidence: float,
    scale: ScaleSettings | None,
) -> Fault | None:
    """A repair must be far likelier, leave little misfit, and change the results."""
    pairs = [(given, repair) for given, repair in zip(sheets, repairs, strict=True) if repair]
    if not pairs:
        return None
    gain = sum(_gain(*pair) for pair in pairs)
    # One drifting item can pass for a short shift, and a shift loses the item at its end, so the
    # worst item counts neither before nor after.
    before = reduce(add, (_without_worst(given) for given, _ in pairs))
    after = reduce(add, (_without_worst(repair.reading) for _, repair in pairs))
    left = RESTORED if all(repair.choices == 1 for _, repair in pairs) else RESTORED_AFTER_SEARCH
    restores = before.z >= CLEAR_Z and (after.excess <= left * before.excess or after.z < 2)
    is_plain = gain >= sum(repair.plain_gain * given.examinees for given, repair in pairs)
    is_plain &= bool(after.size < USUAL_MISFIT or after.z < CLEAR_Z or restores)
    if any(repair.remedy.startswith(CORRECT_THE_BANK) for _, repair in pairs):
        # Other slopes suit many faults a little, so the bank is blamed only if nothing is left.
        left_over = sum_misfit(repair.reading for _, repair in pairs)
        if left_over.size >= SLIGHT_MISFIT and left_over.z >= CLEAR_Z - 1:
            return None
    if gain < evidence or not (is_plain or (restores and not pairs[0][1].is_read_off)):
        return None
    harm = _harm([(given, repair.reading) for given, repair in pairs], scale)
    # Scrambled answers can keep their total, and yet make every band and subtest score wrong.
    holds = harm.reaches(REPAIR_MATTERS) or bool(before.size >= GROSS_MISFIT)
    if not (holds or harm.reaches()):
        return None
    # A form with a sheet or two can favour a repair by chance.
    clear = [(g, r) for g, r in pairs if _gain(g, r) >= min(EVIDENCE, gain / len(pairs))]
    clear.sort(key=lambda pair: -_gain(*pair))
    return Fault(
        f"do not fit as they stand, and repairing them {harm}",
        "; others ".join(list(dict.fromkeys(repair.cause for _, repair in clear))[:2]),
        clear[0][1].remedy,
        tuple(given.booklet.form for given, _ in pairs),
        holds=holds,
        is_repaired=True,
        is_gross=bool(before.size >= GROSS_MISFIT),
    )


def _harm(pairs: list[tuple[Reading, Reading]], scale: ScaleSettings | None) -> Harm:
    """Of mending each form's sheets: through the known items, or through all if that is more."""
    now, mended = np.hstack([(given.thetas(), own.thetas()) for given, own in pairs])
    harms = [Harm.between(now, mended, None if any(own.own for _, own in pairs) else scale)]
    if any(own.own for _, own in pairs):
        now, mended = np.hstack([given.thetas_beside(own) for given, own in pairs])
        harms.append(Harm.between(now, mended, None))
    return max(harms, key=lambda harm: harm.change)


def _without_worst(given: Reading) -> Misfit:
    z = np.abs(item_gaps(given.sums, given.points)[1])
    return Misfit.of(given.sums * (z < z.max(initial=0)), given.points)


def _unexplained(sheets: Sequence[Reading]) -> Fault | None:
    """Misfit far beyond what teaching makes, though no usual repair mends it."""
    misfit = sum_misfit(sheets)
    is_long = max(len(given.known) for given in sheets) >= FEWEST_ITEMS
    if not (is_long and misfit.z >= CLEAR_Z and misfit.size >= USUAL_MISFIT):
        return None
    forms, n = tuple(given.booklet.form for given in sheets), sum(g.examinees for g in sheets)
    rate = float(np.nanmean(np.hstack([given.shares for given in sheets])))
    by_luck = sum(
        (g.log_likelihood_of_guessing(rate) - g.log_likelihood_of_known).sum() for g in sheets
    )
    is_random = n >= SMALLEST_UNEXPLAINED and by_luck >= max(EVIDENCE, n)
    if not (is_random or (misfit.z >= CERTAIN_Z and misfit.size >= GROSS_MISFIT)):
        return None
    finding = (
        f"do not fit: their items' means are {misfit.size:.0%} of the points away from what "
        f"their scores predict (chi-square {misfit.chi2 / misfit.df:.1f} for each df)"
    )
    largest = max(sheets, key=lambda given: float(given.misfit.excess))
    cause, remedy = explain_blanks(largest, [item for item, _ in find_outlying_items(largest, 0.2)])
    if is_random:
        guessed = "look like random marks, as under another test's key or in scrambled columns"
        return Fault(finding, cause or guessed, remedy, forms)
    if n >= SMALLEST_UNEXPLAINED and misfit.size**2 >= GROSS_MISFIT**2 + CLASS_MISFIT / n:
        return Fault(finding, cause, remedy, forms)
    cause = "may be a class that was taught differently, or that shared its answers"
    return Fault(finding, cause, "Look at the sheets.", forms, holds=False)


def explain_blanks(given: Reading, items: list[Item]) -> tuple[str | None, str]:
    """The cause and remedy for misfitting items: their blanks, if those are many."""
    blank = [i.id for i, share in zip(items, given.blank_shares(items), strict=True) if share > 0.3]
    if not blank:
        return None, "Check that the responses, the key and the bank are all of this test."
    return (
        f"are often blank on {listed(blank)}, as if a page or a part of the file were lost",
        "Supply the missing responses. If time ran out, set `trailing_omits` in [responses]; if "
        "the items were not given, mark them as not administered.",
    )


def find_outlying_items(given: Reading, gap: float = GROSS_GAP) -> list[tuple[Item, float]]:
    """Items whose mean is clearly and far from what the other items predict, with that gap."""
    if len(given.known) < FEWEST_ITEMS:
        return []
    gaps, z = item_gaps(given.sums, given.points)
    return [
        (item, float(own))
        for item, own, evidence in zip(given.known, gaps, z, strict=True)
        if abs(own) >= gap and abs(evidence) >= GAP_Z
    ]


def lies_in_few_items(given: Reading) -> bool:
    """Whether a few items hold most of the misfit, and so are the ones to name."""
    odd = np.isin([i.id for i in given.known], [item.id for item, _ in find_outlying_items(given)])
    rest = replace(
        given, parameters={i.id: given.parameters[i.id] for i in compress(given.known, ~odd)}
    )
    return bool(0 < odd.sum() <= len(odd) / 4 and rest.misfit.size < USUAL_MISFIT)


def measure_item_harm(given: Reading, items: Iterable[Item], scale: ScaleSettings | None) -> Harm:
    """What leaving these items out of theta would change."""
    without = given.thetas(without={item.id for item in items})
    return Harm.between(given.thetas(), without, scale)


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
        diagnose_extremes(shares, forms, cohort.shares)
        or _wild_items(given, cohort, len(shares), forms)
        or _lost_marks(given, cohort, len(shares), forms)
        or _score_never_given(given, forms)
        or _at_chance(given, shares, forms)
    )


def diagnose_extremes(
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
        odd += [item for item, _ in find_outlying_items(given, gap) if item not in odd]
    if not odd or abs((harm := measure_item_harm(given, odd, None)).shift) < GROSS_SHIFT:
        return None
    finding = (
        f"are far out of line on {counted(len(odd), 'item')}: {listed(item.id for item in odd)}. "
        f"Leaving those out {harm}"
    )
    cause, remedy = explain_blanks(given, odd)
    # Teaching can put a class far ahead or behind on one item, but hardly on all its sheets.
    marks = given.marks[odd[0].column]
    is_uniform = np.unique(marks, return_counts=True)[1].max() >= NEARLY_ALL * len(marks)
    return Fault(finding, cause, remedy, forms, holds=bool(len(odd) > 1 or cause or is_uniform))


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
