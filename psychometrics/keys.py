"""Option statistics, and the check of an answer key against them."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from .arrays import Bools, Floats, Ints, ratio, slices
from .classical import ItemStatistics
from .irt.responses import Responses

ALPHA = 0.001  # for the whole test, shared among its items
WEAK = 0.1  # a correlation of this size is clearly not zero
RIVAL = 0.18  # what a distractor needs against a key that is weak but not negative
FEWEST_CHOOSERS = 5


@dataclass(frozen=True)
class OptionStatistics:
    """Items x options, among those with a score on the item."""

    n: Floats
    share: Floats
    mean_rest: Floats  # the choosers' points per item on their other items
    r_option_rest: Floats
    n_paired: Floats  # items: those who also have a rest score


def option_sums(
    options: ArrayLike, responses: Responses, n_options: int, counted: ArrayLike = True
) -> Floats:
    """Return the 4 x items x (options + 1) sums behind `option_statistics`. Chunks add up.

    `options` is persons x items, from 0, and negative for no option. A person with a score but no
    option (an omission scored wrong) chose none of them; one with no score is left out. The rest
    score is the mean of the person's other `counted` items, as in `item_sums`.
    """
    chosen, (persons, items) = np.asarray(options), responses.codes.shape
    if chosen.shape != (persons, items) or chosen.dtype.kind not in "iu":
        raise ValueError(f"options must be {persons} x {items} whole numbers, like the responses")
    if chosen.max(initial=0) >= n_options:
        raise ValueError(f"option {chosen.max()} is not among {n_options} options counted from 0")
    counts, width = np.broadcast_to(np.asarray(counted, dtype=bool), items), n_options + 1
    sums = np.zeros((4, items * width))
    for rows in slices(persons, items):
        present = responses.codes[rows] >= 0
        used = present & counts
        scores = responses.codes[rows] * used
        others = used.sum(axis=1, keepdims=True) - used
        paired = present & (others > 0)
        rest = (scores.sum(axis=1, keepdims=True) - scores) * paired / np.maximum(others, 1)
        option = chosen[rows].astype(np.intp)
        cells = (np.where(option < 0, n_options, option) + width * np.arange(items)).ravel()
        for total, values in zip(sums, (present, paired, rest, rest**2), strict=True):
            total += np.bincount(cells, values.ravel(), items * width)
    return sums.reshape(4, items, width)


def option_statistics(sums: Floats) -> OptionStatistics:
    """Compute each option's point-biserial correlation with the rest score, from `option_sums`."""
    n, paired, rest, _ = sums[..., :-1]
    everyone, all_paired, all_rest, all_rest2 = sums.sum(axis=-1, keepdims=True)
    variance = all_paired * all_rest2 - all_rest**2
    variance = np.where(variance > 1e-12 * all_rest**2, variance, 0)  # else rounding error
    spread = np.sqrt(paired * (all_paired - paired) * variance)
    return OptionStatistics(
        n=n,
        share=ratio(n, everyone),
        mean_rest=ratio(rest, paired),
        r_option_rest=ratio(all_paired * rest - paired * all_rest, spread),
        n_paired=all_paired[:, 0],
    )


@dataclass(frozen=True)
class Miskeys:
    """One value per item."""

    likely: Bools
    option: Ints  # the option that fits where a miskey is likely, else -1
    r_key: Floats  # the best option-rest correlation of an accepted option; NaN if none is chosen
    r_rival: Floats  # the best of any other option


def likely_miskeys(statistics: OptionStatistics, accepted: ArrayLike) -> Miskeys:
    """Find the items on which a distractor behaves like a key, and the key does not.

    `accepted` is items x options. An item that accepts no option, or all, is not checked.
    """
    keyed = np.asarray(accepted, dtype=bool)
    if keyed.shape != statistics.n.shape:
        raise ValueError(f"accepted must be items x options, {statistics.n.shape}")
    r, item = statistics.r_option_rest, np.arange(len(keyed))
    rivals = np.where(~keyed & (statistics.n >= FEWEST_CHOOSERS) & ~np.isnan(r), r, -np.inf)
    best = rivals.argmax(axis=1)
    r_rival = np.where(np.isinf(rivals[item, best]), np.nan, r[item, best])
    r_key = np.fmax.reduce(np.where(keyed, r, np.nan), axis=1)
    key_mean = np.fmax.reduce(
        np.where(keyed & (statistics.n >= FEWEST_CHOOSERS), statistics.mean_rest, np.nan), axis=1
    )
    # A hard item's key can be weak beside a tempting distractor, so that case needs more.
    weak_key = ~(r_key >= WEAK / 2) & (r_rival >= RIVAL)
    negative_key = ~(r_key > -WEAK / 2) & (r_rival >= WEAK)
    likely = (
        keyed.any(axis=1)
        & (weak_key | negative_key)
        & ~(key_mean >= statistics.mean_rest[item, best])
        & _clearly_positive(r_rival, statistics.n_paired)
    )
    return Miskeys(likely=likely, option=np.where(likely, best, -1), r_key=r_key, r_rival=r_rival)


def likely_reversed(statistics: ItemStatistics) -> Bools:
    """Mark the items on which stronger examinees clearly score less."""
    r = statistics.r_item_rest
    return (r <= -WEAK) & _clearly_positive(-r, statistics.n)


def _clearly_positive(r: Floats, n: Floats) -> Bools:
    """Student's one-sided test of each item's correlation, with Bonferroni's correction."""
    df = np.maximum(n - 2, 1)
    t = r * np.sqrt(df / np.maximum(1 - r**2, 1e-12))
    return (n >= 2 * FEWEST_CHOOSERS) & (scipy.special.stdtr(df, -t) < ALPHA / len(r))
