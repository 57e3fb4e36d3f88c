"""Agreement between every two raters who share work (Huebner & Skar's Table 1)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints
from ..codes import combine, first_rows
from ..gtheory.design import PERSON
from ..long import Labels, Long, read_long
from .tables import table_statistics


@dataclass(frozen=True)
class RaterPairs:
    """One entry per pair, sorted by label. `n` counts the ratings that both made of one thing.

    A correlation is NaN if either rater gave one score throughout, and a kappa if both gave the
    same one. Kappa's weights follow score points, so an unused category keeps its place.
    """

    rater_1: Labels
    rater_2: Labels
    n: Ints
    n_persons: Ints
    pearson: Floats
    spearman: Floats
    kendall_tau_b: Floats
    exact_agreement: Floats
    adjacent_agreement: Floats
    kappa: Floats
    kappa_linear: Floats
    kappa_quadratic: Floats
    se_kappa: Floats
    se_kappa_linear: Floats
    se_kappa_quadratic: Floats


def rater_pairs(
    scores: ArrayLike, facets: Mapping[str, ArrayLike], rater: str = "rater", *, adjacent: float = 1
) -> RaterPairs:
    """Compare ratings that differ in the rater alone. Adjacent means within `adjacent` points."""
    data = read_long(scores, facets)
    return compare(data, rater, paired_rows(data, rater), adjacent)


def paired_rows(data: Long, rater: str) -> tuple[Ints, Ints]:
    """Row numbers of every two ratings of one thing, the earlier rater first."""
    data.require([PERSON, rater])
    others = sorted(facet for facet in data.codes if facet != rater)
    order = first_rows(data.cells([*others, rater]))
    unit = data.groups(others)[order]
    later = np.bincount(unit).cumsum()[unit] - np.arange(len(unit)) - 1
    first = np.repeat(np.arange(len(unit)), later)
    second = first + 1 + np.arange(len(first)) - (later.cumsum() - later)[first]
    return order[first], order[second]


def compare(data: Long, rater: str, rows: tuple[Ints, Ints], adjacent: float) -> RaterPairs:
    """The statistics of paired rows, by pair of raters."""
    if not adjacent >= 0:
        raise ValueError(f"Adjacent agreement needs a distance of 0 or more, not {adjacent}.")
    first, second = rows
    if not len(first):
        raise ValueError(
            f"Nothing was scored by more than one {rater}, so agreement cannot be measured."
        )
    raters, labels = data.codes[rater], data.labels[rater]
    pair = combine([raters[first], raters[second]])
    at = first_rows(pair)
    persons = first_rows(combine([pair, data.codes[PERSON][first]]))
    return RaterPairs(
        rater_1=labels[raters[first[at]]],
        rater_2=labels[raters[second[at]]],
        n=np.bincount(pair),
        n_persons=np.bincount(pair[persons]),
        **table_statistics(pair, data.scores[first], data.scores[second], adjacent),
    )
