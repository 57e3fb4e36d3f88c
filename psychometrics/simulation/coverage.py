"""How well bands hold known abilities, and how often flags are raised."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ..arrays import Bools, Floats

Limits = tuple[Floats, Floats]

ABILITY_EDGES = (-1.5, -0.5, 0.5, 1.5)  # population SDs from the mean
ABILITIES = ("very low", "low", "middle", "high", "very high")
FITS = "fits the model"


@dataclass(frozen=True)
class Coverage:
    """How often one band held the true ability in one group, with its width and interval score.

    Width and interval score are means over those whose bands are all closed at both ends.
    """

    by: str  # overall, ability or kind
    group: str
    band: str
    n: int
    coverage: float
    width: float
    interval_score: float


@dataclass(frozen=True)
class FlagRate:
    """A false-alarm rate among those who fit the model, and otherwise a detection rate."""

    kind: str
    flag: str
    n: int
    rate: float


@dataclass(frozen=True)
class Trial:
    """Simulated examinees' true abilities and kinds, with the bands and flags that they got."""

    truth: Floats
    standing: Floats  # true ability in population SDs from the mean
    kind: np.ndarray
    bands: Mapping[str, Limits]
    flags: Mapping[str, Bools]

    def _kinds(self) -> Iterator[tuple[str, Bools]]:
        kinds, counts = np.unique(self.kind, return_counts=True)
        for kind in sorted(kinds, key=lambda kind: (kind != kinds[counts.argmax()], kind)):
            yield str(kind), self.kind == kind

    def coverage(self, level: float) -> list[Coverage]:
        """Summarise each band overall, by ability and by kind. `level` is the bands' nominal one.

        An examinee whom a band gives no limits is left out of that band's rows.
        """
        ability = np.searchsorted(ABILITY_EDGES, self.standing)
        groups = [("overall", "everyone", np.ones(len(ability), dtype=bool))]
        groups += [("ability", name, ability == place) for place, name in enumerate(ABILITIES)]
        groups += [("kind", *kind) for kind in self._kinds()]
        closed = ~np.isinf(list(self.bands.values())).any(axis=(0, 1))
        rows = []
        for by, group, members in groups:
            for band, (lower, upper) in self.bands.items():
                banded = members & ~np.isnan(lower) & ~np.isnan(upper)
                covered = (lower <= self.truth) & (self.truth <= upper)
                low, high, truth = (
                    values[banded & closed] for values in (lower, upper, self.truth)
                )
                if banded.any():
                    rows.append(
                        Coverage(
                            by=by,
                            group=group,
                            band=band,
                            n=int(banded.sum()),
                            coverage=_mean(covered[banded]),
                            width=_mean(high - low),
                            interval_score=_mean(interval_score(low, high, truth, level)),
                        )
                    )
        return rows

    def flag_rates(self) -> list[FlagRate]:
        """Return how often each flag is raised for each kind of examinee."""
        return [
            FlagRate(kind=kind, flag=flag, n=int(members.sum()), rate=_mean(raised[members]))
            for kind, members in self._kinds()
            for flag, raised in self.flags.items()
        ]


def interval_score(lower: Floats, upper: Floats, truth: Floats, level: float) -> Floats:
    """Return Gneiting & Raftery's interval score, for which lower is better.

    It is the band's width, plus 2 / (1 - level) times the distance by which it misses the truth.
    """
    miss = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
    return upper - lower + 2 / (1 - level) * miss


def _mean(values: Floats | Bools) -> float:
    return float(values.mean()) if len(values) else np.nan
