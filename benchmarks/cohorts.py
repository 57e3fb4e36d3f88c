"""Simulated responses for the benchmarks. None of these seeds was used to tune anything."""

from dataclasses import dataclass

import numpy as np
from scoreband.psychometrics import Items


@dataclass(frozen=True)
class Cohort:
    truth: Items
    models: list[str]
    ours: np.ndarray  # NaN for missing
    theirs: np.ndarray  # -1 for missing, as PyPI mirt takes it


def simulated(
    models: list[str], examinees: int, *, forms: int = 1, share: float = 1.0, mean: float = 0.0
) -> Cohort:
    """With several forms, each holds a run of `share` of the items, overlapping its neighbours."""
    random, count = np.random.default_rng([2027, examinees, len(models)]), len(models)
    kind = np.array(models)
    b = random.normal(-0.5, 0.8, (count, 1)) + np.array([0.0, 0.8, 1.6])
    b[~np.isin(kind, ("pcm", "gpcm", "grm")), 1:] = np.nan
    a = np.where(np.isin(kind, ("rasch", "1pl", "pcm")), 1, random.lognormal(0.15, 0.3, count))
    c = random.uniform(0.1, 0.25, count) * (kind == "3pl")
    truth = Items.from_abc(a, b[:, ~np.isnan(b).all(axis=0)], c, graded=kind == "grm")
    thetas = np.array_split(random.normal(mean, size=examinees), 1 + examinees // 20_000)
    x = np.vstack([truth.draw(theta, random) for theta in thetas]).astype(np.int64)
    if forms == 1:
        return Cohort(truth, models, x, x)
    start = random.integers(forms, size=(examinees, 1)) * count // forms
    absent = (np.arange(count) - start) % count >= share * count
    return Cohort(truth, models, np.where(absent, np.nan, x), np.where(absent, -1, x))
