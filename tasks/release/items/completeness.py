"""Checks that no item, bank row or response is missing or copied, and that parameters are sane."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np
import polars as pl

from ....psychometrics import Population
from ....psychometrics.irt.cohort import presumed_population
from ....schemas.checks import Check, passed, subject_of_set
from ....schemas.errors import counted, listed
from ...cache.store import StoredFile
from ...cache.task import cached_task
from ...calibration.tally import Tally
from ...validation.bank import build_items, read_parameters, read_prior
from ...validation.forms import STATES, Sitting, list_operational_ids, scan_codes
from ...validation.plan import Blueprint
from ..evidence import find_copies
from ..runs import BANK, Run

NAMED = 40  # items in one finding
HANDFUL, FEW = 10, 30  # answers; bounds on the fewest allowed, half the items' median
FIXED_FORM = 0.9  # of the items are given to each examinee

# In logits for one SD of theta. A slope just below 0 moves no score, so it is only noted.
NEGATIVE, STEEPEST = -0.3, 10.0
TIMES_USUAL = 5  # times the median slope, which is absurd too if above STEEPEST / 2
CLEAR_Z = 3.0
FARTHEST = 15.0  # logits from the mean theta to a step


@dataclass(frozen=True)
class DeclaredItems:
    """What the study says about its items."""

    has_bank: bool
    has_items_file: bool
    new_items: bool  # whatever the bank lacks is meant to be calibrated
    recalibrate: tuple[str, ...]


def _hold_items(
    check: str, items: Sequence[str], examinees: int | None, finding: str, cause: str, remedy: str
) -> Check:
    """A hold on a set of items, whose count and ids replace the {} in `finding`."""
    finding = finding.replace("{}", f"{counted(len(items), 'item')} ({listed(items, NAMED)})")
    return Check(
        check=check,
        subject=subject_of_set(items),
        verdict="held",
        finding=finding,
        examinees=examinees,
        likely_cause=cause,
        remedy=remedy,
    )


@cached_task("completeness")
def check_completeness(
    blueprint: Blueprint,
    sittings: list[Sitting],
    tallies: list[list[StoredFile]],
    declared: DeclaredItems,
) -> list[Check]:
    """Check for items that are new, have vanished, have few answers or have another D.

    `sittings` are those of every battery, and `tallies` has each one's counts by chunk.
    """
    administered, eligible = Counter[str](), Counter[str]()
    for sitting, of_form in zip(sittings, tallies, strict=True):
        tally, booklet = Tally.of(of_form), sitting.booklet
        not_administered = dict(
            zip(booklet.items, tally.states[list(STATES).index("not_administered")], strict=True)
        )
        eligible.update({item.id: int(tally.attempted) for item in booklet.operational})
        administered.update(
            {i.id: int(tally.attempted - not_administered[i]) for i in booklet.operational}
        )
    bank = blueprint.bank
    checks = [*_check_few_answers(bank, blueprint, administered)]
    if declared.has_bank:
        checks += _check_new_items(bank, blueprint, administered, declared)
        checks += _check_vanished_items(bank, blueprint, administered, eligible, declared)
        checks += _check_mixed_metrics(bank, blueprint, administered)
    return checks


def _check_new_items(
    bank: pl.DataFrame, blueprint: Blueprint, administered: Counter[str], declared: DeclaredItems
) -> Iterator[Check]:
    items = {item.id: item for form in blueprint.forms for item in form.items}
    linked = {i.battery for form in blueprint.forms for i in form.items if i.role == "anchor"}
    expected = {*blueprint.fixed, *declared.recalibrate}
    new = [i for i in administered if i not in expected and items[i].battery not in linked]
    if declared.new_items or not new:
        yield passed("new_items", "Every counted item is in the bank, or is declared as new.")
        return
    spare = {name.lstrip("0"): name for name in bank["item_id"] if name not in items}
    cause, remedy = "They are new items, or columns that are not items.", ""
    if alike := [item for item in new if item.lstrip("0") in spare]:
        cause = f"Leading zeros were lost: {alike[0]} is {spare[alike[0].lstrip('0')]} in the bank."
        remedy = "Restore the ids, and keep a spreadsheet from reading them as numbers."
    elif len(new) > len(administered) / 2:
        cause = "The bank was cut short, or is another test's."
    yield _hold_items(
        "new_items",
        new,
        max(administered[item] for item in new),
        "The bank lacks {} that would count, but the study declares no new items.",
        cause,
        remedy
        or "Correct the bank, or list a column that is no item under `keep` or `ignore`. If the "
        "items are new, set `new_items = true` in [model], or give the anchors their role.",
    )


def _check_vanished_items(
    bank: pl.DataFrame,
    blueprint: Blueprint,
    administered: Counter[str],
    eligible: Counter[str],
    declared: DeclaredItems,
) -> Iterator[Check]:
    """Hold banked items that nobody was given, unless the test draws items from a pool."""
    gone = [
        item for item in blueprint.fixed if eligible[item] >= HANDFUL and not administered[item]
    ]
    seen = [item for item in administered if administered[item]]
    if not (declared.has_items_file or declared.new_items):
        listed_here = {item.id for form in blueprint.forms for item in form.items}
        # With ids that match nothing, the finding on new items is the one to act on.
        is_matched = set(administered) <= {*blueprint.fixed, *declared.recalibrate}
        gone += [item for item in bank["item_id"] if item not in listed_here and is_matched]
    is_fixed = sum(administered[i] for i in seen) >= FIXED_FORM * sum(eligible[i] for i in seen)
    if not (gone and is_fixed and seen):
        yield passed("vanished_items", "No banked item of the test is without responses.")
        return
    yield _hold_items(
        "vanished_items",
        gone,
        max(eligible.values()),
        "Nobody has a response to {} of the bank.",
        "The response file was cut short, or lost some columns.",
        "Supply the whole file. If the test no longer has these items, give the study an items "
        "file that lists those it has.",
    )


def _check_mixed_metrics(
    bank: pl.DataFrame, blueprint: Blueprint, administered: Counter[str]
) -> Iterator[Check]:
    batteries = {item.id: item.battery for form in blueprint.forms for item in form.items}
    used = bank.filter(
        pl.col("item_id").is_in([item for item in blueprint.fixed if item in administered])
    )
    battery = pl.col("item_id").replace_strict(batteries, return_dtype=pl.String)
    used = used.with_columns(battery.alias("battery"), metric=pl.col("D").round(1))
    odd = used.filter(pl.col("metric") != pl.col("metric").mode().max().over("battery"))
    if odd.is_empty():
        yield passed("mixed_d", "The counted items of the bank share one D.")
        return
    yield _hold_items(
        "mixed_d",
        odd["item_id"].to_list(),
        max(administered[item] for item in odd["item_id"]),
        f"The bank gives D = {odd['D'][0]:g} to {{}}, and another D to the rest.",
        "A number was cut off or mistyped, or two banks were joined.",
        "Correct D. If it is right, restate those items' a for the usual D, or accept this.",
    )


def _check_few_answers(
    bank: pl.DataFrame, blueprint: Blueprint, administered: Counter[str]
) -> Iterator[Check]:
    """Hold items estimated from a handful of answers, which scoring would take as exact."""
    stated = dict(bank.select("item_id", "n").rows())
    banked = {item: stated[item] for item in blueprint.fixed if administered[item] and stated[item]}
    new = {item: n for item, n in administered.items() if item not in blueprint.fixed and n}
    is_held = False
    for counts, typical, verb in ((new, administered, "would be"), (banked, banked, "were")):
        fewest = np.clip(
            np.median([*typical.values(), 0][: max(len(typical), 1)]) / 2, HANDFUL, FEW
        )
        if few := [item for item, n in counts.items() if n < fewest]:
            is_held, most = True, counted(max(counts[item] for item in few), "answer")
            yield _hold_items(
                "few_answers",
                few,
                max(administered[item] for item in few),
                f"The parameters of {{}} {verb} estimated from at most {most}.",
                "They were given to few examinees, or most of their responses were lost.",
                "Give them the role `field_test` or `dropped`, or supply sound parameters.",
            )
    if not is_held:
        yield passed("few_answers", "No counted item rests on a handful of answers.")


def check_bank_rows(bank: pl.DataFrame, last: Run | None) -> list[Check]:
    """Hold a bank that lacks items which it had in `last`, the study's last released run.

    It passes in the same words with no such run, so that an unchanged rerun changes no file.
    """
    now = set(bank["item_id"])
    if last and (lost := [item for item in last.read(BANK)["item_id"] if item not in now]):
        finding = f"The bank has lost {{}} since run {last.id}."
        cause = "It was saved half-written or filtered, or an older copy took its place."
        return [_hold_items("lost_rows", lost, None, finding, cause, "Restore the bank.")]
    return [passed("lost_rows", "No row is lost since the last released run, if there was one.")]


@cached_task("copied rows")
def check_copies(form: str | None, chunks: tuple[pl.LazyFrame, ...]) -> list[Check]:
    """Whether a run of one form's answer sheets is there twice."""
    sheets = np.concatenate(
        [scan_codes(chunk).collect().hash_rows().to_numpy() for chunk in chunks]
    )
    return find_copies(sheets, form)


