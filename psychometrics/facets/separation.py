"""How well a facet's elements are told apart (Huebner & Skar, 2021, Tables 2 to 5)."""

from dataclasses import dataclass
from math import nan, sqrt

import numpy as np
import scipy
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Separation:
    """In the measures' units. With fewer than two elements, what needs a spread is NaN."""

    n: int
    mean: float
    sd: float
    mse: float  # the mean squared standard error
    adjusted_variance: float  # SA squared = SD squared - MSE, at least 0: the paper's row "SA"
    reliability: float  # R
    separation: float  # G
    strata: float  # H
    chi_square: float  # of "all elements have the same measure"
    df: int
    p: float


def separation(measure: ArrayLike, se: ArrayLike, *, population: bool = False) -> Separation:
    """R, G, H and the fixed chi-square, with the n - 1 variance unless `population` is set."""
    measures, errors = np.asarray(measure, dtype=float), np.asarray(se, dtype=float)
    known = np.isfinite(measures) & np.isfinite(errors)
    measures, squares, n = measures[known], np.square(errors[known]), int(known.sum())
    mean, mse = (float(measures.mean()), float(squares.mean())) if n else (nan, nan)
    if n < 2:
        return Separation(n, mean, nan, mse, nan, nan, nan, nan, nan, 0, nan)
    variance = float(measures.var(ddof=0 if population else 1))
    adjusted = max(variance - mse, 0.0)
    ratio = sqrt(adjusted / mse)
    common = np.average(measures, weights=1 / squares)
    chi_square = float(((measures - common) ** 2 / squares).sum())
    return Separation(
        n=n,
        mean=mean,
        sd=sqrt(variance),
        mse=mse,
        adjusted_variance=adjusted,
        reliability=adjusted / (adjusted + mse),
        separation=ratio,
        strata=(4 * ratio + 1) / 3,
        chi_square=chi_square,
        df=n - 1,
        p=float(scipy.special.chdtrc(n - 1, chi_square)),
    )
