"""Counted items whose parameters, estimated or banked, no sound item has."""

from collections import Counter
from statistics import median

import polars as pl

from ....psychometrics import Population
from ....psychometrics.irt.cohort import presumed_population
from ...cache import Stored, stage
from ...release.checks import Check, passed
from ..bank import as_items, parameters_of, prior_of
from ..forms import Booklet

# In logits for one SD of theta. A slope just below 0 moves no score, so it is only noted.
NEGATIVE, STEEPEST = -0.3, 10.0
TIMES_USUAL = 5  # beside the median slope, one of half that is absurd too
CLEAR_Z = 3.0
FARTHEST = 15.0  # logits from the mean theta to a step


@stage("estimates")
def check_estimates(
    rows: Stored,
    booklets: list[tuple[Booklet, int]],
    prior: Population | None,
    banked: tuple[str, ...] = (),
) -> list[Check]:
    """`rows` were just estimated, or are a bank of which the items `banked` count.

    Each booklet has its number of examinees.
    """
    examinees = Counter[str]()
    for booklet, count in booklets:
        examinees.update({item.id: count for item in booklet.operational})
    table = rows.read().filter(pl.col("item_id").is_in(list(banked or examinees)))
    if not (parameters := list(parameters_of(table).values())):
        return []
    prior = prior or prior_of(table, examinees) or presumed_population(as_items(parameters))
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
