"""Each examinee's results in two runs side by side, and which of them differ."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from ...psychometrics.arrays import Bools, Floats
from ..reported.scale import SCALED
from ..runs.past import Run, only
from .pairing import Pairing

_ESTIMATE = {"items": "theta", "ratings": "measure"}
_THETA_BAND = ("theta_lower", "theta_upper")
NOISE = {"items": 1e-8, "ratings": 1e-6}  # a many-facet fit is iterated only so far
_RAW = {"items": ("raw_score", "max_raw_score"), "ratings": ("raw_score", "mean_score")}
# Local norms and the classical SEMs depend on the cohort by definition, and are not here.
ALSO_REPORTED = ("flags", "pattern", "profile", "standing", "percentile_rank", "stanine")
_ERRORS = ("se_theta", "se_personal")
_KEPT_BESIDE = ("fair_average", "computed_scale_score", "computed_level", "held_harmless")


def band_of(score: str) -> tuple[str, ...]:
    """The columns with the ends of a score's band."""
    return ("scale_lower", "scale_upper") if score == "scale_score" else _THETA_BAND


def batteries(run: Run) -> list[str]:
    """Those with scores of their own, in the order of `battery_scores`."""
    if "battery_scores" not in run.tables:
        return []
    names = run.scan("battery_scores").select(pl.col("battery").unique(maintain_order=True))
    return names.collect().to_series().to_list()


def scores_of(run: Run, battery: str | None) -> pl.LazyFrame:
    """A row for each examinee in order: of a battery, or with None of the whole test."""
    if battery is None:
        return run.scan("scores")
    return run.scan("battery_scores").filter(pl.col("battery") == battery)


def _reported(run: Run) -> list[str]:
    """With a scale, the estimate behind the scale score is not itself reported."""
    score = SCALED if run.scale else (_ESTIMATE[run.kind], *_THETA_BAND)
    return ["status", *_RAW[run.kind], *score, *ALSO_REPORTED]


@dataclass(frozen=True)
class Results:
    """Of one battery or of the whole test. `old` and `new` have everyone in their run."""

    pairing: Pairing
    battery: str | None
    old: pl.DataFrame
    new: pl.DataFrame

    @classmethod
    def of(cls, pairing: Pairing, battery: str | None) -> Self:
        runs = pairing.old.run, pairing.new.run
        names = [*_reported(runs[1]), *_reported(runs[0]), _ESTIMATE[runs[1].kind]]
        names += [*_ERRORS, *_KEPT_BESIDE]
        tables = []
        for side in (pairing.old, pairing.new):
            own = [name for name in names if name not in side.people.columns]  # not the user's
            tables.append(only(scores_of(side.run, battery), own))
        old, new = pl.collect_all(tables)
        # A column that one run lacks is null there.
        old, new = (
            pl.concat(
                [mine, other.select(c for c in other.columns if c not in mine).clear()],
                how="diagonal",
            )
            for mine, other in ((old, new), (new, old))
        )
        return cls(pairing, battery, old, new)

    @cached_property
    def then(self) -> pl.DataFrame:
        return self.pairing.old.shared(self.old)

    @cached_property
    def now(self) -> pl.DataFrame:
        return self.pairing.new.shared(self.new)

    @property
    def score(self) -> str:
        runs = self.pairing.old.run, self.pairing.new.run
        return "scale_score" if all(run.scale for run in runs) else _ESTIMATE[runs[1].kind]

    @cached_property
    def reported(self) -> list[str]:
        names = [*_reported(self.pairing.new.run), *_reported(self.pairing.old.run)]
        return [name for name in dict.fromkeys(names) if name in self.new]

    @cached_property
    def changed(self) -> Bools:
        return self._differing(self.reported, self._noise)

    @cached_property
    def affected(self) -> Bools:
        """Whose estimate or error differs at all, even where rounding hides it."""
        floats = [name for name, kind in self.new.schema.items() if kind.is_float()]
        return self.changed | self._differing(floats, 0)

    @cached_property
    def score_change(self) -> Floats:
        """NaN for an examinee who lacks a score in either run."""
        then, now = (side[self.score].cast(pl.Float64).to_numpy() for side in (self.then, self.now))
        # Rounding takes off the noise of subtracting scores that have decimals.
        return np.where(np.abs(now - then) <= self._noise, 0, np.round(now - then, 10))

    @property
    def _noise(self) -> float:
        return NOISE[self.pairing.new.run.kind]

    def _differing(self, names: list[str], noise: float) -> Bools:
        differs = np.zeros(len(self.pairing), dtype=bool)
        for name in names:
            then, now = self.then[name], self.now[name]
            unequal = then.ne_missing(now)
            if noise and now.dtype.is_float():
                unequal &= ((then - now).abs() > noise).fill_null(True)
            differs |= unequal.to_numpy()
        return differs

    def rows(self, shared: Bools, with_unpaired: bool) -> pl.DataFrame:
        """Old and new results of the chosen shared examinees, and of those added and removed."""
        old, new = self.pairing.old, self.pairing.new
        shown = [name for name in self.new.columns if name not in _ERRORS]

        def named(when: str, table: pl.DataFrame) -> pl.DataFrame:
            return table.select(shown).select(pl.all().name.prefix(f"{when}_"))

        changed = (
            pl.DataFrame({"row": new.rows[shared]})
            .with_columns(change=pl.lit("changed"))
            .hstack(
                named("old", self.then.filter(shared))
                .hstack(named("new", self.now.filter(shared)))
                .with_columns(score_change=pl.Series(self.score_change[shared], nan_to_null=True))
            )
        )
        parts = [changed]
        for side, table, when, change in (
            (new, self.new, "new", "added"),
            (old, self.old, "old", "removed"),
        ):
            alone = np.flatnonzero(side.alone & with_unpaired)
            parts.append(named(when, table[alone]).with_columns(row=alone, change=pl.lit(change)))
        pairs = [f"{when}_{name}" for name in shown for when in ("old", "new")]
        return pl.concat(parts, how="diagonal").select(
            "row",
            pl.lit(self.battery, pl.String).alias("battery"),
            "change",
            "score_change",
            *pairs,
        )
