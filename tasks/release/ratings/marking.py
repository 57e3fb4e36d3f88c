"""The fitted ratings as the checks read them, and what a repair would do to the measures."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ....psychometrics.arrays import Bools, Floats, Ints
from ....psychometrics.facets import FacetsFit
from ....schemas.study.shared import ScaleSettings
from ...calibration.ratings import fit_panel
from ...validation.panel import ID, RatingPanel
from ..evidence import Harm

FEWEST_TO_CENTRE = 20  # ratings


@dataclass(frozen=True)
class Marking:
    """Ratings with their many-facet fit. `ratings` and every array follow `fit.ratings`."""

    panel: RatingPanel
    ratings: pl.DataFrame
    options: dict[str, Any]
    fit: FacetsFit
    scale: ScaleSettings | None

    @classmethod
    def of(
        cls, panel: RatingPanel, options: dict[str, Any], scale: ScaleSettings | None
    ) -> "Marking":
        """Fit the panel's ratings under the model's `options`."""
        ratings = panel.ratings.collect()
        fit = fit_panel(ratings, panel, options)
        return cls(
            panel=panel, ratings=ratings[fit.ratings.row], options=options, fit=fit, scale=scale
        )

    @property
    def codes(self) -> dict[str, Ints]:
        """By facet, the index of each rating's element."""
        return self.fit.ratings.codes

    @cached_property
    def ends(self) -> tuple[Ints, Ints]:
        """The lowest and highest score given on each rating's scale, in steps."""
        score, scale = self.fit.ratings.score, self.fit.ratings.scale
        starts = np.flatnonzero(np.diff(scale, prepend=-1))
        place = np.cumsum(np.diff(scale, prepend=-1) != 0) - 1
        return np.minimum.reduceat(score, starts)[place], np.maximum.reduceat(score, starts)[place]

    @cached_property
    def shares(self) -> Floats:
        """Ratings as shares of their scale."""
        low, high = self.ends
        return (self.fit.ratings.score - low) / np.maximum(high - low, 1)

    @cached_property
    def levelled(self) -> Floats:
        """The `shares`, less the mean of each rater, task and criterion."""
        values = self.shares - self.shares.mean()
        for facet in self.panel.facets:
            counts = np.bincount(self.codes[facet])
            means = np.bincount(self.codes[facet], values) / np.maximum(counts, 1)
            values -= np.where(counts >= FEWEST_TO_CENTRE, means, 0)[self.codes[facet]]
        return values

    def refit(self, ratings: pl.DataFrame, **options: Any) -> FacetsFit | None:
        """Fit `ratings` with some options changed. None if the fit fails or does not converge."""
        try:
            fit = fit_panel(ratings, self.panel, self.options | options)
        except ValueError:
            return None
        return fit if fit.converged else None

    def harm(self, mended: FacetsFit | None, touched: Bools | None = None) -> Harm | None:
        """The change to the measures of `mended`, for examinees with `touched` ratings or all."""
        if mended is None:
            return None
        persons, refitted = self.fit.persons, mended.persons
        measure = np.full(len(persons.labels), np.nan)
        measure[np.searchsorted(persons.labels, refitted.labels)] = refitted.measure
        chosen = slice(None) if touched is None else np.unique(self.codes[ID][touched])
        spread = float(np.nanstd(persons.measure))
        return Harm.between(persons.measure[chosen], measure[chosen], self.scale, spread)

    def examinees(self, touched: Bools) -> int:
        """The number of examinees who have any of the `touched` ratings."""
        return len(np.unique(self.codes[ID][touched]))
