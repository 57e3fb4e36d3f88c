"""Is everything here that should be, with parameters that a sound item could have?"""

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
HANDFUL, FEW = 10, 30  # answers; too few for any item, and too few beside the other items'
FIXED_FORM = 0.9  # of the items are given to each examinee

# In logits for one SD of theta. A slope just below 0 moves no score, so it is only noted.
NEGATIVE, STEEPEST = -0.3, 10.0
TIMES_USUAL = 5  # beside the median slope, one of half that is absurd too
CLEAR_Z = 3.0
FARTHEST = 15.0  # logits from the mean theta to a step


@dataclass(frozen=True)
class DeclaredItems:
    """What the study says about its items."""

    has_bank: bool
    has_items_file: bool
    new_items: bool  # whatever the bank lacks is meant to be calibrated
    recalibrate: tuple[str, ...]


def _held(
    check: str, items: Sequence[str], examinees: int | None, finding: str, cause: str, remedy: str
) -> Check:
    """`finding` has {} where the items are named."""
    finding = finding.replace("{}", f"{counted(len(items), 'item')} ({listed(items, NAMED)})")
    return Check(check, subject_of_set(items), "held", finding, examinees, cause, remedy)


@cached_task("completeness")
def check_completeness(
    plan: Blueprint,
    sittings: list[Sitting],
    tallies: list[list[StoredFile]],
    declared: DeclaredItems,
) -> list[Check]:
    """`sittings` are those of every battery, each with its tallies."""
    given, could = Counter[str](), Counter[str]()
    for sitting, own in zip(sittings, tallies, strict=True):
        tally, booklet = Tally.of(own), sitting.booklet
        spared = dict(
            zip(booklet.items, tally.states[list(STATES).index("not_administered")], strict=True)
        )
        could.update({item.id: int(tally.attempted) for item in booklet.operational})
        given.update({i.id: int(tally.attempted - spared[i]) for i in booklet.operational})
    bank = plan.bank
    checks = [*_few_answers(bank, plan, given)]
    if declared.has_bank:
        checks += _new_items(bank, plan, given, declared)
        checks += _vanished_items(bank, plan, given, could, declared)
        checks += _mixed_metrics(bank, plan, given)
    return checks


def _new_items(
    bank: pl.DataFrame, plan: Blueprint, given: Counter[str], declared: DeclaredItems
) -> Iterator[Check]:
    items = {item.id: item for form in plan.forms for item in form.items}
    linked = {i.battery for form in plan.forms for i in form.items if i.role == "anchor"}
    expected = {*plan.fixed, *declared.recalibrate}
    new = [i for i in given if i not in expected and items[i].battery not in linked]
    if declared.new_items or not new:
        yield passed("new_items", "Every counted item is in the bank, or is declared as new.")
        return
    spare = {name.lstrip("0"): name for name in bank["item_id"] if name not in items}
    cause, remedy = "They are new items, or columns that are not items.", ""
    if alike := [item for item in new if item.lstrip("0") in spare]:
        cause = f"Leading zeros were lost: {alike[0]} is {spare[alike[0].lstrip('0')]} in the bank."
        remedy = "Restore the ids, and keep a spreadsheet from reading them as numbers."
    elif len(new) > len(given) / 2:
        cause = "The bank was cut short, or is another test's."
    yield _held(
        "new_items",
        new,
        max(given[item] for item in new),
        "The bank lacks {} that would count, but the study declares no new items.",
        cause,
        remedy
        or "Correct the bank, or list a column that is no item under `keep` or `ignore`. If the "
        "items are new, set `new_items = true` in [model], or give the anchors their role.",
    )