@cached_task("estimates")
def check_estimates(
    rows: pl.DataFrame,
    sittings: list[Sitting],
    prior: Population | None,
    banked: tuple[str, ...] = (),
) -> list[Check]:
    """Find negative and absurd parameters in newly estimated `rows`, or in `banked` items."""
    examinees = Counter[str]()
    for sitting in sittings:
        examinees.update(dict.fromkeys(list_operational_ids([sitting]), sitting.examinees))
    table = rows.filter(pl.col("item_id").is_in(list(banked or examinees)))
    if not (parameters := list(read_parameters(table).values())):
        return []
    prior = prior or read_prior(table, examinees) or presumed_population(build_items(parameters))
    slope_errors = dict(table.select("item_id", "se_a").rows())
    checks, slopes = [], [abs(item.D * item.a * prior.sd) for item in parameters]
    steepest = min(STEEPEST, max(STEEPEST / 2, TIMES_USUAL * median(slopes)))
    for item in parameters:
        slope = item.D * item.a * prior.sd
        reach = max(abs(item.D * item.a * (b - prior.mean)) for b in item.b)
        check = "negative_slope" if slope < 0 else "estimates"
        if slope < 0:
            what = "has a negative slope, so that getting it right lowers theta"
            cause = "Its key is wrong, it is worded in reverse, or it measures something else."
        elif slope > steepest or reach > FARTHEST * max(1, slope / 3):
            what = "has parameters far beyond any sound item's"
            cause = "It repeats or gives away another item, or too few examinees answered it."
        else:
            continue
        remedy = "Correct its key, set `reverse`, drop it, or use a simpler model."
        if banked:
            cause = "Its row in the bank is mistyped."
            remedy = "Correct the bank, or drop the item."
        steps = ", ".join(f"{b:.3g}" for b in item.b)
        finding = f"Item {item.id} {what} (a = {item.a:.3g}, b = {steps})."
        is_unsure = abs(item.a) < CLEAR_Z * (slope_errors.get(item.id) or 0)
        if slope < 0 and (slope > NEGATIVE or is_unsure):
            checks.append(
                Check(
                    check=check,
                    subject=item.id,
                    verdict="noted",
                    finding=finding,
                    examinees=examinees[item.id],
                )
            )
        else:
            checks.append(
                Check(
                    check=check,
                    subject=item.id,
                    verdict="held",
                    finding=finding,
                    examinees=examinees[item.id],
                    likely_cause=cause,
                    remedy=remedy,
                )
            )
    return checks or [passed("estimates", "No counted item has a negative or absurd parameter.")]
