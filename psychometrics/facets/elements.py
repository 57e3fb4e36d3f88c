"""The measurement table of each facet: FACETS' Table 7, Huebner & Skar's Tables 2 to 5."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Bools, Floats, Ints, ratio, within
from ..codes import combine, one_of_each
from ..residuals import mean_square_sums, mean_squares
from .estimate import Estimates
from .fitted import Fitted
from .options import FacetsOptions
from .origins import Origin
from .ratings import Ratings
from .separation import Separation, separation


@dataclass(frozen=True)
class Elements:
    """One facet's elements in the order of their sorted labels; measures in user units."""

    labels: NDArray[Any]
    n: Ints  # ratings with a score
    n_used: Ints  # those that the measure rests on
    total_score: Floats  # of the latter, as given
    observed_average: Floats  # of all n
    fair_average: Floats
    measure: Floats  # NaN where no rating can measure the element
    se: Floats  # units / sqrt(information)
    information: Floats  # the sum of model variances, per squared logit
    infit: Floats  # the four fit statistics are NaN for an extreme element
    outfit: Floats
    infit_z: Floats
    outfit_z: Floats
    extreme: Ints  # -1 for the lowest possible score, 1 for the highest, else 0
    detached: Bools  # in a small cluster that only extreme scores link to the rest
    anchored: Bools
    group_anchored: Bools
    displacement: Floats  # about how far an anchored measure would move if freed; else NaN
    typical_effect: float  # the logits that the facet adds to other facets' fair averages

    def separation(self, *, population: bool = False, extremes: bool = True) -> Separation:
        """MSE, SA, R, G, H and the fixed chi-square, with or without the extreme elements."""
        kept = extremes | (self.extreme == 0)
        return separation(self.measure[kept], self.se[kept], population=population)


def _typical_effect(
    effects: Floats, extreme: Ints, origin: Origin, options: FacetsOptions
) -> float:
    """A facet's mean. Every anchor counts, so that it does not depend on who is in the file."""
    absent = np.array(list(origin.absent.values()))
    absent = origin.sign * (absent - options.origin) / options.units
    values = np.concatenate([effects[(extreme == 0) & ~np.isnan(effects)], absent])
    return float(values.mean()) if len(values) and options.fair == "mean" else 0.0


def _fair_average(logit: Floats, codes: Ints, ratings: Ratings, fitted: Fitted) -> Floats:
    """The expected score at each element's `logit`, averaged over the scales it was rated on."""
    pair = combine([ratings.scale, codes])
    example = one_of_each(pair)
    element, scale = codes[example], ratings.scale[example]
    weight = (np.bincount(pair) * (fitted.steps.top[scale] > 0)).astype(float)
    expected = fitted.expected_scores(np.nan_to_num(logit[element]), scale)
    total = within(element, len(logit))
    return np.where(np.isnan(logit), np.nan, ratio(total(expected * weight), total(weight)))


def _fit_sums(ratings: Ratings, fitted: Fitted) -> dict[str, Floats]:
    """The sums behind infit and outfit for every facet, from one pass over the used ratings."""
    main, example = ratings.largest, one_of_each(ratings.cell)
    sizes = {facet: len(labels) for facet, labels in ratings.labels.items()}

    def total(values: Floats) -> Floats:
        by_cell = within(ratings.cell, len(example))(values)
        return np.concatenate(
            [
                within(codes, sizes[facet])(values)
                if facet == main
                else within(codes[example], sizes[facet])(by_cell)
                for facet, codes in ratings.codes.items()
            ]
        )

    moments = (values * fitted.used for values in (fitted.residual, fitted.variance, fitted.fourth))
    sums = mean_square_sums(*moments, total=total)
    return dict(zip(sizes, np.split(sums, np.cumsum(list(sizes.values()))[:-1], 1), strict=True))


def describe_elements(
    ratings: Ratings,
    fitted: Fitted,
    estimates: Estimates,
    origins: dict[str, Origin],
    options: FacetsOptions,
) -> dict[str, Elements]:
    effects, extreme = estimates.effects, estimates.screened.extreme
    typical = {f: _typical_effect(effects[f], extreme[f], origins[f], options) for f in effects}
    sums, score, found = _fit_sums(ratings, fitted), ratings.score.astype(float), {}
    aside = np.flatnonzero(~fitted.used)
    for facet, codes in ratings.codes.items():
        origin, size = origins[facet], len(effects[facet])
        total, total_aside = within(codes, size), within(codes[aside], size)
        counts = fitted.counts_for(extreme[facet], codes)
        n, given = np.bincount(codes, minlength=size), total(score)
        information = sums[facet][2] + total_aside(fitted.variance[aside] * counts[aside])
        others = sum(effect for other, effect in typical.items() if other != facet)
        grouped = (origin.group > 0) & (not origin.centred)
        displacement = np.full(size, np.nan)
        if (held := origin.anchored | grouped).any():
            moved = ratio(total(fitted.residual * fitted.used), sums[facet][2])
            displacement[held] = origin.sign * options.units * moved[held]
        fit, detached = mean_squares(sums[facet]), estimates.screened.detached[facet] != 0
        found[facet] = Elements(
            labels=ratings.labels[facet],
            n=n,
            n_used=n - total_aside(1.0 - counts[aside]).astype(int),
            total_score=given - total_aside(score[aside] * ~counts[aside]),
            observed_average=ratio(given, n.astype(float)),
            fair_average=_fair_average(effects[facet] + others, codes, ratings, fitted),
            measure=options.origin + origin.sign * options.units * effects[facet],
            se=ratio(options.units, np.sqrt(information)),
            information=information,
            infit=fit.infit,
            outfit=fit.outfit,
            infit_z=fit.infit_z,
            outfit_z=fit.outfit_z,
            extreme=extreme[facet] * ~(detached & np.isnan(effects[facet])),
            detached=detached,
            anchored=origin.anchored,
            group_anchored=grouped,
            displacement=displacement,
            typical_effect=typical[facet],
        )
    return found