def _vanished_items(
    bank: pl.DataFrame,
    plan: Blueprint,
    given: Counter[str],
    could: Counter[str],
    declared: DeclaredItems,
) -> Iterator[Check]:
    """Where examinees get their own items from a pool, some of it is always unused."""
    gone = [item for item in plan.fixed if could[item] >= HANDFUL and not given[item]]
    seen = [item for item in given if given[item]]
    if not (declared.has_items_file or declared.new_items):
        listed_here = {item.id for form in plan.forms for item in form.items}
        # With ids that match nothing, the finding on new items is the one to act on.
        is_matched = set(given) <= {*plan.fixed, *declared.recalibrate}
        gone += [item for item in bank["item_id"] if item not in listed_here and is_matched]
    is_fixed = sum(given[i] for i in seen) >= FIXED_FORM * sum(could[i] for i in seen)
    if not (gone and is_fixed and seen):
        yield passed("vanished_items", "No banked item of the test is without responses.")
        return
    yield _held(
        "vanished_items",
        gone,
        max(could.values()),
        "Nobody has a response to {} of the bank.",
        "The response file was cut short, or lost some columns.",
        "Supply the whole file. If the test no longer has these items, give the study an items "
        "file that lists those it has.",
    )


def _mixed_metrics(bank: pl.DataFrame, plan: Blueprint, given: Counter[str]) -> Iterator[Check]:
    batteries = {item.id: item.battery for form in plan.forms for item in form.items}
    used = bank.filter(pl.col("item_id").is_in([item for item in plan.fixed if item in given]))
    battery = pl.col("item_id").replace_strict(batteries, return_dtype=pl.String)
    used = used.with_columns(battery.alias("battery"), metric=pl.col("D").round(1))
    odd = used.filter(pl.col("metric") != pl.col("metric").mode().max().over("battery"))
    if odd.is_empty():
        yield passed("mixed_d", "The counted items of the bank share one D.")
        return
    yield _held(
        "mixed_d",
        odd["item_id"].to_list(),
        max(given[item] for item in odd["item_id"]),
        f"The bank gives D = {odd['D'][0]:g} to {{}}, and another D to the rest.",
        "A number was cut off or mistyped, or two banks were joined.",
        "Correct D. If it is right, restate those items' a for the usual D, or accept this.",
    )


def _few_answers(bank: pl.DataFrame, plan: Blueprint, given: Counter[str]) -> Iterator[Check]:
    """Parameters from a handful of answers would be taken as exact, now and in later years."""
    stated = dict(bank.select("item_id", "n").rows())
    banked = {item: stated[item] for item in plan.fixed if given[item] and stated[item]}
    new = {item: n for item, n in given.items() if item not in plan.fixed and n}
    found = False
    for counts, typical, verb in ((new, given, "would be"), (banked, banked, "were")):
        fewest = np.clip(
            np.median([*typical.values(), 0][: max(len(typical), 1)]) / 2, HANDFUL, FEW
        )
        if few := [item for item, n in counts.items() if n < fewest]:
            found, most = True, counted(max(counts[item] for item in few), "answer")
            yield _held(
                "few_answers",
                few,
                max(given[item] for item in few),
                f"The parameters of {{}} {verb} estimated from at most {most}.",
                "They were given to few examinees, or most of their responses were lost.",
                "Give them the role `field_test` or `dropped`, or supply sound parameters.",
            )
    if not found:
        yield passed("few_answers", "No counted item rests on a handful of answers.")


def check_bank_rows(bank: pl.DataFrame, last: Run | None) -> list[Check]:
    """Against the bank that the study's last released run was given.

    It passes in the same words with no such run, so that an unchanged rerun changes no file.
    """
    now = set(bank["item_id"])
    if last and (lost := [item for item in last.read(BANK)["item_id"] if item not in now]):
        finding = f"The bank has lost {{}} since run {last.id}."
        cause = "It was saved half-written or filtered, or an older copy took its place."
        return [_held("lost_rows", lost, None, finding, cause, "Restore the bank.")]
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
    """Negative and absurd parameters, in rows just estimated or in a bank's `banked` items."""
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
            cause, remedy = (
                "Its row in the bank is mistyped.",
                "Correct the bank, or drop the item.",
            )
        steps = ", ".join(f"{b:.3g}" for b in item.b)
        finding = f"Item {item.id} {what} (a = {item.a:.3g}, b = {steps})."
        is_unsure = abs(item.a) < CLEAR_Z * (slope_errors.get(item.id) or 0)
        if slope < 0 and (slope > NEGATIVE or is_unsure):
            checks.append(Check(check, item.id, "noted", finding, examinees[item.id]))
        else:
            checks.append(Check(check, item.id, "held", finding, examinees[item.id], cause, remedy))
    return checks or [passed("estimates", "No counted item has a negative or absurd parameter.")]
